//! Settings that Kubernetes accepts and never complains of. One that cannot work fails, and one that is
//! probably a slip is a note.

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::autoscaling::v2::{HorizontalPodAutoscaler, MetricSpec};
use k8s_openapi::api::core::v1::{Pod, ResourceRequirements, Service};
use k8s_openapi::api::networking::v1::NetworkPolicy;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use xianyun_cli_def::workloads::Reason;

use super::Wiring;
use crate::application::Application;
use crate::k8s::object::Id;
use crate::k8s::pod::{self, Role};
use crate::k8s::service;
use crate::k8s::snapshot::Snapshot;
use crate::k8s::typed::{OptionalList, OptionalText, Typed, selects, spell_selector};
use crate::rollout::{Problem, Workload};
use crate::verdict::judge::Cause;
use crate::verdict::judge::causes::{container, routing, startup};

pub(super) fn check(wiring: &mut Wiring<'_>) {
    let (app, snapshot) = (wiring.app, wiring.app.snapshot);
    for object in wiring.deployed.clone() {
        let id @ Id { namespace, name, .. } = &object.id;
        let slip = match id.group_kind() {
            ("autoscaling", "HorizontalPodAutoscaler") => {
                if let Some(cause) = snapshot.get(namespace, name).and_then(|it| missing_request(app, id, it))
                {
                    wiring.fail(object, Problem::new(Reason::Miswired, "it can never scale", true), cause);
                }
                None
            }
            ("policy", "PodDisruptionBudget") => {
                snapshot.get(namespace, name).and_then(|it| budget(snapshot, id, it))
            }
            ("apps", "StatefulSet") => {
                snapshot.get(namespace, name).and_then(|it| governing_service(snapshot, id, it))
            }
            ("networking.k8s.io", "NetworkPolicy") => (snapshot.get::<NetworkPolicy>(namespace, name))
                .and_then(|it| {
                    selects_nothing(snapshot, id, "podSelector", it.spec.as_ref()?.pod_selector.as_ref()?)
                }),
            _ => None,
        };
        slip.into_iter().for_each(|cause| wiring.note(id, cause, ""));
        if let Some(pod) = Workload::find(snapshot, id).and_then(|workload| workload.pods.first().copied()) {
            if let Some(cause) = container::unfilled_variable(snapshot, pod) {
                wiring.fail(
                    object,
                    Problem::new(Reason::Miswired, "one of its variables is not filled in", true),
                    cause,
                );
            }
            container::missing_sub_path(snapshot, pod)
                .into_iter()
                .for_each(|(cause, _)| wiring.note(id, cause, ""));
        }
    }
}

/// Utilisation is a share of the request, so every container that is measured needs one.
fn missing_request(app: &Application<'_>, id: &Id, scaler: &HorizontalPodAutoscaler) -> Option<Cause> {
    fn measured(metric: &MetricSpec) -> Option<(&str, Option<&str>)> {
        let of_pod = metric.resource.as_ref().map(|it| (&it.target, &*it.name, None));
        let of_one =
            metric.container_resource.as_ref().map(|it| (&it.target, &*it.name, Some(&*it.container)));
        let (target, resource, container) = of_pod.or(of_one)?;
        (target.type_ == "Utilization").then_some((resource, container))
    }
    let scaled = &app.references(id).first()?.to;
    // A pod has the requests that its limits or a LimitRange gave it, which the template may lack.
    let pod = *Workload::find(app.snapshot, scaled)?.pods.first()?;
    scaler.spec.as_ref()?.metrics.list().iter().filter_map(measured).find_map(|(resource, only)| {
        let has_request = |resources: &Option<ResourceRequirements>| {
            resources.as_ref().and_then(|it| it.requests.as_ref()).is_some_and(|it| it.contains_key(resource))
        };
        let mut containers = pod::containers(pod).filter(|it| it.role != Role::Init && only.is_none_or(|name| name == it.name()));
        let lacking = containers.find(|it| !has_request(&it.spec.resources)).filter(|_| !has_request(&pod::spec(pod).resources))?;
        let hint = format!(
            "{} scales on {resource} utilisation, and container {} requests no {resource}; set resources.requests.{resource}",
            id.short(),
            lacking.name()
        );
        Some(Cause::in_pod(scaled, &format!("{}/resources", lacking.pointer()), hint).certain_if(true))
    })
}

fn selects_nothing(snapshot: &Snapshot, id: &Id, key: &str, selector: &LabelSelector) -> Option<Cause> {
    let makers = routing::makers(snapshot);
    let here = Vec::from_iter(makers.iter().filter(|maker| maker.id.namespace == id.namespace));
    let is_used = here.is_empty()
        || here.iter().any(|maker| selects(selector, maker.labels))
        || snapshot.all::<Pod>(&id.namespace).any(|pod| selects(selector, pod.labels()));
    (!is_used).then(|| {
        Cause::new(
            id.clone(),
            format!("/spec/{key}"),
            format!("its {key} {} matches no pod", spell_selector(selector)),
        )
    })
}

fn budget(snapshot: &Snapshot, id: &Id, budget: &PodDisruptionBudget) -> Option<Cause> {
    let spec = budget.spec.as_ref()?;
    let selector = spec.selector.as_ref()?;
    let pods = snapshot
        .all::<Pod>(&id.namespace)
        .filter(|pod| selects(selector, pod.labels()) && pod::is_serving(pod))
        .count();
    if pods == 0 {
        return selects_nothing(snapshot, id, "selector", selector);
    }
    // Kubernetes rounds a percentage up.
    let count = |amount: &IntOrString| match amount {
        IntOrString::Int(count) => usize::try_from(*count).ok(),
        IntOrString::String(share) => {
            Some((pods * share.strip_suffix('%')?.parse::<usize>().ok()?).div_ceil(100))
        }
    };
    let (key, amount) = match (&spec.min_available, &spec.max_unavailable) {
        (Some(least), _) if count(least)? >= pods => ("minAvailable", least),
        (_, Some(most)) if count(most)? == 0 => ("maxUnavailable", most),
        _ => return None,
    };
    let hint = format!(
        "{key}: {} allows no eviction of its {pods} pod(s), so a node cannot be drained",
        service::spell_port(amount)
    );
    Some(Cause::new(id.clone(), format!("/spec/{key}"), hint))
}

fn governing_service(snapshot: &Snapshot, id: &Id, set: &StatefulSet) -> Option<Cause> {
    let name = Some(set.spec.as_ref()?.service_name.text()).filter(|name| !name.is_empty())?;
    let named = Id::new("v1", "Service", &id.namespace, name);
    let why = match snapshot.get::<Service>(&id.namespace, name) {
        Some(found) if service::is_headless(found) => return None,
        Some(_) => format!("Service {name} is not headless (clusterIP: None)"),
        None if snapshot.lacks(&named) => startup::no_such_object(snapshot, &named),
        None => return None,
    };
    Some(Cause::new(id.clone(), "/spec/serviceName", format!("its pods get no names of their own: {why}")))
}
