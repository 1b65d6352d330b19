//! Has clap parse a command line, and checks that it holds exactly the call that was made.

use std::ffi::OsStr;
use std::sync::Mutex;

use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Command};

use super::argv::{self, Given, STYLES, Word};
use super::input::Form;
use super::tool::{Absence, LeftOut};
use super::{BadInput, Catalog, Tool, descend};
use crate::server::lock;
use crate::text;

const MAX_CLAP_ERROR: usize = 1000;

impl Catalog {
    pub(super) fn read_back(
        &self,
        parser: &mut Command,
        tool: &Tool,
        given: &[Given<'_>],
        words: &[Word],
    ) -> Result<ArgMatches, BadInput> {
        let (root, is_complete) = match parse(parser, words) {
            Ok(root) => (root, true),
            Err(error) if only_the_child_can_tell(&error, parser, tool) => {
                (self.parse_leniently(words).map_err(|error| explain(error, tool))?, false)
            }
            Err(error) => return Err(explain(error, tool)),
        };

        let external = given.iter().find(|given| given.input.is_external());
        let external = external.map_or(&[][..], |given| &given.texts);
        let (mut command, mut matches) = (&*parser, &root);
        for depth in 0.. {
            compare(command, matches, depth, given)?;
            match (matches.subcommand(), tool.path.get(depth), external) {
                (Some((parsed, below)), Some(expected), _) if parsed == expected => {
                    command = command.find_subcommand(expected).ok_or(BadInput::OtherCommand)?;
                    matches = below;
                }
                (None, None, []) => break,
                // A CLI may well hand an external subcommand with a built-in's name to that built-in.
                (Some((parsed, below)), None, [program, rest @ ..])
                    if parsed == program
                        && command.find_subcommand(program).is_none()
                        && raw_values(below, "").eq(rest.iter().map(OsStr::new)) =>
                {
                    break;
                }
                _ => return Err(BadInput::OtherCommand),
            }
        }
        self.check_left_out(parser, tool, given, &root)?;

        let expected = if external.is_empty() { &tool.variants_without_external } else { &tool.variants };
        match (self.definition.trace)(&root) {
            Ok(variants) if variants == *expected => Ok(root),
            Ok(_) => Err(BadInput::OtherCommand),
            Err(error) if !is_complete && error.kind() == ErrorKind::MissingRequiredArgument => Ok(root),
            Err(error) => Err(explain(error, tool)),
        }
    }

    fn parse_leniently(&self, words: &[Word]) -> Result<ArgMatches, clap::Error> {
        let parser =
            self.lenient_parser.get_or_init(|| Mutex::new((self.definition.command)().ignore_errors(true)));
        parse(&mut lock(parser), words)
    }

    /// `default_value_if` lets an input give a value to an argument that nobody typed.
    fn check_left_out(
        &self,
        parser: &Command,
        tool: &Tool,
        given: &[Given<'_>],
        root: &ArgMatches,
    ) -> Result<(), BadInput> {
        let mut without_inputs = None;
        for left_out in tool.arguments.left_out.iter().filter(|left_out| left_out.why != Absence::Hidden) {
            let LeftOut { id, depth, .. } = left_out;
            let Some(matches) = below(root, *depth) else { continue };
            let defaults = arg_of(parser, tool, left_out).get_default_values();
            if raw_values(matches, id).eq(defaults.iter().map(AsRef::<OsStr>::as_ref))
                || matches.value_source(id) == Some(ValueSource::EnvVariable)
            {
                continue;
            }
            // A fixed argument may have that effect, which is then the author's choice.
            let baseline = without_inputs.get_or_insert_with(|| {
                let fixed = given.iter().filter(|given| given.input.fixed.is_some());
                let fixed: Vec<_> = fixed.map(|given| Given::new(given.input, given.value)).collect();
                let words = STYLES.into_iter().find_map(|style| argv::write(&tool.path, &fixed, style))?;
                self.parse_leniently(&words).ok()
            });
            let baseline = baseline.as_ref().and_then(|root| below(root, *depth));
            if !baseline.is_some_and(|baseline| raw_values(baseline, id).eq(raw_values(matches, id))) {
                return Err(BadInput::ChangesLeftOut { id: id.clone() });
            }
        }
        Ok(())
    }
}

pub(super) fn parse(parser: &mut Command, words: &[Word]) -> Result<ArgMatches, clap::Error> {
    let program = parser.get_name().to_owned();
    parser.try_get_matches_from_mut(
        std::iter::once(program.as_str()).chain(words.iter().map(|word| word.text.as_str())),
    )
}

pub(super) fn below(root: &ArgMatches, depth: usize) -> Option<&ArgMatches> {
    (0..depth).try_fold(root, |matches, _| Some(matches.subcommand()?.1))
}

pub(super) fn raw_values<'a>(matches: &'a ArgMatches, id: &str) -> impl Iterator<Item = &'a OsStr> + use<'a> {
    matches.try_get_raw(id).ok().flatten().into_iter().flatten()
}

pub(super) fn arg_of<'a>(root: &'a Command, tool: &Tool, left_out: &LeftOut) -> &'a Arg {
    let mut arguments = descend(root, &tool.path[..left_out.depth]).get_arguments();
    arguments.find(|arg| arg.get_id() == &left_out.id).expect("the walk found it there")
}

/// The arguments that `error` says are missing, each as [`usage`] gives it.
pub(super) fn missing(error: &clap::Error) -> Vec<&str> {
    match (error.kind(), error.get(ContextKind::InvalidArg)) {
        (ErrorKind::MissingRequiredArgument, Some(ContextValue::Strings(usages))) => {
            usages.iter().map(|usage| unbracketed(usage)).collect()
        }
        _ => Vec::new(),
    }
}

pub(super) fn usage(arg: &Arg) -> String {
    unbracketed(&arg.to_string()).to_owned()
}

/// clap brackets a positional argument one way when it is optional, and another when it is missing.
fn unbracketed(usage: &str) -> &str {
    usage.trim_matches(['<', '>', '[', ']', '.'])
}

/// Whether all that is missing are variables, which a child may yet load from a file such as `.env`.
fn only_the_child_can_tell(error: &clap::Error, root: &Command, tool: &Tool) -> bool {
    let has_a_variable = |missing: &&str| {
        let mut left_out = tool.arguments.left_out.iter().map(|left_out| arg_of(root, tool, left_out));
        left_out.any(|arg| arg.get_env().is_some() && usage(arg) == *missing)
    };
    let missing = missing(error);
    !tool.marks.in_process && !tool.marks.review && !missing.is_empty() && missing.iter().all(has_a_variable)
}

/// Checks that each argument of one command holds what was sent, and that no other was set.
fn compare(
    command: &Command,
    matches: &ArgMatches,
    depth: usize,
    given: &[Given<'_>],
) -> Result<(), BadInput> {
    let mut stray = false;
    for id in command.get_arguments().map(|arg| arg.get_id().as_str()) {
        let was_typed = matches.value_source(id) == Some(ValueSource::CommandLine);
        let sent = given.iter().find(|given| {
            given.input.id == id
                && !given.input.is_external()
                && (given.input.depth == depth || given.input.shared)
        });
        let Some(Given { input, value, texts }) = sent else {
            stray |= was_typed;
            continue;
        };
        let arrived = match input.form {
            Form::Flag(when_present) => match matches.try_get_one::<bool>(id) {
                Ok(Some(parsed)) => **value == *parsed,
                _ => was_typed == (**value == when_present),
            },
            Form::Count => matches.try_get_one::<u8>(id).ok().flatten().is_none_or(|count| **value == *count),
            // A bare flag stands for its `default_missing_value`, if it has one.
            Form::Many { .. } if texts.is_empty() && was_typed => true,
            Form::One { .. } | Form::Many { .. } => {
                // A default that happens to be equal must not hide that another argument took the value.
                (was_typed || texts.is_empty())
                    && matches.get_raw(id).into_iter().flatten().eq(texts.iter().map(OsStr::new))
            }
        };
        if !arrived {
            return Err(undeliverable(&format!("`{id}`")));
        }
    }
    if stray { Err(undeliverable("a value")) } else { Ok(()) }
}

pub(super) fn undeliverable(what: &str) -> BadInput {
    BadInput::Undeliverable { what: what.to_owned() }
}

/// clap's own words, about inputs instead of flags, and without advice meant for a terminal.
pub(super) fn explain(mut error: clap::Error, tool: &Tool) -> BadInput {
    if matches!(error.kind(), ErrorKind::DisplayHelp | ErrorKind::DisplayVersion) {
        return undeliverable("a value");
    }
    if error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand {
        return BadInput::NeedsAnInput;
    }
    let passed = || tool.arguments.passed.iter();
    let id_of = |usage: &str| {
        passed().find(|input| unbracketed(&input.usage) == unbracketed(usage)).map(|input| &*input.id)
    };
    let rename = |usage: &String| match (id_of(usage), usage.starts_with('<') && usage.contains('|')) {
        (Some(id), _) => id.to_owned(),
        // A group, as `<FILE|--url <URL>>`.
        (None, true) => format!("one of {}", text::list(usage.split('|').filter_map(id_of))),
        (None, false) => usage.clone(),
    };
    for kind in [ContextKind::InvalidArg, ContextKind::PriorArg] {
        let renamed = match error.get(kind) {
            Some(ContextValue::String(usage)) => ContextValue::String(rename(usage)),
            Some(ContextValue::Strings(usages)) => ContextValue::Strings(usages.iter().map(rename).collect()),
            _ => continue,
        };
        error.insert(kind, renamed);
    }
    // The reason that a parser gives may quote any part of the value.
    if let Some(ContextValue::String(id)) = error.get(ContextKind::InvalidArg)
        && error.get(ContextKind::InvalidValue).is_some()
        && passed().any(|input| input.secret && input.id == *id)
    {
        return BadInput::InvalidSecret { id: id.clone() };
    }
    for kind in [ContextKind::Usage, ContextKind::Suggested, ContextKind::SuggestedArg] {
        error.remove(kind);
    }
    let rendered = error.render().to_string();
    let message =
        rendered.rsplit_once("\n\nFor more information").map_or(rendered.as_str(), |(message, _)| message);
    BadInput::Rejected(
        text::abridge(message.trim().trim_start_matches("error: "), MAX_CLAP_ERROR).into_owned(),
    )
}
