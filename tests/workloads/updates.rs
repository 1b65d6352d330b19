//! Objects and updates that `kubectl apply` takes, and a plain server-side apply does not.

use super::drift::assert_current;
use super::*;

fn a_deployment_can_change_to_recreate(name: &str, source: fn(&Agent, &str, &str)) {
    let mut agent = Agent::shared_without_pods();
    let mut web = deployment("web", "true");
    source(&agent, name, &yaml(&[web.clone()]));
    agent.deploy();
    web["spec"]["strategy"] = json!({"type": "Recreate"});
    source(&agent, name, &yaml(&[web]));
    assert_has(&agent.ok("diff", json!({})).to_string(), &["+    type: Recreate"]);
    agent.deploy();
    let strategy = agent.kubectl(&format!("get -n {name} deploy/web -o jsonpath={{.spec.strategy}}"));
    assert_eq!(strategy, r#"{"type":"Recreate"}"#);
    assert_current(&mut agent);
}

#[test]
fn a_manifest_can_change_to_recreate() {
    a_deployment_can_change_to_recreate("recreate", Agent::manifests);
}

#[test]
fn a_chart_can_change_to_recreate() {
    a_deployment_can_change_to_recreate("recreate-helm", Agent::chart);
}

#[test]
fn a_variable_or_port_may_be_listed_twice() {
    let mut agent = Agent::shared_without_pods();
    let port = json!({"containerPort": 80});
    for values in [&["info", "debug"][..], &["info", "trace"], &["warn"], &["a", "b"], &[]] {
        let env = Vec::from_iter(values.iter().map(|value| json!({"name": "LEVEL", "value": value})));
        let objects = [deployment("web", "true"), job("once", "true")].map(|workload| {
            with_container(
                with_container(workload, "env", json!(env)),
                "ports",
                json!(vec![&port; values.len()]),
            )
        });
        agent.manifests("twice", &yaml(&objects));
        assert_eq!(agent.ok("diff", json!({}))["changes"].as_array().unwrap().len(), 2);
        agent.deploy();
        let path = "{.items[*].spec.template.spec.containers[0].env[*].value}";
        let stored = agent.kubectl(&format!("get -n twice deploy/web job/once -o jsonpath={path}"));
        assert_eq!(stored, [values, values].concat().join(" "));
        assert_current(&mut agent);
    }
}

#[test]
fn an_exported_manifest_can_be_deployed() {
    let mut agent = Agent::shared_without_pods();
    agent.kubectl("create namespace exported");
    agent.kubectl("create -n exported configmap a --from-literal=value=1");
    let exported = agent.kubectl("get -n exported configmap/a -o yaml --show-managed-fields");
    agent.kubectl("delete -n exported configmap/a");
    agent.manifests("exported", &exported);
    agent.deploy();
    assert_current(&mut agent);
}

#[test]
fn an_immutable_field_is_refused_with_a_way_out() {
    let mut agent = Agent::shared_without_pods();
    let selecting = |label: &str| {
        let mut web = deployment(label, "true");
        web["metadata"]["name"] = "web".into();
        yaml(&[web])
    };
    agent.manifests("fixed", &selecting("old"));
    agent.deploy();
    agent.manifests("fixed", &selecting("new"));
    assert_failure(
        &agent.failure("deploy", json!({})),
        "invalid_manifest",
        &["spec.selector", "`undeploy fixed`"],
    );
    agent.project.ok(&["undeploy", "--yes", "fixed"]);
    agent.deploy();
}

#[test]
fn a_namespaces_administrator_can_bind_a_role_of_the_same_deploy() {
    let owner = Agent::shared_without_pods();
    owner.kubectl("create namespace team");
    owner.kubectl("create -n team serviceaccount admin");
    owner.kubectl("create -n team rolebinding admin --clusterrole=admin --serviceaccount=team:admin");
    let mut kubeconfig: Value =
        serde_json::from_str(&owner.kubectl("config view --raw --minify -o json")).unwrap();
    kubeconfig["users"][0]["user"] = json!({"token": owner.kubectl("create token -n team admin").trim()});

    let sandbox = Sandbox::new();
    crate::support::write(&sandbox.home().join(".kube/config"), kubeconfig.to_string());
    let config = format!(
        "cluster: {{driver: external, context: {}}}\ndeployers: {{rbac: {{manifests: [rbac.yaml], namespace: team}}}}",
        kubeconfig["current-context"]
    );
    let guest = sandbox.project("guest", &config);
    let mut objects = Vec::new();
    for name in (0..20).map(|index| format!("reader-{index}")) {
        let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": name});
        let rules = json!([{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]);
        objects.push(object("rbac.authorization.k8s.io/v1", "RoleBinding", &name, json!({"roleRef": role})));
        objects.push(object("rbac.authorization.k8s.io/v1", "Role", &name, json!({"rules": rules})));
    }
    guest.write("rbac.yaml", yaml(&objects));
    for command in ["trust", "up", "deploy"] {
        guest.ok(&[command, "--yes"]);
    }
}
