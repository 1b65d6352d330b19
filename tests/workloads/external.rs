//! Deploying to a cluster that is someone else's: here, another project's native one.

use super::*;
use crate::support::write;

#[test]
fn an_external_cluster_asks_first_and_keeps_what_is_not_ours() {
    let owner = Agent::without_pods();
    let sandbox = &owner.project.sandbox;
    let kubeconfig = std::fs::read(sandbox.cluster_dir("shop").join("kubeconfig")).unwrap();
    write(&sandbox.home().join(".kube/config"), kubeconfig);
    let context = owner.kubectl("config current-context");
    let cluster = format!("cluster: {{driver: external, context: {}}}", context.trim()).leak();
    let guest = sandbox.project("guest", cluster);
    guest.ok(&["trust", "--yes"]);
    guest.ok(&["up"]);
    let mut guest = Agent::connect(guest, cluster);

    owner.kubectl("create configmap theirs");
    guest.chart("api", &yaml(&[config_map("api", "1")]));
    guest
        .project
        .write("web.yaml", yaml(&[config_map("web", "1"), config_map("theirs", "1"), claim("data")]));
    guest.project.write("smoke.yaml", yaml(&[job("smoke", "true")]));
    guest.configure(
        "deployers: {web: {manifests: [web.yaml]}, api: {helm: {chart: api}}}
checks: {smoke: {job: smoke.yaml, timeout: 1s}}",
    );
    let words = ["external cluster", context.trim()];
    guest.answer("deploy", json!({}), &words, false);
    assert!(!owner.exists("configmap/web"));
    guest.answer("deploy", json!({}), &words, true);
    guest.answer("verify", json!({}), &["external cluster", "Job default/smoke"], false);

    guest.project.ok(&["trust", "--yes", "--unattended-deploys"]);
    guest.deploy();
    // That cluster has no node, so the check's Job is left behind.
    guest.failure("verify", json!({}));
    let ours = "configmap/web configmap/api pvc/data job/smoke";
    assert_eq!(owner.kubectl(&format!("get -o name {ours}")).lines().count(), 4);

    asks_about_what_no_wall_or_checkpoint_covers(&mut guest);

    guest.answer("destroy", json!({}), &["PersistentVolumeClaim default/data", "Helm release"], true);
    assert!(!owner.exists(ours) && !owner.exists("secrets -l owner=helm"));
    assert!(owner.exists("configmap/theirs"));
    assert_eq!(guest.project.state(), "absent");
}

fn asks_about_what_no_wall_or_checkpoint_covers(guest: &mut Agent) {
    let rbac = |kind, name, rest| object("rbac.authorization.k8s.io/v1", kind, name, rest);
    let role = |resource: &str| {
        rbac(
            "Role",
            "reader",
            json!({"rules": [{"apiGroups": [""], "resources": [resource], "verbs": ["get"]}]}),
        )
    };
    let binding = |kind: &str, name: &str| {
        let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": name});
        rbac(
            "RoleBinding",
            "reader",
            json!({"roleRef": role, "subjects": [{"kind": "ServiceAccount", "name": "default"}]}),
        )
    };
    let mut system = job("system", "true");
    system["metadata"]["namespace"] = "kube-system".into();
    let webhook =
        object("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration", "hook", json!({}));
    let standing = std::fs::read_to_string(guest.project.root().join("web.yaml")).unwrap();
    let write =
        |guest: &Agent, more: &[Value]| guest.project.write("web.yaml", standing.clone() + &yaml(more));
    for (object, words) in [
        (role("secrets"), "reading Secrets"),
        (binding("ClusterRole", "cluster-admin"), "binds ClusterRole cluster-admin"),
        (system, "Job kube-system/system"),
        (webhook, "MutatingWebhookConfiguration hook"),
    ] {
        write(guest, &[object]);
        guest.answer("deploy", json!({}), &["power over the cluster", words], false);
    }

    write(guest, &[role("pods"), binding("Role", "reader"), object("v1", "Secret", "key", json!({}))]);
    guest.deploy();
    write(guest, &[]);
    guest.answer("deploy", json!({"prune": true}), &["Secret default/key"], false);
}
