//! The configuration of the clients that use JSON, with or without comments.

use std::collections::HashSet;

use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstInputValue, CstNode, CstObject, CstObjectProp, CstRootNode};
use serde_json::Value;

use super::errors::Malformed;
use super::{Document, Entry};
use crate::text;

/// Comments and trailing commas, but none of the further liberties that no client takes.
const JSONC: ParseOptions = ParseOptions {
    allow_comments: true,
    allow_trailing_commas: true,
    allow_loose_object_property_names: false,
    allow_missing_commas: false,
    allow_single_quoted_strings: false,
    allow_hexadecimal_numbers: false,
    allow_unary_plus_numbers: false,
    allow_bare_decimal_point_numbers: false,
    allow_non_finite_numbers: false,
    allow_extended_string_escapes: false,
};

struct Json {
    root: CstRootNode,
    servers: CstObject,
}

pub(super) fn parse(source: &str, keys: &[String]) -> Result<Box<dyn Document>, Malformed> {
    let source = if source.trim().is_empty() { "" } else { source };
    let root = CstRootNode::parse(source, &JSONC)?;
    let mut object = root.object_value_or_create().ok_or(Malformed::NoObject)?;
    for key in keys {
        check_unique(names(&object).filter(|name| name == key))?;
        object = object.object_value_or_create(key).ok_or_else(|| Malformed::NotAnObject(key.clone()))?;
    }
    check_unique(names(&object))?;
    Ok(Box::new(Json { root, servers: object }))
}

fn names(object: &CstObject) -> impl Iterator<Item = String> {
    object.properties().into_iter().filter_map(|property| property.decoded_name())
}

/// A client reads only one of two equal keys, and an edit of the other would do nothing.
fn check_unique(mut names: impl Iterator<Item = String>) -> Result<(), Malformed> {
    let mut seen = HashSet::new();
    match names.find(|name| !seen.insert(name.clone())) {
        Some(name) => Err(Malformed::Repeated(text::escape(&name))),
        None => Ok(()),
    }
}

impl Document for Json {
    fn entries(&self) -> Vec<Entry> {
        let string = |node: CstNode| node.as_string_lit()?.decoded_value().ok();
        let entry = |server: CstObjectProp| {
            let field = |key| server.object_value()?.get(key)?.value();
            let list = |key| {
                let list = field(key).and_then(|list| list.as_array()).map(|list| list.elements());
                list.into_iter().flatten().filter_map(string)
            };
            // opencode's `command` is a list, which holds the arguments too.
            let mut words = field("command").and_then(string).into_iter().chain(list("command"));
            let command = words.next().unwrap_or_default();
            Some(Entry {
                name: server.decoded_name()?,
                command,
                arguments: words.chain(list("args")).collect(),
            })
        };
        self.servers.properties().into_iter().filter_map(entry).collect()
    }

    fn add(&mut self, name: &str, fields: &[(&str, Value)]) {
        let fields = fields.iter().map(|(key, value)| ((*key).into(), input(value)));
        self.servers.append(name, CstInputValue::Object(fields.collect()));
    }

    fn get(&self, name: &str, table: Option<&str>, key: &str) -> Option<Value> {
        let server = self.servers.object_value(name)?;
        let object = table.map_or(Some(server.clone()), |table| server.object_value(table))?;
        jsonc_parser::parse_to_serde_value(&object.get(key)?.value()?.to_string(), &JSONC).ok()
    }

    fn set(&mut self, name: &str, table: Option<&str>, key: &str, value: &Value) {
        let server = self.servers.object_value_or_set(name);
        let object = table.map_or(server.clone(), |table| server.object_value_or_set(table));
        match object.get(key) {
            Some(field) => field.set_value(input(value)),
            None => drop(object.append(key, input(value))),
        }
    }

    fn remove(&mut self, name: &str) {
        if let Some(server) = self.servers.get(name) {
            server.remove();
        }
    }

    fn text(&self) -> String {
        self.root.to_string()
    }
}

fn input(value: &Value) -> CstInputValue {
    match value {
        Value::Array(items) => CstInputValue::Array(items.iter().map(input).collect()),
        Value::String(text) => text.as_str().into(),
        Value::Object(members) => {
            CstInputValue::Object(members.iter().map(|(key, member)| (key.clone(), input(member))).collect())
        }
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::Bool(switch) => CstInputValue::Bool(*switch),
        Value::Null => CstInputValue::Null,
    }
}
