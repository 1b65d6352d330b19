//! Reading the end of a container's log, in memory that does not grow with the log.

use std::ops::Range;

use anyhow::Result;
use futures_util::AsyncBufReadExt;
use http::Request;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::Timestamp;
use kube::api::LogParams;

use super::api::{self, Api, Resource};
use super::pod::{self, Role};
use super::typed::Typed;

/// More than is shown is kept, so that a secret across the cut is still recognised.
pub const LINE_BYTES_KEPT: usize = 8 * 1024;
/// Where container runtimes split a line.
const RECORD_BYTES: usize = 16 * 1024;

/// Which lines of a log are wanted.
#[derive(Clone, Copy)]
pub struct Window {
    pub tail: u16,
    pub skip: u32,
    pub previous: bool,
    pub since: Option<Timestamp>,
}

/// A container that has started and is not well, else the one that kubectl would pick.
pub fn default_container(pod: &Pod) -> &str {
    let mut unwell = pod::containers(pod).filter(|each| {
        let is_running = each.running_since().is_some();
        !each.status.ready && (is_running || pod::crash(pod, *each).is_some())
    });
    match (unwell.next(), pod.annotation("kubectl.kubernetes.io/default-container")) {
        (Some(container), _) => container.name(),
        (None, "") => {
            pod::containers(pod).find(|each| each.role == Role::Main).map_or("", |each| each.name())
        }
        (None, chosen) => chosen,
    }
}

/// The request for a log's last `records`, or all of it.
fn request(
    pod: &Pod,
    container: &str,
    records: Option<usize>,
    params: &LogParams,
) -> Result<Request<Vec<u8>>> {
    let container = Some(container.to_owned()).filter(|name| !name.is_empty());
    let params =
        LogParams { container, tail_lines: records.map(i64::try_from).transpose()?, ..params.clone() };
    Ok(Resource::of::<Pod>().requests(pod.namespace())?.logs(&api::segment(pod.name())?, &params)?)
}

/// Hands over the last `tail` lines and then each new one, until the container ends or `take` says to stop.
pub async fn follow(
    api: &Api,
    pod: &Pod,
    container: &str,
    tail: u16,
    take: impl FnMut(&[u8], usize) -> bool,
) -> Result<()> {
    let params = LogParams { follow: true, ..LogParams::default() };
    each_line(api, request(pod, container, Some(tail.into()), &params)?, LINE_BYTES_KEPT, take).await
}

/// As [`follow`], from the first line that the node still has, and with up to `longest` bytes of each.
pub async fn follow_all(
    api: &Api,
    pod: &Pod,
    container: &str,
    longest: usize,
    take: impl FnMut(&[u8], usize) -> bool,
) -> Result<()> {
    let params = LogParams { follow: true, ..LogParams::default() };
    each_line(api, request(pod, container, None, &params)?, longest, take).await
}

/// The lines in a window, oldest first, and whether there are earlier ones.
pub async fn fetch(api: &Api, pod: &Pod, container: &str, window: Window) -> Result<(Vec<String>, bool)> {
    // One line more than is wanted shows whether there are earlier ones.
    let kept = usize::from(window.tail) + 1;
    let wanted = kept + window.skip as usize;
    let params =
        LogParams { previous: window.previous, timestamps: window.since.is_some(), ..LogParams::default() };
    let last = |records| request(pod, container, Some(records), &params);
    // The node counts records, and a long line takes several, so it may send too few lines.
    let mut asked = wanted;
    let mut tail = read(api, last(asked)?, 0..kept).await?;
    while tail.count < wanted && tail.records >= asked {
        asked = 2 * tail.records;
        tail = read(api, last(asked)?, 0..kept).await?;
    }
    let surplus = tail.count.saturating_sub(wanted);
    if surplus > 0 {
        tail = read(api, last(asked)?, surplus..surplus + kept).await?;
    }
    let mut lines = tail.lines;
    if surplus == 0 {
        lines.truncate(tail.count.saturating_sub(window.skip as usize));
    }
    let has_earlier = lines.len() == kept;
    lines.drain(..usize::from(has_earlier));
    if let Some(since) = window.since {
        // The API's own filter goes by whole seconds.
        let fresh = |line: &String| {
            let (time, text) = line.split_once(' ')?;
            (time.parse::<Timestamp>().ok()? >= since).then(|| text.to_owned())
        };
        lines = lines.iter().filter_map(fresh).collect();
    }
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

async fn read(api: &Api, request: Request<Vec<u8>>, keep: Range<usize>) -> Result<Tail> {
    let mut tail = Tail::default();
    let take = |line: &[u8], length: usize| {
        if keep.contains(&tail.count) {
            tail.lines.push(String::from_utf8_lossy(line).trim_end_matches('\r').to_owned());
        }
        tail.count += 1;
        tail.records += 1 + length / RECORD_BYTES;
        true
    };
    each_line(api, request, LINE_BYTES_KEPT, take).await?;
    Ok(tail)
}

/// Hands over the start of each line, and the whole line's length.
async fn each_line(
    api: &Api,
    request: Request<Vec<u8>>,
    longest: usize,
    mut take: impl FnMut(&[u8], usize) -> bool,
) -> Result<()> {
    let mut stream = Box::pin(api.client.request_stream(request).await.map_err(api::explain)?);
    let (mut line, mut line_length) = (Vec::new(), 0_usize);
    loop {
        let chunk = stream.fill_buf().await?;
        let end = chunk.iter().position(|byte| *byte == b'\n');
        let (length, is_over) = (end.unwrap_or(chunk.len()), chunk.is_empty());
        line.extend(&chunk[..length.min(longest - line.len())]);
        line_length += length;
        stream.consume_unpin(length + usize::from(end.is_some()));
        if end.is_some() || (is_over && !line.is_empty()) {
            if !take(&line, std::mem::take(&mut line_length)) {
                return Ok(());
            }
            line.clear();
        }
        if is_over {
            return Ok(());
        }
    }
}
