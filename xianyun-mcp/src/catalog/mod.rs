//! The tools that a CLI offers, worked out at start-up from the derive's shapes and clap's built `Command`.

mod arguments;
mod argv;
mod claim;
mod errors;
mod fields;
mod help;
mod input;
mod invocation;
mod probe;
mod read_back;
mod relations;
pub(crate) mod schema;
mod settle;
mod tool;
pub(crate) mod values;
mod walk;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Mutex, OnceLock};

use clap::{ArgMatches, Command, Parser};
use serde_json::Value;

pub(crate) use self::errors::{BadInput, Invalid, Problem};
pub(crate) use self::input::Input;
pub(crate) use self::invocation::Invocation;
pub(crate) use self::tool::{Absence, STDIN, Tool};
use crate::program::Program;
use crate::shape::Shape;
use crate::{Mcp, text};

/// The longest name of a tool or an input that every client takes.
pub(crate) const MAX_NAME: usize = 64;

/// The arguments that an operator has given with the setting `set`, by id.
pub(crate) type Pins = BTreeMap<String, Value>;

/// A CLI with its type erased, so that the server is compiled once.
#[derive(Clone, Copy)]
pub(crate) struct Definition {
    pub(crate) command: fn() -> Command,
    pub(crate) shape: &'static Shape,
    /// Builds the CLI's own type from matches, and tells which variants it is.
    trace: fn(&ArgMatches) -> Result<Vec<usize>, clap::Error>,
}

impl Definition {
    pub(crate) fn of<C: Parser + Mcp>() -> Self {
        Self {
            command: C::command,
            shape: C::__SHAPE,
            trace: |matches| {
                let mut variants = Vec::new();
                C::from_arg_matches(matches)?.__trace(&mut variants);
                Ok(variants)
            },
        }
    }
}

pub(crate) struct Catalog {
    pub(crate) program: Program,
    pub(crate) version: String,
    pub(crate) tools: Vec<Tool>,
    /// The path of each command that is not offered; its subcommands are not listed.
    pub(crate) excluded: Vec<Vec<String>>,
    by_name: HashMap<String, usize>,
    definition: Definition,
    /// clap parses through `&mut`, and cloning the tree for each call would cost more than waiting.
    parser: Mutex<Command>,
    /// Gives matches even where a required argument is missing. Few CLIs ever need it.
    lenient_parser: OnceLock<Mutex<Command>>,
}

impl Catalog {
    /// Fails with every mistake that the derive could not see.
    pub(crate) fn new(
        definition: Definition,
        program: Program,
        mut command: Command,
        pins: &Pins,
    ) -> Result<Self, Invalid> {
        command.build();
        let walk::Found { tools, excluded, mut problems } =
            walk::walk(definition.shape, &command, &program, pins);
        let mut by_name = HashMap::with_capacity(tools.len());
        for (index, tool) in tools.iter().enumerate() {
            if let Some(first) = by_name.insert(tool.name.clone(), index) {
                let (first, second) = (tools[first].label.clone(), tool.label.clone());
                problems.push(Problem::SameToolName { tool: tool.name.clone(), first, second });
            }
        }
        let ids = || tools.iter().flat_map(Tool::argument_ids);
        for id in pins.keys().filter(|id| !ids().any(|known| known == *id)) {
            problems.push(Problem::UnknownPin { id: text::escape(id), hint: text::did_you_mean(id, ids()) });
        }
        Invalid::unless_empty(&program.typed, problems)?;

        let plugin = program.plugin.as_ref().and_then(|name| command.find_subcommand(name));
        let version = plugin.and_then(Command::get_version).or(command.get_version());
        Ok(Self {
            version: version.unwrap_or("unknown").to_owned(),
            program,
            tools,
            excluded,
            by_name,
            definition,
            parser: Mutex::new(command),
            lenient_parser: OnceLock::new(),
        })
    }

    pub(crate) fn find(&self, name: &str) -> Option<&Tool> {
        self.by_name.get(name).map(|index| &self.tools[*index])
    }
}

/// The command that `path` leads to.
fn descend<'a>(root: &'a Command, path: &[String]) -> &'a Command {
    path.iter().fold(root, |command, name| command.find_subcommand(name).expect("the walk came this way"))
}

fn is_name(name: &str, punctuation: &str) -> bool {
    (1..=MAX_NAME).contains(&name.len())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}
