//! A command's hold on the project's database.

use std::sync::Arc;

use secrecy::ExposeSecret;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::args::{Choice, One};
use crate::config::{Mode, Project};
use crate::error::{Error, Result};
use crate::plan::Pipeline;
use crate::postgres::local::Server;
use crate::postgres::{Database, Target};
use crate::read::Clients;
use crate::runner::Services;
use crate::state::Stores;
use crate::{processor, text};

pub struct Session {
    pub services: Services,
    /// The `local` database stops when its last user drops this.
    _local: Option<Server>,
}

impl Session {
    /// Connections are made as they are needed.
    pub fn open(project: &Project, stop: CancellationToken) -> Result<Self> {
        let settings = project.database()?;
        let url = settings.url.expose_secret();
        let local = (url == "local").then(|| Server::attach(&project.state_folder())).transpose()?;
        let target = local.as_ref().map_or_else(|| Target::parse(url), |server| Ok(server.target.clone()))?;
        let stores = Stores::new(Database::new(target, settings.max_connections), settings.schema);
        Ok(Self { services: Services { clients: Clients::new(Some(stores.clone())), stores, stop }, _local: local })
    }

    /// Runs `work` until it ends or a signal comes, and closes the session either way.
    pub async fn with<T>(project: &Project, work: impl AsyncFnOnce(&Self) -> Result<T>) -> Result<T> {
        let session = Self::open(project, stop_on_signal()?)?;
        let outcome = session.services.stop.run_until_cancelled(work(&session)).await;
        session.close().await;
        outcome.ok_or_else(Error::interrupted)?
    }

    pub fn stores(&self) -> &Stores {
        &self.services.stores
    }

    pub fn label(&self) -> &str {
        &self.stores().database.target().label
    }

    pub async fn close(self) {
        self.services.clients.settle().await;
        self.stores().database.close().await;
    }
}

/// The first Ctrl-C or SIGTERM cancels the token, and a second ends the process at once.
pub fn stop_on_signal() -> Result<CancellationToken> {
    let listen = |kind| signal(kind).map_err(Error::failed);
    let (mut interrupt, mut terminate) = (listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?);
    let stop = CancellationToken::new();
    let token = stop.clone();
    tokio::spawn(async move {
        loop {
            tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
            if stop.is_cancelled() {
                std::process::exit(1);
            }
            stop.cancel();
        }
    });
    Ok(token)
}

impl Choice {
    pub fn named(&self) -> Vec<String> {
        [self.listed.as_slice(), &self.pipeline].concat()
    }

    pub fn names(&self, project: &Project) -> Result<Vec<String>> {
        processor::names(project, &self.named(), self.api.as_deref())
    }
}

impl One {
    pub fn plan(&self, project: &Project, mode: Mode) -> Result<Arc<Pipeline>> {
        let names = processor::names(project, self.pipeline.as_slice(), None)?;
        if names.len() > 1 {
            return Err(Error::invalid(format!("name a pipeline with -p. Choose from {}.", text::list(&names))));
        }
        processor::choose(project, names, mode).remove(0).plan
    }
}
