//! The Writer: a run's own stage tables, filled by binary COPY, with repeats collapsed.

mod copier;
mod repeats;
mod required;
mod shelving;
mod unsure;

use std::collections::HashSet;

use futures_util::future::try_join_all;

pub use repeats::collapse;
pub use required::reject_incomplete;
pub use unsure::settle_filter;

use crate::error::Result;
use crate::flow::{Held, Load, Mark, Parsed, Relation, StagedTable, stage_name};
use crate::plan::Pipeline;
use crate::plan::layout::Extra;
use crate::postgres::{identifier, literal};
use crate::state::{Store, held, marks};
use crate::text;
use copier::Copier;

/// What may wait for Postgres over all of a pipeline's tables, beside what is being sent.
const MAX_WAITING_BYTES: usize = 4 << 20;
const MAX_WAITING_NOTES: usize = 2000;

pub struct Writer<'a> {
    store: &'a Store,
    pipeline: &'a Pipeline,
    load: Load,
    copiers: Vec<Copier>,
    /// Tables in which some record repeats a key.
    doubtful: HashSet<usize>,
    held: Vec<Held>,
    held_bytes: usize,
    marks: Vec<Mark>,
    marks_stored: u64,
    discarded: Vec<u32>,
    holds_any: bool,
}

/// A stage that holds all that was written, with its repeats still in it.
pub struct Written {
    pub load: Load,
    pub doubtful: HashSet<usize>,
    pub holds_any: bool,
}

impl<'a> Writer<'a> {
    /// `durable` says, for each table, that its stage may become the table.
    pub async fn open(
        store: &'a Store,
        pipeline: &'a Pipeline,
        run_id: i64,
        keep: bool,
        durable: &[bool],
    ) -> Result<Self> {
        let staged = |(n, (table, durable)): (usize, (&crate::plan::Table, &bool))| StagedTable {
            name: stage_name(run_id, &format!("{}_{}", n + 1, table.name)),
            durable: *durable,
            ..StagedTable::default()
        };
        let tables = pipeline.tables.iter().zip(durable).enumerate().map(staged).collect();
        let load = Load { run_id, mapping_hash: pipeline.mapping_hash, keep, tables, ..Load::default() };
        let relations = Relation::all(pipeline, &load);
        store
            .transaction(&text::join(
                relations.iter().zip(durable).map(|(relation, durable)| create(relation, *durable)),
                ";\n",
            ))
            .await?;
        Ok(Self {
            copiers: relations
                .iter()
                .map(|relation| Copier::new(store.database.clone(), relation.stage.clone()))
                .collect(),
            store,
            pipeline,
            load,
            doubtful: HashSet::new(),
            held: Vec::new(),
            held_bytes: 0,
            marks: Vec::new(),
            marks_stored: 0,
            discarded: Vec::new(),
            holds_any: false,
        })
    }

    pub async fn write(&mut self, parsed: Parsed) -> Result<()> {
        self.load.fields.absorb(parsed.fields);
        for (n, (copier, rows)) in self.copiers.iter_mut().zip(parsed.tables).enumerate() {
            self.doubtful.extend(rows.repeats_a_key.then_some(n));
            copier.add(rows, parsed.deliveries);
            copier.send_if_ready().await?;
        }
        while self.copiers.iter().map(Copier::waiting_bytes).sum::<usize>() > MAX_WAITING_BYTES {
            if let Some(fullest) = self.copiers.iter_mut().max_by_key(|copier| copier.waiting_bytes()) {
                fullest.send().await?;
            }
        }
        self.holds_any |= !parsed.held.is_empty();
        self.held_bytes += parsed.held.iter().map(|held| held.record.json.len()).sum::<usize>();
        // A slice of a response would keep all of that response in memory. A large one is stored at once.
        self.held.extend(parsed.held.into_iter().map(|mut held| {
            if held.record.json.len() < shelving::LARGE {
                held.record.json = held.record.json.to_vec().into();
            }
            held
        }));
        self.store_notes_if_many().await
    }

    pub async fn mark(&mut self, marks: impl IntoIterator<Item = Mark>) -> Result<()> {
        self.marks.extend(marks);
        self.store_notes_if_many().await
    }

    pub fn discard(&mut self, responses: Vec<u32>) {
        self.discarded.extend(responses);
    }

    pub async fn finish(mut self) -> Result<Written> {
        let counts = try_join_all(self.copiers.iter_mut().map(Copier::finish)).await?;
        self.load.tables.iter_mut().zip(counts).for_each(|(table, rows)| table.rows = rows);
        self.store_notes().await?;
        if !self.discarded.is_empty() {
            let (run_id, responses) = (self.load.run_id, &self.discarded);
            // Joined rather than compared one by one, since a failed listing can have many.
            let discarded = format!("_delivery >> 32 in (select unnest({}::bigint[]))", literal(responses));
            let deletes = Relation::all(self.pipeline, &self.load)
                .into_iter()
                .map(|relation| format!("delete from {} where {discarded}", relation.stage));
            let notes =
                [held::discard_sql(self.store, run_id, responses), marks::discard_sql(self.store, run_id, responses)];
            let outcomes = self.store.transaction(&text::join(deletes.chain(notes), ";\n")).await?;
            self.load.tables.iter_mut().zip(outcomes).for_each(|(table, outcome)| table.rows -= outcome.affected);
        }
        Ok(Written { load: self.load, doubtful: self.doubtful, holds_any: self.holds_any })
    }

    async fn store_notes_if_many(&mut self) -> Result<()> {
        if self.held.len() + self.marks.len() > MAX_WAITING_NOTES || self.held_bytes >= shelving::LARGE {
            self.store_notes().await
        } else {
            Ok(())
        }
    }

    async fn store_notes(&mut self) -> Result<()> {
        let (store, run_id) = (self.store, self.load.run_id);
        shelving::shelve(store, self.pipeline, run_id, &self.held).await?;
        if !self.marks.is_empty() {
            store.transaction(&marks::insert_sql(store, run_id, self.marks_stored, &self.marks)).await?;
        }
        self.marks_stored += self.marks.len() as u64;
        self.marks.clear();
        self.held.clear();
        self.held_bytes = 0;
        Ok(())
    }
}

fn create(relation: &Relation, durable: bool) -> String {
    let Relation { table, stage, extras, .. } = relation;
    // Declared now, so that a stage that becomes the table need not be scanned for nulls.
    let constraint =
        |position| if table.key.contains(&position) && !relation.has(Extra::Kept) { " not null" } else { "" };
    let own = table
        .columns
        .iter()
        .enumerate()
        .map(|(n, column)| format!("{} {}{}", identifier(&column.name), column.kind, constraint(n)));
    let columns =
        text::join(own.chain(extras.iter().map(|extra| format!("{} {}", extra.name(), extra.column().1))), ", ");
    let (persistence, fill) = if durable { ("", table.fill_factor()) } else { ("unlogged", 100) };
    // Autovacuum would gain nothing, and hold up dropping the table.
    format!(
        "drop table if exists {stage};
        create {persistence} table {stage} ({columns}) with (autovacuum_enabled = false, fillfactor = {fill})"
    )
}
