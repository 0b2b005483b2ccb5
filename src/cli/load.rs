//! `run`, `backfill`, `publish`, `retry` and `replay`.

use super::args::{Batch, Load, Shared};
use super::session::{Session, stop_on_signal};
use super::{output, overall, progress, summary};
use crate::config::{Mode, Project};
use crate::error::Result;
use crate::flow::{Report, Status};
use crate::processor::{self, Chosen, Processor};
use crate::runner::{BackfillOptions, Command, RunOptions};
use crate::state::overview;

pub async fn load(project: &Project, action: Load, shared: &Shared) -> Result<Status> {
    let (Batch { choice, jobs }, command) = match action {
        Load::Run { batch, full_refresh, keep_state, dry_run } => {
            (batch, Command::Run(RunOptions { full_refresh, keep_state, dry_run }))
        }
        Load::Backfill { batch, from, to, budget, shard, keep_state } => {
            let shard = shard.unwrap_or_default();
            (batch, Command::Backfill(BackfillOptions { from, to, budget, shard, keep_state }))
        }
        Load::Publish { batch, skip_audit } => (batch, Command::Publish(skip_audit)),
        Load::Retry { batch } => (batch, Command::Retry),
        Load::Replay { batch, run } => (batch, Command::Replay(run)),
    };
    let mut chosen = processor::choose(project, choice.names(project)?, Mode::Running);
    let session = Session::open(project, stop_on_signal()?)?;
    if choice.named().is_empty() && matches!(command, Command::Publish(_)) {
        chosen = with_kept_stages(&session, chosen).await?;
    }
    let reports = run_and_show(&session, &chosen, &command, jobs.get(), shared).await;
    session.close().await;
    Ok(overall(reports.iter().map(|report| report.status)))
}

pub async fn run_and_show(
    session: &Session,
    chosen: &[Chosen],
    command: &Command,
    jobs: usize,
    shared: &Shared,
) -> Vec<Report> {
    let processor = Processor { services: session.services.clone(), jobs };
    let show = |report: &Report| match shared.json {
        false => output::line(summary::of_pipeline(report, command)),
        true if shared.log_format == super::LogFormat::Text && report.error.is_some() => {
            output::log(&summary::of_pipeline(report, command));
        }
        true => {}
    };
    let progress = progress::show(chosen, matches!(command, Command::Backfill(_)), shared.log_format);
    let reports = processor.run(chosen, command, show).await;
    progress.finish().await;
    if shared.json {
        output::json(&serde_json::json!({ "database": session.label(), "pipelines": reports }));
    } else {
        output::line(summary::of_all(&reports, session.label()));
    }
    reports
}

/// `publish` with no name is for those that were blocked. If none was, each says so.
async fn with_kept_stages(session: &Session, mut chosen: Vec<Chosen>) -> Result<Vec<Chosen>> {
    let plans: Vec<_> = chosen.iter().filter_map(|each| each.plan.as_deref().ok()).collect();
    let overviews = overview::of_pipelines(session.stores(), &plans, 1).await?;
    if overviews.values().any(|overview| overview.has_kept_stage) {
        chosen.retain(|each| each.plan.is_err() || overviews.get(&each.name).is_some_and(|found| found.has_kept_stage));
    }
    Ok(chosen)
}
