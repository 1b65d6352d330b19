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
    agent.project.write("from.yaml", yaml(&[config_map("a", "1"), service("moved")]));
    agent.project.write("to.yaml", yaml(&[config_map("b", "1")]));
    agent.deploy();
    let uid = |agent: &Agent| agent.kubectl("get -n moving service/moved -o jsonpath={.metadata.uid}");
    let before = uid(&agent);
    agent.project.write("from.yaml", yaml(&[config_map("a", "1")]));
    for to in ["not: [yaml".to_owned(), yaml(&[config_map("b", "1"), service("moved")])] {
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

fn children_of(pid: u32) -> Vec<u32> {
    let listed = std::process::Command::new("pgrep").args(["-P", &pid.to_string()]).output().unwrap().stdout;
    String::from_utf8(listed).unwrap().lines().map(|pid| pid.parse().unwrap()).collect()
}

#[test]
fn a_killed_upgrade_leaves_no_helm_and_its_marks_are_cleared() {
    let mut agent = Agent::shared_without_pods();
    agent.chart("marked", &yaml(&[config_map("a", "1"), config_map("moved", "1")]));
    agent.deploy();
    agent.project.write("to.yaml", yaml(&[config_map("moved", "1")]));
    // With no node, helm waits for this hook for ever.
    let hook = annotated(job("wait", "true"), "helm.sh/hook", "pre-upgrade");
    agent.project.write("marked/templates/all.yaml", yaml(&[config_map("a", "1"), hook]));
    agent.configure(
        "deployers:
  to: {manifests: [to.yaml], namespace: marked}
  marked: {helm: {chart: marked}, namespace: marked, needs: [to]}",
    );
    let is_marked =
        |agent: &Agent| agent.kubectl("get -n marked configmap/moved -o yaml").contains("resource-policy");
    let mut deploy = agent.project.command(&["deploy"]).stderr(std::process::Stdio::null()).spawn().unwrap();
    testbed::eventually("helm to wait", || agent.exists("-n marked job/wait"));
    let helm = children_of(deploy.id());
    assert!(!helm.is_empty() && is_marked(&agent));
    deploy.kill().unwrap();
    deploy.wait().unwrap();
    testbed::eventually("helm to end with the deploy", || !helm.iter().copied().any(testbed::is_alive));

    agent.project.write("marked/templates/all.yaml", yaml(&[config_map("a", "1")]));
    agent.deploy();
    assert!(!is_marked(&agent));
    assert_eq!(staleness(&mut agent), [Value::Null; 0]);
}
