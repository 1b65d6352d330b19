//! Custom resources, by kstatus's rules for the standard conditions.

use std::time::Duration;

use serde_json::Value;
use xianyun_cli_def::workloads::Reason;

use super::{Availability, Problem, Rules};
use crate::application::routes;
use crate::k8s::json::Fields;
use crate::k8s::object::Id;

/// How long a controller gets to give a new object its first condition.
const FIRST_WORD: Duration = Duration::from_secs(3);

/// The groups with a dot in their names that Kubernetes itself serves.
const BUILT_IN: [&str; 16] = [
    "admissionregistration.k8s.io",
    "apiextensions.k8s.io",
    "apiregistration.k8s.io",
    "authentication.k8s.io",
    "authorization.k8s.io",
    "certificates.k8s.io",
    "coordination.k8s.io",
    "discovery.k8s.io",
    "events.k8s.io",
    "flowcontrol.apiserver.k8s.io",
    "networking.k8s.io",
    "node.k8s.io",
    "rbac.authorization.k8s.io",
    "resource.k8s.io",
    "scheduling.k8s.io",
    "storage.k8s.io",
];

pub fn is_custom(id: &Id) -> bool {
    let (group, _) = id.group_kind();
    group.contains('.') && !BUILT_IN.contains(&group)
}

pub fn availability(object: &Value, rules: Rules) -> Availability {
    let generation = object["metadata"]["generation"].count();
    let is_behind =
        |holder: &Value| holder["observedGeneration"].as_i64().is_some_and(|seen| seen < generation);
    let conditions = object["status"]["conditions"].list();
    let find = |kind: &str| conditions.iter().find(|each| each["type"] == kind);
    let ready = find("Ready").or_else(|| find("Available"));
    if is_behind(&object["status"]) || ready.is_some_and(is_behind) {
        return Availability::waiting("its controller has not seen the change", None);
    }
    let stalled = object.condition("Stalled", "True");
    let unready = ready.filter(|condition| condition["status"] != "True");
    if let Some(condition) = stalled.or(object.condition("Reconciling", "True")).or(unready) {
        let [kind, status, reason, message] =
            ["type", "status", "reason", "message"].map(|key| condition[key].text());
        let said = [&*format!("{kind} is {status}"), reason, message].map(str::to_owned);
        let message = said.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(": ");
        return Availability::Unavailable(Problem::new(Reason::NotReady, message, stalled.is_some()));
    }
    let is_new = rules.age(object["metadata"]["creationTimestamp"].text().parse().ok()) < FIRST_WORD;
    match ready {
        Some(_) => Availability::Available,
        // A route has conditions for each of its Gateways, which the wiring judges.
        None if routes::is_route(&Id::of(object)) => Availability::Available,
        None if object["kind"] == "Gateway" && object.condition("Programmed", "True").is_some() => {
            Availability::Available
        }
        None if is_new && conditions.is_empty() && rules.runs_pods => Availability::Settling,
        None => Availability::Unproven("it has no Ready condition".to_owned()),
    }
}
