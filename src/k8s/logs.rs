//! Reading the end of a container's log, in memory that does not grow with the log.

use std::ops::Range;

use anyhow::Result;
use futures_util::AsyncBufReadExt;
use serde_json::Value;

use super::api::{self, Api, Resource};
use super::json::Fields;
use super::rollout;

/// More than is shown is kept, so that a secret across the cut is still recognised.
const LINE_BYTES_KEPT: usize = 8 * 1024;
/// Where container runtimes split a line.
const RECORD_BYTES: usize = 16 * 1024;

/// Which lines of a log are wanted.
#[derive(Clone, Copy)]
pub struct Window {
    pub tail: u16,
    pub skip: u32,
    pub previous: bool,
}

/// A container that has started and is not well, else the one that kubectl would pick.
pub fn default_container(pod: &Value) -> &str {
    let mut unwell = rollout::containers(pod).filter(|(_, status, ends)| {
        let has_started = status["state"].get("waiting").is_none() || status["restartCount"].count() > 0;
        let has_succeeded = *ends && status["state"]["terminated"]["exitCode"] == 0;
        has_started && !has_succeeded && status["ready"] == false
    });
    match (unwell.next(), pod.annotation("kubectl.kubernetes.io/default-container")) {
        (Some((spec, ..)), _) => spec["name"].text(),
        (None, "") => pod["spec"]["containers"][0]["name"].text(),
        (None, chosen) => chosen,
    }
}

/// The lines in a window, oldest first, and whether there are earlier ones.
pub async fn fetch(api: &Api, pod: &Value, container: &str, window: Window) -> Result<(Vec<String>, bool)> {
    // One line more than is wanted shows whether there are earlier ones.
    let kept = usize::from(window.tail) + 1;
    let wanted = kept + window.skip as usize;
    let path = Resource::builtin("v1", "Pod").path_of(pod.namespace(), pod.name())? + "/log";
    let previous = if window.previous { "true" } else { "" };
    let url = |records: usize| {
        api::url(
            &path,
            &[("container", container), ("tailLines", &records.to_string()), ("previous", previous)],
        )
    };
    // The node counts records, and a long line takes several, so it may send too few lines.
    let mut asked = wanted;
    let mut tail = read(api, &url(asked), 0..kept).await?;
    while tail.count < wanted && tail.records >= asked {
        asked = 2 * tail.records;
        tail = read(api, &url(asked), 0..kept).await?;
    }
    let surplus = tail.count.saturating_sub(wanted);
    if surplus > 0 {
        tail = read(api, &url(asked), surplus..surplus + kept).await?;
    }
    let mut lines = tail.lines;
    if surplus == 0 {
        lines.truncate(tail.count.saturating_sub(window.skip as usize));
    }
    let has_earlier = lines.len() == kept;
    lines.drain(..usize::from(has_earlier));
    Ok((lines, has_earlier))
}

/// What the node sent of a log.
#[derive(Default)]
struct Tail {
    /// Only those that were to be kept.
    lines: Vec<String>,
    count: usize,
    records: usize,
}

async fn read(api: &Api, url: &str, keep: Range<usize>) -> Result<Tail> {
    let stream = api.client.request_stream(http::Request::get(url).body(Vec::new())?).await;
    let mut stream = Box::pin(stream.map_err(api::explain)?);
    let (mut tail, mut line, mut line_length) = (Tail::default(), Vec::new(), 0_usize);
    loop {
        let chunk = stream.fill_buf().await?;
        let end = chunk.iter().position(|byte| *byte == b'\n');
        let (length, is_over) = (end.unwrap_or(chunk.len()), chunk.is_empty());
        line.extend(&chunk[..length.min(LINE_BYTES_KEPT - line.len())]);
        line_length += length;
        stream.consume_unpin(length + usize::from(end.is_some()));
        if end.is_some() || (is_over && !line.is_empty()) {
            if keep.contains(&tail.count) {
                tail.lines.push(String::from_utf8_lossy(&line).trim_end_matches('\r').to_owned());
            }
            tail.count += 1;
            tail.records += 1 + std::mem::take(&mut line_length) / RECORD_BYTES;
            line.clear();
        }
        if is_over {
            return Ok(tail);
        }
    }
}
