//! One offered command.

use std::ffi::OsString;
use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::input::Input;
use super::{BadInput, Problem, values};
use crate::shape::{Class, Field, Marks};

/// The input that `#[mcp(stdin)]` adds.
pub(crate) const STDIN: &str = "stdin";

pub(crate) struct Tool {
    pub(crate) name: String,
    /// The subcommands that lead to it, as clap spells them.
    pub(crate) path: Vec<String>,
    /// The program and the path, as a person would type them.
    pub(crate) label: String,
    pub(crate) description: String,
    pub(super) long_about: String,
    pub(crate) marks: Marks,
    /// It comes from `also`.
    pub(crate) is_further: bool,
    /// It takes the words of an external subcommand.
    pub(crate) is_external: bool,
    pub(crate) arguments: Arguments,
    pub(crate) input_schema: Arc<Map<String, Value>>,
    pub(crate) data_schema: Option<Value>,
    /// The groups whose presence decides whether a flattened `Option` is `Some`.
    pub(super) optional_groups: Vec<clap::Id>,
    /// What [`Mcp::__trace`](crate::Mcp::__trace) gives for this command and no other.
    pub(super) variants: Vec<usize>,
    /// What it gives when an optional external subcommand is not there.
    pub(super) variants_without_external: Vec<usize>,
}

/// What becomes, in one tool, of each argument on the way to its command.
#[derive(Default)]
pub(crate) struct Arguments {
    /// Its inputs and its fixed arguments, outermost command first.
    pub(crate) passed: Vec<Input>,
    pub(crate) left_out: Vec<LeftOut>,
    /// Where secrets come from when a call does not give them.
    pub(crate) secret_variables: Vec<OsString>,
    pub(crate) secret_defaults: Vec<Value>,
    /// Mistakes in the setting `set`, which matter only to a server that offers this tool.
    pub(super) pin_problems: Vec<Problem>,
}

pub(crate) struct LeftOut {
    pub(crate) id: String,
    pub(super) depth: usize,
    pub(super) field: Field,
    /// As [`Input::shared`].
    pub(super) shared: bool,
    pub(crate) why: Absence,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Absence {
    /// By clap's `hide`, which promises nothing about its value.
    Hidden,
    Excluded,
    /// By `without` or `only`.
    Narrowed,
    /// It cannot be given together with a fixed argument.
    Conflicting,
}

impl Tool {
    pub(crate) fn is_gated(&self) -> bool {
        self.marks.class == Class::Gated
    }

    pub(crate) fn consequence(&self) -> &str {
        self.marks.consequence.unwrap_or(&self.long_about)
    }

    pub(crate) fn inputs(&self) -> impl Iterator<Item = &Input> {
        self.arguments.inputs()
    }

    pub(super) fn argument_ids(&self) -> impl Iterator<Item = &str> {
        let passed = self.arguments.passed.iter().filter(|input| !input.is_external());
        passed
            .map(|input| input.id.as_str())
            .chain(self.arguments.left_out.iter().map(|left| left.id.as_str()))
    }

    /// The arguments as the schema has them, or what to change.
    pub(crate) fn check(&self, arguments: &Map<String, Value>) -> Result<Map<String, Value>, BadInput> {
        values::accept_members(arguments, &*self.input_schema, "")
    }
}

impl Arguments {
    pub(super) fn inputs(&self) -> impl Iterator<Item = &Input> {
        self.passed.iter().filter(|input| input.fixed.is_none())
    }

    pub(super) fn schema(&self, takes_stdin: bool) -> Map<String, Value> {
        let mut properties: Map<_, _> =
            self.inputs().map(|input| (input.id.clone(), input.schema.clone())).collect();
        if takes_stdin {
            let text = json!({"type": "string", "description": "Text for the command's standard input"});
            properties.insert(STDIN.into(), text);
        }
        let required: Vec<_> =
            self.inputs().filter(|input| input.required).map(|input| json!(input.id)).collect();
        let mut schema = Map::new();
        schema.insert("type".into(), "object".into());
        schema.insert("properties".into(), properties.into());
        if !required.is_empty() {
            schema.insert("required".into(), required.into());
        }
        schema.insert("additionalProperties".into(), false.into());
        schema
    }
}
