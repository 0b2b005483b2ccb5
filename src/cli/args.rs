//! What the user typed. The comments here are the help.

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgAction, Args, Parser, Subcommand, ValueEnum};

use crate::config::FileKind;
use crate::plan::units;
use crate::runner::Shard;

const EXIT_CODES: &str = "Exit codes:
  0 published   1 failed    2 invalid usage or configuration
  3 blocked     4 partial   5 already running";

/// Loads APIs into Postgres through a stage, audits and one transaction.
#[derive(Parser)]
#[command(name = "apiloader", version, after_help = EXIT_CODES)]
pub struct Arguments {
    #[command(subcommand)]
    pub action: Action,
    #[command(flatten)]
    pub shared: Shared,
}

#[derive(Args)]
#[command(next_help_heading = "Options for every command")]
pub struct Shared {
    /// The project's folder [default: the nearest one upward that has pipelines/]
    #[arg(long, global = true, value_name = "DIR")]
    pub project: Option<PathBuf>,
    /// Print the result as one JSON document
    #[arg(long, global = true)]
    pub json: bool,
    /// Log more: retries and DDL, then each request, then each statement
    #[arg(short, long, global = true, action = ArgAction::Count)]
    pub verbose: u8,
    /// The form of the log on stderr
    #[arg(long, global = true, value_name = "FORMAT", default_value = "text")]
    pub log_format: LogFormat,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Subcommand)]
pub enum Action {
    #[command(flatten)]
    InProject(InProject),
    /// Make a project
    Init {
        /// [default: the current folder]
        folder: Option<PathBuf>,
    },
    /// Load a built-in shop API into a private database, and show an audit at work
    Demo(Demo),
    /// Print the JSON Schema of a kind of file, for editors
    Schema {
        #[arg(default_value = "pipeline")]
        kind: FileKind,
    },
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

#[derive(Subcommand)]
pub enum InProject {
    #[command(flatten)]
    Load(Load),
    /// Check every file, with no network, database or secrets
    Validate,
    /// Show the first page, or a sample file, as the tables it would give
    Preview(Preview),
    /// Show pending DDL, and the requests and hours that a backfill needs
    Plan(Plan),
    /// Write a pipeline from a URL, a sample file or a recipe
    New(Box<New>),
    /// Show last runs, watermarks, gaps and what waits
    Status {
        #[command(flatten)]
        choice: Choice,
        /// How many runs of each to show
        #[arg(long, value_name = "N", default_value = "3")]
        runs: NonZeroUsize,
    },
    /// Show, set or forget where a pipeline goes on from
    #[command(subcommand)]
    State(State),
    /// Run a query, piped SQL or psql on the project's database
    Sql { query: Option<String> },
    /// Run schedules, take webhooks, and serve /healthz, /metrics and a status page
    Serve {
        #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8080")]
        listen: SocketAddr,
        /// How many scheduled runs go at once
        #[arg(short, long, value_name = "N", default_value = "8")]
        jobs: NonZeroUsize,
    },
}

#[derive(Subcommand)]
pub enum Load {
    /// Read, stage, audit and publish
    Run {
        #[command(flatten)]
        batch: Batch,
        /// Read everything again, whatever the watermark
        #[arg(long)]
        full_refresh: bool,
        /// Go on from the watermark although the request has changed
        #[arg(long, conflicts_with = "full_refresh")]
        keep_state: bool,
        /// Audit and count what would change, and publish nothing
        #[arg(long)]
        dry_run: bool,
    },
    /// Make a long first load in chunks; the same command resumes it
    Backfill {
        #[command(flatten)]
        batch: Batch,
        /// Fetch again from this time, and leave the watermark alone
        #[arg(long, value_name = "TIME")]
        from: Option<String>,
        /// Fetch again up to this time, and leave the watermark alone
        #[arg(long, value_name = "TIME")]
        to: Option<String>,
        /// Stop once the projection passes 1.5 times this, such as 14h
        #[arg(long, value_name = "DURATION", value_parser = units::positive_duration)]
        budget: Option<Duration>,
        /// Take one part of the windows or rows, counting from 0
        #[arg(long, value_name = "I/N")]
        shard: Option<Shard>,
        /// Resume although the request has changed
        #[arg(long)]
        keep_state: bool,
    },
    /// Audit a blocked run's stage again and publish it, with no API call
    Publish {
        #[command(flatten)]
        batch: Batch,
        /// Publish although this audit fails; the run's history records it
        #[arg(long, value_name = "NAME")]
        skip_audit: Vec<String>,
    },
    /// Try rejected and set-aside records again
    Retry {
        #[command(flatten)]
        batch: Batch,
    },
    /// Load the archive through today's schema and audits, with no API call
    Replay {
        #[command(flatten)]
        batch: Batch,
        /// Only this run [default: all that published]
        #[arg(long, value_name = "ID")]
        run: Vec<i64>,
    },
}

#[derive(Args, Default)]
pub struct Choice {
    /// The same as --pipeline
    #[arg(value_name = "NAME")]
    pub listed: Vec<String>,
    /// Only this pipeline; may be repeated [default: all]
    #[arg(short, long, value_name = "NAME")]
    pub pipeline: Vec<String>,
    /// Only the pipelines of this API
    #[arg(long, value_name = "NAME")]
    pub api: Option<String>,
}

#[derive(Args)]
pub struct Batch {
    #[command(flatten)]
    pub choice: Choice,
    /// How many pipelines run at once
    #[arg(short, long, value_name = "N", default_value = "8")]
    pub jobs: NonZeroUsize,
}

#[derive(Args)]
pub struct One {
    /// The pipeline [default: the only one]
    #[arg(short, long, value_name = "NAME")]
    pub pipeline: Option<String>,
}

#[derive(Args)]
pub struct Preview {
    #[command(flatten)]
    pub one: One,
    /// A saved response, in place of asking the API
    #[arg(long, value_name = "FILE")]
    pub sample: Option<PathBuf>,
    /// A `for_each` row as a JSON object, in place of asking the database
    #[arg(long, value_name = "JSON")]
    pub row: Option<String>,
    /// How many records to map
    #[arg(long, value_name = "N", default_value = "10")]
    pub limit: NonZeroUsize,
}

#[derive(Args)]
pub struct Plan {
    #[command(flatten)]
    pub choice: Choice,
    /// How many records there are in all, where the API states no total
    #[arg(long, value_name = "N")]
    pub records: Option<u64>,
}

#[derive(Args)]
#[group(skip)]
#[command(group(clap::ArgGroup::new("source").required(true).multiple(true).args(["url", "sample", "recipe", "update"])))]
pub struct New {
    /// The pipeline's name, and its first table's
    pub name: String,
    /// A URL that lists records
    #[arg(long, conflicts_with_all = ["recipe", "update"], value_parser = http_url)]
    pub url: Option<url::Url>,
    /// A saved response: JSON, JSONL or CSV. With --url, the URL is not fetched
    #[arg(long, value_name = "FILE", conflicts_with_all = ["recipe", "update"])]
    pub sample: Option<PathBuf>,
    /// Start from a pipeline for a well-known API
    #[arg(long, value_name = "NAME", conflicts_with = "update", value_parser = clap::builder::PossibleValuesParser::new(crate::infer::recipe_names()))]
    pub recipe: Option<String>,
    /// Add columns for the fields that drift has reported
    #[arg(long)]
    pub update: bool,
    /// How to sign in: bearer, basic:USER, header:NAME or param:NAME
    #[arg(long, value_name = "KIND", requires = "url")]
    pub auth: Option<crate::infer::SignIn>,
    /// The variable that holds the secret [default: NAME_TOKEN]
    #[arg(long, value_name = "VARIABLE", requires = "url")]
    pub token_env: Option<String>,
    /// A header for every request; may be repeated
    #[arg(short = 'H', long, value_name = "NAME: VALUE", requires = "url")]
    pub header: Vec<String>,
    /// A JSON body to POST
    #[arg(long, value_name = "JSON", requires = "url")]
    pub body: Option<String>,
    /// A GraphQL query to POST, or a file with one
    #[arg(long, value_name = "QUERY", requires = "url", conflicts_with = "body")]
    pub graphql: Option<String>,
    /// The path of the records, where the guess is wrong
    #[arg(long, value_name = "PATH")]
    pub records: Option<String>,
}

#[derive(Subcommand)]
pub enum State {
    /// Show the watermarks
    Show {
        #[command(flatten)]
        choice: Choice,
    },
    /// Move a watermark, in either direction
    Set {
        #[command(flatten)]
        one: One,
        /// A time, date or number; under `by: position` an offset, page, cursor or URL
        #[arg(allow_negative_numbers = true)]
        value: String,
        /// Only for the `for_each` row with this first column
        #[arg(long, value_name = "KEY")]
        row: Option<String>,
    },
    /// Forget watermarks and backfills, so that the next run starts from the beginning. Tables stay
    Reset {
        #[command(flatten)]
        one: One,
        /// Only for the `for_each` row with this first column
        #[arg(long, value_name = "KEY")]
        row: Option<String>,
    },
}

#[derive(Args)]
pub struct Demo {
    /// Only serve the shop API, for the example pipelines
    #[arg(long)]
    pub serve_api: bool,
    /// Where --serve-api listens
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8642", requires = "serve_api")]
    pub listen: SocketAddr,
}

fn http_url(text: &str) -> Result<url::Url, &'static str> {
    let url = url::Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or("write a whole URL, starting with https:// or http://")
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_options_are_consistent() {
        <super::Arguments as clap::CommandFactory>::command().debug_assert();
    }
}
