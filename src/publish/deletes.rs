//! Removing rows: of deleted records, children that a record no longer has, and what `replace` lacks.

use super::Publisher;
use super::changes::{CHANGED, Changes, GONE, MISSING, NEW};
use super::merge::Incoming;
use super::script::{Script, Tally};
use crate::error::Result;
use crate::flow::{Counts, Finding, Relation};
use crate::plan::layout::Extra;
use crate::plan::units::Allowance;
use crate::plan::{DELETES, Mode, Role};
use crate::postgres::{Connection, literal};
use crate::{text, time};

/// Fewer removed rows than this never fail the audit.
const MANY: u64 = 20;

impl Publisher<'_> {
    pub(super) fn delete(&self, script: &mut Script, changes: &Changes, sources: &[Option<Incoming>]) {
        let mut order: Vec<usize> = (0..self.tables.len()).filter(|n| !self.tables[*n].is_empty).collect();
        // The deepest first, while the stored parents that lead to them are still there.
        order.sort_by_key(|n| std::cmp::Reverse(self.relations[*n].table.fan.as_ref().map(|fan| fan.steps.len())));
        for n in order {
            let relation = &self.relations[n];
            let table = relation.table;
            let (parent, link) = match &table.role {
                Role::Child { parent, link } => (Some(*parent), link),
                Role::Root => (Some(n), &table.key),
                Role::Other => (None, &table.key),
            };
            let linked = relation.matches(link, "t", "o");
            if let Some(parent) = parent.filter(|_| changes.removed > 0) {
                let owners = self.owned_keys(parent, &changes.with(&[GONE, MISSING]), &[]);
                script.count(n, Tally::Deleted, self.remove(relation, relation.soft, Some(&owners), &linked));
                if table.role == Role::Root && relation.soft && relation.has(Extra::Version) {
                    script.push(format!("update {} t set _version = o._version from ({owners}) o where {linked} and o._version is distinct from t._version", relation.target));
                }
            }
            let prunes = table.is_child() && table.is_keyed() && table.mode != Mode::Append && !table.partial;
            if let (Some(parent), Some(incoming), true) = (parent, &sources[n], prunes) {
                let owners = self.owned_keys(parent, &changes.with(&[NEW, CHANGED]), sources);
                self.prune(script, n, &owners, &linked, &incoming.relation);
            }
            if table.mode == Mode::Replace
                && table.role != Role::Root
                && !table.partial
                && self.load.terms.incomplete.is_none()
                && !relation.has(Extra::Kept)
            {
                let absent = if table.is_keyed() { self.is_absent_from_read(relation) } else { "true".to_owned() };
                let remove = self.remove(relation, relation.soft, None, &absent);
                script.without_nested_loops(|script| script.count(n, Tally::Deleted, remove));
            }
        }
    }

    /// Removes the stored children `t` that are `linked` to one of `owners`, and that `source` lacks.
    fn prune(&self, script: &mut Script, n: usize, owners: &str, linked: &str, source: &str) {
        let relation = &self.relations[n];
        let (same_key, is_row) = (relation.same_key("s", "t"), relation.is_row("s"));
        let mut dropped = format!("{linked} and not exists (select from {source} s where {same_key} and {is_row})");
        if relation.has(Extra::Kept) {
            let covers = relation.covers("s", "t");
            let is_kept =
                format!("exists (select from {source} s where s._delivery = o._delivery and s._kept and {covers})");
            if relation.has_marks {
                // They were marked with their record, which has returned.
                let revive = format!(
                    "update {} t set _deleted_at = null from ({owners}) o where t._deleted_at is not null and {linked} and {is_kept}",
                    relation.target
                );
                script.count(n, Tally::Updated, revive);
            }
            dropped += &format!(" and not {is_kept}");
        }
        script.count(n, Tally::Deleted, self.remove(relation, false, Some(owners), &dropped));
    }

    /// Says that the stage lacks the stored row `t`, and that nobody has written it since the read began.
    pub(super) fn is_absent_from_read(&self, relation: &Relation) -> String {
        let began = literal(time::print(self.load.terms.read_began));
        format!(
            "not exists (select from {} s where {}) and (t._loaded_at >= {began}) is not true",
            relation.stage,
            relation.same_key("s", "t")
        )
    }

    /// A query for the keys (`k0, k1`) that table `n` has for `records`, each with its `_delivery`.
    /// They are the stored keys, and those in `sources`: a row may be moving between records.
    fn owned_keys(&self, n: usize, records: &str, sources: &[Option<Incoming>]) -> String {
        let relation = &self.relations[n];
        let Role::Child { parent, link } = &relation.table.role else { return records.to_owned() };
        let select =
            |alias: &str, delivery: &str| format!("select {delivery}._delivery, {}", relation.numbered_key(alias));
        let (owners, linked) = (self.owned_keys(*parent, records, sources), relation.matches(link, "p", "o"));
        let stored = self.tables[n].is_stored.then(|| {
            format!(
                "{} from {} p join ({owners}) o on {linked} where {}",
                select("p", "o"),
                relation.target,
                relation.is_open("p")
            )
        });
        let staged = match sources.get(n) {
            Some(Some(incoming)) => {
                format!("{} from {} s where {}", select("s", "s"), incoming.relation, relation.is_row("s"))
            }
            _ => format!("{} from {} s where false", select("s", "s"), relation.stage),
        };
        text::join(stored.into_iter().chain([staged]), " union all ")
    }

    /// Deletes, marks or closes the stored rows `t` for which `condition` holds, with any row `o` of `owners`.
    fn remove(&self, relation: &Relation, softly: bool, owners: Option<&str>, condition: &str) -> String {
        let (target, now, run_id) = (&relation.target, &self.now, literal(self.load.run_id));
        let joined = |keyword: &str| owners.map(|owners| format!("{keyword} ({owners}) o")).unwrap_or_default();
        let (from, using) = (joined("from"), joined("using"));
        match relation.table.mode {
            Mode::History => {
                format!("update {target} t set _valid_to = {now} {from} where t._valid_to is null and {condition}")
            }
            _ if softly => format!(
                "update {target} t set _deleted_at = {now}, _loaded_at = {now}, _run_id = {run_id} {from} where t._deleted_at is null and {condition}"
            ),
            _ => format!("delete from {target} t {using} where {condition}"),
        }
    }

    /// The audit `deletes`: a read that would wipe out a table is more likely wrong than true.
    pub(super) async fn guard_deletes(
        &self,
        connection: &mut Connection,
        counts: &[Counts],
    ) -> Result<Option<Finding>> {
        let pipeline = self.pipeline;
        if !pipeline.deletes_by_absence() && pipeline.deletes.when.is_none() && pipeline.filter.is_none() {
            return Ok(None);
        }
        let mut failures = Vec::new();
        for (relation, counts) in self.relations.iter().zip(counts).filter(|(relation, _)| !relation.table.is_child()) {
            // Without a key every row is removed and inserted again, so only the shortfall is a loss.
            let (removed, added) = if relation.table.is_keyed() {
                (counts.deleted, counts.inserted)
            } else {
                (counts.deleted.saturating_sub(counts.inserted), 0)
            };
            if removed < MANY {
                continue;
            }
            // Counting stops where the answer is known, so a large table is not scanned.
            let enough = match pipeline.deletes.max {
                Allowance::Percent(most) if most > 0.0 => (removed as f64 * 100.0 / most).min(1e15) as u64 + added + 1,
                _ => i64::MAX.unsigned_abs(),
            };
            let query = format!(
                "select count(*) from (select from {} t where {} limit {enough}) t",
                relation.target,
                relation.is_current("t")
            );
            let left = connection.query(&query).await?.first().map_or(0, |row| row.count(0));
            let before = left.saturating_sub(added) + removed;
            if pipeline.deletes.max.is_exceeded(removed, before) {
                failures.push(format!("{removed} of the {before} rows of `{}` would be removed", relation.table.name));
            }
        }
        let failure = (!failures.is_empty())
            .then(|| format!("{}, which is over `deletes.max` ({})", failures.join("; "), pipeline.deletes.max));
        Ok(Some(Finding::built_in(pipeline, DELETES, failure)))
    }
}
