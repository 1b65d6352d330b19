//! What has left the files: when `verify` minds it, and how `deploy --prune` deletes it.

use super::drift::{assert_current, assert_outdated, staleness, using};
use super::*;

fn prune() -> Value {
    json!({"prune": true})
}

#[test]
fn a_service_that_has_left_the_files_is_outdated_until_it_is_pruned() {
    let mut agent = Agent::shared_without_pods();
    agent.manifests("left", &yaml(&[config_map("a", "1"), service("db")]));
    agent.deploy();
    agent.manifests("left", &yaml(&[config_map("a", "1")]));
    agent.deploy();
    assert_outdated(&mut agent, &["Service left/db", "deploy --prune"]);
    assert_has(&agent.ok("deploy", prune())["notes"].to_string(), &["pruned", "Service left/db"]);
    assert!(!agent.exists("-n left service/db"));
    assert_current(&mut agent);
}

#[test]
fn a_config_map_that_nothing_uses_is_only_a_note() {
    let mut agent = Agent::shared_without_pods();
    for name in ["first", "second"] {
        agent.manifests("unused", &yaml(&[config_map(name, "1")]));
        agent.deploy();
    }
    assert_has(&agent.ok("verify", json!({}))["notes"].to_string(), &["ConfigMap unused/first"]);
}

#[test]
fn what_a_workload_needs_fails_verify_before_and_after_it_is_pruned() {
    let mut agent = Agent::shared_without_pods();
    let web = using(deployment("web", "true"), "settings");
    agent.manifests("needed", &yaml(&[web.clone(), config_map("settings", "1")]));
    agent.deploy();
    agent.manifests("needed", &yaml(&[web]));
    agent.deploy();
    assert_outdated(&mut agent, &["ConfigMap needed/settings", "Deployment needed/web still uses it"]);
    agent.ok("deploy", prune());
    assert_outdated(&mut agent, &["ConfigMap needed/settings", "Deployment needed/web needs it"]);
}

#[test]
fn pruning_data_asks() {
    let mut agent = Agent::shared_without_pods();
    agent.configure("deployers: {db: {manifests: [db.yaml], namespace: data, prune: true}}");
    let namespace = object("v1", "Namespace", "data", json!({}));
    let kept = annotated(service("kept"), "helm.sh/resource-policy", "keep");
    agent.project.write("db.yaml", yaml(&[namespace, claim("rows"), kept, config_map("a", "1")]));
    agent.deploy();
    agent.project.write("db.yaml", yaml(&[config_map("a", "1")]));
    let delete = json!({"deployer": "db", "object": "PersistentVolumeClaim data/rows", "action": "delete"});
    assert_eq!(agent.ok("diff", json!({}))["changes"], json!([delete]));
    let words = ["hold data", "PersistentVolumeClaim data/rows"];
    agent.answer("deploy", json!({}), &words, false);
    assert!(agent.exists("-n data pvc/rows"));
    agent.answer("deploy", json!({}), &words, true);
    testbed::eventually("the claim to go", || !agent.exists("-n data pvc/rows"));
    assert!(agent.exists("-n data service/kept") && agent.exists("-n data configmap/a"));
}

#[test]
fn what_has_moved_to_another_deployer_is_never_pruned() {
    let mut agent = Agent::shared_without_pods();
    agent.configure(
        "deployers:
  from: {manifests: [from.yaml], namespace: moving, prune: true}
  to: {manifests: [to.yaml], namespace: moving}",
    );
    agent.project.write("from.yaml", yaml(&[config_map("a", "1"), config_map("moved", "1")]));
    agent.project.write("to.yaml", yaml(&[config_map("b", "1")]));
    agent.deploy();
    let uid = |agent: &Agent| agent.kubectl("get -n moving configmap/moved -o jsonpath={.metadata.uid}");
    let before = uid(&agent);
    agent.project.write("from.yaml", yaml(&[config_map("a", "1")]));
    for to in ["not: [yaml".to_owned(), yaml(&[config_map("b", "1"), config_map("moved", "1")])] {
        agent.project.write("to.yaml", to);
        agent.ok("deploy", json!({"deployers": ["from"]}));
    }
    agent.deploy();
    assert_eq!(uid(&agent), before);
    assert_current(&mut agent);
}

#[test]
fn a_deployer_that_has_left_the_file_is_outdated_until_it_is_pruned() {
    let mut agent = Agent::shared_without_pods();
    agent.chart("retired", &yaml(&[service("old"), config_map("moved", "1")]));
    agent.deploy();
    agent.project.write("app.yaml", yaml(&[config_map("moved", "2")]));
    agent.configure("deployers: {app: {manifests: [app.yaml], namespace: retired}}");
    agent.deploy();
    assert_outdated(&mut agent, &["Service retired/old", "its deployer has left"]);
    assert_has(&agent.ok("diff", json!({})).to_string(), &["orphan", "Service retired/old"]);
    agent.ok("deploy", prune());
    assert!(!agent.exists("-n retired service/old") && !agent.exists("-n retired secrets -l owner=helm"));
    assert!(agent.exists("-n retired configmap/moved"));
    assert_current(&mut agent);
}

#[test]
fn an_object_that_was_replaced_by_hand_is_still_pruned() {
    let mut agent = Agent::shared_without_pods();
    agent.manifests("replaced", &yaml(&[config_map("a", "1")]));
    agent.deploy();
    agent.kubectl("replace -n replaced -f replaced.yaml");
    agent.deploy();
    agent.manifests("replaced", &yaml(&[config_map("b", "1")]));
    agent.ok("deploy", prune());
    assert!(!agent.exists("-n replaced configmap/a"));
}

#[test]
fn what_a_rollback_by_hand_brings_back_is_outdated() {
    let mut agent = Agent::shared_without_pods();
    for objects in [&[config_map("a", "1"), service("old")][..], &[config_map("a", "1")]] {
        agent.chart("revived", &yaml(objects));
        agent.deploy();
    }
    agent.project.ok(&["tool", "helm", "rollback", "-n", "revived", "revived"]);
    assert_outdated(&mut agent, &["Service revived/old"]);
    agent.deploy();
    assert_current(&mut agent);
}

#[test]
fn a_killed_deploy_leaves_no_helm_running() {
    let mut agent = Agent::shared_without_pods();
    // With no node, helm waits for this hook for ever.
    let hook = annotated(job("wait", "true"), "helm.sh/hook", "pre-install");
    agent.chart("killed", &yaml(&[config_map("a", "old"), hook]));
    let mut deploy = agent.project.command(&["deploy"]).stderr(std::process::Stdio::null()).spawn().unwrap();
    testbed::eventually("helm to wait", || agent.exists("-n killed job/wait"));
    let children = crate::support::processes::children(deploy.id());
    assert!(children.iter().any(|&pid| crate::support::processes::command_line(pid).contains("upgrade")));
    deploy.kill().unwrap();
    deploy.wait().unwrap();
    testbed::eventually("helm to end with the deploy", || !children.iter().copied().any(testbed::is_alive));

    agent.chart("killed", &yaml(&[config_map("a", "new")]));
    agent.deploy();
    assert_eq!(staleness(&mut agent), [Value::Null; 0]);
}
