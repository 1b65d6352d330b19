//! Helm releases: pruning, interruptions, and charts that try to slip past the review.

use super::*;

#[test]
fn helm_releases_are_upgraded_with_care() {
    let mut agent = Agent::without_pods();
    deleting_data_asks(&mut agent);
    what_was_rendered_is_what_is_installed(&mut agent);
    a_chart_may_bring_definitions_and_be_packed(&mut agent);
    an_interrupted_deploy_can_be_run_again(&mut agent);
    anothers_release_is_left_alone(&mut agent);
    a_hook_asks_before_it_replaces_anothers_object(&mut agent);
    an_object_that_moved_to_another_deployer_is_not_pruned(&mut agent);
    what_stays_in_the_old_namespace_is_named(&mut agent);
}

fn deleting_data_asks(agent: &mut Agent) {
    let kept = annotated(claim("kept"), "helm.sh/resource-policy", "keep");
    agent.chart("store", &yaml(&[claim("data"), kept, config_map("a", "1"), config_map("b", "1")]));
    agent.deploy();
    agent.chart("store", &yaml(&[claim("data"), config_map("a", "1")]));
    let changes = agent.ok("diff", json!({}))["changes"].clone();
    assert_eq!(changes, json!([{"deployer": "store", "object": "ConfigMap store/b", "action": "delete"}]));
    agent.deploy();
    assert!(!agent.exists("-n store configmap/b") && agent.exists("-n store pvc/kept"));

    // helm deletes a hook's namesake before it makes the hook.
    let hook = annotated(claim("kept"), "helm.sh/hook", "pre-upgrade");
    agent.chart("store", &yaml(&[claim("data"), hook]));
    agent.answer("deploy", json!({}), &["PersistentVolumeClaim store/kept", "helm hook"], false);

    agent.chart("store", &yaml(&[config_map("a", "2")]));
    let words = ["hold data", "PersistentVolumeClaim store/data"];
    agent.answer("deploy", json!({}), &words, false);
    assert!(agent.exists("-n store pvc/data"));
    agent.answer("deploy", json!({}), &words, true);
    testbed::eventually("the claim to go", || !agent.exists("-n store pvc/data"));

    let forged = object("v1", "Secret", "sh.helm.release.v1.store.v99", json!({}));
    agent.manifests("store", &yaml(&[forged]));
    assert_failure(&agent.failure("deploy", json!({})), "invalid_manifest", &["poses as helm's record"]);
}

fn what_was_rendered_is_what_is_installed(agent: &mut Agent) {
    // A second rendering by helm itself would be of revision 2, and would see the chart's files.
    let template = r#"
apiVersion: v1
kind: ConfigMap
metadata: {name: seen}
data:
  revision: "{{ .Release.Revision }}"
  password: "{{ dig "data" "password" (randAlpha 8) (lookup "v1" "ConfigMap" "once" "seen") }}"
  braces: {{ "{{ .Values }} é" | quote }}
  escaped: "host\x3cno value>Path"
  block: |
    line
---
apiVersion: v1
kind: ConfigMap
metadata: {name: next}
"#;
    agent.chart("once", template);
    let data = |agent: &Agent| -> Value {
        serde_json::from_str(&agent.kubectl("get -n once configmap/seen -o jsonpath={.data}")).unwrap()
    };
    agent.deploy();
    let first = data(agent);
    assert_eq!((&first["braces"], &first["block"]), (&json!("{{ .Values }} é"), &json!("line\n")));
    assert_eq!(first["escaped"], "host<no value>Path");
    agent.deploy();
    assert_eq!(data(agent), first);
    assert_has(&agent.project.ok(&["tool", "helm", "list", "-n", "once"]), &["deployed", "once-1.0.0"]);

    agent.chart("once", "{{ .Values.absent.field }}");
    assert_failure(&agent.failure("deploy", json!({})), "invalid_manifest", &["once/templates/all.yaml"]);
    agent.chart("once", &yaml(&[object("v1", "ConfigMap", "seen", json!({"dat": {}}))]));
    assert_failure(&agent.failure("deploy", json!({})), "invalid_manifest", &["dat"]);
}

fn a_chart_may_bring_definitions_and_be_packed(agent: &mut Agent) {
    agent.chart("carts", &yaml(&[object("shop.test/v1", "Cart", "first", json!({}))]));
    agent.project.write("carts/crds/cart.yaml", yaml(&[reviews::definition("carts", "Cart")]));
    agent.project.ok(&["tool", "helm", "package", "carts"]);
    agent.configure("deployers: {carts: {helm: {chart: carts-1.0.0.tgz}}}");
    agent.deploy();
    assert!(agent.exists("cart/first"));
    agent.deploy();
    assert_eq!(agent.ok("diff", json!({}))["changes"], json!([]));
    agent.project.ok(&["undeploy", "--yes", "carts"]);
    assert!(!agent.exists("cart/first") && agent.exists("crd/carts.shop.test"));
}

fn an_interrupted_deploy_can_be_run_again(agent: &mut Agent) {
    // With no node, helm waits for this hook for ever.
    let hook = annotated(job("wait", "true"), "helm.sh/hook", "post-install,post-upgrade");
    for (stage, signal) in [("pending-install", "KILL"), ("pending-upgrade", "cancel")] {
        agent.chart("cut", &yaml(&[config_map("a", stage), hook.clone()]));
        let is_pending = |agent: &Agent| agent.exists(&format!("-n cut secrets -l status={stage}"));
        if signal == "KILL" {
            use std::os::unix::process::CommandExt;
            let mut deploy = agent.project.command(&["deploy"]).process_group(0).spawn().unwrap();
            testbed::eventually("helm to wait", || is_pending(agent) && agent.exists("-n cut job/wait"));
            let group = rustix::process::Pid::from_child(&deploy);
            rustix::process::kill_process_group(group, rustix::process::Signal::KILL).unwrap();
            deploy.wait().unwrap();
        } else {
            let call = agent.client.start("deploy", json!({}));
            testbed::eventually("helm to wait", || is_pending(agent));
            agent.client.cancel(call);
        }
        testbed::eventually("status to say interrupted", || {
            agent.ok("status", json!({}))["last_operation"]["outcome"] == "interrupted"
        });
        assert_failure(&agent.failure("verify", json!({})), "not_deployed", &["interrupted"]);

        agent.chart("cut", &yaml(&[config_map("a", "whole")]));
        agent.deploy();
        assert_eq!(agent.kubectl("get -n cut configmap/a -o jsonpath={.data.value}"), "whole");
    }
    agent.project.ok(&["undeploy", "--yes", "cut"]);
    assert!(!agent.exists("-n cut configmap/a job/wait"));
}

fn anothers_release_is_left_alone(agent: &mut Agent) {
    agent.chart("theirs", &yaml(&[config_map("a", "theirs")]));
    agent.project.ok(&[
        "tool",
        "helm",
        "install",
        "theirs",
        "./theirs",
        "-n",
        "theirs",
        "--create-namespace",
    ]);
    agent.chart("theirs", &yaml(&[config_map("a", "ours")]));
    assert_failure(&agent.failure("deploy", json!({})), "apply_failed", &["did not make"]);
    agent.project.ok(&["undeploy", "--yes", "theirs"]);
    assert_eq!(agent.kubectl("get -n theirs configmap/a -o jsonpath={.data.value}"), "theirs");
}

fn a_hook_asks_before_it_replaces_anothers_object(agent: &mut Agent) {
    agent.kubectl("create namespace swap");
    agent.kubectl("create -n swap configmap keys --from-literal=value=theirs");
    let hook = annotated(config_map("keys", "ours"), "helm.sh/hook", "pre-install,pre-upgrade");
    agent.chart("swap", &yaml(&[hook, config_map("a", "1")]));
    assert_eq!(agent.ok("diff", json!({}))["changes"][0]["action"], "replace");
    let words = ["ConfigMap swap/keys", "helm hook"];
    agent.answer("deploy", json!({}), &words, false);
    assert_eq!(agent.kubectl("get -n swap configmap/keys -o jsonpath={.data.value}"), "theirs");
    agent.answer("deploy", json!({}), &words, true);
    // It is now the release's own.
    agent.deploy();
}

fn an_object_that_moved_to_another_deployer_is_not_pruned(agent: &mut Agent) {
    agent.chart("from", &yaml(&[config_map("a", "1"), config_map("moved", "1")]));
    agent.deploy();
    agent.chart("from", &yaml(&[config_map("a", "1")]));
    agent.project.write("to.yaml", yaml(&[config_map("moved", "2")]));
    agent.configure(
        "deployers:
  to: {manifests: [to.yaml], namespace: from}
  from: {helm: {chart: from}, namespace: from, needs: [to]}",
    );
    agent.deploy();
    assert_eq!(agent.kubectl("get -n from configmap/moved -o jsonpath={.data.value}"), "2");
    agent.project.ok(&["undeploy", "--yes", "to"]);
    assert!(!agent.exists("-n from configmap/moved"));
}

fn what_stays_in_the_old_namespace_is_named(agent: &mut Agent) {
    agent.chart("old", &yaml(&[config_map("a", "1")]));
    agent.deploy();
    agent.configure("deployers: {old: {helm: {chart: old}, namespace: new}}");
    let orphan = json!({"deployer": "old", "object": "ConfigMap old/a", "action": "orphan"});
    assert_eq!(agent.ok("diff", json!({}))["changes"][0], orphan);
    assert_has(&agent.deploy()["notes"].to_string(), &["ConfigMap old/a"]);
}
