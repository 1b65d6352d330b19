//! Finding the failed tests in a runner's output, line by line and in memory that does not grow with it.

use std::collections::VecDeque;

use super::failed_test::{Failed, FailedTest, joined};
use super::junit;
use crate::k8s::logs::LINE_BYTES_KEPT;
use crate::verdict::stacks::{Frame, pattern};

/// How many lines are kept from each end of one test's, and from the end of the log.
const LINES_KEPT: usize = 80;
/// Around a failure that no runner's format explains.
const LINES_BEFORE: usize = 3;
const LINES_AFTER: usize = 12;

#[derive(Clone, Copy, PartialEq)]
enum Format {
    /// `node --test` up to version 22, with the indent of its `not ok`.
    Tap(usize),
    /// `node --test` since.
    Spec,
    Pytest,
    Unittest,
    Go,
}

/// What a runner prints about one test.
struct Section {
    format: Format,
    name: String,
    /// The lines that came before its heading, and may be about it.
    before: Vec<String>,
    start: Vec<String>,
    end: VecDeque<String>,
}

#[derive(Default)]
pub struct Output {
    /// The JUnit XML that the command left.
    pub report: Option<Vec<u8>>,
    failed: Failed,
    open: Option<Section>,
    recent: VecDeque<String>,
    /// The lines around the first that speaks of a failure, and how many more belong to them.
    around: Option<(Vec<String>, usize)>,
    has_pytest_failures: bool,
    /// `go test -v` prints a test's messages while it runs, and its result later.
    running: String,
    printed: VecDeque<(String, String)>,
}

/// What tells most about a log in which no test has failed.
pub struct Excerpt {
    pub lines: Vec<String>,
    /// Otherwise they are its last.
    pub is_around_a_failure: bool,
}

fn push<T>(last: &mut VecDeque<T>, item: T) {
    if last.len() == LINES_KEPT {
        last.pop_front();
    }
    last.push_back(item);
}

fn indent(line: &str) -> usize {
    line.len() - line.trim_start().len()
}

impl Output {
    /// Takes the next line, and says whether more may follow.
    pub fn take(&mut self, line: &[u8]) -> bool {
        if let Some(report) = junit::in_line(line) {
            self.report = Some(report);
            return false;
        }
        let line = String::from_utf8_lossy(&line[..line.len().min(LINE_BYTES_KEPT)]);
        let line = if line.contains('\x1b') {
            console::strip_ansi_codes(&line).into_owned()
        } else {
            line.into_owned()
        };
        let text = line.trim_end();

        match self.heading(text) {
            Some(next) => {
                // Go heads a failed subtest with its parents.
                let is_its_parent = |open: &mut Section| {
                    open.format == Format::Go
                        && open.start.is_empty()
                        && next.name.starts_with(&format!("{}/", open.name))
                };
                self.open.take_if(is_its_parent);
                self.close();
                self.open = Some(next);
            }
            None => match &mut self.open {
                Some(open) if open.ends_at(text) => self.close(),
                Some(open) if open.start.len() < LINES_KEPT => open.start.push(text.to_owned()),
                Some(open) => push(&mut open.end, text.to_owned()),
                None => {}
            },
        }
        self.note(text);
        push(&mut self.recent, line);
        true
    }

    fn heading(&self, line: &str) -> Option<Section> {
        let (text, previous) = (line.trim_start(), self.recent.back().map_or("", |line| line.trim_end()));
        let (mut before, mut start) = (Vec::new(), Vec::new());
        let (format, name) = if let Some(rest) =
            text.strip_prefix("not ok ").filter(|it| !it.contains(" # TODO"))
        {
            let comments = self.recent.iter().rev().map_while(|line| line.strip_prefix("# "));
            before.extend(comments.filter(|line| !line.starts_with("Subtest: ")).map(str::to_owned));
            before.reverse();
            let name = rest.trim_start_matches(|c: char| c.is_ascii_digit()).trim_start();
            (Format::Tap(indent(line)), name.strip_prefix("- ").unwrap_or(name))
        } else if let Some(rest) = text.strip_prefix("--- FAIL: ") {
            let name = rest.split(' ').next()?;
            start.extend(self.printed.iter().filter(|(test, _)| test == name).map(|(_, line)| line.clone()));
            (Format::Go, name)
        } else if let Some(rest) =
            line.strip_prefix("✖ ").filter(|it| previous.starts_with("test at ") && !it.contains(" # TODO"))
        {
            before.extend(self.recent.iter().cloned());
            (Format::Spec, rest.rsplit_once(" (").map_or(rest, |(name, _)| name))
        } else if previous.starts_with("======") && !previous.contains(' ') {
            (Format::Unittest, line.strip_prefix("FAIL: ").or(line.strip_prefix("ERROR: "))?)
        } else if self.has_pytest_failures && line.starts_with('_') {
            let name = line.trim_matches('_').strip_prefix(' ')?.strip_suffix(' ');
            (Format::Pytest, name.filter(|name| name.contains(char::is_alphanumeric))?)
        } else {
            return None;
        };
        Some(Section { format, name: name.to_owned(), before, start, end: VecDeque::new() })
    }

    /// Keeps what later lines may turn out to need.
    fn note(&mut self, line: &str) {
        if line.starts_with('=') {
            match line.split_whitespace().collect::<Vec<_>>()[..] {
                ["===", "RUN" | "CONT" | "NAME", test] => test.clone_into(&mut self.running),
                [_, "FAILURES" | "ERRORS", _] => self.has_pytest_failures = true,
                _ => {}
            }
        } else if !self.running.is_empty()
            && line.starts_with("    ")
            && !line.trim_start().starts_with("--- ")
        {
            push(&mut self.printed, (self.running.clone(), line.to_owned()));
        }
        match &mut self.around {
            Some((lines, left @ 1..)) => {
                lines.push(line.to_owned());
                *left -= 1;
            }
            None if pattern!(r"\bFAIL(ED|URE)?\b|AssertionError|[✕✖✗●]").is_match(line) => {
                let before = self.recent.iter().skip(self.recent.len().saturating_sub(LINES_BEFORE));
                self.around = Some((before.cloned().chain([line.to_owned()]).collect(), LINES_AFTER));
            }
            _ => {}
        }
    }

    fn close(&mut self) {
        let is_a_parent =
            |section: &Section| section.start.iter().any(|it| it.trim() == "failureType: 'subtestsFailed'");
        if let Some(section) = self.open.take().filter(|section| !is_a_parent(section)) {
            self.failed.add(|| section.into_test());
        }
    }

    pub fn finish(mut self) -> (Failed, Excerpt) {
        self.close();
        let is_around_a_failure = self.around.is_some();
        let lines = self.around.map_or_else(|| self.recent.into(), |(lines, _)| lines);
        (self.failed, Excerpt { lines, is_around_a_failure })
    }
}

impl Section {
    fn ends_at(&self, line: &str) -> bool {
        let starts = |line: &str, marks: &[&str]| marks.iter().any(|mark| line.starts_with(mark));
        match self.format {
            Format::Tap(own) => !line.is_empty() && indent(line) <= own,
            Format::Spec => !line.is_empty() && indent(line) == 0,
            Format::Pytest => starts(line, &["---", "==="]),
            Format::Unittest => starts(line, &["======", "Ran "]),
            Format::Go => {
                starts(line.trim_start(), &["--- PASS", "--- SKIP", "=== "])
                    || starts(line, &["FAIL", "exit status"])
            }
        }
    }

    fn into_test(self) -> FailedTest {
        let Self { format, name, before, start: mut lines, end } = self;
        lines.extend(end);
        let place_of_a_node_test = pattern!(r"^\s*(?:test at |location: ')(.+):([0-9]+):[0-9]+'?$");
        let place = before
            .last()
            .into_iter()
            .chain(&lines)
            .find_map(|line| Frame::matching(place_of_a_node_test, line));
        let is_frame = |line: &&str| line.trim_start().starts_with("at ");
        let mut test = match format {
            Format::Tap(_) => match (tap_field(&lines, "error"), tap_field(&lines, "stack")) {
                // The test's file could not be run, and Node has printed why as comments.
                (_, stack) if stack.is_empty() && !before.is_empty() => FailedTest::new(name, None, before),
                (error, _) if error.is_empty() => FailedTest::new(name, None, lines),
                (mut error, stack) => {
                    let message = joined(error.iter().map(String::as_str));
                    error.extend(stack.iter().map(|frame| format!("    at {frame}")));
                    FailedTest::new(name, Some(message), error)
                }
            },
            Format::Spec if lines.first().is_some_and(|line| line.trim() == "'test failed'") => {
                FailedTest::new(name, None, before)
            }
            Format::Spec => {
                let message = joined(lines.iter().map(String::as_str).take_while(|line| !is_frame(line)));
                FailedTest::new(name, Some(message), lines)
            }
            Format::Pytest | Format::Unittest | Format::Go => FailedTest::new(name, None, lines),
        };
        test.frames.extend(place);
        test
    }
}

/// The lines of a field in the YAML that follows a `not ok`.
fn tap_field(lines: &[String], key: &str) -> Vec<String> {
    let own = lines.first().map_or(0, |line| indent(line));
    let heading = format!("{}{key}: ", " ".repeat(own));
    let Some(at) = lines.iter().position(|line| line.starts_with(&heading)) else { return Vec::new() };
    match &lines[at][heading.len()..] {
        "|-" | "|" => {
            let below = lines[at + 1..].iter().take_while(|line| line.is_empty() || indent(line) > own);
            below.map(|line| line.trim().to_owned()).collect()
        }
        text => {
            let unquoted =
                ['\'', '"', '`'].iter().find_map(|&quote| text.strip_prefix(quote)?.strip_suffix(quote));
            vec![unquoted.unwrap_or(text).to_owned()]
        }
    }
}
