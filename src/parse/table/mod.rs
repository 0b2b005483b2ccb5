//! One table's place in the map, and the rows that it has been given.

mod writer;

use std::ops::Range;

pub use writer::RowWriter;

use super::cell::Buffer;
use super::column::ColumnMap;
use crate::flow::{Fields, Record, Rows};
use crate::plan::layout::{self, Extra};
use crate::plan::map::{Map, Place};
use crate::plan::path::{Alias, Step};
use crate::plan::template::Vars;
use crate::plan::{Pipeline, Table};

pub struct TableMap {
    columns: Vec<ColumnMap>,
    extras: Vec<Extra>,
    /// The scopes that it fans out through, outermost first.
    descent: Vec<usize>,
    /// The key and the indexes, where their values have no fixed size.
    indexed: Vec<Vec<usize>>,
    /// For a list, where the flags are that say it is truncated.
    signs: Vec<(Alias, usize, Place)>,
}

/// What every row of one record shares.
pub struct Delivery<'r> {
    pub number: i64,
    pub listing: i64,
    pub version: Option<i64>,
    pub text_hash: i64,
    pub key_hash: i64,
    pub row_hash: Option<i64>,
    pub gone: Option<i16>,
    pub partial: bool,
    /// Of the rows so far.
    pub hash: u64,
    /// The length that the table's buffer may not pass.
    pub room: usize,
    pub record: &'r Record,
    pub vars: Option<Vars>,
}

impl Delivery<'_> {
    pub fn is_gone(&self) -> bool {
        self.gone.is_some_and(|gone| gone != layout::UNSURE)
    }
}

pub enum Fault {
    /// The record is rejected.
    Invalid(String),
    /// The run fails.
    Truncated(String),
}

/// A table's rows so far, and what was seen in making them.
#[derive(Default)]
pub struct Output {
    pub buffer: Buffer,
    pub count: u64,
    /// Where the last row has its `_hash`.
    pub hash_at: usize,
    repeats_a_key: bool,
    /// For each column, and then each list.
    seen: Vec<Seen>,
    /// The current instance of each scope, and its position in its list.
    at: Vec<usize>,
    positions: Vec<usize>,
    /// Where each field of the current row starts, and which were absent.
    starts: Vec<usize>,
    absent: Vec<bool>,
    /// The current record's rows, by the hash of their key.
    keys: Vec<(u64, Range<usize>)>,
    computed_from_part: bool,
}

/// Whether a field was ever there, and whether ever not.
#[derive(Clone, Copy, Default)]
struct Seen {
    present: bool,
    absent: bool,
}

impl Seen {
    fn note(&mut self, is_absent: bool) {
        self.present |= !is_absent;
        self.absent |= is_absent;
    }
}

/// The flags beside each list that a table fans out over, with that list.
pub fn truncation_signs(table: &Table) -> Vec<(Alias, Alias)> {
    let Some(fan) = table.fan.as_ref().filter(|_| !table.partial) else { return Vec::new() };
    let part = |steps: Vec<Step>| Alias { origin: fan.origin.clone(), steps };
    let lists = fan.steps.windows(2).enumerate().filter(|(_, pair)| matches!(pair, [Step::Field(_), Step::Each]));
    let signs = lists.flat_map(|(n, _)| {
        [&["has_more"][..], &["pageInfo", "hasNextPage"]].map(|names| {
            let sign = fan.steps[..n].iter().cloned().chain(names.iter().map(|name| Step::Field((*name).to_owned())));
            (part(fan.steps[..=n].to_vec()), part(sign.collect()))
        })
    });
    signs.collect()
}

impl TableMap {
    pub fn new(pipeline: &Pipeline, position: usize, map: &Map, keep: bool, mistakes: &mut Vec<String>) -> Self {
        let table = &pipeline.tables[position];
        let column = |(n, column)| ColumnMap::new(pipeline, column, table.key.contains(&n), map, mistakes);
        let can_be_long = |index: &Vec<usize>| {
            table
                .columns_at(index)
                .any(|c| c.kind.array || !c.kind.compares_by_bytes() || c.kind == crate::plan::Type::TEXT)
        };
        let sign = |(list, sign): (Alias, Alias)| (list, map.descent(sign.fan().as_ref()).len(), map.place(&sign));
        Self {
            columns: table.columns.iter().enumerate().map(column).collect(),
            extras: layout::extras(pipeline, table, keep),
            descent: map.descent(table.fan.as_ref()),
            indexed: table.all_indexes().into_iter().chain([table.key.clone()]).filter(can_be_long).collect(),
            signs: truncation_signs(table).into_iter().map(sign).collect(),
        }
    }

    pub fn output(&self, map: &Map, capacity: usize) -> Output {
        let scopes = vec![0; map.scopes.len()];
        Output {
            buffer: Buffer { bytes: Vec::with_capacity(capacity), replaced: 0 },
            seen: vec![Seen::default(); self.columns.len() + self.descent.len()],
            absent: vec![false; self.columns.len()],
            starts: vec![0; self.columns.len() + 1],
            positions: scopes.clone(),
            at: scopes,
            ..Output::default()
        }
    }

    pub fn key_places<'t>(&'t self, table: &'t Table) -> impl Iterator<Item = Option<Place>> + 't {
        table.key.iter().map(|position| self.columns[*position].place)
    }

    pub fn finish(&self, table: &Table, map: &Map, mut output: Output, fields: &mut Fields) -> Rows {
        let aliases = table.columns.iter().map(|column| column.alias());
        let lists = self.descent.iter().map(|scope| Some(&map.nodes[map.scopes[*scope].element].path));
        for (path, Seen { present, absent }) in aliases.chain(lists).zip(output.seen) {
            fields.present.extend(path.filter(|_| present).map(Alias::to_string));
            fields.absent.extend(path.filter(|_| absent).map(Alias::to_string));
        }
        // Queues are bounded by the length of what they hold.
        output.buffer.bytes.shrink_to_fit();
        Rows { data: output.buffer.bytes.into(), count: output.count, repeats_a_key: output.repeats_a_key }
    }
}
