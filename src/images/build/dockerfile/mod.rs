//! As much of a Dockerfile as xianyun needs: which images it starts from, and where each step is.

pub mod layout;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use crate::images::oci::ARCHITECTURE;

const KEYWORDS: [&str; 18] = [
    "ADD",
    "ARG",
    "CMD",
    "COPY",
    "ENTRYPOINT",
    "ENV",
    "EXPOSE",
    "FROM",
    "HEALTHCHECK",
    "LABEL",
    "MAINTAINER",
    "ONBUILD",
    "RUN",
    "SHELL",
    "STOPSIGNAL",
    "USER",
    "VOLUME",
    "WORKDIR",
];

/// A fault, at a line of the Dockerfile if it has one.
#[derive(Debug, thiserror::Error)]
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

#[derive(Clone, Debug)]
pub struct Instruction {
    /// In upper case.
    pub keyword: String,
    /// With its continuation lines joined.
    pub arguments: String,
    /// Its lines in the file, counted from 0.
    lines: Range<usize>,
}

impl Instruction {
    pub fn line(&self) -> usize {
        self.lines.start + 1
    }
}

/// An image that a stage starts from, copies from or mounts.
#[derive(Clone, Debug)]
pub struct Base {
    /// With its variables filled in.
    pub name: String,
    pub instruction: Instruction,
    /// What stands before it in the text, and how it is written there.
    written: (&'static str, String),
}

#[derive(Clone, Debug)]
pub struct Dockerfile {
    lines: Vec<String>,
    /// Each stage's instructions, beginning with its FROM.
    stages: Vec<Vec<Instruction>>,
    /// Those of the stages that the target needs.
    pub bases: Vec<Base>,
    /// The indexes of the stages that the target needs, from the target down.
    needed: Vec<usize>,
    /// The arguments that stand before any FROM, and those that the build gives.
    variables: BTreeMap<String, String>,
    args: BTreeMap<String, String>,
}

impl Dockerfile {
    pub fn parse(
        text: &str,
        target: Option<&str>,
        args: &BTreeMap<String, String>,
    ) -> Result<Self, BuildError> {
        let lines = Vec::from_iter(text.trim_start_matches('\u{feff}').lines().map(str::to_owned));
        let mut variables = BTreeMap::new();
        for side in ["BUILD", "TARGET"] {
            for (name, value) in
                [("OS", "linux"), ("ARCH", ARCHITECTURE), ("PLATFORM", &format!("linux/{ARCHITECTURE}"))]
            {
                variables.insert(format!("{side}{name}"), value.to_owned());
            }
        }
        let mut stages: Vec<Vec<Instruction>> = Vec::new();
        for instruction in instructions(&lines)? {
            match (instruction.keyword.as_str(), stages.last_mut()) {
                ("FROM", _) => stages.push(vec![instruction]),
                (_, Some(stage)) => stage.push(instruction),
                ("ARG", None) => {
                    for pair in shlex::split(&instruction.arguments).unwrap_or_default() {
                        let (name, default) =
                            pair.split_once('=').map_or((&*pair, None), |(name, value)| (name, Some(value)));
                        let value = args.get(name).cloned().or_else(|| Some(expand(default?, &variables)));
                        variables.extend(value.map(|value| (name.to_owned(), value)));
                    }
                }
                (keyword, None) => {
                    return Err(BuildError::at(
                        instruction.line(),
                        format!("{keyword} comes before any FROM"),
                    ));
                }
            }
        }
        let names = Vec::from_iter(stages.iter().map(|stage| stage_name(&stage[0])));
        let find = |name: &str| {
            names.iter().rposition(|it| it.as_deref().is_some_and(|it| it.eq_ignore_ascii_case(name)))
        };
        let last = target.map_or(stages.len().checked_sub(1), find).ok_or_else(|| BuildError {
            line: None,
            message: target.map_or("it has no FROM".to_owned(), |target| {
                format!("it has no stage {target}, which `target` names")
            }),
            output: Vec::new(),
        })?;

        let (mut needed, mut bases) = (BTreeSet::from([last]), Vec::new());
        let mut visited = Vec::new();
        while let Some(index) = needed.pop_last() {
            visited.push(index);
            for instruction in &stages[index] {
                for written in sources(instruction) {
                    let name = expand(written.1.trim_matches(['"', '\'']), &variables);
                    match find(&name).or_else(|| name.parse().ok()).filter(|&earlier| earlier < index) {
                        Some(earlier) => drop(needed.insert(earlier)),
                        None if name == "scratch" => {}
                        None => bases.push(Base { name, instruction: instruction.clone(), written }),
                    }
                }
            }
        }
        bases.sort_by_key(|base| base.instruction.line());
        Ok(Self { lines, stages, bases, needed: visited, variables, args: args.clone() })
    }

    /// The text with each of the [`Self::bases`] under the name given for it. Lines keep their numbers.
    pub fn with_bases(&self, names: &[String]) -> String {
        let mut lines = self.lines.clone();
        for (Base { instruction, written: (prefix, written), .. }, name) in self.bases.iter().zip(names) {
            let is_comment = |line: &&mut String| line.trim_start().starts_with('#');
            for line in lines[instruction.lines.clone()].iter_mut().filter(|line| !is_comment(line)) {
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

    /// The instruction that a builder calls by these numbers, from 1, and this keyword.
    pub fn step(&self, stage: usize, step: usize, keyword: &str) -> Option<&Instruction> {
        // A base image's ONBUILD steps come first, and shift the numbers.
        let candidates = self.stages.get(stage.checked_sub(1)?)?.iter().take(step);
        candidates.rev().find(|instruction| instruction.keyword.eq_ignore_ascii_case(keyword))
    }
}

fn instructions(lines: &[String]) -> Result<Vec<Instruction>, BuildError> {
    let mut directives = lines.iter().map_while(|line| line.strip_prefix('#')?.split_once('='));
    let is_backtick =
        directives.any(|(name, value)| name.trim().eq_ignore_ascii_case("escape") && value.trim() == "`");
    let escape = if is_backtick { '`' } else { '\\' };
    let is_blank = |line: &str| line.trim().is_empty() || line.trim_start().starts_with('#');
    let mut found = Vec::new();
    let mut rest = lines.iter().enumerate();
    while let Some((start, mut line)) = rest.find(|(_, line)| !is_blank(line)) {
        let (mut text, mut end) = (String::new(), start);
        loop {
            let Some(continued) = line.trim_end().strip_suffix(escape) else { break text += line };
            text += continued;
            let Some(next) = rest.find(|(_, line)| !is_blank(line)) else { break };
            (end, line) = next;
        }
        let (word, arguments) = text.trim().split_once(char::is_whitespace).unwrap_or((text.trim(), ""));
        let keyword = word.to_uppercase();
        if !KEYWORDS.contains(&keyword.as_str()) {
            let near = KEYWORDS.iter().find(|known| strsim::damerau_levenshtein(known, &keyword) == 1);
            let hint = near.map(|near| format!("; did you mean {near}?")).unwrap_or_default();
            return Err(BuildError::at(start + 1, format!("{word} is not an instruction{hint}")));
        }
        if matches!(keyword.as_str(), "RUN" | "COPY" | "ADD" | "ONBUILD") {
            for delimiter in heredocs(arguments) {
                if !rest.any(|(_, line)| line.trim_start_matches('\t') == delimiter) {
                    return Err(BuildError::at(
                        start + 1,
                        format!("no line {delimiter} ends the here-document"),
                    ));
                }
            }
        }
        found.push(Instruction { keyword, arguments: arguments.trim().to_owned(), lines: start..end + 1 });
    }
    Ok(found)
}

/// The delimiters of the here-documents that an instruction opens: its words like `<<EOF`, outside quotes.
fn heredocs(arguments: &str) -> Vec<&str> {
    let mut quote = None;
    let words = arguments.split(|c: char| {
        match quote {
            None if c == '"' || c == '\'' => quote = Some(c),
            Some(open) if c == open => quote = None,
            _ => {}
        }
        quote.is_none() && c.is_whitespace()
    });
    let opened =
        words.filter_map(|word| word.trim_start_matches(|c: char| c.is_ascii_digit()).strip_prefix("<<"));
    let delimiters = opened.map(|word| word.trim_start_matches('-').trim_matches(['"', '\'']));
    delimiters.filter(|word| !word.is_empty() && !word.contains('<')).collect()
}

fn stage_name(from: &Instruction) -> Option<String> {
    let mut words = from.arguments.split_whitespace().skip_while(|word| !word.eq_ignore_ascii_case("as"));
    words.nth(1).map(str::to_owned)
}

/// The stages and images that an instruction names, each with what stands before it.
fn sources(instruction: &Instruction) -> Vec<(&'static str, String)> {
    let words = instruction.arguments.split_whitespace();
    let flags = words.clone().take_while(|word| word.starts_with("--"));
    let found: Vec<(&str, &str)> = match instruction.keyword.as_str() {
        "FROM" => words.filter(|word| !word.starts_with("--")).take(1).map(|word| ("", word)).collect(),
        "COPY" => flags.filter_map(|flag| Some(("--from=", flag.strip_prefix("--from=")?))).collect(),
        "RUN" => {
            let options =
                flags.filter_map(|flag| flag.strip_prefix("--mount=")).flat_map(|mount| mount.split(','));
            options.filter_map(|option| Some(("from=", option.strip_prefix("from=")?))).collect()
        }
        _ => Vec::new(),
    };
    found.into_iter().map(|(prefix, written)| (prefix, written.to_owned())).collect()
}

/// Fills in `$NAME`, `${NAME}`, `${NAME:-default}` and `${NAME:+other}`.
fn expand(text: &str, variables: &BTreeMap<String, String>) -> String {
    /// Far more than any image's name, so that variables made of variables cannot grow without end.
    const MAX_BYTES: usize = 4096;
    let (mut expanded, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once('$').filter(|_| expanded.len() < MAX_BYTES) {
        expanded += before;
        let name_end =
            |text: &str| text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(text.len());
        let inside;
        (inside, rest) = after
            .strip_prefix('{')
            .and_then(|it| it.split_once('}'))
            .unwrap_or(after.split_at(name_end(after)));
        let (name, modifier) = inside.split_at(name_end(inside));
        let value = variables.get(name).map_or("", String::as_str);
        expanded += match modifier.trim_start_matches(':').split_at_checked(1) {
            Some(("-", default)) if value.is_empty() => default,
            Some(("+", other)) if !value.is_empty() => other,
            _ => value,
        };
    }
    expanded + rest
}

#[cfg(test)]
mod tests {
    use super::*;

    const STAGES: &str = "\
# syntax=docker/dockerfile:1
ARG GO=1.22 BASE
from --platform=$BUILDPLATFORM golang:${GO} AS golang
RUN --mount=type=bind,from=tools:1,target=/t \\
    # FROM comment
    echo \"a <<b\" <<EOF
FROM heredoc
EOF

FROM node:22 AS docs
FROM ${BASE:-debian}
COPY --from=GOLANG /a /a
COPY --from=nginx:1 /b /b
";

    fn parse(text: &str) -> Result<Dockerfile, BuildError> {
        Dockerfile::parse(text, None, &BTreeMap::new())
    }

    fn bases(dockerfile: &Dockerfile) -> Vec<(usize, &str)> {
        dockerfile.bases.iter().map(|base| (base.instruction.line(), base.name.as_str())).collect()
    }

    #[test]
    fn only_the_images_that_the_target_needs_are_bases() {
        assert_eq!(
            bases(&parse(STAGES).unwrap()),
            [(3, "golang:1.22"), (4, "tools:1"), (11, "debian"), (13, "nginx:1")]
        );
        assert_eq!(
            bases(&Dockerfile::parse(STAGES, Some("docs"), &BTreeMap::new()).unwrap()),
            [(10, "node:22")]
        );
    }

    #[test]
    fn an_argument_overrides_its_default() {
        let args = BTreeMap::from([("BASE".to_owned(), "alpine".to_owned())]);
        assert_eq!(bases(&Dockerfile::parse(STAGES, None, &args).unwrap())[2], (11, "alpine"));
    }

    #[test]
    fn a_file_from_windows_is_built_as_a_clean_one() {
        let names = ["a", "b", "c", "d"].map(str::to_owned);
        let clean = parse(STAGES).unwrap().with_bases(&names);
        assert_eq!(
            parse(&format!("\u{feff}{}", STAGES.replace('\n', "\r\n"))).unwrap().with_bases(&names),
            clean
        );
        assert_eq!(bases(&parse(&clean).unwrap()), [(3, "a"), (4, "b"), (11, "c"), (13, "d")]);
    }

    #[test]
    fn a_mistake_is_named_with_its_line() {
        for (text, line, words) in [
            ("FROM a\n\nRUNN x", Some(3), "did you mean RUN?"),
            ("COPY a b\nFROM a", Some(1), "before any FROM"),
            ("FROM a\nRUN <<EOF\nx", Some(2), "no line EOF"),
            ("# nothing", None, "no FROM"),
        ] {
            let fault = parse(text).unwrap_err();
            assert!(fault.line == line && fault.message.contains(words), "{fault:?}");
        }
    }
}
