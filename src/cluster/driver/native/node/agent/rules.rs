//! The node's firewall, as input for `iptables-restore`.
//!
//! No rule here accepts a packet. Each either stops it or leaves it to the rest of the node, so a
//! policy cannot open anything.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;

use ipnet::{Ipv4Net, Ipv4Subnets};
use k8s_openapi::api::core::v1::Pod;

use crate::cluster::driver::native::addresses::{
    GATEWAY_STAND_IN_PORT, INGRESS_GROUP, NODE_IP, POD_NETWORK, SERVICE_NETWORK,
};
use crate::k8s::network_policy::{Direction, Peer, Policies, Ports};

/// The chains that never change, and the jumps to them.
pub fn hooks() -> String {
    // What is still addressed to a Service here has no endpoint or no such port. A reset refuses it at
    // once, where a caller can take a second to notice kube-proxy's ICMP error.
    // A connection that was open when a policy came is reset, so that its owner does not wait on it.
    // An Ingress can have the controller call any address, so the node's loopback is closed to that.
    format!(
        "*filter
:XIANYUN-POLICY - [0:0]
:XIANYUN-EGRESS - [0:0]
:XIANYUN-INGRESS - [0:0]
:XIANYUN-DENY - [0:0]
-A XIANYUN-POLICY -m conntrack --ctstate RELATED -j RETURN
-A XIANYUN-POLICY -m conntrack --ctstate ESTABLISHED --ctdir REPLY -j RETURN
-A XIANYUN-POLICY -j XIANYUN-EGRESS
-A XIANYUN-POLICY -j XIANYUN-INGRESS
-A XIANYUN-DENY -p tcp -m conntrack --ctstate ESTABLISHED -j REJECT --reject-with tcp-reset
-A XIANYUN-DENY -j DROP
-I FORWARD 1 -d {SERVICE_NETWORK} -p tcp -m conntrack --ctstate NEW -j REJECT --reject-with tcp-reset
-I FORWARD 2 -d {SERVICE_NETWORK} -m conntrack --ctstate NEW -j REJECT
-I FORWARD 3 -j XIANYUN-POLICY
-I INPUT -d {NODE_IP} -p udp --dport 53 -j XIANYUN-POLICY
-I INPUT -d {NODE_IP} -p tcp --dport 53 -j XIANYUN-POLICY
-I OUTPUT -d {POD_NETWORK} -m owner --gid-owner {INGRESS_GROUP} -j XIANYUN-POLICY
-I OUTPUT -d 127.0.0.0/8 -p tcp --syn ! --dport {GATEWAY_STAND_IN_PORT} -m owner --gid-owner {INGRESS_GROUP} -j REJECT --reject-with tcp-reset
COMMIT
"
    )
}

/// The chains that follow the policies. An address whose pod is no longer in the API is cut off,
/// since nothing tells which policies held for it. Each pod's rules are a chain, so that they change at once.
pub fn for_pods(policies: &Policies, pods: &BTreeMap<Ipv4Addr, Option<Pod>>) -> String {
    let mut lines =
        Vec::from(["*filter", ":XIANYUN-EGRESS - [0:0]", ":XIANYUN-INGRESS - [0:0]"].map(String::from));
    let starts = starts(policies, pods);
    for (direction, chain, own, other, on_the_node) in [
        (Direction::Egress, "XIANYUN-EGRESS", "-s", "-d", Peer::NameServer),
        (Direction::Ingress, "XIANYUN-INGRESS", "-d", "-s", Peer::IngressController),
    ] {
        // Of the node's own traffic, `hooks` sends only that one part through these chains.
        let peer_at = |address| match pods.get(&address) {
            _ if address == NODE_IP => on_the_node,
            Some(Some(pod)) => Peer::Pod(pod),
            _ => Peer::Address(address),
        };
        for (address, pod) in pods {
            if pod.as_ref().is_some_and(|pod| policies.isolating(pod, direction).is_empty()) {
                continue;
            }
            let its = format!("{chain}-{:08X}", address.to_bits());
            lines.extend([format!(":{its} - [0:0]"), format!("-A {chain} {own} {address} -g {its}")]);
            if let Some(pod) = pod {
                for (range, ports) in ranges(&starts, |at| policies.open_ports(pod, direction, peer_at(at))) {
                    let ports = match ports {
                        Ports::All => String::new(),
                        Ports::Range { protocol, first, last } => {
                            format!(" -p {} --dport {first}:{last}", protocol.to_ascii_lowercase())
                        }
                    };
                    lines.push(format!("-A {its} {other} {range}{ports} -j RETURN"));
                }
            }
            lines.push(format!("-A {its} -j XIANYUN-DENY"));
        }
    }
    lines.join("\n") + "\nCOMMIT\n"
}

/// Each address that the policies may treat otherwise than the one before it, in order.
fn starts(policies: &Policies, pods: &BTreeMap<Ipv4Addr, Option<Pod>>) -> Vec<u32> {
    let single = pods.keys().copied().chain([NODE_IP]).map(Ipv4Net::from);
    let edges = policies
        .address_ranges()
        .chain(single)
        .flat_map(|range| [range.network().to_bits(), range.broadcast().to_bits().wrapping_add(1)]);
    Vec::from_iter(BTreeSet::from_iter(edges.chain([0])))
}

/// What is open, by asking about the first address of each stretch and joining stretches that agree.
fn ranges<'a>(starts: &[u32], open: impl Fn(Ipv4Addr) -> BTreeSet<Ports<'a>>) -> Vec<(Ipv4Net, Ports<'a>)> {
    let mut stretches = Vec::from_iter(starts.iter().map(|&start| (start, open(start.into()))));
    stretches.dedup_by(|next, earlier| next.1 == earlier.1);
    let ends = stretches.iter().skip(1).map(|(next, _)| next - 1).chain([u32::MAX]);
    let mut ranges = Vec::new();
    for ((start, open), end) in stretches.iter().zip(ends) {
        for range in Ipv4Subnets::new((*start).into(), end.into(), 0) {
            ranges.extend(open.iter().map(|ports| (range, *ports)));
        }
    }
    ranges
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::k8s::fixtures::typed;

    fn rules(spec: Value, is_listed: bool) -> Vec<String> {
        let policy = typed(json!({"metadata": {"namespace": "shop"}, "spec": spec}));
        let pod = is_listed.then(|| typed(json!({"metadata": {"namespace": "shop", "name": "db"}})));
        let text = for_pods(&Policies::new([&policy], []), &[([10, 244, 0, 2].into(), pod)].into());
        text.lines().filter_map(|line| line.strip_prefix("-A XIANYUN-")).map(str::to_owned).collect()
    }

    #[test]
    fn a_range_with_an_exception_becomes_the_ranges_around_it() {
        let peer = json!({"ipBlock": {"cidr": "192.0.0.0/2", "except": ["208.0.0.0/4"]}});
        let ports = json!([{"protocol": "UDP", "port": 5, "endPort": 9}]);
        assert_eq!(
            rules(json!({"policyTypes": ["Egress"], "egress": [{"to": [peer], "ports": ports}]}), true),
            [
                "EGRESS -s 10.244.0.2 -g XIANYUN-EGRESS-0AF40002",
                "EGRESS-0AF40002 -d 10.244.0.2/32 -j RETURN",
                "EGRESS-0AF40002 -d 192.0.0.0/4 -p udp --dport 5:9 -j RETURN",
                "EGRESS-0AF40002 -d 224.0.0.0/3 -p udp --dport 5:9 -j RETURN",
                "EGRESS-0AF40002 -j XIANYUN-DENY",
            ]
        );
    }

    #[test]
    fn a_rule_for_everyone_covers_every_address() {
        assert_eq!(
            rules(json!({"ingress": [{}]}), true)[..2],
            ["INGRESS -d 10.244.0.2 -g XIANYUN-INGRESS-0AF40002", "INGRESS-0AF40002 -s 0.0.0.0/0 -j RETURN"]
        );
    }

    #[test]
    fn a_pod_that_the_api_has_forgotten_is_cut_off() {
        assert_eq!(
            rules(json!({"ingress": [{}]}), false),
            [
                "EGRESS -s 10.244.0.2 -g XIANYUN-EGRESS-0AF40002",
                "EGRESS-0AF40002 -j XIANYUN-DENY",
                "INGRESS -d 10.244.0.2 -g XIANYUN-INGRESS-0AF40002",
                "INGRESS-0AF40002 -j XIANYUN-DENY"
            ]
        );
    }
}
