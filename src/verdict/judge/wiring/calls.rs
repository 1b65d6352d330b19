//! Pods that are ready, and all the while fail to reach a server or are refused by the API.

use std::collections::HashMap;

use k8s_openapi::api::core::v1::Pod;
use xianyun_cli_def::workloads::Reason;

use super::Wiring;
use crate::application::Obstacle;
use crate::k8s::pod;
use crate::k8s::typed::Typed;
use crate::rollout::Problem;
use crate::verdict::judge::causes::credentials::Login;
use crate::verdict::judge::causes::{calls, permissions};

pub(super) fn check(wiring: &mut Wiring<'_>) {
    let (app, scope, snapshot) = (wiring.app, wiring.scope, wiring.app.snapshot);
    // A check's own pods are not among these, since a test may expect a refusal.
    let workloads = wiring.deployed.iter().copied().filter(|each| each.id.workload_kind().is_some());
    let workloads: HashMap<String, _> = workloads.map(|each| (each.id.text_key(), each)).collect();
    let judged = |pod: &Pod| {
        workloads.get(&snapshot.workload_of(pod).text_key()).copied().filter(|_| !pod::has_ended(pod))
    };

    for call in app.calls().iter().filter(|call| !calls::is_ignored(scope, call)) {
        let Some(object) = judged(call.pod) else { continue };
        let is_tried = call.failures() > 0 || call.attempts.is_some() && call.obstacle.is_some();
        let is_slip = call.obstacle.as_ref().is_some_and(|it| !matches!(it, Obstacle::NoEndpoints));
        let cause =
            calls::explain(app, scope, call, scope.rules).filter(|cause| !scope.ignores(&cause.object));
        match cause {
            Some(cause) if cause.certain && calls::is_needed(call) => {
                let is_secret = call.host_at.as_ref().is_some_and(|place| place.is_secret);
                let server = if is_secret { "a server" } else { &call.host };
                let message = match i32::try_from(call.failures()).unwrap_or(i32::MAX) {
                    0 => format!("it has been calling {server}, and no new call can get through"),
                    tries => format!("it has tried {} to reach {server}, and cannot", pod::times(tries)),
                };
                wiring.fail(
                    object,
                    Problem { pod: Some(call.pod.clone()), ..Problem::new(Reason::Miswired, message, true) },
                    cause,
                );
            }
            Some(cause) if is_tried => wiring.note(&call.from, cause, ""),
            // Many addresses are optional, so one that was never tried is noted only if it is a plain slip.
            Some(cause) if cause.certain && is_slip => {
                wiring.note(&call.from, cause, " (no call to it was seen)")
            }
            _ => {
                let login = Login::of(app, call)
                    .and_then(|login| login.wrong_password().or(login.missing_password()));
                if let Some(cause) = login
                    .or_else(|| calls::tls_to_plain_port(app, call))
                    .or_else(|| calls::closed_loopback(app, call))
                {
                    wiring.note(&call.from, cause, "");
                }
            }
        }
    }
    for pod in snapshot.everywhere::<Pod>().filter(|pod| !pod.is_terminating()) {
        for (denial, object) in permissions::denials(snapshot, pod).filter_map(|it| Some((it, judged(pod)?)))
        {
            let cause = permissions::explain(snapshot, pod, denial).certain_if(true);
            match denial.attempts.total {
                _ if scope.ignores(&cause.object) => {}
                1 => wiring.note(&object.id, cause, ""),
                tries => {
                    let message = format!("the API server has refused it {tries} times");
                    wiring.fail(
                        object,
                        Problem { pod: Some(pod.clone()), ..Problem::new(Reason::Forbidden, message, true) },
                        cause,
                    );
                }
            }
        }
    }
    let gap = match &snapshot.observed.traffic {
        _ if workloads.is_empty() || !scope.rules.runs_pods => None,
        None => Some("the calls that pods make: only the native node can see them"),
        Some(traffic) => {
            traffic.is_incomplete.then_some("some of the calls that pods make: there were too many to follow")
        }
    };
    wiring.findings.not_checked.extend(gap.map(str::to_owned));
}
