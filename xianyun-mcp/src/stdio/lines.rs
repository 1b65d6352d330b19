//! Splits input into lines of bounded length.

use tokio::io::{AsyncBufReadExt, AsyncRead, BufReader};

const MAX_OUTLINE: usize = 4096;

pub(super) enum Line {
    Whole(Vec<u8>),
    TooLong { outline: Vec<u8> },
}

pub(super) struct Lines<R> {
    reader: BufReader<R>,
    limit: usize,
    line: Vec<u8>,
    /// Takes over from `line` once the limit is passed.
    overflow: Option<Outline>,
}

impl<R: AsyncRead + Unpin> Lines<R> {
    pub(super) fn new(reader: R, limit: usize) -> Self {
        Self { reader: BufReader::new(reader), limit, line: Vec::new(), overflow: None }
    }

    /// The next line, also a last one without a newline. Nothing is lost if the future is dropped.
    pub(super) async fn next(&mut self) -> Option<Line> {
        loop {
            let available = self.reader.fill_buf().await.ok()?;
            let newline = available.iter().position(|byte| *byte == b'\n');
            let (piece, at_end) = (&available[..newline.unwrap_or(available.len())], available.is_empty());
            if self.overflow.is_none() && self.line.len() + piece.len() > self.limit {
                self.overflow.insert(Outline::default()).feed(&std::mem::take(&mut self.line));
            }
            match &mut self.overflow {
                Some(outline) => outline.feed(piece),
                None => self.line.extend_from_slice(piece),
            }
            let used = piece.len() + usize::from(newline.is_some());
            self.reader.consume(used);

            if newline.is_some() || at_end {
                return match self.overflow.take() {
                    Some(outline) => Some(Line::TooLong { outline: outline.kept }),
                    None if at_end && self.line.is_empty() => None,
                    None => Some(Line::Whole(std::mem::take(&mut self.line))),
                };
            }
        }
    }
}

pub(super) fn outline(json: &[u8]) -> Vec<u8> {
    let mut outline = Outline::default();
    outline.feed(json);
    outline.kept
}

/// A JSON object with its nested objects and lists emptied: enough to learn a request's id.
#[derive(Default)]
struct Outline {
    kept: Vec<u8>,
    depth: usize,
    in_string: bool,
    escaped: bool,
}

impl Outline {
    fn feed(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            let depth_before = self.depth;
            match byte {
                _ if self.escaped => self.escaped = false,
                b'"' => self.in_string = !self.in_string,
                _ if self.in_string => self.escaped = byte == b'\\',
                b'{' | b'[' => self.depth += 1,
                b'}' | b']' => self.depth = self.depth.saturating_sub(1),
                _ => {}
            }
            if self.depth.min(depth_before) <= 1 && self.kept.len() < MAX_OUTLINE {
                self.kept.push(byte);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_outline_keeps_only_the_top_level() {
        let outline = super::outline(br#"{"method":"a}","params":{"id":1,"x":["\"}]\\"]},"id":7}"#);
        assert_eq!(outline, br#"{"method":"a}","params":{},"id":7}"#);
    }
}
