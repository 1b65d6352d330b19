//! Reads one page of a job's output, whether it is in the job's record or in a log of any size.

use std::io::{self, Write};

use crate::api::Api;
use crate::report::OutputPage;

/// Keeps the bytes of one page from a stream, and a margin on each side in which to adjust its ends.
#[derive(Default)]
pub struct Window {
    offset: u64,
    limit: u64,
    /// The place in the stream of `bytes[0]`, and of the first byte that is not wanted.
    first: u64,
    last: u64,
    seen: u64,
    bytes: Vec<u8>,
}

impl Window {
    pub fn new(api: &Api, offset: u64, limit: u64) -> Self {
        // Room for a key, and for a character on each side of it.
        let margin = api.keys().map(str::len).max().unwrap_or_default() as u64 + 8;
        let (first, last) = (offset.saturating_sub(margin), offset.saturating_add(limit + margin));
        Self { offset, limit, first, last, seen: 0, bytes: Vec::new() }
    }

    pub fn is_full(&self) -> bool {
        self.seen >= self.last
    }

    /// The page, cut to at most about `limit` bytes. `total` is the size that xyOps gives for the output.
    ///
    /// Its ends move outward so as to divide neither a character nor a key, whose halves would not be redacted.
    pub fn page(&self, api: &Api, limit: u64, total: u64) -> (String, OutputPage) {
        let place = |offset: u64| (offset - self.first).min(self.bytes.len() as u64) as usize;
        let (mut start, mut end) = (place(self.offset), place(self.offset + limit.min(self.limit)));
        let is_inside_a_character = |at: usize| self.bytes.get(at).is_some_and(|byte| byte & 0xc0 == 0x80);
        start = (start.saturating_sub(3)..=start).rfind(|&at| !is_inside_a_character(at)).unwrap_or(start);
        end = (end..=end + 3).find(|&at| !is_inside_a_character(at)).unwrap_or(end);
        for key in api.keys().map(str::as_bytes) {
            let across = |cut: usize| {
                (cut.saturating_sub(key.len() - 1)..cut).find(|&at| self.bytes[at..].starts_with(key))
            };
            start = across(start).unwrap_or(start);
            end = across(end).map_or(end, |at| at + key.len());
        }
        let total = if self.is_full() { total.max(self.seen) } else { self.seen };
        let (offset, next) = (self.first + start as u64, self.first + end as u64);
        let page =
            OutputPage { offset: offset.min(total), next_offset: (next < total).then_some(next), total };
        (String::from_utf8_lossy(&self.bytes[start..end]).into_owned(), page)
    }
}

impl Write for Window {
    fn write(&mut self, chunk: &[u8]) -> io::Result<usize> {
        let place = |offset: u64| offset.saturating_sub(self.seen).min(chunk.len() as u64) as usize;
        self.bytes.extend_from_slice(&chunk[place(self.first)..place(self.last)]);
        self.seen += chunk.len() as u64;
        Ok(chunk.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Fills `window` from a log as it arrives, and stops reading once it is full.
pub async fn fill(mut window: Window, mut response: reqwest::Response) -> io::Result<Window> {
    // xyOps sends the log as it is stored, whatever was asked for; a proxy may unpack it.
    if response.headers().get(reqwest::header::CONTENT_ENCODING).is_none_or(|encoding| encoding != "gzip") {
        while !window.is_full()
            && let Some(chunk) = response.chunk().await.map_err(io::Error::other)?
        {
            window.write_all(&chunk)?;
        }
        return Ok(window);
    }
    let mut decoder = flate2::write::GzDecoder::new(window);
    while let Some(chunk) = response.chunk().await.map_err(io::Error::other)? {
        // One chunk can unpack to a thousand times its size.
        for part in chunk.chunks(4096) {
            decoder.write_all(part)?;
            if decoder.get_ref().is_full() {
                return Ok(std::mem::take(decoder.get_mut()));
            }
            tokio::task::yield_now().await;
        }
    }
    decoder.finish()
}
