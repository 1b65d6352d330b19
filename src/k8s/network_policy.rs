//! What NetworkPolicies allow. The node's firewall is made from these answers, so they also
//! explain each connection that it drops.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use k8s_openapi::api::core::v1::{Namespace, Pod};
use k8s_openapi::api::networking::v1::{IPBlock, NetworkPolicy, NetworkPolicyPeer, NetworkPolicyPort};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::ResourceExt;
use kube::core::{Selector, SelectorExt};

type Labels = BTreeMap<String, String>;

const NAME_LABEL: &str = "kubernetes.io/metadata.name";

/// The namespaces and names under which ingress controllers are usually installed.
const INGRESS_CONTROLLERS: [(&str, &str); 3] =
    [("ingress-nginx", "ingress-nginx"), ("traefik", "traefik"), ("kube-system", "traefik")];

/// One end of a connection.
#[derive(Clone, Copy, Debug)]
pub enum Peer<'a> {
    Pod(&'a Pod),
    /// An address that is no pod's. A pod and its own node always reach each other.
    Address(Ipv4Addr),
    /// The cluster's DNS, which counts as a pod of `kube-system` with `k8s-app=kube-dns`.
    NameServer,
    /// xianyun's own, which counts as a pod of whichever controller a policy was written for.
    IngressController,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Ingress,
    Egress,
}

/// Why a connection is dropped.
#[derive(Clone, Debug)]
pub struct Block<'a> {
    /// Egress from the caller, or ingress to the callee.
    pub direction: Direction,
    /// Those that isolate that pod. None of them allows the connection.
    pub policies: Vec<&'a NetworkPolicy>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ports<'a> {
    /// Of every protocol.
    All,
    Range {
        protocol: &'a str,
        first: u16,
        last: u16,
    },
}

pub struct Policies<'a> {
    policies: Vec<&'a NetworkPolicy>,
    namespaces: BTreeMap<&'a str, &'a Labels>,
}

impl<'a> Policies<'a> {
    pub fn new(
        policies: impl IntoIterator<Item = &'a NetworkPolicy>,
        namespaces: impl IntoIterator<Item = &'a Namespace>,
    ) -> Self {
        let named = |it: &'a Namespace| Some((it.metadata.name.as_deref()?, it.labels()));
        Self {
            policies: Vec::from_iter(policies),
            namespaces: namespaces.into_iter().filter_map(named).collect(),
        }
    }

    /// What drops a connection, if anything does. `port` is the one on the receiving pod, and
    /// `protocol` is `TCP`, `UDP` or `SCTP`.
    pub fn blocks(&self, from: Peer, to: Peer, port: u16, protocol: &str) -> Option<Block<'a>> {
        let covers = |ports: &Ports| match *ports {
            Ports::All => true,
            Ports::Range { protocol: own, first, last } => own == protocol && (first..=last).contains(&port),
        };
        [(Direction::Egress, from, to), (Direction::Ingress, to, from)].into_iter().find_map(
            |(direction, own, other)| {
                let Peer::Pod(pod) = own else { return None };
                let is_open = self.open_ports(pod, direction, other).iter().any(covers);
                (!is_open).then(|| Block { direction, policies: self.isolating(pod, direction) })
            },
        )
    }

    /// The policies that select a pod for this direction. With none, everything is allowed.
    pub fn isolating(&self, pod: &Pod, direction: Direction) -> Vec<&'a NetworkPolicy> {
        let isolates = |policy: &&NetworkPolicy| {
            let Some(spec) = &policy.spec else { return false };
            let has_direction = match (list(&spec.policy_types), direction) {
                ([], Direction::Ingress) => true,
                ([], Direction::Egress) => !list(&spec.egress).is_empty(),
                (types, Direction::Ingress) => types.iter().any(|it| it == "Ingress"),
                (types, Direction::Egress) => types.iter().any(|it| it == "Egress"),
            };
            has_direction
                && namespace(&policy.metadata) == namespace(&pod.metadata)
                && selects(spec.pod_selector.as_ref(), pod.labels())
        };
        self.policies.iter().copied().filter(|_| !is_on_host(pod)).filter(isolates).collect()
    }

    /// The ports of the receiving end that one pod's policies leave open, to or from `other`.
    pub fn open_ports(&self, pod: &Pod, direction: Direction, other: Peer) -> BTreeSet<Ports<'a>> {
        let other = match other {
            Peer::Pod(on_host) if is_on_host(on_host) => node_address(on_host).map_or(other, Peer::Address),
            _ => other,
        };
        let is_exempt = match other {
            Peer::Pod(other) => {
                (&other.metadata.namespace, &other.metadata.name)
                    == (&pod.metadata.namespace, &pod.metadata.name)
            }
            Peer::Address(address) => Some(address) == node_address(pod),
            Peer::NameServer | Peer::IngressController => false,
        };
        let policies = self.isolating(pod, direction);
        if is_exempt || policies.is_empty() {
            return [Ports::All].into();
        }
        let receiver = if direction == Direction::Ingress { Peer::Pod(pod) } else { other };
        let mut open = BTreeSet::new();
        for (peers, ports) in policies.into_iter().flat_map(|policy| rules(policy, direction)) {
            if peers.is_empty() || peers.iter().any(|peer| self.matches(peer, pod, other)) {
                if ports.is_empty() {
                    return [Ports::All].into();
                }
                open.extend(ports.iter().filter_map(|port| range(port, receiver)));
            }
        }
        open
    }

    /// Every range that an `ipBlock` names. Two addresses that lie in the same ones are treated alike.
    pub fn address_ranges(&self) -> impl Iterator<Item = Ipv4Net> {
        let rules = (self.policies.iter())
            .flat_map(|policy| [Direction::Ingress, Direction::Egress].map(|it| rules(policy, it)));
        let blocks = rules.flatten().flat_map(|(peers, _)| peers).flat_map(|peer| &peer.ip_block);
        blocks.flat_map(|block| list(&block.except).iter().chain([&block.cidr])).flat_map(|it| it.parse())
    }

    /// Whether an entry of `from` or `to`, in a policy that selects `pod`, stands for `other`.
    fn matches(&self, peer: &NetworkPolicyPeer, pod: &Pod, other: Peer) -> bool {
        if let Some(block) = &peer.ip_block {
            let address = match other {
                Peer::Pod(other) => other.status.as_ref().and_then(|it| it.pod_ip.as_ref()?.parse().ok()),
                Peer::Address(address) => Some(address),
                Peer::NameServer | Peer::IngressController => node_address(pod),
            };
            return address.is_some_and(|address| contains(block, address));
        }
        let is_namespace = |name: &str| match &peer.namespace_selector {
            None => name == namespace(&pod.metadata),
            Some(selector) => {
                let mut labels = self.namespaces.get(name).map_or_else(Labels::new, |it| (*it).clone());
                labels.insert(NAME_LABEL.to_owned(), name.to_owned());
                selects(Some(selector), &labels)
            }
        };
        let is_pod = |namespace: &str, labels: &Labels| {
            selects(peer.pod_selector.as_ref(), labels) && is_namespace(namespace)
        };
        match other {
            Peer::Pod(other) => is_pod(namespace(&other.metadata), other.labels()),
            Peer::Address(_) => false,
            Peer::NameServer => is_pod("kube-system", &labels([("k8s-app", "kube-dns")])),
            Peer::IngressController => {
                let is_usual = INGRESS_CONTROLLERS.iter().any(|&(namespace, name)| {
                    let own = [
                        ("app.kubernetes.io/name", name),
                        ("app.kubernetes.io/instance", name),
                        ("app.kubernetes.io/component", "controller"),
                    ];
                    is_pod(namespace, &labels(own))
                });
                // A namespace that this cluster lacks may be the controller's where the project really runs.
                let is_elsewhere =
                    peer.namespace_selector.is_some() && !self.namespaces.keys().any(|it| is_namespace(it));
                is_usual || is_elsewhere
            }
        }
    }
}

fn rules(policy: &NetworkPolicy, direction: Direction) -> Vec<(&[NetworkPolicyPeer], &[NetworkPolicyPort])> {
    let Some(spec) = &policy.spec else { return Vec::new() };
    match direction {
        Direction::Ingress => {
            list(&spec.ingress).iter().map(|it| (list(&it.from), list(&it.ports))).collect()
        }
        Direction::Egress => list(&spec.egress).iter().map(|it| (list(&it.to), list(&it.ports))).collect(),
    }
}

/// `None` for a name that the receiver does not give to any port.
fn range<'a>(port: &'a NetworkPolicyPort, receiver: Peer) -> Option<Ports<'a>> {
    let protocol = port.protocol.as_deref().unwrap_or("TCP");
    let (first, last) = match &port.port {
        None => (0, u16::MAX.into()),
        Some(IntOrString::Int(first)) => (*first, port.end_port.unwrap_or(*first)),
        Some(IntOrString::String(name)) => named_port(receiver, name, protocol).map(|it| (it, it))?,
    };
    Some(Ports::Range { protocol, first: first.try_into().ok()?, last: last.try_into().ok()? })
}

fn named_port(receiver: Peer, name: &str, protocol: &str) -> Option<i32> {
    let spec = match receiver {
        Peer::Pod(pod) => pod.spec.as_ref()?,
        Peer::NameServer => {
            return matches!((name, protocol), ("dns", "UDP") | ("dns-tcp", "TCP")).then_some(53);
        }
        Peer::Address(_) | Peer::IngressController => return None,
    };
    let sidecars = list(&spec.init_containers).iter().filter(|it| it.restart_policy.is_some());
    let mut ports = spec.containers.iter().chain(sidecars).flat_map(|container| list(&container.ports));
    ports
        .find(|it| it.name.as_deref() == Some(name) && it.protocol.as_deref().unwrap_or("TCP") == protocol)
        .map(|it| it.container_port)
}

fn contains(block: &IPBlock, address: Ipv4Addr) -> bool {
    let has_it = |range: &String| range.parse::<Ipv4Net>().is_ok_and(|range| range.contains(&address));
    has_it(&block.cidr) && !list(&block.except).iter().any(has_it)
}

/// No selector selects everything.
fn selects(selector: Option<&LabelSelector>, labels: &Labels) -> bool {
    selector.is_none_or(|it| Selector::try_from(it.clone()).is_ok_and(|selector| selector.matches(labels)))
}

fn is_on_host(pod: &Pod) -> bool {
    pod.spec.as_ref().is_some_and(|spec| spec.host_network == Some(true))
}

fn node_address(pod: &Pod) -> Option<Ipv4Addr> {
    pod.status.as_ref()?.host_ip.as_ref()?.parse().ok()
}

fn namespace(metadata: &ObjectMeta) -> &str {
    metadata.namespace.as_deref().unwrap_or_default()
}

fn labels<const N: usize>(pairs: [(&str, &str); N]) -> Labels {
    pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).into()
}

fn list<T>(items: &Option<Vec<T>>) -> &[T] {
    items.as_deref().unwrap_or_default()
}
