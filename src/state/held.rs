//! Records that are kept whole: rejects, and those set aside because a lookup failed.

use super::{Store, at};
use crate::error::Result;
use crate::flow::{Load, Record, Relation, Setback};
use crate::json::Json;
use crate::plan::Pipeline;
use crate::plan::layout::Extra;
use crate::postgres::{ANY_JOINS, NO_NESTED_LOOPS, Row, Sql};
use crate::text;

/// A transient failure expires only after this many tries, however long they took.
const LEAST_TRIES: u32 = 5;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shelf {
    Rejects,
    Queue,
}

impl Shelf {
    const BOTH: [Self; 2] = [Self::Rejects, Self::Queue];

    pub fn table(self, store: &Store) -> Sql<String> {
        Sql(store.sql(if self == Self::Rejects { " _apiloader_rejects" } else { " _apiloader_queue" }, &[]))
    }
}

pub fn discard_sql(store: &Store, run_id: i64, responses: &[u32]) -> String {
    let sql = "delete from $1 where run_id = $2 and not published and delivery >> 32 = any($3::bigint[])";
    text::join(Shelf::BOTH.map(|shelf| store.sql(sql, &[&shelf.table(store), &run_id, &responses])), ";\n")
}

/// What a run has held since it last published.
#[derive(Default)]
pub struct Tally {
    pub rejected: u64,
    pub reject_samples: Vec<String>,
    pub set_aside: u64,
    /// Those among them that had not failed before.
    pub newly_set_aside: u64,
    pub first_failure: Option<String>,
}

/// Statements whose results `Tally::read` takes. A record that came twice counts once.
pub fn tally_sql(store: &Store, run_id: i64) -> String {
    let own = "where run_id = $1 and not published";
    let sql = format!(
        "select coalesce(sum(n), 0) from (
            select max(n) as n from (select key, count(*) as n from _apiloader_rejects {own} group by key, delivery >> 32) r group by key) k;
        select reason from _apiloader_rejects {own} order by delivery limit 5;
        select count(distinct key), count(distinct key) filter (where tries = 1), min(reason) from _apiloader_queue {own}"
    );
    store.sql(&sql, &[&run_id])
}

impl Tally {
    pub fn read(outcomes: &[crate::postgres::Outcome]) -> Self {
        let [rejected, samples, queued] = outcomes else { return Self::default() };
        let (rejected, queued) =
            (rejected.rows.first().cloned().unwrap_or_default(), queued.rows.first().cloned().unwrap_or_default());
        Self {
            rejected: rejected.count(0),
            reject_samples: samples.rows.iter().map(|row| row.text(0)).collect(),
            set_aside: queued.count(0),
            newly_set_aside: queued.count(1),
            first_failure: queued.get(2).map(str::to_owned),
        }
    }
}

/// A statement that says whether the pipeline has any held record.
pub fn any_sql(store: &Store, pipeline: &str) -> String {
    let sql = "select exists (select from _apiloader_rejects where pipeline = $1) or exists (select from _apiloader_queue where pipeline = $1)";
    store.sql(sql, &[&pipeline])
}

/// Clears what this load retried or outdates, and makes its own held records count. It reads the
/// stage, so it runs before that is dropped. The last statement's rows are those that expired.
pub fn commit_sql(store: &Store, pipeline: &Pipeline, load: &Load, root: Option<&Relation>) -> String {
    let staged = root.map(|root| {
        format!("select _key, {}, _delivery, true from {} s union all", root.extra("s", Extra::Version), root.stage)
    });
    let (terms, sweeps) = (&load.terms, pipeline.deletes_by_absence() && load.terms.incomplete.is_none());
    let per_shelf = Shelf::BOTH.map(|shelf| {
        let replaces = root.is_some()
            || pipeline.tables.iter().all(|table| table.is_keyed() || table.mode == crate::plan::Mode::Replace);
        let values: [&dyn crate::postgres::Literal; 8] = [
            &shelf.table(store),
            &pipeline.name,
            &load.run_id,
            &Sql(staged.clone().unwrap_or_default()),
            &replaces,
            &sweeps,
            &at(terms.read_began),
            &terms.complete_from,
        ];
        store.sql(include_str!("sql/clear_held.sql"), &values)
    });
    let sql = "update _apiloader_rejects set published = true where run_id = $2 and not published;
        update _apiloader_queue set published = true where run_id = $2 and not published;
        update _apiloader_queue set state = 'expired'
        where pipeline = $1 and state = 'retrying' and tries >= $3 and first_failed_at <= now() - make_interval(secs => $4 / 1000.0)";
    let patience = pipeline.api.retry.expire_after.as_millis() as u64;
    let keep = store.sql(sql, &[&pipeline.name, &load.run_id, &LEAST_TRIES, &patience]);
    format!("{NO_NESTED_LOOPS}; {} {ANY_JOINS}; {keep}", per_shelf.concat())
}

/// A statement that counts what waits: rejects, then records retrying, waiting and expired.
pub fn backlog_sql(store: &Store, pipeline: &str) -> String {
    let sql = "select (select count(*) from _apiloader_rejects where pipeline = $1 and published),
            count(*) filter (where state = 'retrying'), count(*) filter (where state = 'waiting'), count(*) filter (where state = 'expired')
        from _apiloader_queue where pipeline = $1 and published";
    store.sql(sql, &[&pipeline])
}

#[derive(Clone, Copy, Debug, Default, serde::Serialize)]
pub struct Backlog {
    pub rejected: u64,
    pub retrying: u64,
    pub waiting: u64,
    pub expired: u64,
}

impl Backlog {
    pub fn read(row: &Row) -> Self {
        Self { rejected: row.count(0), retrying: row.count(1), waiting: row.count(2), expired: row.count(3) }
    }

    /// What waits, each with the command that mends it.
    pub fn advice(&self, pipeline: &str) -> Vec<String> {
        let retry = format!("`apiloader retry -p {pipeline}`");
        [
            (self.rejected, format!("in _apiloader_rejects. After fixing the schema, {retry} maps them again.")),
            (self.retrying, "set aside by a failed lookup, which each run tries again.".to_owned()),
            (self.waiting, format!("set aside by a lookup that the API refused. {retry} tries them again.")),
            (self.expired, format!("set aside for so long that runs no longer try them. {retry} does.")),
        ]
        .into_iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, fate)| format!("{} {fate}", text::count(count, "record")))
        .collect()
    }
}

/// Reads held records for another try, page by page. Publishing then clears them.
pub struct Taker {
    shelf: Shelf,
    only_retrying: bool,
    after: (i64, i64),
}

impl Taker {
    pub fn new(shelf: Shelf, only_retrying: bool) -> Self {
        Self { shelf, only_retrying, after: (0, 0) }
    }

    /// Empty at the end.
    pub async fn next(&mut self, store: &Store, pipeline: &Pipeline, run_id: i64) -> Result<Vec<Record>> {
        let more = if self.shelf == Shelf::Queue { ", tries, first_failed_at" } else { "" };
        let state = if self.only_retrying { "and state = 'retrying'" } else { "" };
        let sql = format!(
            r#"with taken as (update $1 set taken_by = $3 where (run_id, delivery) in (
                select run_id, delivery from $1 where pipeline = $2 and published {state} and (run_id, delivery) > ($4, $5)
                order by 1, 2 limit 200) returning *)
            select run_id, delivery, record, "row", lookups, partial {more} from taken order by 1, 2"#
        );
        let rows = store
            .query(&sql, &[&self.shelf.table(store), &pipeline.name, &run_id, &self.after.0, &self.after.1])
            .await?;
        self.after = rows.last().and_then(|row| row.int(0).zip(row.int(1))).unwrap_or(self.after);
        let record = |row: &Row| {
            let setback = row.time(7).map(|first_failed| {
                Box::new(Setback { tries: row.count(6) as u32, first_failed, ..Setback::default() })
            });
            let record = Record {
                partial: row.flag(5),
                setback,
                ..Record::new(row.text(2).into(), row.get(3).map(|row| row.to_owned().into()))
            };
            // A record that was set aside has all its lookups made again.
            if self.shelf == Shelf::Queue {
                record
            } else {
                record.with_lookups(pipeline, row.get(4).map(|text| Json::trusted(text.to_owned())).as_ref())
            }
        };
        Ok(rows.iter().map(record).collect())
    }
}
