//! What a pass means: applications that look well and are not, and ones that look odd and are sound.

use super::*;

fn verdict(agent: &mut Agent, name: &str, settings: &str, objects: &[Value]) -> Value {
    agent.project.write("all.yaml", yaml(objects));
    agent.configure(&format!("deployers: {{all: {{manifests: [all.yaml], namespace: {name}, {settings}}}}}"));
    agent.client.call("deploy", json!({"verify": true})).data().clone()
}

fn idle(name: &str) -> Value {
    deployment(name, "exec sleep 1000")
}

fn with_spec(mut object: Value, field: &str, value: impl Into<Value>) -> Value {
    object["spec"][field] = value.into();
    object
}

fn cron_job(name: &str, script: &str) -> Value {
    let spec = json!({"schedule": "0 0 1 1 *", "jobTemplate": {"spec": job(name, script)["spec"]}});
    object("batch/v1", "CronJob", name, json!({"spec": spec}))
}

fn autoscaler(of: &str) -> Value {
    let spec = json!({"maxReplicas": 2, "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": of}});
    object("autoscaling/v2", "HorizontalPodAutoscaler", "scaler", json!({"spec": spec}))
}

/// A kind whose status is written with the rest, so that it needs no controller.
fn definition(group: &str) -> Value {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let spec = json!({
        "group": group, "scope": "Namespaced", "names": {"kind": "Widget", "plural": "widgets"},
        "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
    });
    object(
        "apiextensions.k8s.io/v1",
        "CustomResourceDefinition",
        &format!("widgets.{group}"),
        json!({"spec": spec}),
    )
}

#[test]
fn a_pod_that_exits_within_min_ready_seconds_or_stable_for_does_not_pass() {
    let Some(mut agent) = Agent::shared() else { return };
    let doomed = |name| deployment(name, "sleep 7; echo gave up; exit 1");
    agent.project.write("a.yaml", yaml(&[with_spec(doomed("a"), "minReadySeconds", 40)]));
    agent.project.write("b.yaml", yaml(&[doomed("b")]));
    agent.configure(
        "deployers:
  a: {manifests: [a.yaml], namespace: short-lived}
  b: {manifests: [b.yaml], namespace: short-lived, stable_for: 40s}",
    );
    let deployed = report(&agent.client.call("deploy", json!({})), 1);
    assert_failure(&deployed["failures"][0], "crash_loop", &["gave up"]);
    assert!(!deployed["deployers"].to_string().contains("ready"), "{deployed:#}");
    testbed::eventually("status to tell of the restarts", || {
        let health = agent.health();
        health["health"] == "failing" && health["detail"].as_str().unwrap().contains("restarted")
    });
}

#[test]
fn a_container_that_nothing_vouches_for_is_watched_until_it_exits() {
    let Some(mut agent) = Agent::shared() else { return };
    let report =
        verdict(&mut agent, "unvouched", "", &[deployment("web", "sleep 6; echo no journal; exit 1")]);
    assert_failure(&report["verify"]["failures"][0], "crash_loop", &["no journal"]);
    assert_eq!(report["deployers"][0]["state"], "failed");
}

#[test]
fn a_crash_after_a_pass_is_told_first_and_once() {
    let Some(mut agent) = Agent::shared() else { return };
    let script = "until [ -e /stop ]; do sleep 1; done; exit 3";
    let report = verdict(&mut agent, "later", "stable_for: 1s", &[deployment("web", script)]);
    assert!(report["verify"]["watched_seconds"].as_u64() >= Some(1), "{report:#}");
    agent.kubectl("exec -n later deployment/web -- touch /stop");
    let told = "Deployment later/web has crashed since the last pass: container app exited with code 3";
    testbed::eventually("the container to be back", || {
        agent.kubectl("get -n later pods").contains("Running   1")
    });
    assert!(agent.project.ok(&["status"]).starts_with(&format!("warning: {told}\n")));
    assert_eq!(agent.ok("verify", json!({}))["crashes"], json!([told]));
    assert!(agent.ok("status", json!({})).get("crashes").is_none());
}

#[test]
fn an_edit_of_a_replication_controller_replaces_its_pods() {
    let Some(mut agent) = Agent::shared() else { return };
    let controller = |script| {
        let spec = json!({"selector": {"app": "web"}, "template": template("web", script)});
        [object("v1", "ReplicationController", "web", json!({"spec": spec}))]
    };
    assert_eq!(
        verdict(&mut agent, "rc", "stable_for: 2s", &controller("exec sleep 1000"))["verify"]["passed"],
        true
    );
    let report = verdict(&mut agent, "rc", "stable_for: 2s", &controller("echo second; exit 1"));
    assert_failure(&plants::failures(&report)[0], "crash_loop", &["second"]);
}

#[test]
fn an_autoscaler_with_no_request_to_measure_fails() {
    let Some(mut agent) = Agent::shared() else { return };
    let report = verdict(&mut agent, "unscalable", "", &[idle("web"), autoscaler("web")]);
    assert_failure(
        &report["verify"]["failures"][0],
        "miswired",
        &["Deployment unscalable/web", "requests no cpu"],
    );
}

#[test]
fn a_liveness_command_that_will_fail_is_found_before_its_delay_is_over() {
    let Some(mut agent) = Agent::shared() else { return };
    let probe = json!({"exec": {"command": ["cat", "/alive"]}, "initialDelaySeconds": 600});
    agent.manifests("doomed", &yaml(&[with_container(idle("web"), "livenessProbe", probe)]));
    agent.failure("deploy", json!({"timeout": "1s"}));
    testbed::eventually("the pod to be ready", || agent.kubectl("get -n doomed pods").contains("1/1"));
    assert_failure(
        &agent.failure("verify", json!({"timeout": "1s"})),
        "not_ready",
        &["going to kill it", "/alive"],
    );
}

#[test]
fn a_cron_job_is_not_checked_until_it_runs_and_then_fails_as_its_run_does() {
    let Some(mut agent) = Agent::shared() else { return };
    let report = verdict(&mut agent, "nightly", "", &[cron_job("report", "echo no such table; exit 1")]);
    assert_has(
        &report["verify"]["not_checked"].to_string(),
        &["no checks", "CronJob nightly/report: it has not run"],
    );
    agent.kubectl("create -n nightly job now --from=cronjob/report");
    testbed::eventually("the run to fail", || agent.kubectl("get -n nightly job/now").contains("Fail"));
    assert_failure(
        &agent.failure("verify", json!({})),
        "job_failed",
        &["CronJob nightly/report", "no such table"],
    );
}

#[test]
fn an_autoscaler_or_cron_job_that_names_nothing_is_miswired_unless_it_is_ignored() {
    let mut agent = Agent::shared_without_pods();
    let mut report = cron_job("report", "true");
    report["spec"]["jobTemplate"] = with_container(
        report["spec"]["jobTemplate"].take(),
        "envFrom",
        json!([{"secretRef": {"name": "key"}}]),
    );
    let objects = [autoscaler("gone"), report];
    let failures = verdict(&mut agent, "dangling", "", &objects)["verify"]["failures"].clone();
    assert_failure(
        &failures[0],
        "miswired",
        &["HorizontalPodAutoscaler dangling/scaler", "no Deployment gone"],
    );
    assert_failure(&failures[1], "miswired", &["CronJob dangling/report", "no Secret key"]);

    let excused =
        verdict(&mut agent, "dangling", "ignore: [HorizontalPodAutoscaler/scaler, cronjob/report]", &objects);
    assert_eq!(excused["verify"]["passed"], true, "{excused:#}");
    assert_has(
        &excused["verify"]["not_checked"].to_string(),
        &["dangling/scaler, CronJob dangling/report: it is in `ignore`"],
    );
}

#[test]
fn a_custom_resource_that_is_not_ready_does_not_pass() {
    let mut agent = Agent::shared_without_pods();
    let conditions = json!([{"type": "Ready", "status": "False", "message": "no licence"}]);
    let widget = object("unready.test/v1", "Widget", "w", json!({"status": {"conditions": conditions}}));
    let report = verdict(&mut agent, "widgets", "timeout: 1s", &[definition("unready.test"), widget]);
    assert_failure(&report["failures"][0], "not_ready", &["Widget widgets/w", "Ready is False: no licence"]);
    assert_failure(&agent.failure("verify", json!({})), "not_ready", &["no licence"]);
    agent.kubectl("delete crd/widgets.unready.test");
}

#[test]
fn a_dead_port_among_live_ones_fails_once_a_pod_depends_on_it() {
    let Some(mut agent) = Agent::shared() else { return };
    let ports = json!([{"name": "web", "port": 80, "targetPort": 8080}, {"name": "admin", "port": 81, "targetPort": "admin"}]);
    let client = with_container(idle("client"), "env", json!([{"name": "ADMIN", "value": "http://web:81"}]));
    let objects = [deployment("web", &serve("hi")), with_spec(service("web"), "ports", ports), client];
    let report = verdict(&mut agent, "dead-port", "", &objects);
    assert_failure(
        &report["verify"]["failures"][0],
        "miswired",
        &["port 81", "Deployment dead-port/client needs it"],
    );
}

/// `XIANYUN_TEST_ROUNDS` repeats it, each time in a new namespace.
#[test]
fn unusual_but_sound_applications_pass() {
    let Some(mut agent) = Agent::shared() else { return };
    let rounds = std::env::var("XIANYUN_TEST_ROUNDS").map_or(1, |rounds| rounds.parse().unwrap());
    for round in 0..rounds {
        agent.forget_deployers_but("none");
        let namespace = format!("unusual-{round}");
        let report = verdict(&mut agent, &namespace, "timeout: 4m", &unusual(&namespace));
        assert_eq!(report["verify"]["passed"], true, "{report:#}");
        assert_has(
            &report["verify"]["notes"].to_string(),
            &["/half: targetPort is 9090", "/optional: selector", "names collector, which is no Service"],
        );
        let gaps = ["has not run", "no Ready condition", "suspended", "matches no node"];
        assert_has(&report["verify"]["not_checked"].to_string(), &gaps);
        agent.kubectl(&format!("delete --wait=false namespace/{namespace}"));
    }
    agent.kubectl("delete crd/widgets.silent.test");
}

fn unusual(namespace: &str) -> Vec<Value> {
    let of_kind = |api_version: &str, kind: &str, mut workload: Value| {
        (workload["apiVersion"], workload["kind"]) = (api_version.into(), kind.into());
        workload
    };
    let scratch = |workload| {
        let workload = with_pod(workload, "volumes", json!([{"name": "v", "emptyDir": {}}]));
        with_container(workload, "volumeMounts", json!([{"name": "v", "mountPath": "/v"}]))
    };
    // It opens a debug port long before its own, and names a collector that does not exist.
    let slow = deployment(
        "slow",
        &format!("httpd -p 5005; for try in $(seq 12); do wget -q $TRACES; sleep 1; done; {}", serve("hi")),
    );
    let slow = with_container(slow, "ports", json!([{"containerPort": 5005}, {"containerPort": 8080}]));
    let slow = with_container(slow, "readinessProbe", json!({"httpGet": {"port": 8080}, "periodSeconds": 1}));
    let slow =
        with_container(slow, "livenessProbe", json!({"httpGet": {"port": 8080}, "initialDelaySeconds": 90}));
    let slow = with_container(slow, "env", json!([{"name": "TRACES", "value": "http://collector:4317"}]));
    let impatient = deployment("impatient", "wget -q -O- http://late && exec sleep 1000");
    let late = deployment("late", &format!("sleep 6; {}", serve("hi")));
    let late =
        with_container(late, "readinessProbe", json!({"tcpSocket": {"port": 8080}, "periodSeconds": 1}));
    let late = with_container(late, "resources", json!({"requests": {"cpu": "1m"}}));
    let sidecar = json!([{"name": "proxy", "image": "localhost/busybox:1", "command": ["sleep", "1000"], "restartPolicy": "Always"}]);
    let mut retried = scratch(with_pod(
        job("retried", "[ -e /v/tried ] || { touch /v/tried; exit 1; }"),
        "restartPolicy",
        json!("OnFailure"),
    ));
    retried["spec"].as_object_mut().unwrap().remove("backoffLimit");
    let mut unrestarted = object("v1", "Pod", "unrestarted", template("unrestarted", &serve("hi")));
    unrestarted["spec"]["restartPolicy"] = "Never".into();
    unrestarted["spec"]["containers"][0]["ports"] = json!([{"containerPort": 8080}]);
    let mut optional = service("optional");
    optional["metadata"]["namespace"] = format!("{namespace}-other").into();
    let two_ports =
        json!([{"name": "web", "port": 80, "targetPort": 8080}, {"name": "metrics", "port": 9090}]);
    let datagrams = json!([{"port": 53, "targetPort": 8080, "protocol": "UDP", "name": "udp"}, {"port": 53, "targetPort": 8080, "name": "tcp"}]);
    let to_late = |name, field, value| {
        with_spec(with_spec(service(name), "selector", json!({"app": "late"})), field, value)
    };
    vec![
        slow,
        service("slow"),
        late,
        service("late"),
        impatient,
        // With no probe, it is ready before it listens.
        deployment("unprobed", &format!("sleep 8; {}", serve("hi"))),
        service("unprobed"),
        // It does not speak HTTP.
        deployment("silent", "exec nc -ll -p 8080 -e sleep 30"),
        service("silent"),
        with_pod(job("with-sidecar", "sleep 1"), "initContainers", sidecar),
        retried,
        with_spec(job("suspended", "false"), "suspend", true),
        unrestarted,
        with_spec(idle("parked"), "replicas", 0),
        service("parked"),
        autoscaler("late"),
        of_kind("apps/v1", "DaemonSet", with_pod(idle("gpu"), "nodeSelector", json!({"gpu": "yes"}))),
        of_kind("v1", "ReplicationController", with_spec(idle("old"), "selector", json!({"app": "old"}))),
        cron_job("yearly", "true"),
        service("yearly"),
        to_late("half", "ports", two_ports),
        to_late("both", "ports", datagrams),
        to_late("headless", "clusterIP", json!("None")),
        with_spec(service("by-hand"), "selector", json!({})),
        object(
            "v1",
            "Service",
            "outside",
            json!({"spec": {"type": "ExternalName", "externalName": "db.invalid"}}),
        ),
        object("v1", "Namespace", &format!("{namespace}-other"), json!({})),
        optional,
        object(
            "networking.k8s.io/v1",
            "NetworkPolicy",
            "closed",
            json!({"spec": {"podSelector": {}, "ingress": [{"from": [{"podSelector": {}}]}]}}),
        ),
        definition("silent.test"),
        object("silent.test/v1", "Widget", "w", json!({})),
    ]
}
