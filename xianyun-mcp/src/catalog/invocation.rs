//! A command line that clap has been seen to read as exactly the call that was made.

use std::path::Path;
use std::sync::Arc;

use clap::ArgMatches;
use serde_json::{Map, Value};

use super::argv::{self, Given, STYLES, Word};
use super::input::{Place, Source};
use super::read_back::undeliverable;
use super::{BadInput, Catalog, STDIN, Tool};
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
}

impl Invocation {
    /// What follows the program's name.
    pub(crate) fn argv(&self) -> impl Iterator<Item = &str> {
        self.words.iter().map(|word| word.text.as_str())
    }

    /// The exact command line, but for its secrets.
    pub(crate) fn shown(&self, program: &Program, redactor: &Redactor) -> String {
        show(program, self.words.iter(), redactor)
    }

    /// The command line for a person to type, who should meet the CLI's own prompts. What a command's
    /// marks or an operator fixed stays, since it may be all that sets this tool apart from a worse one.
    pub(crate) fn for_a_terminal(&self, program: &Program, redactor: &Redactor) -> String {
        let command =
            show(program, self.words.iter().filter(|word| word.fixed != Some(Source::Field)), redactor);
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
}

fn show<'a>(program: &Program, words: impl Iterator<Item = &'a Word>, redactor: &Redactor) -> String {
    words.fold(program.typed.clone(), |line, word| {
        let visible = match word.secret_from {
            Some(start) => format!("{}{REDACTED}", &word.text[..start]),
            None => redactor.text(&word.text).into_owned(),
        };
        line + " " + &text::shell_word(&visible)
    })
}

impl Catalog {
    /// Builds argv for arguments that [`Tool::check`] has passed, and has clap parse it.
    pub(crate) fn invoke(&self, tool: &Tool, arguments: &Map<String, Value>) -> Result<Invocation, BadInput> {
        let given: Vec<_> = (tool.arguments.passed.iter())
            .filter_map(|input| {
                Some(Given::new(input, input.fixed_value().or_else(|| arguments.get(&input.id))?))
            })
            .collect();
        given.iter().try_for_each(check_deliverable)?;
        let (words, matches) = self.write(tool, &given)?;
        let stdin = arguments.get(STDIN).filter(|_| tool.marks.stdin).and_then(Value::as_str);
        let invocation = Invocation { words, stdin: stdin.map(Arc::from), matches };
        if !tool.marks.in_process {
            invocation.check_length()?;
            invocation.check_argument_files(&self.program)?;
        }
        Ok(invocation)
    }

    fn write(&self, tool: &Tool, given: &[Given<'_>]) -> Result<(Vec<Word>, ArgMatches), BadInput> {
        let mut parser = lock(&self.parser);
        let mut first_problem = None;
        for words in STYLES.into_iter().filter_map(|style| argv::write(&tool.path, given, style)) {
            if self.program.would_serve(words.iter().map(|word| word.text.as_str())) {
                continue;
            }
            match self.read_back(&mut parser, tool, given, &words) {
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
