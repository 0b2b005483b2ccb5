//! One table's rows from a walked record.

use std::borrow::Cow;
use std::collections::HashSet;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{Delivery, Fault, Output, TableMap};
use crate::parse::cell::NULL;
use crate::parse::column::ColumnMap;
use crate::parse::walk::{Slot, Walk};
use crate::plan::layout::Extra;
use crate::plan::map::{Map, Place};
use crate::plan::path::Step;
use crate::plan::template;
use crate::plan::{Pipeline, Role, Source, Table};
use crate::text;

/// A B-tree entry holds 2,704 bytes, with its headers.
const MAX_INDEXED_BYTES: usize = 2600;

#[cold]
fn invalid(table: &Table, position: usize, slot: &Slot, why: &str) -> Fault {
    let value = match slot {
        Slot::Value(raw) | Slot::Misshapen(raw) => text::excerpt(raw, 80),
        Slot::Absent => "an absent field".to_owned(),
        _ => "null".to_owned(),
    };
    let column = &table.columns[position];
    Fault::Invalid(format!("{}.{} ({}::{}): {value} {why}", table.name, column.name, column.origin(), column.kind))
}

/// Writes one record's rows of one table.
pub struct RowWriter<'w, 'a> {
    pub pipeline: &'w Pipeline,
    pub table: &'w Table,
    pub layout: &'w TableMap,
    pub map: &'w Map,
    pub walk: &'w Walk<'a>,
    pub delivery: &'w mut Delivery<'a>,
    pub out: &'w mut Output,
}

impl<'a> RowWriter<'_, 'a> {
    pub fn write(&mut self) -> Result<(), Fault> {
        self.out.keys.clear();
        let is_optional = self.table.role == Role::Other && self.table.fan.is_none() && self.table.is_keyed();
        if is_optional && self.has_null_key()? {
            return Ok(());
        }
        self.fan_out(0)?;
        self.settle_repeats();
        Ok(())
    }

    fn has_null_key(&mut self) -> Result<bool, Fault> {
        for &position in &self.table.key {
            if !self.with_value(position, |this, slot| this.layout.columns[position].is_null(slot))? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn fan_out(&mut self, depth: usize) -> Result<(), Fault> {
        let Some(&scope) = self.layout.descent.get(depth) else { return self.row() };
        self.check_signs(depth)?;
        let slot = *self.walk.slot(self.map.scopes[scope].parent, self.map.scopes[scope].slot, &self.out.at);
        self.out.seen[self.layout.columns.len() + depth].note(matches!(slot, Slot::Absent));
        match slot {
            Slot::Instances(first, end) => {
                (first..end).filter(|instance| !self.walk.is_replaced(scope, *instance)).try_for_each(|instance| {
                    (self.out.at[scope], self.out.positions[scope]) = (instance, instance - first);
                    self.fan_out(depth + 1)
                })
            }
            Slot::Misshapen(raw) => {
                let list = &self.map.nodes[self.map.scopes[scope].element].path;
                Err(Fault::Invalid(format!(
                    "{} ({list}): {} stands where the alias needs an object or a list",
                    self.table.name,
                    text::excerpt(raw, 80)
                )))
            }
            Slot::Absent if self.delivery.partial && self.layout.extras.contains(&Extra::Kept) => {
                self.absent_list(depth)
            }
            _ => Ok(()),
        }
    }

    fn check_signs(&self, depth: usize) -> Result<(), Fault> {
        for (list, _, place) in self.layout.signs.iter().filter(|(_, at_depth, _)| *at_depth == depth) {
            let Place::Slot { scope, slot } = *place else { continue };
            if !matches!(self.walk.slot(scope, slot, &self.out.at), Slot::Value(b"true" | b"\"true\"")) {
                continue;
            }
            let replaces_list = |route: &Vec<String>| {
                list.origin == "root" && list.steps.iter().cloned().eq(route.iter().cloned().map(Step::Field))
            };
            let mut made =
                self.pipeline.lookups.iter().zip(&self.delivery.record.lookups).filter(|(_, result)| result.is_some());
            if !made.any(|(lookup, _)| lookup.into.as_ref().is_some_and(replaces_list)) {
                return Err(Fault::Truncated(format!(
                    "a record's list {list} is truncated: the API says that it has more. Complete it with a lookup that has `into: {list}`, or accept it with `partial: true` on the table `{}`.",
                    self.table.name
                )));
            }
        }
        Ok(())
    }

    /// Hands a column's value to `take`. Slots go by reference, since copying one stalls the processor.
    #[inline(always)]
    fn with_value<T>(&mut self, position: usize, take: impl Fn(&mut Self, &Slot) -> T) -> Result<T, Fault> {
        let walk = self.walk;
        if let Some(Place::Slot { scope, slot }) = self.layout.columns[position].place {
            return Ok(take(self, walk.slot(scope, slot, &self.out.at)));
        }
        let slot = |text| if text == b"null" { Slot::Null } else { Slot::Value(text) };
        let text = self.derive(position)?;
        Ok(take(self, &text.as_deref().map_or(Slot::Absent, slot)))
    }

    /// The JSON of a column that is no field of the record. None if it is absent.
    #[inline(never)]
    fn derive(&mut self, position: usize) -> Result<Option<Cow<'a, [u8]>>, Fault> {
        let column = &self.table.columns[position];
        let (expression, vars) = match (self.layout.columns[position].place, &column.source, &self.delivery.vars) {
            (Some(Place::Name { scope }), ..) => return Ok(self.walk.name(scope, self.out.at[scope]).map(Cow::from)),
            (Some(Place::Position { scope }), ..) => {
                return Ok(Some(self.out.positions[scope].to_string().into_bytes().into()));
            }
            (_, Source::Expression(expression), Some(vars)) => (expression, vars),
            _ => return Ok(None),
        };
        let (value, missed) = template::noting_absence(|| expression.evaluate(vars));
        // Computed from part of a record, it must not replace what was computed from the whole.
        self.out.computed_from_part = missed && self.delivery.partial;
        match value {
            Ok(value) => Ok((!value.is_undefined()).then(|| template::to_json_text(&value).into())),
            Err(_) if self.out.computed_from_part => Ok(None),
            Err(error) => Err(Fault::Invalid(format!("{}.{}: {error}", self.table.name, column.name))),
        }
    }

    #[inline(always)]
    fn field(&mut self, position: usize, slot: &Slot) -> Result<(), Fault> {
        let (column, out) = (&self.table.columns[position], &mut *self.out);
        let is_absent = matches!(slot, Slot::Absent);
        out.seen[position].note(is_absent);
        out.absent[position] = (is_absent && self.delivery.partial) | std::mem::take(&mut out.computed_from_part);
        let may_be_absent = self.delivery.partial && self.table.is_keyed();
        let written = self.layout.columns[position].write(column, slot, may_be_absent, &mut out.buffer);
        written.map_err(|why| invalid(self.table, position, slot, &why))
    }

    fn row(&mut self) -> Result<(), Fault> {
        let only_key = self.delivery.is_gone();
        let start = self.fields(|column| column.in_key || !only_key)?;
        let Output { buffer, starts, .. } = &*self.out;
        let field = |position: &usize| &buffer.bytes[starts[*position]..starts[position + 1]];
        if buffer.bytes.len() > self.delivery.room {
            return Err(Fault::Invalid(format!(
                "{}: the record's rows come to over 64MiB more than 4 times its own size, which is the limit",
                self.table.name
            )));
        }
        let key = (self.table.fan.is_some() && self.table.is_keyed())
            .then(|| self.table.key.iter().fold(0, |hash, p| xxh3_64_with_seed(field(p), hash)));
        self.delivery.hash = xxh3_64_with_seed(&buffer.bytes[start..], self.delivery.hash);
        self.extras(false);
        self.out.keys.extend(key.map(|key| (key, start..self.out.buffer.bytes.len())));
        Ok(())
    }

    /// Notes that the stored rows of this list stay, by as much of their key as is known without it.
    fn absent_list(&mut self, depth: usize) -> Result<(), Fault> {
        let (layout, table) = (self.layout, self.table);
        let Role::Child { link, .. } = &table.role else { return Ok(()) };
        let is_known = |column: &ColumnMap| match column.place {
            Some(Place::Slot { scope, .. } | Place::Position { scope } | Place::Name { scope }) => {
                !layout.descent[depth..].contains(&scope)
            }
            None => true,
        };
        let is_linking = |column: &ColumnMap| {
            column.in_key || link.iter().any(|position| std::ptr::eq(column, &layout.columns[*position]))
        };
        self.fields(|column| is_linking(column) && is_known(column))?;
        self.extras(true);
        Ok(())
    }

    /// Starts a row, with NULL in the columns that are not `wanted`. Returns where it starts.
    #[inline]
    fn fields(&mut self, wanted: impl Fn(&ColumnMap) -> bool) -> Result<usize, Fault> {
        let (layout, start) = (self.layout, self.out.buffer.bytes.len());
        self.out.buffer.put(&((layout.columns.len() + layout.extras.len()) as u16).to_be_bytes());
        for (position, column) in layout.columns.iter().enumerate() {
            self.out.starts[position] = self.out.buffer.bytes.len();
            if wanted(column) {
                self.with_value(
                    position,
                    #[inline(always)]
                    |this, slot| this.field(position, slot),
                )??;
            } else {
                self.out.buffer.put(&NULL);
            }
        }
        self.out.starts[layout.columns.len()] = self.out.buffer.bytes.len();
        self.check_indexed().map(|()| start)
    }

    #[inline]
    fn check_indexed(&self) -> Result<(), Fault> {
        let starts = &self.out.starts;
        if let Some(index) = self
            .layout
            .indexed
            .iter()
            .find(|index| index.iter().map(|p| starts[p + 1] - starts[*p]).sum::<usize>() > MAX_INDEXED_BYTES)
        {
            let columns = text::join(self.table.columns_at(index).map(|column| &column.name), ", ");
            return Err(Fault::Invalid(format!(
                "{} ({columns}): the value is too long to be indexed, at over {MAX_INDEXED_BYTES} bytes",
                self.table.name
            )));
        }
        Ok(())
    }

    fn extras(&mut self, is_note: bool) {
        let (delivery, out) = (&*self.delivery, &mut *self.out);
        let number = |out: &mut Output, value: Option<i64>| match value {
            Some(value) => out.buffer.field(&value.to_be_bytes()),
            None => out.buffer.put(&NULL),
        };
        for extra in &self.layout.extras {
            match extra {
                Extra::Delivery => number(out, Some(delivery.number)),
                Extra::Hash => {
                    out.hash_at = out.buffer.bytes.len() + 4;
                    number(out, Some(0));
                }
                Extra::Version => number(out, delivery.version),
                Extra::Text => number(out, Some(delivery.text_hash)),
                Extra::Key => number(out, Some(delivery.key_hash)),
                Extra::Listing => number(out, Some(delivery.listing)),
                Extra::Row => number(out, delivery.row_hash),
                Extra::Gone if delivery.gone.is_some() => {
                    out.buffer.field(&delivery.gone.unwrap_or_default().to_be_bytes())
                }
                Extra::Kept if is_note => out.buffer.field(&[1]),
                Extra::Absent => {
                    let bytes = out
                        .absent
                        .chunks(8)
                        .map(|bits| bits.iter().enumerate().map(|(n, bit)| u8::from(*bit) << (7 - n)).sum::<u8>());
                    let bits: Vec<u8> = (out.absent.len() as u32).to_be_bytes().into_iter().chain(bytes).collect();
                    out.buffer.field(&bits);
                }
                Extra::Record if delivery.partial => {
                    // U+0001 cannot occur in JSON, so it separates the parts.
                    let (record, lookups) =
                        (delivery.record, delivery.record.lookups_by_name(self.pipeline).unwrap_or_default());
                    out.buffer
                        .field(&[&record.json, record.row.as_deref().unwrap_or_default(), lookups.as_bytes()].join(&1));
                }
                Extra::Gone | Extra::Kept | Extra::Record => out.buffer.put(&NULL),
            }
        }
        out.count += 1;
    }

    /// A key repeated within the record is left to fail `grain`, unless the last is to win.
    fn settle_repeats(&mut self) {
        let Output { keys, buffer, count, repeats_a_key, .. } = &mut *self.out;
        keys.sort_unstable_by_key(|(key, row)| (*key, row.start));
        if keys.windows(2).all(|pair| pair[0].0 != pair[1].0) {
            return;
        }
        if !self.table.latest_wins {
            *repeats_a_key = true;
            return;
        }
        let losers: HashSet<usize> =
            keys.windows(2).filter(|pair| pair[0].0 == pair[1].0).map(|pair| pair[0].1.start).collect();
        keys.sort_unstable_by_key(|(_, row)| row.start);
        let (mut read, mut kept) = (0, 0);
        for gap in keys
            .iter()
            .map(|(_, row)| row.clone())
            .filter(|row| losers.contains(&row.start))
            .chain(std::iter::once(buffer.bytes.len()..buffer.bytes.len()))
        {
            if read != kept {
                buffer.bytes.copy_within(read..gap.start, kept);
            }
            (kept, read) = (kept + gap.start - read, gap.end);
        }
        buffer.bytes.truncate(kept);
        *count -= losers.len() as u64;
    }
}
