//! Collapses the repeats that are no mistake. Whatever repeats after this fails `grain`.

use std::collections::HashSet;

use futures_util::future::try_join_all;

use crate::error::Result;
use crate::flow::{Load, Relation, StagedTable, stage_name};
use crate::plan::layout::{Extra, FILTERED, MARKED};
use crate::plan::{Mode, Pipeline, Role};
use crate::postgres::{ANY_JOINS, NO_NESTED_LOOPS, identifier, qualified, sqlstate};
use crate::state::{Store, lease};
use crate::text;

/// A statement, and the table whose rows it deletes, if it does.
type Step = (String, Option<usize>);

/// Leaves `unique` and `indexed` set on each table that has no repeated key. `doubtful` are the
/// tables in which the Parser saw a record repeat one, and `stored` says which exist. `session` is the run's lease.
pub async fn collapse(
    store: &Store,
    pipeline: &Pipeline,
    load: &mut Load,
    doubtful: &HashSet<usize>,
    stored: &[bool],
    session: &str,
) -> Result<()> {
    let relations = Relation::all(pipeline, load);
    let settings = format!(
        "set local application_name = '{}'; set local work_mem = '64MB'; set local jit = off",
        lease::session_name(session)
    );
    let probe_all = async |load: &mut Load| {
        let run_id = load.run_id;
        let probes = load.tables.iter_mut().zip(&relations).enumerate().map(|(n, (staged, relation))| {
            let is_implied = !doubtful.contains(&n) && follows_from_root(pipeline, relation);
            probe(store, &settings, relation, staged, is_implied, stage_name(run_id, &format!("{}_key", n + 1)))
        });
        try_join_all(probes).await.map(drop)
    };
    probe_all(load).await?;
    let repeats = qualified(&pipeline.schema, &stage_name(load.run_id, "repeats"));
    let root = pipeline.root().filter(|root| !load.tables[*root].unique);
    let mut steps = Vec::new();
    if let Some(root) = root {
        steps.extend(date_markers(&relations[root]).map(|sql| (sql, None)));
        if load.keep && stored[root] && pipeline.is_versioned() && !load.terms.authoritative {
            steps.extend(drop_outdated(&relations, root, &repeats));
        }
        steps.extend(by_record(&relations, root, &repeats));
    }
    for (n, relation) in relations
        .iter()
        .enumerate()
        .filter(|(n, relation)| !load.tables[*n].unique && relation.table.role != Role::Root)
    {
        if relation.table.role == Role::Other || relation.table.latest_wins {
            steps.extend(merge_fields(relation).map(|sql| (sql, None)));
            steps.push((by_row(relation), Some(n)));
        }
    }
    if steps.is_empty() {
        return Ok(());
    }
    let outcomes = store
        .transaction(&format!("{settings}; {NO_NESTED_LOOPS}; {}", text::join(steps.iter().map(|(sql, _)| sql), ";\n")))
        .await?;
    for ((_, table), outcome) in steps.iter().rev().zip(outcomes.iter().rev()) {
        table.iter().for_each(|n| load.tables[*n].rows -= outcome.affected);
    }
    probe_all(load).await
}

/// A child whose key holds the root's can repeat one only within a record, or with the root.
fn follows_from_root(pipeline: &Pipeline, relation: &Relation) -> bool {
    let table = relation.table;
    let in_key = matches!(&table.role, Role::Child { parent, link } if Some(*parent) == pipeline.root() && link.iter().all(|c| table.key.contains(c)));
    in_key && table.key_columns().all(|column| column.kind.compares_by_bytes())
}

/// Finds out whether a key repeats. Where the stage will become the table, building its primary key
/// is the test.
async fn probe(
    store: &Store,
    settings: &str,
    relation: &Relation<'_>,
    staged: &mut StagedTable,
    is_implied: bool,
    index: String,
) -> Result<()> {
    let Relation { table, stage, .. } = relation;
    if staged.unique || !table.is_keyed() {
        staged.unique = true;
    } else if staged.durable && table.mode != Mode::History && !relation.has(Extra::Kept) {
        match store
            .transaction(&format!(
                "{settings}; create unique index if not exists {} on {stage} ({})",
                identifier(&index),
                relation.key("")
            ))
            .await
        {
            Ok(_) => (staged.unique, staged.indexed) = (true, true),
            Err(error) if error.is_sqlstate(sqlstate::UNIQUE_VIOLATION) => {}
            Err(error) => return Err(error),
        }
    } else {
        staged.unique = is_implied || staged.rows < 2 || {
            // Sorting numbers takes a quarter of the time of grouping keys, which only a doubt then needs.
            let is_number = table.key.len() == 1
                && table.key_columns().all(|column| matches!(&*column.kind.to_string(), "bigint" | "integer"));
            let number = if is_number {
                relation.key("")
            } else {
                format!("hash_record_extended(row({}), 0)", relation.key(""))
            };
            let doubt = format!("(select count(*) > count(distinct {number}) from {stage})");
            let found = store
                .transaction(&format!("{settings}; select from ({} limit 1) r where {doubt}", repeated_keys(relation)))
                .await?;
            found.iter().all(|outcome| outcome.rows.is_empty())
        };
    }
    Ok(())
}

/// A query for the repeated keys, as `k0, k1`.
fn repeated_keys(relation: &Relation) -> String {
    // A note that a record is gone is a delivery of it; a note of an absent list is no row.
    let counts = if relation.table.role == Role::Root { "true".to_owned() } else { relation.is_row("s") };
    format!(
        "select {} from {} s where {counts} group by {} having count(*) > 1",
        relation.numbered_key("s"),
        relation.stage,
        relation.key("s.")
    )
}

/// The rows whose key is repeated, as `s`.
fn repeated_rows(relation: &Relation) -> String {
    format!(
        "{} s join ({}) r on {}",
        relation.stage,
        repeated_keys(relation),
        relation.matches(&relation.table.key, "s", "r")
    )
}

/// Within one response, a record that the filter drops gives way to one that it keeps.
fn newest_first(relation: &Relation) -> String {
    let (version, gone) = (relation.extra("s", Extra::Version), relation.extra("s", Extra::Gone));
    format!(
        "{version} desc nulls last, s._delivery >> 32 desc, {gone} is not distinct from {FILTERED}, s._delivery desc, s.ctid desc"
    )
}

/// A deletion that has only its key is as new as any delivery before it.
fn date_markers(root: &Relation) -> Option<String> {
    (root.has(Extra::Gone) && root.has(Extra::Version)).then(|| {
        format!(
            "update {stage} t set _version = m.version from (
                select s._delivery, max(s._version) over (partition by {key} order by s._delivery) as version from {rows}
            ) m where t._delivery = m._delivery and t._gone = {MARKED} and t._version is null",
            stage = root.stage,
            key = root.key("s."),
            rows = repeated_rows(root),
        )
    })
}

/// A partial record that is older than the stored one must not lend its fields to a newer delivery.
fn drop_outdated(relations: &[Relation], root: usize, outdated: &str) -> Vec<Step> {
    let relation = &relations[root];
    let (rows, target, same_key, is_open) =
        (repeated_rows(relation), &relation.target, relation.same_key("t", "s"), relation.is_open("t"));
    let create = format!(
        "create unlogged table {outdated} as select s._delivery from {rows} join {target} t on {same_key} and {is_open} where s._version < t._version"
    );
    let keyed = relations.iter().enumerate().filter(|(_, relation)| relation.table.is_keyed());
    let deletes = keyed.map(|(n, relation)| {
        (format!("delete from {} where _delivery in (table {outdated})", relation.stage), Some(n))
    });
    // The stored table is not to be scanned for a few records.
    let finds = [ANY_JOINS.to_owned(), create, NO_NESTED_LOOPS.to_owned()];
    finds.map(|sql| (sql, None)).into_iter().chain(deletes).chain([(format!("drop table {outdated}"), None)]).collect()
}

/// Of each record's deliveries the newest stays, with its rows alone.
fn by_record(relations: &[Relation], root: usize, repeats: &str) -> Vec<Step> {
    let relation = &relations[root];
    let (key, latest) = (relation.key_numbers(""), relation.table.latest_wins);
    let create = format!(
        "create unlogged table {repeats} as
        with ranked as (
            select {numbered}, s._delivery, s._text, s._hash, {row} as _row, {gone} is distinct from {FILTERED} as counts,
                first_value(s._delivery) over newest as winner, row_number() over newest as rank
            from {rows} window newest as (partition by {own_key} order by {newest})
        ), conflicts as (
            select {key} from ranked where counts group by {key}, _delivery >> 32 having count(distinct _text) > 1
            union
            select {key} from ranked where counts group by {key} having count(distinct _row) > 1 and count(distinct (_text, _hash)) > 1
        )
        select _delivery, winner, rank from ranked r
        where not exists (select from conflicts c where not {latest} and ({theirs}) = ({ours}))",
        numbered = relation.numbered_key("s"),
        row = relation.extra("s", Extra::Row),
        gone = relation.extra("s", Extra::Gone),
        rows = repeated_rows(relation),
        own_key = relation.key("s."),
        newest = newest_first(relation),
        theirs = relation.key_numbers("c."),
        ours = relation.key_numbers("r."),
    );
    let mut steps = vec![(create, None), (format!("analyze {repeats}"), None)];
    for (n, relation) in relations.iter().enumerate().filter(|(_, relation)| relation.table.is_keyed()) {
        let stage = &relation.stage;
        steps.extend(merge_fields(relation).map(|sql| (sql, None)));
        if relation.has(Extra::Kept) {
            // An older delivery's row stays where every newer one lacks its list. A note that a list
            // is absent stays where no delivery has it.
            let covers = relation.covers("note", "s");
            // Of a record's deliveries that lack the same lists, the newest speaks for all.
            let others = format!(
                "select distinct on (winner, notes) _delivery, winner, rank from {repeats} left join (
                    select _delivery, array_agg(row({})::text) as notes from {stage} where _kept group by _delivery
                ) n using (_delivery) order by winner, notes, rank",
                text::join(relation.join_columns(), ", ")
            );
            let outranked = format!(
                "delete from {stage} s using {repeats} r, ({others}) other where s._delivery = r._delivery
                    and other.winner = r.winner and other.rank <> r.rank and (other.rank < r.rank or s._kept)
                    and not exists (select from {stage} note where note._delivery = other._delivery and note._kept and {covers})"
            );
            let adopted = format!(
                "update {stage} s set _delivery = r.winner from {repeats} r where s._delivery = r._delivery and r.rank > 1"
            );
            steps.extend([(outranked, Some(n)), (adopted, None)]);
        } else if !(relation.has(Extra::Absent) && relation.table.role == Role::Other) {
            // Shared rows of partial records are left to `by_row`, since the newest may lack them.
            steps.push((
                format!("delete from {stage} s using {repeats} r where s._delivery = r._delivery and r.rank > 1"),
                Some(n),
            ));
        }
    }
    steps.push((format!("drop table {repeats}"), None));
    steps
}

/// Of the rows that records share, the newest record's stays. Repeats within that record stay too,
/// to fail `grain`, unless the latest is to win.
fn by_row(relation: &Relation) -> String {
    format!(
        "delete from {stage} where ctid in (select place from (
            select s.ctid as place, s._delivery as delivery, first_value(s._delivery) over newest as winner, row_number() over newest as rank
            from {rows} where {is_row} window newest as (partition by {key} order by {newest})
        ) ranked where rank > 1 and ({latest} or delivery <> winner))",
        stage = relation.stage,
        rows = repeated_rows(relation),
        is_row = relation.is_row("s"),
        key = relation.key("s."),
        newest = newest_first(relation),
        latest = relation.table.latest_wins,
    )
}

/// Gives each partial row of a repeated key the newest value that any of them has for each field.
fn merge_fields(relation: &Relation) -> Option<String> {
    let values: Vec<_> = relation.table.value_columns().map(|(position, _)| position).collect();
    if !relation.has(Extra::Absent) || values.is_empty() {
        return None;
    }
    let (key, newest) = (relation.key("s."), newest_first(relation));
    let merged = relation.each(values.iter().copied(), ", ", |n, column| {
        format!(
            "first_value(s.{column}) over (partition by {key} order by get_bit(s._absent, {}), {newest}) as v{n}",
            values[n]
        )
    });
    Some(format!(
        "update {stage} t set {assignments}, _absent = m.absent from (
            select s.ctid as place, {merged}, bit_and(s._absent) over (partition by {key}) as absent from {rows} where {is_row}
        ) m where t.ctid = m.place",
        stage = relation.stage,
        assignments = relation.each(values.iter().copied(), ", ", |n, column| format!("{column} = m.v{n}")),
        rows = repeated_rows(relation),
        is_row = relation.is_row("s"),
    ))
}
