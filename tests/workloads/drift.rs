//! What differs between the files and the cluster: `diff` shows it, `verify` fails, `deploy` ends it.

use super::*;

/// Why `verify` finds the cluster out of date. Without a node, that is all that it can judge.
pub(super) fn staleness(agent: &mut Agent) -> Vec<Value> {
    let mut failures =
        agent.client.call("verify", json!({})).data()["failures"].as_array().cloned().unwrap_or_default();
    failures.retain(|failure| failure["reason"] != "pods_cannot_run");
    failures
}

#[track_caller]
pub(super) fn assert_current(agent: &mut Agent) {
    assert_eq!(staleness(agent), [Value::Null; 0]);
    assert_eq!(agent.ok("diff", json!({}))["changes"], json!([]));
}

#[track_caller]
pub(super) fn assert_outdated(agent: &mut Agent, words: &[&str]) {
    assert_failure(staleness(agent).first().expect("verify finds nothing outdated"), "outdated", words);
}

pub(super) fn using(workload: Value, config_map: &str) -> Value {
    with_container(workload, "envFrom", json!([{"configMapRef": {"name": config_map}}]))
}

fn template_of_web(agent: &Agent, namespace: &str) -> String {
    agent.kubectl(&format!("get -n {namespace} deploy/web -o jsonpath={{.spec.template}}"))
}

/// Each edit, with a word of the diff that it gives.
const EDITS: [(&str, &str); 8] = [
    ("scale deploy/web --replicas=0", "replicas: 0"),
    ("scale deploy/web --replicas=3", "replicas: 3"),
    ("set env deploy/web RESCUE=1", "RESCUE"),
    ("set image deploy/web app=localhost/other:1", "other:1"),
    ("rollout pause deploy/web", "paused"),
    (r#"patch configmap/extra -p {"data":{"more":"x"}}"#, "more"),
    (r#"patch configmap/extra -p {"data":{"value":null}}"#, "value"),
    // The files' port would now be a second one of the same name.
    (
        r#"patch service/web --type=json -p [{"op":"replace","path":"/spec/ports/0/port","value":81}]"#,
        "port: 81",
    ),
];

fn edits_by_hand_are_undone(name: &str, source: fn(&Agent, &str, &str)) {
    let mut agent = Agent::shared_without_pods();
    let mut service = service("web");
    service["spec"]["ports"][0]["name"] = "http".into();
    source(&agent, name, &yaml(&[deployment("web", "true"), service, config_map("extra", "1")]));
    agent.deploy();
    let stored = format!(
        "get -n {name} deploy/web service/web configmap/extra -o jsonpath={{.items[*]['spec','data']}}"
    );
    let before = agent.kubectl(&stored);
    for (edit, word) in EDITS {
        agent.kubectl(&format!("-n {name} {edit}"));
        assert_outdated(&mut agent, &["changed in the cluster"]);
        assert_has(&agent.ok("diff", json!({}))["changes"].to_string(), &["update", word]);
        agent.deploy();
        assert_eq!(agent.kubectl(&stored), before, "{edit}");
        assert_eq!(staleness(&mut agent), [Value::Null; 0], "{edit}");
    }
    assert_current(&mut agent);
}

#[test]
fn edits_by_hand_to_manifests_are_undone() {
    edits_by_hand_are_undone("by-hand", Agent::manifests);
}

#[test]
fn edits_by_hand_to_a_release_are_undone() {
    edits_by_hand_are_undone("by-hand-helm", Agent::chart);
}

#[test]
fn a_rollback_by_hand_is_outdated() {
    let mut agent = Agent::shared_without_pods();
    for value in ["1", "2"] {
        agent.chart("rollback", &yaml(&[config_map("a", value)]));
        agent.deploy();
    }
    agent.project.ok(&["tool", "helm", "rollback", "-n", "rollback", "rollback"]);
    assert_outdated(&mut agent, &["ConfigMap rollback/a"]);
    agent.deploy();
    assert_current(&mut agent);
}

#[test]
fn a_crashing_pod_that_was_rescued_by_hand_does_not_pass() {
    let Some(mut agent) = Agent::shared() else { return };
    agent.manifests("rescued", &yaml(&[deployment("web", r#"[ "$RESCUE" ] && exec sleep 3600"#)]));
    assert_failure(&agent.failure("deploy", json!({})), "crash_loop", &[]);
    agent.kubectl("set env -n rescued deploy/web RESCUE=1");
    assert_failure(&agent.failure("verify", json!({})), "outdated", &["Deployment rescued/web"]);
}

#[test]
fn what_autoscalers_controllers_and_restarts_set_does_not_count() {
    let mut agent = Agent::shared_without_pods();
    let mut web = deployment("web", "true");
    web["spec"]["replicas"] = 1.into();
    let autoscaler = |name: &str| {
        let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": name});
        let spec = json!({"scaleTargetRef": target, "minReplicas": 2, "maxReplicas": 3});
        object("autoscaling/v2", "HorizontalPodAutoscaler", name, json!({"spec": spec}))
    };
    let objects =
        [web, autoscaler("web"), deployment("api", "true"), autoscaler("api"), config_map("bundle", "")];
    agent.manifests("scaled", &yaml(&objects));
    agent.deploy();
    let replicas =
        |agent: &Agent| agent.kubectl("get -n scaled deploy -o jsonpath={.items[*].spec.replicas}");
    testbed::eventually("the autoscalers to act", || replicas(&agent) == "2 2");
    agent.kubectl("rollout restart -n scaled deploy/web");
    agent.kubectl("annotate -n scaled deploy/web --field-manager=mesh injected=yes");
    agent.kubectl(
        r#"patch -n scaled configmap/bundle --field-manager=ca-injector -p {"data":{"value":"ca"}}"#,
    );
    assert_current(&mut agent);
    let template = template_of_web(&agent, "scaled");
    agent.deploy();
    assert_eq!((replicas(&agent), template_of_web(&agent, "scaled")), ("2 2".to_owned(), template));
}

#[test]
fn any_program_that_changes_what_the_files_set_counts() {
    let mut agent = Agent::shared_without_pods();
    agent.manifests("script", &yaml(&[config_map("a", "1")]));
    agent.deploy();
    agent.kubectl(r#"patch -n script configmap/a --field-manager=my-script -p {"data":{"value":"2"}}"#);
    assert_outdated(&mut agent, &["ConfigMap script/a"]);
}

#[test]
fn an_object_that_was_there_before_keeps_its_own_fields() {
    let mut agent = Agent::shared_without_pods();
    agent.kubectl("create namespace adopted");
    agent.kubectl("create -n adopted configmap a --from-literal=theirs=kept");
    for value in ["1", "2"] {
        agent.manifests("adopted", &yaml(&[config_map("a", value)]));
        agent.deploy();
        assert_current(&mut agent);
    }
    assert_eq!(agent.kubectl("get -n adopted configmap/a -o jsonpath={.data.theirs}"), "kept");
}

#[test]
fn what_a_post_deploy_hook_edits_is_not_undone() {
    let mut agent = Agent::shared_without_pods();
    agent.project.write("a.yaml", yaml(&[config_map("a", "1")]));
    let hook =
        format!("{} kubectl label -n hooked --overwrite configmap/a seeded=yes", crate::support::XIANYUN);
    agent.configure(&format!(
        "deployers: {{a: {{manifests: [a.yaml], namespace: hooked}}}}\nhooks: {{post_deploy: [{hook}]}}"
    ));
    agent.project.ok(&["deploy"]);
    assert_current(&mut agent);
}

#[test]
fn a_failed_hook_fails_verify_until_it_succeeds() {
    let mut agent = Agent::shared_without_pods();
    agent.project.write("a.yaml", yaml(&[config_map("a", "1")]));
    agent.configure(
        "deployers: {a: {manifests: [a.yaml], namespace: unbuilt}}\nhooks: {pre_deploy: [sh build.sh]}",
    );
    for (script, builds) in [("true", true), ("exit 3", false), ("true", true)] {
        agent.project.write("build.sh", script);
        agent.project.run(&["deploy"]).expect_code(i32::from(!builds));
        let reasons = Vec::from_iter(staleness(&mut agent).iter().map(|failure| failure["reason"].clone()));
        assert_eq!(reasons, if builds { vec![] } else { vec!["hook_failed"] });
    }
}

#[test]
fn pods_restart_when_their_configuration_is_put_back() {
    let mut agent = Agent::shared_without_pods();
    agent.manifests(
        "restored",
        &yaml(&[using(deployment("web", "true"), "settings"), config_map("settings", "1")]),
    );
    agent.deploy();
    let before = template_of_web(&agent, "restored");
    agent.kubectl(r#"patch -n restored configmap/settings -p {"data":{"value":"2"}}"#);
    agent.deploy();
    let after = template_of_web(&agent, "restored");
    assert_ne!(after, before, "a pod may have read the edited value");
    assert_current(&mut agent);
    agent.deploy();
    assert_eq!(template_of_web(&agent, "restored"), after);
}

#[test]
fn a_pod_follows_another_deployers_configuration_without_needing_it() {
    let mut agent = Agent::shared_without_pods();
    agent.project.write("app.yaml", yaml(&[using(deployment("web", "true"), "settings")]));
    agent.configure(
        "deployers: {app: {manifests: [app.yaml], namespace: lent}, base: {manifests: [base.yaml], namespace: lent}}",
    );
    for value in ["1", "2"] {
        agent.project.write("base.yaml", yaml(&[config_map("settings", value)]));
        agent.deploy();
        assert_current(&mut agent);
    }
    agent.project.write("base.yaml", yaml(&[config_map("settings", "3")]));
    assert_has(&agent.ok("diff", json!({})).to_string(), &["its pods restart"]);
    agent.ok("deploy", json!({"deployers": ["base"]}));
    assert_outdated(&mut agent, &["ConfigMap lent/settings", "restarts them"]);
}

#[test]
fn two_deployers_may_share_an_object_but_not_disagree_about_it() {
    let mut agent = Agent::shared_without_pods();
    agent.configure(
        "deployers: {a: {manifests: [a.yaml], namespace: both}, b: {manifests: [b.yaml], namespace: both}}",
    );
    agent.project.write("a.yaml", yaml(&[config_map("shared", "1")]));
    agent.project.write("b.yaml", yaml(&[config_map("shared", "1")]));
    agent.deploy();
    assert_current(&mut agent);
    agent.project.write("b.yaml", yaml(&[config_map("shared", "2")]));
    agent.deploy();
    assert_outdated(&mut agent, &["ConfigMap both/shared", "another version"]);
}

#[test]
fn a_chart_that_would_now_make_more_is_outdated() {
    let mut agent = Agent::shared_without_pods();
    let extra = yaml(&[config_map("extra", "1")]);
    let template = format!(
        "{}{{{{ if .Capabilities.APIVersions.Has \"late.test/v1\" }}}}\n{extra}{{{{ end }}}}",
        yaml(&[config_map("a", "1")])
    );
    agent.chart("late", &template);
    agent.deploy();
    agent
        .project
        .write("kind.yaml", yaml(&[reviews::definition("bells", "Bell")]).replace("shop.test", "late.test"));
    agent.kubectl("apply -f kind.yaml");
    testbed::eventually("the kind to be served", || agent.kubectl("api-versions").contains("late.test"));
    assert_outdated(&mut agent, &["ConfigMap late/extra"]);
    agent.deploy();
    assert_current(&mut agent);
    agent.kubectl("delete -f kind.yaml");
}

#[test]
fn a_chart_that_renders_at_random_is_not_outdated() {
    let mut agent = Agent::shared_without_pods();
    agent.chart("random", &yaml(&[config_map("key", "{{ randAlpha 12 }}")]));
    agent.deploy();
    agent.kubectl("annotate -n random configmap/key --field-manager=mirror copied=yes");
    assert_eq!(staleness(&mut agent), [Value::Null; 0]);
}

#[test]
fn an_unchanged_deploy_sends_nothing() {
    let mut agent = Agent::shared_without_pods();
    let objects = yaml(&[deployment("web", "true"), service("web"), config_map("a", "1")]);
    agent.chart("idle-chart", &yaml(&[config_map("b", "1")]));
    agent.project.write("app.yaml", &objects);
    agent.configure(
        "deployers:
  app: {manifests: [app.yaml], namespace: unchanged}
  chart: {helm: {chart: idle-chart}, namespace: unchanged}",
    );
    let patches = |agent: &Agent| {
        let log = agent.project.run(&["deploy", "--verbose"]).expect_code(0).stderr;
        log.lines().filter(|line| line.contains("PATCH") && line.contains("requesting")).count()
    };
    assert!(patches(&agent) >= 3);
    assert_eq!(patches(&agent), 0);
    assert_eq!(agent.kubectl("get -n unchanged secrets -l owner=helm -o name").lines().count(), 1);
    agent.project.write("app.yaml", objects.replace(r#""value": "1""#, r#""value": "2""#));
    assert_eq!(patches(&agent), 1);
    assert_current(&mut agent);
}

#[test]
fn a_ledger_of_the_first_release_is_current_and_restarts_nothing() {
    let mut agent = Agent::shared_without_pods();
    let objects = [using(deployment("web", "true"), "settings"), config_map("settings", "1")];
    agent.manifests("released", &yaml(&objects));
    agent.deploy();
    let file = agent.project.sandbox.cluster_dir("shop").join("deployed/released.json");
    let mut entry: serde_json::Map<String, Value> =
        serde_json::from_slice(&std::fs::read(&file).unwrap()).unwrap();
    let released = ["format", "objects", "others", "releases", "inputs", "images", "borrowed", "progress"];
    entry.retain(|key, _| released.contains(&key.as_str()));
    std::fs::write(file, Value::from(entry).to_string()).unwrap();

    assert_current(&mut agent);
    agent.deploy();
    // The stamp that the first release gave this pod.
    assert_has(&template_of_web(&agent, "released"), &["f9f475c824ada53a"]);
}

#[test]
fn an_earlier_archive_of_the_same_tag_is_loaded_again() {
    let Some(mut agent) = Agent::shared() else { return };
    let web = deployment("web", "exec /busybox httpd -f -p 8080 -h /");
    let web = with_container(web, "image", "localhost/twice:1".into());
    agent.project.write("web.yaml", yaml(&[web, service("web")]));
    for version in ["v1", "v2"] {
        agent
            .project
            .write(format!("{version}.tar"), crate::support::images::archive("localhost/twice:1", version));
    }
    for version in ["v1", "v2", "v1"] {
        agent.project.configure(&format!(
            "cluster: {{images: [{version}.tar]}}
deployers: {{web: {{manifests: [web.yaml], namespace: archives}}}}
checks: {{home: {{http: {{service: web, contains: {version}}}, namespace: archives}}}}"
        ));
        agent.ok("deploy", json!({"verify": true}));
    }
}

#[test]
fn deploy_with_verify_gives_the_verdict_and_asks_once() {
    let Some(mut agent) = Agent::shared() else { return };
    agent.project.write("web.yaml", yaml(&[deployment("web", &serve("hello")), service("web")]));
    let config = |word: &str| {
        format!(
            "deployers: {{web: {{manifests: [web.yaml], namespace: one-call}}}}
checks: {{home: {{http: {{service: web, contains: {word}}}, namespace: one-call, timeout: 3s}}}}"
        )
    };
    agent.configure(&config("hello"));
    assert_eq!(agent.ok("deploy", json!({"verify": true}))["verify"]["checks_passed"], json!(["home"]));

    agent.configure(&config("goodbye"));
    let failed = report(&agent.client.call("deploy", json!({"verify": true})), 1);
    assert_eq!(
        (&failed["deployers"][0]["state"], &failed["verify"]["passed"]),
        (&json!("failed"), &json!(false))
    );

    let privileged = with_container(job("probe", "true"), "securityContext", json!({"privileged": true}));
    agent.project.write("probe.yaml", yaml(&[privileged]));
    agent.configure(
        "deployers: {web: {manifests: [web.yaml], namespace: one-call}}
checks: {probe: {job: probe.yaml, namespace: one-call}}",
    );
    let reply = agent.answer(
        "deploy",
        json!({"verify": true}),
        &["Deployers", "Job one-call/probe: privileged"],
        true,
    );
    assert_eq!(reply.data()["verify"]["passed"], true);
    assert!(!agent.kubectl("get namespace one-call --show-labels").contains("pod-security"));
}
