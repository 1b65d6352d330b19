//! Hooks: which tools ask about them, and how they run.

use std::fs;

use super::*;
use crate::support::Run;

const HOOKS: &str = "
deployers: {app: {manifests: [app.yaml]}}
hooks:
  pre_up: [echo pre_up >>log]
  post_up: [echo post_up >>log]
  pre_deploy: [cat, echo pre_deploy >>log, 'echo noise; echo $KUBECONFIG >kubeconfig']
  post_deploy: [echo post_deploy >>log]";

#[test]
fn hooks_run_only_once_a_person_has_read_them() {
    let cluster = "cluster: {pods: never}";
    let mut agent = Agent::connect(Sandbox::new().project("shop", &format!("{cluster}{HOOKS}")), cluster);
    agent.project.write("app.yaml", yaml(&[config_map("app", "1")]));
    they_are_quoted_and_then_run_in_order(&mut agent);
    a_hook_that_came_after_the_review_does_not_run(&mut agent);
    a_failed_hook_stops_the_deploy(&mut agent);
    cancelling_ends_a_hook_and_its_children(&mut agent);
}

fn read(agent: &Agent, file: &str) -> String {
    fs::read_to_string(agent.project.root().join(file)).unwrap_or_default()
}

fn they_are_quoted_and_then_run_in_order(agent: &mut Agent) {
    let quoted = ["pre_up", "echo post_deploy", "run on your machine"];
    for tool in ["up", "update"] {
        agent.answer(tool, json!({}), &quoted, false);
    }
    assert_eq!(read(agent, "log"), "");
    agent.answer("up", json!({}), &quoted, true);
    agent.answer("deploy", json!({}), &quoted, false);
    let reply = agent.answer("deploy", json!({}), &quoted, true);
    assert_eq!(reply.data()["deployers"][0]["state"], "ready");
    assert_has(reply.stderr(), &["noise"]);
    for tool in ["verify", "diff", "status"] {
        agent.ok(tool, json!({}));
    }
    assert_eq!(read(agent, "log"), "pre_up\npost_up\npre_deploy\npost_deploy\n");

    // At a terminal they just run, and on xianyun's cluster whatever the environment says.
    agent.project.write("decoy", "not a kubeconfig");
    Run::of(agent.project.command(&["deploy"]).env("KUBECONFIG", agent.project.root().join("decoy"))).ok();
    let own = agent.project.sandbox.cluster_dir("shop").join("kubeconfig");
    assert_eq!(read(agent, "kubeconfig").trim(), own.to_str().unwrap());
}

fn a_hook_that_came_after_the_review_does_not_run(agent: &mut Agent) {
    let (project, cluster) = (agent.project.clone(), agent.cluster);
    let hooks = "hooks: {pre_up: [touch ran], pre_deploy: [touch ran], post_update: [touch ran]}";
    let swapped = format!("{cluster}\ndeployers: {{app: {{manifests: [app.yaml]}}}}\n{hooks}");
    for tool in ["up", "deploy", "update"] {
        agent.configure(HOOKS);
        let reply = agent.client.call_answering(tool, json!({}), |_: &str| {
            project.configure(&swapped);
            testbed::accept()
        });
        assert_has(reply.question(), &["touch ran"]);

        // The gap between a review and the command's start is too short to hit, so the command is
        // started as the server starts it, with the fingerprint of another file.
        let mut late = project.command(&[tool]);
        assert_has(
            &Run::of(late.env(xianyun_mcp::FINGERPRINT_VARIABLE, "earlier")).fails(),
            &["changed after"],
        );
    }
    assert!(!project.root().join("ran").exists());
}

fn a_failed_hook_stops_the_deploy(agent: &mut Agent) {
    agent.project.write("app.yaml", yaml(&[config_map("app", "2")]));
    agent.configure("deployers: {app: {manifests: [app.yaml]}}\nhooks: {pre_deploy: [exit 7, touch ran]}");
    let reply = agent.client.call_answering("deploy", json!({}), |_: &str| testbed::accept());
    assert_failure(&report(&reply, 1)["failures"][0], "hook_failed", &["exit 7", "pre_deploy"]);
    assert_eq!(agent.kubectl("get configmap/app -o jsonpath={.data.value}"), "1");
    assert!(!agent.project.root().join("ran").exists());
    assert_has(&agent.ok("status", json!({}))["last_operation"].to_string(), &["deploy", "failed", "exit 7"]);
}

fn cancelling_ends_a_hook_and_its_children(agent: &mut Agent) {
    let deployers = "deployers: {app: {manifests: [app.yaml]}}";
    agent.configure(&format!("{deployers}\nhooks: {{pre_deploy: ['sleep 300 & echo $! >pid; wait']}}"));
    let asked = agent.client.start("deploy", json!({}));
    let asked = agent.client.finish(asked);
    let call = agent.client.retry("deploy", json!({}), asked.state(), testbed::accept());
    testbed::eventually("the hook to start", || read(agent, "pid").ends_with('\n'));
    let grandchild = read(agent, "pid").trim().parse().unwrap();
    agent.client.cancel(call);
    testbed::eventually("the hook to end", || !testbed::is_alive(grandchild));
    agent.configure(deployers);
    agent.deploy();
}

#[test]
fn trusted_hooks_run_unasked_until_their_text_changes() {
    let mut agent = Agent::shared_without_pods();
    agent.project.write("app.yaml", yaml(&[config_map("app", "1")]));
    let with_hook = |hook| {
        format!(
            "deployers: {{app: {{manifests: [app.yaml], namespace: trusted}}}}\nhooks: {{pre_deploy: [{hook}]}}"
        )
    };
    agent.configure(&with_hook("echo one >>log"));
    assert_has(&agent.project.fails(&["trust", "--hooks"]), &["may be able to edit", "--yes"]);
    agent.project.ok(&["trust", "--hooks", "--yes"]);
    agent.deploy();

    agent.configure(&with_hook("echo two >>log"));
    agent.answer("deploy", json!({}), &["echo two"], false);

    agent.configure(&with_hook("echo one >>log"));
    agent.project.ok(&["trust", "--revoke"]);
    agent.answer("deploy", json!({}), &["echo one"], false);
    assert_eq!(read(&agent, "log"), "one\n");
}

#[test]
fn a_killed_command_takes_its_hook_and_the_hooks_children_along() {
    for signal in ["TERM", "KILL"] {
        let project =
            Sandbox::new().project("shop", "hooks: {pre_up: ['sleep 300 & echo $$ $! >pids; wait']}");
        let mut up = project.command(&["up"]).spawn().unwrap();
        let pids = || fs::read_to_string(project.root().join("pids")).unwrap_or_default();
        testbed::eventually("the hook to start", || pids().ends_with('\n'));
        testbed::signal(up.id(), signal);
        up.wait().unwrap();
        testbed::eventually("the hook to end", || {
            !pids().split_whitespace().any(|pid| testbed::is_alive(pid.parse().unwrap()))
        });
    }
}
