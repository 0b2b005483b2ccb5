//! The transaction in which a stage is audited and, if it passes, published with its state.

use super::Run;
use crate::audit::{self, Sight};
use crate::error::Result;
use crate::flow::{Fields, Finding, Load, Report, Status};
use crate::plan::{Against, GRAIN};
use crate::postgres::{Connection, Outcome, Row};
use crate::publish::{Catalog, Evolution, Publisher};
use crate::state::held::{self, Backlog};
use crate::state::watermarks::{self, Watermark};
use crate::state::{backfills, inbox, lease, marks, pipelines, runs};
use crate::text;

/// The tables as they are, and the changes to them that are still to be made.
pub struct Tables {
    pub catalog: Catalog,
    pub evolution: Evolution,
}

pub struct Verdict {
    /// The run's report with this stage in it. Its status is `blocked` unless the stage passed.
    pub report: Report,
    pub new_fields: Vec<String>,
    pub expired: u64,
    pub backlog: Backlog,
}

fn first_row(outcome: Option<Outcome>) -> Option<Row> {
    outcome?.rows.into_iter().next()
}

impl Run<'_> {
    /// Reads the tables, and brings them in line with the mapping unless this is a dry run.
    pub(super) async fn ready_tables(&self, catalog: Catalog) -> Result<Tables> {
        let evolution = Evolution::plan(self.store, self.pipeline, &catalog).await?;
        evolution.refuse_if_needed()?;
        if !self.command.is_dry_run() {
            // First, so that no crash can leave a new column beside hashes that call its rows complete.
            if evolution.outdates_hashes {
                pipelines::next_generation(self.store, &self.pipeline.name).await?;
            }
            evolution.apply(self.store, &lease::session_name(&self.lease.token)).await?;
        }
        Ok(Tables { catalog, evolution })
    }

    /// `refusal` blocks it, whatever the audits say.
    pub(super) async fn publish(&self, load: &Load, tables: &mut Tables, refusal: Option<&str>) -> Result<Verdict> {
        loop {
            let attempt = || self.attempt(load, tables, refusal);
            match self.store.database.retrying(attempt).await? {
                Some(verdict) => return Ok(verdict),
                None => *tables = self.ready_tables(Catalog::read(&self.store.database, self.pipeline).await?).await?,
            }
        }
    }

    /// None if another run has created a table since they were read.
    async fn attempt(&self, load: &Load, tables: &Tables, refusal: Option<&str>) -> Result<Option<Verdict>> {
        let Self { store, pipeline, .. } = *self;
        let mut verdict =
            Verdict { report: self.report.clone(), new_fields: Vec::new(), expired: 0, backlog: Backlog::default() };
        let mut connection = store.database.connection().await?;
        let mut opening = vec![format!("set local application_name = '{}'", lease::session_name(&self.lease.token))];
        opening.extend(Publisher::opening_sql(store, pipeline));
        opening.extend([
            self.lease.hold(),
            runs::commits_sql(store, self.id),
            pipelines::fields_sql(store, &pipeline.name),
            held::any_sql(store, &pipeline.name),
        ]);
        let mut outcomes = connection.begin(&opening.join(";\n")).await?;
        let [holds_any, fields, commits, lease] = [(); 4].map(|()| first_row(outcomes.pop()));
        if let Some(commits) = commits.filter(|commits| commits.count(0) > self.commits) {
            // The last attempt committed, and only its reply was lost.
            connection.rollback().await?;
            return Ok(Some(Verdict { report: commits.json(1).unwrap_or(verdict.report), ..verdict }));
        }
        lease.ok_or_else(lease::taken)?;
        let Some(mut publisher) = Publisher::begin(&mut connection, store, pipeline, load, &tables.catalog).await?
        else {
            return connection.rollback().await.map(|()| None);
        };
        if self.command.is_dry_run() {
            publisher.use_copies(&mut connection, &tables.evolution).await?;
        }
        publisher.fill_absent(&mut connection).await?;

        let known: Fields = fields.and_then(|row| row.json(0)).unwrap_or_default();
        let mut findings = self.audit_stage(&mut connection, &publisher, load, &known).await?;
        let refusal = refusal.map(str::to_owned).or_else(|| publisher.refusal());
        let audits_merged = pipeline.audits.iter().any(|audit| audit.against == Against::Merged);
        let is_blocked = refusal.is_some() || findings.iter().any(Finding::blocks);
        let is_worth_merging =
            !is_blocked || audits_merged || pipeline.deletes_by_absence() || pipeline.deletes.when.is_some();
        let mut merged = None;
        if is_worth_merging && findings.iter().all(|finding| finding.name != GRAIN || finding.passed) {
            if holds_any.is_some_and(|row| row.flag(0)) {
                let root = pipeline.root().map(|root| &publisher.relations[root]);
                let outcomes = connection.run(&held::commit_sql(store, pipeline, load, root)).await?;
                verdict.expired = outcomes.last().map_or(0, |outcome| outcome.affected);
            }
            let done = merged.insert(publisher.merge(&mut connection).await?);
            findings.extend(done.deletes.take().map(|finding| self.unless_skipped(finding)));
            findings.extend(self.sql_audits(&mut connection, &publisher, Against::Merged).await?);
        }

        let report = &mut verdict.report;
        audit::never_matched(pipeline, &known, &load.fields)
            .into_iter()
            .filter(|_| !load.keep)
            .for_each(|warning| report.warn(warning));
        let failed: Vec<_> =
            findings.iter().filter(|finding| finding.blocks()).map(|finding| finding.name.clone()).collect();
        note_findings(report, findings);
        let Some(merged) = merged.filter(|_| refusal.is_none() && failed.is_empty()) else {
            let audits = (!failed.is_empty())
                .then(|| format!("{} failed: {}", text::count(failed.len() as u64, "audit"), text::list(&failed)));
            (report.status, report.error) =
                (Status::Blocked, Some(text::join(refusal.into_iter().chain(audits), "; ")));
            return connection.rollback().await.map(|()| Some(Verdict { expired: 0, ..verdict }));
        };
        merged.warnings.into_iter().for_each(|warning| report.warn(warning));
        merged.counts.into_iter().for_each(|(table, counts)| *report.tables.entry(table).or_default() += counts);
        if self.command.is_dry_run() {
            return connection.rollback().await.map(|()| Some(verdict));
        }
        self.commit(&mut connection, &publisher, load, known, &mut verdict).await.map(|()| Some(verdict))
    }

    async fn audit_stage(
        &self,
        connection: &mut Connection,
        publisher: &Publisher<'_>,
        load: &Load,
        known: &Fields,
    ) -> Result<Vec<Finding>> {
        let grain = audit::grain(connection, self.pipeline, load).await?;
        let vanished = audit::vanished_field(connection, self.pipeline, load, known, &publisher.stored()).await?;
        let mut findings = vec![grain];
        findings
            .extend(load.completeness.clone().into_iter().chain(vanished).map(|finding| self.unless_skipped(finding)));
        if !load.terms.incremental || load.tables.iter().any(|table| table.rows > 0) {
            findings.extend(self.sql_audits(connection, publisher, Against::Stage).await?);
        }
        Ok(findings)
    }

    async fn sql_audits(
        &self,
        connection: &mut Connection,
        publisher: &Publisher<'_>,
        against: Against,
    ) -> Result<Vec<Finding>> {
        let standings = publisher.relations.iter().zip(&publisher.tables);
        let sights: Vec<_> = standings
            .map(|(relation, table)| Sight { relation, is_stored: table.is_stored, is_promoted: table.is_promoted })
            .collect();
        audit::run_sql_audits(connection, self.pipeline, against, &sights, self.skipped_audits()).await
    }

    /// A kept stage is judged by today's severities.
    fn unless_skipped(&self, finding: Finding) -> Finding {
        let severity = Finding::built_in(self.pipeline, &finding.name, None).severity;
        Finding { skipped: self.skipped_audits().contains(&finding.name), severity, ..finding }
    }

    async fn commit(
        &self,
        connection: &mut Connection,
        publisher: &Publisher<'_>,
        load: &Load,
        known: Fields,
        verdict: &mut Verdict,
    ) -> Result<()> {
        let (store, name, terms) = (self.store, &self.pipeline.name, &load.terms);
        // Webhooks and stored records have shapes of their own, which say nothing of the listing's.
        let mut fields = known.clone();
        if terms.identity.is_some() {
            verdict.new_fields =
                if terms.backfill.is_some() { Vec::new() } else { audit::new_fields(&known, &load.fields) };
            fields.absorb(load.fields.clone());
            fields.drifted.extend(verdict.new_fields.iter().cloned());
        }
        let statements = [
            terms.resets_state.then(|| pipelines::reset_sql(store, name)),
            terms.supersedes_backfill.then(|| backfills::supersede_sql(store, name)),
            Some(marks::commit_sql(store, self.pipeline, load)),
            Some(pipelines::remember_sql(
                store,
                name,
                terms.identity.as_ref(),
                Some(&fields).filter(|fields| **fields != known),
            )),
            (!terms.deliveries.is_empty()).then(|| inbox::close_sql(store, &terms.deliveries)),
            Some(runs::commit_sql(store, self.id, load.run_id, &verdict.report)),
            Some(publisher.drop_stage_sql()),
            Some(held::backlog_sql(store, name)),
            Some(watermarks::earliest_sql(store, name, 1)),
        ];
        let mut outcomes = connection.commit(&text::join(statements.into_iter().flatten(), ";\n")).await?;
        let [_, watermark, backlog] = [(); 3].map(|()| first_row(outcomes.pop()));
        verdict.report.watermark = watermark.and_then(|row| Watermark::read(&row, 1).print(self.pipeline));
        verdict.backlog = backlog.as_ref().map(Backlog::read).unwrap_or_default();
        Ok(())
    }
}

/// Over a backfill's chunks, an audit that failed once stays failed.
fn note_findings(report: &mut Report, findings: Vec<Finding>) {
    for finding in findings {
        match report.audits.iter_mut().find(|earlier| earlier.name == finding.name) {
            Some(earlier) if !finding.passed => *earlier = finding,
            Some(_) => {}
            None => report.audits.push(finding),
        }
    }
}
