//! A command line that clap has been seen to read as exactly the call that was made.

use std::path::Path;
use std::sync::Arc;

use clap::builder::PossibleValue;
use clap::{ArgMatches, Command};
use serde_json::{Map, Value};

use super::argv::{self, Given, STYLES, Word};
use super::input::Place;
use super::read_back::undeliverable;
use super::{BadInput, Catalog, STDIN, Tool, descend};
use crate::program::{ArgumentFiles, Program};
use crate::redact::{REDACTED, Redactor};
use crate::server::lock;
use crate::text;

/// What Linux lets a program be started with: in one word, and by default in all.
const MAX_WORD_BYTES: usize = (128 << 10) - 1;
const MAX_LINE_BYTES: usize = 2 << 20;

pub(crate) struct Invocation {
    words: Vec<Word>,
    pub(crate) stdin: Option<Arc<str>>,
    pub(crate) matches: ArgMatches,
    /// Whether [`Catalog::settle`] has written in its defaults, and filled the next two.
    pub(super) is_settled: bool,
    /// The variables that give arguments their values, where those are not among the words.
    pub(crate) variables: Vec<Variable>,
    /// The ids and values of the defaults that clap would read otherwise if they were typed.
    pub(crate) unwritten: Vec<(String, String)>,
}

#[derive(serde::Serialize)]
pub(crate) struct Variable {
    pub(crate) name: String,
    pub(crate) value: String,
    pub(super) is_private: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Reader {
    Person,
    Agent,
    Log,
}

impl Invocation {
    /// What follows the program's name.
    pub(crate) fn argv(&self) -> impl Iterator<Item = &str> {
        self.words.iter().map(|word| word.text.as_str())
    }

    /// The exact command line, but for its secrets.
    pub(crate) fn for_the_question(&self, program: &Program, redactor: &Redactor) -> String {
        self.show(program, self.words.iter(), redactor, Reader::Person)
    }

    pub(crate) fn for_the_log(&self, program: &Program, redactor: &Redactor) -> String {
        self.show(program, self.words.iter(), redactor, Reader::Log)
    }

    /// The command line that an agent gives a person to type, who should meet the CLI's own prompt.
    pub(crate) fn for_a_terminal(&self, program: &Program, redactor: &Redactor) -> String {
        let words = self.words.iter().filter(|word| !word.skips_the_prompt());
        let command = self.show(program, words, redactor, Reader::Agent);
        match &self.stdin {
            Some(stdin) => format!("printf %s {} | {command}", text::shell_word(&redactor.text(stdin))),
            None => command,
        }
    }

    /// Refuses a word that the child might replace with a file's content, which clap would then read unchecked.
    pub(crate) fn check_argument_files(&self, program: &Program) -> Result<(), BadInput> {
        let (prefix, always) = match program.argument_files {
            ArgumentFiles::None => return Ok(()),
            ArgumentFiles::Unlikely => ('@', false),
            ArgumentFiles::Expanded(prefix) => (prefix, true),
        };
        let sent = self.words.iter().filter(|word| word.fixed.is_none());
        let mut files =
            sent.filter_map(|word| word.text.strip_prefix(prefix)).filter(|file| !file.is_empty());
        match files.any(|file| always || Path::new(file).metadata().is_ok_and(|found| !found.is_dir())) {
            true => Err(BadInput::ArgumentFile(prefix)),
            false => Ok(()),
        }
    }

    /// Asked first, so that a call which cannot start is neither put to a person nor recorded whole.
    fn check_length(&self) -> Result<(), BadInput> {
        let total: usize = self.argv().map(|word| word.len() + 1 + size_of::<usize>()).sum();
        let is_word_too_long =
            cfg!(target_os = "linux") && self.argv().any(|word| word.len() > MAX_WORD_BYTES);
        if total > MAX_LINE_BYTES || is_word_too_long { Err(BadInput::TooLong) } else { Ok(()) }
    }

    fn show<'a>(
        &self,
        program: &Program,
        words: impl Iterator<Item = &'a Word>,
        redactor: &Redactor,
        reader: Reader,
    ) -> String {
        let variables = self.variables.iter().map(|Variable { name, value, is_private }| {
            let value = if *is_private && reader != Reader::Person { REDACTED } else { value };
            format!("{}={} ", text::escape(name), text::shell_word(value))
        });
        words.fold(variables.collect::<String>() + &program.typed, |line, word| {
            let private_from = word.private_from.filter(|_| reader != Reader::Person);
            let unlogged_from = word.unlogged_from.filter(|_| reader == Reader::Log);
            let visible = match word.secret_from.or(private_from).or(unlogged_from) {
                Some(start) => format!("{}{REDACTED}", redactor.text(&word.text[..start])),
                None => redactor.text(&word.text).into_owned(),
            };
            line + " " + &text::shell_word(&visible)
        })
    }
}

impl Catalog {
    /// Builds argv for arguments that [`Tool::check`] has passed, and has clap parse it.
    pub(crate) fn invoke(&self, tool: &Tool, arguments: &Map<String, Value>) -> Result<Invocation, BadInput> {
        let given = given(tool, arguments);
        given.iter().try_for_each(check_deliverable)?;
        let mut parser = lock(&self.parser);
        given.iter().try_for_each(|given| check_offered(&parser, tool, given))?;
        let stdin = arguments.get(STDIN).filter(|_| tool.marks.stdin).and_then(Value::as_str);
        self.invocation(&mut parser, tool, &given, stdin.map(Arc::from))
    }

    pub(super) fn invocation(
        &self,
        parser: &mut Command,
        tool: &Tool,
        given: &[Given<'_>],
        stdin: Option<Arc<str>>,
    ) -> Result<Invocation, BadInput> {
        let (words, matches) = self.write(parser, tool, given)?;
        let (variables, unwritten) = (Vec::new(), Vec::new());
        let invocation = Invocation { words, stdin, matches, is_settled: false, variables, unwritten };
        if !tool.marks.in_process {
            invocation.check_length()?;
            invocation.check_argument_files(&self.program)?;
        }
        Ok(invocation)
    }

    fn write(
        &self,
        parser: &mut Command,
        tool: &Tool,
        given: &[Given<'_>],
    ) -> Result<(Vec<Word>, ArgMatches), BadInput> {
        let mut first_problem = None;
        for words in STYLES.into_iter().filter_map(|style| argv::write(&tool.path, given, style)) {
            if self.program.would_serve(words.iter().map(|word| word.text.as_str())) {
                continue;
            }
            match self.read_back(parser, tool, given, &words) {
                Ok(matches) => return Ok((words, matches)),
                Err(problem) => first_problem = first_problem.or(Some(problem)),
            }
        }
        Err(first_problem.unwrap_or_else(|| {
            let positionals = given.iter().filter(|given| !matches!(given.input.place, Place::Named(_)));
            undeliverable(&text::list(positionals.map(|given| given.input.id.as_str())))
        }))
    }
}

/// The fixed arguments, and those that the call gives.
pub(super) fn given<'a>(tool: &'a Tool, arguments: &'a Map<String, Value>) -> Vec<Given<'a>> {
    let passed = tool.arguments.passed.iter();
    passed
        .filter_map(|input| {
            Some(Given::new(input, input.fixed_value().or_else(|| arguments.get(&input.id))?))
        })
        .collect()
}

/// clap takes a hidden possible value like any other, although no schema or review of the tools shows it.
fn check_offered(
    parser: &Command,
    tool: &Tool,
    Given { input, texts, .. }: &Given<'_>,
) -> Result<(), BadInput> {
    let mut arguments = descend(parser, &tool.path[..input.depth]).get_arguments();
    let Some(arg) =
        arguments.find(|arg| arg.get_id() == &input.id && input.fixed.is_none() && !input.is_external())
    else {
        return Ok(());
    };
    let (hidden, offered): (Vec<_>, Vec<_>) =
        arg.get_possible_values().into_iter().partition(PossibleValue::is_hide_set);
    // A parser of its own may take any letter case, whatever the argument says.
    let is_hidden = |text: &String| {
        hidden.iter().any(|value| value.matches(text, true))
            && !offered.iter().any(|value| value.matches(text, false))
    };
    if !texts.iter().any(is_hidden) {
        return Ok(());
    }
    let names: Value = offered.iter().map(PossibleValue::get_name).collect();
    Err(BadInput::OutOfRange { path: input.id.clone(), expected: format!("one of {names}") })
}

pub(super) fn check_deliverable(given: &Given<'_>) -> Result<(), BadInput> {
    let id = || given.input.id.clone();
    if given.texts.iter().any(|text| text.contains('\0')) {
        return Err(BadInput::Nul { id: id() });
    }
    match given.input.delimiter {
        Some(delimiter) if given.texts.iter().any(|text| text.contains(delimiter)) => {
            Err(BadInput::Delimiter { id: id(), delimiter })
        }
        _ => Ok(()),
    }
}
