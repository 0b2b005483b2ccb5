//! One column's way from a slot to a field.

use std::borrow::Cow;

use super::cell::{Buffer, Codec, NULL};
use super::rules::{self, Bounds};
use super::walk::Slot;
use crate::plan::map::{Map, Place};
use crate::plan::{Column, Pipeline};
use crate::time::Format;

pub struct ColumnMap {
    /// None for an `expr`.
    pub place: Option<Place>,
    pub in_key: bool,
    codec: Codec,
    /// The field for an absent value.
    default: Vec<u8>,
    bounds: Option<Bounds>,
}

impl ColumnMap {
    /// A default, bound or choice that the column's type refuses is added to `mistakes`.
    pub fn new(pipeline: &Pipeline, column: &Column, in_key: bool, map: &Map, mistakes: &mut Vec<String>) -> Self {
        let codec = Codec { kind: column.kind, format: column.format.clone(), zone: pipeline.api.timezone.clone() };
        // Times in a file are ISO 8601, whatever the API's format, though that is taken too.
        let standard = Codec { format: Format::Standard, ..codec.clone() };
        let mut field = |key: &str, json: &String| {
            let encode = |codec: &Codec| {
                let mut out = Buffer::default();
                codec.encode(json.as_bytes(), &mut out).map(|()| out.bytes)
            };
            let encoded = encode(&standard).or_else(|why| encode(&codec).map_err(|_| why));
            let encoded =
                encoded.and_then(|field| if field == NULL && key != "default" { Err("is null") } else { Ok(field) });
            let mistake =
                |why| format!("{}: `{key}` must suit the type {}, and {json} {why}.", column.defined_at, column.kind);
            encoded.map_err(|why| mistakes.push(mistake(why))).unwrap_or(NULL.to_vec())
        };
        let default = column.default.as_ref().map_or(NULL.to_vec(), |json| field("default", json));
        let mut value = |key: &str, json: &String| field(key, json).split_off(4);
        let bounds = rules::has_any(&column.rules).then(|| Bounds {
            min: column.rules.min.as_ref().map(|json| value("min", json)),
            max: column.rules.max.as_ref().map(|json| value("max", json)),
            one_of: column.rules.one_of.as_ref().map(|choices| {
                choices.iter().filter(|json| *json != "null").map(|json| value("one_of", json)).collect()
            }),
        });
        Self { place: column.alias().map(|alias| map.place(alias)), in_key, codec, default, bounds }
    }

    /// Writes the field. With `may_be_absent`, `required` is left to be judged on the merged row.
    #[inline(always)]
    pub fn write(
        &self,
        column: &Column,
        slot: &Slot,
        may_be_absent: bool,
        out: &mut Buffer,
    ) -> Result<(), Cow<'static, str>> {
        let (start, replaced) = (out.bytes.len(), out.replaced);
        match slot {
            Slot::Value(raw) => self.codec.encode(raw, out)?,
            Slot::Misshapen(_) => return Err("stands where the alias needs an object or a list".into()),
            Slot::Absent => out.put(&self.default),
            _ => out.put(&NULL),
        }
        if !column.required && self.bounds.is_none() {
            return Ok(());
        }
        let field = &out.bytes[start..];
        if field == NULL {
            let excused = !column.required || (may_be_absent && !self.in_key && *slot == Slot::Absent);
            return if excused {
                Ok(())
            } else {
                Err(if self.in_key { "cannot be a key" } else { "is not allowed by `required`" }.into())
            };
        }
        if self.in_key && out.replaced > replaced {
            return Err("holds a NUL or half a surrogate pair, which a key cannot".into());
        }
        let broken =
            self.bounds.as_ref().and_then(|bounds| rules::broken(&column.rules, bounds, &self.codec, &field[4..]));
        broken.map_or(Ok(()), |why| Err(why.into()))
    }

    /// Whether the slot would be written as NULL.
    pub fn is_null(&self, slot: &Slot) -> bool {
        match slot {
            Slot::Absent => self.default == NULL,
            Slot::Value(raw @ b"\"\"") => {
                let mut out = Buffer::default();
                self.codec.encode(raw, &mut out).is_ok() && out.bytes == NULL
            }
            _ => *slot == Slot::Null,
        }
    }
}
