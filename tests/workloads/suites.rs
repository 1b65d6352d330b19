//! `run` checks, and what a failing suite says, on real pods.

use super::*;

const BUSYBOX: &str = "localhost/busybox:1";

fn run(agent: &Agent, deployers: &str, namespace: &str, checks: &[(&str, Value)]) {
    let checks =
        checks.iter().map(|(name, run)| (name.to_string(), json!({"run": run, "namespace": namespace})));
    agent.configure(&format!("deployers: {deployers}\nchecks: {}", Value::Object(checks.collect())));
}

/// Each failure as `CHECK FILE:LINE MESSAGE`.
fn told(verdict: &Value) -> String {
    let failures = verdict["failures"].as_array().unwrap().iter();
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    failures
        .map(|it| {
            format!("{} {}:{} {}\n", text(&it["name"]), text(&it["file"]), it["line"], text(&it["message"]))
        })
        .collect()
}

#[test]
fn a_pod_like_a_workload_has_its_settings_and_the_files_but_gets_no_traffic() {
    let Some(mut agent) = Agent::shared() else { return };
    let web =
        with_container(deployment("web", &serve("hello")), "env", json!([{"name": "SHOP", "value": "open"}]));
    let web = with_container(web, "readinessProbe", json!({"tcpSocket": {"port": 8080}, "periodSeconds": 1}));
    let web = with_container(web, "volumeMounts", json!([{"name": "settings", "mountPath": "/settings"}]));
    let mut web = with_pod(web, "volumes", json!([{"name": "settings", "configMap": {"name": "settings"}}]));
    web["spec"]["template"]["metadata"]["labels"]["tier"] = "front".into();
    let mut peers = service("peers");
    peers["spec"]["selector"] = json!({"tier": "front"});
    peers["spec"]["publishNotReadyAddresses"] = true.into();
    agent.project.write("all.yaml", yaml(&[web, service("web"), peers, config_map("settings", "mounted")]));
    crate::support::write_script(
        &agent.project.root().join("tests/deep/suite.sh"),
        "mkdir /www; echo suite >/www/index.html; httpd -p 8080 -h /www; sleep 2
         for try in $(seq 15); do wget -qO- http://web; wget -qO- http://peers; done | sort -u
         echo $SHOP $EXTRA $1 $(cat /settings/value) $(realpath $0)",
    );
    let check = json!({"like": "Deployment/web", "files": ["tests"], "env": {"EXTRA": "a$$b"},
                       "command": ["tests/deep/suite.sh", "$(SHOP)"]});
    run(&agent, "{all: {manifests: [all.yaml], namespace: alike}}", "alike", &[("suite", check)]);
    agent.ok("deploy", json!({"verify": true}));

    let log = agent.ok("logs", json!({"workload": "check-suite"}));
    assert_eq!(log["text"], "hello\nopen a$$b $(SHOP) mounted /work/tests/deep/suite.sh\n");
    assert_has(&agent.kubectl("get pods -n alike -l app=web -o name"), &["check-suite"]);
    assert!(!agent.kubectl("get configmaps -n alike -o name").contains("check-suite"));
}

#[test]
fn a_pod_like_a_workload_starts_beside_it_under_a_quota_and_its_variables_follow_an_override() {
    let Some(mut agent) = Agent::shared() else { return };
    let variables = json!([{"name": "DB", "value": "shop"}, {"name": "URL", "value": "pg://db/$(DB)"}]);
    let web = with_container(deployment("web", "sleep 600"), "env", variables);
    let web = with_container(
        web,
        "resources",
        json!({"requests": {"memory": "8Mi", "cpu": "10m"}, "limits": {"cpu": "999"}}),
    );
    let alone =
        json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "web"}}});
    let affinity = json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [alone]}});
    let quota = object(
        "v1",
        "ResourceQuota",
        "all",
        json!({"spec": {"hard": {"requests.memory": "1Gi", "limits.cpu": "9999"}}}),
    );
    agent.project.write("all.yaml", yaml(&[quota, with_pod(web, "affinity", affinity)]));
    let check =
        json!({"like": "Deployment/web", "env": {"DB": "test"}, "command": ["sh", "-c", "echo $URL"]});
    run(&agent, "{all: {manifests: [all.yaml], namespace: beside}}", "beside", &[("suite", check)]);
    agent.ok("deploy", json!({"verify": true}));
    assert_eq!(agent.ok("logs", json!({"workload": "check-suite"}))["text"], "pg://db/test\n");
}

#[test]
fn the_files_that_a_failed_check_leaves_cannot_be_read_back() {
    let Some(mut agent) = Agent::shared() else { return };
    agent.project.write(".env", "PASSWORD=canary-7391\n");
    run(
        &agent,
        "{}",
        "left-files",
        &[("a", json!({"image": BUSYBOX, "files": [".env"], "command": ["false"]}))],
    );
    agent.failure("verify", json!({}));
    let names = agent.kubectl("get -n left-files configmaps -o name");
    let name = names.lines().find(|name| name.contains("check-a")).unwrap().trim_start_matches("configmap/");
    let shown = agent.ok("get", json!({"kind": "configmap", "name": name, "namespace": "left-files"}));
    assert_has(&shown.to_string(), &["f0: (hidden)"]);
}

#[test]
fn the_job_that_a_check_has_left_does_not_stop_it_under_another_name() {
    let Some(mut agent) = Agent::shared() else { return };
    agent.project.write("smoke.yaml", yaml(&[job("smoke", "echo fine")]));
    for name in ["before", "after"] {
        agent.configure(&format!("checks: {{{name}: {{job: smoke.yaml, namespace: renamed}}}}"));
        agent.ok("verify", json!({}));
        assert_eq!(agent.ok("logs", json!({"workload": "smoke"}))["text"], "fine\n");
    }
}

#[test]
fn checks_that_need_the_same_image_build_it_once() {
    let Some(mut agent) = Agent::shared() else { return };
    // Which files a build reads is known only once it has run, and the second check looks before that.
    agent.project.write("suite/Dockerfile", format!("FROM {BUSYBOX}\nWORKDIR /src\nCOPY unit copied\n"));
    agent.project.write("suite/unit/all.sh", "[ $(realpath $0) = /src/unit/all.sh ]");
    let check = json!({"run": {"image": "shop/suite", "files": ["suite/unit"], "command": ["sh", "unit/all.sh"]}, "namespace": "twins"});
    agent.configure(&format!(
        "builds: {{suite: {{image: shop/suite, context: suite}}}}\nchecks: {{a: {check}, b: {check}}}"
    ));
    let reply = agent.client.call("verify", json!({}));
    assert_eq!(report(&reply, 0)["checks_passed"], json!(["a", "b"]));
    assert_eq!(reply.stderr().matches("building suite").count(), 1, "{}", reply.stderr());
}

#[test]
fn a_report_decides_where_the_exit_code_hides_a_failure() {
    let Some(mut agent) = Agent::shared() else { return };
    let writes = |xml: &str| json!({"image": BUSYBOX, "junit": "/tmp/r.xml", "command": ["sh", "-c", format!("printf '{xml}' >/tmp/r.xml")]});
    let checks = [
        (
            "bad",
            writes(
                r#"<testsuite>\n<testcase name="pays"><failure message="declined"/></testcase></testsuite>"#,
            ),
        ),
        ("good", writes(r#"<testsuite>\n<testcase name="pays"/>\n</testsuite>\n"#)),
        ("none", json!({"image": BUSYBOX, "junit": "/tmp/r.xml", "command": ["true"]})),
    ];
    run(&agent, "{}", "reports", &checks);
    let verdict = report(&agent.client.call("verify", json!({})), 1);
    assert_eq!(verdict["checks_passed"], json!(["good"]));
    assert_has(
        &told(&verdict),
        &[r#"the test "pays" failed: declined"#, "left no JUnit XML with a test in /tmp/r.xml"],
    );
}

#[test]
fn a_job_that_prints_50_mb_names_its_failed_test_and_what_the_application_logged() {
    let Some(mut agent) = Agent::shared() else { return };
    let trace =
        r#"printf 'Traceback (most recent call last):\n  File "/w.py", line 2, in price\nKeyError: total\n'"#;
    let worker = deployment(
        "worker",
        &format!("while :; do nc -l -p 8080 </dev/null | grep -q order && {trace}; done"),
    );
    let script = "echo order | nc worker 80; sleep 2; printf -- '--- FAIL: TestPrice (0s)\\n    a_test.go:4: no price\\nFAIL\\n'
                  yes $(seq -s- 300) | head -c 50000000; exit 1";
    let worker =
        with_container(worker, "readinessProbe", json!({"exec": {"command": ["true"]}, "periodSeconds": 1}));
    agent.project.write("all.yaml", yaml(&[worker, service("worker")]));
    agent.project.write("suite.yaml", yaml(&[job("suite", script)]));
    agent.configure(
        "deployers: {all: {manifests: [all.yaml], namespace: loud}}\nchecks: {suite: {job: suite.yaml, namespace: loud}}",
    );
    let verdict = report(&agent.client.call("deploy", json!({"verify": true})), 1);
    let words =
        ["TestPrice", "failed: no price", "meanwhile Deployment loud/worker", "worker: KeyError: total"];
    assert_failure(&verdict["verify"]["failures"][0], "job_failed", &words);
    assert!(verdict.to_string().len() < 3000, "{verdict:#}");
}

#[test]
fn a_pod_like_a_risky_workload_is_asked_about_and_the_answer_is_bound_to_its_files() {
    let mut agent = Agent::shared_without_pods();
    let web =
        with_pod(deployment("web", "true"), "volumes", json!([{"name": "v", "hostPath": {"path": "/srv"}}]));
    agent.project.write("all.yaml", yaml(&[web]));
    agent.project.write("tests/suite.sh", "true");
    let check = json!({"like": "Deployment/web", "files": ["tests"], "command": ["sh", "tests/suite.sh"]});
    run(&agent, "{all: {manifests: [all.yaml], namespace: bound}}", "bound", &[("suite", check)]);
    let project = agent.project.clone();
    let reply = agent.client.call_answering("verify", json!({}), |question: &str| {
        assert_has(question, &["Job bound/check-suite", "hostPath", "/srv"]);
        project.write("tests/suite.sh", "cat /srv/*");
        testbed::accept()
    });
    assert!(reply.is_question(), "the answer was for other files");
}

#[test]
fn files_do_not_follow_a_link_out_of_the_project() {
    let Some(mut agent) = Agent::shared() else { return };
    let outside = agent.project.sandbox.path().join("not-the-projects");
    std::fs::write(&outside, "canary").unwrap();
    agent.project.write("tests/suite.sh", "cat tests/link; false");
    std::os::unix::fs::symlink(outside, agent.project.root().join("tests/link")).unwrap();
    let check = json!({"image": BUSYBOX, "files": ["tests"], "command": ["sh", "tests/suite.sh"]});
    run(&agent, "{}", "linked", &[("suite", check)]);
    assert_failure(
        &agent.failure("verify", json!({})),
        "invalid_manifest",
        &["tests/link leads outside the project"],
    );
}

#[cfg(target_os = "linux")]
#[test]
fn the_real_runners_have_their_failed_tests_named() {
    use super::apps::App;
    use crate::support::Run;

    crate::support::island::on_island(|| {
        let Some(suites) = App::copy("tests/apps/suites") else { return };
        Run::of(&mut suites.command(&["up", "--yes"])).ok();
        let output = suites.command(&["verify", "--output=json"]).output().unwrap();
        assert_has(
            &told(&serde_json::from_slice(&output.stdout).unwrap()),
            &[
                r#"node node/cart.test.js:6 the test "adds up" failed: Expected values to be strictly equal: 2 !== 3"#,
                r#"node node/cart.test.js:12 the test "a price is known" failed: no price for <mug>"#,
                r#"node-junit node/cart.test.js:12 the test "a price is known" failed: no price for <mug>"#,
                r#"unittest python/test_cart.py:7 the test "test_adds_up (test_cart.Cart.test_adds_up)" failed: AssertionError: 2 != 3"#,
                r#"pytest python/test_cart.py:7 the test "Cart.test_adds_up" failed: AssertionError: 2 != 3"#,
                r#"pytest-junit python/test_cart.py:7 the test "test_adds_up" failed: AssertionError: 2 != 3"#,
                r#"go go/cart_test.go:8 the test "TestCart/adds_up" failed: got 2, want 3"#,
                r#"go go/cart_test.go:15 the test "TestPriceIsKnown" failed: panic: assignment to entry in nil map"#,
            ],
        );
    });
}
