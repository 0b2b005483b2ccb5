//! What is remembered of a pipeline between runs.

use std::collections::BTreeMap;

use super::watermarks::Watermark;
use super::{Store, json};
use crate::error::Result;
use crate::flow::Fields;
use crate::postgres::Outcome;
use crate::time::Micros;

#[derive(Default)]
pub struct Remembered {
    pub identity: BTreeMap<String, String>,
    pub generation: i64,
    pub fields: Fields,
    /// It has a watermark or a backfill, which a changed identity would make wrong.
    pub has_state: bool,
    /// When the first backfill began, on the pipeline's scale, if it is unfinished.
    pub backfilling_until: Option<Option<i64>>,
    /// That backfill has yet to compare our clock with the API's, so its beginning may prove earlier.
    pub is_backfill_undated: bool,
    pub has_published: bool,
    /// The earliest.
    pub watermark: Option<Watermark>,
    pub has_retries: bool,
    pub has_undelivered_alerts: bool,
}

pub async fn recall(store: &Store, pipeline: &str) -> Result<Remembered> {
    Ok(Remembered::of(&store.transaction(&recall_sql(store, pipeline)).await?[0]))
}

pub fn recall_sql(store: &Store, pipeline: &str) -> String {
    let sql = "select identity, generation, fields,
            exists (select from _apiloader_watermarks where pipeline = $1) or exists (select from _apiloader_backfills where pipeline = $1),
            b.id is not null, least(b.until, b.cap),
            exists (select from _apiloader_queue where pipeline = $1 and published and state = 'retrying'),
            exists (select from _apiloader_alerts where pipeline = $1),
            exists (select from _apiloader_runs where pipeline = $1 and published), w.*, b.cap is null
        from (select) one left join (
            select value, position, updated_at from _apiloader_watermarks where pipeline = $1 order by value limit 1
        ) w on true left join _apiloader_pipelines p on p.pipeline = $1
        left join _apiloader_backfills b on b.pipeline = $1 and b.name = 'first' and b.finished_at is null and not b.is_repeat";
    store.sql(sql, &[&pipeline])
}

impl Remembered {
    /// `outcome` is that of `recall_sql`.
    pub fn of(outcome: &Outcome) -> Self {
        let row = outcome.rows.first().cloned().unwrap_or_default();
        Self {
            identity: row.json(0).unwrap_or_default(),
            generation: row.int(1).unwrap_or(0),
            fields: row.json(2).unwrap_or_default(),
            has_state: row.flag(3),
            backfilling_until: row.flag(4).then(|| row.int(5)),
            is_backfill_undated: row.flag(12),
            has_published: row.flag(8),
            watermark: row.get(11).map(|_| Watermark::read(&row, 9)),
            has_retries: row.flag(6),
            has_undelivered_alerts: row.flag(7),
        }
    }
}

/// Outdates the hashes of the pipeline's stored records, and returns the new generation.
pub async fn next_generation(store: &Store, pipeline: &str) -> Result<i64> {
    let sql = "update _apiloader_pipelines set generation = generation + 1 where pipeline = $1 returning generation";
    Ok(store.query_one(sql, &[&pipeline]).await?.and_then(|row| row.int(0)).unwrap_or(0))
}

/// A statement after which the pipeline has its row.
pub fn enrol_sql(store: &Store, pipeline: &str) -> String {
    store.sql("insert into _apiloader_pipelines (pipeline) values ($1) on conflict do nothing", &[&pipeline])
}

/// A statement that returns the fields seen so far.
pub fn fields_sql(store: &Store, pipeline: &str) -> String {
    store.sql("select fields from _apiloader_pipelines where pipeline = $1", &[&pipeline])
}

pub fn remember_sql(
    store: &Store,
    pipeline: &str,
    identity: Option<&BTreeMap<String, String>>,
    fields: Option<&Fields>,
) -> String {
    let sql = "update _apiloader_pipelines set identity = coalesce($2, identity), fields = coalesce($3, fields)
        where pipeline = $1 and (identity is distinct from coalesce($2, identity) or $3 is not null)";
    store.sql(sql, &[&pipeline, &identity.map(json), &fields.map(json)])
}

/// Forgets the watermarks, backfills and report jobs.
pub fn reset_sql(store: &Store, pipeline: &str) -> String {
    let sql = "delete from _apiloader_watermarks where pipeline = $1;
        delete from _apiloader_jobs where pipeline = $1;
        delete from _apiloader_progress where backfill_id in (select id from _apiloader_backfills where pipeline = $1);
        delete from _apiloader_seen where scope in (select id from _apiloader_backfills where pipeline = $1);
        delete from _apiloader_backfills where pipeline = $1";
    store.sql(sql, &[&pipeline])
}

/// Takes a scheduled time for this process. False if another replica already has.
pub async fn claim_firing(store: &Store, pipeline: &str, schedule: &str, due: Micros, claimant: &str) -> Result<bool> {
    let sql = "$5; update _apiloader_pipelines set fired = fired || jsonb_build_object($2::text, jsonb_build_array($3, $4::text))
        where pipeline = $1 and coalesce((fired -> $2::text ->> 0)::bigint, 0) < $3;
        select fired -> $2::text = jsonb_build_array($3, $4::text) from _apiloader_pipelines where pipeline = $1";
    let enrol = crate::postgres::Sql(enrol_sql(store, pipeline));
    Ok(store.query_one(sql, &[&pipeline, &schedule, &due, &claimant, &enrol]).await?.is_some_and(|row| row.flag(0)))
}
