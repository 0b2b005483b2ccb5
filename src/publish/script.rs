//! Statements for one round trip, and keeping their plans linear.
//!
//! Postgres often expects one row from a join that gives thousands, and then scans the next table once
//! for each. So a working table of any size is indexed before it is joined, or else nested loops are
//! forbidden. A subquery stands directly in its statement's `where`, under no `or` and in no other
//! subquery, since only there does it become a join.

use crate::error::Result;
use crate::flow::Counts;
use crate::postgres::{ANY_JOINS, Connection, NO_NESTED_LOOPS, Outcome};

/// Below this, scanning a table once for each of its rows still takes only a moment.
pub const MANY_ROWS: u64 = 1000;

/// Each statement with the count that its affected rows go to.
#[derive(Default)]
pub struct Script {
    statements: Vec<String>,
    tallies: Vec<Option<(usize, Tally)>>,
}

#[derive(Clone, Copy)]
pub enum Tally {
    Inserted,
    Updated,
    /// A closed version, whose successor is among the inserted.
    Superseded,
    Deleted,
}

impl Script {
    pub fn push(&mut self, statement: String) {
        self.statements.push(statement);
        self.tallies.push(None);
    }

    pub fn count(&mut self, table: usize, tally: Tally, statement: String) {
        self.statements.push(statement);
        self.tallies.push(Some((table, tally)));
    }

    /// For statements that read all of every table that they name.
    pub fn without_nested_loops(&mut self, add: impl FnOnce(&mut Self)) {
        self.push(NO_NESTED_LOOPS.to_owned());
        add(self);
        self.push(ANY_JOINS.to_owned());
    }

    /// Indexes a working table that is about to be joined, unless it is too small for any plan to be slow.
    pub fn index(&mut self, table: &str, rows: u64, columns: &str) {
        if rows >= MANY_ROWS {
            self.push(format!("create index on {table} ({columns})"));
        }
    }

    pub async fn run(self, connection: &mut Connection, counts: &mut [Counts]) -> Result<Vec<Outcome>> {
        if self.statements.is_empty() {
            return Ok(Vec::new());
        }
        let outcomes = connection.run(&self.statements.join(";\n")).await?;
        for ((table, tally), outcome) in
            self.tallies.iter().zip(&outcomes).filter_map(|(tally, outcome)| Some(((*tally)?, outcome)))
        {
            let counts = &mut counts[table];
            match tally {
                Tally::Inserted => counts.inserted = counts.inserted.wrapping_add(outcome.affected),
                Tally::Updated => counts.updated += outcome.affected,
                Tally::Superseded => {
                    (counts.updated, counts.inserted) =
                        (counts.updated + outcome.affected, counts.inserted.wrapping_sub(outcome.affected))
                }
                Tally::Deleted => counts.deleted += outcome.affected,
            }
        }
        Ok(outcomes)
    }
}
