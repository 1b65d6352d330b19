//! The patterns of a `.dockerignore`, of `--exclude` and of a source, as Docker matches them.

use std::ffi::OsStr;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use regex::bytes::{Regex, RegexSet};

/// A list in which the last pattern that matches a path, or a folder above it, decides.
pub struct Patterns {
    /// Cleaned, each with its `!`.
    pub list: Vec<String>,
    set: RegexSet,
}

/// The index of the pattern that decides for a path, if one matches.
pub type Decider = Option<usize>;

impl Patterns {
    pub fn new(lines: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self> {
        let list = Vec::from_iter(lines.into_iter().filter_map(|line| cleaned(line.as_ref())));
        let regexes = list.iter().map(|it| regex_of(it.strip_prefix('!').unwrap_or(it)));
        let regexes = regexes.collect::<Result<Vec<_>>>()?;
        let set = RegexSet::new(&regexes).with_context(|| {
            let bad = regexes.iter().position(|regex| Regex::new(regex).is_err());
            bad.map_or("it has too many patterns".to_owned(), |at| format!("{:?} is a bad pattern", list[at]))
        })?;
        Ok(Self { list, set })
    }

    pub fn decider(&self, path: &Path) -> Decider {
        let steps = path.ancestors().map(Path::as_os_str).filter(|step| !step.is_empty());
        steps.fold(None, |decider, step| self.decider_below(decider, step.as_encoded_bytes()))
    }

    /// The same, given the decider of the path's folder.
    pub fn decider_below(&self, folder: Decider, path: &[u8]) -> Decider {
        if self.list.is_empty() || !self.set.is_match(path) {
            return folder;
        }
        self.set.matches(path).iter().next_back().max(folder)
    }

    pub fn excludes(&self, decider: Decider) -> bool {
        decider.is_some_and(|index| !self.list[index].starts_with('!'))
    }

    /// Whether a folder, or something in it, may be kept.
    pub fn may_keep(&self, decider: Decider, folder: &[u8]) -> bool {
        let Some(index) = decider.filter(|_| self.excludes(decider)) else { return true };
        self.list[index..].iter().filter_map(|pattern| pattern.strip_prefix('!')).any(|pattern| {
            let (steps, names) = (pattern.split('/'), folder.split(|byte| *byte == b'/'));
            let goes_deeper = pattern.contains("**") || steps.clone().count() > names.clone().count();
            let plain = steps.take_while(|step| !step.contains(['*', '?', '[', '\\']));
            goes_deeper && plain.zip(names).all(|(step, name)| step.as_bytes() == name)
        })
    }
}

pub fn has_wildcards(source: &str) -> bool {
    source.contains(['*', '?', '['])
}

/// A test of one name against one step of a source.
pub fn name_matcher(step: &str) -> Result<impl Fn(&OsStr) -> bool + use<>> {
    let mut step = step.to_owned();
    while step.contains("**") {
        step = step.replace("**", "*");
    }
    let regex = Regex::new(&regex_of(&step)?).with_context(|| format!("{step:?} is a bad pattern"))?;
    Ok(move |name: &OsStr| regex.is_match(name.as_encoded_bytes()))
}

/// The pattern that matches just this path.
pub fn literal(path: &Path) -> String {
    let escaped = |c: char| match c {
        '*' | '?' | '[' | ']' | '\\' | '!' | '#' => format!("\\{c}"),
        ' ' => "[ ]".to_owned(),
        c => c.to_string(),
    };
    path.to_string_lossy().chars().map(escaped).collect()
}

fn cleaned(line: &str) -> Option<String> {
    let (mark, pattern) = line.trim().strip_prefix('!').map_or(("", line), |rest| ("!", rest));
    let mut steps = Vec::new();
    for step in pattern.trim().split('/') {
        match step {
            "" | "." => {}
            ".." if steps.last().is_some_and(|last| *last != "..") => drop(steps.pop()),
            step => steps.push(step),
        }
    }
    (!steps.is_empty()).then(|| format!("{mark}{}", steps.join("/")))
}

fn regex_of(pattern: &str) -> Result<String> {
    // A name need not be UTF-8.
    const ANYTHING: &str = "(?s-u:.)*";
    let plain = |c: char| regex::escape(c.encode_utf8(&mut [0; 4]));
    // `**.log` matches at any depth, though `**.l?g` is only `**/.l?g`.
    if let Some(end) = pattern.strip_prefix("**").filter(|it| !it.starts_with('/'))
        && !end.contains(['*', '?', '[', ']', '\\'])
    {
        return Ok(format!("^{ANYTHING}{}$", regex::escape(end)));
    }
    let (mut regex, mut rest, mut is_in_class) = ("^".to_owned(), pattern.chars().peekable(), false);
    while let Some(c) = rest.next() {
        match c {
            '\\' => {
                regex += &plain(rest.next().with_context(|| format!("{pattern:?} ends with a backslash"))?)
            }
            ']' if is_in_class => {
                regex.push(c);
                is_in_class = false;
            }
            '-' if is_in_class => regex.push(c),
            c if is_in_class => regex += &plain(c),
            '[' => {
                regex.push(c);
                regex.extend(rest.next_if_eq(&'^'));
                is_in_class = true;
            }
            '*' if rest.next_if_eq(&'*').is_some() => {
                rest.next_if_eq(&'/');
                regex +=
                    &if rest.peek().is_none() { ANYTHING.to_owned() } else { format!("(?:{ANYTHING}/)?") };
            }
            '*' => regex += "(?-u:[^/])*",
            '?' => regex += "[^/]",
            c => regex += &plain(c),
        }
    }
    ensure!(!is_in_class, "{pattern:?} is a bad pattern: a ] is missing");
    Ok(regex + "$")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_mean_what_they_mean_to_docker() {
        for (lines, ignored, kept) in [
            ("./build/", "build/a/b", "src/build"),
            ("*.md|!README.md", "x.md", "README.md"),
            ("*.md", ".md", "src/x.md"),
            ("**/*.pyc", "a/b/c.pyc", "a.pyc.txt"),
            ("**.log", "a/b.log", "a/blog"),
            ("/docs|! docs/api", "docs/a", "docs/api/a"),
            ("!docs/api|docs", "docs/api/a", "doc"),
            ("{a,b}", "{a,b}", "a"),
            ("a/**/z", "a/z", "az"),
            ("a/**", "a/b/c", "a"),
            ("tmp**", "tmp1/a", "a/tmp"),
            ("[^a-c]?", "dé", "b1"),
            ("[!a]", "!", "b"),
            (r"a\*", "a*", "ab"),
            ("**|!**/*.go|**/*_test.go", "cmd/a_test.go", "cmd/a.go"),
        ] {
            let patterns = Patterns::new(lines.split('|')).unwrap();
            let found = [ignored, kept].map(|path| patterns.excludes(patterns.decider(Path::new(path))));
            assert_eq!(found, [true, false], "{lines}");
        }
    }
}
