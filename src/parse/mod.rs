//! The Parser: from a record's bytes straight into binary COPY, through the JSON map.

mod cell;
mod column;
mod record;
mod rules;
mod table;
mod walk;

use std::sync::Arc;

use bytes::Bytes;

pub use cell::display;

use crate::error::{Error, Result};
use crate::flow::{Page, Parsed};
use crate::plan::Pipeline;
use crate::plan::map::{Map, Place};
use crate::text;
use record::Mapper;
use table::TableMap;

/// A page whose rows outgrow this is parsed in parts, since a small record can fan out into many.
const MAX_PART_BYTES: usize = 4 << 20;

pub struct Parser {
    pipeline: Arc<Pipeline>,
    map: Map,
    tables: Vec<TableMap>,
    version: Option<Place>,
    /// Mixed into each record's hash, so that a changed mapping changes them all.
    seed: u64,
}

impl Parser {
    /// `keep` says that some records may be partial. A new `generation` outdates all stored hashes.
    pub fn new(pipeline: Arc<Pipeline>, keep: bool, generation: i64) -> Result<Self> {
        let columns = pipeline.tables.iter().flat_map(|table| &table.columns);
        let aliases = columns.filter_map(|column| column.alias()).chain(pipeline.version_field());
        let probes: Vec<_> = pipeline.tables.iter().flat_map(table::truncation_signs).map(|(_, sign)| sign).collect();
        let map = Map::new(&pipeline.origins(), aliases, &probes);
        let mut mistakes = Vec::new();
        let tables =
            (0..pipeline.tables.len()).map(|n| TableMap::new(&pipeline, n, &map, keep, &mut mistakes)).collect();
        if !mistakes.is_empty() {
            return Err(Error::invalid(text::join(mistakes, "\n")));
        }
        let version = pipeline.version_field().map(|alias| map.place(alias));
        let seed = pipeline.mapping_hash.wrapping_add_signed(generation);
        Ok(Self { pipeline, map, tables, version, seed })
    }

    /// Maps the page's first records, usually all, and takes them out of it.
    pub fn parse(&self, page: &mut Page) -> Result<Parsed> {
        let prepared: Vec<Vec<Option<Bytes>>> =
            page.records.iter().map(|record| record::prepare(&self.pipeline, record)).collect();
        let first = page.first_delivery();
        let mut mapper = Mapper::new(self, page.listing, page.records.iter().map(|record| record.json.len()).sum());
        let mut taken = 0;
        for (record, origins) in page.records.iter().zip(&prepared) {
            mapper.map(record, origins, first + taken as i64)?;
            taken += 1;
            if mapper.bytes() > MAX_PART_BYTES {
                break;
            }
        }
        let parsed = Parsed { deliveries: (first, first + taken as i64 - 1), ..mapper.finish() };
        page.records.drain(..taken);
        page.first += taken as u32;
        Ok(parsed)
    }
}
