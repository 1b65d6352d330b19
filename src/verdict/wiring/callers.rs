//! Pods whose settings name a port that a Service lacks. They can stay ready while they try it again and again.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::Pod;
use xianyun_cli_def::workloads::Reason;

use super::{Deployed, Look};
use crate::k8s::api::Api;
use crate::k8s::pod;
use crate::k8s::snapshot::Snapshot;
use crate::k8s::typed::Typed;
use crate::rollout::Problem;
use crate::rollout::evidence;
use crate::verdict::causes::addresses;

/// Fails those whose logs show that they tried, since a setting may be unused. Says whether there are any.
pub(super) async fn check(
    api: &Api,
    snapshot: &Snapshot,
    deployed: &[&Deployed<'_>],
    look: &mut Look,
) -> bool {
    let mut seen = BTreeSet::new();
    for pod in snapshot.everywhere::<Pod>().filter(|pod| pod::is_serving(pod)) {
        for address in addresses::of(snapshot, pod) {
            let Some(service) = address.find(snapshot) else { continue };
            let Some(cause) = address.missing_port(service) else { continue };
            let Some(object) = deployed.iter().find(|each| *each.id == service.id()) else { continue };
            let caller = snapshot.workload_of(pod);
            if !seen.insert((caller.to_string(), cause.hint.clone())) {
                continue;
            }
            let logs = evidence::logged_since(api, pod, pod.created().unwrap_or_default(), "").await;
            if logs.iter().any(|line| address.is_unreached_in(line)) {
                let problem =
                    Problem::new(Reason::Miswired, format!("{caller} logs that it cannot reach it"), true);
                look.fail(object, Problem { pod: Some(pod.clone()), ..problem }, cause);
            } else {
                look.notes.push(format!("{caller}: {}; its log shows no failed try", cause.hint));
            }
        }
    }
    !seen.is_empty()
}
