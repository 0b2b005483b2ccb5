//! A pipeline's tables as they are in the database.

use serde::Deserialize;

use crate::error::Result;
use crate::plan::{Pipeline, Table};
use crate::postgres::{Database, Outcome};
use crate::state::Store;

pub struct Catalog {
    /// In the order of the pipeline's tables.
    pub(super) tables: Vec<Option<Stored>>,
    /// A publication takes in every logged table of the schema.
    is_replicated: bool,
    pub(super) role: String,
}

#[derive(Deserialize)]
pub(super) struct Stored {
    pub is_table: bool,
    pub is_owned: bool,
    pub missing_grants: Vec<String>,
    pub columns: Vec<StoredColumn>,
    pub indexes: Vec<StoredIndex>,
}

#[derive(Deserialize)]
pub(super) struct StoredColumn {
    pub name: String,
    pub kind: String,
    /// An insert must give it a value.
    pub needs_value: bool,
}

#[derive(Deserialize)]
pub(super) struct StoredIndex {
    /// None for an expression.
    pub columns: Vec<Option<String>>,
    pub is_unique: bool,
    pub is_partial: bool,
    pub constraint: Option<String>,
}

impl Catalog {
    pub async fn read(database: &Database, pipeline: &Pipeline) -> Result<Self> {
        let store = Store { database: database.clone(), schema: pipeline.schema.as_str().into() };
        Ok(Self::of(pipeline, &store.transaction(&Self::sql(&store, pipeline)).await?))
    }

    pub fn sql(store: &Store, pipeline: &Pipeline) -> String {
        let names: Vec<_> = pipeline.tables.iter().map(|table| table.name.as_str()).collect();
        store.sql(include_str!("catalog.sql"), &[&pipeline.schema, &names])
    }

    /// `outcomes` are those of `sql`.
    pub fn of(pipeline: &Pipeline, outcomes: &[Outcome]) -> Self {
        let find = |table: &Table| outcomes[0].rows.iter().find(|row| row.get(0) == Some(&table.name))?.json(1);
        let settings = outcomes[1].rows.first().cloned().unwrap_or_default();
        Self {
            tables: pipeline.tables.iter().map(find).collect(),
            is_replicated: settings.flag(0),
            role: settings.text(1),
        }
    }

    /// Whether each table exists.
    pub fn stored(&self) -> Vec<bool> {
        self.tables.iter().map(Option::is_some).collect()
    }

    /// Whether each table's stage may become the table.
    pub fn promotable(&self) -> Vec<bool> {
        self.tables.iter().map(|table| table.is_none() && !self.is_replicated).collect()
    }
}
