//! Each way for a workload to fail, and the one result that names it.

use super::*;

/// Far longer than any of these may take, so that waiting it out would show.
fn patiently() -> Value {
    json!({"timeout": "4m"})
}

/// The failure of deploying one object, which must come without waiting out the timeout.
fn early_failure(agent: &mut Agent, name: &str, objects: &[Value]) -> Value {
    agent.manifests(name, &yaml(objects));
    let failure = agent.failure("deploy", patiently());
    assert!(!failure["message"].as_str().unwrap().starts_with("after "), "{failure}");
    failure
}

#[test]
fn a_crash_loop() {
    let Some(mut agent) = Agent::shared() else { return };
    let secret = object("v1", "Secret", "db", json!({"stringData": {"PASSWORD": "canary-in-a-log"}}));
    let app = deployment("web", "seq 100; echo cannot log in with $PASSWORD; exit 3");
    let app = with_container(app, "envFrom", json!([{"secretRef": {"name": "db"}}]));
    let failure = early_failure(&mut agent, "crash", &[secret, app]);
    assert_failure(&failure, "crash_loop", &["Deployment crash/web", "exited with code 3"]);
    let logs = failure["logs"].as_array().unwrap();
    assert_eq!((logs.len(), &logs[19]), (20, &json!("cannot log in with (hidden)")));
    assert!(failure["pod"].as_str().unwrap().starts_with("web-"));

    assert_failure(&agent.failure("verify", patiently()), "crash_loop", &["cannot log in"]);
    testbed::eventually("status to say failing", || agent.health()["health"] == "failing");
    let logs = agent.ok("logs", json!({"workload": "web", "tail": 1}));
    assert_eq!(logs["text"], "cannot log in with (hidden)\n");
}

#[test]
fn a_missing_image() {
    let Some(mut agent) = Agent::shared() else { return };
    let app = with_container(deployment("web", "true"), "image", json!("localhost/absent:1"));
    let app = with_container(app, "imagePullPolicy", json!("Never"));
    let failure = early_failure(&mut agent, "absent", &[app]);
    assert_failure(&failure, "missing_image", &["localhost/absent:1", "cluster.images"]);

    // The sealed node has only its own loopback to pull from.
    let app = with_container(deployment("web", "true"), "image", json!("localhost/absent:2"));
    assert_failure(&early_failure(&mut agent, "absent", &[app]), "missing_image", &["localhost/absent:2"]);
}

#[test]
fn a_failing_readiness_probe() {
    let Some(mut agent) = Agent::shared() else { return };
    let probe = json!({"httpGet": {"path": "/healthz", "port": 8080}, "periodSeconds": 1});
    agent.manifests(
        "probe",
        &yaml(&[with_container(deployment("web", &serve("hi")), "readinessProbe", probe)]),
    );
    agent.failure("deploy", json!({"timeout": "1s"}));
    testbed::eventually("the probe to fail", || {
        agent.ok("events", json!({"warnings": true, "object": "web"})).to_string().contains("404")
    });
    let failure = agent.failure("verify", json!({"timeout": "1s"}));
    assert_failure(&failure, "not_ready", &["after 1s", "Readiness probe failed", "404", "/healthz"]);
}

#[test]
fn every_workload_with_a_missing_image_is_named_in_the_same_order() {
    let Some(mut agent) = Agent::shared() else { return };
    let absent = |name| {
        let app = with_container(deployment(name, "true"), "image", json!("localhost/absent:1"));
        with_container(app, "imagePullPolicy", json!("Never"))
    };
    early_failure(&mut agent, "three", &["a", "b", "c"].map(absent));
    testbed::eventually("each pod to be tried", || {
        agent.kubectl("get -n three pods").matches("NeverPull").count() == 3
    });
    let failures = report(&agent.client.call("deploy", patiently()), 1)["failures"].clone();
    let named = Vec::from_iter(failures.as_array().unwrap().iter().map(|failure| &failure["object"]));
    assert_eq!(named, ["Deployment three/a", "Deployment three/b", "Deployment three/c"]);
}

#[test]
fn running_out_of_memory() {
    let Some(mut agent) = Agent::shared() else { return };
    let app = deployment("web", "echo filling; sleep 1; exec tail /dev/zero");
    let app = with_container(app, "resources", json!({"limits": {"memory": "24Mi"}}));
    assert_failure(&early_failure(&mut agent, "hungry", &[app]), "out_of_memory", &["24Mi", "filling"]);
}

#[test]
fn causes_that_keep_a_pod_from_starting() {
    let Some(mut agent) = Agent::shared() else { return };
    let app = |name| deployment(name, "sleep 1000");
    let volumes = json!([{"name": "v", "configMap": {"name": "absent-map"}}]);
    let mounts = json!([{"name": "v", "mountPath": "/v"}]);
    let objects = [
        with_container(app("huge"), "resources", json!({"requests": {"cpu": "4000"}})),
        with_container(app("env"), "envFrom", json!([{"secretRef": {"name": "absent-secret"}}])),
        with_container(with_pod(app("mount"), "volumes", volumes), "volumeMounts", mounts),
        with_container(app("port"), "ports", json!([{"containerPort": 80, "hostPort": 8099}])),
    ];
    early_failure(&mut agent, "start", &objects);
    let mut failures = Vec::new();
    testbed::eventually("all four to be certain", || {
        failures =
            report(&agent.client.call("verify", patiently()), 1)["failures"].as_array().unwrap().clone();
        failures.len() == objects.len()
    });
    assert_failure(&failures[0], "unschedulable", &["start/huge", "Insufficient cpu"]);
    assert_failure(&failures[1], "cannot_start", &["start/env", "absent-secret"]);
    assert_failure(&failures[2], "cannot_start", &["start/mount", "absent-map"]);
    assert_failure(&failures[3], "cannot_start", &["start/port", "violates PodSecurity"]);
}

#[test]
fn a_failed_job() {
    let Some(mut agent) = Agent::shared() else { return };
    let failure = early_failure(&mut agent, "job", &[job("migrate", "echo no such table; exit 2")]);
    assert_failure(&failure, "job_failed", &["Job job/migrate", "code 2", "no such table"]);

    // A Job cannot be changed, so it is made anew; and an unchanged one does not run again.
    agent.manifests("job", &yaml(&[job("migrate", "true")]));
    assert_eq!(agent.ok("diff", json!({}))["changes"][0]["action"], "replace");
    agent.deploy();
    let uid = agent.kubectl("get -n job job/migrate -o jsonpath={.metadata.uid}");
    agent.deploy();
    assert_eq!(agent.kubectl("get -n job job/migrate -o jsonpath={.metadata.uid}"), uid);
}

#[test]
fn a_job_is_judged_by_its_last_try() {
    let Some(mut agent) = Agent::shared() else { return };
    let mut vanishing = job("vanishing", "echo no such table; exit 2");
    vanishing["spec"]["ttlSecondsAfterFinished"] = 0.into();
    assert_failure(&early_failure(&mut agent, "tries", &[vanishing]), "job_failed", &["no such table"]);

    let retried = |name, script, tries: u32| {
        let mut job = with_pod(job(name, script), "restartPolicy", json!("OnFailure"));
        job["spec"]["backoffLimit"] = tries.into();
        let job = with_pod(job, "volumes", json!([{"name": "v", "emptyDir": {}}]));
        with_container(job, "volumeMounts", json!([{"name": "v", "mountPath": "/v"}]))
    };
    let hopeless = retried("hopeless", "echo still no table; exit 2", 2);
    assert_failure(&early_failure(&mut agent, "tries", &[hopeless]), "job_failed", &["still no table"]);
    agent.manifests("tries", &yaml(&[retried("lucky", "echo >>/v/tries; [ $(wc -l </v/tries) = 3 ]", 4)]));
    agent.deploy();
}

#[test]
fn no_deployer_starts_after_a_failure() {
    let Some(mut agent) = Agent::shared() else { return };
    let broken = with_container(deployment("web", "true"), "image", json!("localhost/absent:1"));
    agent.project.write("broken.yaml", yaml(&[with_container(broken, "imagePullPolicy", json!("Never"))]));
    let mut config = "deployers:\n  broken: {manifests: [broken.yaml], namespace: order}".to_owned();
    for n in 1..=3 {
        let never = json!({"exec": {"command": ["false"]}});
        let db = with_container(deployment(&format!("db{n}"), "exec sleep 1000"), "readinessProbe", never);
        agent.project.write(format!("db{n}.yaml"), yaml(&[db]));
        agent.project.write(format!("app{n}.yaml"), yaml(&[config_map(&format!("app{n}"), "1")]));
        config += &format!(
            "\n  db{n}: {{manifests: [db{n}.yaml], namespace: order}}\
             \n  app{n}: {{manifests: [app{n}.yaml], namespace: order, needs: [db{n}]}}"
        );
    }
    agent.configure(&config);
    assert_failure(&agent.failure("deploy", patiently()), "missing_image", &[]);
    assert!(!agent.exists("-n order configmap/app1 configmap/app2 configmap/app3"));
    agent.project.ok(&["undeploy", "--yes", "broken", "db1", "db2", "db3"]);
}

#[test]
fn a_failed_helm_hook() {
    let Some(mut agent) = Agent::shared() else { return };
    let hook =
        |job| yaml(&[annotated(job, "helm.sh/hook", "pre-install,pre-upgrade"), config_map("after", "x")]);
    // helm alone would wait out its timeout on this one.
    let stuck = with_container(job("migrate", "true"), "image", json!("localhost/absent:1"));
    agent.chart("hooked", &hook(with_container(stuck, "imagePullPolicy", json!("Never"))));
    assert_failure(&agent.failure("deploy", patiently()), "missing_image", &["Job hooked/migrate"]);

    agent.chart("hooked", &hook(job("migrate", "echo schema is newer; exit 1")));
    assert_failure(&agent.failure("deploy", patiently()), "job_failed", &["schema is newer"]);
    assert!(!agent.exists("-n hooked configmap/after"));

    agent.chart("hooked", &hook(job("migrate", "true")));
    agent.deploy();
    assert!(agent.exists("-n hooked configmap/after"));
}

#[test]
fn failed_checks() {
    let Some(mut agent) = Agent::shared() else { return };
    agent.project.write("web.yaml", yaml(&[deployment("web", &serve("hello")), service("web")]));
    agent.project.write("good.yaml", yaml(&[job("good", "wget -qO- http://web | grep hello")]));
    agent.project.write("bad.yaml", yaml(&[job("bad", "echo expected 2, got 3; exit 1")]));
    agent.configure(
        "deployers: {web: {manifests: [web.yaml]}}
checks:
  a-body: {http: {service: web, contains: goodbye}, timeout: 1s}
  b-status: {http: {service: web, path: /absent}, timeout: 1s}
  c-port: {http: {service: web, port: 81}, timeout: 1s}
  d-service: {http: {service: wbe}, timeout: 1s}
  e-escape: {http: {service: web, path: /%2e%2e/../../secrets}}
  f-job: {job: bad.yaml}
  home: {http: {service: web, contains: hello}}
  missing: {http: {service: web, path: /absent, status: 404}}
  smoke: {job: good.yaml}",
    );
    agent.deploy();
    let verdict = report(&agent.client.call("verify", json!({})), 1);
    assert_eq!(verdict["passed"], false);
    assert_eq!(verdict["checks_passed"], json!(["home", "missing", "smoke"]), "{verdict:#}");
    let failures = &verdict["failures"];
    assert_failure(&failures[0], "check_failed", &["goodbye", "body: hello", "web-"]);
    assert_failure(&failures[1], "check_failed", &["status 404, not 200", "url:/absent"]);
    assert_failure(&failures[2], "check_failed", &["no TCP port 81; it has 80"]);
    assert_failure(&failures[3], "check_failed", &["Service default/wbe", "no such Service"]);
    assert_failure(&failures[4], "check_failed", &["no `..`"]);
    assert_failure(&failures[5], "job_failed", &["expected 2, got 3"]);

    // A Job stays to be looked at, and the next run replaces it.
    assert!(agent.exists("job/bad") && agent.exists("job/good"), "both logs can be read");
    agent.project.write("bad.yaml", yaml(&[job("bad", "true")]));
    assert_eq!(agent.ok("verify", json!({"checks": ["f-job"]}))["checks_passed"], json!(["f-job"]));
    assert_has(&agent.error("verify", json!({"checks": ["hmoe"]})), &["no check", "home"]);
    agent.project.ok(&["undeploy", "--yes", "web"]);
}
