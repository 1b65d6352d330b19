//! A command line that clap has been seen to read as exactly the call that was made.

use std::ffi::OsStr;
use std::sync::PoisonError;

use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::parser::ValueSource;
use clap::{ArgMatches, Command};
use serde_json::{Map, Value};

use super::argv::{self, Given, Style, Word};
use super::input::{Form, Place};
use super::{Catalog, Tool};
use crate::redact::{REDACTED, Redactor};
use crate::text;

const MAX_CLAP_ERROR: usize = 1000;

/// From the most to the least natural to read. The first that clap reads back is used.
const STYLES: [Style; 4] = [
    Style { escape: false, pack_lists: false },
    Style { escape: true, pack_lists: false },
    Style { escape: false, pack_lists: true },
    Style { escape: true, pack_lists: true },
];

pub(crate) struct Invocation {
    words: Vec<Word>,
    pub(crate) matches: ArgMatches,
}

impl Invocation {
    /// What follows the program's name.
    pub(crate) fn argv(&self) -> impl Iterator<Item = &str> {
        self.words.iter().map(|word| word.text.as_str())
    }

    /// The exact command line, but for its secrets.
    pub(crate) fn shown(&self, program: &str, redactor: &Redactor) -> String {
        show(program, self.words.iter(), redactor)
    }

    /// The command line for a person to type, who should meet the CLI's own prompts.
    pub(crate) fn for_a_terminal(&self, program: &str, redactor: &Redactor) -> String {
        show(program, self.words.iter().filter(|word| !word.fixed), redactor)
    }
}

fn show<'a>(program: &str, words: impl Iterator<Item = &'a Word>, redactor: &Redactor) -> String {
    words.fold(text::shell_word(program).into_owned(), |line, word| {
        let visible = match word.secret_from {
            Some(start) => format!("{}{REDACTED}", &word.text[..start]),
            None => redactor.text(&word.text).into_owned(),
        };
        line + " " + &text::shell_word(&visible)
    })
}

impl Catalog {
    /// Builds argv for arguments that [`Tool::check`] has passed, and has clap parse it.
    ///
    /// `bare_serves` says that the executable starts a server when it is given no arguments.
    pub(crate) fn invoke(
        &self,
        tool: &Tool,
        arguments: &Map<String, Value>,
        bare_serves: bool,
    ) -> Result<Invocation, String> {
        let given: Vec<_> = tool
            .arguments
            .iter()
            .filter_map(|input| {
                Some(Given::new(input, input.fixed.as_ref().or_else(|| arguments.get(&input.id))?))
            })
            .collect();
        given.iter().try_for_each(check_deliverable)?;

        let mut parser = self.parser.lock().unwrap_or_else(PoisonError::into_inner);
        let mut first_problem = None;
        for style in STYLES {
            let Some(words) = argv::write(&tool.path, &given, style) else { continue };
            // The child would take these as a request for a server, before its own parser ran.
            if words.first().map_or(bare_serves, |first| first.text == "mcp") {
                continue;
            }
            match self.read_back(&mut parser, tool, &given, &words) {
                Ok(matches) => return Ok(Invocation { words, matches }),
                Err(problem) => first_problem = first_problem.or(Some(problem)),
            }
        }
        Err(first_problem.unwrap_or_else(|| {
            let positionals =
                given.iter().filter(|given| matches!(given.input.place, Place::Positional { .. }));
            undeliverable(&text::list(positionals.map(|given| given.input.id.as_str())))
        }))
    }

    fn read_back(
        &self,
        parser: &mut Command,
        tool: &Tool,
        given: &[Given<'_>],
        words: &[Word],
    ) -> Result<ArgMatches, String> {
        let argv = std::iter::once(self.program.as_str()).chain(words.iter().map(|word| word.text.as_str()));
        let root = parser.try_get_matches_from_mut(argv).map_err(|error| explain(error, tool))?;
        let other_command = || "a value would be read as another subcommand; send a different one".to_owned();

        let (mut command, mut matches) = (&*parser, &root);
        for depth in 0.. {
            compare(command, matches, depth, given)?;
            match (matches.subcommand(), tool.path.get(depth)) {
                (None, None) => break,
                (Some((parsed, below)), Some(expected)) if parsed == expected => {
                    command = command.find_subcommand(expected).ok_or_else(other_command)?;
                    matches = below;
                }
                _ => return Err(other_command()),
            }
        }
        let variants = (self.definition.trace)(&root).map_err(|error| explain(error, tool))?;
        if variants == tool.variants { Ok(root) } else { Err(other_command()) }
    }
}

fn check_deliverable(given: &Given<'_>) -> Result<(), String> {
    let id = &given.input.id;
    if given.texts.iter().any(|text| text.contains('\0')) {
        return Err(format!("`{id}` holds a NUL character, which no command line can carry"));
    }
    match given.input.delimiter {
        Some(delimiter) if given.texts.iter().any(|text| text.contains(delimiter)) => {
            Err(format!("`{id}` would be split at {delimiter:?}; send the parts as separate items"))
        }
        _ => Ok(()),
    }
}

/// Checks that each argument of one command holds what was sent, and that no other was set.
fn compare(command: &Command, matches: &ArgMatches, depth: usize, given: &[Given<'_>]) -> Result<(), String> {
    let mut stray = false;
    for id in command.get_arguments().map(|arg| arg.get_id().as_str()) {
        let was_typed = matches.value_source(id) == Some(ValueSource::CommandLine);
        let sent = given
            .iter()
            .find(|given| given.input.id == id && (given.input.depth == depth || given.input.global));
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

fn undeliverable(what: &str) -> String {
    format!(
        "{what} would not reach the command as sent. That happens when an earlier positional input is left out, \
         another input or a default overrides it, or a value looks like a flag or subcommand where the CLI cannot escape it"
    )
}

/// clap's own words, about inputs instead of flags, and without advice meant for a terminal.
fn explain(mut error: clap::Error, tool: &Tool) -> String {
    if matches!(error.kind(), ErrorKind::DisplayHelp | ErrorKind::DisplayVersion) {
        return undeliverable("a value");
    }
    if error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand {
        return "the command needs at least one input".to_owned();
    }
    let rename = |usage: &String| {
        tool.inputs().find(|input| input.usage == *usage).map_or(usage, |input| &input.id).clone()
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
        && tool.inputs().any(|input| input.secret && input.id == *id)
    {
        return format!("invalid value for '{id}'");
    }
    for kind in [ContextKind::Usage, ContextKind::Suggested, ContextKind::SuggestedArg] {
        error.remove(kind);
    }
    let rendered = error.render().to_string();
    let message =
        rendered.rsplit_once("\n\nFor more information").map_or(rendered.as_str(), |(message, _)| message);
    text::abridge(message.trim().trim_start_matches("error: "), MAX_CLAP_ERROR).into_owned()
}
