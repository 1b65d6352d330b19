//! What a command prints, held in bounded memory however much that is.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use super::lock;
use crate::redact::Redactor;
use crate::text;

const MAX_PROGRESS_CHARS: usize = 200;
/// How far back in stderr a line of progress is looked for.
const PROGRESS_WINDOW: usize = 4096;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Stream {
    Stdout,
    Stderr,
}

pub(crate) struct Streams {
    stdout: Mutex<Capture>,
    stderr: Mutex<Capture>,
    /// A handler's own progress message, and how long stderr was when it came.
    note: Mutex<Option<(String, u64)>>,
    redactor: Arc<Redactor>,
}

impl Streams {
    pub(super) fn new(stdout_limit: usize, stderr_limit: usize, redactor: Arc<Redactor>) -> Self {
        let capture = |limit| Mutex::new(Capture { limit, ..Capture::default() });
        Self {
            stdout: capture(stdout_limit),
            stderr: capture(stderr_limit),
            note: Mutex::default(),
            redactor,
        }
    }

    fn capture(&self, stream: Stream) -> &Mutex<Capture> {
        match stream {
            Stream::Stdout => &self.stdout,
            Stream::Stderr => &self.stderr,
        }
    }

    pub(crate) fn write(&self, stream: Stream, bytes: &[u8]) {
        lock(self.capture(stream)).write(bytes);
    }

    pub(crate) fn note(&self, message: String) {
        let position = lock(&self.stderr).total;
        *lock(&self.note) = Some((message, position));
    }

    /// The last whole line of stderr, or the handler's note if that is newer.
    pub(super) fn latest_progress(&self) -> Option<String> {
        let note = lock(&self.note).clone();
        let stderr = lock(&self.stderr);
        let line = match note {
            Some((note, position)) if position == stderr.total => readable(note.as_bytes(), &self.redactor),
            _ => {
                let available =
                    if stderr.is_whole() { stderr.kept.len() + stderr.tail.len() } else { stderr.tail.len() };
                let mut recent: Vec<_> = stderr
                    .kept
                    .iter()
                    .chain(&stderr.tail)
                    .rev()
                    .take(available.min(PROGRESS_WINDOW))
                    .copied()
                    .collect();
                recent.reverse();
                let mut text = readable(&recent, &self.redactor);
                if (recent.len() as u64) < stderr.total {
                    drop_start(&mut text, self.redactor.longest());
                }
                let (whole_lines, _) = text.rsplit_once(['\n', '\r'])?;
                whole_lines.rsplit(['\n', '\r']).find(|line| !line.trim().is_empty())?.to_owned()
            }
        };
        Some(text::abridge(line.trim(), MAX_PROGRESS_CHARS).into_owned())
    }

    /// Takes what was printed. Whatever is written later is dropped.
    pub(super) fn take(&self, stream: Stream) -> Printed {
        let Capture { mut kept, tail, total, .. } = std::mem::take(&mut *lock(self.capture(stream)));
        kept.extend(tail);
        Printed { kept, total }
    }
}

/// The first and the last half of `limit` bytes.
#[derive(Default)]
struct Capture {
    limit: usize,
    kept: Vec<u8>,
    tail: VecDeque<u8>,
    total: u64,
}

impl Capture {
    fn write(&mut self, bytes: &[u8]) {
        self.total += bytes.len() as u64;
        let head_room = self.limit / 2 - self.kept.len();
        let (head, rest) = bytes.split_at(head_room.min(bytes.len()));
        self.kept.extend_from_slice(head);

        let tail_size = self.limit.div_ceil(2);
        let rest = &rest[rest.len().saturating_sub(tail_size)..];
        self.tail.drain(..(self.tail.len() + rest.len()).saturating_sub(tail_size));
        self.tail.extend(rest);
    }

    fn is_whole(&self) -> bool {
        self.total <= self.limit as u64
    }
}

pub(super) struct Printed {
    /// All of it, or a head and a tail with nothing to mark the join.
    kept: Vec<u8>,
    total: u64,
}

impl Printed {
    /// The bytes, unless there were more than `limit`.
    pub(super) fn within(&self, limit: usize) -> Option<&[u8]> {
        (self.total <= limit as u64).then_some(&self.kept)
    }

    /// Text from at most `limit` bytes, which is no more than was captured.
    pub(super) fn text(&self, limit: usize, redactor: &Redactor) -> String {
        if let Some(whole) = self.within(limit) {
            return readable(whole, redactor);
        }
        let mut head = readable(&self.kept[..limit / 2], redactor);
        let mut tail = readable(&self.kept[self.kept.len() - limit.div_ceil(2)..], redactor);
        // A cut can fall inside a character, or inside a secret, which then matches nothing.
        let margin = redactor.longest();
        let end = (0..=head.len().saturating_sub(margin)).rfind(|end| head.is_char_boundary(*end));
        head.truncate(end.unwrap_or_default());
        drop_start(&mut tail, margin);
        let omitted = self.total - limit.saturating_sub(2 * margin) as u64;
        let broken = char::REPLACEMENT_CHARACTER;
        format!(
            "{}\n[… {omitted} bytes left out …]\n{}",
            head.trim_end_matches(broken),
            tail.trim_start_matches(broken)
        )
    }
}

fn drop_start(text: &mut String, bytes: usize) {
    let start = (bytes..text.len()).find(|start| text.is_char_boundary(*start));
    text.drain(..start.unwrap_or(text.len()));
}

/// Valid UTF-8 without colour codes or secrets.
fn readable(bytes: &[u8], redactor: &Redactor) -> String {
    let text = String::from_utf8_lossy(bytes);
    let text = redactor.text(&text);
    if text.contains('\x1b') {
        // Line by line, so that an escape sequence which never ends takes no more than its line.
        let lines: Vec<_> =
            text.split('\n').map(|line| anstream::adapter::strip_str(line).to_string()).collect();
        // Again, since a colour code inside a secret would have hidden it.
        redactor.text(&lines.join("\n")).into_owned()
    } else {
        text.into_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn capture(text: &str, limit: usize, piece: usize, redactor: &Redactor) -> String {
        let streams = Streams::new(limit, limit, Arc::default());
        text.as_bytes().chunks(piece).for_each(|bytes| streams.write(Stream::Stdout, bytes));
        streams.take(Stream::Stdout).text(limit, redactor)
    }

    #[test]
    fn head_and_tail_do_not_depend_on_how_the_bytes_arrive() {
        for piece in 1..12 {
            assert_eq!(capture("0123456789", 10, piece, &Redactor::default()), "0123456789");
            assert_eq!(
                capture("0123456789", 5, piece, &Redactor::default()),
                "01\n[… 5 bytes left out …]\n789"
            );
            assert_eq!(capture("闲云野鹤", 8, piece, &Redactor::default()), "闲\n[… 4 bytes left out …]\n鹤");
        }
    }

    #[test]
    fn an_escape_sequence_that_never_ends_takes_only_its_line() {
        for opening in ["\x1b]0;title", "\x1bP", "\x1b[", "\x1b_", "\x1b"] {
            let shown = capture(&format!("before{opening}\nerror: it broke\n"), 100, 7, &Redactor::default());
            assert_eq!(shown, "before\nerror: it broke\n");
        }
    }

    #[test]
    fn a_cut_through_a_secret_shows_no_part_of_it() {
        let mut redactor = Redactor::default();
        redactor.add("QRSTUVWX");
        for limit in 1..80 {
            let shown = capture(&"QRSTUVWX...".repeat(8), limit, 7, &redactor);
            assert!(!shown.contains(char::is_uppercase), "{shown}");
        }
    }
}
