//! The Publisher: DDL, the merge and deletes, in one transaction.

mod catalog;
mod changes;
mod create;
mod deletes;
mod evolve;
mod merge;
mod script;

use indexmap::IndexMap;

pub use catalog::Catalog;
pub use create::describe_creation;
pub use evolve::Evolution;

use crate::error::{Error, Result};
use crate::flow::{Counts, Finding, Load, Relation, stage_name};
use crate::plan::layout::{self, Extra};
use crate::plan::{Mode, Pipeline, Role};
use crate::postgres::{Connection, literal, qualified};
use crate::state::Store;
use crate::text;
use changes::Changes;
use script::Script;

/// One publish. Its transaction is open from `begin` on; the caller commits or rolls it back.
pub struct Publisher<'a> {
    store: &'a Store,
    pipeline: &'a Pipeline,
    load: &'a Load,
    pub relations: Vec<Relation<'a>>,
    pub tables: Vec<Standing>,
    /// The `timestamptz` literal that this publish's rows carry.
    now: String,
    has_tombstones: bool,
}

/// What is known of a table inside the transaction.
#[derive(Clone, Copy, Default)]
pub struct Standing {
    pub is_stored: bool,
    pub is_promoted: bool,
    is_empty: bool,
    /// Its staged rows, without the notes of deletions and absent lists.
    rows: u64,
    /// Something else already has the usual name of its primary key.
    key_name_is_taken: bool,
}

pub struct Merged {
    pub counts: IndexMap<String, Counts>,
    /// The `deletes` audit, where anything could be deleted.
    pub deletes: Option<Finding>,
    pub warnings: Vec<String>,
}

impl<'a> Publisher<'a> {
    /// Statements that open a publish: its settings, and its turn at each table.
    pub fn opening_sql(store: &Store, pipeline: &Pipeline) -> Vec<String> {
        let mut names: Vec<_> = pipeline.tables.iter().map(|table| format!("table {}", table.name)).collect();
        // In one order, so that publishes to the same tables cannot deadlock.
        names.sort();
        let settings = [
            "set local jit = off",
            "set local work_mem = '64MB'",
            // A merge finds its rows by index, in pages that are mostly cached.
            "set local random_page_cost = 1.1",
            // The planner cannot know that few records have changed, and so would not share out the search for them.
            "set local parallel_tuple_cost = 0.001",
            // Enough for the planner to tell a few rows from many, at almost no cost.
            "set local default_statistics_target = 1",
            "set local standard_conforming_strings = on",
            // Frees the locks of a publisher that has vanished without closing its connection.
            "set local idle_in_transaction_session_timeout = '30s'",
        ];
        settings
            .map(str::to_owned)
            .into_iter()
            .chain([store.enter_schema()])
            .chain(names.iter().map(|name| store.take_turn(name)))
            .collect()
    }

    /// Checks that the stage is whole, and gives it statistics. None if a table has been created since `catalog` was read.
    pub async fn begin(
        connection: &mut Connection,
        store: &'a Store,
        pipeline: &'a Pipeline,
        load: &'a Load,
        catalog: &Catalog,
    ) -> Result<Option<Self>> {
        let mut relations = Relation::all(pipeline, load);
        for (relation, stored) in relations.iter_mut().zip(&catalog.tables) {
            relation.has_marks |=
                stored.iter().flat_map(|stored| &stored.columns).any(|column| column.name == "_deleted_at")
                    && relation.table.mode != Mode::History;
        }
        let exists = |name: String| {
            let sql = "exists (select from pg_class where relname = $1 and relnamespace = (select oid from pg_namespace where nspname = $2))";
            store.sql(sql, &[&name, &pipeline.schema])
        };
        let standing = relations.iter().zip(catalog.stored()).map(|(relation, is_stored)| {
            let is_empty =
                if is_stored { format!("not exists (select from {})", relation.target) } else { "true".to_owned() };
            let (table, key) = (exists(relation.table.name.clone()), exists(create::key_name(relation.table, None)));
            // Postgres computes an aggregate that is named twice only once.
            let rows =
                relation.note().map_or("count(*)".to_owned(), |note| format!("count(*) - count({})", note.name()));
            format!("select count(*), {rows}, {table}, {is_empty}, {key} from {}", relation.stage)
        });
        let root = pipeline.root_table().map(|table| &table.name);
        let last = store
            .sql("select clock_timestamp(), exists (select from _apiloader_deleted where table_name = $1)", &[&root]);
        let is_queried = !pipeline.audits.is_empty() || catalog.stored().contains(&true);
        let statistics =
            relations.iter().filter(|_| is_queried).map(|relation| relation.analyze_staged(&relation.stage));
        let outcomes = connection.run(&text::join(standing.chain([last]).chain(statistics), ";\n")).await?;
        let mut rows = outcomes.into_iter().map(|mut outcome| outcome.rows.pop().unwrap_or_default());
        let mut tables = Vec::new();
        for ((staged, was_stored), row) in load.tables.iter().zip(catalog.stored()).zip(rows.by_ref()) {
            if row.count(0) != staged.rows {
                return Err(Error::failed(format!(
                    "the stage {} holds {} rows where {} were written, as happens when the database server crashes. Nothing was published; run the command again.",
                    staged.name,
                    row.count(0),
                    staged.rows
                )));
            }
            if row.flag(2) != was_stored {
                return Ok(None);
            }
            tables.push(Standing {
                is_stored: was_stored,
                is_promoted: false,
                is_empty: row.flag(3),
                rows: row.count(1),
                key_name_is_taken: row.flag(4),
            });
        }
        let last = rows.next().unwrap_or_default();
        let has_tombstones = last.flag(1) && pipeline.root().is_some_and(|root| tables[root].is_stored);
        Ok(Some(Self {
            store,
            pipeline,
            load,
            relations,
            tables,
            now: format!("{}::timestamptz", literal(last.text(0))),
            has_tombstones,
        }))
    }

    pub fn stored(&self) -> Vec<bool> {
        self.tables.iter().map(|table| table.is_stored).collect()
    }

    /// For a dry run: works on altered copies of the tables that DDL is pending for, since altering
    /// the tables themselves would hold up their readers.
    pub async fn use_copies(&mut self, connection: &mut Connection, evolution: &Evolution) -> Result<()> {
        for (n, relation) in self.relations.iter_mut().enumerate() {
            let copy = qualified(&self.pipeline.schema, &stage_name(self.load.run_id, &format!("{}_copy", n + 1)));
            if let Some(alter) = evolution.alter_sql(n, &copy) {
                let mut script = Script::default();
                script.push(format!("create unlogged table {copy} as table {}", relation.target));
                script.push(alter);
                relation.target = copy;
                create::index_copy(relation, &mut script);
                script.run(connection, &mut []).await?;
            }
        }
        Ok(())
    }

    /// Gives absent fields their stored values, so that audits and the merge see whole rows.
    pub async fn fill_absent(&self, connection: &mut Connection) -> Result<()> {
        let mut script = Script::default();
        for (relation, standing) in self.relations.iter().zip(&self.tables) {
            if relation.has(Extra::Absent) && !standing.is_empty {
                merge::fill_absent_sql(relation).into_iter().for_each(|statement| script.push(statement));
            }
        }
        script.run(connection, &mut []).await.map(drop)
    }

    pub async fn merge(&mut self, connection: &mut Connection) -> Result<Merged> {
        let mut counts = vec![Counts::default(); self.tables.len()];
        let (mut script, resets_versions) = (Script::default(), self.load.terms.resets_versions);
        if let Some((_, root)) = self.root().filter(|(n, _)| !self.tables[*n].is_stored || resets_versions) {
            script.push(self.store.sql("delete from _apiloader_deleted where table_name = $1", &[&root.table.name]));
        }
        for (Relation { table, target, .. }, _) in
            self.relations.iter().zip(&self.tables).filter(|(relation, standing)| {
                resets_versions && !standing.is_empty && relation.has(Extra::Version) && !relation.table.is_child()
            })
        {
            script.push(format!("update {target} set {0} = null where {0} is not null", layout::stored_version(table)));
        }
        for n in 0..self.tables.len() {
            if !self.tables[n].is_stored && !self.load.tables[n].durable {
                self.create_empty(&mut script, n);
                self.tables[n].is_stored = true;
            }
        }
        let changes = Changes::find(self, connection, script).await?;

        let mut script = Script::default();
        changes.index(self, &mut script);
        let sources: Vec<_> = (0..self.tables.len()).map(|n| self.incoming(&mut script, n, &changes)).collect();
        self.delete(&mut script, &changes, &sources);
        for (n, source) in sources.iter().enumerate().filter(|(n, _)| self.tables[*n].is_stored) {
            source.iter().for_each(|source| self.upsert(&mut script, n, source, &changes));
        }
        changes.record_deletions(self, &mut script);
        for n in (0..self.tables.len()).filter(|n| !self.tables[*n].is_stored) {
            self.promote(&mut script, n, &changes);
        }
        self.working_tables(&changes)
            .into_iter()
            .for_each(|table| script.push(format!("drop table if exists {table}")));
        script.run(connection, &mut counts).await?;

        for (standing, counts) in self.tables.iter_mut().zip(&mut counts) {
            if !standing.is_stored {
                // What was deleted from a stage on its way to becoming the table is of older records.
                *counts = Counts { inserted: standing.rows - counts.deleted, ..Counts::default() };
                (standing.is_stored, standing.is_promoted) = (true, true);
            }
            counts.unchanged = standing.rows.saturating_sub(counts.inserted + counts.updated);
        }
        let deletes = self.guard_deletes(connection, &counts).await?;
        let spares = self.pipeline.deletes_by_absence() && !self.load.terms.incremental;
        let warning = self
            .load
            .terms
            .incomplete
            .as_ref()
            .filter(|_| spares)
            .map(|why| format!("nothing was deleted for being absent, since {why}."));
        let names = self.pipeline.tables.iter().map(|table| table.name.clone());
        Ok(Merged { counts: names.zip(counts).collect(), deletes, warnings: warning.into_iter().collect() })
    }

    /// Why this load may not be published at all, whatever the audits say.
    pub fn refusal(&self) -> Option<String> {
        let keyless = self.pipeline.tables.iter().find(|table| table.mode == Mode::Replace && !table.is_keyed())?;
        let why = self.load.terms.incomplete.as_ref()?;
        Some(format!("`{}` has no key, so only a complete read can replace it, and {why}", keyless.name))
    }

    /// A statement that drops what is left of the stage.
    pub fn drop_stage_sql(&self) -> String {
        format!("drop table if exists {}", text::join(self.relations.iter().map(|relation| &relation.stage), ", "))
    }

    fn root(&self) -> Option<(usize, &Relation<'a>)> {
        self.relations.iter().enumerate().find(|(_, relation)| relation.table.role == Role::Root)
    }

    fn working_table(&self, purpose: &str) -> String {
        qualified(&self.pipeline.schema, &stage_name(self.load.run_id, purpose))
    }
}
