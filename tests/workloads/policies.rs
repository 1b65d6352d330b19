//! NetworkPolicies on the native node.

// The package has no public API, and one test compares real connections with this file's answers.
#[allow(dead_code)]
#[path = "../../src/k8s/network_policy.rs"]
mod evaluator;

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use k8s_openapi::api::core::v1::{Namespace, Pod};
use k8s_openapi::api::networking::v1::NetworkPolicy;
use kube::ResourceExt;
use testbed::eventually;

use self::evaluator::{Peer, Policies};
use super::node_agent::{Node, counts, dial, pod, policy, server};
use super::*;
use crate::support::{free_port, page_at};

const NAMESPACES: [&str; 2] = ["seeded-a", "seeded-b"];
const PODS: [&str; 2] = ["one", "two"];
const PORTS: [u16; 3] = [8080, 8081, 8090];
const ROUNDS: usize = 12;

fn pick<T: Clone>(random: &mut Rng, choices: &[T]) -> T {
    random.choice(choices).unwrap().clone()
}

fn some(random: &mut Rng, most: usize, mut each: impl FnMut(&mut Rng) -> Value) -> Vec<Value> {
    (0..random.usize(..=most)).map(|_| each(random)).collect()
}

fn selector(random: &mut Rng) -> Value {
    let colour = pick(random, &["red", "blue"]);
    let other = json!({"matchExpressions": [{"key": "colour", "operator": "NotIn", "values": [colour]}]});
    pick(random, &[json!({}), json!({"matchLabels": {"colour": colour}}), other])
}

fn random_policy(random: &mut Rng, addresses: &[String]) -> Value {
    let peer = |random: &mut Rng| {
        let one = format!("{}/32", pick(random, addresses));
        let choices = [
            json!({"podSelector": selector(random)}),
            json!({"namespaceSelector": selector(random)}),
            json!({"namespaceSelector": selector(random), "podSelector": selector(random)}),
            json!({"ipBlock": {"cidr": one}}),
            json!({"ipBlock": {"cidr": "10.0.0.0/8", "except": [one]}}),
        ];
        pick(random, &choices)
    };
    let port = |random: &mut Rng| {
        let choices = [
            json!({"port": pick(random, &PORTS)}),
            json!({"port": 8081, "endPort": pick(random, &[8089, 8090])}),
            json!({"port": "web"}),
            json!({"protocol": "UDP", "port": pick(random, &[53, 8080])}),
            json!({"protocol": pick(random, &["TCP", "UDP", "SCTP"])}),
        ];
        pick(random, &choices)
    };
    let mut rules =
        |key: &str| some(random, 2, |it| json!({key: some(it, 2, peer), "ports": some(it, 2, port)}));
    let (ingress, egress) = (rules("from"), rules("to"));
    let types = pick(random, &[json!(["Ingress"]), json!(["Egress"]), json!(["Ingress", "Egress"])]);
    json!({"podSelector": selector(random), "policyTypes": types, "ingress": ingress, "egress": egress})
}

/// A pod that listens on all the ports, and its Service, whose ports are 1,000 lower.
fn listener(name: &str, named_port: u16) -> [Value; 2] {
    let mut pod = pod(
        name,
        &format!(
            "for port in {}; do httpd -p $port; done; sleep 3600",
            PORTS.map(|it| it.to_string()).join(" ")
        ),
    );
    pod["spec"]["containers"][0]["ports"] = json!([{"name": "web", "containerPort": named_port}]);
    let mut service = service(name);
    service["spec"]["ports"] =
        PORTS.map(|it| json!({"name": format!("p{it}"), "port": it - 1000, "targetPort": it})).into();
    [pod, service]
}

fn list<K: serde::de::DeserializeOwned>(node: &Node, resource: &str) -> Vec<K> {
    let mut list: Value = node.kubectl(&format!("get {resource} -A -o json")).parse().unwrap();
    serde_json::from_value(list["items"].take()).unwrap()
}

#[test]
fn real_connections_get_through_exactly_where_the_evaluator_says() {
    let Some(node) = Node::shared() else { return };
    let (mut services, mut addresses) = (BTreeMap::new(), Vec::new());
    for namespace in NAMESPACES {
        node.apply(namespace, &[listener(PODS[0], PORTS[0]), listener(PODS[1], PORTS[2])].concat());
        for name in PODS {
            let service = node.address(namespace, &format!("service/{name}"));
            let is_up = format!("{} && echo up", dial(&service, PORTS[2] - 1000));
            eventually("the Service works", || node.exec(namespace, name, &is_up) == "up\n");
            addresses.push(node.address(namespace, &format!("pod/{name}")));
            services.insert(addresses.last().unwrap().clone(), service);
        }
    }

    let mut random = Rng::with_seed(18);
    let mut outcomes = BTreeMap::new();
    for round in 0..ROUNDS {
        let mut objects = Vec::new();
        for namespace in NAMESPACES {
            let mut labelled = |kind, name| {
                let labels = json!({"colour": pick(&mut random, &["red", "blue"])});
                json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name, "namespace": namespace, "labels": labels}})
            };
            objects.extend([
                labelled("Namespace", namespace),
                labelled("Pod", PODS[0]),
                labelled("Pod", PODS[1]),
            ]);
            for name in ["first", "second"] {
                let mut policy = policy(name, random_policy(&mut random, &addresses));
                policy["metadata"]["namespace"] = namespace.into();
                objects.push(policy);
            }
        }
        node.project.write("round.yaml", yaml(&objects));
        node.kubectl("apply --server-side --field-manager=round -f round.yaml");
        node.apply_policies();

        let (policies, namespaces) = (list::<NetworkPolicy>(&node, "netpol"), list::<Namespace>(&node, "ns"));
        let mut pods = list::<Pod>(&node, "pods");
        pods.retain(|pod| NAMESPACES.contains(&&*pod.namespace().unwrap()));
        let evaluator = Policies::new(&policies, &namespaces);
        std::thread::scope(|scope| {
            for from in &pods {
                let lookup =
                    "timeout 4 nslookup -type=a kubernetes.default.svc.cluster.local >/dev/null 2>&1";
                let mut calls = vec![(lookup.to_owned(), Peer::NameServer, 53, "UDP")];
                for (to, port) in pods.iter().flat_map(|to| PORTS.map(|port| (to, port))) {
                    let address = to.status.as_ref().unwrap().pod_ip.as_ref().unwrap();
                    for call in [dial(address, port), dial(&services[address], port - 1000)] {
                        calls.push((call, Peer::Pod(to), port, "TCP"));
                    }
                }
                let mut expected = BTreeSet::new();
                for (call, to, port, protocol) in &calls {
                    let block = evaluator.blocks(Peer::Pod(from), *to, *port, protocol);
                    expected.extend(block.is_none().then(|| call.clone()));
                    *outcomes.entry(format!("{protocol} {:?}", block.map(|it| it.direction))).or_insert(0) +=
                        1;
                }
                let script =
                    String::from_iter(calls.iter().map(|(call, ..)| format!("({call} && echo '{call}') & ")));
                let (node, objects) = (&node, &objects);
                scope.spawn(move || {
                    let printed =
                        node.exec(&from.namespace().unwrap(), &from.name_any(), &format!("{script} wait"));
                    let connected = BTreeSet::from_iter(printed.lines().map(str::to_owned));
                    assert_eq!(
                        connected,
                        expected,
                        "round {round}, from {:?}: {}",
                        from.metadata.name,
                        json!(objects)
                    );
                });
            }
        });
    }
    let kinds = ["TCP None", "TCP Some(Egress)", "TCP Some(Ingress)", "UDP None", "UDP Some(Egress)"];
    assert!(kinds.iter().all(|kind| outcomes[*kind] >= 5), "{outcomes:?}");
}

#[test]
fn a_new_pods_first_connection_already_meets_its_rules() {
    let Some(node) = Node::shared() else { return };
    let from = json!([{"podSelector": {"matchLabels": {"app": "friend"}}}]);
    let spec = json!({"podSelector": {"matchLabels": {"app": "web"}}, "ingress": [{"from": from}]});
    let no_way_out = json!({"podSelector": {"matchLabels": {"app": "prisoner"}}, "policyTypes": ["Egress"]});
    node.apply(
        "newcomers",
        &[server("web"), server("open"), policy("web", spec), policy("prisoner", no_way_out)],
    );
    let [web, open] = ["pod/web", "pod/open"].map(|it| node.address("newcomers", it));
    // Each gives up within the second after which a dropped SYN is sent again.
    let callers = [("friend", &web, 0), ("stranger", &web, 1), ("prisoner", &open, 1)];
    let caller =
        |(name, to, _)| pod(name, &format!("nc -w 1 {to} 8080 -e true 2>/dev/null; echo $?; sleep 600"));
    node.apply("newcomers", &callers.map(caller));
    for (name, _, code) in callers {
        let log = || node.kubectl(&format!("logs -n newcomers {name}"));
        eventually("it has tried", || !log().is_empty());
        assert_eq!(log().trim(), code.to_string(), "{name}");
    }
}

#[test]
fn a_policy_takes_hold_unasked_cuts_open_connections_and_shows_dropped_lookups() {
    let Some(node) = Node::shared() else { return };
    node.apply("cut", &[pod("sink", "exec nc -ll -p 8080 -e cat")]);
    let sink = node.address("cut", "pod/sink");
    let talk = format!(
        "until while sleep 0.2; do echo hello; done | nc {sink} 8080 | grep -c hello; do :; done; sleep 600"
    );
    node.apply("cut", &[pod("caller", &talk)]);
    let caller = node.address("cut", "pod/caller");
    let has_connected = |it: &Value| it["attempts"]["last_success"].is_string();
    eventually("it is connected", || node.traffic("connections", "from", &caller).iter().any(has_connected));
    node.exec("cut", "caller", "sleep 1");
    assert_eq!(
        node.kubectl("logs -n cut caller")
            .lines()
            .filter(|it| it.parse::<u32>().is_ok_and(|n| n > 0))
            .count(),
        0
    );

    node.apply("cut", &[policy("closed", json!({"podSelector": {}, "policyTypes": ["Egress"]}))]);
    eventually("it has ended", || {
        node.kubectl("logs -n cut caller").lines().any(|it| it.parse::<u32>().is_ok_and(|n| n > 0))
    });
    node.exec("cut", "caller", "timeout 2 nc db 80");
    let [lookup] = node.traffic("lookups", "from", &caller).try_into().unwrap();
    assert_eq!(
        (&lookup["name"], counts(&lookup), &lookup["is_unanswered"]),
        (&json!("db"), (1, 1), &json!(true))
    );
}

#[test]
fn probes_checks_and_published_ports_pass_a_policy_that_the_ingress_controller_needs_a_rule_for() {
    let Some(mut agent) = Agent::shared() else { return };
    let (published, ingress) = (free_port(), free_port());
    agent.configure(&format!(
        "cluster: {{ingress: {ingress}, ports: {{{published}: 30917}}}}
deployers: {{app: {{manifests: [app.yaml], namespace: guarded}}}}
checks: {{home: {{http: {{service: web, contains: guarded}}, namespace: guarded}}}}"
    ));
    let web = with_container(
        deployment("web", &serve("guarded")),
        "readinessProbe",
        json!({"httpGet": {"port": 8080}, "periodSeconds": 1}),
    );
    let mut service = service("web");
    (service["spec"]["type"], service["spec"]["ports"][0]["nodePort"]) = (json!("NodePort"), json!(30917));
    let objects = [web, service, super::add_ons::ingress("guarded.test", None)];
    let controller =
        json!({"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "ingress-nginx"}}});
    for (from, page) in [(controller, "guarded\n"), (json!({"podSelector": {}}), "Gateway Timeout")] {
        let spec =
            json!({"podSelector": {}, "policyTypes": ["Ingress", "Egress"], "ingress": [{"from": [from]}]});
        agent.project.write("app.yaml", yaml(&[&objects[..], &[policy("closed", spec)]].concat()));
        agent.deploy();
        Node::of(&agent.project).apply_policies();
        assert_eq!(
            agent.ok("request", json!({"target": "web", "namespace": "guarded"}))["body"],
            "guarded\n"
        );
        eventually("the port is published", || page_at(published, "web") == "guarded\n");
        eventually(page, || page_at(ingress, "guarded.test") == page);
    }
    agent.configure("");
    agent.ok("up", json!({}));
}

#[test]
fn a_node_starts_with_more_rules_than_one_transaction_holds() {
    let Some(agent) = Agent::with_pods() else { return };
    let (node, mut objects) = (Node::of(&agent.project), vec![server("web"), pod("caller", "sleep 600")]);
    for number in 0..150 {
        let mut each = service(&format!("web-{number}"));
        each["spec"]["selector"] = json!({"app": "web"});
        objects.push(each);
    }
    let ports = Vec::from_iter((0..600).map(|number| json!({"port": 6882 + 2 * number})));
    let selector = json!({"matchLabels": {"app": "web"}});
    objects.push(policy("web", json!({"podSelector": selector, "ingress": [{"ports": ports}]})));
    node.apply("many", &objects);
    agent.project.ok(&["down", "--yes"]);
    agent.project.ok(&["up"]);

    let [last, web] = ["service/web-149", "pod/web"].map(|it| move |node: &Node| node.address("many", it));
    let reaches = |address: &str, port| {
        let call = ["kubectl", "exec", "-n", "many", "caller", "--", "sh", "-c", &dial(address, port)];
        agent.project.command(&call).output().unwrap().status.success()
    };
    eventually("the last Service leads through the policy's last port", || reaches(&last(&node), 80));
    let closed = json!({"podSelector": selector, "ingress": [{"ports": ports[..599]}]});
    node.apply("many", &[policy("web", closed)]);
    node.apply_policies();
    assert!(!reaches(&web(&node), 8080));
}
