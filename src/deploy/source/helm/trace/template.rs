//! A template as lines of YAML with holes, and what fills each hole. It is never run.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use regex::Regex;

/// Stands for an action's output in a line's text.
pub const HOLE: char = '\0';
/// A step that a `range` takes.
pub const EACH: &str = "*";

/// What an action reads.
#[derive(Clone, Debug, PartialEq)]
pub enum Use {
    /// A path below `.Values`.
    Value(Vec<String>),
    /// A named template.
    Include(String),
    /// The chart's file of this name, or else any.
    Files(Option<String>),
}

#[derive(Clone, Debug)]
pub struct Line {
    /// Empty if it is not the project's.
    pub file: Arc<str>,
    pub number: u32,
    /// After any dashes. For a line that is all hole, only `indent` and `nindent` tell.
    pub indent: Option<usize>,
    pub begins_item: bool,
    pub text: String,
    pub uses: Vec<Use>,
}

impl Line {
    pub fn is_hole(&self) -> bool {
        !self.begins_item && self.text.chars().all(|c| c == HOLE)
    }

    /// Its key, and what follows that.
    pub fn entry(&self) -> Option<(&str, &str)> {
        let (key, value) = self.text.split_once(": ").or_else(|| Some((self.text.strip_suffix(':')?, "")))?;
        Some((unquoted(key), unquoted(value.split(" #").next()?)))
    }
}

pub fn unquoted(text: &str) -> &str {
    text.trim().trim_matches(['"', '\''])
}

/// Whether filling a pattern's holes could give a text.
pub fn fits(pattern: &str, text: &str) -> bool {
    let Some((start, rest)) = pattern.split_once(HOLE) else { return pattern == text };
    let (middle, end) = rest.rsplit_once(HOLE).unwrap_or(("", rest));
    let text = text.strip_prefix(start).and_then(|text| text.strip_suffix(end));
    text.and_then(|text| middle.split(HOLE).try_fold(text, |text, part| Some(text.split_once(part)?.1)))
        .is_some()
}

#[derive(Debug, Default)]
pub struct Template {
    pub lines: Vec<Line>,
    pub defines: HashMap<String, Vec<Line>>,
}

/// What an `end` closes.
struct Scope {
    /// What `.` stands for; nothing at the top.
    dot: Vec<Use>,
    define: Option<String>,
}

#[derive(Default)]
struct Reader {
    scopes: Vec<Scope>,
    variables: HashMap<String, Vec<Use>>,
}

static PARTS: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?s)\{\{-? ?/\*.*?\*/ ?-?\}\}|\{\{((?:"(?:[^"\\]|\\.)*"|.)*?)\}\}|\n|[^{\n]+|\{"#)
        .expect("it is valid")
});
static WORDS: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#""(?:[^"\\]|\\.)*"|:=|[$.A-Za-z0-9_]+"#).expect("it is valid"));

impl Template {
    pub fn read(file: &str, text: &str) -> Self {
        let (mut template, mut reader) = (Self::default(), Reader::default());
        let blank = Line {
            file: file.into(),
            number: 1,
            indent: None,
            begins_item: false,
            text: String::new(),
            uses: Vec::new(),
        };
        let (mut line, mut number, mut define) = (blank.clone(), 1, None);
        for part in PARTS.captures_iter(&format!("{text}\n")) {
            number += part[0].matches('\n').count() as u32;
            if &part[0] == "\n" {
                let lines = define
                    .take()
                    .map_or(&mut template.lines, |name| template.defines.entry(name).or_default());
                lines.extend(finished(std::mem::replace(&mut line, Line { number, ..blank.clone() })));
                continue;
            }
            match part.get(1) {
                Some(action) => reader.action(action.as_str(), &mut line),
                None if part[0].starts_with("{{") => {}
                None => line.text += &part[0],
            }
            define = define.or_else(|| reader.scopes.first()?.define.clone());
        }
        template
    }
}

fn finished(mut line: Line) -> Option<Line> {
    let mut rest = line.text.trim();
    while let Some(after) = rest.strip_prefix('-').filter(|after| after.is_empty() || after.starts_with(' '))
    {
        (rest, line.begins_item) = (after.trim_start(), true);
    }
    let indent = line.text.trim_end().len() - rest.len();
    line.text = rest.to_owned();
    if !line.is_hole() {
        line.indent = Some(indent);
    }
    Some(line).filter(|line| !line.text.is_empty())
}

impl Reader {
    fn action(&mut self, action: &str, line: &mut Line) {
        let words: Vec<&str> = WORDS.find_iter(action).map(|word| word.as_str()).collect();
        let assignment = words.iter().position(|word| *word == ":=");
        let assignment = assignment.or(action.split_whitespace().any(|it| it == "=").then_some(1));
        let mut uses = self.uses(words.get(assignment.unwrap_or(0)..).unwrap_or_default());
        let dot = self.scopes.last().map(|scope| scope.dot.clone()).unwrap_or_default();
        let keyword = words.first().copied().unwrap_or_default();
        match keyword {
            "if" => self.scopes.push(Scope { dot, define: None }),
            "with" | "range" => {
                if keyword == "range" {
                    uses = below(&uses, EACH);
                }
                self.scopes.push(Scope { dot: uses.clone(), define: None });
            }
            "define" | "block" => {
                self.scopes.push(Scope {
                    dot: Vec::new(),
                    define: words.get(1).map(|name| unquoted(name).to_owned()),
                });
            }
            "end" => drop(self.scopes.pop()),
            "else" => {}
            _ if assignment.is_some() => {}
            _ => {
                line.text.push(HOLE);
                line.uses.append(&mut uses);
                let indent = words.windows(2).rfind(|pair| matches!(pair[0], "indent" | "nindent"));
                line.indent = indent.and_then(|pair| pair[1].parse().ok());
            }
        }
        // Only one branch is printed, so nothing is known of the rest of the line.
        if matches!(keyword, "if" | "with" | "range" | "else" | "end")
            && let Some(start) = line.text.find(": ")
        {
            line.text.replace_range(start + 2.., &HOLE.to_string());
        }
        if let Some(name) = assignment.and_then(|at| words.get(at.checked_sub(1)?)) {
            let earlier = self.variables.remove(*name).filter(|_| !words.contains(&":="));
            uses.extend(earlier.into_iter().flatten());
            self.variables.insert((*name).to_owned(), uses);
        }
    }

    fn uses(&self, words: &[&str]) -> Vec<Use> {
        /// Variables made of variables could grow without end.
        const MAX_USES: usize = 64;
        let mut uses = Vec::new();
        for (at, word) in words.iter().enumerate() {
            let texts = || words[at + 1..].iter().take_while(|it| it.starts_with('"')).map(|it| unquoted(it));
            if matches!(*word, "include" | "template") {
                uses.extend(texts().take(1).map(|name| Use::Include(name.to_owned())));
            }
            if !word.starts_with(['.', '$']) {
                continue;
            }
            let mut steps: Vec<&str> = word.split('.').collect();
            steps.extend(texts().filter(|_| at > 0 && matches!(words[at - 1], "index" | "get")));
            let (start, from) = match steps.iter().position(|step| matches!(*step, "Values" | "Files")) {
                Some(at) if steps[at] == "Values" => (vec![Use::Value(Vec::new())], at + 1),
                Some(_) => (vec![Use::Files(texts().next().map(str::to_owned))], steps.len()),
                None if steps[0].is_empty() => {
                    (self.scopes.last().map(|it| it.dot.clone()).unwrap_or_default(), 1)
                }
                None => (self.variables.get(steps[0]).cloned().unwrap_or_default(), 1),
            };
            uses.extend(
                steps[from..]
                    .iter()
                    .filter(|step| !step.is_empty())
                    .fold(start, |uses, step| below(&uses, step)),
            );
        }
        uses.truncate(MAX_USES);
        uses
    }
}

fn below(uses: &[Use], step: &str) -> Vec<Use> {
    let below = |it: &Use| match it {
        Use::Value(path) => Use::Value([path, &[step.to_owned()][..]].concat()),
        other => other.clone(),
    };
    uses.iter().map(below).collect()
}
