//! The tools that a CLI offers, worked out once from the derive's shapes and clap's built `Command`.

mod argv;
mod input;
mod invocation;
pub(crate) mod schema;
mod tool;
pub(crate) mod values;
mod walk;

use std::collections::HashMap;
use std::sync::Mutex;

use clap::{ArgMatches, Command, Parser};

pub(crate) use self::invocation::Invocation;
pub(crate) use self::tool::Tool;
use crate::Mcp;
use crate::shape::Shape;

/// A CLI with its type erased, so that the server is compiled once.
#[derive(Clone, Copy)]
pub(crate) struct Definition {
    pub(crate) command: fn() -> Command,
    shape: &'static Shape,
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
    /// The name that a person types to run the CLI.
    pub(crate) program: String,
    pub(crate) version: String,
    pub(crate) tools: Vec<Tool>,
    /// The path of each command that is not offered; its subcommands are not listed.
    pub(crate) excluded: Vec<Vec<String>>,
    by_name: HashMap<String, usize>,
    definition: Definition,
    /// clap parses through `&mut`, and cloning the tree for each call would cost more than waiting.
    parser: Mutex<Command>,
}

impl Catalog {
    /// Fails with every mistake that the derive could not see.
    pub(crate) fn new(definition: Definition, mut command: Command) -> Result<Self, String> {
        command.build();
        let walk::Found { tools, excluded, mut problems } = walk::walk(definition.shape, &command);
        let mut by_name = HashMap::with_capacity(tools.len());
        for (index, tool) in tools.iter().enumerate() {
            if let Some(first) = by_name.insert(tool.name.clone(), index) {
                problems.push(format!(
                    "`{}` and `{}` are both the tool `{}`; rename one with #[mcp(name = \"...\")]",
                    tools[first].label, tool.label, tool.name
                ));
            }
        }
        if !problems.is_empty() {
            return Err(format!(
                "`{}` cannot be served over MCP:\n  - {}",
                command.get_name(),
                problems.join("\n  - ")
            ));
        }
        Ok(Self {
            program: walk::program(&command).to_owned(),
            version: command.get_version().unwrap_or("unknown").to_owned(),
            tools,
            excluded,
            by_name,
            definition,
            parser: Mutex::new(command),
        })
    }

    pub(crate) fn find(&self, name: &str) -> Option<&Tool> {
        self.by_name.get(name).map(|index| &self.tools[*index])
    }
}
