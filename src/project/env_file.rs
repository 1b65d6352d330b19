//! Files of `NAME=VALUE` lines. Their values are secret, so no error quotes a line.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
pub use dotenvor::Entry;
use xianyun_cli_def::config::expand;

use super::Project;
use crate::sys::files;

/// As much as a Secret holds.
const MAX_BYTES: u64 = 1024 * 1024;

pub fn read(project: &Project, path: &Path) -> Result<Vec<Entry>> {
    let real = project.find(path)?;
    ensure!(real.exists(), "{} does not exist; create it, with a NAME=VALUE on each line", path.display());
    let read = || {
        let metadata = fs::metadata(&real)?;
        // Opening a named pipe would block.
        ensure!(metadata.is_file(), "it is not a regular file");
        ensure!(metadata.len() <= MAX_BYTES, "it is larger than {} KiB", MAX_BYTES / 1024);
        parse(&files::decode(&fs::read(&real)?)?)
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// In the order of their lines. `${NAME}` is an earlier line's value, except in single quotes.
fn parse(text: &str) -> Result<Vec<Entry>> {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let lines = Vec::from_iter(text.lines());
    // The parser takes a quote in a comment for the start of a value.
    let without_comments = lines.iter().map(|line| if is_comment(line) { &"" } else { line });
    let mut entries = assignments(&Vec::from_iter(without_comments.copied()))?;
    let (mut earlier, mut bytes) = (HashMap::<String, String>::new(), 0);
    for Entry { key, value, line, .. } in &mut entries {
        let written = lines[*line as usize - 1].split_once('=').unwrap_or_default().1;
        let is_quoted = written.trim_start().starts_with(['"', '\'', '`']);
        // Docker Compose takes `a#b` whole, and Node's dotenv ends it at the `#`.
        let is_cut = written.split_once('#').is_some_and(|(before, _)| !before.ends_with([' ', '\t']));
        ensure!(
            is_quoted || !is_cut,
            "line {line}: put a value with a `#` in quotes, or a space before a comment"
        );
        if !written.trim_start().starts_with('\'') {
            let filled = expand(value, |name, _| {
                let value = earlier.get(name).ok_or_else(String::new)?;
                bytes += value.len() as u64;
                if bytes <= MAX_BYTES { Ok(value.clone()) } else { Err(String::new()) }
            });
            *value = filled.map_err(|_| match bytes <= MAX_BYTES {
                true => anyhow!(
                    "line {line}: ${{NAME}} must name an earlier line, since the environment is never read; \
                     for a plain `${{`, put the value in single quotes"
                ),
                false => anyhow!("line {line}: its variables make it larger than {} KiB", MAX_BYTES / 1024),
            })?;
        }
        earlier.insert(key.clone(), value.clone());
    }
    let mut seen = HashSet::new();
    let mut last = Vec::from_iter(entries.into_iter().rev().filter(|entry| seen.insert(entry.key.clone())));
    last.reverse();
    Ok(last)
}

/// Every one, in order. The parser keeps only a name's last, though a line between may use the one before.
fn assignments(lines: &[&str]) -> Result<Vec<Entry>> {
    let parse = |text: String| match dotenvor::parse_str(&text) {
        Err(dotenvor::Error::Parse(error)) => bail!("line {}: {}; write NAME=VALUE", error.line, error.kind),
        other => Ok(other?),
    };
    parse(lines.join("\n"))?;
    // With names that all differ, it tells where each begins.
    let numbered = lines.iter().enumerate().map(|(index, line)| match line.split_once('=') {
        Some((name, value)) => format!("{}_{index}={value}\n", name.trim_end()),
        None => format!("{line}\n"),
    });
    let starts = Vec::from_iter(parse(numbered.collect())?.iter().map(|entry| entry.line));
    let mut entries = Vec::new();
    for (index, &line) in starts.iter().enumerate() {
        let end = starts.get(index + 1).map_or(lines.len(), |next| *next as usize - 1);
        entries.extend(
            parse(lines[line as usize - 1..end].join("\n"))?.into_iter().map(|it| Entry { line, ..it }),
        );
    }
    Ok(entries)
}

/// Only one with an assignment can mislead the parser. Any other may be a line of a long value.
fn is_comment(line: &str) -> bool {
    let value = line.trim_start().strip_prefix('#').and_then(|comment| comment.split_once('='));
    value.map(|(_, value)| value.trim_start()).is_some_and(|value| {
        ['"', '\'', '`'].iter().any(|&quote| value.starts_with(quote) && value.matches(quote).count() == 1)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn values(bytes: &[u8]) -> Vec<(String, String)> {
        parse(&files::decode(bytes).unwrap()).unwrap().into_iter().map(|it| (it.key, it.value)).collect()
    }

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        let expected = [("A", "pa$$word"), ("B", "it's Zoë"), ("C", "")];
        let expected = expected.map(|(name, value)| (name.to_owned(), value.to_owned()));
        let clean = "A=pa$$word\nB=it's Zoë\nC=\n";
        let utf16 = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
        assert_eq!(values(&utf16), expected);
        for text in [
            clean,
            "\u{feff}A=pa$$word\r\n\r\nB=it's Zoë\r\nC=",
            "# OLD='x\nexport A = 'pa$$word' # note\n\n  B=\"it's Zoë\"  \nC=\"\"\n",
            "A=first\rA=pa$$word \rB=it's Zoë\t# note\rC= # none\r",
        ] {
            assert_eq!(values(text.as_bytes()), expected, "{text:?}");
        }
    }

    #[test]
    fn a_value_takes_earlier_lines_and_never_the_environment() {
        let found = values(b"USER=me\nURL=db://${USER}/$PATH\nPLAIN='${PATH}'\n");
        assert_eq!([&found[1].1, &found[2].1], ["db://me/$PATH", "${PATH}"]);
        assert!(parse("A=${PATH}").is_err());
    }

    #[test]
    fn a_name_has_the_value_that_it_had_at_that_line() {
        let found = values(b"HOST=db\nURL=pg://${HOST}\nKEY=\"a\nHOST=\nb\"\nexport HOST = ${HOST}2\n");
        let found = Vec::from_iter(found.iter().map(|(name, value)| format!("{name} {value}")));
        assert_eq!(found, ["URL pg://db", "KEY a\nHOST=\nb", "HOST db2"]);
    }

    #[test]
    fn an_error_gives_the_line_and_none_of_its_text() {
        for line in ["canary", "B='canary", "B=canary#1", "B=${canary}", "B canary=1", "B=\"a\"canary"] {
            let error = parse(&format!("A=1\n{line}\n")).unwrap_err().to_string();
            assert!(error.starts_with("line 2: ") && !error.contains("canary"), "{line}: {error}");
        }
    }

    #[test]
    fn values_that_double_are_refused_early() {
        let doubling: String = (1..60).map(|n| format!("V{n}=${{V{0}}}${{V{0}}}\n", n - 1)).collect();
        assert!(parse(&format!("V0=x\n{doubling}")).unwrap_err().to_string().contains("larger than"));
    }
}
