//! Whether a pod's trouble may end because of what other pods are doing.

use std::time::Duration;

use k8s_openapi::api::core::v1::{Pod, Service};
use k8s_openapi::jiff::Timestamp;

use super::Rules;
use crate::application::{addresses, settings};
use crate::k8s::snapshot::Snapshot;
use crate::k8s::typed::{OptionalText, Typed};
use crate::k8s::{pod, service};

/// After this many exits, about 40 s of back-off, nothing excuses a container.
const EXCUSED_EXITS: i32 = 4;
/// Times are in whole seconds, and a Service takes a moment to reach a pod that became ready.
const LAG: Duration = Duration::from_secs(2);

fn is_unfinished_job(pod: &Pod) -> bool {
    pod.controller().is_some_and(|owner| owner.kind == "Job") && !pod::has_ended(pod)
}

/// Whether a pod is about to give back what it holds of a node or a quota.
pub fn may_make_room(snapshot: &Snapshot) -> bool {
    (snapshot.everywhere::<Pod>())
        .any(|pod| pod.is_terminating() || is_unfinished_job(pod) && pod::spec(pod).node_name.is_some())
}

/// Whether another Job runs that has an account with which to make a Secret or ConfigMap.
pub fn may_make_objects(snapshot: &Snapshot, waiting: &Pod) -> bool {
    snapshot.everywhere::<Pod>().any(|pod| {
        let has_account = !matches!(pod::spec(pod).service_account_name.text(), "" | "default");
        has_account && is_unfinished_job(pod) && pod.uid() != waiting.uid()
    })
}

/// Whether `exits` failures, the last in a run that `began` then, cannot be put down to a server or
/// a Job that was not there yet. Applications that start together often exit until the others answer.
pub fn is_own_fault(
    snapshot: &Snapshot,
    pod: &Pod,
    began: Option<Timestamp>,
    exits: i32,
    rules: Rules,
) -> bool {
    if exits >= EXCUSED_EXITS {
        return true;
    } else if exits < 2 + i32::from(rules.more_may_come) {
        return false;
    }
    let workload = snapshot.workload_of(pod);
    let (mut earliest_failure, mut latest_success) = (began, None);
    for other in snapshot.everywhere::<Pod>() {
        if other.is_terminating()
            || snapshot.workload_of(other) == workload
            || !may_need(snapshot, pod, other)
        {
            continue;
        }
        let crash = pod::containers(other).find_map(|container| pod::crash(other, container));
        if pod::phase(other) == "Succeeded" {
            let ends =
                pod::containers(other).filter_map(|each| Some(each.terminated()?.finished_at.as_ref()?.0));
            latest_success = latest_success.max(ends.max());
        } else if pod::is_serving(other) && !is_unfinished_job(other) {
            latest_success = latest_success.max(pod::since(other, "Ready", "True"));
        } else if let Some(crash) = crash {
            // It may be waiting out its back-off, and work at its next try.
            if pod::phase(other) != "Failed" || exits < EXCUSED_EXITS - 1 {
                earliest_failure = earliest_failure.min(crash.started_at.as_ref().map(|time| time.0));
            }
        } else if !pod::has_ended(other) {
            return false;
        }
    }
    latest_success.is_none_or(|success| earliest_failure.is_some_and(|failure| failure >= success + LAG))
}

/// Whether `other` is a Job, or a server that is not plainly a client of `pod`.
fn may_need(snapshot: &Snapshot, pod: &Pod, other: &Pod) -> bool {
    let services = |of: &Pod| -> Vec<&str> {
        let all = snapshot.all::<Service>(of.namespace());
        all.filter(|each| service::selects(each, of)).map(|each| each.name()).collect()
    };
    let calls = |client: &Pod, names: &[&str]| {
        let settings = settings::of(snapshot, client);
        names.iter().any(|name| addresses::place_of_host(&settings, name).is_some())
    };
    if other.controller().is_some_and(|owner| owner.kind == "Job") {
        return true;
    }
    let theirs = services(other);
    !theirs.is_empty() && (calls(pod, &theirs) || !calls(other, &services(pod)))
}
