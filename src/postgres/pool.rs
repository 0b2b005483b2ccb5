//! A capped set of connections, and retries for what may pass.
//!
//! sqlx's own pool pings on every return and hides why connecting failed. Here a connection that
//! was interrupted, or left in a transaction, is simply closed.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use bytes::Bytes;
use sqlx::postgres::PgConnection;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::connection::{self, Outcome, Row};
use super::target::Target;
use crate::error::{Error, Kind, Result};

/// How long an outage is waited out. With the last attempt's own timeout, under 30 s.
const PATIENCE: Duration = Duration::from_secs(18);

/// What a new session costs beyond connecting, since its caches are cold.
const WARMING_UP: Duration = Duration::from_millis(8);

#[derive(Clone)]
pub struct Database(Arc<Pool>);

struct Pool {
    target: Target,
    idle: Mutex<Vec<PgConnection>>,
    /// A permit for each connection that has become idle, so that those who wait get them in turn.
    returned: Semaphore,
    /// How much more waiting for busy connections is cheaper than opening another.
    worth_waiting: Mutex<Duration>,
    ordinary: Arc<Semaphore>,
    /// For leases, which must be renewed however busy the others are.
    reserved: Arc<Semaphore>,
    down_since: Mutex<Option<Instant>>,
}

pub struct Connection {
    inner: Option<PgConnection>,
    pool: Arc<Pool>,
    busy: bool,
    in_transaction: bool,
    _permit: OwnedSemaphorePermit,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Pool {
    /// A small run gets by on one connection, while work that keeps waiting soon has more.
    async fn reuse(&self) -> Option<PgConnection> {
        let allowed = *lock(&self.worth_waiting);
        let turn = match self.returned.try_acquire() {
            Err(_) if !allowed.is_zero() => {
                let began = Instant::now();
                let turn = tokio::time::timeout(allowed, self.returned.acquire()).await;
                let mut left = lock(&self.worth_waiting);
                *left = left.saturating_sub(began.elapsed());
                turn.ok()?.ok()
            }
            turn => turn.ok(),
        };
        turn?.forget();
        lock(&self.idle).pop()
    }

    async fn open(&self) -> Result<PgConnection> {
        let began = Instant::now();
        let connection = self.target.connect().await?;
        *lock(&self.worth_waiting) = began.elapsed().min(Duration::from_millis(250)) + WARMING_UP;
        Ok(connection)
    }
}

impl Database {
    pub fn new(target: Target, max_connections: usize) -> Self {
        Self(Arc::new(Pool {
            target,
            idle: Mutex::default(),
            returned: Semaphore::new(0),
            worth_waiting: Mutex::default(),
            ordinary: Arc::new(Semaphore::new(max_connections.max(2) - 1)),
            reserved: Arc::new(Semaphore::new(1)),
            down_since: Mutex::default(),
        }))
    }

    pub fn target(&self) -> &Target {
        &self.0.target
    }

    pub async fn connection(&self) -> Result<Connection> {
        self.take(&self.0.ordinary).await
    }

    pub async fn reserved_connection(&self) -> Result<Connection> {
        self.take(&self.0.reserved).await
    }

    async fn take(&self, permits: &Arc<Semaphore>) -> Result<Connection> {
        let permit = permits.clone().acquire_owned().await.map_err(Error::failed)?;
        let inner = match self.0.reuse().await {
            Some(connection) => connection,
            None => self.0.open().await?,
        };
        Ok(Connection { inner: Some(inner), pool: self.0.clone(), busy: false, in_transaction: false, _permit: permit })
    }

    /// Runs statements that are safe to run twice, as one transaction unless they say otherwise.
    pub async fn run(&self, sql: &str) -> Result<Vec<Outcome>> {
        self.retrying(|| async { self.connection().await?.run(sql).await }).await
    }

    /// As `run`, giving the rows of the last statement that has any.
    pub async fn query(&self, sql: &str) -> Result<Vec<Row>> {
        self.run(sql).await.map(last_rows)
    }

    pub async fn query_one(&self, sql: &str) -> Result<Option<Row>> {
        Ok(self.query(sql).await?.into_iter().next())
    }

    /// Asks past whatever is queueing for connections.
    pub async fn ping(&self) -> Result<()> {
        self.retrying(|| async { self.reserved_connection().await?.run("select").await.map(drop) }).await
    }

    /// Repeats `attempt` while it fails in a way that may pass.
    pub async fn retrying<T, F: Future<Output = Result<T>>>(&self, mut attempt: impl FnMut() -> F) -> Result<T> {
        const MAX_ATTEMPTS: u32 = 30;
        let mut attempts = 0;
        loop {
            let error = match attempt().await {
                Err(error) if error.kind == Kind::DatabaseUnavailable => error,
                other => return other,
            };
            // What broke one connection has probably broken the rest.
            lock(&self.0.idle).clear();
            attempts += 1;
            let down_for = lock(&self.0.down_since).get_or_insert_with(Instant::now).elapsed();
            if down_for > PATIENCE || attempts == MAX_ATTEMPTS {
                let place = format!("the database {} stays unavailable", self.0.target.label);
                return Err(error.within(place));
            }
            tracing::debug!("database: {error}; trying again");
            let pause = Duration::from_millis(25 << attempts.min(6)).mul_f64(0.5 + fastrand::f64() / 2.0);
            tokio::time::sleep(pause).await;
        }
    }

    /// Ends the idle sessions properly, which keeps complaints out of the server's log.
    pub async fn close(&self) {
        let idle = std::mem::take(&mut *lock(&self.0.idle));
        let closing = futures_util::future::join_all(idle.into_iter().map(sqlx::Connection::close));
        let _ = tokio::time::timeout(Duration::from_secs(1), closing).await;
    }
}

fn last_rows(outcomes: Vec<Outcome>) -> Vec<Row> {
    outcomes.into_iter().map(|outcome| outcome.rows).rfind(|rows| !rows.is_empty()).unwrap_or_default()
}

impl Connection {
    pub async fn run(&mut self, sql: &str) -> Result<Vec<Outcome>> {
        let result = connection::run(self.start()?, sql).await;
        self.finish(result)
    }

    pub async fn query(&mut self, sql: &str) -> Result<Vec<Row>> {
        self.run(sql).await.map(last_rows)
    }

    pub async fn copy(&mut self, table: &str, parts: &[Bytes]) -> Result<u64> {
        let result = connection::copy(self.start()?, table, parts).await;
        self.finish(result)
    }

    /// Opens a transaction and runs its first statements. Dropping the connection rolls it back.
    pub async fn begin(&mut self, sql: &str) -> Result<Vec<Outcome>> {
        self.in_transaction = true;
        let outcomes = self.run(&format!("{}; {sql}", super::BEGIN)).await?;
        Ok(outcomes.into_iter().skip(1).collect())
    }

    /// Runs the transaction's last statements and commits.
    pub async fn commit(&mut self, sql: &str) -> Result<Vec<Outcome>> {
        let outcomes = self.run(&format!("{sql}; commit")).await?;
        self.in_transaction = false;
        Ok(outcomes)
    }

    pub async fn rollback(&mut self) -> Result<()> {
        self.run("rollback").await?;
        self.in_transaction = false;
        Ok(())
    }

    fn start(&mut self) -> Result<&mut PgConnection> {
        self.busy = true;
        self.inner.as_mut().ok_or_else(|| Error::new(Kind::DatabaseUnavailable, "the connection is closed"))
    }

    /// After a failure the connection stays `busy`, so it is not reused unless a later call works.
    fn finish<T>(&mut self, result: Result<T>) -> Result<T> {
        if result.is_ok() {
            self.busy = false;
            *lock(&self.pool.down_since) = None;
        }
        result
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        if !self.busy && !self.in_transaction {
            lock(&self.pool.idle).extend(self.inner.take());
            self.pool.returned.add_permits(1);
        }
    }
}
