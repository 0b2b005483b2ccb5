//! Tables and their columns.

use schemars::JsonSchema;
use serde::Deserialize;

use super::path::Alias;
use super::template::Expression;
use super::types::Type;
use crate::time;

pub struct Table {
    pub name: String,
    /// `file:line` of its definition.
    pub defined_at: String,
    pub mode: Mode,
    pub columns: Vec<Column>,
    pub key: Vec<usize>,
    pub indexes: Vec<Vec<usize>>,
    pub role: Role,
    /// What it has one row for each of, if not for each record.
    pub fan: Option<Alias>,
    /// The newest row wins every repeated key.
    pub latest_wins: bool,
    /// Its list may be truncated, so no stored row is deleted for being absent from it.
    pub partial: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Role {
    /// Its key identifies a record.
    Root,
    /// `link` is its columns for the parent's key, in that key's order.
    Child { parent: usize, link: Vec<usize> },
    /// Rows that records share, such as the customers embedded in orders.
    Other,
}

/// How a publish changes the table.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    #[default]
    Merge,
    Append,
    Replace,
    History,
}

pub struct Column {
    pub name: String,
    pub defined_at: String,
    pub source: Source,
    pub kind: Type,
    pub format: time::Format,
    pub required: bool,
    /// As JSON, like the bounds and choices of the rules.
    pub default: Option<String>,
    pub rules: Rules,
}

pub enum Source {
    Alias(Alias),
    Expression(Expression),
}

#[derive(Debug, Default)]
pub struct Rules {
    pub min: Option<String>,
    pub max: Option<String>,
    pub min_length: Option<usize>,
    pub max_length: Option<usize>,
    pub pattern: Option<regex::Regex>,
    pub one_of: Option<Vec<String>>,
    pub check: Option<Check>,
}

/// A form that text must have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Check {
    Email,
    Url,
}

impl Table {
    /// How full its pages are made, in percent. A row that can be updated within its page touches no index.
    pub fn fill_factor(&self) -> u8 {
        if self.is_keyed() && matches!(self.mode, Mode::Merge | Mode::Replace) { 95 } else { 100 }
    }

    pub fn is_keyed(&self) -> bool {
        !self.key.is_empty()
    }

    /// The name under which a pipeline's identity holds this table's key.
    pub fn identity_part(&self) -> String {
        format!("the key of `{}`", self.name)
    }

    pub fn is_child(&self) -> bool {
        matches!(self.role, Role::Child { .. })
    }

    pub fn columns_at<'a>(&'a self, positions: &'a [usize]) -> impl Iterator<Item = &'a Column> + Clone {
        positions.iter().map(|position| &self.columns[*position])
    }

    pub fn key_columns(&self) -> impl Iterator<Item = &Column> + Clone {
        self.columns_at(&self.key)
    }

    pub fn key_names(&self) -> Vec<&str> {
        self.key_columns().map(|column| column.name.as_str()).collect()
    }

    /// The columns that are not in the key, with their positions.
    pub fn value_columns(&self) -> impl Iterator<Item = (usize, &Column)> {
        self.columns.iter().enumerate().filter(|(position, _)| !self.key.contains(position))
    }

    /// The declared indexes, and one that finds a parent's children unless the key does.
    pub fn all_indexes(&self) -> Vec<Vec<usize>> {
        let mut indexes = self.indexes.clone();
        if let Role::Child { link, .. } = &self.role {
            let leads =
                |index: &Vec<usize>| index.get(..link.len()).is_some_and(|lead| link.iter().all(|c| lead.contains(c)));
            if !leads(&self.key) && !indexes.iter().any(leads) {
                indexes.push(link.clone());
            }
        }
        indexes
    }
}

impl Column {
    pub fn alias(&self) -> Option<&Alias> {
        match &self.source {
            Source::Alias(alias) => Some(alias),
            Source::Expression(_) => None,
        }
    }

    /// Its alias or expression, for messages and for telling that two columns hold the same thing.
    pub fn origin(&self) -> String {
        match &self.source {
            Source::Alias(alias) => alias.to_string(),
            Source::Expression(expression) => expression.written().to_owned(),
        }
    }
}
