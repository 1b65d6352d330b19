//! No node takes the pod. The scheduler says which test failed, and the nodes give the values.

use k8s_openapi::api::core::v1::{Node, Pod, Taint, Toleration};

use super::Case;
use crate::k8s::json;
use crate::k8s::pod::{self, Role};
use crate::k8s::typed::{OptionalLabels, OptionalList, OptionalText, Typed, amount, selects, spell_selector};
use crate::rollout::{Workload, neighbours};
use crate::session::output::some_of;
use crate::verdict::judge::Cause;

pub(super) fn cause(case: Case<'_>) -> Option<Cause> {
    let (pod, said) = (case.pod()?, |words: &str| case.problem.said.contains(words));
    let nodes: Vec<&Node> = case.snapshot().all::<Node>("").map(|node| &**node).collect();
    let cause = (said("were unschedulable").then(|| cordon(&nodes)).flatten())
        .or_else(|| said("untolerated taint").then(|| taint(case, pod, &nodes))?)
        .or_else(|| said("node affinity/selector").then(|| node_selector(case, pod, &nodes))?)
        .or_else(|| said("node affinity/selector").then(|| node_affinity(case, pod, &nodes))?)
        .or_else(|| said("anti-affinity").then(|| anti_affinity(case, pod, nodes.len()))?)
        .or_else(|| requests(case, pod, &nodes))?;
    let certain = cause.certain && !case.rules.room_may_come;
    Some(cause.certain_if(certain))
}

fn cordon(nodes: &[&Node]) -> Option<Cause> {
    let node =
        nodes.iter().find(|node| node.spec.as_ref().is_some_and(|spec| spec.unschedulable == Some(true)))?;
    let name = node.name();
    let hint = format!("the node is cordoned; a person can run `xianyun kubectl uncordon {name}`");
    Some(Cause::new(node.id(), "/spec/unschedulable", hint).certain_if(nodes.len() == 1))
}

fn tolerates(toleration: &Toleration, taint: &Taint) -> bool {
    ["", &*taint.effect].contains(&toleration.effect.text())
        && ["", &*taint.key].contains(&toleration.key.text())
        && (toleration.operator.text() == "Exists" || toleration.value.text() == taint.value.text())
}

fn taint(case: Case<'_>, pod: &Pod, nodes: &[&Node]) -> Option<Cause> {
    let tolerations = pod::spec(pod).tolerations.list();
    let (node, taint) = nodes.iter().find_map(|node| {
        let mut taints =
            node.spec.as_ref()?.taints.list().iter().filter(|taint| taint.effect != "PreferNoSchedule");
        Some((node, taints.find(|taint| !tolerations.iter().any(|each| tolerates(each, taint)))?))
    })?;
    let value = taint.value.as_ref().map(|value| format!("={value}")).unwrap_or_default();
    let has = format!(
        "{} has the taint {}{value}:{}",
        if nodes.len() == 1 { "the node" } else { node.name() },
        taint.key,
        taint.effect
    );
    Some(match taint.key.starts_with("node.kubernetes.io/") {
        true => Cause::new(
            node.id(),
            "/spec/taints",
            format!("{has}, which Kubernetes sets on a node that is not well"),
        ),
        false => {
            let hint = format!("{has}; add a toleration for it, or have a person remove it");
            Cause::in_pod(case.workload, "/tolerations", hint).certain_if(nodes.len() == 1)
        }
    })
}

fn what_nodes_have(nodes: &[&Node], key: &str) -> String {
    let mut values: Vec<String> =
        nodes.iter().filter_map(|node| node.labels().get(key)).map(|it| format!("{key}={it}")).collect();
    values.dedup();
    match (values.is_empty(), nodes.len()) {
        (true, _) => format!("no node has the label {key}"),
        (false, 1) => format!("the node has {}", values[0]),
        (false, _) => format!("the nodes have {}", some_of(&values)),
    }
}

fn node_selector(case: Case<'_>, pod: &Pod, nodes: &[&Node]) -> Option<Cause> {
    let mut wanted = pod::spec(pod).node_selector.map_or_empty().iter();
    let (key, value) =
        wanted.find(|(key, value)| !nodes.iter().any(|node| node.labels().get(*key) == Some(value)))?;
    let hint = format!("nodeSelector asks for {key}={value}, and {}", what_nodes_have(nodes, key));
    let field = format!("/nodeSelector/{}", json::pointer_step(key));
    Some(Cause::in_pod(case.workload, &field, hint).certain_if(!nodes.is_empty()))
}

fn node_affinity(case: Case<'_>, pod: &Pod, nodes: &[&Node]) -> Option<Cause> {
    let affinity = pod::spec(pod).affinity.as_ref()?.node_affinity.as_ref()?;
    let terms = &affinity.required_during_scheduling_ignored_during_execution.as_ref()?.node_selector_terms;
    let mut rules = terms.iter().flat_map(|term| term.match_expressions.list());
    let rule = rules.find(|rule| {
        !nodes.iter().any(|node| {
            let label = node.labels().get(&rule.key);
            let is_listed = label.is_some_and(|label| rule.values.list().contains(label));
            match &*rule.operator {
                "In" => is_listed,
                "NotIn" => !is_listed,
                "DoesNotExist" => label.is_none(),
                _ => label.is_some(),
            }
        })
    })?;
    let (key, values) = (&rule.key, rule.values.list().join(", "));
    let hint = format!(
        "nodeAffinity requires {key} {} [{values}], and {}",
        rule.operator,
        what_nodes_have(nodes, key)
    );
    Some(Cause::in_pod(case.workload, "/affinity/nodeAffinity", hint).certain_if(nodes.len() == 1))
}

fn anti_affinity(case: Case<'_>, pod: &Pod, nodes: usize) -> Option<Cause> {
    let repels = |one: &Pod, other: &Pod| {
        let affinity = pod::spec(one).affinity.as_ref()?.pod_anti_affinity.as_ref()?;
        affinity.required_during_scheduling_ignored_during_execution.list().iter().find_map(|term| {
            let selector =
                term.label_selector.as_ref().filter(|selector| selects(selector, other.labels()))?;
            Some(format!("{} on one {}", spell_selector(selector), term.topology_key))
        })
    };
    let mut placed = (case.snapshot().all::<Pod>(pod.namespace())).filter(|other| {
        pod::spec(other).node_name.is_some() && !other.is_terminating() && !pod::has_ended(other)
    });
    let (holder, rule, rival) = placed.find_map(|other| match repels(pod, other) {
        Some(rule) => Some((pod, rule, &**other)),
        None => Some((&**other, repels(other, pod)?, pod)),
    })?;
    let (holder, rival) = (case.snapshot().workload_of(holder), case.snapshot().workload_of(rival));
    let hint = format!(
        "podAntiAffinity of {} forbids another pod with {rule}, which {} has, and the cluster has {nodes} node(s); \
         make the rule preferred, or run fewer replicas",
        holder.short(),
        rival.short()
    );
    let may_leave = neighbours::may_make_room(case.snapshot()) || has_old_pods(case);
    Some(Cause::in_pod(&holder, "/affinity/podAntiAffinity", hint).certain_if(!may_leave))
}

fn has_old_pods(case: Case<'_>) -> bool {
    Workload::find(case.snapshot(), case.workload).is_some_and(|found| !found.old_pods.is_empty())
}

/// Every resource that is short, with the first that no node could ever give as the one to edit.
fn requests(case: Case<'_>, pod: &Pod, nodes: &[&Node]) -> Option<Cause> {
    let short =
        case.problem.said.split("Insufficient ").skip(1).filter_map(|rest| rest.split([' ', ',']).next());
    let mut causes: Vec<Cause> =
        short.filter_map(|name| request(case, pod, nodes, name.trim_end_matches('.'))).collect();
    causes.sort_by_key(|cause| !cause.certain);
    let hint = Vec::from_iter(causes.iter().map(|cause| &*cause.hint)).join("; ");
    Some(Cause { hint, ..causes.into_iter().next()? })
}

fn request(case: Case<'_>, pod: &Pod, nodes: &[&Node], resource: &str) -> Option<Cause> {
    let requests: Vec<_> = pod::containers(pod)
        .filter_map(|each| Some((each, each.spec.resources.as_ref()?.requests.as_ref()?.get(resource)?)))
        .collect();
    let (container, asked) = requests.iter().max_by(|a, b| amount(a.1).total_cmp(&amount(b.1)))?;
    let lasting = requests.iter().filter(|(each, _)| each.role != Role::Init);
    let total = lasting.map(|(_, request)| amount(request)).sum::<f64>().max(amount(asked));
    let rooms = nodes.iter().filter_map(|node| node.status.as_ref()?.allocatable.as_ref()?.get(resource));
    // A request that is not written is the limit.
    let limit = container.spec.resources.as_ref().and_then(|it| it.limits.as_ref()?.get(resource));
    let section = if limit == Some(asked) && resource.contains('/') { "limits" } else { "requests" };
    let field = format!("{}/resources/{section}/{}", container.pointer(), json::pointer_step(resource));
    let Some(room) = rooms.map(amount).max_by(f64::total_cmp) else {
        let hint =
            format!("container {} requests {resource}, which no node has; remove it", container.name());
        return (!nodes.is_empty()).then(|| Cause::in_pod(case.workload, &field, hint).certain_if(true));
    };
    let has = if resource == "cpu" || resource.contains('/') {
        room.to_string()
    } else {
        format!("{}Mi", (room / 1_048_576.0).floor())
    };
    let hint = format!(
        "container {} requests {resource} {}, and {} has {has}{}; lower the request",
        container.name(),
        asked.0,
        if nodes.len() == 1 { "the node" } else { "the largest node" },
        if total > room { "" } else { ", of which other pods have requested the rest" }
    );
    Some(Cause::in_pod(case.workload, &field, hint).certain_if(total > room))
}
