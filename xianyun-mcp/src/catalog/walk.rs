//! Walks the derive's shapes and clap's commands side by side, collecting tools and mistakes.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use clap::{Arg, Command};

use super::input::{Input, must_be_given};
use super::tool::{self, Tool};
use super::values;
use crate::shape::{Class, Field, Id, Marks, Shape, Spelling, Variant};
use crate::text;

const MAX_NAME: usize = 64;

#[derive(Default)]
pub(super) struct Found {
    pub(super) tools: Vec<Tool>,
    pub(super) excluded: Vec<Vec<String>>,
    pub(super) problems: Vec<String>,
}

/// A command on the way down, with what its parents hand it.
#[derive(Clone, Default)]
struct Position<'a> {
    /// From the root to this command.
    commands: Vec<&'a Command>,
    variants: Vec<usize>,
    marks: Marks,
    arguments: Vec<Arc<Input>>,
}

/// The fields and variants of one command, gathered through everything that it flattens.
#[derive(Default)]
struct Level {
    fields: Vec<&'static Field>,
    children: Vec<Child>,
}

struct Child {
    variant: &'static Variant,
    variants: Vec<usize>,
    marks: Marks,
}

pub(super) fn program(root: &Command) -> &str {
    root.get_bin_name().unwrap_or(root.get_name())
}

pub(super) fn walk(shape: &'static Shape, root: &Command) -> Found {
    let mut found = Found::default();
    if shape.marks.is_none() && !root.has_subcommands() {
        found.problems.push(format!(
            "`{}` has no subcommands, so the struct itself needs #[mcp(expose)], #[mcp(gated)] or #[mcp(exclude)]",
            shape.name
        ));
    }
    if root.find_subcommand("mcp").is_some() {
        found.problems.push("it has a subcommand named `mcp`, which is the server's own; rename it".into());
    }
    let position =
        Position { commands: vec![root], marks: shape.marks.unwrap_or_default(), ..Position::default() };
    found.visit(shape, root, position, shape.marks.is_some());
    found
}

impl Position<'_> {
    fn path(&self) -> Vec<String> {
        self.commands[1..].iter().map(|command| command.get_name().to_owned()).collect()
    }

    fn label(&self, depth: usize) -> String {
        let names = self.commands[1..=depth].iter().map(|command| command.get_name());
        std::iter::once(program(self.commands[0])).chain(names).collect::<Vec<_>>().join(" ")
    }

    fn depth(&self) -> usize {
        self.commands.len() - 1
    }

    /// Whether clap still demands the required arguments of the command at `depth`.
    fn enforces_required(&self, depth: usize) -> bool {
        let command = self.commands[depth];
        depth == self.depth()
            || !(command.is_subcommand_negates_reqs_set() || command.is_args_conflicts_with_subcommands_set())
    }
}

impl Found {
    fn visit<'a>(
        &mut self,
        shape: &'static Shape,
        command: &'a Command,
        mut here: Position<'a>,
        classified: bool,
    ) {
        if here.marks.class == Class::Exclude {
            self.excluded.push(here.path());
            return;
        }
        let mut level = Level::default();
        self.gather(shape, &here.variants, here.marks, &mut level);
        let own = self.inputs(&level.fields, command, &here);
        here.arguments.extend(own);

        if !command.is_subcommand_required_set() {
            if classified {
                self.offer(command, &here);
            }
        } else if classified && level.children.is_empty() {
            let label = here.label(here.depth());
            self.problems.push(format!(
                "`{label}` requires a subcommand and classifies none; mark it #[mcp(exclude)]"
            ));
        }

        if command.is_args_conflicts_with_subcommands_set() {
            let depth = here.depth();
            here.arguments.retain(|input| input.depth < depth || input.global);
        }
        let mut unclaimed: HashMap<_, _> =
            command.get_subcommands().map(|sub| (sub.get_name(), sub)).collect();
        let subcommands = claim(&level.children, &mut unclaimed);
        for (child, subcommand) in level.children.into_iter().zip(subcommands) {
            let shape = &child.variant.shape;
            match subcommand {
                Some(subcommand) => {
                    let mut below = Position { variants: child.variants, marks: child.marks, ..here.clone() };
                    below.commands.push(subcommand);
                    self.visit(shape, subcommand, below, true);
                }
                None if child.marks.class == Class::Exclude => {}
                None => self.problems.push(format!(
                    "clap has no subcommand for the variant `{}` under `{}`; name it with #[command(name = \"...\")]",
                    shape.name,
                    here.label(here.depth())
                )),
            }
        }
        for name in command.get_subcommands().map(Command::get_name) {
            if unclaimed.contains_key(name) && name != "help" {
                self.excluded.push([here.path(), vec![name.to_owned()]].concat());
            }
        }
    }

    fn gather(&mut self, shape: &'static Shape, variants: &[usize], parent: Marks, level: &mut Level) {
        level.fields.extend(shape.fields);
        for nested in shape.nested {
            if nested.marks.is_some() {
                self.problems.push(format!(
                    "the struct `{}` has a class, but is part of `{}`; only a variant or the root takes one",
                    nested.name, shape.name
                ));
            }
            self.gather(nested, variants, parent, level);
        }
        for (index, variant) in shape.variants.iter().enumerate() {
            let variants = [variants, &[index]].concat();
            let marks = inherit(variant.marks, parent);
            match variant.spelling {
                Spelling::Flattened => self.gather(&variant.shape, &variants, marks, level),
                _ => level.children.push(Child { variant, variants, marks }),
            }
        }
    }

    fn inputs(
        &mut self,
        fields: &[&'static Field],
        command: &Command,
        here: &Position<'_>,
    ) -> Vec<Arc<Input>> {
        let depth = here.depth();
        let mut inputs: Vec<(Input, &Arg)> = Vec::new();
        for field in fields {
            let id = match field.id {
                Id::Derived(id) => id.to_owned(),
                Id::Explicit(id) => id(),
            };
            let Some(arg) = command.get_arguments().find(|arg| arg.get_id() == &id) else {
                self.problems
                    .push(format!("clap has no argument for the field `{id}` of `{}`", here.label(depth)));
                continue;
            };
            let Some(mut input) =
                Input::new(field, arg, depth).filter(|input| input.fixed.is_some() || !arg.is_hide_set())
            else {
                continue;
            };
            match input.fixed.as_ref().map(|value| values::accept(value, &input.schema, &id)) {
                Some(Ok(value)) => input.fixed = Some(value),
                Some(Err(problem)) => self.problems.push(format!("a fixed value of `{}` is wrong: {problem}", here.label(depth))),
                None if !is_name(&id, "_-.") => self.problems.push(format!(
                    "clients refuse the input name `{id}` of `{}`; give it an `id` of at most {MAX_NAME} ASCII letters, digits, `_`, `-` and `.`",
                    here.label(depth)
                )),
                None => {}
            }
            inputs.push((input, arg));
        }
        describe_conflicts(&mut inputs, command);
        inputs.into_iter().map(|(input, _)| Arc::new(input)).collect()
    }

    fn offer(&mut self, command: &Command, here: &Position<'_>) {
        let (path, label) = (here.path(), here.label(here.depth()));
        let name = match here.marks.name {
            Some(name) => name.to_owned(),
            None if path.is_empty() => command.get_name().to_owned(),
            None => path.join("_"),
        };
        if !is_name(&name, "_-") {
            self.problems.push(format!(
                "`{label}` would be the tool `{name}`, but a tool name is at most {MAX_NAME} ASCII letters, digits, `_` and `-`; \
                 give it #[mcp(name = \"...\")]"
            ));
        }

        let mut depths = HashMap::new();
        for input in here.arguments.iter().filter(|input| input.fixed.is_none()) {
            if let Some(first) = depths.insert(&input.id, input.depth) {
                self.problems.push(format!(
                    "the tool `{name}` gets the input `{}` from both `{}` and `{}`; give one another `id`, or exclude it",
                    input.id,
                    here.label(first),
                    here.label(input.depth)
                ));
            }
        }
        for (depth, parent) in
            here.commands.iter().enumerate().filter(|(depth, _)| here.enforces_required(*depth))
        {
            let supplied = |arg: &Arg| {
                here.arguments.iter().any(|input| input.depth == depth && arg.get_id() == &input.id)
            };
            for arg in parent.get_arguments().filter(|arg| must_be_given(arg) && !supplied(arg)) {
                self.problems.push(format!(
                    "the tool `{name}` can never run: `{}` requires `{}`, which is hidden or excluded; give it a default or #[mcp(fixed = ...)]",
                    here.label(depth),
                    arg.get_id()
                ));
            }
        }

        let is_required = |input: &Input| input.required && here.enforces_required(input.depth);
        self.tools.push(Tool {
            description: command
                .get_long_about()
                .or(command.get_about())
                .map_or_else(|| format!("Runs `{label}`"), ToString::to_string),
            input_schema: Arc::new(tool::input_schema(&here.arguments, is_required)),
            data_schema: here.marks.output.map(|schema| schema()),
            marks: here.marks,
            arguments: here.arguments.clone(),
            variants: here.variants.clone(),
            name,
            path,
            label,
        });
    }
}

/// The strictest class on the path wins, and a group's say on how its commands run is handed down.
fn inherit(own: Marks, parent: Marks) -> Marks {
    let class = own.class.max(parent.class);
    Marks {
        class,
        read_only: own.read_only && class == Class::Expose,
        review: own.review || parent.review,
        in_process: own.in_process || parent.in_process,
        consequence: own.consequence.or(parent.consequence),
        timeout: own.timeout.or(parent.timeout),
        ..own
    }
}

/// Pairs each variant with clap's subcommand: by its exact name where that exists, and otherwise
/// by its letters alone, which are all that `rename_all` keeps.
fn claim<'a>(children: &[Child], unclaimed: &mut HashMap<&'a str, &'a Command>) -> Vec<Option<&'a Command>> {
    let letters = |name: &str| name.replace(['-', '_'], "").to_lowercase();
    let mut claimed = vec![None; children.len()];
    for (child, slot) in children.iter().zip(&mut claimed) {
        if let Spelling::Explicit(name) = child.variant.spelling {
            *slot = unclaimed.remove(name().as_str());
        }
    }
    let derived = |child: &Child| match child.variant.spelling {
        Spelling::Derived(usual) => Some(usual),
        _ => None,
    };
    for (child, slot) in children.iter().zip(&mut claimed) {
        *slot = slot.or_else(|| unclaimed.remove(derived(child)?));
    }
    // Last declared first, so that names with the same letters are popped in their variants' order.
    let mut leftovers: Vec<_> = unclaimed.values().copied().collect();
    leftovers.sort_by_key(|command| std::cmp::Reverse((command.get_display_order(), command.get_name())));
    let mut renamed: HashMap<String, Vec<&str>> = HashMap::new();
    for command in leftovers {
        renamed.entry(letters(command.get_name())).or_default().push(command.get_name());
    }
    for (child, slot) in children.iter().zip(&mut claimed) {
        *slot = slot.or_else(|| unclaimed.remove(renamed.get_mut(&letters(derived(child)?))?.pop()?));
    }
    claimed
}

/// Clients reject `oneOf`, so what excludes what is said in words, and clap enforces it.
fn describe_conflicts(inputs: &mut [(Input, &Arg)], command: &Command) {
    let offered: Vec<_> =
        inputs.iter().filter(|(input, _)| input.fixed.is_none()).map(|(_, arg)| *arg).collect();
    let mut pairs = HashSet::new();
    // clap panics when asked about a global argument that conflicts with a group.
    for arg in offered.iter().filter(|arg| !arg.is_global_set()) {
        let others =
            if arg.is_exclusive_set() { offered.clone() } else { command.get_arg_conflicts_with(arg) };
        pairs.extend(
            others.iter().flat_map(|other| [(arg.get_id(), other.get_id()), (other.get_id(), arg.get_id())]),
        );
    }
    for group in command.get_groups().filter(|group| !(*group).clone().is_multiple()) {
        pairs.extend(group.get_args().flat_map(|one| group.get_args().map(move |other| (one, other))));
    }
    for (input, arg) in inputs {
        let ids = || offered.iter().map(|other| other.get_id());
        for group in command
            .get_groups()
            .filter(|group| group.is_required_set() && group.get_args().any(|id| id == arg.get_id()))
        {
            let members = ids().filter(|id| group.get_args().any(|member| member == *id));
            input.note(&format!("One of {} is required.", text::list(members.map(clap::Id::as_str))));
        }
        let rivals = text::list(
            ids()
                .filter(|id| *id != arg.get_id() && pairs.contains(&(arg.get_id(), id)))
                .map(clap::Id::as_str),
        );
        if !rivals.is_empty() {
            // clap lets a conflict excuse a required argument.
            let words =
                if std::mem::take(&mut input.required) { "Required, except with" } else { "Not with" };
            input.note(&format!("{words} {rivals}."));
        }
    }
}

fn is_name(name: &str, punctuation: &str) -> bool {
    (1..=MAX_NAME).contains(&name.len())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}
