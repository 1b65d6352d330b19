//! What pods and builds can and cannot reach, on an island where every address is the test's own.

use std::collections::BTreeSet;
use std::net::TcpStream;

use testbed::eventually;

use super::servers::{Mood, Registry, Server};
use super::*;
use crate::support::island::{HOST, LINK_LOCAL, OUTSIDE, PORT, move_dns_server, on_island, shell};

/// The loopback, the host's own address, the gateways that may stand for it, and a link-local address.
const CLOSED: [&str; 5] = ["127.0.0.1", HOST, "10.243.0.1", "10.243.0.2", LINK_LOCAL];
const OPEN: [&str; 2] = [OUTSIDE, "outside.test"];

/// A script that tries each address at once, and prints those that answer.
fn probe(addresses: &[&str]) -> String {
    let addresses = addresses.join(" ");
    format!(
        "for a in {addresses}; do (timeout 8 wget -qO- http://$a:{PORT} 2>&1 | grep -q reached && echo $a) 2>/dev/null & done; wait"
    )
}

fn sorted<'a>(lines: impl Iterator<Item = &'a str>) -> Vec<String> {
    Vec::from_iter(BTreeSet::from_iter(lines.map(str::to_owned)))
}

fn reached_by_a_pod(agent: &Agent, addresses: &[&str]) -> Vec<String> {
    sorted(agent.project.ok(&["kubectl", "exec", "prober", "--", "sh", "-c", &probe(addresses)]).lines())
}

fn reached_by_a_build(agent: &mut Agent, addresses: &[&str]) -> Vec<String> {
    agent.project.write(
        "web/Dockerfile",
        format!("FROM localhost/busybox:1\nRUN --network=host {}; exit 1\n", probe(addresses)),
    );
    let failure = agent.failure("build", json!({}));
    assert_has(failure["message"].as_str().unwrap(), &["exit status 1"]);
    sorted(failure["logs"].as_array().into_iter().flatten().filter_map(Value::as_str))
}

#[test]
fn pods_and_builds_reach_other_machines_only_after_a_yes_and_never_this_one() {
    on_island(|| {
        let Some(mut agent) = Agent::with_pods() else { return };
        let all = [&CLOSED[..], &OPEN].concat();
        for address in ["127.0.0.1", HOST, LINK_LOCAL, OUTSIDE] {
            TcpStream::connect((address, PORT)).expect("the host itself reaches each stand-in");
        }
        agent.kubectl("run prober --image=localhost/busybox:1 -- sleep 600");
        agent.kubectl("wait --for=condition=Ready --timeout=120s pod/prober");

        agent.configure("cluster: {network: true}\nbuilds: {web: {image: web, context: web}}");
        agent.answer("up", json!({}), &["use the network"], false);
        assert_eq!(reached_by_a_pod(&agent, &all), [""; 0]);
        assert_eq!(reached_by_a_build(&mut agent, &all), [""; 0]);

        agent.answer("up", json!({}), &["use the network"], true);
        agent.ok("up", json!({}));
        assert_eq!(reached_by_a_pod(&agent, &all), OPEN);
        assert_eq!(reached_by_a_build(&mut agent, &all), OPEN);
        assert!(TcpStream::connect((HOST, 10250)).is_err(), "the kubelet is not published");

        let node = super::node_agent::Node::of(&agent.project);
        let everything = json!({"ipBlock": {"cidr": "0.0.0.0/0"}});
        let by_name = [&CLOSED[..], &[OUTSIDE]]
            .concat()
            .into_iter()
            .map(|it| json!({"ipBlock": {"cidr": format!("{it}/32")}}));
        let but_outside = json!({"ipBlock": {"cidr": "0.0.0.0/0", "except": [format!("{OUTSIDE}/32")]}});
        for (to, open) in
            [(json!([but_outside]), &[][..]), (by_name.collect(), &[OUTSIDE]), (json!([everything]), &OPEN)]
        {
            let spec = json!({"podSelector": {}, "policyTypes": ["Egress"], "egress": [{"to": to}]});
            node.apply("default", &[super::node_agent::policy("out", spec)]);
            node.apply_policies();
            assert_eq!(reached_by_a_pod(&agent, &all), open, "a policy closes, and opens nothing");
        }

        // The host moves to another DNS server, and lists one that is dead before it.
        move_dns_server();
        let lookup =
            agent.project.ok(&["kubectl", "exec", "prober", "--", "nslookup", "-type=a", "moved.test."]);
        assert_has(&lookup, &[OUTSIDE]);
        assert_eq!(reached_by_a_build(&mut agent, &["moved.test"]), ["moved.test"]);

        shell("ip address add 198.51.100.9/24 dev wire");
        eventually("a new address of the host is closed", || {
            reached_by_a_pod(&agent, &["198.51.100.9"]).is_empty()
        });

        agent.project.ok(&["trust", "--revoke"]);
        eventually("the route out is gone", || reached_by_a_pod(&agent, &[OUTSIDE]).is_empty());
        agent.answer("up", json!({}), &["use the network"], false);
    });
}

#[test]
fn the_node_pulls_through_the_host_with_a_pods_own_login_or_says_why_not() {
    on_island(|| {
        let project = Sandbox::new().project("shop", "cluster: {network: true}");
        let Some(registry) = Registry::start(&project).filter(|_| project.can_run_pods()) else { return };
        let server = Server::before(&registry);
        let host = format!("127.0.0.1:{}", server.port);
        // A page that no earlier run has left in the cache.
        let page = project.root().display().to_string();
        registry.push_image("private", &page);
        server.set(Mood::WantsLogin);
        project.ok(&["up", "--yes"]);
        let mut agent = Agent::connect(project, "cluster: {network: true}");

        let reader = with_container(
            job("reader", &format!("/busybox grep {page} /index.html")),
            "image",
            format!("{host}/private:1").into(),
        );
        agent.manifests("private", &yaml(std::slice::from_ref(&reader)));
        let failure = agent.failure("deploy", json!({}));
        assert_failure(&failure, "missing_image", &["Job private/reader", "401", "docker login"]);
        let line = yaml(std::slice::from_ref(&reader)).lines().position(|line| line.contains("/private:1"));
        assert_eq!(json!([failure["file"], failure["line"]]), json!(["private.yaml", line.unwrap() + 1]));
        assert!(!agent.exists("namespace/private"), "nothing was applied");

        let logins = json!({"auths": {&host: {"username": "me", "password": "secret"}}}).to_string();
        let login =
            json!({"type": "kubernetes.io/dockerconfigjson", "stringData": {".dockerconfigjson": logins}});
        let reader = with_pod(reader, "imagePullSecrets", json!([{"name": "login"}]));
        agent.manifests("private", &yaml(&[object("v1", "Secret", "login", login), reader]));
        agent.deploy();
    });
}
