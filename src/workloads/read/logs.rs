//! `logs`: the end of a container's log, in memory that does not grow with the log.

use std::ops::Range;

use anyhow::{Result, bail, ensure};
use futures_util::AsyncBufReadExt;
use serde_json::Value;
use xianyun_cli_def::workloads::{LogsArgs, LogsReport};

use super::RESULT_BYTES;
use crate::workloads::api::{self, Api, Resource};
use crate::workloads::json::Fields;
use crate::workloads::object::Id;
use crate::workloads::rollout::{self, Look};
use crate::workloads::secrets::Redactor;
use crate::workloads::{Site, kinds, text};

const LINE_BYTES: usize = 2000;
/// More than is shown is kept, so that a secret across the cut is still recognised.
const LINE_BYTES_KEPT: usize = 8 * 1024;
/// Where container runtimes split a line.
const RECORD_BYTES: usize = 16 * 1024;

const WORKLOADS: [(&str, &str); 6] = [
    ("apps/v1", "Deployment"),
    ("apps/v1", "StatefulSet"),
    ("apps/v1", "DaemonSet"),
    ("batch/v1", "Job"),
    ("apps/v1", "ReplicaSet"),
    ("v1", "Pod"),
];

/// Which lines of a log are wanted.
#[derive(Clone, Copy)]
pub struct Window {
    pub tail: u16,
    pub skip: u32,
    pub previous: bool,
}

pub async fn command(site: &Site, args: &LogsArgs) -> Result<u8> {
    if let Some(why) = site.cluster.why_no_pods()? {
        bail!("there are no logs, since pods cannot run here: {why}");
    }
    let (id, look) = find(site, args).await?;
    let mut pods: Vec<&Value> = look.pods.iter().collect();
    pods.sort_by_key(|pod| std::cmp::Reverse(pod["metadata"]["creationTimestamp"].time()));
    pods.extend(&look.old_pods);
    let Some((pod, other_pods)) = pods.split_first() else { bail!("{id} has no pod; `events` may say why") };

    let container = args.container.as_deref().unwrap_or_else(|| default_container(pod));
    let mut others: Vec<&str> = rollout::containers(pod).map(|(spec, ..)| spec["name"].text()).collect();
    ensure!(
        others.contains(&container),
        "{} has no container {container:?}; it has {}",
        pod.name(),
        others.join(", ")
    );
    others.retain(|other| *other != container);

    let window = Window { tail: args.tail, skip: args.skip, previous: args.previous };
    let (lines, has_earlier) = fetch(&site.api, pod, container, window).await?;
    let redactor = Redactor::for_namespaces(&site.api, [id.namespace].into()).await?;
    let mut bytes = 0;
    let clean = lines.iter().rev().map(|line| redactor.clipped(line, LINE_BYTES) + "\n");
    let shown: Vec<String> = clean
        .take_while(|line| {
            bytes += line.len();
            bytes <= RESULT_BYTES
        })
        .collect();

    let mut more = Vec::new();
    if has_earlier || shown.len() < lines.len() {
        more.push(format!("for earlier lines, repeat with skip {}", args.skip as usize + shown.len()));
    }
    if !others.is_empty() {
        more.push(format!("other containers: {}", others.join(", ")));
    }
    if !other_pods.is_empty() {
        let names: Vec<&str> = other_pods.iter().map(|pod| pod.name()).collect();
        more.push(format!("other pods: {}", text::some_of(&names)));
    }
    site.session.report(&LogsReport {
        pod: pod.name().to_owned(),
        container: container.to_owned(),
        text: shown.into_iter().rev().collect(),
        more: (!more.is_empty()).then(|| more.join("; ")),
    })?;
    Ok(0)
}

async fn find(site: &Site, args: &LogsArgs) -> Result<(Id, Look)> {
    let mut wanted = WORKLOADS.to_vec();
    let mut name = args.workload.as_str();
    if let Some((kind, rest)) = name.split_once('/') {
        let kind = kinds::find(&site.api, kind).await?.kind;
        wanted.retain(|(_, each)| *each == kind);
        ensure!(!wanted.is_empty(), "a {kind} has no logs of its own; name a Deployment, Job or pod");
        name = rest;
    }
    let namespaces = super::namespaces(site, args.namespace.as_deref())?;
    let mut ids = Vec::new();
    for namespace in &namespaces {
        ids.extend(wanted.iter().map(|(api_version, kind)| Id::new(api_version, kind, namespace, name)));
    }
    let looks = api::each(ids.iter().map(|id| Look::take(&site.api, id)).collect()).await?;
    let mut found: Vec<(Id, Look)> =
        ids.into_iter().zip(looks).filter_map(|(id, look)| Some((id, look?))).collect();
    match found.len() {
        1 => Ok(found.remove(0)),
        0 => bail!(
            "there is no workload or pod {name:?} in the namespace {}; `get pods` lists them",
            namespaces.join(" or ")
        ),
        _ => {
            let ids: Vec<&Id> = found.iter().map(|(id, _)| id).collect();
            bail!("{name:?} could be {}; give the namespace, or KIND/NAME", text::some_of(&ids))
        }
    }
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
