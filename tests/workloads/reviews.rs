//! Applying manifests, what makes `deploy` and `verify` ask, and what `undeploy` deletes.

use super::*;

/// A folder of the sandbox. No pod runs here, so nothing is ever mounted.
fn with_host_path(agent: &Agent, workload: Value, folder: &str) -> Value {
    let path = agent.project.sandbox.path().join(folder);
    with_pod(workload, "volumes", json!([{"name": "v", "hostPath": {"path": path}}]))
}

#[test]
fn an_invalid_manifest_is_named() {
    let agent = &mut Agent::shared_without_pods();
    let mut misspelt = deployment("web", "true");
    misspelt["spec"]["replcas"] = 2.into();
    let mut mismatched = deployment("web", "true");
    mismatched["spec"]["selector"]["matchLabels"]["app"] = "other".into();
    for (manifest, words) in [
        (yaml(&[misspelt]), &["bad.yaml", "replcas", "Deployment bad/web"][..]),
        (yaml(&[mismatched]), &["`selector` does not match"]),
        (yaml(&[object("apps/v1", "Deploymnet", "web", json!({}))]), &["no kind Deploymnet"]),
        ("kind: Service\n metadata: {\n".to_owned(), &["bad.yaml", "line 2"]),
        ("# nothing yet\n".to_owned(), &["no object"]),
    ] {
        agent.manifests("bad", &manifest);
        assert_failure(&agent.failure("deploy", json!({})), "invalid_manifest", words);
        assert_failure(&agent.failure("verify", json!({})), "invalid_manifest", words);
        assert_has(&agent.error("diff", json!({})), &words[..1]);
    }
    let status = agent.ok("status", json!({}));
    assert_eq!(status["deployers"][0]["health"], "failing");
    assert_has(&status["last_operation"].to_string(), &["deploy", "failed", "no object"]);
    assert_has(&agent.error("deploy", json!({"deployers": [""]})), &["no deployer", "choose from bad"]);
}

/// The cluster reads a patch as YAML, where some characters that JSON allows are line breaks.
#[test]
fn text_arrives_as_written() {
    let agent = &mut Agent::shared_without_pods();
    agent.manifests(
        "text",
        r#"{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {a: "1\x85 2\x7f 3\u2028 é"}}"#,
    );
    agent.deploy();
    assert_eq!(agent.kubectl("get -n text configmap/a -o jsonpath={.data.a}"), "1\u{85} 2\u{7f} 3\u{2028} é");
}

#[test]
fn without_a_node_it_says_so() {
    let agent = &mut Agent::shared_without_pods();
    agent.manifests("idle", &yaml(&[deployment("web", "true")]));
    let deployed = agent.ok("deploy", json!({"deployers": null}));
    assert_eq!(deployed["deployers"][0]["state"], "applied");
    assert_has(&deployed["notes"].to_string(), &["pods cannot run"]);
    assert_failure(&agent.failure("verify", json!({})), "pods_cannot_run", &["never"]);

    // A change made by hand does not block the next deploy.
    let mut web = deployment("web", "true");
    web["spec"]["replicas"] = 1.into();
    agent.manifests("idle", &yaml(&[web]));
    agent.kubectl("scale -n idle deploy/web --replicas=3");
    agent.deploy();
    assert_eq!(agent.kubectl("get -n idle deploy/web -o jsonpath={.spec.replicas}"), "1");
}

pub(super) fn definition(plural: &str, kind: &str) -> Value {
    let schema = json!({"openAPIV3Schema": {"type": "object"}});
    let spec = json!({
        "group": "shop.test",
        "scope": "Cluster",
        "names": {"plural": plural, "kind": kind},
        "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
    });
    object(
        "apiextensions.k8s.io/v1",
        "CustomResourceDefinition",
        &format!("{plural}.shop.test"),
        json!({"spec": spec}),
    )
}

#[test]
fn a_definition_comes_before_its_objects() {
    let agent = &mut Agent::shared_without_pods();
    agent.manifests(
        "kinds",
        &yaml(&[object("shop.test/v1", "Till", "front", json!({})), definition("tills", "Till")]),
    );
    assert_eq!(agent.ok("diff", json!({}))["changes"][0]["object"], "Till front");
    agent.deploy();
    assert_eq!(agent.ok("get", json!({"kind": "tills.shop.test"}))["rows"][0][0], "front");
    agent.project.ok(&["undeploy", "--yes", "kinds"]);
}

#[test]
fn reaching_into_the_node_asks() {
    let agent = &mut Agent::shared_without_pods();
    let web = with_host_path(agent, deployment("web", "true"), "shared");
    agent.manifests("host", &yaml(&[object("v1", "List", "", json!({"items": [web]}))]));
    let words = ["hostPath", "Deployment host/web", "shared"];
    agent.answer("deploy", json!({}), &words, false);
    assert_has(&agent.project.fails(&["deploy"]), &["files of the host", "--yes"]);
    assert!(!agent.exists("-n host deploy/web"));
    agent.answer("deploy", json!({}), &words, true);
    assert!(agent.exists("-n host deploy/web"));

    let privileged = json!({"privileged": true});
    agent.manifests(
        "host",
        &yaml(&[with_container(deployment("web", "true"), "securityContext", privileged)]),
    );
    agent.answer("deploy", json!({}), &["Pod Security", "privileged"], false);

    agent.project.write("smoke.yaml", yaml(&[with_host_path(agent, job("smoke", "true"), "peek")]));
    agent.configure("checks: {smoke: {job: smoke.yaml}}");
    agent.answer("verify", json!({}), &["hostPath", "Job default/smoke", "peek"], false);
    let open = object("v1", "Namespace", "default", json!({}));
    agent.project.write("smoke.yaml", yaml(&[job("smoke", "true"), open]));
    agent.error("verify", json!({}));
    assert!(!agent.exists("job/smoke"));
}

#[test]
fn loosening_pod_security_asks() {
    let agent = &mut Agent::shared_without_pods();
    let namespace = |level: &str| {
        let labels = json!({"pod-security.kubernetes.io/enforce": level});
        yaml(&[object("v1", "Namespace", "open", json!({"metadata": {"labels": labels}}))])
    };
    agent.manifests("open", &namespace("restricted"));
    agent.deploy();
    agent.manifests("open", &yaml(&[object("v1", "Namespace", "open", json!({}))]));
    agent.answer("deploy", json!({}), &["Namespace open", "from restricted to baseline"], false);
    agent.manifests("open", &namespace("privileged"));
    agent.answer("deploy", json!({}), &["from restricted to privileged"], true);
    agent.deploy();

    // The garbage collector deletes an object whose owner does not exist.
    let mut doomed = claim("data");
    doomed["metadata"]["ownerReferences"] =
        json!([{"apiVersion": "v1", "kind": "Pod", "name": "x", "uid": "x"}]);
    agent.manifests("ownerless", &yaml(&[doomed]));
    agent.answer("deploy", json!({}), &["PersistentVolumeClaim ownerless/data", "ownerReferences"], false);
}

#[test]
fn what_was_reviewed_is_what_runs() {
    let agent = &mut Agent::shared_without_pods();
    let risky = |script| yaml(&[with_host_path(agent, deployment("web", script), "shared")]);
    let (shown, swapped) = (risky("true"), risky("false"));
    agent.manifests("switch", &shown);
    let project = agent.project.clone();
    let reply = agent.client.call_answering("deploy", json!({}), |_: &str| {
        project.write("switch.yaml", &swapped);
        testbed::accept()
    });
    assert_has(reply.question(), &["hostPath"]);
    assert!(!agent.exists("-n switch deploy/web"));

    // An approved hook may write the manifests, but not bring in a risk that was never shown.
    project.write("switch.yaml", yaml(&[config_map("harmless", "x")]));
    project.write("later.yaml", &swapped);
    agent.configure(
        "deployers: {switch: {manifests: [switch.yaml]}}\nhooks: {pre_deploy: [cp later.yaml switch.yaml]}",
    );
    let reply = agent.client.call_answering("deploy", json!({}), |_: &str| testbed::accept());
    assert_failure(&report(&reply, 1)["failures"][0], "not_approved", &["hostPath"]);
    assert!(!agent.exists("deploy/web"));
}

#[test]
fn undeploy_deletes_only_what_was_made() {
    let agent = &mut Agent::shared_without_pods();
    agent.kubectl("create namespace orphans");
    agent.kubectl("create -n orphans configmap theirs");
    let namespace = object("v1", "Namespace", "orphans", json!({}));
    let posing = annotated(config_map("theirs", "x"), "xianyun/made-by", "shop/orphans");
    agent.manifests("orphans", &yaml(&[namespace.clone(), posing, config_map("old", "x")]));
    agent.deploy();

    agent.manifests("orphans", &yaml(&[namespace, claim("data")]));
    assert_has(&agent.ok("diff", json!({})).to_string(), &["create", "orphan", "ConfigMap orphans/old"]);
    assert_has(&agent.deploy()["notes"].to_string(), &["ConfigMap orphans/old"]);
    assert!(agent.exists("-n orphans configmap/old"), "deploy does not prune");

    // It can be removed even after it has left the file.
    agent.configure("");
    let arguments = json!({"deployers": ["orphans"]});
    let words = ["cannot be undone", "PersistentVolumeClaim orphans/data", "ConfigMap orphans/old"];
    agent.answer("undeploy", arguments.clone(), &words, false);
    assert_has(&agent.project.fails(&["undeploy", "orphans"]), &["--yes"]);
    assert!(agent.exists("-n orphans pvc/data"));
    let reply = agent.answer("undeploy", arguments, &words, true);
    assert_eq!(reply.data()["deleted"], 2);
    assert_has(&reply.data()["notes"].to_string(), &["Namespace orphans", "ConfigMap orphans/theirs"]);
    assert!(
        !agent.exists("-n orphans pvc/data configmap/old") && agent.exists("-n orphans configmap/theirs")
    );
}

fn privileged(workload: Value) -> Value {
    with_container(workload, "securityContext", json!({"privileged": true}))
}

fn a_standing_risk_is_not_asked_about(name: &str, source: fn(&Agent, &str, &str)) {
    let mut agent = Agent::shared_without_pods();
    let web = privileged(drift::using(deployment("web", "true"), "script"));
    let files =
        |script, other| yaml(&[web.clone(), config_map("script", script), config_map("other", other)]);
    source(&agent, name, &files("1", "1"));
    agent.answer("deploy", json!({}), &["privileged"], true);
    agent.deploy();
    source(&agent, name, &files("1", "2"));
    agent.deploy();
    // What the pod reads is a part of what it does.
    source(&agent, name, &files("2", "2"));
    agent.answer("deploy", json!({}), &["privileged"], false);
}

#[test]
fn a_standing_risk_in_a_manifest_is_not_asked_about() {
    a_standing_risk_is_not_asked_about("standing", Agent::manifests);
}

#[test]
fn a_standing_risk_in_a_chart_is_not_asked_about() {
    a_standing_risk_is_not_asked_about("standing-helm", Agent::chart);
}

#[test]
fn an_approved_privileged_pod_runs() {
    let Some(mut agent) = Agent::shared() else { return };
    agent.manifests("approved", &yaml(&[privileged(deployment("web", "sleep 3600"))]));
    let reply = agent.answer("deploy", json!({}), &["privileged", "Namespace approved"], true);
    assert_eq!(reply.data()["deployers"][0]["state"], "ready");
}

#[test]
fn a_namespace_is_open_only_to_what_was_approved_and_only_meanwhile() {
    let mut agent = Agent::shared_without_pods();
    let is_open =
        |agent: &Agent| agent.kubectl("get namespace ajar --show-labels").contains("enforce=privileged");
    let with_port = |name| {
        with_container(deployment(name, "true"), "ports", json!([{"containerPort": 80, "hostPort": 80}]))
    };
    agent.project.write("early.yaml", yaml(&[with_port("early")]));
    agent.project.write("app.yaml", yaml(&[config_map("a", "1")]));
    agent.configure(
        "deployers: {early: {manifests: [early.yaml], namespace: ajar}, app: {manifests: [app.yaml], namespace: ajar}}",
    );
    agent.deploy();
    assert!(!is_open(&agent), "Pod Security refuses a host port by itself");

    let web = privileged(deployment("web", "true"));
    agent.project.write("app.yaml", yaml(std::slice::from_ref(&web)));
    let only_app = json!({"deployers": ["app"]});
    agent.answer("deploy", only_app.clone(), &["ajar/web: privileged", "ajar/early: hostPort"], true);
    assert!(is_open(&agent));

    agent.project.write("app.yaml", yaml(&[web, with_port("late")]));
    agent.answer("deploy", only_app.clone(), &["ajar/late: hostPort"], false);

    agent.project.write("app.yaml", yaml(&[deployment("web", "true")]));
    agent.ok("deploy", only_app);
    assert!(!is_open(&agent));
}

#[test]
fn replacing_anothers_definition_asks() {
    let mut agent = Agent::shared_without_pods();
    let mut definition = definition("scales", "Scale");
    agent.project.write("theirs.yaml", yaml(std::slice::from_ref(&definition)));
    agent.kubectl("apply -f theirs.yaml");
    agent.manifests("scales", &yaml(std::slice::from_ref(&definition)));
    agent.deploy();
    definition["spec"]["names"]["shortNames"] = json!(["scl"]);
    agent.manifests("scales", &yaml(&[definition]));
    agent.answer("deploy", json!({}), &["scales.shop.test", "did not make it"], false);
    agent.kubectl("delete -f theirs.yaml");
}

#[test]
fn a_verify_without_a_job_is_not_counted_as_a_change() {
    let agent = Agent::shared_without_pods();
    agent.manifests("counted", &yaml(&[config_map("a", "1")]));
    assert_has(&agent.project.ok(&["mcp", "start", "--help"]), &["[default: 100]"]);
    let mut server = agent.project.program(XIANYUN_MCP);
    server.env("XIANYUN_MCP_MAX_UNCONFIRMED_CHANGES", "1");
    let mut client = Client::stdio(server, Era::Modern);
    for tool in ["deploy", "verify", "verify"] {
        assert_eq!(client.call(tool, json!({})).exit_code(), 0);
    }
    assert_eq!(client.call_answering("deploy", json!({}), |_: &str| testbed::decline()).exit_code(), 1);
}

#[test]
fn revoking_takes_the_network_back() {
    let mut agent = Agent::shared_without_pods();
    agent.project.write("a.yaml", yaml(&[config_map("a", "1")]));
    agent.project.configure(
        "cluster: {pods: never, network: true}\ndeployers: {a: {manifests: [a.yaml], namespace: online}}",
    );
    agent.answer("deploy", json!({}), &["network"], true);
    agent.deploy();
    agent.project.ok(&["trust", "--revoke"]);
    agent.answer("deploy", json!({}), &["network"], false);
}
