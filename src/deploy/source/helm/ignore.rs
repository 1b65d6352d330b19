//! A chart's `.helmignore`, by helm's rules, which are not git's.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use glob::{MatchOptions, Pattern};

const AS_GO: MatchOptions = MatchOptions {
    case_sensitive: true,
    require_literal_separator: true,
    require_literal_leading_dot: false,
};

pub struct Rules(Vec<Rule>);

struct Rule {
    pattern: Pattern,
    /// To helm, `!x` ignores everything that is not `x`.
    is_negated: bool,
    only_folders: bool,
    /// Without a `/`, it is matched against the last name in a path.
    whole_path: bool,
}

impl Rules {
    pub fn parse(text: &str) -> Result<Self> {
        let lines = text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
        let rules =
            lines.chain(["templates/.?*"]).map(|line| Rule::parse(line).with_context(|| line.to_owned()));
        Ok(Self(rules.collect::<Result<_>>()?))
    }

    /// Takes a path from the chart's folder.
    pub fn ignores(&self, path: &Path, is_folder: bool) -> bool {
        self.0.iter().any(|rule| {
            let subject =
                if rule.whole_path { path.as_os_str() } else { path.file_name().unwrap_or_default() };
            let matches = rule.pattern.matches_with(&subject.to_string_lossy(), AS_GO);
            rule.is_negated != (matches && (is_folder || !rule.only_folders))
        })
    }
}

impl Rule {
    fn parse(line: &str) -> Result<Self> {
        ensure!(!line.contains("**"), "helm does not support `**`");
        let rule = line.strip_prefix('!').unwrap_or(line);
        let path = rule.strip_suffix('/').unwrap_or(rule);
        let mut pattern = String::new();
        let mut chars = path.strip_prefix('/').unwrap_or(path).chars();
        while let Some(c) = chars.next() {
            match c {
                '\\' => pattern += &Pattern::escape(&String::from_iter(chars.next())),
                '^' if pattern.ends_with('[') => pattern.push('!'),
                _ => pattern.push(c),
            }
        }
        Ok(Self {
            pattern: Pattern::new(&pattern)?,
            is_negated: line.starts_with('!'),
            only_folders: rule.ends_with('/'),
            whole_path: path.contains('/'),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rules_match_as_they_do_in_helm() {
        let rules = Rules::parse("# notes\r\nscratch/\r\n*.swp\n/top.txt\ndocs/*.md\n[^a]x\n\\#y\n").unwrap();
        for ignored in ["a/.b.swp", "top.txt", "docs/a.md", "bx", "#y", "templates/.hidden"] {
            assert!(rules.ignores(Path::new(ignored), false), "{ignored}");
        }
        for kept in ["scratch", "a/top.txt", "docs/a/b.md", "ax", "templates/a.yaml"] {
            assert!(!rules.ignores(Path::new(kept), false), "{kept}");
        }
        assert!(rules.ignores(Path::new("a/scratch"), true));
    }
}
