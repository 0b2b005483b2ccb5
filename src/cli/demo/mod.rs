//! `demo`: the example project, against the built-in shop and a private database.

mod shop;

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::{Path, PathBuf};

use super::args::Shared;
use super::session::{Session, stop_on_signal};
use super::{load, output, sql};
use crate::config::{Mode, Project};
use crate::error::{Error, Result};
use crate::flow::Status;
use crate::processor;
use crate::runner::{Command, RunOptions};
use shop::Shop;

macro_rules! example_files {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../../../", $name)))),*] };
}

const FILES: [(&str, &str); 5] = example_files!(
    "apiloader.yaml",
    "pipelines/orders.yaml",
    "pipelines/customers.yaml",
    "schemas/orders.yaml",
    "audits/order_totals.sql"
);

/// `--serve-api`: the shop alone, until it is stopped.
pub async fn serve_api(address: SocketAddr) -> Result<Status> {
    let (listener, stop) = (listen(address)?, stop_on_signal()?);
    let url = url_of(&listener)?;
    open_shop(listener)?;
    output::line(format!("The shop API is at {url}. Try `apiloader run --pipeline orders` beside it."));
    stop.cancelled().await;
    Ok(Status::Published)
}

fn listen(address: SocketAddr) -> Result<TcpListener> {
    TcpListener::bind(address).map_err(|error| Error::failed(format!("cannot listen on {address}: {error}")))
}

fn url_of(listener: &TcpListener) -> Result<String> {
    Ok(format!("http://{}", listener.local_addr().map_err(Error::failed)?))
}

fn open_shop(listener: TcpListener) -> Result<Shop> {
    listener.set_nonblocking(true).map_err(Error::failed)?;
    let (shop, listener) = (Shop::new(), tokio::net::TcpListener::from_std(listener).map_err(Error::failed)?);
    tokio::spawn(axum::serve(listener, shop.routes()).into_future());
    Ok(shop)
}

pub struct Tour {
    listener: TcpListener,
    root: PathBuf,
}

impl Tour {
    /// Call it before any thread starts, as it changes the environment.
    pub fn prepare(folder: Option<&Path>) -> Result<Self> {
        let listener = listen((Ipv4Addr::LOCALHOST, 0).into())?;
        let root = folder.unwrap_or(Path::new("")).join(".apiloader/demo");
        let unwritable = |error| Error::failed(format!("cannot write to {}: {error}", root.display()));
        for (name, text) in FILES.into_iter().chain([("../.gitignore", "*\n")]) {
            let path = root.join(name);
            path.parent()
                .map_or(Ok(()), std::fs::create_dir_all)
                .and_then(|()| std::fs::write(&path, text))
                .map_err(unwritable)?;
        }
        std::fs::write(root.join(".env"), "DATABASE_URL=local\n").map_err(unwritable)?;
        let url = url_of(&listener)?;
        for (name, value) in [("SHOP_URL", url.as_str()), ("DATABASE_URL", "local"), ("NO_PROXY", "127.0.0.1")] {
            // SAFETY: this is the only thread so far.
            unsafe { std::env::set_var(name, value) };
        }
        Ok(Self { listener, root })
    }

    pub async fn run(self, shared: &Shared) -> Result<Status> {
        let (shop, root) = (open_shop(self.listener)?, self.root);
        let project = Project::open(Project::locate(Some(&root))?)?;
        let session = Session::open(&project, stop_on_signal()?)?;
        let told = tell(&shop, &project, &session, shared).await;
        session.close().await;
        told?;
        output::line(format!(
            "\nThe project is in {0}. Look around with:\n  apiloader --project {0} status\n  apiloader --project {0} sql",
            root.display()
        ));
        output::line("Or start your own:\n  apiloader init && apiloader new NAME --url URL");
        Ok(Status::Published)
    }
}

async fn tell(shop: &Shop, project: &Project, session: &Session, shared: &Shared) -> Result<()> {
    let database = &session.stores().database;
    let step = async |title: &str, names: &[&str], expected: Status| {
        output::line(format!("\n{}", console::style(title).bold().cyan()));
        let chosen = processor::choose(project, names.iter().map(|name| (*name).to_owned()).collect(), Mode::Running);
        let reports =
            load::run_and_show(session, &chosen, &Command::Run(RunOptions::default()), names.len(), shared).await;
        if reports.iter().all(|report| report.status == expected) {
            Ok(())
        } else {
            Err(Error::failed("the demo cannot go on"))
        }
    };
    // The database is the demo's own, inside the demo's folder.
    database.run("drop schema if exists public cascade; create schema public").await?;
    step("1. A first load: apiloader run", &["customers", "orders"], Status::Published).await?;
    shop.trade();
    step("2. The shop trades, and the next run reads only what changed", &["orders"], Status::Published).await?;
    let id = shop.overcharge();
    step(&format!("3. Order {id} is charged more than its items come to"), &["orders"], Status::Blocked).await?;
    let query = format!("select count(*) as orders, count(*) filter (where id = {id}) as bad_orders from orders");
    output::line(format!("\n{}\n{query}", console::style("4. Production never saw it").bold().cyan()));
    database.run(&query).await?.iter().for_each(|outcome| output::line(sql::table(outcome)));
    Ok(())
}
