//! What a source of records sends.

use std::ops::Range;

use bytes::Bytes;
use serde::Serialize;
use tokio::sync::OwnedSemaphorePermit;

use crate::json::{self, Json};
use crate::plan::Pipeline;
use crate::text;
use crate::time::Micros;

pub enum Event {
    Page(Page),
    Discard(Discard),
    Finished(Finished),
}

/// Some records of one response. A large response comes as several.
#[derive(Default)]
pub struct Page {
    /// Numbered from 1 in the order of arrival, over the whole run.
    pub response: u32,
    /// The position in the response of its first record.
    pub first: u32,
    pub records: Vec<Record>,
    /// More of this response is to come.
    pub continues: bool,
    /// Names the listing, the same in every resumption of a backfill.
    pub listing: i64,
    /// The `for_each` row or batch whose watermark its records count for.
    pub group: Option<u64>,
    /// State that may commit once these records have.
    pub marks: Vec<Mark>,
    /// The part of one listing that it completes.
    pub work: f64,
    /// None for records that are already in the archive.
    pub provenance: Option<Provenance>,
    /// Its share of the bytes that may be waiting.
    pub budget: Option<OwnedSemaphorePermit>,
}

impl Page {
    /// The number of its first record, from which the others count on. The high half is the response's.
    ///
    /// Postgres hashes a bigint by the XOR of its halves. If the low half began at 0 in each response,
    /// millions of records would share a few thousand hashes, and joining on them would be quadratic.
    pub fn first_delivery(&self) -> i64 {
        let scatter = self.response.wrapping_mul(0x9E37_79B9) >> 3;
        (i64::from(self.response) << 32) + i64::from(scatter) + i64::from(self.first)
    }
}

#[derive(Clone)]
pub struct Provenance {
    /// Numbers the window and the row. None for records that no listing delivered.
    pub unit: Option<u64>,
    pub page: u64,
    pub cursor: Option<String>,
    pub fetched_at: Micros,
}

/// Takes back responses, because their listing failed or begins again.
#[derive(Default)]
pub struct Discard {
    pub responses: Vec<u32>,
    pub unit: u64,
    pub pages: Range<u64>,
    pub marks: Vec<Mark>,
}

/// All listings of a `for_each` row or batch, or of a pipeline without one, have ended.
pub struct Finished {
    pub group: u64,
    pub rows: Vec<String>,
    pub reached: Reached,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reached {
    /// The watermark stays.
    Nothing,
    /// The greatest version among its records, up to a bound.
    GreatestVersion(Option<i64>),
    Value(i64),
    Position(String),
}

#[derive(Clone, Debug, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Mark {
    /// A listing ran to its end, having stated this total.
    Total {
        listing: i64,
        stated: u64,
        delivered: u64,
    },
    /// Filtered records that have no key, and so no staged row to be counted by.
    Unstaged {
        listing: i64,
        response: u32,
        keys: Vec<i64>,
    },
    Watermark {
        row: String,
        value: Option<i64>,
        position: Option<String>,
    },
    /// How far a backfill has read one window of one row.
    Progress {
        row: String,
        part: i64,
        position: Option<String>,
        done: bool,
        version: Option<i64>,
    },
}

#[derive(Clone, Default)]
pub struct Record {
    /// As it was received.
    pub json: Bytes,
    pub row: Option<Bytes>,
    /// In the order of the pipeline's lookups. It may be shorter.
    pub lookups: Vec<Option<Bytes>>,
    /// It holds only what changed, like a webhook's body.
    pub partial: bool,
    /// Set if a lookup failed, now or in an earlier run.
    pub setback: Option<Box<Setback>>,
}

#[derive(Clone, Debug, Default)]
pub struct Setback {
    /// None while it is being tried again.
    pub reason: Option<String>,
    pub transient: bool,
    pub tries: u32,
    pub first_failed: Micros,
}

impl Record {
    pub fn new(json: Bytes, row: Option<Bytes>) -> Self {
        Self { json, row, ..Self::default() }
    }

    /// The results of its lookups as one object.
    pub fn lookups_by_name(&self, pipeline: &Pipeline) -> Option<String> {
        let made = pipeline.lookups.iter().zip(&self.lookups).filter_map(|(lookup, result)| {
            Some(format!("{}:{}", json::quote(&lookup.name), String::from_utf8_lossy(result.as_ref()?)))
        });
        (!pipeline.lookups.is_empty()).then(|| format!("{{{}}}", text::join(made, ",")))
    }

    /// The reverse of `lookups_by_name`.
    pub fn with_lookups(mut self, pipeline: &Pipeline, stored: Option<&Json>) -> Self {
        self.lookups = pipeline.lookups.iter().map(|lookup| Some(stored?.get(&lookup.name)?.raw().clone())).collect();
        self
    }
}
