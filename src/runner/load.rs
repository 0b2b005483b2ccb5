//! The one loop of every command: stage, audit, publish, and for a backfill again.

use std::sync::Arc;

use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::command::Command;
use super::publishing::Tables;
use super::source::{Source, settle_terms};
use super::staging::{Progress, Staging};
use super::{Run, backfill};
use crate::archive::Folder;
use crate::audit;
use crate::error::{Error, Result};
use crate::flow::{Load, Phase, Status, Terms};
use crate::parse::Parser;
use crate::plan::{BUILT_IN_AUDITS, GRAIN};
use crate::postgres::qualified;
use crate::publish::Catalog;
use crate::read::Client;
use crate::state::held::{self, Tally};
use crate::state::pipelines::{self, Remembered};
use crate::state::{backfills, runs};
use crate::write::{self, Writer, Written};
use crate::{alert, text};

impl Run<'_> {
    /// `client` is being made meanwhile.
    pub(super) async fn execute(&mut self, client: AbortOnDropHandle<Result<Client>>) -> Result<()> {
        let Self { store, pipeline, .. } = *self;
        let questions = [pipelines::recall_sql(store, &pipeline.name), Catalog::sql(store, pipeline)];
        let answers = store.transaction(&questions.join(";\n")).await?;
        let (remembered, catalog) = (Remembered::of(&answers[0]), Catalog::of(pipeline, &answers[1..]));
        self.report.watermark = remembered.watermark.as_ref().and_then(|watermark| watermark.print(pipeline));
        if remembered.has_undelivered_alerts && !self.command.is_dry_run() {
            alert::send_undelivered(pipeline, store).await?.into_iter().for_each(|warning| self.report.warn(warning));
        }
        if matches!(self.command, Command::Publish(_)) {
            return self.publish_kept(catalog).await;
        }
        let source = self.source(&remembered, &catalog.stored()).await?;
        let tables = self.ready_tables(catalog).await?;
        tables.evolution.warnings.iter().for_each(|warning| self.report.warn(warning));
        let generation = remembered.generation + i64::from(tables.evolution.outdates_hashes);
        self.load(source, tables, generation, client.await??).await
    }

    async fn load(
        &mut self,
        Source { feed, terms }: Source,
        mut tables: Tables,
        generation: i64,
        client: Client,
    ) -> Result<()> {
        let Self { store, pipeline, .. } = *self;
        // A webhook's body is a partial record, which may also come back from the rejects or the archive.
        let keep = pipeline.keep_absent
            || (!self.command.lists() && pipeline.webhook.as_ref().is_some_and(|webhook| webhook.fetch.is_none()));
        let parser = Arc::new(Parser::new(pipeline.clone(), keep, generation)?);
        let folder = self.folder(self.id, &terms).filter(|_| !matches!(self.command, Command::Replay(_)));
        if folder.is_some() {
            runs::note_archived(store, self.id).await?;
        }
        let mut staging = Staging {
            pipeline: pipeline.clone(),
            parser,
            folder,
            meter: self.meter.clone(),
            flowing: feed.start(store, pipeline, client, self.id),
            is_chunked: terms.backfill.is_some(),
            progress: Progress::default(),
        };
        loop {
            self.meter.lock().phase = Phase::Reading;
            let mut writer = Writer::open(store, pipeline, self.id, keep, &tables.catalog.promotable()).await?;
            let has_ended = loop {
                let has_ended = staging.fill(&mut writer).instrument(tracing::info_span!("stage")).await?;
                if has_ended || !staging.progress.is_empty {
                    break has_ended;
                }
                self.check_budget()?;
            };
            self.meter.lock().phase = Phase::Publishing;
            let (mut load, tally) =
                self.complete_stage(writer.finish().await?, terms.clone(), has_ended, &tables).await?;
            load.records = staging.progress.records;
            if has_ended && staging.progress.replaced > 0 {
                let replaced = text::count(staging.progress.replaced, "character");
                self.report.warn(format!(
                    "{replaced} that Postgres cannot store (NUL, or half of a surrogate pair) became U+FFFD."
                ));
            }
            if load.records > 0
                && !staging.progress.has_versions
                && self.command.lists()
                && self.report.watermark.is_none()
            {
                audit::unmatched_version(pipeline, &load.fields)
                    .into_iter()
                    .for_each(|warning| self.report.warn(warning));
            }
            self.judge(load, &tally, &mut tables).await?;
            if let Some(folder) = staging.folder.as_ref().filter(|_| self.commits == 1) {
                self.mark_published(folder).await;
            }
            if let (Command::Backfill(options), Some(step)) = (self.command, terms.backfill) {
                let outlook = backfill::outlook(&self.meter.lock());
                store.transaction(&backfills::outlook_sql(store, step.id, options.shard.index, &outlook)).await?;
            }
            if has_ended || self.report.status == Status::Blocked {
                return Ok(());
            }
            self.check_budget()?;
            if tables.catalog.stored().contains(&false) {
                tables.catalog = Catalog::read(&store.database, pipeline).await?;
            }
        }
    }

    /// Collapses repeats, and finds out all that the audits and the Publisher need to know.
    async fn complete_stage(
        &self,
        written: Written,
        mut terms: Terms,
        has_ended: bool,
        tables: &Tables,
    ) -> Result<(Load, Tally)> {
        let Self { store, pipeline, .. } = *self;
        let (Written { mut load, doubtful, holds_any }, stored) = (written, tables.catalog.stored());
        if let (Command::Backfill(options), Some(step)) = (self.command, &mut terms.backfill) {
            step.finishes = has_ended.then_some(options.shard.index);
        }
        load.terms = terms;
        if self.command.lists() {
            load.completeness = audit::completeness(store, pipeline, &load).await?;
        }
        write::settle_filter(store, pipeline, &mut load, &stored).await?;
        write::collapse(store, pipeline, &mut load, &doubtful, &stored, &self.lease.token).await?;
        let holds_any = write::reject_incomplete(store, pipeline, &mut load, &stored).await? || holds_any;
        let tally = if holds_any { self.tally(self.id).await? } else { Tally::default() };
        settle_terms(
            &mut load.terms,
            pipeline,
            &self.meter.lock(),
            self.local_start,
            tally.rejected + tally.set_aside > 0,
        );
        Ok((load, tally))
    }

    async fn tally(&self, run_id: i64) -> Result<Tally> {
        Ok(Tally::read(&self.store.transaction(&held::tally_sql(self.store, run_id)).await?))
    }

    /// Audits a stage, and publishes it or keeps it.
    async fn judge(&mut self, load: Load, tally: &Tally, tables: &mut Tables) -> Result<()> {
        let report = &mut self.report;
        self.set_aside += tally.set_aside;
        (report.records, report.rejected) = (report.records + load.records, report.rejected + tally.rejected);
        (report.set_aside, report.requests) = (self.set_aside + load.terms.failed_rows, self.meter.lock().requests);
        report.seconds = self.meter.lock().started.elapsed().as_secs_f64();
        report.reject_samples.extend(tally.reject_samples.iter().take(5 - report.reject_samples.len()).cloned());
        // What failed in earlier runs is not this run's failure, unless it was asked to mend that.
        self.new_failures +=
            if matches!(self.command, Command::Retry) { tally.set_aside } else { tally.newly_set_aside };
        if self.new_failures + load.terms.failed_rows > 0 || load.terms.unsettled {
            report.status = Status::Partial;
        }
        if let Some(why) = tally.first_failure.as_ref().filter(|_| self.set_aside == tally.set_aside) {
            report.warn(format!("a record is set aside: {why}"));
        }
        if load.terms.unsettled {
            report.warn("the list kept changing while it was read, so records may be missing. No watermark moves, and nothing is deleted.");
        }
        // Blocking a retry or a webhook would hold up good records, and keep out nothing more.
        let most = self.pipeline.max_rejects;
        let is_limited = !matches!(self.command, Command::Retry | Command::Webhook(_));
        let refusal = (is_limited && most.is_exceeded(report.rejected, report.records)).then(|| {
            format!("{} rejected, which is over `max_rejects` ({most})", text::count(report.rejected, "record"))
        });

        let verdict =
            self.publish(&load, tables, refusal.as_deref()).instrument(tracing::info_span!("publish")).await?;
        (self.report, self.backlog) = (verdict.report, verdict.backlog);
        self.expired += verdict.expired;
        self.new_fields.extend(verdict.new_fields);
        match self.command {
            _ if self.command.is_dry_run() => {}
            _ if self.report.status != Status::Blocked => self.commits += 1,
            // Its deliveries stay pending, and are staged anew.
            Command::Webhook(_) => {}
            _ => {
                self.report.stage =
                    load.tables.iter().map(|table| qualified(&self.pipeline.schema, &table.name)).collect();
                self.kept = Some(load).filter(|load| load.run_id == self.id);
            }
        }
        Ok(())
    }

    async fn publish_kept(&mut self, catalog: Catalog) -> Result<()> {
        let Self { store, pipeline, .. } = *self;
        let own = pipeline.audits.iter().map(|audit| audit.name.as_str());
        let skippable: Vec<_> = own.chain(BUILT_IN_AUDITS.into_iter().filter(|name| *name != GRAIN)).collect();
        if let Some(name) = self.skipped_audits().iter().find(|name| !skippable.contains(&name.as_str())) {
            return Err(Error::invalid(format!(
                "`{name}` is not an audit that can be skipped. {}",
                text::suggest(name, &skippable)
            )));
        }
        let run = format!("`apiloader run -p {}`", pipeline.name);
        let load = runs::kept_load(store, &pipeline.name).await?;
        let load = load.ok_or_else(|| {
            Error::invalid(format!("there is no kept stage, which only a blocked run leaves. Use {run}."))
        })?;
        if load.mapping_hash != pipeline.mapping_hash {
            return Err(Error::invalid(format!(
                "the mapping has changed since run {} staged its rows. Use {run}.",
                load.run_id
            )));
        }
        self.meter.lock().phase = Phase::Publishing;
        let (mut tables, tally) = (self.ready_tables(catalog).await?, self.tally(load.run_id).await?);
        let folder = self.folder(load.run_id, &load.terms).filter(|_| !load.terms.from_archive);
        self.judge(load, &tally, &mut tables).await?;
        if let Some(folder) = folder.filter(|_| self.commits == 1) {
            self.mark_published(&folder).await;
        }
        Ok(())
    }

    /// All runs of a backfill share one folder.
    fn folder(&self, run_id: i64, terms: &Terms) -> Option<Folder> {
        let archive = self.archive.as_ref().filter(|_| !self.command.is_dry_run())?;
        Some(archive.folder(terms.backfill.map_or(run_id, |step| step.id), terms.read_began))
    }

    async fn mark_published(&mut self, folder: &Folder) {
        if let Err(error) = folder.mark_published().await {
            self.report.warn(format!("the run is not marked as published in the {error}"));
        }
    }

    fn check_budget(&self) -> Result<()> {
        let Command::Backfill(options) = self.command else { return Ok(()) };
        options.budget.map_or(Ok(()), |budget| backfill::check_budget(self.pipeline, budget, &self.meter.lock()))
    }
}
