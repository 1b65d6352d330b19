//! Finds tools that can never run, by having clap parse their fixed arguments alone.

use clap::Command;
use clap::error::ErrorKind;

use super::argv::{self, Given, STYLES};
use super::input::{Input, Place, Source};
use super::invocation::check_deliverable;
use super::read_back::{arg_of, explain, missing, parse, usage};
use super::{Catalog, Problem, Tool, descend};
use crate::server::lock;
use crate::text;

impl Catalog {
    /// What keeps a server from offering `tool`.
    ///
    /// A tool with only its fields' `fixed` is not tried: the other tools serve well without it, and
    /// trying would run value parsers at each start.
    pub(crate) fn start_up_problems(&self, tool: &Tool) -> Vec<Problem> {
        let mut sources = tool.arguments.passed.iter().filter_map(|input| Some(input.fixed.as_ref()?.1));
        let mut problems = tool.arguments.pin_problems.clone();
        if sources.any(|source| source != Source::Field) {
            problems.extend(self.probe(tool));
        }
        problems
    }

    pub(crate) fn probe(&self, tool: &Tool) -> Option<Problem> {
        let mut parser = lock(&self.parser);
        try_fixed(&mut parser, tool).or_else(|| unsatisfiable_group(&parser, tool))
    }
}

fn try_fixed(parser: &mut Command, tool: &Tool) -> Option<Problem> {
    let refused = |source| Some(Problem::FixedRefused { tool: tool.name.clone(), source });
    let fixed: Vec<_> = (tool.arguments.passed.iter())
        .filter(|input| !follows_an_input(input, tool))
        .filter_map(|input| Some(Given::new(input, input.fixed_value()?)))
        .collect();
    if fixed.is_empty() {
        return None;
    }
    if let Err(source) = fixed.iter().try_for_each(check_deliverable) {
        return refused(source);
    }
    let mut errors = |given: &[Given<'_>]| {
        let lines = STYLES.into_iter().filter_map(|style| argv::write(&tool.path, given, style));
        lines.map(|words| parse(parser, &words).err()).collect::<Option<Vec<_>>>().unwrap_or_default()
    };
    // What fails with no arguments too is the lack of inputs, not the fixed values.
    let (with_fixed, with_none) = (errors(&fixed), errors(&[]));
    let lacks_inputs = |error: &&clap::Error| {
        use ErrorKind::{
            DisplayHelpOnMissingArgumentOrSubcommand, MissingRequiredArgument, MissingSubcommand,
        };
        matches!(
            error.kind(),
            MissingRequiredArgument | MissingSubcommand | DisplayHelpOnMissingArgumentOrSubcommand
        ) || with_none.first().is_some_and(|anyway| anyway.to_string() == error.to_string())
    };
    let Some(error) = with_fixed.iter().find(lacks_inputs) else {
        return refused(explain(with_fixed.into_iter().next()?, tool));
    };
    let (now, anyway) = (missing(error), with_none.first().map(missing).unwrap_or_default());
    let needed = tool.arguments.left_out.iter().find(|left_out| {
        let arg = arg_of(parser, tool, left_out);
        arg.get_env().is_none() && now.contains(&&*usage(arg)) && !anyway.contains(&&*usage(arg))
    });
    Some(Problem::FixedNeedsLeftOut { tool: tool.name.clone(), id: needed?.id.clone() })
}

/// Without the input before it, a fixed positional argument would be read in that one's place.
fn follows_an_input(fixed: &Input, tool: &Tool) -> bool {
    let position = |input: &Input| match input.place {
        Place::Positional { index, .. } if input.depth == fixed.depth => Some(index),
        _ => None,
    };
    position(fixed).is_some_and(|own| tool.inputs().filter_map(position).any(|index| index < own))
}

fn unsatisfiable_group(root: &Command, tool: &Tool) -> Option<Problem> {
    let is_out_of_reach = |id: &clap::Id| {
        let mut left_out = tool.arguments.left_out.iter();
        left_out.any(|left_out| *id == left_out.id && arg_of(root, tool, left_out).get_env().is_none())
    };
    let mut groups = descend(root, &tool.path).get_groups().filter(|group| group.is_required_set());
    let group =
        groups.find(|group| group.get_args().next().is_some() && group.get_args().all(is_out_of_reach))?;
    let ids = text::list(group.get_args().map(clap::Id::as_str));
    Some(Problem::RequiredGroupLeftOut { tool: tool.name.clone(), ids })
}
