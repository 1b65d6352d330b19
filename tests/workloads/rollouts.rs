//! The loop on real pods: deploy, verify, break it, read why, fix it.

use super::*;
use crate::support::images;

const CRASH: &str = "echo cannot read the settings; exit 1";

#[test]
fn the_loop_works_with_manifests_kustomize_and_helm() {
    let Some(mut agent) = Agent::with_pods() else { return };
    let project = agent.project.clone();
    let manifests =
        |script: &str| project.write("db/all.yml", yaml(&[deployment("db", script), service("db")]));
    let kustomize = |script: &str| {
        let patch =
            json!([{"op": "replace", "path": "/spec/template/spec/containers/0/command/2", "value": script}]);
        project.write("web/dev/patch.json", patch.to_string());
    };
    let helm = |script: &str| project.write("dev, local.yaml", json!({"script": script}).to_string());
    project.write("web/base/all.yaml", yaml(&[deployment("web", "false"), service("web")]));
    project.write("web/base/kustomization.yaml", "resources: [all.yaml]\n");
    project.write(
        "web/dev/kustomization.yaml",
        "resources: [../base]\npatches:\n- {path: patch.json, target: {kind: Deployment}}\n",
    );
    agent.chart("api", &yaml(&[deployment("api", "{{ .Values.script }}"), service("api")]));
    agent.configure(
        "deployers:
  db: {manifests: [db], namespace: shop}
  web: {kustomize: web/dev, namespace: shop, needs: [db]}
  api: {helm: {chart: api, values: ['dev, local.yaml']}, namespace: shop, needs: [db]}
checks:
  db: {http: {service: db, contains: db-page}, namespace: shop}
  web: {http: {service: web, contains: web-page}, namespace: shop}
  api: {http: {service: api, contains: api-page}, namespace: shop}",
    );
    let deployers = [("db", &manifests as &dyn Fn(&str)), ("web", &kustomize), ("api", &helm)];
    for (name, write) in deployers {
        write(&serve(&format!("{name}-page")));
    }

    assert_eq!(agent.health()["health"], "not_deployed");
    assert_failure(&agent.failure("verify", json!({})), "not_deployed", &[]);
    let ready = |name| json!({"name": name, "state": "ready"});
    let source = json!({"folder": agent.project.folder()});
    let mut deployed = agent.deploy();
    assert!(deployed.as_object_mut().unwrap().remove("checkpoint").is_some());
    assert_eq!(deployed, json!({"source": source, "deployers": [ready("db"), ready("api"), ready("web")]}));
    let mut verdict = agent.ok("verify", json!({}));
    assert!(verdict.as_object_mut().unwrap().remove("watched_seconds").unwrap().as_u64() >= Some(4));
    assert_eq!(verdict, json!({"source": source, "passed": true, "checks_passed": ["api", "db", "web"]}));
    assert_eq!(agent.ok("diff", json!({})), json!({"source": source, "changes": []}));
    assert_eq!(agent.health(), json!({"name": "api", "health": "healthy"}));

    for (name, write) in deployers {
        write(CRASH);
        assert_failure(&agent.failure("verify", json!({})), "outdated", &[name]);
        assert_has(&agent.ok("diff", json!({}))["changes"].to_string(), &["update", CRASH]);
        let deployed = report(&agent.client.call("deploy", json!({})), 1);
        assert_failure(&deployed["failures"][0], "crash_loop", &[name, "cannot read the settings"]);
        assert_eq!(deployed["deployers"][2]["state"] == "skipped", name == "db", "{deployed}");
        // The old pod still serves the page, and must not pass for the new.
        assert_failure(&agent.failure("verify", json!({})), "crash_loop", &[name]);

        write(&serve(&format!("{name}-page-2")));
        agent.deploy();
        assert_eq!(agent.ok("verify", json!({}))["passed"], true);
    }

    let words = ["Deployment shop/api", "Helm release", "Service shop/web"];
    let reply = agent.answer("undeploy", json!({"deployers": ["api", "web"]}), &words, true);
    assert_eq!(reply.data()["deleted"], 4);
    assert_eq!(agent.kubectl("get -n shop deploy,svc,secret -o name"), "deployment.apps/db\nservice/db\n");
    agent.answer("destroy", json!({}), &["shop"], true);
    assert!(project.sandbox.cluster_processes().is_empty());
}

#[test]
fn a_changed_config_map_restarts_its_pods() {
    let Some(mut agent) = Agent::shared() else { return };
    let app = deployment("web", "echo mode is $value; [ $value = good ] && exec sleep 1000");
    let mut app = with_container(app, "envFrom", json!([{"configMapRef": {"name": "mode"}}]));
    app["kind"] = "DaemonSet".into();
    let configure =
        |agent: &Agent, mode| agent.manifests("config", &yaml(&[config_map("mode", mode), app.clone()]));
    configure(&agent, "good");
    agent.deploy();
    configure(&agent, "bad");
    assert_has(&agent.ok("diff", json!({})).to_string(), &["+  value: bad", "its pods restart"]);
    assert_failure(&agent.failure("deploy", json!({})), "crash_loop", &["mode is bad"]);
    configure(&agent, "good");
    agent.deploy();
}

/// Kubernetes itself never replaces a StatefulSet's pod that is not ready.
#[test]
fn a_stuck_stateful_set_is_fixed() {
    let Some(mut agent) = Agent::shared() else { return };
    let set = |script| {
        let mut set = deployment("db", script);
        set["kind"] = "StatefulSet".into();
        yaml(&[set])
    };
    agent.manifests("set", &set(CRASH));
    assert_failure(&agent.failure("deploy", json!({})), "crash_loop", &["StatefulSet set/db", "db-0"]);
    agent.manifests("set", &set("exec sleep 1000"));
    assert_eq!(agent.deploy()["deployers"][0]["state"], "ready");
}

#[test]
fn pods_that_kubernetes_never_replaces_do_not_pass() {
    let Some(mut agent) = Agent::shared() else { return };
    let workload = |kind: &str, script| {
        let mut workload = deployment("web", script);
        workload["kind"] = kind.into();
        if kind == "DaemonSet" {
            workload["spec"]["updateStrategy"] = json!({"type": "OnDelete"});
        }
        yaml(&[workload])
    };
    for (kind, reason, words) in
        [("ReplicaSet", "crash_loop", "settings"), ("DaemonSet", "outdated", "OnDelete")]
    {
        let name = kind.to_lowercase();
        agent.manifests(&name, &workload(kind, "exec sleep 1000"));
        agent.deploy();
        agent.manifests(&name, &workload(kind, CRASH));
        assert_failure(&agent.failure("deploy", json!({})), reason, &[words]);
        assert_failure(&agent.failure("verify", json!({})), reason, &[words]);
    }
}

#[test]
fn another_deployers_config_map_counts() {
    let Some(mut agent) = Agent::shared() else { return };
    let app = deployment("web", "echo mode is $value; [ $value = good ] && exec sleep 1000");
    let app = with_container(app, "envFrom", json!([{"configMapRef": {"name": "mode"}}]));
    agent.project.write("app.yaml", yaml(&[app, service("web")]));
    agent.project.write("mode.yaml", yaml(&[config_map("mode", "good")]));
    agent.configure(
        "deployers: {mode: {manifests: [mode.yaml]}, app: {manifests: [app.yaml], needs: [mode]}}",
    );
    agent.deploy();
    agent.project.write("mode.yaml", yaml(&[config_map("mode", "bad")]));
    agent.ok("deploy", json!({"deployers": ["mode"]}));
    assert_failure(&agent.failure("verify", json!({})), "outdated", &["ConfigMap default/mode"]);
    agent.kubectl("delete service/web");
    assert_failure(&agent.failure("verify", json!({})), "not_deployed", &["Service default/web", "gone"]);
    agent.project.ok(&["undeploy", "--yes", "app", "mode"]);
}

#[test]
fn a_rebuilt_image_restarts_its_pods_alone() {
    let Some(mut agent) = Agent::shared() else { return };
    let web = with_container(
        deployment("web", "busybox cat /index.html; exec busybox sleep 1000"),
        "image",
        json!("shop-web:dev"),
    );
    agent.project.write("web.tar", images::archive("shop-web:dev", "one\n"));
    agent.cluster = "cluster: {images: [web.tar]}";
    agent.manifests("archived", &yaml(&[web, deployment("db", "exec sleep 1000")]));
    agent.deploy();
    let db = agent.kubectl("get -n archived pods -l app=db -o name");

    agent.project.write("web.tar", images::archive("shop-web:dev", "two\n"));
    assert_failure(&agent.failure("verify", json!({})), "outdated", &["shop-web:dev"]);
    agent.deploy();
    assert_eq!(agent.ok("logs", json!({"workload": "deploy/web", "namespace": "archived"}))["text"], "two\n");
    assert_eq!(agent.kubectl("get -n archived pods -l app=db -o name"), db);
}

#[test]
fn a_huge_log_is_read_by_the_page() {
    let Some(mut agent) = Agent::shared() else { return };
    let script = r#"awk 'BEGIN { for (i = 1; i <= 105000; i++) printf "%06d %0993d\n", i, 0; printf "%099999d\n", 0; print "end" }'"#;
    agent.manifests("noisy", &yaml(&[job("noisy", script)]));
    agent.deploy();

    let page = agent.ok("logs", json!({"workload": "noisy", "tail": 2000}));
    let text = page["text"].as_str().unwrap();
    assert!(text.len() <= 48 * 1024 && text.ends_with("more bytes)\nend\n"), "{}", text.len());
    let shown = text.lines().count();
    assert_eq!(page["more"], format!("for earlier lines, repeat with skip {shown}"));

    let earlier = agent.ok("logs", json!({"workload": "noisy", "tail": 2, "skip": shown}));
    let number = |line: &str| line[..6].parse::<u32>().unwrap();
    let numbers: Vec<u32> = earlier["text"].as_str().unwrap().lines().map(number).collect();
    assert_eq!(numbers, [number(text) - 2, number(text) - 1]);
    // The node stores the long line as several, which must not count against the tail.
    let last = agent.ok("logs", json!({"workload": "noisy", "tail": 3}));
    assert!(last["text"].as_str().unwrap().starts_with("105000 ") && last["more"].is_string());
    assert_eq!(agent.ok("logs", json!({"workload": "noisy", "skip": 200_000}))["text"], "");

    assert_has(&agent.error("logs", json!({"workload": "noisy", "container": "x"})), &["it has app"]);
    assert_has(&agent.error("logs", json!({"workload": "noisy", "previous": true})), &["previous"]);
    assert_has(&agent.error("logs", json!({"workload": "--kubeconfig=x"})), &["no workload or pod"]);
}
