//! The runtimes' formats. Each reader is given a line that may be a stack's first frame, and reads
//! from there to the stack's end, and back to its heading.

use percent_encoding::percent_decode_str;

use super::{Call, Frame, Trace, pattern};

/// The most lines that an error's message is taken to have.
const MESSAGE_LINES: usize = 12;

pub fn traces(lines: &[String]) -> Vec<Trace> {
    let (mut traces, mut at) = (Vec::<Trace>::new(), 0);
    while at < lines.len() {
        let log = Log { lines, start: traces.last().map_or(0, |trace| trace.lines.end) };
        let trace = [python, node_or_jvm, go, ruby, rust, php].iter().find_map(|read| read(log, at));
        at = trace.as_ref().map_or(0, |trace| trace.lines.end).max(at + 1);
        traces.extend(trace);
    }
    traces
}

#[derive(Clone, Copy)]
struct Log<'a> {
    lines: &'a [String],
    /// The lines before it belong to an earlier stack.
    start: usize,
}

impl<'a> Log<'a> {
    /// Empty past the end.
    fn line(self, at: usize) -> &'a str {
        self.lines.get(at).map_or("", |line| line.trim_end())
    }

    /// The nearest line before `at` that is wanted.
    fn back(self, at: usize, wanted: impl Fn(&str) -> bool) -> Option<usize> {
        (self.start.max(at.saturating_sub(MESSAGE_LINES))..at).rfind(|&index| wanted(self.line(index)))
    }

    /// The nearest line from `at` on that is wanted.
    fn ahead(self, at: usize, wanted: impl Fn(&str) -> bool) -> Option<usize> {
        (at..self.lines.len().min(at + MESSAGE_LINES)).find(|&index| wanted(self.line(index)))
    }

    fn next_text(self, at: usize) -> usize {
        self.ahead(at, |line| !line.is_empty()).unwrap_or(at)
    }

    /// The heading of the frames at `at`: the nearest line in the runtime's form, or else with any text.
    fn heading(self, at: usize, form: &regex::Regex) -> Option<usize> {
        self.back(at, |line| form.is_match(line)).or_else(|| self.back(at, |line| !line.is_empty()))
    }
}

impl Trace {
    fn new(log: Log<'_>, heading: Option<usize>, at: usize) -> Self {
        let summary = heading.map_or("", |at| log.line(at)).trim().to_owned();
        Self { summary, summary_at: heading, calls: Vec::new(), lines: heading.unwrap_or(at)..at }
    }

    fn push(&mut self, frame: Option<Frame>, at: usize, lines: std::ops::Range<usize>) {
        self.lines.end = lines.end;
        self.calls.push(Call { frame, at, lines });
    }

    /// Adds a stack that was printed after this one.
    fn followed_by(mut self, mut later: Self, is_its_cause: bool) -> Self {
        let lines = self.lines.start..later.lines.end;
        if is_its_cause {
            std::mem::swap(&mut self, &mut later);
        }
        self.calls.extend(later.calls);
        Self { lines, ..self }
    }
}

fn python(log: Log<'_>, at: usize) -> Option<Trace> {
    let is_frame = |line: &str| line.trim_start_matches([' ', '|']).starts_with("File \"");
    let joins =
        pattern!(r"^[ |]*(The above exception was|During handling of the above)|^ *\+[-+]+ [0-9]+ -+$");
    let mut trace = one_of_python(log, at)?;
    while let Some(joint) = log.ahead(trace.lines.end, |line| joins.is_match(line) || is_frame(line))
        && joins.is_match(log.line(joint))
        && let Some(later) = log.ahead(joint, is_frame).and_then(|at| one_of_python(log, at))
    {
        // A cause is printed before its effect, but a group before its first member.
        trace = trace.followed_by(later, log.line(joint).contains("- 1 -"));
    }
    Some(trace)
}

fn one_of_python(log: Log<'_>, first: usize) -> Option<Trace> {
    // The stacks of an exception group have a margin.
    let line = |at| log.line(at).trim_start().strip_prefix("| ").unwrap_or(log.line(at));
    let frame = |at| Frame::matching(pattern!(r#"^  File "(.+)", line ([0-9]+)"#), line(at));
    frame(first)?;
    let (mut trace, mut at) = (Trace::default(), first);
    while let Some(found) = frame(at) {
        let end = (at + 1..).find(|&next| !line(next).starts_with("  ") || frame(next).is_some())?;
        trace.push(Some(found), at, at..end);
        at = end;
    }
    trace.calls.reverse();
    let has_title = first > log.start && line(first - 1).ends_with("(most recent call last):");
    let is_whole = at < log.lines.len();
    Some(Trace {
        summary: line(at).to_owned(),
        summary_at: is_whole.then_some(at),
        lines: first - usize::from(has_title)..at + usize::from(is_whole),
        ..trace
    })
}

/// Both print `at` before each frame, and each cause after its effect.
fn node_or_jvm(log: Log<'_>, first: usize) -> Option<Trace> {
    let is_frame = |line: &str| {
        pattern!(r"^[ \t]+at (.*\(.*\)|(async )?[^ ]*[/:][^ ]*:[0-9]+:[0-9]+)( .*)?$").is_match(line)
    };
    if !is_frame(log.line(first)) {
        return None;
    }
    let class = pattern!(r"^[A-Za-z0-9_$]+(\.[A-Za-z0-9_$]+)+(: |$)|(Error|Exception)( \[[A-Z_]+\])?(:|$)");
    let cause = pattern!(r"^Caused by: |^ +\[?cause\]?: ");
    let read = |heading, mut at| {
        let mut trace = Trace::new(log, heading, at);
        trace.summary = cause.replace(&trace.summary, "").trim_start_matches("[cause]: ").to_owned();
        while is_frame(log.line(at)) || pattern!(r"^[ \t]+\.\.\. [0-9]+ ").is_match(log.line(at)) {
            trace.push(jvm_frame(log.line(at)).or_else(|| node_frame(log.line(at))), at, at..at + 1);
            at += 1;
        }
        trace
    };
    let mut trace = read(log.heading(first, class), first);
    let mut is_open = log.line(trace.lines.end - 1).ends_with('{');
    loop {
        let (at, line) = (trace.lines.end, log.line(trace.lines.end));
        if cause.is_match(line) {
            let frames = log.ahead(at + 1, |line| is_frame(line) || cause.is_match(line));
            let frames = frames.filter(|&next| is_frame(log.line(next))).unwrap_or(at + 1);
            trace = trace.followed_by(read(Some(at), frames), true);
        } else if is_open && (line.starts_with(' ') || line == "}") || line.starts_with('\t') {
            // An error's own fields, or what the JVM suppressed.
            is_open &= line != "}";
            trace.lines.end += 1;
        } else {
            break;
        }
    }
    // Node quotes the line that threw. For a syntax error, no frame names it.
    if let Some(caret) = log.back(trace.lines.start, |line| !line.is_empty())
        && log.line(caret).trim_start().starts_with('^')
        && let Some(at) = caret.checked_sub(2).filter(|&at| at >= log.start)
        && let Some(frame) = node_frame(&format!(" at {}:0", log.line(at)))
    {
        trace.lines.start = at;
        if trace.calls.iter().all(|call| call.frame.as_ref() != Some(&frame)) {
            trace.calls.insert(0, Call { frame: Some(frame), at, lines: at..caret + 1 });
        }
    }
    Some(trace)
}

fn jvm_frame(line: &str) -> Option<Frame> {
    let form = pattern!(r"at (?:[^ (]*/)?([^ (/]+)\.[^.(]+\(([^():/]+\.[a-z]+):([0-9]+)\)");
    let (_, [class, file, line]) = form.captures(line)?.extract();
    let folder = class.rsplit_once('.').map(|(package, _)| package.replace('.', "/") + "/");
    Some(Frame { file: folder.unwrap_or_default() + file, line: line.parse().ok()? })
}

fn node_frame(line: &str) -> Option<Frame> {
    let form =
        pattern!(r"(?:at (?:async )?|\()((?:file://)?/[^():?]+)(?:\?[^:]*)?:([0-9]+):[0-9]+\)?[ {,]*$");
    let mut frame = Frame::matching(form, line)?;
    if let Some(path) = frame.file.strip_prefix("file://") {
        frame.file = percent_decode_str(path).decode_utf8_lossy().into_owned();
    }
    Some(frame)
}

/// Each frame is a function, and then its file after a tab.
fn go(log: Log<'_>, first: usize) -> Option<Trace> {
    let frame = |at| Frame::matching(pattern!(r"^\t([^ :]+\.(?:go|s)):([0-9]+)(?: |$)"), log.line(at + 1));
    let is_title = |at| pattern!(r"^goroutine [0-9]+ .*\]:$").is_match(log.line(at));
    frame(first)?;
    let top = first - usize::from(first > log.start && is_title(first - 1));
    let mut trace =
        Trace::new(log, log.heading(top, pattern!("^panic: |^fatal error: |http2?: panic serving ")), top);
    let mut at = first;
    while let Some(found) = frame(at) {
        trace.push(Some(found), at + 1, at..at + 2);
        at += 2;
    }
    // The other goroutines did not fail.
    while log.line(at).is_empty() && is_title(at + 1) {
        at += 2;
        while frame(at).is_some() {
            trace.push(None, at + 1, at - 1..at + 2);
            at += 2;
        }
        trace.lines.end = at;
    }
    Some(trace)
}

fn ruby(log: Log<'_>, first: usize) -> Option<Trace> {
    let frame = |at| Frame::matching(pattern!(r"^[ \t]*(?:from )?([^ :]+):([0-9]+):in [`']"), log.line(at));
    let raised = pattern!(r"^[^ :]+:[0-9]+:in [`'][^']*': (.*)");
    let read = |first: usize| {
        let mut trace = Trace::new(log, log.back(first, |line| !line.is_empty()), first);
        let mut at = first;
        if let Some(groups) = raised.captures(log.line(first)) {
            trace = Trace { summary: groups[1].to_owned(), ..Trace::new(log, Some(first), first) };
            trace.push(frame(first), first, first..first);
            trace.lines.end += 1;
            let rest = log.ahead(first + 1, |line| line.starts_with("\tfrom ") || raised.is_match(line));
            at = rest.filter(|&at| !raised.is_match(log.line(at))).unwrap_or(first + 1);
        }
        while let Some(found) = frame(at).filter(|_| !raised.is_match(log.line(at))) {
            trace.push(Some(found), at, at..at + 1);
            at += 1;
        }
        trace
    };
    frame(first)?;
    let mut trace = read(first);
    while raised.is_match(log.line(trace.lines.end)) {
        let cause = read(trace.lines.end);
        trace = trace.followed_by(cause, true);
    }
    Some(trace)
}

fn rust(log: Log<'_>, first: usize) -> Option<Trace> {
    let title = pattern!(r"thread '.*' .*panicked at (?:'.*', )?([^ :]+\.rs):([0-9]+):[0-9]+:?$");
    let place = Frame::matching(title, log.line(first))?;
    let said_at = first + usize::from(log.line(first).ends_with(':') && first + 1 < log.lines.len());
    let mut trace = Trace::new(log, Some(said_at), first);
    trace.push(Some(place), first, first..first);
    trace.lines = first..said_at + 1;
    let backtrace = log.ahead(said_at + 1, |line| line == "stack backtrace:" || title.is_match(line));
    let Some(mut at) = backtrace.filter(|&at| !title.is_match(log.line(at))) else { return Some(trace) };
    at += 1;
    while pattern!(r"^ +[0-9]+: ").is_match(log.line(at)) {
        let frame = Frame::matching(pattern!(r"^ +at ([^:]+):([0-9]+)"), log.line(at + 1));
        let end = at + 1 + usize::from(frame.is_some());
        trace.push(frame, end - 1, at..end);
        at = end;
    }
    Some(trace)
}

/// A cause is printed before its effect, which follows `Next`.
fn php(log: Log<'_>, first: usize) -> Option<Trace> {
    let read = |first: usize| {
        let place = Frame::matching(pattern!(r" in (/[^:]+):([0-9]+)$"), log.line(first))?;
        (log.line(first + 1) == "Stack trace:").then_some(())?;
        let mut trace = Trace::new(log, Some(first), first);
        trace.push(Some(place), first, first..first);
        let mut at = first + 2;
        trace.lines.end = at;
        while pattern!(r"^#[0-9]+ |^  thrown in ").is_match(log.line(at)) {
            trace.push(
                Frame::matching(pattern!(r"^#[0-9]+ (/[^(]+)\(([0-9]+)\): "), log.line(at)),
                at,
                at..at + 1,
            );
            at += 1;
        }
        Some(trace)
    };
    let mut trace = read(first)?;
    while let next = log.next_text(trace.lines.end)
        && log.line(next).starts_with("Next ")
        && let Some(effect) = read(next)
    {
        trace = trace.followed_by(effect, false);
    }
    Some(trace)
}
