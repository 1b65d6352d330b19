//! The `external` driver, against another project's native cluster.

use std::fs;

use serde_json::json;
use testbed::accept;

use super::{NO_PODS, has_mark, leave_mark};
use crate::support::pool::Lease;
use crate::support::{Run, Sandbox, assert_has, write, write_script};

const GUEST: &str = "cluster: {driver: external, context: xianyun-host}";

#[test]
fn a_context_works_only_where_and_while_a_person_trusts_it() {
    let sandbox = Sandbox::new();
    let host = sandbox.project("host", NO_PODS);
    host.ok(&["up"]);
    leave_mark(&host);
    // As in a person's shell, KUBECONFIG is set for `trust`; the server never has it.
    let users = sandbox.home().join("work.kubeconfig");
    Run::of(host.command(&["set-kube-context", "--yes"]).env("KUBECONFIG", &users)).ok();
    let users_text = fs::read_to_string(&users).unwrap();

    let guest = sandbox.project("guest", GUEST);
    let trust =
        |args: &[&str]| Run::of(guest.command(&[&["trust"], args].concat()).env("KUBECONFIG", &users));
    let mut client = guest.mcp();
    assert_has(client.call("up", json!({})).text(), &["xianyun trust"]);
    assert_has(client.call("status", json!({})).text(), &["absent", "xianyun trust"]);
    assert_has(&guest.fails(&["trust", "--yes"]), &["no context xianyun-host"]);
    assert_has(&trust(&[]).fails(), &["no terminal"]);
    trust(&["--yes"]).ok();
    assert_eq!(fs::read_dir(guest.root()).unwrap().count(), 1, "trust is kept outside the project");

    assert_eq!(client.call("up", json!({})).data()["state"], "running");
    assert_eq!(client.call("status", json!({})).data()["kubernetes"], "v1.34.3");
    assert!(has_mark(&guest));
    assert_has(client.call("down", json!({})).refusal(), &["does not stop an external cluster"]);
    assert_has(&sandbox.project("stranger", GUEST).fails(&["up"]), &["xianyun trust"]);

    guest.configure(&GUEST.replace("xianyun-host", "production"));
    assert_has(&guest.fails(&["kubectl", "version"]), &["on the context xianyun-host"]);
    guest.configure(GUEST);

    fs::write(&users, users_text.replace("127.0.0.1", "localhost")).unwrap();
    assert_has(client.call("status", json!({})).text(), &["now leads to https://localhost", "xianyun trust"]);
    fs::write(&users, "users: [{token: canary").unwrap();
    let text = client.call("status", json!({})).text().to_owned();
    assert!(text.contains("not a readable kubeconfig") && !text.contains("canary"), "{text}");
    fs::write(&users, &users_text).unwrap();

    trust(&["--revoke"]).ok();
    assert_has(&guest.fails(&["kubectl", "version"]), &["xianyun trust"]);
    trust(&["--yes"]).ok();

    let reply = client.call_answering("destroy", json!({}), |question| {
        assert_has(question, &["xianyun-host", "https://127.0.0.1:"]);
        accept()
    });
    assert_eq!(reply.exit_code(), 0);
    assert!(has_mark(&host) && !sandbox.cluster_dir("guest").exists());
    assert_eq!(fs::read_to_string(&users).unwrap(), users_text);

    guest.ok(&["up"]);
    host.ok(&["down", "--yes"]);
    assert_eq!(guest.state(), "stopped");
    assert_has(&guest.fails(&["up"]), &["xianyun-host does not answer"]);
    trust(&["--revoke"]).ok();
    guest.ok(&["destroy", "--yes"]);
    assert!(!sandbox.cluster_dir("guest").exists(), "letting go of a cluster needs no trust");
}

#[test]
fn a_plugin_s_token_is_replaced_once_the_cluster_refuses_it() {
    let host = Lease::take(NO_PODS);
    let guest = Sandbox::new().project("guest", GUEST);
    let token = guest.root().join("token");
    let plugin = guest.root().join("plugin");
    write_script(
        &plugin,
        &format!(r#"printf '{{"status": {{"token": "%s"}}}}' "$(cat '{}')""#, token.display()),
    );
    let own = host.project().ok(&["kubectl", "config", "view", "--raw", "--output=json"]);
    let mut config: serde_json::Value = serde_json::from_str(&own).unwrap();
    config["contexts"][0]["name"] = "xianyun-host".into();
    config["users"][0]["user"] =
        json!({"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": plugin}});
    write(&guest.sandbox.home().join(".kube/config"), config.to_string());
    let good = host.project().ok(&["kubectl", "create", "token", "default"]);
    write(&token, &good);
    guest.ok(&["trust", "--yes"]);
    guest.ok(&["up"]);

    let mut client = guest.mcp();
    write(&token, "revoked");
    assert_eq!(client.call("status", json!({})).data()["state"], "stopped");
    write(&token, &good);
    assert_eq!(client.call("status", json!({})).data()["state"], "running");
}
