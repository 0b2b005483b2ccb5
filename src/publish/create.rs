//! Creating a table on its first publish. One that does not exist has no readers, views or grants,
//! so its audited stage can simply become it.

use super::Publisher;
use super::changes::{Changes, OLDER};
use super::script::{Script, Tally};
use crate::flow::{Relation, stage_name};
use crate::plan::layout::{self, Extra};
use crate::plan::{Mode, Pipeline, Table};
use crate::postgres::{identifier, qualified};
use crate::text;

impl Publisher<'_> {
    pub(super) fn promote(&self, script: &mut Script, n: usize, changes: &Changes) {
        let relation = &self.relations[n];
        let stage = &relation.stage;
        if self.tables[n].rows < self.load.tables[n].rows {
            script.push(format!("delete from {stage} s where not ({})", relation.is_row("s")));
        }
        if changes.older > 0 {
            let older = changes.with(&[OLDER]);
            let delete = format!("delete from {stage} where _delivery in (select _delivery from ({older}) c)");
            script.without_nested_loops(|script| script.count(n, Tally::Deleted, delete));
        }
        script.push(format!("alter table {stage} reset (autovacuum_enabled)"));
        script.push(format!("alter table {stage} rename to {}", identifier(&relation.table.name)));
        self.finish_table(script, n, self.load.tables[n].indexed);
        analyze(relation, script);
    }

    /// For a stage that cannot become the table: it is unlogged, since a publication would have
    /// replicated its rows before they were audited.
    pub(super) fn create_empty(&self, script: &mut Script, n: usize) {
        let Relation { table, stage, target, .. } = &self.relations[n];
        script.push(format!("create table {target} (like {stage}) with (fillfactor = {})", table.fill_factor()));
        self.finish_table(script, n, false);
    }

    /// Turns the shape of a stage into that of the table. None of this rewrites a row.
    fn finish_table(&self, script: &mut Script, n: usize, has_index: bool) {
        let relation = &self.relations[n];
        let Relation { table, target, extras, .. } = relation;
        let wanted = layout::stored_extras(self.pipeline, table).into_iter().zip(self.own_values(relation));
        let (carried, added): (Vec<_>, Vec<_>) = wanted.partition(|(_, (_, value))| value.starts_with("s."));
        let is_carried = |extra: &Extra| carried.iter().any(|(_, (_, value))| value[2..] == *extra.name());
        let drops =
            extras.iter().filter(|extra| !is_carried(extra)).map(|extra| format!("drop column {}", extra.name()));
        // Rows that are there keep the default that the column was added with.
        let adds = added.iter().map(|((name, kind), (_, value))| format!("add column {name} {kind} default {value}"));
        script.push(format!("alter table {target} {}", text::join(drops.chain(adds), ", ")));
        script.push(format!(
            "alter table {target} {}",
            text::join(added.iter().map(|((name, _), _)| format!("alter column {name} drop default")), ", ")
        ));
        for ((name, _), (_, value)) in carried.iter().filter(|((name, _), (_, value))| **name != value[2..]) {
            script.push(format!("alter table {target} rename column {} to {name}", &value[2..]));
        }
        if has_index {
            let name = key_name(table, self.tables[n].key_name_is_taken.then_some(self.load.run_id));
            let index = stage_name(self.load.run_id, &format!("{}_key", n + 1));
            script.push(format!(
                "alter table {target} add constraint {} primary key using index {}",
                identifier(&name),
                identifier(&index)
            ));
        } else if table.is_keyed() {
            script.push(format!("alter table {target} add primary key ({})", quoted(&primary_key(table))));
        }
        indexes(table).iter().for_each(|index| script.push(index.sql(target)));
    }
}

/// Makes the copy of a table as quick to join as the table itself.
pub fn index_copy(relation: &Relation, script: &mut Script) {
    let key = relation.table.is_keyed().then(|| Index { columns: relation.table.key_names(), of_open_versions: false });
    key.into_iter().chain(indexes(relation.table)).for_each(|index| script.push(index.sql(&relation.target)));
    analyze(relation, script);
}

/// Gives the planner the little that it needs to use a new table's indexes at once.
pub fn analyze(relation: &Relation, script: &mut Script) {
    if relation.table.is_keyed() {
        let marks = [(relation.table.mode == Mode::History, "_valid_to"), (relation.has_marks, "_deleted_at")];
        let marks = marks.into_iter().filter_map(|(has, name)| has.then_some(name));
        script.push(relation.analyze(&relation.target, marks));
    }
}

/// The name that Postgres would give its primary key, or one with a number where that is taken.
pub fn key_name(table: &Table, number: Option<i64>) -> String {
    let suffix = format!("_pkey{}", number.map(|number| number.to_string()).unwrap_or_default());
    format!("{}{suffix}", &table.name[..table.name.floor_char_boundary(63 - suffix.len())])
}

pub fn primary_key(table: &Table) -> Vec<&str> {
    table.key_names().into_iter().chain((table.mode == Mode::History).then_some("_valid_from")).collect()
}

pub fn quoted(names: &[&str]) -> String {
    text::join(names.iter().map(|name| identifier(name)), ", ")
}

pub struct Index<'a> {
    pub columns: Vec<&'a str>,
    /// It makes sure that a key has one open version.
    pub of_open_versions: bool,
}

impl Index<'_> {
    pub fn sql(&self, target: &str) -> String {
        let (unique, condition) =
            if self.of_open_versions { ("unique ", " where _valid_to is null") } else { ("", "") };
        format!("create {unique}index on {target} ({}){condition}", quoted(&self.columns))
    }
}

/// A table's indexes beside its primary key.
pub fn indexes(table: &Table) -> Vec<Index<'_>> {
    let plain = table.all_indexes().into_iter().map(|positions| Index {
        columns: positions.iter().map(|position| table.columns[*position].name.as_str()).collect(),
        of_open_versions: false,
    });
    plain
        .chain((table.mode == Mode::History).then(|| Index { columns: table.key_names(), of_open_versions: true }))
        .collect()
}

/// SQL for the table that the first publish will make.
pub fn describe_creation(pipeline: &Pipeline, table: &Table) -> Vec<String> {
    let target = qualified(&pipeline.schema, &table.name);
    let own = table.columns.iter().map(|column| format!("{} {}", identifier(&column.name), column.kind));
    let ours = layout::stored_extras(pipeline, table).into_iter().map(|(name, kind)| format!("{name} {kind}"));
    let key = table.is_keyed().then(|| format!("primary key ({})", quoted(&primary_key(table))));
    let create = format!(
        "create table {target} (\n    {}\n) with (fillfactor = {})",
        text::join(own.chain(ours).chain(key), ",\n    "),
        table.fill_factor()
    );
    [create].into_iter().chain(indexes(table).iter().map(|index| index.sql(&target))).collect()
}
