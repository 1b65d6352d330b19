//! Writes checked arguments as a command line.
//!
//! Nothing here is trusted: [`super::read_back`] has clap parse the result and compares.

use serde_json::Value;

use super::input::{Form, Input, Place, Source};

/// An argument of this call, with its value as clap should come to hold it.
pub(super) struct Given<'a> {
    pub(super) input: &'a Input,
    pub(super) value: &'a Value,
    pub(super) texts: Vec<String>,
}

impl<'a> Given<'a> {
    pub(super) fn new(input: &'a Input, value: &'a Value) -> Self {
        let text = |value: &Value, json: bool| match value {
            Value::String(text) if !json => text.clone(),
            other => other.to_string(),
        };
        let texts = match (input.form, value) {
            (Form::Many { json, .. }, Value::Array(items)) => {
                items.iter().map(|item| text(item, json)).collect()
            }
            (Form::One { json }, _) => vec![text(value, json)],
            _ => Vec::new(),
        };
        Self { input, value, texts }
    }
}

#[derive(Default)]
pub(super) struct Word {
    pub(super) text: String,
    /// Who fixed the argument that it comes from.
    pub(super) fixed: Option<Source>,
    /// Where a secret starts in `text`.
    pub(super) secret_from: Option<usize>,
    /// Where a [private](Input::is_private) value starts in `text`.
    pub(super) private_from: Option<usize>,
    /// Where the part of `text` starts that the audit log leaves out.
    pub(super) unlogged_from: Option<usize>,
}

impl Word {
    /// Whether all that it does is to keep the CLI from asking. Any other switch may change what runs.
    pub(super) fn skips_the_prompt(&self) -> bool {
        self.fixed == Some(Source::Field)
            && ["--yes", "-y", "--assume-yes", "--no-confirm"].contains(&&*self.text)
    }
}

/// From the most to the least natural to read. The first that clap reads back is used.
pub(super) const STYLES: [Style; 4] = [
    Style { escape: false, pack_lists: false },
    Style { escape: true, pack_lists: false },
    Style { escape: false, pack_lists: true },
    Style { escape: true, pack_lists: true },
];

/// One way to write a call. clap has too many interacting options for one way to suit every CLI.
#[derive(Clone, Copy)]
pub(super) struct Style {
    /// Put `--` before the command's positional arguments.
    escape: bool,
    /// Write `--flag=a,b` where the flag has a delimiter.
    pack_lists: bool,
}

/// `None` where this style would let a value be read as a flag, even for a moment.
pub(super) fn write(path: &[String], given: &[Given<'_>], style: Style) -> Option<Vec<Word>> {
    let mut line = Line { words: Vec::new(), style };
    for depth in 0..=path.len() {
        let innermost = depth == path.len();
        // After the last subcommand a global option cannot conflict with one.
        let is_here = |given: &&Given<'_>| match given.input.place {
            Place::Named(_) if given.input.global => innermost,
            _ => given.input.depth == depth,
        };
        line.level(given.iter().filter(is_here), innermost)?;
        if let Some(subcommand) = path.get(depth) {
            line.plain(subcommand);
        }
    }
    Some(line.words)
}

struct Line {
    words: Vec<Word>,
    style: Style,
}

impl Line {
    fn level<'a>(&mut self, given: impl Iterator<Item = &'a Given<'a>>, innermost: bool) -> Option<()> {
        let (mut options, mut positionals, mut external) = (Vec::new(), Vec::new(), None);
        for given in given {
            match &given.input.place {
                Place::Named(flag) => options.push((flag, given)),
                Place::Positional { index, last, takes_dashes } => {
                    positionals.push((*index, *last, *takes_dashes, given))
                }
                Place::External => external = Some(given),
            }
        }
        // Lists first: the next flag ends one that would otherwise swallow what follows.
        options.sort_by_key(|(_, given)| !matches!(given.input.form, Form::Many { .. }));
        for (flag, given) in options {
            self.option(flag, given);
        }

        positionals.sort_by_key(|(index, ..)| *index);
        let mut escaped = innermost && self.style.escape;
        if escaped {
            self.plain("--");
        }
        for (_, last, takes_dashes, given) in positionals {
            if last && !escaped && !given.texts.is_empty() {
                self.plain("--");
                escaped = true;
            }
            for text in &given.texts {
                if !escaped && !takes_dashes && text.starts_with('-') && text != "-" {
                    return None;
                }
                self.value(given.input, "", text);
            }
            if !given.texts.is_empty() {
                self.terminate(given.input);
            }
        }
        if let Some(Given { input, texts, .. }) = external {
            if !escaped && texts.first().is_some_and(|program| program.starts_with('-')) {
                return None;
            }
            texts.iter().for_each(|text| self.value(input, "", text));
        }
        Some(())
    }

    fn option(&mut self, flag: &str, given: &Given<'_>) {
        let Given { input, value, texts } = given;
        let attached = format!("{flag}=");
        match (input.form, input.delimiter) {
            (Form::Flag(when_present), _) if **value == when_present => self.flag(input, flag),
            (Form::Flag(_), _) => {}
            (Form::Count, _) => (0..value.as_u64().unwrap_or_default()).for_each(|_| self.flag(input, flag)),
            (Form::One { .. }, _) => self.value(input, &attached, &texts[0]),
            (Form::Many { bare: true, .. }, _) if texts.is_empty() => self.flag(input, flag),
            (Form::Many { .. }, _) if texts.is_empty() => {}
            (Form::Many { .. }, Some(delimiter)) if self.style.pack_lists => {
                self.value(input, &attached, &texts.join(delimiter.encode_utf8(&mut [0; 4])));
            }
            (Form::Many { per_use, .. }, _) => {
                for group in texts.chunks(per_use.unwrap_or(usize::MAX)) {
                    if let [only] = group {
                        self.value(input, &attached, only);
                    } else {
                        self.flag(input, flag);
                        group.iter().for_each(|text| self.value(input, "", text));
                        self.terminate(input);
                    }
                }
            }
        }
    }

    fn terminate(&mut self, input: &Input) {
        if let Some(terminator) = &input.terminator {
            self.flag(input, terminator);
        }
    }

    fn plain(&mut self, text: &str) {
        self.words.push(Word { text: text.to_owned(), ..Word::default() });
    }

    fn flag(&mut self, input: &Input, flag: &str) {
        self.words.push(Word {
            text: flag.to_owned(),
            fixed: input.fixed.as_ref().map(|(_, source)| *source),
            ..Word::default()
        });
    }

    fn value(&mut self, input: &Input, prefix: &str, text: &str) {
        self.words.push(Word {
            text: format!("{prefix}{text}"),
            fixed: input.fixed.as_ref().map(|(_, source)| *source),
            secret_from: input.secret.then_some(prefix.len()),
            private_from: input.is_private.then_some(prefix.len()),
            unlogged_from: input.unlogged_from(text).map(|start| prefix.len() + start),
        });
    }
}
