//! The command line: a file for each command, all printing, and the exit code.

mod args;
mod demo;
mod grid;
mod init;
mod load;
mod new;
mod output;
mod plan;
mod preview;
mod progress;
mod serve;
mod session;
mod sql;
mod state;
mod status;
mod summary;
mod validate;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use tracing::Level;

use crate::config::{self, Project};
use crate::error::{Error, Result};
use crate::flow::Status;
use crate::telemetry::Telemetry;
use args::{Action, Arguments, LogFormat, Shared};

pub fn main() -> ExitCode {
    let Arguments { shared, action } = Arguments::parse();
    let status = start(&shared, action).unwrap_or_else(|error| {
        if shared.json {
            output::json(&serde_json::json!({ "pipelines": [], "error": error.to_string() }));
        }
        output::error(&error, shared.log_format);
        Status::of_error(&error)
    });
    ExitCode::from(exit_code(status))
}

fn exit_code(status: Status) -> u8 {
    match status {
        Status::Published | Status::Skipped => 0,
        Status::Failed => 1,
        Status::Invalid => 2,
        Status::Blocked => 3,
        Status::Partial => 4,
        Status::Locked => 5,
    }
}

/// The one with the lowest exit code that is not 0.
fn overall(statuses: impl IntoIterator<Item = Status>) -> Status {
    statuses
        .into_iter()
        .filter(|status| exit_code(*status) > 0)
        .min_by_key(|status| exit_code(*status))
        .unwrap_or_default()
}

/// Does what must come before any thread, since it changes the environment.
fn start(shared: &Shared, action: Action) -> Result<Status> {
    let folder = shared.project.as_deref();
    match action {
        Action::Schema { kind } => output::json(&config::json_schema(kind)),
        Action::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "apiloader", &mut script);
            output::line(String::from_utf8_lossy(&script));
        }
        Action::Init { folder: named } => init::init(named.as_deref().or(folder).unwrap_or(Path::new(".")))?,
        Action::Demo(options) if options.serve_api => {
            return in_runtime(shared, Level::WARN, demo::serve_api(options.listen));
        }
        Action::Demo(_) => return in_runtime(shared, Level::WARN, demo::Tour::prepare(folder)?.run(shared)),
        Action::InProject(action) => {
            let root = Project::locate(folder)?;
            config::load_dotenv(&root).map_err(Error::invalid)?;
            let is_unattended = matches!(action, args::InProject::Serve { .. }) || shared.log_format == LogFormat::Json;
            let level = if is_unattended { Level::INFO } else { Level::WARN };
            return in_runtime(shared, level, in_project(shared, root, action));
        }
    }
    Ok(Status::Published)
}

fn in_runtime(shared: &Shared, least: Level, work: impl Future<Output = Result<Status>>) -> Result<Status> {
    let asked = [Level::WARN, Level::INFO, Level::DEBUG].get(usize::from(shared.verbose)).copied();
    let level = asked.unwrap_or(Level::TRACE).max(least);
    let telemetry = Telemetry::start(level, shared.log_format == LogFormat::Json, output::log);
    let runtime = tokio::runtime::Runtime::new().map_err(Error::failed)?;
    let status = runtime.block_on(work);
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    telemetry.flush();
    status
}

async fn in_project(shared: &Shared, root: PathBuf, action: args::InProject) -> Result<Status> {
    use args::InProject::*;
    if let Validate = action {
        return validate::validate(root, shared);
    }
    let project = &Project::open(root)?;
    match action {
        Load(action) => return load::load(project, action, shared).await,
        Plan(options) => return plan::plan(project, &options, shared).await,
        Sql { query } => return sql::sql(project, query, shared).await,
        Preview(options) => preview::preview(project, &options, shared).await?,
        New(options) => new::new(project, &options).await?,
        Status { choice, runs } => status::status(project, &choice, runs, shared).await?,
        State(action) => state::state(project, action, shared).await?,
        Serve { listen, jobs } => serve::serve(project, listen, jobs.get()).await?,
        Validate => {}
    }
    Ok(crate::flow::Status::Published)
}
