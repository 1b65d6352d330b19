//! The events and log lines that go with a failure: fresh, short, and nothing twice.

use std::collections::{BTreeMap, HashSet};

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::Timestamp;
use xianyun_cli_def::workloads::{Failure, Reason};

use super::Problem;
use crate::k8s::api::Api;
use crate::k8s::logs::{self, Window};
use crate::k8s::redact::Redactor;
use crate::k8s::snapshot::Snapshot;
use crate::k8s::typed::{OptionalText, Typed};
use crate::k8s::{events, pod, reach};

const EVENTS_SHOWN: usize = 2;
const LINES_READ: u16 = 400;
const LINES_SHOWN: usize = 20;
const LOG_BYTES: usize = 800;
const LINE_BYTES: usize = 240;
const MESSAGE_BYTES: usize = 600;

/// Not yet redacted.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Evidence {
    pub events: Vec<String>,
    pub logs: Vec<String>,
}

impl Evidence {
    pub async fn of(api: &Api, snapshot: &Snapshot, problem: &Problem) -> Self {
        let Some(pod) = &problem.pod else { return Self::default() };
        let name = problem.container.as_deref().unwrap_or_else(|| logs::default_container(pod));
        let Some(container) = pod::containers(pod).find(|each| each.name() == name) else {
            return Self::default();
        };
        let crashed = container.last_exit().filter(|_| problem.reason != Reason::NotReady);
        let began = crashed.and_then(|exit| Some(exit.started_at.as_ref()?.0)).or(container.running_since());
        let mut evidence =
            Self { events: warnings(snapshot, pod, began, &problem.message), logs: Vec::new() };
        if crashed.is_none() && began.is_none() {
            return evidence;
        }
        let crashed_earlier = crashed.is_some() && container.running_since().is_some();
        // The container may restart at any moment, which moves its log.
        for previous in [crashed_earlier, !crashed_earlier] {
            let window = Window { tail: LINES_READ, skip: 0, previous, since: None };
            if let Ok((lines, _)) = logs::fetch(api, pod, name, window).await
                && lines.first().is_some_and(|line| !line.starts_with("unable to retrieve container logs"))
            {
                evidence.logs = without_probes(lines, pod, "");
                break;
            }
        }
        evidence
    }

    /// The failure that shows a problem, with as much of the evidence as is worth its bytes.
    pub fn failure(&self, name: &str, object: String, problem: &Problem, redactor: &Redactor) -> Failure {
        Failure {
            object: Some(object),
            pod: problem.pod.as_ref().map(|pod| pod.name().to_owned()),
            events: self.events.iter().map(|event| redactor.clipped(event, LINE_BYTES)).collect(),
            logs: shortened(&self.logs, &[], redactor),
            ..Failure::new(name, problem.reason, redactor.clipped(&problem.message, MESSAGE_BYTES))
        }
    }
}

/// What a pod's containers have logged since a request to `path` was sent.
pub async fn logged_since(api: &Api, pod: &Pod, since: Timestamp, path: &str) -> Vec<String> {
    let mut all = Vec::new();
    for container in pod::containers(pod).filter(|each| each.running_since().is_some()) {
        let window = Window { tail: LINES_READ, skip: 0, previous: false, since: Some(since) };
        if let Ok((lines, _)) = logs::fetch(api, pod, container.name(), window).await {
            all.extend(without_probes(lines, pod, path));
        }
    }
    all
}

/// The pod's latest warnings since `began` that add something to `message`.
pub fn warnings(snapshot: &Snapshot, pod: &Pod, began: Option<Timestamp>, message: &str) -> Vec<String> {
    let is_scheduled = pod::condition(pod, "PodScheduled", "True").is_some();
    let mut seen = HashSet::new();
    let fresh = snapshot.events_about(pod.uid()).into_iter().rev().filter(|event| {
        let (reason, said) = (event.reason.text(), event.message.text().trim());
        let is_said = message.contains(said.trim_start_matches("Error: "))
            || matches!(reason, "BackOff" | "FailedScheduling" | "ErrImageNeverPull")
            || reason == "Failed" && message.contains("image");
        let is_over = reason == "FailedMount" && is_scheduled && began.is_some();
        event.type_.text() == "Warning"
            && events::last_seen(event) >= began
            && !is_said
            && !is_over
            && seen.insert(reason)
    });
    let mut lines: Vec<String> = fresh
        .take(EVENTS_SHOWN)
        .map(|event| format!("{}: {}", event.reason.text(), event.message.text().trim()))
        .collect();
    lines.reverse();
    lines
}

/// Leaves out the access log's lines about probes, except those about the path that was `asked` for.
fn without_probes(mut lines: Vec<String>, pod: &Pod, asked: &str) -> Vec<String> {
    let probes = pod::containers(pod)
        .flat_map(|each| [&each.spec.readiness_probe, &each.spec.liveness_probe, &each.spec.startup_probe]);
    let paths = probes
        .filter_map(|probe| probe.as_ref()?.http_get.as_ref())
        .map(|get| get.path.as_deref().unwrap_or("/"));
    let paths: Vec<&str> = paths.filter(|path| *path != asked).collect();
    let mut client = String::new();
    lines.retain(|line| {
        let words = || line.split([' ', '"']).map(|word| word.trim_start_matches("url:"));
        let is_access = line.contains("GET") || line.contains("url:");
        let is_probe = line.contains("kube-probe/")
            || line.contains(reach::DIAL_PATH)
            || line.contains("Unsupported method ('OPTIONS')")
            || is_access && words().any(|word| paths.contains(&word));
        // busybox logs the answer on a line of its own, which begins with the same client.
        let answer = line.split_once(" response:");
        let is_its_answer = answer.is_some_and(|(from, status)| from == client || status == "501");
        if is_probe {
            words().next().unwrap_or_default().clone_into(&mut client);
        }
        !is_probe && !is_its_answer
    });
    lines
}

/// Whether a line states an error, as opposed to being a frame of its stack.
pub fn states_an_error(line: &str) -> bool {
    let lower = line.to_lowercase();
    !line.starts_with([' ', '\t'])
        && ["error", "exception", "panic", "fatal", "failed", "cannot ", "can't "]
            .iter()
            .any(|word| lower.contains(word))
}

/// A line without the long numbers, such as a client's port, in which its repeats differ.
fn gist(line: &str) -> String {
    let runs = line.as_bytes().chunk_by(|one, other| one.is_ascii_digit() == other.is_ascii_digit());
    let kept: Vec<&[u8]> = runs.filter(|run| run.len() < 4 || !run[0].is_ascii_digit()).collect();
    String::from_utf8_lossy(&kept.concat()).into_owned()
}

/// The lines at the indexes in `first`, and then the last distinct lines that there is room for, in
/// the log's order. With none to put first, the last line that states an error is.
pub fn shortened(lines: &[String], first: &[usize], redactor: &Redactor) -> Vec<String> {
    let error = lines.iter().rposition(|line| states_an_error(line)).filter(|_| first.is_empty());
    let (mut shown, mut seen, mut bytes) = (BTreeMap::new(), HashSet::new(), 0);
    for index in first.iter().copied().chain(error).chain((0..lines.len()).rev()) {
        if lines[index].trim_matches([' ', '^', '~', '-']).is_empty() || !seen.insert(gist(&lines[index])) {
            continue;
        }
        let line = redactor.clipped(&lines[index], LINE_BYTES);
        if shown.len() == LINES_SHOWN || bytes + line.len() > LOG_BYTES {
            break;
        }
        bytes += line.len() + 3;
        shown.insert(index, line);
    }
    shown.into_values().collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::k8s::fixtures::{at, event, pod, typed};
    use crate::k8s::redact::Secrets;

    fn lines(text: &str) -> Vec<String> {
        text.lines().map(str::to_owned).collect()
    }

    #[test]
    fn probe_requests_are_left_out_of_a_log() {
        let probed =
            pod("web", json!({"readinessProbe": {"httpGet": {"path": "/healthz", "port": 80}}}), json!({}));
        let log = "10.0.0.1 \"GET /healthz HTTP/1.1\" 200\n[::1]:7: url:/healthz\n[::1]:7: response:200\n\
                   \"GET /x\" kube-probe/1.34\n\"GET /healthz2 HTTP/1.1\" 500\nno handler for /healthz";
        let kept = without_probes(lines(log), &typed(probed), "");
        assert_eq!(kept, ["\"GET /healthz2 HTTP/1.1\" 500", "no handler for /healthz"]);
    }

    #[test]
    fn a_long_stack_keeps_its_error_and_repeats_nothing() {
        let frames: String =
            (0..90).map(|n| format!("\tat com.shop.Layer{}.call(Layer.java)\n", n / 2)).collect();
        let log = lines(&format!("starting\njava.lang.NullPointerException: price\n{frames}"));
        let shown = shortened(&log, &[], &Secrets::default().redactor().unwrap());
        assert_eq!(shown[0], "java.lang.NullPointerException: price");
        assert_eq!(shown.len(), HashSet::<&String>::from_iter(&shown).len());
        assert!(shown.concat().len() <= LOG_BYTES + LINE_BYTES);
    }

    #[test]
    fn an_event_from_before_the_fault_is_left_out() {
        let web = pod("web", json!({}), json!({}));
        let objects = [event(&web, "Unhealthy", "at start-up", 3), event(&web, "Evicted", "now", 200)];
        let found = warnings(&Snapshot::of(objects), &typed(web), at(100).parse().ok(), "");
        assert_eq!(found, ["Evicted: now"]);
    }
}
