//! An error in the application: in the service that was asked, or in one behind it.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{Pod, Service};

use super::addresses;
use crate::k8s::snapshot::Snapshot;
use crate::k8s::typed::Typed;
use crate::k8s::{pod, service};
use crate::rollout::evidence::states_an_error;

/// A pod that a request may have reached, and what it has logged since.
pub struct Witness {
    pub pod: Arc<Pod>,
    /// How many calls lie between it and the request; `None` if no address is known to lead to it.
    pub depth: Option<usize>,
    pub logs: Vec<String>,
}

/// The pods that were asked, then those that they call, then every other pod behind a Service.
pub fn witnesses(snapshot: &Snapshot, asked: Vec<Arc<Pod>>, most: usize) -> Vec<Witness> {
    let mut found: Vec<Witness> =
        asked.into_iter().map(|pod| Witness { pod, depth: Some(0), logs: Vec::new() }).collect();
    let add = |found: &mut Vec<Witness>, service: &Service, depth| {
        for pod in service::pods(snapshot, service) {
            if found.len() < most
                && pod::phase(pod) == "Running"
                && found.iter().all(|each| each.pod.uid() != pod.uid())
            {
                found.push(Witness { pod: pod.clone(), depth, logs: Vec::new() });
            }
        }
    };
    let mut next = 0;
    while let Some(Witness { pod, depth, .. }) = found.get(next) {
        let (called, depth) = (addresses::of(snapshot, pod), depth.map(|depth| depth + 1));
        called
            .iter()
            .filter_map(|address| address.find(snapshot))
            .for_each(|service| add(&mut found, service, depth));
        next += 1;
    }
    snapshot.everywhere::<Service>().for_each(|service| add(&mut found, service, None));
    found
}

/// How much a log says that the fault is this pod's: 3 for a stack, 2 for an error, 1 for a 5xx answer.
fn guilt(logs: &[String]) -> u8 {
    let of_line = |line: &String| {
        let is_frame = ["Traceback (", "panic", "goroutine ", "  File \"", "\tat ", "    at "]
            .iter()
            .any(|it| line.starts_with(it));
        let has_5xx =
            line.split([' ', ':', '=', ',', '"']).any(|word| matches!(word, "500" | "502" | "503" | "504"));
        if is_frame {
            3
        } else if states_an_error(line) {
            2
        } else {
            u8::from(has_5xx)
        }
    };
    logs.iter().map(of_line).max().unwrap_or(0)
}

/// Whether a log or an answer passes the blame on to a server that was called.
fn passes_blame(text: &str) -> bool {
    let text = text.to_lowercase();
    let signs = [
        "http error 5",
        "server error:",
        "status code 5",
        "returned 5",
        "returned error",
        "upstream",
        "bad gateway",
        "status 502",
    ];
    signs.iter().any(|sign| text.contains(sign))
}

/// The witness whose error it is. `answer` describes what the request got.
pub fn culprit<'a>(witnesses: &'a [Witness], answer: &str) -> Option<&'a Witness> {
    let asked = witnesses.iter().filter(|each| each.depth == Some(0));
    let mut culprit = asked.min_by_key(|each| std::cmp::Reverse(guilt(&each.logs)))?;
    for witness in witnesses.iter().filter(|each| each.depth != Some(0) && guilt(&each.logs) > 0) {
        let blames_another = culprit.logs.iter().any(|line| passes_blame(line))
            || culprit.depth == Some(0) && passes_blame(answer);
        let (own, theirs) = (guilt(&culprit.logs), guilt(&witness.logs));
        // A pod that nothing is known to call may be logging about something else.
        let takes_over = match witness.depth {
            Some(_) => blames_another || theirs > own || theirs == own && witness.depth > culprit.depth,
            None => blames_another || own < 2 && theirs > own && answer.contains("status 5"),
        };
        if takes_over {
            culprit = witness;
        }
    }
    Some(culprit)
}

/// The line that says the most about an error.
pub fn last_error(logs: &[String]) -> Option<&String> {
    logs.iter().rfind(|line| states_an_error(line))
}
