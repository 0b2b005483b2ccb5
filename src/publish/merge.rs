//! Inserts and updates, under each mode.

use super::changes::{CHANGED, Changes, NEW, OLDER};
use super::script::{MANY_ROWS, Script, Tally};
use super::{Publisher, create};
use crate::flow::Relation;
use crate::plan::layout::{self, Extra};
use crate::plan::{Mode, Role};
use crate::postgres::literal;
use crate::text;

/// The staged rows that a table is to get, notes of absent lists included.
pub struct Incoming {
    pub relation: String,
    /// Some of them may already be stored.
    pub may_match: bool,
    pub may_be_new: bool,
}

impl Publisher<'_> {
    /// The rows of the records that changed are then found just once.
    fn is_copied_out(&self, n: usize, changes: &Changes) -> bool {
        let table = self.relations[n].table;
        !changes.touches_all
            && self.tables[n].is_stored
            && table.is_keyed()
            && table.role != Role::Other
            && self.tables[n].rows >= MANY_ROWS
    }

    pub(super) fn working_tables(&self, changes: &Changes) -> Vec<String> {
        let copies =
            (0..self.tables.len()).filter(|n| self.is_copied_out(*n, changes) && changes.new + changes.changed > 0);
        copies
            .map(|n| self.working_table(&format!("{}_in", n + 1)))
            .chain(changes.relation.clone().filter(|_| changes.is_table))
            .collect()
    }

    /// None if the table gets nothing.
    pub(super) fn incoming(&self, script: &mut Script, n: usize, changes: &Changes) -> Option<Incoming> {
        let Relation { table, stage, .. } = &self.relations[n];
        let is_root = table.role == Role::Root;
        let relation = match table.role {
            _ if !table.is_keyed() || changes.touches_all => stage.clone(),
            // An unchanged record may still be the newest to have a shared row.
            Role::Other if changes.older == 0 => stage.clone(),
            Role::Other => format!(
                "(select * from {stage} s where not exists (select from ({}) c where c._delivery = s._delivery))",
                changes.with(&[OLDER])
            ),
            _ if changes.new + changes.changed == 0 => return None,
            _ => format!(
                "(select * from {stage} where _delivery in (select _delivery from ({}) c))",
                changes.with(&[NEW, CHANGED])
            ),
        };
        let copy = self.is_copied_out(n, changes).then(|| self.working_table(&format!("{}_in", n + 1)));
        if let Some(copy) = &copy {
            script.without_nested_loops(|script| script.push(format!("create unlogged table {copy} as {relation}")));
            script.push(self.relations[n].analyze_staged(copy));
        }
        if table.is_keyed() && !self.tables[n].is_empty {
            let (source, rows) = (copy.as_ref().unwrap_or(stage), self.load.tables[n].rows);
            script.index(source, rows, &self.relations[n].key(""));
            if self.relations[n].has(Extra::Kept) {
                script.index(source, rows, Extra::Delivery.name());
            }
        }
        let relation = copy.unwrap_or(relation);
        let may_match = table.is_keyed() && !self.tables[n].is_empty && (!is_root || changes.changed > 0);
        Some(Incoming { relation, may_match, may_be_new: !is_root || changes.new > 0 || table.mode == Mode::History })
    }

    pub(super) fn upsert(&self, script: &mut Script, n: usize, incoming: &Incoming, changes: &Changes) {
        let relation = &self.relations[n];
        let target = &relation.target;
        let (source, is_row) = (&incoming.relation, relation.is_row("s"));
        let matched = format!("{} and {}", relation.same_key("t", "s"), relation.is_open("t"));
        if incoming.may_match {
            let paired = format!("{matched} and {is_row}");
            let may_move = self.guard_moves(script, n, source, &paired, changes).unwrap_or("true".to_owned());
            self.update(script, n, &format!("from {source} s where {paired} and {may_move}"));
        }
        if incoming.may_be_new && self.tables[n].rows > 0 {
            let (names, values): (Vec<_>, Vec<_>) = self.own_values(relation).into_iter().unzip();
            let is_new = if incoming.may_match {
                format!("not exists (select from {target} t where {matched})")
            } else {
                "true".to_owned()
            };
            let (columns, staged) = (relation.columns(""), relation.columns("s."));
            let insert = format!(
                "insert into {target} ({columns}, {}) select {staged}, {} from {source} s where {is_row} and {is_new}",
                names.join(", "),
                values.join(", ")
            );
            script.count(n, Tally::Inserted, insert);
            if self.tables[n].is_empty {
                create::analyze(relation, script);
            }
        }
    }

    /// A child with a key of its own can move to another record. It must not leave a newer record for
    /// an older one, and the record that it does leave is no longer what its hash says. Returns the
    /// condition under which a stored row `t` may take its `paired` row `s` of `source`.
    fn guard_moves(
        &self,
        script: &mut Script,
        n: usize,
        source: &str,
        paired: &str,
        changes: &Changes,
    ) -> Option<String> {
        let relation = &self.relations[n];
        let (Role::Child { parent, link }, Some((root_at, root))) = (&relation.table.role, self.root()) else {
            return None;
        };
        if *parent != root_at
            || self.tables[root_at].is_empty
            || link.iter().all(|column| relation.table.key.contains(column))
        {
            return None;
        }
        let list = |alias: &str| relation.each(link.iter().copied(), ", ", |_, column| format!("{alias}.{column}"));
        let (touched, root_key) = (changes.with(&[NEW, CHANGED]), root.key("p."));
        let moves = format!(
            "{} t, {source} s, ({touched}) c where {paired} and c._delivery = s._delivery
            and ({stored}) <> ({staged}) and ({stored}) = ({root_key}) and {}
            and not exists (select from ({touched}) other where ({}) = ({root_key}))",
            relation.target,
            root.is_open("p"),
            root.key_numbers("other."),
            stored = list("t"),
            staged = list("s"),
        );
        let is_newer = format!("{} > c._version", root.extra("p", Extra::Version));
        script.push(format!("update {} p set _hash = null from {moves} and ({is_newer}) is not true", root.target));
        let barred = format!("select {} from {} p, {moves} and {is_newer}", relation.numbered_key("s"), root.target);
        let is_barred = relation.matches(&relation.table.key, "s", "barred");
        root.has(Extra::Version).then(|| format!("not exists (select from ({barred}) barred where {is_barred})"))
    }

    /// `pairs` joins each stored row `t` to its staged row `s`.
    fn update(&self, script: &mut Script, n: usize, pairs: &str) {
        let relation = &self.relations[n];
        let Relation { table, target, .. } = relation;
        let values = || table.value_columns().map(|(position, _)| position);
        let list = |alias: &str| relation.each(values(), "", |_, column| format!("{alias}.{column}, ")) + "true";
        let mut differs = format!("({}) is distinct from ({})", list("t"), list("s"));
        if relation.has_marks {
            differs += " or t._deleted_at is not null";
        }
        let tracked = self.tracked_values(relation);
        let is_untracked =
            text::join(tracked.iter().map(|(name, value)| format!("t.{name} is distinct from {value}")), " or ");
        let assign = |values: &[(&str, String)]| {
            text::join(values.iter().map(|(name, value)| format!("{name} = {value}")), ", ")
        };
        // The root's own turn was decided with the record's. A shared row has its version to go by.
        let pairs = match table.role == Role::Other && relation.has(Extra::Version) && !self.load.terms.authoritative {
            true => format!("{pairs} and (s._version < t._source_version) is not true"),
            false => pairs.to_owned(),
        };
        match table.mode {
            Mode::Merge | Mode::Replace => {
                // A record whose children changed has changed, even if its own row is the same.
                let is_root = table.role == Role::Root;
                let differs = if is_root && !self.load.keep { format!("{differs} or {is_untracked}") } else { differs };
                let stamps = [("_run_id", literal(self.load.run_id)), ("_loaded_at", self.now.clone())];
                let ours: Vec<_> = tracked
                    .iter()
                    .cloned()
                    .chain(stamps)
                    .chain(relation.has_marks.then(|| ("_deleted_at", "null".to_owned())))
                    .collect();
                let columns = relation.each(values(), "", |_, column| format!("{column} = s.{column}, "));
                script.count(
                    n,
                    Tally::Updated,
                    format!("update {target} t set {columns}{} {pairs} and ({differs})", assign(&ours)),
                );
                if is_root && !self.load.keep {
                    return;
                }
            }
            Mode::History => script.count(
                n,
                Tally::Superseded,
                format!("update {target} t set _valid_to = {} {pairs} and ({differs})", self.now),
            ),
            Mode::Append if relation.has_marks => script.count(
                n,
                Tally::Updated,
                format!("update {target} t set _deleted_at = null {pairs} and t._deleted_at is not null"),
            ),
            Mode::Append => {}
        }
        // A row that is only ever appended has nothing to keep track of, unless other tables go by it.
        let is_relied_on = table.mode != Mode::Append || (table.role == Role::Root && self.relations.len() > 1);
        if !tracked.is_empty() && is_relied_on {
            script.push(format!("update {target} t set {} {pairs} and ({is_untracked})", assign(&tracked)));
        }
    }

    /// The hash and version that a stored row `t` takes from its staged row `s`.
    fn tracked_values(&self, relation: &Relation) -> Vec<(&'static str, String)> {
        let version = layout::stored_version(relation.table);
        let tracked = self.own_values(relation).into_iter().filter(|(name, _)| *name == "_hash" || *name == version);
        tracked
            .map(|(name, value)| (name, if name == version { format!("coalesce({value}, t.{name})") } else { value }))
            .collect()
    }

    /// Our columns in a new row.
    pub(super) fn own_values(&self, relation: &Relation) -> Vec<(&'static str, String)> {
        let value = |name: &str| match name {
            // The hash of a partial record says nothing of the merged one.
            "_hash" if !self.load.keep => "s._hash".to_owned(),
            "_version" | "_source_version" => "s._version".to_owned(),
            "_run_id" => literal(self.load.run_id),
            "_loaded_at" | "_valid_from" => self.now.clone(),
            _ => "null".to_owned(),
        };
        layout::stored_extras(self.pipeline, relation.table).into_iter().map(|(name, _)| (name, value(name))).collect()
    }
}

pub fn fill_absent_sql(relation: &Relation) -> Option<String> {
    let values: Vec<_> = relation.table.value_columns().map(|(position, _)| position).collect();
    let fills = relation.each(values.iter().copied(), ", ", |n, column| {
        format!("{column} = case get_bit(s._absent, {}) when 1 then t.{column} else s.{column} end", values[n])
    });
    let (same_key, is_open, is_row) = (relation.same_key("t", "s"), relation.is_open("t"), relation.is_row("s"));
    let Relation { stage, target, .. } = relation;
    (!values.is_empty()).then(|| format!("update {stage} s set {fills} from {target} t where {same_key} and {is_open} and {is_row} and bit_count(s._absent) > 0"))
}
