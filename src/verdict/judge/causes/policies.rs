//! Which part of which NetworkPolicy drops a call. The evaluator that makes the node's rules is asked
//! what would get through if one rule named no peers, or no ports.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{Namespace, Pod};
use k8s_openapi::api::networking::v1::{NetworkPolicy, NetworkPolicyPort};

use crate::application::Backend;
use crate::k8s::network_policy::{Block, Direction, Peer, Policies};
use crate::k8s::object::Id;
use crate::k8s::service;
use crate::k8s::snapshot::Snapshot;
use crate::k8s::typed::{Labels, OptionalList, Typed, spell};
use crate::verdict::judge::Cause;

const DNS_PORT: u16 = 53;

/// `to` is the pod and port that the call would land on. With none, it is the lookup that is dropped.
pub(super) fn cause(
    snapshot: &Snapshot,
    from: Peer<'_>,
    block: &Block<'_>,
    to: Option<(&Arc<Pod>, u16)>,
) -> Cause {
    let (callee, port, protocol) =
        to.map_or((Peer::NameServer, DNS_PORT, "UDP"), |(pod, port)| (Peer::Pod(pod), port, "TCP"));
    let place = match to {
        Some((pod, port)) => format!("port {port} of {}", snapshot.workload_of(pod).short()),
        None => "the cluster's DNS".to_owned(),
    };
    let (caller, in_full) = match from {
        Peer::Pod(pod) => (snapshot.workload_of(pod).short(), describe(snapshot, pod)),
        _ => (
            "the ingress controller".to_owned(),
            "the ingress controller's namespace, such as ingress-nginx".to_owned(),
        ),
    };
    let (section, peers, other) = match block.direction {
        Direction::Ingress => ("ingress", "from", in_full),
        Direction::Egress => ("egress", "to", to.map_or(place.clone(), |(pod, _)| describe(snapshot, pod))),
    };
    let lets_through = |policy: NetworkPolicy| {
        let policies = Policies::new([&policy], snapshot.everywhere::<Namespace>().map(Arc::as_ref));
        policies.blocks(from, callee, port, protocol).is_none_or(|it| it.direction != block.direction)
    };
    let blame = |policy: &NetworkPolicy, field: String, why: String| {
        let hint = format!("NetworkPolicy {} keeps {caller} from {place}: {why}", policy.name());
        Cause::new(
            Id::new("networking.k8s.io/v1", "NetworkPolicy", policy.namespace(), policy.name()),
            field,
            hint,
        )
        .certain_if(true)
    };
    let rules = || {
        block.policies.iter().flat_map(|policy| {
            ports_by_rule(policy, block.direction)
                .into_iter()
                .enumerate()
                .map(move |(index, ports)| (*policy, index, ports))
        })
    };
    if let Some((policy, index, ports)) = rules()
        .find(|(policy, index, _)| lets_through(loosened(policy, block.direction, *index, Part::Ports)))
    {
        let listed = Vec::from_iter(ports.iter().map(spell_port)).join(", ");
        return blame(
            policy,
            format!("/spec/{section}/{index}/ports"),
            format!("its rule allows only the ports {listed}"),
        );
    }
    let mut open_to_others = rules()
        .filter(|(policy, index, _)| lets_through(loosened(policy, block.direction, *index, Part::Peers)));
    // A rule for all ports of some pods was not meant for DNS.
    if let Some((policy, index, _)) = open_to_others.find(|(.., ports)| to.is_some() || !ports.is_empty()) {
        return blame(
            policy,
            format!("/spec/{section}/{index}/{peers}"),
            format!("its rule's `{peers}` does not select {other}"),
        );
    }
    let policy = rules().next().map_or(block.policies[0], |(policy, ..)| policy);
    let advice =
        if to.is_some() { format!("for {other}") } else { format!("for port {DNS_PORT}, over UDP and TCP") };
    blame(policy, format!("/spec/{section}"), format!("add an {section} rule {advice}"))
}

/// The policy that keeps the ingress controller from a backend's pods, if there is one.
pub fn keeping_out_ingress(snapshot: &Snapshot, backend: &Backend) -> Option<Cause> {
    let (found, number) = (backend.find(snapshot)?, backend.port_number(snapshot)?);
    let served = service::tcp_port(found, number)?;
    let policies = Policies::new(
        snapshot.everywhere::<NetworkPolicy>().map(Arc::as_ref),
        snapshot.everywhere::<Namespace>().map(Arc::as_ref),
    );
    // Only a node that sees traffic runs xianyun's own controller, and enforces policies as they are read here.
    service::pods(snapshot, found).into_iter().filter(|_| snapshot.observed.traffic.is_some()).find_map(
        |pod| {
            let port = service::target_port(served, pod)?;
            let block = policies.blocks(Peer::IngressController, Peer::Pod(pod), port, "TCP")?;
            Some(cause(snapshot, Peer::IngressController, &block, Some((pod, port))))
        },
    )
}

fn describe(snapshot: &Snapshot, pod: &Pod) -> String {
    let is_chosen = |key: &str| !key.ends_with("-hash") && !key.contains("kubernetes.io/pod-");
    let labels: Labels = pod.labels().clone().into_iter().filter(|(key, _)| is_chosen(key)).collect();
    format!(
        "{} ({})",
        snapshot.workload_of(pod),
        if labels.is_empty() { "no labels".to_owned() } else { spell(&labels) }
    )
}

fn spell_port(port: &NetworkPolicyPort) -> String {
    let first = port.port.as_ref().map_or("all".to_owned(), service::spell_port);
    let last = port.end_port.map(|last| format!("-{last}")).unwrap_or_default();
    format!("{first}{last}/{}", port.protocol.as_deref().unwrap_or("TCP"))
}

fn ports_by_rule(policy: &NetworkPolicy, direction: Direction) -> Vec<&[NetworkPolicyPort]> {
    let spec = policy.spec.iter();
    match direction {
        Direction::Ingress => spec.flat_map(|it| it.ingress.list()).map(|rule| rule.ports.list()).collect(),
        Direction::Egress => spec.flat_map(|it| it.egress.list()).map(|rule| rule.ports.list()).collect(),
    }
}

#[derive(Clone, Copy)]
enum Part {
    Peers,
    Ports,
}

/// The policy with one part of one rule left open.
fn loosened(policy: &NetworkPolicy, direction: Direction, index: usize, part: Part) -> NetworkPolicy {
    let mut policy = policy.clone();
    let spec = policy.spec.get_or_insert_default();
    let rule = match direction {
        Direction::Ingress => {
            spec.ingress.iter_mut().flatten().nth(index).map(|it| (&mut it.from, &mut it.ports))
        }
        Direction::Egress => {
            spec.egress.iter_mut().flatten().nth(index).map(|it| (&mut it.to, &mut it.ports))
        }
    };
    match (rule, part) {
        (Some((peers, _)), Part::Peers) => *peers = None,
        (Some((_, ports)), Part::Ports) => *ports = None,
        (None, _) => {}
    }
    policy
}
