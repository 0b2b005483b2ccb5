//! The columns of ours in a stage, which the Parser fills and every later step reads.

use super::pipeline::Pipeline;
use super::table::{Mode, Role, Table};

/// A staged row is the table's own columns, then these.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extra {
    /// The response's number in the high half. The low half grows with the record's position in it.
    Delivery,
    /// Of all that the record maps to, in every table.
    Hash,
    Version,
    /// A hash of the record's text, which tells a repeated delivery from a different record.
    Text,
    /// A hash of the key as the API wrote it, which also rejected records have.
    Key,
    /// Which listing delivered it, where that listing states a total.
    Listing,
    /// A hash of the `for_each` row.
    Row,
    /// Null, `MARKED` or `FILTERED`. A row that is gone has only its key.
    Gone,
    /// One bit for each column, set where the field was absent and the stored value stays.
    Absent,
    /// Not a row, but a note that a list was absent. Its key is null where the list would fill it.
    Kept,
    /// The record as it is stored if it is rejected after merging.
    Record,
}

pub const MARKED: i16 = 1;
pub const FILTERED: i16 = 2;
/// A whole row of a partial record that lacks what `filter` looks at. The Writer settles it.
pub const UNSURE: i16 = 3;

impl Extra {
    pub fn name(self) -> &'static str {
        self.column().0
    }

    /// Its name and type.
    pub fn column(self) -> (&'static str, &'static str) {
        match self {
            Self::Delivery => ("_delivery", "bigint"),
            Self::Hash => ("_hash", "bigint"),
            Self::Version => ("_version", "bigint"),
            Self::Text => ("_text", "bigint"),
            Self::Key => ("_key", "bigint"),
            Self::Listing => ("_listing", "bigint"),
            Self::Row => ("_row", "bigint"),
            Self::Gone => ("_gone", "smallint"),
            Self::Absent => ("_absent", "bit varying"),
            Self::Kept => ("_kept", "boolean"),
            Self::Record => ("_record", "text"),
        }
    }
}

/// Names that no mapped column may have.
pub const RESERVED_COLUMNS: &[&str] = &[
    "_delivery",
    "_hash",
    "_version",
    "_text",
    "_key",
    "_listing",
    "_row",
    "_gone",
    "_absent",
    "_kept",
    "_record",
    "_run_id",
    "_loaded_at",
    "_deleted_at",
    "_valid_from",
    "_valid_to",
    "_source_version",
    "ctid",
    "xmin",
    "xmax",
    "cmin",
    "cmax",
    "tableoid",
];

/// The extra columns of a table's stage. `keep` says that some records may be partial.
pub fn extras(pipeline: &Pipeline, table: &Table, keep: bool) -> Vec<Extra> {
    let root = table.role == Role::Root;
    let ranked = table.is_keyed() && (!table.is_child() || table.latest_wins || keep);
    let has_required_values =
        pipeline.tables.iter().any(|table| table.value_columns().any(|(_, column)| column.required));
    [
        (Extra::Delivery, true),
        (Extra::Hash, root),
        (Extra::Version, ranked && pipeline.is_versioned()),
        (Extra::Text, root),
        (Extra::Key, root),
        (Extra::Listing, root && pipeline.listing.pagination.total.is_some()),
        (Extra::Row, root && pipeline.for_each.is_some()),
        (Extra::Gone, root && (pipeline.filter.is_some() || pipeline.deletes.when.is_some())),
        (Extra::Absent, keep && table.is_keyed()),
        (Extra::Kept, keep && table.is_keyed() && table.is_child()),
        (Extra::Record, keep && root && has_required_values),
    ]
    .into_iter()
    .filter_map(|(extra, wanted)| wanted.then_some(extra))
    .collect()
}

/// The columns of ours in a published table, with their types.
pub fn stored_extras(pipeline: &Pipeline, table: &Table) -> Vec<(&'static str, &'static str)> {
    let history = table.mode == Mode::History;
    [
        (Extra::Hash.column(), table.role == Role::Root),
        ((stored_version(table), "bigint"), table.is_keyed() && !table.is_child() && pipeline.is_versioned()),
        (("_run_id", "bigint"), true),
        (("_loaded_at", "timestamptz"), true),
        (("_deleted_at", "timestamptz"), deletes_softly(pipeline, table)),
        (("_valid_from", "timestamptz"), history),
        (("_valid_to", "timestamptz"), history),
    ]
    .into_iter()
    .filter_map(|(column, wanted)| wanted.then_some(column))
    .collect()
}

/// A shared row has the version of the record that brought it, which must not be mistaken for its
/// own by a pipeline that has the same table as its root.
pub fn stored_version(table: &Table) -> &'static str {
    if table.role == Role::Root { Extra::Version.name() } else { "_source_version" }
}

/// A history table needs no mark: a deletion closes its open version.
pub fn deletes_softly(pipeline: &Pipeline, table: &Table) -> bool {
    pipeline.deletes.soft && table.role != Role::Other && table.is_keyed() && table.mode != Mode::History
}
