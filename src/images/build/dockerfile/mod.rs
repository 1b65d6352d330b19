//! Reading a Dockerfile by Docker's rules, into a plan in which nothing is left to decide.

mod stage;
pub mod step;
mod syntax;
#[cfg(test)]
mod tests;
mod words;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use self::stage::Follower;
pub use self::stage::{Stage, variables_of};
use self::step::Supplier;
use self::syntax::Instruction;
pub use self::syntax::unseen_character;
use self::words::Scope;
pub use self::words::Variables;
use crate::images::oci::ARCHITECTURE;
use crate::session::output::clip;

/// A fault, at a line of the Dockerfile if it has one.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct BuildError {
    pub line: Option<usize>,
    pub message: String,
    /// The last lines that the step printed.
    pub output: Vec<String>,
}

impl BuildError {
    pub fn at(line: usize, message: impl Into<String>) -> Self {
        Self { line: Some(line), message: message.into(), output: Vec::new() }
    }

    /// The message, after the file and line.
    pub fn located(&self, file: &std::path::Path) -> String {
        let line = self.line.map(|line| format!(":{line}")).unwrap_or_default();
        format!("{}{line}: {}", file.display(), self.message)
    }
}

/// An image that a stage starts from, copies from or mounts.
#[derive(Clone, Debug)]
pub struct Base {
    /// With its variables filled in.
    pub name: String,
    /// Its instruction's lines, counted from 0.
    lines: Range<usize>,
    /// What stands before it in the text, and how it is written there.
    written: (&'static str, String),
}

impl Base {
    pub fn line(&self) -> usize {
        self.lines.start + 1
    }
}

/// What a build has to do.
#[derive(Clone, Debug)]
pub struct Plan {
    /// The stages that the target needs, by index. The target is the last.
    pub stages: BTreeMap<usize, Stage>,
}

impl Plan {
    pub fn bases(&self) -> impl Iterator<Item = &Base> {
        self.stages.values().flat_map(|stage| &stage.bases)
    }
}

#[derive(Clone, Debug)]
pub struct Dockerfile {
    lines: Vec<String>,
    escape: char,
    /// Each stage's instructions, beginning with its FROM.
    stages: Vec<Vec<Instruction>>,
    target: usize,
    /// The arguments that stand before any FROM, and Docker's own.
    globals: Variables,
    /// Those that the build gives.
    args: Variables,
}

impl Dockerfile {
    pub fn parse(text: &str, target: Option<&str>, args: &Variables) -> Result<Self, BuildError> {
        let lines = Vec::from_iter(text.lines().map(str::to_owned));
        let escape = syntax::escape_character(&lines)?;
        let instructions = syntax::instructions(&lines, escape)?;
        let globals = built_in_arguments(target, args);
        let mut file = Self { lines, escape, stages: Vec::new(), target: 0, globals, args: args.clone() };
        for instruction in instructions {
            let line = instruction.line();
            file.add(instruction).map_err(|error| BuildError::at(line, format!("{error:#}")))?;
        }
        let last = target.map_or(file.stages.len().checked_sub(1), |name| file.stage_named(name, usize::MAX));
        file.target = last.ok_or_else(|| BuildError {
            line: None,
            message: target.map_or("it has no FROM".to_owned(), |target| {
                format!("it has no stage {target}, which `target` names")
            }),
            output: Vec::new(),
        })?;
        Ok(file)
    }

    fn add(&mut self, instruction: Instruction) -> Result<()> {
        match (instruction.keyword.as_str(), self.stages.last_mut()) {
            ("FROM", _) => self.stages.push(vec![instruction]),
            (_, Some(stage)) => stage.push(instruction),
            (keyword, None) => {
                ensure!(keyword == "ARG", "{keyword} comes before any FROM");
                for word in words::split(&instruction.arguments[0], self.escape) {
                    let pair = self.argument(word, self.global_scope())?;
                    self.globals.extend(pair);
                }
            }
        }
        Ok(())
    }

    fn global_scope(&self) -> Scope<'_> {
        Scope { variables: &self.globals, escape: self.escape, is_partial: false }
    }

    /// The name and value that one word of an `ARG` sets, if it has a value.
    fn argument(&self, word: &str, scope: Scope) -> Result<Option<(String, String)>> {
        let (name, default) = word.split_once('=').map_or((word, None), |(name, value)| (name, Some(value)));
        ensure!(!name.is_empty(), "a name is missing before a =");
        let value = match (self.args.get(name), default) {
            (Some(given), _) => Some(given.clone()),
            (None, Some(default)) => Some(scope.expand(default)?),
            (None, None) => self.globals.get(name).cloned(),
        };
        Ok(value.map(|value| (name.to_owned(), value)))
    }

    /// The last stage of this name, in any letter case, whose index is below `before`.
    fn stage_named(&self, name: &str, before: usize) -> Option<usize> {
        let is_it = |stage: &Vec<Instruction>| {
            stage[0].arguments.get(1).is_some_and(|it| it.eq_ignore_ascii_case(name))
        };
        self.stages[..before.min(self.stages.len())].iter().rposition(is_it)
    }

    /// The plan, given the settings of the base images. It is exact once `settings` knows all its bases.
    pub fn plan(&self, settings: impl Fn(&str) -> Option<Value>) -> Result<Plan, BuildError> {
        let mut all = Vec::new();
        for index in 0..=self.target {
            all.push(self.stage(index, &all, &settings));
        }
        // A fault in a stage that the target does not need is none of this build's.
        let (mut stages, mut needed) = (BTreeMap::new(), BTreeSet::from([self.target]));
        for (index, stage) in all.into_iter().enumerate().rev() {
            if needed.contains(&index) {
                let stage = stage?;
                needed.extend(&stage.needs);
                stages.insert(index, stage);
            }
        }
        Ok(Plan { stages })
    }

    fn stage(
        &self,
        index: usize,
        earlier: &[Result<Stage, BuildError>],
        settings: impl Fn(&str) -> Option<Value>,
    ) -> Result<Stage, BuildError> {
        let at = |it: &Instruction, error: anyhow::Error| {
            BuildError::at(it.line(), format!("{error:#}{}", unseen_character(&it.text)))
        };
        let from = &self.stages[index][0];
        let name = self.global_scope().expand(&from.arguments[0]).map_err(|error| at(from, error))?;
        let base = match self.stage_named(&name, index) {
            Some(parent) => Supplier::Stage(parent),
            None => image(name, &from.arguments[0]).map_err(|error| at(from, error))?,
        };
        let stage = match &base {
            Supplier::Stage(parent) => earlier[*parent].as_ref().map_err(Clone::clone)?.inherited(),
            Supplier::Image(name) => match settings(name) {
                Some(settings) => Stage::on(settings, false),
                None => Stage::on(json!({"WorkingDir": usual_workdir(name)}), true),
            },
            Supplier::Context | Supplier::Scratch => Stage::on(Value::Null, false),
        };
        let mut follower = Follower { file: self, index, stage, has_cmd: false };
        follower.start(from, base).map_err(|error| at(from, error))?;
        for instruction in &self.stages[index][1..] {
            follower.follow(instruction).map_err(|error| at(instruction, error))?;
        }
        Ok(follower.stage)
    }

    /// The text with each of these bases under the name given for it. Lines keep their numbers.
    pub fn with_bases(&self, bases: &[(&Base, String)]) -> String {
        let mut lines = self.lines.clone();
        for (Base { lines: range, written: (prefix, written), .. }, name) in bases {
            let is_comment = |line: &&mut String| line.trim_start().starts_with('#');
            for line in lines[range.clone()].iter_mut().filter(|line| !is_comment(line)) {
                let old = format!("{prefix}{written}");
                let is_boundary =
                    |c: Option<char>| c.is_none_or(|c| c.is_whitespace() || ",=\\`".contains(c));
                let is_whole = |at: &usize| {
                    is_boundary(line[..*at].chars().next_back())
                        && is_boundary(line[at + old.len()..].chars().next())
                };
                if let Some(at) = line.match_indices(&old).map(|(at, _)| at).find(is_whole) {
                    line.replace_range(at..at + old.len(), &format!("{prefix}{name}"));
                    break;
                }
            }
        }
        lines.join("\n") + "\n"
    }
}

fn image(name: String, written: &str) -> Result<Supplier> {
    ensure!(!name.is_empty(), "{written} is empty, so it names no image; give it a value in `args`");
    Ok(if name == "scratch" { Supplier::Scratch } else { Supplier::Image(name) })
}

fn built_in_arguments(target: Option<&str>, args: &Variables) -> Variables {
    let platform = format!("linux/{ARCHITECTURE}");
    let facts = [
        ("OS", "linux"),
        ("OSVERSION", ""),
        ("ARCH", ARCHITECTURE),
        ("VARIANT", ""),
        ("PLATFORM", &platform),
    ];
    let sides = ["BUILD", "TARGET"].into_iter();
    let all = sides.flat_map(|side| facts.map(|(name, value)| (format!("{side}{name}"), value)));
    all.chain([("TARGETSTAGE".to_owned(), target.unwrap_or("default"))])
        .map(|(name, value)| (name.clone(), args.get(&name).map_or(value, String::as_str).to_owned()))
        .collect()
}

/// For an image that has not been read. These official ones start elsewhere than at the root.
fn usual_workdir(image: &str) -> &'static str {
    match image.rsplit('/').next().and_then(|name| name.split([':', '@']).next()) {
        Some("golang") => "/go",
        Some("php") if image.contains("apache") || image.contains("fpm") => "/var/www/html",
        _ => "/",
    }
}
