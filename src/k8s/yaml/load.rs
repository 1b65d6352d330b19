//! From the parser's events to values, within a budget.

use std::collections::HashMap;

use anyhow::Result;
use serde_json::{Map, Value};
use serde_saphyr::granit_parser::{Event, Marker, Parser, ScalarStyle, ScanError, StrInput};

use super::scalar;
use super::syntax::Text;
use crate::sys::budget::{Budget, Reservation};

pub const MAX_DEPTH: usize = 100;
/// What `!!` is short for.
const TAGS: &str = "tag:yaml.org,2002:";

/// About what a value takes in memory beside its text, and what a map takes beside its entries.
const NODE_BYTES: usize = 48;
const MAP_BYTES: usize = 512;

/// The part of a budget that some values take. Keep it for as long as they are kept.
#[derive(Debug)]
pub struct Memory {
    objects: Reservation,
    aliases: Reservation,
}

impl Memory {
    pub fn new(budget: &Budget) -> Self {
        Self { objects: budget.objects.reserve(), aliases: budget.aliases.reserve() }
    }

    pub fn into_aliases(self) -> Reservation {
        self.aliases
    }
}

/// A fault in the text is a [`ScanError`].
pub fn values(text: &Text<'_>, memory: &mut Memory) -> Result<Vec<Value>> {
    let mut loader = Loader {
        text,
        parser: text.parser(),
        at: Marker::new(0, 1, 0),
        anchors: HashMap::new(),
        memory,
        size: Size::default(),
        written_nodes: 0,
    };
    let mut values = Vec::new();
    loop {
        match loader.next()? {
            Event::StreamEnd => return Ok(values),
            event if event.is_node() => values.push(loader.value(event, 0)?),
            _ => {}
        }
    }
}

#[derive(Clone, Copy, Default)]
struct Size {
    nodes: usize,
    bytes: usize,
}

struct Loader<'a> {
    text: &'a Text<'a>,
    parser: Parser<'a, StrInput<'a>>,
    at: Marker,
    /// Each with its size and depth.
    anchors: HashMap<usize, (Value, Size, usize)>,
    memory: &'a mut Memory,
    /// Of all values so far, with aliases expanded.
    size: Size,
    written_nodes: usize,
}

impl<'a> Loader<'a> {
    fn next(&mut self) -> Result<Event<'a>> {
        let (event, span) =
            self.parser.next_event().ok_or_else(|| self.fault("the text ends too soon"))??;
        self.at = span.start;
        Ok(event)
    }

    fn fault(&self, message: &str) -> anyhow::Error {
        ScanError::new(self.at, message).into()
    }

    fn grow(&mut self, size: Size) -> Result<()> {
        self.size.nodes += size.nodes;
        self.size.bytes += size.bytes;
        Ok(self.memory.objects.grow(size.bytes)?)
    }

    fn value(&mut self, event: Event<'a>, depth: usize) -> Result<Value> {
        self.check_depth(depth)?;
        let (before, anchor) = (self.size, event.anchor_id());
        self.written_nodes += 1;
        let bytes = match &event {
            Event::Scalar(text, ..) => text.len(),
            Event::MappingStart(..) => MAP_BYTES,
            _ => 0,
        };
        self.grow(Size { nodes: 1, bytes: NODE_BYTES + bytes })?;
        let value = match event {
            Event::Alias(anchor) => self.alias(anchor, depth)?,
            Event::Scalar(text, style, _, tag) => {
                let text = self.text.reveal(text);
                let name = tag.as_deref().map(|tag| tag.suffix_in_namespace(TAGS).unwrap_or_default());
                match name {
                    None if style != ScalarStyle::Plain => text.into(),
                    name => scalar::resolve(text, name.as_deref()).map_err(|why| self.fault(why))?,
                }
            }
            Event::SequenceStart(..) => self.list(depth + 1)?,
            Event::MappingStart(..) => self.map(depth + 1)?,
            _ => return Err(self.fault("a value is missing")),
        };
        if let Some(anchor) = anchor {
            let size = Size { nodes: self.size.nodes - before.nodes, bytes: self.size.bytes - before.bytes };
            self.memory.aliases.grow(size.bytes)?;
            self.anchors.insert(anchor, (value.clone(), size, depth_of(&value)));
        }
        Ok(value)
    }

    fn check_depth(&self, depth: usize) -> Result<()> {
        match depth {
            ..=MAX_DEPTH => Ok(()),
            _ => Err(self.fault(&format!("values nest over {MAX_DEPTH} levels deep"))),
        }
    }

    fn alias(&mut self, anchor: usize, depth: usize) -> Result<Value> {
        let Some(&(_, size, own_depth)) = self.anchors.get(&anchor) else {
            return Err(self.fault("an anchor holds an alias of itself"));
        };
        self.check_depth(depth + own_depth)?;
        self.memory.aliases.grow(size.bytes)?;
        self.grow(size)?;
        // kubectl draws the line at the same ratio.
        if self.size.nodes > 1000.max(100 * self.written_nodes) {
            return Err(self.fault("aliases make this document over 100 times as large as it is written"));
        }
        Ok(self.anchors[&anchor].0.clone())
    }

    fn list(&mut self, depth: usize) -> Result<Value> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                Event::SequenceEnd => break,
                event => items.push(self.value(event, depth)?),
            }
        }
        items.shrink_to_fit();
        Ok(items.into())
    }

    /// Whatever comes later wins, be it a repeated key or a merge.
    fn map(&mut self, depth: usize) -> Result<Value> {
        let mut map = Map::new();
        loop {
            let key = match self.next()? {
                Event::MappingEnd => return Ok(map.into()),
                Event::Scalar(text, ScalarStyle::Plain, ..) if text == "<<" => None,
                event => {
                    let written = event.scalar().map(|(text, _)| text.to_owned());
                    let key = self.value(event, depth)?;
                    let written = written.unwrap_or_else(|| key.to_string());
                    Some(scalar::key(key, &written).map_err(|why| self.fault(why))?)
                }
            };
            let event = self.next()?;
            match (key, self.value(event, depth)?) {
                (Some(key), value) => drop(map.insert(key, value)),
                (None, Value::Object(merged)) => map.extend(merged),
                (None, Value::Array(maps)) if maps.iter().all(Value::is_object) => {
                    for merged in maps.into_iter().rev() {
                        if let Value::Object(merged) = merged {
                            map.extend(merged);
                        }
                    }
                }
                (None, _) => return Err(self.fault("`<<` takes a map, or a list of maps")),
            }
        }
    }
}

fn depth_of(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth_of).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(depth_of).max().unwrap_or(0),
        _ => 0,
    }
}

/// A JSON document, which may hold escapes that YAML's parser refuses.
pub fn json(text: &str, memory: &mut Memory) -> Result<Option<Value>> {
    fn normalize(value: &mut Value) {
        match value {
            Value::Number(number) if number.is_f64() => {
                *value = scalar::number(number.as_f64().unwrap_or(0.0))
            }
            Value::Array(items) => items.iter_mut().for_each(normalize),
            Value::Object(fields) => fields.values_mut().for_each(normalize),
            _ => {}
        }
    }
    if !text.trim_start().starts_with('{') || serde_json::from_str::<serde::de::IgnoredAny>(text).is_err() {
        return Ok(None);
    }
    let (maps, nodes) = (text.matches('{').count(), text.matches([',', ':', '[']).count());
    memory.objects.grow(text.len() + maps * MAP_BYTES + nodes * NODE_BYTES)?;
    let mut value = serde_json::from_str(text).ok();
    value.iter_mut().for_each(normalize);
    Ok(value.filter(|value| depth_of(value) <= MAX_DEPTH))
}
