//! A table with its stage, and the pieces of SQL that every step says about them.

use super::load::Load;
use crate::plan::layout::{self, Extra};
use crate::plan::{Mode, Pipeline, Role, Table};
use crate::postgres::{identifier, qualified};
use crate::text;

#[derive(Clone)]
pub struct Relation<'a> {
    pub table: &'a Table,
    /// Both are quoted, with their schema.
    pub stage: String,
    pub target: String,
    pub extras: Vec<Extra>,
    pub soft: bool,
    /// Its table has `_deleted_at`, if only through another pipeline or an earlier setting.
    pub has_marks: bool,
}

impl<'a> Relation<'a> {
    pub fn all(pipeline: &'a Pipeline, load: &Load) -> Vec<Self> {
        let relation = |(table, staged): (&'a Table, &super::StagedTable)| Self {
            table,
            stage: qualified(&pipeline.schema, &staged.name),
            target: qualified(&pipeline.schema, &table.name),
            extras: layout::extras(pipeline, table, load.keep),
            soft: layout::deletes_softly(pipeline, table),
            has_marks: layout::deletes_softly(pipeline, table),
        };
        pipeline.tables.iter().zip(&load.tables).map(relation).collect()
    }

    pub fn has(&self, extra: Extra) -> bool {
        self.extras.contains(&extra)
    }

    /// `alias._extra`, or a null where the stage has no such column.
    pub fn extra(&self, alias: &str, extra: Extra) -> String {
        let (name, kind) = extra.column();
        if self.has(extra) { format!("{alias}.{name}") } else { format!("null::{kind}") }
    }

    pub fn column(&self, position: usize) -> String {
        identifier(&self.table.columns[position].name)
    }

    /// The columns at `positions`, each put through `form` and joined by `separator`.
    pub fn each(
        &self,
        positions: impl IntoIterator<Item = usize>,
        separator: &str,
        form: impl Fn(usize, &str) -> String,
    ) -> String {
        text::join(positions.into_iter().enumerate().map(|(n, position)| form(n, &self.column(position))), separator)
    }

    /// `prefix` is an alias with its dot, or nothing.
    pub fn columns(&self, prefix: &str) -> String {
        self.each(0..self.table.columns.len(), ", ", |_, column| format!("{prefix}{column}"))
    }

    pub fn key(&self, prefix: &str) -> String {
        self.each(self.table.key.iter().copied(), ", ", |_, column| format!("{prefix}{column}"))
    }

    /// The key as `k0, k1`, names that cannot clash with the columns selected beside them.
    pub fn numbered_key(&self, alias: &str) -> String {
        self.each(self.table.key.iter().copied(), ", ", |n, column| format!("{alias}.{column} as k{n}"))
    }

    pub fn key_numbers(&self, prefix: &str) -> String {
        text::join((0..self.table.key.len()).map(|n| format!("{prefix}k{n}")), ", ")
    }

    /// Says that `columns` of `alias` are the numbered key of `other`.
    pub fn matches(&self, columns: &[usize], alias: &str, other: &str) -> String {
        self.each(columns.iter().copied(), " and ", |n, column| format!("{alias}.{column} = {other}.k{n}"))
    }

    pub fn same_key(&self, a: &str, b: &str) -> String {
        self.each(self.table.key.iter().copied(), " and ", |_, column| format!("{a}.{column} = {b}.{column}"))
    }

    /// The column that is set where a staged row is only a note of a deletion or of an absent list.
    pub fn note(&self) -> Option<Extra> {
        [Extra::Gone, Extra::Kept].into_iter().find(|extra| self.has(*extra))
    }

    /// The columns that the merge joins on.
    pub fn join_columns(&self) -> impl Iterator<Item = String> {
        let positions = (0..self.table.columns.len()).filter(|n| self.table.key.contains(n) || self.link().contains(n));
        positions.map(|position| self.column(position))
    }

    /// The columns that hold its parent's key.
    fn link(&self) -> &[usize] {
        if let Role::Child { link, .. } = &self.table.role { link } else { &[] }
    }

    /// A statement that gives the planner what it needs to know of `rows`: the stage, or a copy of part of it.
    pub fn analyze_staged(&self, rows: &str) -> String {
        self.analyze(rows, [Extra::Delivery].into_iter().chain(self.note()).map(Extra::name))
    }

    /// A statement that gathers statistics of `rows`, on the columns that are joined and on `ours`.
    pub fn analyze<'n>(&self, rows: &str, ours: impl Iterator<Item = &'n str>) -> String {
        format!("analyze {rows} ({})", text::join(self.join_columns().chain(ours.map(str::to_owned)), ", "))
    }

    /// Says that a staged row is no note.
    pub fn is_row(&self, alias: &str) -> String {
        self.note().map_or("true".to_owned(), |extra| format!("{alias}.{} is null", extra.name()))
    }

    /// Says that a stored row is not a closed version.
    pub fn is_open(&self, alias: &str) -> String {
        if self.table.mode == Mode::History { format!("{alias}._valid_to is null") } else { "true".to_owned() }
    }

    /// Says that a stored row is neither closed nor marked deleted.
    pub fn is_current(&self, alias: &str) -> String {
        if self.has_marks { format!("{alias}._deleted_at is null") } else { self.is_open(alias) }
    }

    /// Says that the note of an absent list, `note`, speaks for `row`.
    pub fn covers(&self, note: &str, row: &str) -> String {
        let columns = self.table.key.iter().chain(self.link()).copied();
        self.each(columns, " and ", |_, column| {
            format!("({note}.{column} is null or {note}.{column} = {row}.{column})")
        })
    }
}
