//! The rate limiter's log of send times, which all processes share.

use std::time::Duration;

use super::Store;
use crate::error::Result;
use crate::plan::RateLimit;
use crate::postgres::Sql;
use crate::{text, time};

/// A send this near is booked at once, so that the round trip to the database costs no rate.
const HORIZON: Duration = Duration::from_millis(200);

pub enum Turn {
    /// Booked: send after this long.
    Granted(Duration),
    /// Ask again after this long.
    Later(Duration),
    /// The API has asked everyone to wait this long.
    Paused(Duration),
}

/// What a period is stretched by, for requests that reach the API later than they were booked.
pub fn margin(limit: &RateLimit) -> Duration {
    (limit.period / 100 + Duration::from_millis(20)).min(limit.period / 25)
}

/// `limits` are the API's and the pipeline's own, each under the name of its log. There is at least one.
pub async fn ask(store: &Store, api: &str, limits: &[(String, RateLimit)]) -> Result<Turn> {
    // The send `back` places earlier must lie at least `gap` in the past.
    let rules = limits.iter().flat_map(|(name, limit)| {
        let pace = limit.period.mul_f64(limit.burst as f64 / limit.quota as f64);
        [(limit.quota, limit.period + margin(limit)), (limit.burst, pace)]
            .map(|(back, gap)| store.sql("($1, $2, $3)", &[name, &back, &time::micros(gap)]))
    });
    let rules = Sql(text::join(rules, ", "));
    let turn = Sql(store.take_turn(&format!("limiter {api}")));
    let row = store
        .query_one(include_str!("sql/take_turn.sql"), &[&turn, &api, &rules, &time::micros(HORIZON)])
        .await?
        .unwrap_or_default();
    let (pause, wait) = (time::duration(row.int(0).unwrap_or(0)), time::duration(row.int(1).unwrap_or(0)));
    Ok(match () {
        () if !pause.is_zero() => Turn::Paused(pause),
        () if wait > HORIZON => Turn::Later(wait - HORIZON / 2),
        () => Turn::Granted(wait),
    })
}

pub async fn pause_left(store: &Store, api: &str) -> Result<Duration> {
    let sql =
        "select until - (extract(epoch from clock_timestamp()) * 1e6)::bigint from _apiloader_pauses where api = $1";
    Ok(time::duration(store.query_one(sql, &[&api]).await?.and_then(|row| row.int(0)).unwrap_or(0)))
}

pub async fn pause(store: &Store, api: &str, length: Duration) -> Result<()> {
    let sql =
        "insert into _apiloader_pauses as p values ($1, (extract(epoch from clock_timestamp()) * 1e6)::bigint + $2)
        on conflict (api) do update set until = greatest(p.until, excluded.until)";
    store.run(sql, &[&api, &time::micros(length)]).await.map(drop)
}
