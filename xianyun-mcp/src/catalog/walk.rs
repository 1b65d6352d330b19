//! Walks the derive's shapes and clap's commands side by side, collecting tools and mistakes.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use clap::Command;
use heck::{ToKebabCase, ToLowerCamelCase, ToShoutySnakeCase, ToSnakeCase, ToUpperCamelCase};

use super::arguments::{Declared, Rule, Selection};
use super::claim::claim;
use super::fields::Fields;
use super::input::{self, EXTERNAL, Input, Source};
use super::tool::{STDIN, Tool};
use super::{Pins, Problem, is_name};
use crate::program::Program;
use crate::shape::{Case, Class, Marks, Shape, Spelling, Variant};

#[derive(Default)]
pub(super) struct Found {
    pub(super) tools: Vec<Tool>,
    pub(super) excluded: Vec<Vec<String>>,
    pub(super) problems: Vec<Problem>,
}

struct Walk<'a> {
    pins: &'a Pins,
    rules: Vec<Rc<Rule>>,
    found: Found,
}

/// What a variant has from itself and from the types above it.
#[derive(Clone)]
struct Inherited {
    variants: Vec<usize>,
    marks: Marks,
    /// The marks of the variant above, which are all that bind a further tool's class.
    parent: Marks,
    rules: Vec<Rc<Rule>>,
    case: Option<Case>,
}

/// A command on the way down.
#[derive(Clone)]
pub(super) struct Position<'a> {
    program: &'a Program,
    /// From the root to this command.
    pub(super) commands: Vec<&'a Command>,
    pub(super) declared: Vec<Declared<'a>>,
    pub(super) optional_groups: Vec<clap::Id>,
    inherited: Inherited,
}

/// The fields and variants of one command, gathered through everything that it flattens.
#[derive(Default)]
struct Level {
    fields: Fields,
    children: Vec<(&'static Variant, Inherited)>,
    external: Option<(&'static Variant, Inherited)>,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Plain,
    Further,
    External { required: bool },
}

pub(super) fn walk(shape: &'static Shape, root: &Command, program: &Program, pins: &Pins) -> Found {
    let mut walk = Walk { pins, rules: Vec::new(), found: Found::default() };
    if shape.marks.is_none() && !root.has_subcommands() && !root.is_allow_external_subcommands_set() {
        walk.report(Problem::UnclassifiedRoot(shape.name));
    }
    if root.find_subcommand(shape.server_command()).is_some() {
        walk.report(Problem::ServerCommandTaken(shape.server_command()));
    }
    let (marks, case) = (Marks::EMPTY, shape.rename_all);
    let above = Inherited { variants: Vec::new(), marks, parent: marks, rules: Vec::new(), case };
    let inherited = walk.inherit(shape.marks.unwrap_or(marks), &above, shape.name);
    let position = Position {
        program,
        commands: vec![root],
        declared: Vec::new(),
        optional_groups: Vec::new(),
        inherited,
    };
    walk.visit(shape, position, shape.marks.is_some());
    for rule in std::mem::take(&mut walk.rules) {
        walk.found.problems.extend(rule.unknown_ids());
    }
    walk.found
}

impl<'a> Position<'a> {
    pub(super) fn command(&self) -> &'a Command {
        self.commands[self.depth()]
    }

    fn path(&self) -> Vec<String> {
        self.commands[1..].iter().map(|command| command.get_name().to_owned()).collect()
    }

    pub(super) fn label(&self, depth: usize) -> String {
        let names = self.commands[1..=depth].iter().map(|command| command.get_name());
        std::iter::once(self.program.typed.as_str()).chain(names).collect::<Vec<_>>().join(" ")
    }

    pub(super) fn depth(&self) -> usize {
        self.commands.len() - 1
    }

    /// Whether clap still demands the required arguments of the command at `depth`.
    pub(super) fn enforces_required(&self, depth: usize) -> bool {
        let command = self.commands[depth];
        depth == self.depth()
            || !(command.is_subcommand_negates_reqs_set() || command.is_args_conflicts_with_subcommands_set())
    }

    /// The path joined by `_`, without the word by which cargo finds a plugin.
    fn default_name(&self, suffix: Option<&str>, case: Option<Case>) -> String {
        let mut words: Vec<_> =
            self.commands[1..].iter().map(|command| command.get_name()).chain(suffix).collect();
        if words.len() > 1 && Some(words[0]) == self.program.plugin.as_deref() {
            words.remove(0);
        }
        let name = if words.is_empty() { self.command().get_name().to_owned() } else { words.join("_") };
        match case {
            None => name,
            Some(Case::Snake) => name.to_snake_case(),
            Some(Case::Kebab) => name.to_kebab_case(),
            Some(Case::Camel) => name.to_lower_camel_case(),
            Some(Case::Pascal) => name.to_upper_camel_case(),
            Some(Case::ScreamingSnake) => name.to_shouty_snake_case(),
        }
    }
}

impl<'a> Walk<'a> {
    /// The tools of one command often share a mistake, which is told once.
    fn report(&mut self, problem: Problem) {
        if !self.found.problems.contains(&problem) {
            self.found.problems.push(problem);
        }
    }

    fn visit(&mut self, shape: &'static Shape, mut here: Position<'a>, classified: bool) {
        let (command, marks) = (here.command(), here.inherited.marks);
        if marks.class == Class::Exclude {
            self.found.excluded.push(here.path());
            return;
        }
        let mut level = Level::default();
        self.gather(shape, here.inherited.clone(), &mut level);
        level.fields.declare(&mut here).into_iter().for_each(|problem| self.report(problem));

        let is_tool = classified && !command.is_subcommand_required_set();
        if classified && !is_tool {
            let label = here.label(here.depth());
            if level.children.is_empty() && level.external.is_none() {
                self.report(Problem::NoClassifiedSubcommand { label });
            } else if !marks.also.is_empty() || marks.stdin || marks.produces.is_some() {
                self.report(Problem::ToolOptionOnGroup { label });
            }
        }
        self.offer_all(&here, is_tool, level.external, shape.name);

        if command.is_args_conflicts_with_subcommands_set() {
            let depth = here.depth();
            here.declared.retain(|declared| declared.depth < depth || declared.arg.is_global_set());
        }
        let mut unclaimed: HashMap<_, _> =
            command.get_subcommands().map(|sub| (sub.get_name(), sub)).collect();
        let spellings: Vec<_> = level.children.iter().map(|(variant, _)| &variant.spelling).collect();
        let subcommands = claim(&spellings, &mut unclaimed);
        for ((variant, inherited), subcommand) in level.children.into_iter().zip(subcommands) {
            match subcommand {
                Some(subcommand) => {
                    let mut below = Position { inherited, ..here.clone() };
                    below.commands.push(subcommand);
                    self.visit(&variant.shape, below, true);
                }
                None if inherited.marks.class == Class::Exclude => {}
                None => self.report(Problem::NoSubcommand {
                    variant: variant.shape.name,
                    label: here.label(here.depth()),
                }),
            }
        }
        for name in command.get_subcommands().map(Command::get_name) {
            if unclaimed.contains_key(name) && name != "help" {
                self.found.excluded.push([here.path(), vec![name.to_owned()]].concat());
            }
        }
    }

    fn gather(&mut self, shape: &'static Shape, mut above: Inherited, level: &mut Level) {
        above.case = shape.rename_all.or(above.case);
        level.fields.add(shape, false, false);
        for nested in shape.nested {
            if nested.marks.is_some() {
                self.report(Problem::ClassBelowRoot { inner: nested.name, outer: shape.name });
            }
            if nested.command.is_some() {
                self.report(Problem::CommandBelowRoot(nested.name));
            }
            self.gather(nested, above.clone(), level);
        }
        for (index, variant) in shape.variants.iter().enumerate() {
            let mut inherited = self.inherit(variant.marks, &above, variant.shape.name);
            inherited.variants.push(index);
            match variant.spelling {
                Spelling::Flattened => self.gather(&variant.shape, inherited, level),
                Spelling::External => level.external = Some((variant, inherited)),
                _ => level.children.push((variant, inherited)),
            }
        }
    }

    /// The strictest class on the path wins, and a group's say on how its commands run is handed down.
    fn inherit(&mut self, own: Marks, above: &Inherited, owner: &'static str) -> Inherited {
        let parent = above.marks;
        let class = own.class.max(parent.class);
        let marks = Marks {
            class,
            read_only: own.read_only && class == Class::Expose,
            review: own.review || parent.review,
            in_process: own.in_process || parent.in_process,
            consequence: own.consequence.or(parent.consequence),
            timeout: own.timeout.or(parent.timeout),
            ..own
        };
        let mut inherited = Inherited { marks, parent, ..above.clone() };
        if let Some(rule) = Rule::new(own, owner).map(Rc::new) {
            self.rules.push(rule.clone());
            inherited.rules.push(rule);
        }
        inherited
    }

    /// A command's own tool, that of its external subcommand, and its further tools.
    fn offer_all(
        &mut self,
        here: &Position<'a>,
        is_tool: bool,
        external: Option<(&'static Variant, Inherited)>,
        owner: &'static str,
    ) {
        let own = &here.inherited;
        match external {
            // Both need approval, so one tool serves, and its list may be left out.
            Some((_, mut external))
                if is_tool && own.marks.class == Class::Gated && external.marks.name.is_none() =>
            {
                let (marks, command) = (&mut external.marks, own.marks);
                marks.name = command.name;
                marks.stdin |= command.stdin;
                marks.description = marks.description.or(command.description);
                if marks.output.is_none() && marks.produces.is_none() {
                    (marks.output, marks.produces) = (command.output, command.produces);
                }
                self.offer(here, &external, None, Kind::External { required: false });
            }
            external => {
                if is_tool {
                    self.offer(here, own, None, Kind::Plain);
                }
                if let Some((variant, external)) = external {
                    let suffix = (is_tool || here.depth() == 0).then(|| variant.shape.name.to_kebab_case());
                    self.offer(here, &external, suffix.as_deref(), Kind::External { required: true });
                }
            }
        }
        for further in own.marks.also.iter().filter(|_| is_tool) {
            let above = Inherited { marks: Marks { class: own.parent.class, ..own.marks }, ..own.clone() };
            let further = self.inherit(*further, &above, owner);
            self.offer(here, &further, None, Kind::Further);
        }
    }

    fn offer(&mut self, here: &Position<'a>, inherited: &Inherited, suffix: Option<&str>, kind: Kind) {
        let (command, label, marks) = (here.command(), here.label(here.depth()), inherited.marks);
        let name = marks.name.map_or_else(|| here.default_name(suffix, inherited.case), str::to_owned);
        if !is_name(&name, "_-") {
            self.report(Problem::BadToolName { tool: name.clone(), label: label.clone() });
        }

        let further = (kind == Kind::Further).then_some(marks);
        let selection = Selection { tool: &name, here, rules: &inherited.rules, further, pins: self.pins };
        let (mut arguments, problems) = selection.select();
        problems.into_iter().for_each(|problem| self.report(problem));
        let is_external = matches!(kind, Kind::External { .. });
        for (id, purpose, is_added) in
            [(STDIN, "standard input", marks.stdin), (EXTERNAL, "its external subcommand", is_external)]
        {
            if is_added && arguments.inputs().any(|input| input.id == id) {
                self.report(Problem::ReservedInputName { tool: name.clone(), id, purpose });
            }
        }
        if let Kind::External { required } = kind {
            arguments.passed.push(Input::external(here.depth(), required));
        }

        let long_about = command
            .get_long_about()
            .or(command.get_about())
            .map_or_else(|| format!("Runs `{label}`"), ToString::to_string);
        let mut description = match (marks.description, command.get_about()) {
            (Some(description), _) => description.to_owned(),
            (None, Some(about)) => about.to_string(),
            (None, None) => input::first_paragraph(&long_about).to_owned(),
        };
        // Without this a preview would be described as the command that it previews.
        if kind == Kind::Further && marks.description.is_none() {
            for input in arguments.passed.iter().filter(|input| !input.secret) {
                let is_own = marks.fixed.iter().any(|(id, _)| *id == input.id);
                if let (true, Some((value, Source::Command))) = (is_own, &input.fixed) {
                    description =
                        input::append(&description, &format!("Always with `{}` = {value}.", input.id));
                }
            }
        }
        self.found.tools.push(Tool {
            input_schema: Arc::new(arguments.schema(marks.stdin)),
            data_schema: marks.output.map(|schema| schema()),
            variants: inherited.variants.clone(),
            variants_without_external: here.inherited.variants.clone(),
            path: here.path(),
            optional_groups: here.optional_groups.clone(),
            is_further: kind == Kind::Further,
            is_external,
            name,
            label,
            description,
            long_about,
            marks,
            arguments,
        });
    }
}
