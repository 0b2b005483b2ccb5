//! What each staged record means for the stored one. One pass over the root table decides it, and
//! every other table is then touched only for the records that changed.

use super::Publisher;
use super::script::Script;
use crate::error::Result;
use crate::flow::{Load, Relation};
use crate::plan::Mode;
use crate::plan::layout::{Extra, MARKED};
use crate::postgres::{Connection, Sql, literal};
use crate::time;

/// The fates of a record that is not simply unchanged, as SQL.
pub const NEW: &str = "'n'";
pub const CHANGED: &str = "'c'";
/// The stored version is newer.
pub const OLDER: &str = "'o'";
/// Marked deleted, or filtered out.
pub const GONE: &str = "'g'";
/// Stored, and not returned by a complete read.
pub const MISSING: &str = "'m'";

#[derive(Default)]
pub struct Changes {
    /// Has `_delivery`, `_version`, `fate`, `is_deletion` (as opposed to being filtered out) and the key as `k0, k1`. None without a root table.
    pub relation: Option<String>,
    /// It is a table, which must be dropped.
    pub is_table: bool,
    pub new: u64,
    pub changed: u64,
    pub older: u64,
    pub removed: u64,
    /// Every record that is not gone is new or changed.
    pub touches_all: bool,
}

impl Changes {
    /// Runs `script` first.
    pub async fn find(publisher: &Publisher<'_>, connection: &mut Connection, mut script: Script) -> Result<Self> {
        let Some((n, root)) = publisher.root() else {
            return script.run(connection, &mut []).await.map(|_| Self { touches_all: true, ..Self::default() });
        };
        let (standing, staged) = (publisher.tables[n], publisher.load.tables[n].rows);
        let (key, version, is_row) = (root.numbered_key("s"), root.extra("s", Extra::Version), root.is_row("s"));
        if standing.is_empty && !publisher.has_tombstones {
            script.run(connection, &mut []).await?;
            let all = format!(
                "(select s._delivery, {version} as _version, case when {is_row} then {NEW} else {GONE} end as fate, {} as is_deletion, {key} from {} s)",
                is_marked(root),
                root.stage
            );
            return Ok(Self {
                relation: Some(all),
                new: standing.rows,
                removed: staged - standing.rows,
                touches_all: true,
                ..Self::default()
            });
        }
        let table = publisher.working_table("changes");
        script.push(format!("create unlogged table {table} as {}", compare(publisher, root)));
        if publisher.load.terms.incomplete.is_none()
            && (publisher.pipeline.deletes.missing || root.table.mode == Mode::Replace)
        {
            let (key, version) = (root.numbered_key("t"), root.extra("t", Extra::Version));
            let since_start = publisher
                .load
                .terms
                .complete_from
                .map_or(String::new(), |start| format!("and {version} >= {}", literal(start)));
            let absent = publisher.is_absent_from_read(root);
            let missing = format!("{} t where {} and {absent} {since_start}", root.target, root.is_current("t"));
            let insert = format!("insert into {table} select null, {version}, {MISSING}, true, {key} from {missing}");
            script.without_nested_loops(|script| script.push(insert));
        }
        script.push(format!("analyze {table}"));
        let count = |fates: &str| format!("count(*) filter (where fate in ({fates}))");
        script.push(format!(
            "select {}, {}, {}, {} from {table}",
            count(NEW),
            count(CHANGED),
            count(OLDER),
            count(&format!("{GONE}, {MISSING}"))
        ));
        let row =
            script.run(connection, &mut []).await?.pop().and_then(|mut outcome| outcome.rows.pop()).unwrap_or_default();
        let (new, changed) = (row.count(0), row.count(1));
        Ok(Self {
            relation: Some(table),
            is_table: true,
            new,
            changed,
            older: row.count(2),
            removed: row.count(3),
            touches_all: new + changed == standing.rows,
        })
    }

    /// Readies the table for the joins that follow.
    pub fn index(&self, publisher: &Publisher, script: &mut Script) {
        let Some((table, (_, root))) = self.relation.as_ref().filter(|_| self.is_table).zip(publisher.root()) else {
            return;
        };
        for columns in [Extra::Delivery.name(), &root.key_numbers("")] {
            script.index(table, self.new + self.changed + self.older + self.removed, columns);
        }
    }

    /// A query for the records with any of `fates`.
    pub fn with(&self, fates: &[&str]) -> String {
        format!("select * from {} c where fate in ({})", self.relation.as_deref().unwrap_or_default(), fates.join(", "))
    }

    /// Keeps the key and version of each deleted record, where something older could bring it back.
    pub fn record_deletions(&self, publisher: &Publisher, script: &mut Script) {
        let Some((_, root)) = publisher.root() else { return };
        let (store, name, key) = (publisher.store, &root.table.name, Sql(tombstone_key(&root.key_numbers("c."))));
        if publisher.has_tombstones && self.new > 0 {
            // A lookup for each new record: a join might read the records once for each tombstone.
            let sql = "delete from _apiloader_deleted where ctid = any(array(
                select (select ctid from _apiloader_deleted d where d.table_name = $1 and d.key = $3) from ($2) c))";
            script.push(store.sql(sql, &[name, &Sql(self.with(&[NEW])), &key]));
        }
        let is_archived = publisher.pipeline.archive.is_some();
        if self.removed > 0 && (publisher.pipeline.is_versioned() || is_archived) {
            let sql =
                "insert into _apiloader_deleted as d select distinct on (2) $1, $3, _version, is_deletion from ($2) c
                where _version is not null or is_deletion and $4
                on conflict (table_name, key) do update set version = excluded.version, is_deletion = excluded.is_deletion, deleted_at = default
                where (d.version, d.is_deletion) is distinct from (excluded.version, excluded.is_deletion)";
            script.push(store.sql(sql, &[name, &Sql(self.with(&[GONE, MISSING])), &key, &is_archived]));
        }
    }
}

/// The same for a key of `integer` and of `bigint`, so that it outlasts widening.
fn tombstone_key(columns: &str) -> String {
    format!("jsonb_build_array({columns})::text")
}

fn is_marked(root: &Relation) -> String {
    format!("({} = {MARKED}) is true", root.extra("s", Extra::Gone))
}

/// Without versions, only the order of events shows that a webhook has written something newer than a
/// run has read. The run gives way where the row is whole without it, or the next run reads it again.
fn overtaken_by_webhook(publisher: &Publisher, root: &Relation) -> Option<String> {
    let Publisher { pipeline, load: Load { terms, .. }, store, .. } = publisher;
    let gives_way = pipeline.webhook.as_ref()?.fetch.is_some() || pipeline.incremental.is_none();
    let sql = "t._loaded_at >= $1 and (select pipeline = $2 and command = 'webhook' from _apiloader_runs where id = t._run_id)";
    (gives_way && !root.has(Extra::Version) && terms.identity.is_some() && terms.backfill.is_none())
        .then(|| store.sql(sql, &[&time::print(terms.read_began), &pipeline.name]))
}

/// A query for the staged records that differ from the stored ones, with their fates.
fn compare(publisher: &Publisher, root: &Relation) -> String {
    let (terms, keep) = (&publisher.load.terms, publisher.load.keep);
    let (staged, stored) = (root.extra("s", Extra::Version), root.extra("t", Extra::Version));
    let is_new = format!("t.{} is null", root.column(root.table.key[0]));
    // A full refresh outranks whatever was stored before it began to read.
    let counts_from = literal(if terms.authoritative { time::print(terms.read_began) } else { "-infinity".to_owned() });
    let mut older = vec![format!("{staged} < {stored} and t._loaded_at >= {counts_from}")];
    // A record from the archive or from a webhook's body may be from before its deletion, in the same version.
    let is_notice = keep && !terms.deliveries.is_empty();
    if is_notice && root.has_marks {
        older.push(format!("t._deleted_at is not null and {staged} = {stored}"));
    }
    older.extend(overtaken_by_webhook(publisher, root));
    if terms.from_archive && root.has_marks {
        older.push(format!("t._deleted_at is not null and ({staged} > {stored}) is not true"));
    }
    if publisher.has_tombstones {
        // `offset 0` keeps it a lookup for each new record, rather than a hash of all tombstones.
        let sql = "$1 and exists (select from _apiloader_deleted d where d.table_name = $2 and d.key = $3 and d.deleted_at >= $6
            and ($4 < d.version or d.is_deletion and ($5 and ($4 > d.version) is not true or $7 and $4 = d.version)) offset 0)";
        let values: [&dyn crate::postgres::Literal; 7] = [
            &Sql(&is_new),
            &root.table.name,
            &Sql(tombstone_key(&root.key("s."))),
            &Sql(&staged),
            &terms.from_archive,
            &Sql(&counts_from),
            &is_notice,
        ];
        older.push(publisher.store.sql(sql, &values));
    }
    let older = older.join(" or ");
    let trusts_hashes = !terms.authoritative && !keep && publisher.tables.iter().all(|table| table.is_stored);
    let differs = if trusts_hashes {
        format!("t._hash is distinct from s._hash or not ({})", root.is_current("t"))
    } else {
        "true".to_owned()
    };
    format!(
        "select * from (
            select s._delivery, greatest({staged}, {stored}) as _version,
                case when {older} then {OLDER} when not ({is_row}) then {GONE} when {is_new} then {NEW} when {differs} then {CHANGED} end::\"char\" as fate,
                {is_marked} as is_deletion, {key}
            from {stage} s left join {target} t on {same_key} and {is_open}
        ) c where fate is not null",
        is_row = root.is_row("s"),
        is_marked = is_marked(root),
        key = root.numbered_key("s"),
        stage = root.stage,
        target = root.target,
        same_key = root.same_key("t", "s"),
        is_open = root.is_open("t"),
    )
}
