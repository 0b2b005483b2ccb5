//! One pass over a record, which leaves each mapped value's text in its slot and skips the rest.

use std::collections::HashMap;

use jiter::{Jiter, JiterError, Peek};

use crate::flow::Fields;
use crate::json;
use crate::plan::map::{Map, Node, NodeId, Place};
use crate::plan::path::Step;

/// The most elements that one record's fanned-out lists may have together.
pub const MAX_ELEMENTS: usize = 1_000_000;

/// Names beyond this many in one object are taken to be data, not fields.
const MAX_NAMES: usize = 2000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Slot<'a> {
    Absent,
    Null,
    Value(&'a [u8]),
    /// This stood where the alias needs an object or a list.
    Misshapen(&'a [u8]),
    /// A fan-out's elements, as a range of its scope's instances.
    Instances(usize, usize),
}

pub struct Walk<'a> {
    map: &'a Map,
    scopes: Vec<Instances<'a>>,
    names: Vec<Names>,
    elements: usize,
}

#[derive(Default)]
struct Instances<'a> {
    /// The slots of each.
    width: usize,
    slots: Vec<Slot<'a>>,
    /// Each member's quoted name under `.*`; none for one that a later repeat of its name replaced.
    names: Vec<Option<&'a [u8]>>,
}

/// The member names met at one node, as written and in the order met. Records mostly repeat that order, so the
/// next name is found by one comparison.
#[derive(Default)]
struct Names {
    order: Vec<(Box<[u8]>, Option<NodeId>)>,
    positions: HashMap<Box<[u8]>, usize>,
}

impl Names {
    #[inline]
    fn find(&mut self, name: &[u8], expected: &mut usize, node: &Node) -> Option<NodeId> {
        let position = match self.order.get(*expected) {
            Some((known, _)) if **known == *name => *expected,
            _ => match self.positions.get(name) {
                Some(position) => *position,
                None => return self.learn(name, expected, node),
            },
        };
        *expected = position + 1;
        self.order[position].1
    }

    #[cold]
    fn learn(&mut self, name: &[u8], expected: &mut usize, node: &Node) -> Option<NodeId> {
        let decoded = unescape(name);
        let child = node.fields.iter().find(|(field, _)| *field == decoded).map(|(_, child)| *child);
        if self.order.len() < MAX_NAMES {
            self.positions.insert(name.into(), self.order.len());
            self.order.push((name.into(), child));
            *expected = self.order.len();
        }
        child
    }
}

fn unescape(name: &[u8]) -> String {
    String::from_utf8_lossy(&json::unquote(&[b"\"", name, b"\""].concat())).into_owned()
}

impl<'a> Walk<'a> {
    pub fn new(map: &'a Map) -> Self {
        let scopes = map.scopes.iter().map(|scope| Instances { width: scope.width, ..Instances::default() }).collect();
        Self { map, scopes, names: map.nodes.iter().map(|_| Names::default()).collect(), elements: 0 }
    }

    /// `origins` is the text of `root`, `row` and each lookup.
    pub fn record(&mut self, origins: impl Iterator<Item = Option<&'a [u8]>>) -> Result<(), JiterError> {
        for scope in &mut self.scopes {
            scope.slots.clear();
            scope.names.clear();
        }
        self.elements = 0;
        self.open_instance(0);
        let map = self.map;
        map.origins
            .iter()
            .zip(origins)
            .try_for_each(|(node, text)| text.map_or(Ok(()), |text| self.visit_text(*node, text, 0)))
    }

    pub fn has_too_many_elements(&self) -> bool {
        self.elements > MAX_ELEMENTS
    }

    /// `at` holds the current instance of each scope.
    #[inline]
    pub fn slot(&self, scope: usize, slot: usize, at: &[usize]) -> &Slot<'a> {
        let Instances { slots, width, .. } = &self.scopes[scope];
        &slots[at[scope] * width + slot]
    }

    /// The value at a place in the record itself.
    pub fn value(&self, place: Place) -> Option<&'a [u8]> {
        let Place::Slot { scope: 0, slot } = place else { return None };
        if let Slot::Value(raw) = *self.slot(0, slot, &[0]) { Some(raw) } else { None }
    }

    pub fn name(&self, scope: usize, instance: usize) -> Option<&'a [u8]> {
        self.scopes[scope].names.get(instance).copied().flatten()
    }

    pub fn is_replaced(&self, scope: usize, instance: usize) -> bool {
        self.scopes[scope].names.get(instance) == Some(&None)
    }

    /// Adds the objects that were opened, and their members that nothing takes.
    pub fn note_fields(&self, fields: &mut Fields) {
        let is_covered = |node: &Node| {
            self.map.nodes.iter().any(|outer| {
                (outer.taken || outer.values.is_some() && outer.path == node.path) && node.path.starts_with(&outer.path)
            })
        };
        for (node, names) in self.map.nodes.iter().zip(&self.names) {
            if names.order.is_empty() || node.probe || node.path.origin == "row" || is_covered(node) {
                continue;
            }
            let object = node.path.to_string();
            let unmapped = names.order.iter().filter(|(_, child)| child.is_none());
            fields.unmapped.extend(
                unmapped.map(|(name, _)| {
                    (object.clone(), Step::Field(unescape(name).replace('\0', "\u{fffd}")).to_string())
                }),
            );
            fields.opened.insert(object);
        }
    }

    fn visit_text(&mut self, node: NodeId, text: &'a [u8], base: usize) -> Result<(), JiterError> {
        let mut reader = json::reader(text);
        let peek = reader.peek()?;
        self.visit(node, &mut reader, peek, base)
    }

    /// `base` is where the current instance starts among the slots of the node's scope.
    #[inline]
    fn visit(&mut self, id: NodeId, reader: &mut Jiter<'a>, peek: Peek, base: usize) -> Result<(), JiterError> {
        let node = &self.map.nodes[id];
        let raw = if node.is_leaf() { json::skip(reader, peek)? } else { self.descend(id, reader, peek, base)? };
        self.scopes[node.scope].slots[base + node.slots.start] =
            if peek == Peek::Null { Slot::Null } else { Slot::Value(raw) };
        Ok(())
    }

    fn descend(&mut self, id: NodeId, reader: &mut Jiter<'a>, peek: Peek, base: usize) -> Result<&'a [u8], JiterError> {
        let node = &self.map.nodes[id];
        // Of a repeated key the last wins, whole.
        self.fill(node, base, Slot::Absent);
        let start = reader.current_index();
        let one_reading = node.indexes.is_empty() && node.values.is_none();
        match (peek, node.each) {
            (Peek::Object, None) if one_reading => self.members(id, reader, base)?,
            (Peek::Array, Some(scope)) if one_reading && node.fields.is_empty() => {
                self.elements(scope, reader, base)?
            }
            _ => {
                let raw = json::skip(reader, peek)?;
                self.read_each_way(id, raw, base)?;
            }
        }
        Ok(reader.slice_to_current(start))
    }

    /// For a value that aliases read in several ways, or that is not what they expect.
    fn read_each_way(&mut self, id: NodeId, raw: &'a [u8], base: usize) -> Result<(), JiterError> {
        let map = self.map;
        let node = &map.nodes[id];
        let opened = || {
            let mut reader = json::reader(raw);
            reader.peek().map(|_| reader)
        };
        match raw {
            [b'{', ..] => {
                self.members(id, &mut opened()?, base)?;
                if let Some(scope) = node.values {
                    self.values(scope, &mut opened()?, base)?;
                }
                // A lone object stands for a list of one.
                if let Some(scope) = node.each {
                    let first = self.count(scope);
                    let instance = self.open_instance(scope);
                    self.visit_text(map.scopes[scope].element, raw, instance)?;
                    self.close_fan(scope, first, base);
                }
                node.indexes
                    .iter()
                    .filter(|(index, _)| matches!(index, 0 | -1))
                    .try_for_each(|(_, child)| self.visit_text(*child, raw, base))
            }
            [b'[', rest @ ..] => {
                let is_empty = rest.trim_ascii_start().starts_with(b"]");
                for (_, child) in node.fields.iter().filter(|_| !is_empty) {
                    self.fill(&map.nodes[*child], base, Slot::Misshapen(raw));
                }
                if let Some(scope) = node.values {
                    self.set_fan(scope, base, if is_empty { Slot::Instances(0, 0) } else { Slot::Misshapen(raw) });
                }
                if let Some(scope) = node.each {
                    self.elements(scope, &mut opened()?, base)?;
                }
                if node.indexes.is_empty() { Ok(()) } else { self.indexed(node, &mut opened()?, base) }
            }
            _ => {
                let is_nothing = matches!(raw, b"null" | b"false" | b"\"\"");
                self.fill(node, base, if is_nothing { Slot::Null } else { Slot::Misshapen(raw) });
                Ok(())
            }
        }
    }

    fn members(&mut self, id: NodeId, reader: &mut Jiter<'a>, base: usize) -> Result<(), JiterError> {
        let node = &self.map.nodes[id];
        let mut expected = 0;
        let mut next = reader.next_object_bytes()?;
        while let Some(name) = next {
            let child = self.names[id].find(name, &mut expected, node);
            let peek = reader.peek()?;
            match child {
                Some(child) => self.visit(child, reader, peek, base)?,
                None => reader.known_skip(peek)?,
            }
            next = reader.next_key_bytes()?;
        }
        Ok(())
    }

    fn elements(&mut self, scope: usize, reader: &mut Jiter<'a>, base: usize) -> Result<(), JiterError> {
        let first = self.count(scope);
        let mut next = reader.known_array()?;
        while let Some(peek) = next {
            self.element(scope, reader, peek)?;
            next = reader.array_step()?;
        }
        self.close_fan(scope, first, base);
        Ok(())
    }

    fn values(&mut self, scope: usize, reader: &mut Jiter<'a>, base: usize) -> Result<(), JiterError> {
        let first = self.count(scope);
        let mut earlier = HashMap::new();
        let mut before_name = reader.current_index();
        let mut more = reader.known_object()?.is_some();
        while more {
            // What the reader has just passed is `{` or `,`, the quoted name, and `:`.
            let passed = reader.slice_to_current(before_name).trim_ascii();
            let name = passed[1..passed.len() - 1].trim_ascii();
            let peek = reader.peek()?;
            if !self.has_too_many_elements() {
                let names = &mut self.scopes[scope].names;
                earlier
                    .insert(json::unquote(name), names.len())
                    .into_iter()
                    .for_each(|replaced| names[replaced] = None);
                names.push(Some(name));
            }
            self.element(scope, reader, peek)?;
            before_name = reader.current_index();
            more = reader.next_key()?.is_some();
        }
        self.close_fan(scope, first, base);
        Ok(())
    }

    fn indexed(&mut self, node: &'a Node, reader: &mut Jiter<'a>, base: usize) -> Result<(), JiterError> {
        let (mut elements, mut next) = (Vec::new(), reader.known_array()?);
        while let Some(peek) = next {
            elements.push(json::skip(reader, peek)?);
            next = reader.array_step()?;
        }
        for (index, child) in &node.indexes {
            let position = usize::try_from(if *index < 0 { index + elements.len() as i64 } else { *index });
            if let Some(element) = position.ok().and_then(|position| elements.get(position)) {
                self.visit_text(*child, element, base)?;
            }
        }
        Ok(())
    }

    #[inline]
    fn element(&mut self, scope: usize, reader: &mut Jiter<'a>, peek: Peek) -> Result<(), JiterError> {
        self.elements += 1;
        if self.has_too_many_elements() {
            return reader.known_skip(peek);
        }
        let instance = self.open_instance(scope);
        self.visit(self.map.scopes[scope].element, reader, peek, instance)
    }

    fn count(&self, scope: usize) -> usize {
        self.scopes[scope].slots.len() / self.scopes[scope].width
    }

    fn open_instance(&mut self, scope: usize) -> usize {
        let Instances { slots, width, .. } = &mut self.scopes[scope];
        let base = slots.len();
        slots.resize(base + *width, Slot::Absent);
        base
    }

    fn close_fan(&mut self, scope: usize, first: usize, base: usize) {
        self.set_fan(scope, base, Slot::Instances(first, self.count(scope)));
    }

    fn set_fan(&mut self, scope: usize, base: usize, slot: Slot<'a>) {
        let scope = &self.map.scopes[scope];
        self.scopes[scope.parent].slots[base + scope.slot] = slot;
    }

    fn fill(&mut self, node: &Node, base: usize, slot: Slot<'a>) {
        self.scopes[node.scope].slots[base + node.slots.start..base + node.slots.end].fill(slot);
    }
}
