//! One offered command.

use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::input::Input;
use super::values;
use crate::shape::{Class, Marks};

pub(crate) struct Tool {
    pub(crate) name: String,
    /// The subcommands that lead to it, as clap spells them.
    pub(crate) path: Vec<String>,
    /// The program and the path, as a person would type them.
    pub(crate) label: String,
    pub(crate) description: String,
    pub(crate) marks: Marks,
    /// Its inputs and its fixed arguments, outermost command first.
    pub(crate) arguments: Vec<Arc<Input>>,
    pub(crate) input_schema: Arc<Map<String, Value>>,
    pub(crate) data_schema: Option<Value>,
    /// What [`Mcp::__trace`](crate::Mcp::__trace) gives for this command and no other.
    pub(super) variants: Vec<usize>,
}

impl Tool {
    pub(crate) fn is_gated(&self) -> bool {
        self.marks.class == Class::Gated
    }

    pub(crate) fn consequence(&self) -> &str {
        self.marks.consequence.unwrap_or(&self.description)
    }

    pub(crate) fn inputs(&self) -> impl Iterator<Item = &Input> {
        self.arguments.iter().map(AsRef::as_ref).filter(|input| input.fixed.is_none())
    }

    /// The arguments as the schema has them, or what to change.
    pub(crate) fn check(&self, arguments: &Map<String, Value>) -> Result<Map<String, Value>, String> {
        values::accept_members(arguments, &*self.input_schema, "")
    }
}

pub(super) fn input_schema(
    arguments: &[Arc<Input>],
    is_required: impl Fn(&Input) -> bool,
) -> Map<String, Value> {
    let inputs = || arguments.iter().filter(|input| input.fixed.is_none());
    let properties: Map<_, _> = inputs().map(|input| (input.id.clone(), input.schema.clone())).collect();
    let required: Vec<_> = inputs().filter(|input| is_required(input)).map(|input| json!(input.id)).collect();
    let mut schema = Map::new();
    schema.insert("type".into(), "object".into());
    schema.insert("properties".into(), properties.into());
    if !required.is_empty() {
        schema.insert("required".into(), required.into());
    }
    schema.insert("additionalProperties".into(), false.into());
    schema
}
