//! One failed test, read from what its runner printed about it.

use crate::verdict::stacks::{self, Frame, pattern};

/// How many failed tests are kept, and how many lines of a message.
const TESTS_KEPT: usize = 10;
const MESSAGE_LINES: usize = 12;

#[derive(Debug)]
pub struct FailedTest {
    pub name: String,
    pub message: String,
    /// Innermost first. Those of libraries are among them.
    pub frames: Vec<Frame>,
    pub lines: Vec<String>,
}

/// The first tests that failed, and the number of all.
#[derive(Debug, Default)]
pub struct Failed {
    pub first: Vec<FailedTest>,
    pub count: usize,
}

impl Failed {
    pub fn add(&mut self, test: impl FnOnce() -> FailedTest) {
        self.count += 1;
        if self.first.len() < TESTS_KEPT {
            self.first.push(test());
        }
    }
}

impl FailedTest {
    /// `message` is the runner's own, where it gives one apart from the lines.
    pub fn new(name: String, message: Option<String>, lines: Vec<String>) -> Self {
        let traces = Vec::from_iter(stacks::find(&lines).into_iter().filter(|stack| stack.is_trace));
        let by_pytest = pattern!(r"^([^ :]+\.py):([0-9]+):(?: |$)");
        let by_go = pattern!(r"^\s+([^ :]+\.go):([0-9]+):(?: |$)");
        let named = lines
            .iter()
            .rev()
            .filter_map(|line| Frame::matching(by_pytest, line).or_else(|| Frame::matching(by_go, line)));
        let frames = traces.iter().rev().flat_map(|stack| stack.frames.clone()).chain(named).collect();

        let of_pytest = || {
            let is_error = |line: &&String| line.starts_with("E ");
            let mut last =
                Vec::from_iter(lines.iter().rev().skip_while(|it| !is_error(it)).take_while(is_error));
            last.reverse();
            (!last.is_empty()).then(|| joined(last.iter().map(|line| &line[1..])))
        };
        // What a Go test logs looks like its errors, which as a rule come last.
        let of_go = || {
            let at = lines.iter().rposition(|line| by_go.is_match(line)).filter(|_| traces.is_empty())?;
            let first = by_go.replace(&lines[at], "");
            let rest =
                lines[at + 1..].iter().map(String::as_str).take_while(|line| line.starts_with([' ', '\t']));
            Some(joined([&*first].into_iter().chain(rest)))
        };
        let message = of_go().or(message).or_else(of_pytest).or_else(|| Some(traces.last()?.summary.clone()));
        let message = message.unwrap_or_else(|| joined(lines.iter().map(String::as_str)));
        Self { name, message, frames, lines }
    }
}

/// The first lines of a message, as one.
pub fn joined<'a>(lines: impl Iterator<Item = &'a str>) -> String {
    Vec::from_iter(lines.map(str::trim).filter(|line| !line.is_empty()).take(MESSAGE_LINES)).join(" ")
}
