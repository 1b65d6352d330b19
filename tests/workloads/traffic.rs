//! What the node records of its pods, and the connections that it makes to them.

use std::collections::BTreeMap;
use std::io::Write;

use testbed::eventually;

use super::node_agent::{Node, counts, dial, pod, policy, server};
use super::*;
use crate::support::island::{USER, on_island, shell};

/// Deploys `web` with its Service and a `caller`, and returns once the Service works.
fn web_and_caller(node: &Node, namespace: &str) {
    node.apply(namespace, &[server("web"), service("web"), service("empty"), pod("caller", "sleep 600")]);
    eventually("the Service works", || {
        node.exec(namespace, "web", &format!("wget -qO- web.{namespace}")) == "web\n"
    });
}

fn connections_are_recorded(node: &Node, namespace: &str) {
    web_and_caller(node, namespace);
    let closed = policy(
        "closed",
        json!({"podSelector": {}, "ingress": [{"ports": [{"port": 8080, "endPort": 8081}]}]}),
    );
    node.apply(namespace, &[closed]);
    node.apply_policies();
    let [caller, web, service, empty] =
        ["pod/caller", "pod/web", "service/web", "service/empty"].map(|it| node.address(namespace, it));
    let expected = BTreeMap::from([
        ((service.clone(), 80), ((2, 0), json!(null))),
        ((web.clone(), 8080), ((2, 0), json!(null))),
        ((service, 81), ((2, 2), json!("refused"))),
        ((empty, 80), ((2, 2), json!("refused"))),
        ((web.clone(), 8081), ((2, 2), json!("refused"))),
        ((web.clone(), 8082), ((2, 2), json!("no_answer"))),
        (("10.244.0.254".to_owned(), 80), ((2, 2), json!("unreachable"))),
    ]);
    let calls =
        String::from_iter(expected.keys().map(|(to, port)| format!("({0}; {0}) & ", dial(to, *port))));
    node.exec(namespace, "caller", &format!("{calls} wait"));

    let seen = node.traffic("connections", "from", &caller).into_iter().map(|it| {
        let to = (it["to"].as_str().unwrap().to_owned(), it["port"].as_u64().unwrap() as u16);
        (to, (counts(&it), it["failure"].clone()))
    });
    assert_eq!(BTreeMap::from_iter(seen), expected);
    // The kubelet has been probing it all along.
    assert!(node.traffic("connections", "to", &web).iter().all(|it| it["from"] == caller));
}

fn lookups_are_recorded(node: &Node, namespace: &str) {
    web_and_caller(node, namespace);
    let full = format!("web.{namespace}.svc.cluster.local");
    // `nc` asks through the C library, and `nslookup` for all search domains at once.
    let names = ["web", "web", "kubernetes.default", &full, "Webb", "webb", "collector.example.com"];
    let script = names.map(|name| dial(name, 80)).join("; ");
    node.exec(namespace, "caller", &format!("{script}; nslookup empty; nslookup emptyy"));

    let caller = node.address(namespace, "pod/caller");
    let seen = || {
        let all = node.traffic("lookups", "from", &caller).into_iter();
        BTreeMap::from_iter(
            all.map(|it| (it["name"].as_str().unwrap().to_owned(), (counts(&it), it["addresses"].clone()))),
        )
    };
    eventually("the last lookup has ended", || seen().contains_key("emptyy"));
    let [web, empty] = ["service/web", "service/empty"].map(|it| json!([node.address(namespace, it)]));
    let expected = [
        ("web", ((2, 0), web.clone())),
        (&full, ((1, 0), web)),
        ("kubernetes.default", ((1, 0), json!(["10.96.0.1"]))),
        ("empty", ((1, 0), empty)),
        ("webb", ((2, 2), json!([]))),
        ("collector.example.com", ((1, 1), json!([]))),
        ("emptyy", ((1, 1), json!([]))),
    ];
    assert_eq!(seen(), expected.map(|(name, rest)| (name.to_owned(), rest)).into());
}

fn denials_are_recorded(node: &Node, namespace: &str) {
    node.apply(namespace, &[pod("reader", "sleep 600")]);
    // busybox has no TLS of its own, so the pod's token is used from here.
    let token = node.exec(namespace, "reader", "cat /var/run/secrets/kubernetes.io/serviceaccount/token");
    let mut config: Value = node.kubectl("config view --raw -o json").parse().unwrap();
    config["users"][0]["user"] = json!({"token": token});
    node.project.write("reader.json", config.to_string());
    let read_log = || {
        let path = format!("/api/v1/namespaces/{namespace}/pods/reader/log");
        let script = format!("\"$0\" --kubeconfig reader.json get --raw {path} 2>&1; echo $?");
        let programs = std::fs::read_dir(crate::support::cache().join("programs")).unwrap();
        let kubectl =
            programs.map(|it| it.unwrap().path().join("bin/kubectl")).find(|it| it.exists()).unwrap();
        crate::support::Run::of(node.project.program("sh").args(["-c", &script]).arg(kubectl)).ok()
    };
    for _ in 0..2 {
        assert_has(&read_log(), &["Forbidden"]);
    }
    let [mut denial] = node.traffic("denials", "namespace", namespace).try_into().unwrap();
    assert_eq!(counts(&denial), (2, 2));
    denial["attempts"].take();
    let expected = json!({
        "namespace": namespace, "service_account": "default", "pod": "reader", "verb": "get", "group": "",
        "resource": "pods/log", "name": "reader", "in_namespace": namespace, "attempts": null,
    });
    assert_eq!(denial, expected);

    node.kubectl(&format!(
        "create rolebinding view -n {namespace} --clusterrole=view --serviceaccount={namespace}:default"
    ));
    eventually("the role holds", || read_log() == "0\n");
    assert_eq!(counts(&node.traffic("denials", "namespace", namespace)[0]).1, 0);
}

#[test]
fn each_connect_of_a_pod_is_one_attempt_with_its_outcome() {
    let Some(node) = Node::shared() else { return };
    connections_are_recorded(&node, "connections");
}

#[test]
fn each_lookup_is_one_attempt_under_the_name_that_was_asked_for() {
    let Some(node) = Node::shared() else { return };
    lookups_are_recorded(&node, "lookups");
}

#[test]
fn a_refused_request_of_a_service_account_is_recorded_until_it_is_allowed() {
    let Some(node) = Node::shared() else { return };
    denials_are_recorded(&node, "denials");
}

#[test]
fn an_ordinary_users_node_records_and_enforces_the_same() {
    on_island(|| {
        let project = Sandbox::new().project("shop", "");
        let (own, cache) = (project.sandbox.path().display(), crate::support::cache());
        shell(&format!(
            "cd {own}; mkdir cache; cp -a {}/programs cache; cp {} xianyun; chown -R {USER}:{USER} .",
            cache.display(),
            crate::support::XIANYUN
        ));
        let mut node = Node::of(&project);
        node.user = Some(USER);
        node.run(&["up"]);
        connections_are_recorded(&node, "connections");
        lookups_are_recorded(&node, "lookups");
        denials_are_recorded(&node, "denials");
        node.run(&["destroy", "--yes"]);
    });
}

#[test]
fn a_new_pod_with_a_used_address_starts_with_an_empty_record() {
    let Some(node) = Node::shared() else { return };
    node.apply("reuse", &[pod("first", "sleep 600")]);
    node.exec("reuse", "first", &dial("nowhere", 80));
    let address = node.address("reuse", "pod/first");
    node.kubectl("delete -n reuse pod/first");
    assert_eq!(node.traffic("lookups", "from", &address).len(), 1);

    // Addresses are given out in turn, so this stands for 253 pods in between.
    let init =
        std::fs::read_to_string(node.project.sandbox.cluster_dir("shop").join("run/node.pid")).unwrap();
    let leases = std::path::PathBuf::from(format!("/proc/{init}/root/run/cni-ipam/xianyun"));
    eventually("the address is free", || !leases.join(&address).exists());
    let before = std::net::Ipv4Addr::from_bits(address.parse::<std::net::Ipv4Addr>().unwrap().to_bits() - 1);
    std::fs::write(leases.join("last_reserved_ip.0"), before.to_string()).unwrap();
    node.apply("reuse", &[pod("second", "sleep 600")]);
    assert_eq!(node.address("reuse", "pod/second"), address);
    assert_eq!(node.traffic("lookups", "from", &address), [json!(null); 0]);
}

#[test]
fn the_node_connects_to_a_pod_and_passes_on_its_close_or_its_refusal() {
    let Some(node) = Node::shared() else { return };
    node.apply("dialled", &[server("web"), policy("closed", json!({"podSelector": {}}))]);
    node.apply_policies();
    let web = node.address("dialled", "pod/web");
    let (reply, mut stream) = node.request(json!({"connect": format!("{web}:8080")}));
    assert_eq!(reply, json!({"Ok": null}));
    stream.get_mut().write_all(b"GET / HTTP/1.0\r\n\r\n").unwrap();
    assert!(std::io::read_to_string(stream).unwrap().ends_with("\r\n\r\nweb\n"));

    let refused = rustix::io::Errno::CONNREFUSED.raw_os_error();
    assert_eq!(node.request(json!({"connect": format!("{web}:8081")})).0, json!({"Ok": refused}));
    assert_has(&node.request(json!({"connect": "127.0.0.1:10256"})).0.to_string(), &["is no pod's address"]);
}
