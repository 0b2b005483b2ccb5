//! When a request may go: a free slot, its turn under the rate limits, and no pause.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::error::{Error, Result};
use crate::flow::Meter;
use crate::plan::RateLimit;
use crate::state::Store;
use crate::state::limiter::{self, Turn};

/// Without a rate limit, this is how stale the news of another process's throttle may be.
const CHECK_PAUSE_EVERY: Duration = Duration::from_secs(1);

/// One API's gate, shared by all pipelines of the process.
pub struct Gate {
    api: String,
    slots: Arc<Semaphore>,
    /// None for commands that work without a database.
    store: Option<Store>,
    clock: Mutex<Clock>,
}

#[derive(Default)]
struct Clock {
    paused_until: Option<Instant>,
    checked_at: Option<Instant>,
    /// Without a database, the next send under each limit.
    next_send: HashMap<String, Instant>,
}

/// One pipeline's way through the gate.
pub struct Lane {
    /// Each under the name of its log.
    pub limits: Vec<(String, RateLimit)>,
    /// Held by the one request that keeps asking while turns are far off, so that the rest go in order.
    pub queue: tokio::sync::Mutex<()>,
}

impl Gate {
    pub fn new(api: &str, max_concurrent: usize, store: Option<Store>) -> Self {
        Self { api: api.to_owned(), slots: Arc::new(Semaphore::new(max_concurrent)), store, clock: Mutex::default() }
    }

    /// Waits until a request may be sent at once.
    pub async fn pass(&self, lane: &Lane, meter: &Meter) -> Result<OwnedSemaphorePermit> {
        drop(lane.queue.lock().await);
        let mut place = None;
        loop {
            let slot = self.slots.clone().acquire_owned().await.map_err(Error::failed)?;
            let (wait, why) = match self.ask(&lane.limits).await? {
                Turn::Granted(wait) if wait.is_zero() => return Ok(slot),
                Turn::Granted(wait) => {
                    let due = Instant::now() + wait;
                    tokio::time::sleep(wait).await;
                    // A late send would crowd the period in which it lands, so it takes a new turn.
                    let is_on_time = |(_, limit): &(String, RateLimit)| due.elapsed() <= limiter::margin(limit);
                    if self.pause_left().is_none() && lane.limits.iter().all(is_on_time) {
                        return Ok(slot);
                    }
                    continue;
                }
                Turn::Later(wait) => (wait, "rate limit"),
                Turn::Paused(wait) => (wait, "throttled"),
            };
            drop(slot);
            let due = Instant::now() + wait;
            meter.lock().waiting = Some((due, why));
            if place.is_none() {
                place = Some(lane.queue.lock().await);
            }
            tokio::time::sleep_until(due.into()).await;
        }
    }

    /// Holds back every request to this API, in every process.
    pub async fn pause(&self, length: Duration) -> Result<()> {
        self.pause_here(length);
        let Some(store) = &self.store else { return Ok(()) };
        limiter::pause(store, &self.api, length).await
    }

    /// Finds out whether another process has been throttled, unless the last news is fresh.
    pub async fn hear_of_pause(&self) -> Result<()> {
        let is_fresh = self.clock().checked_at.is_some_and(|at| at.elapsed() < CHECK_PAUSE_EVERY);
        if let Some(store) = self.store.as_ref().filter(|_| !is_fresh) {
            self.pause_here(limiter::pause_left(store, &self.api).await?);
            self.clock().checked_at = Some(Instant::now());
        }
        Ok(())
    }

    async fn ask(&self, limits: &[(String, RateLimit)]) -> Result<Turn> {
        if limits.is_empty() {
            self.hear_of_pause().await?;
        }
        if let Some(left) = self.pause_left() {
            return Ok(Turn::Paused(left));
        }
        let Some(store) = self.store.as_ref().filter(|_| !limits.is_empty()) else {
            return Ok(self.pace_alone(limits));
        };
        let turn = limiter::ask(store, &self.api, limits).await?;
        if let Turn::Paused(length) = turn {
            self.pause_here(length);
        }
        Ok(turn)
    }

    fn pace_alone(&self, limits: &[(String, RateLimit)]) -> Turn {
        let (now, next_send) = (Instant::now(), &mut self.clock().next_send);
        if let Some(due) = limits.iter().filter_map(|(name, _)| next_send.get(name)).max().filter(|due| **due > now) {
            return Turn::Later(*due - now);
        }
        for (name, limit) in limits {
            let next = next_send.entry(name.clone()).or_insert(now);
            *next = (*next).max(now + Duration::from_secs_f64(1.0 / limit.per_second()));
        }
        Turn::Granted(Duration::ZERO)
    }

    fn pause_here(&self, length: Duration) {
        let mut clock = self.clock();
        clock.paused_until = clock.paused_until.max(Some(Instant::now() + length));
    }

    fn pause_left(&self) -> Option<Duration> {
        self.clock().paused_until?.checked_duration_since(Instant::now()).filter(|left| !left.is_zero())
    }

    fn clock(&self) -> MutexGuard<'_, Clock> {
        self.clock.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
