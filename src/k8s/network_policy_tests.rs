//! The evaluator against what Kubernetes documents of NetworkPolicies.

use k8s_openapi::api::core::v1::{Namespace, Pod};
use k8s_openapi::api::networking::v1::NetworkPolicy;
use serde_json::{Value, json};

use super::fixtures::{typed, with};
use super::network_policy::Direction::{self, Egress, Ingress};
use super::network_policy::{Peer, Policies};

const NODE: [u8; 4] = [10, 244, 0, 1];

fn pod(namespace: &str, name: &str) -> Pod {
    typed(json!({
        "metadata": {"name": name, "namespace": namespace, "labels": {"app": name}},
        "spec": {"containers": [{"name": "app", "ports": [{"name": name, "containerPort": 5432}]}]},
        "status": {"podIP": "10.244.0.7", "hostIP": "10.244.0.1"},
    }))
}

/// Which side drops a TCP connection, under policies of `shop` that select all of its pods.
fn dropped(specs: &[Value], from: Peer, to: Peer, port: u16) -> Option<Direction> {
    let policy = |spec: &Value| {
        typed(
            json!({"metadata": {"namespace": "shop"}, "spec": with(json!({"podSelector": {}}), spec.clone())}),
        )
    };
    let policies: Vec<NetworkPolicy> = specs.iter().map(policy).collect();
    let namespaces: [Namespace; 3] = ["shop", "ops", "kube-system"]
        .map(|name| typed(json!({"metadata": {"name": name, "labels": {"team": name}}})));
    Policies::new(&policies, &namespaces).blocks(from, to, port, "TCP").map(|block| block.direction)
}

fn admits(peers: Value, from: Peer) -> bool {
    dropped(&[json!({"ingress": [{"from": peers}]})], from, Peer::Pod(&pod("shop", "db")), 5432).is_none()
}

fn app(name: &str) -> Value {
    json!({"matchLabels": {"app": name}})
}

#[test]
fn a_policy_isolates_only_the_pods_and_directions_that_it_names() {
    let (api, db, outsider) = (pod("shop", "api"), pod("shop", "db"), pod("ops", "db"));
    let calls = |spec: Value, to| dropped(&[spec], Peer::Pod(&api), Peer::Pod(to), 80);
    assert_eq!(calls(json!({}), &db), Some(Ingress));
    assert_eq!(calls(json!({}), &outsider), None);
    assert_eq!(calls(json!({"podSelector": app("api")}), &db), None);
    assert_eq!(calls(json!({"policyTypes": ["Egress"]}), &outsider), Some(Egress));
    assert_eq!(calls(json!({"egress": [{"ports": [{"port": 81}]}]}), &outsider), Some(Egress));
    assert_eq!(
        calls(json!({"policyTypes": ["Ingress"], "egress": [{"ports": [{"port": 81}]}]}), &outsider),
        None
    );
}

#[test]
fn policies_add_up_and_both_ends_must_allow() {
    let (api, db) = (pod("shop", "api"), pod("shop", "db"));
    let deny = json!({"policyTypes": ["Ingress", "Egress"]});
    let (out, into) = (json!({"policyTypes": ["Egress"], "egress": [{}]}), json!({"ingress": [{}]}));
    let calls = |specs: &[Value]| dropped(specs, Peer::Pod(&api), Peer::Pod(&db), 80);
    assert_eq!(calls(&[deny.clone(), into.clone()]), Some(Egress));
    assert_eq!(calls(&[deny.clone(), out.clone()]), Some(Ingress));
    assert_eq!(calls(&[deny, out, into]), None);
}

#[test]
fn two_selectors_in_one_entry_must_both_hold() {
    let ops = json!({"matchLabels": {"team": "ops"}});
    let callers = [pod("shop", "api"), pod("ops", "api"), pod("ops", "cron")];
    let admitted = |peers: Value| callers.each_ref().map(|it| admits(peers.clone(), Peer::Pod(it)));
    assert_eq!(admitted(json!([{"podSelector": app("api")}])), [true, false, false]);
    assert_eq!(admitted(json!([{"namespaceSelector": ops}])), [false, true, true]);
    assert_eq!(
        admitted(json!([{"namespaceSelector": ops, "podSelector": app("api")}])),
        [false, true, false]
    );
    assert_eq!(admitted(json!([{"namespaceSelector": ops}, {"podSelector": app("api")}])), [true; 3]);
}

#[test]
fn an_ip_block_holds_its_range_less_its_exceptions() {
    let peers = json!([{"ipBlock": {"cidr": "10.0.0.0/8", "except": ["10.1.0.0/16"]}}, {"ipBlock": {"cidr": "::/0"}}]);
    let addresses = [[10, 0, 255, 255], [10, 1, 0, 0], [11, 0, 0, 0]];
    assert_eq!(addresses.map(|it| admits(peers.clone(), Peer::Address(it.into()))), [true, false, false]);
    assert!(admits(peers, Peer::Pod(&pod("ops", "api"))));
}

#[test]
fn a_port_is_a_number_a_range_or_a_name_on_the_receiver() {
    let (api, db) = (pod("shop", "api"), pod("shop", "db"));
    let open = |port: Value| {
        let spec = [json!({"policyTypes": ["Egress"], "egress": [{"ports": [port]}]})];
        [5431, 5432, 5433].map(|port| dropped(&spec, Peer::Pod(&api), Peer::Pod(&db), port).is_none())
    };
    assert_eq!(open(json!({"port": 5432})), [false, true, false]);
    assert_eq!(open(json!({"port": 5000, "endPort": 5432})), [true, true, false]);
    assert_eq!(open(json!({"port": "db"})), [false, true, false]);
    assert_eq!(open(json!({"port": "api"})), [false; 3]);
    assert_eq!(open(json!({"protocol": "TCP"})), [true; 3]);
    assert_eq!(open(json!({"protocol": "UDP", "port": 5432})), [false; 3]);
}

#[test]
fn a_pod_always_reaches_itself_and_its_node() {
    let (db, mut agent) = (pod("shop", "db"), pod("shop", "agent"));
    agent.spec.as_mut().unwrap().host_network = Some(true);
    let deny = [json!({"policyTypes": ["Ingress", "Egress"]})];
    for other in [Peer::Pod(&db), Peer::Address(NODE.into()), Peer::Pod(&agent)] {
        assert_eq!(dropped(&deny, Peer::Pod(&db), other, 80), None, "{other:?}");
        assert_eq!(dropped(&deny, other, Peer::Pod(&db), 80), None, "{other:?}");
    }
}

#[test]
fn dns_must_be_allowed_as_the_pods_of_kube_dns_are() {
    let resolves = |rule: Value| {
        let spec = json!({"policyTypes": ["Egress"], "egress": [rule]});
        dropped(&[spec], Peer::Pod(&pod("shop", "api")), Peer::NameServer, 53).is_none()
    };
    let system = json!({"matchLabels": {"kubernetes.io/metadata.name": "kube-system"}});
    let dns = json!({"matchLabels": {"k8s-app": "kube-dns"}});
    assert!(resolves(json!({"to": [{"namespaceSelector": system, "podSelector": dns}]})));
    assert!(resolves(json!({"ports": [{"port": "dns-tcp"}]})));
    assert!(!resolves(json!({"to": [{"podSelector": dns}]})));
}

#[test]
fn the_ingress_controller_is_admitted_by_a_rule_that_can_mean_one() {
    let nginx = json!({"matchLabels": {"app.kubernetes.io/name": "ingress-nginx"}});
    for (peer, expected) in [
        (json!({"namespaceSelector": {}, "podSelector": nginx}), true),
        (json!({"namespaceSelector": {"matchLabels": {"team": "kube-system"}}}), true),
        (
            json!({"namespaceSelector": {"matchLabels": {"role": "edge"}}, "podSelector": app("haproxy")}),
            true,
        ),
        (json!({"ipBlock": {"cidr": "10.0.0.0/8"}}), true),
        (json!({"podSelector": {}}), false),
        (json!({"podSelector": nginx}), false),
        (json!({"namespaceSelector": {}, "podSelector": app("web")}), false),
        (json!({"namespaceSelector": {"matchLabels": {"team": "ops"}}}), false),
    ] {
        assert_eq!(admits(json!([peer]), Peer::IngressController), expected, "{peer}");
    }
}
