//! The stacks in a log, known by the formats in which the runtimes print them.

mod lone;
mod runtimes;
#[cfg(test)]
mod tests;

use std::collections::HashSet;
use std::ops::Range;

use serde_json::Value;

use crate::k8s::json;
use crate::k8s::redact::Redactor;
use crate::rollout::evidence;

/// How many frames of one stack an excerpt puts before other lines.
const FRAMES_SHOWN: usize = 3;

/// A place in a program, as its runtime names it. For the JVM that is `PACKAGE/FOLDERS/File.java`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Frame {
    pub file: String,
    pub line: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stack {
    /// The line that states the error; in a chain of causes, the root cause.
    pub summary: String,
    /// Innermost first, and the root cause first. Those of libraries are among them.
    pub frames: Vec<Frame>,
    /// Within the log.
    pub lines: Range<usize>,
    /// False for a lone file and line, which a program may also log when all is well.
    pub is_trace: bool,
}

/// A stack, with the lines on which each part of it was read.
#[derive(Default)]
struct Trace {
    summary: String,
    summary_at: Option<usize>,
    calls: Vec<Call>,
    lines: Range<usize>,
}

struct Call {
    /// `None` inside the runtime.
    frame: Option<Frame>,
    /// The line that names the file, and all lines that go with it.
    at: usize,
    lines: Range<usize>,
}

/// The stacks in a log, in its order.
pub fn find(logs: &[String]) -> Vec<Stack> {
    let stack = |trace: Trace, lines| Stack {
        summary: trace.summary,
        frames: trace.calls.into_iter().filter_map(|call| call.frame).collect(),
        lines,
        is_trace: true,
    };
    let (mut stacks, mut next) = (Vec::new(), 0);
    let end = Trace { lines: logs.len()..logs.len(), ..Trace::default() };
    for trace in runtimes::traces(logs).into_iter().chain([end]) {
        for (index, line) in logs.iter().enumerate().take(trace.lines.start).skip(next) {
            let record = Record::of(line);
            let inner = record.iter().flat_map(|record| runtimes::traces(&record.lines));
            let inner: Vec<Stack> = inner.map(|trace| stack(trace, index..index + 1)).collect();
            let summary = record.as_ref().and_then(|it| it.message.as_deref()).unwrap_or(line).trim();
            let frame = record.as_ref().map_or_else(|| lone::in_text(line), |it| lone::in_json(&it.value));
            stacks.extend(frame.filter(|_| inner.is_empty()).map(|frame| Stack {
                summary: summary.to_owned(),
                frames: vec![frame],
                lines: index..index + 1,
                is_trace: false,
            }));
            stacks.extend(inner);
        }
        next = trace.lines.end;
        let lines = trace.lines.clone();
        stacks.extend((!lines.is_empty()).then(|| stack(trace, lines)));
    }
    stacks
}

/// As much of a log as a failure shows. The last stack's error and its first own frames come before
/// all else, and libraries' frames are left out.
pub fn excerpt(logs: &[String], is_own: impl Fn(&Frame) -> bool, redactor: &Redactor) -> Vec<String> {
    // A record's stack would be cut off with the end of its line.
    let unfolded = |line: &String| match Record::of(line) {
        Some(record) if !runtimes::traces(&record.lines).is_empty() => record.lines,
        _ => vec![line.clone()],
    };
    let mut lines: Vec<String> = logs.iter().flat_map(unfolded).collect();
    let (mut first, mut left_out) = (Vec::new(), HashSet::new());
    for trace in runtimes::traces(&lines) {
        let (mut own, mut others): (Vec<_>, Vec<_>) =
            trace.calls.iter().partition(|call| call.frame.as_ref().is_some_and(&is_own));
        if own.is_empty() {
            own.extend(others.drain(..FRAMES_SHOWN.min(others.len())));
        }
        left_out.extend(others.iter().flat_map(|call| call.lines.clone()));
        first =
            trace.summary_at.into_iter().chain(own.iter().take(FRAMES_SHOWN).map(|call| call.at)).collect();
    }
    left_out.into_iter().for_each(|index| lines[index].clear());
    evidence::shortened(&lines, &first, redactor)
}

/// A log line that is a JSON object.
struct Record {
    value: Value,
    message: Option<String>,
    /// Its message, and then the lines of each text that has several.
    lines: Vec<String>,
}

impl Record {
    fn of(line: &str) -> Option<Self> {
        let value: Value = serde_json::from_str(line).ok().filter(Value::is_object)?;
        let parts = ["msg", "message", "event", "error"].iter().filter_map(|key| value[key].as_str());
        let parts: Vec<&str> = parts.filter(|text| !text.contains('\n')).collect();
        let message = (!parts.is_empty()).then(|| parts.join(": "));
        let mut lines = Vec::from_iter(message.clone());
        json::walk(&value, &mut |_, value| {
            let text = value.as_str().filter(|text| text.contains('\n'));
            lines.extend(text.into_iter().flat_map(str::lines).map(str::to_owned));
        });
        Some(Self { value, message, lines })
    }
}

/// A pattern that is compiled when it is first used.
macro_rules! pattern {
    ($text:expr) => {{
        static PATTERN: std::sync::LazyLock<regex::Regex> =
            std::sync::LazyLock::new(|| regex::Regex::new($text).expect("the pattern is valid"));
        &*PATTERN
    }};
}
pub(super) use pattern;

impl Frame {
    /// From a pattern's first two groups that took part in the match.
    pub fn matching(pattern: &regex::Regex, text: &str) -> Option<Self> {
        let groups = pattern.captures(text)?;
        let mut groups = groups.iter().skip(1).flatten();
        Some(Self { file: groups.next()?.as_str().to_owned(), line: groups.next()?.as_str().parse().ok()? })
    }
}
