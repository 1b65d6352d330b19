//! Each kind of check, on real pods.

use std::net::TcpListener;

use super::*;
use crate::support::free_port;

/// Serves `/cgi-bin/echo`, which logs and repeats the request, and answers with `status`.
fn echo(status: u16) -> String {
    format!(
        "mkdir -p /www/cgi-bin; cat >/www/cgi-bin/echo <<'END'\n#!/bin/sh\n\
         said=\"$REQUEST_METHOD $HTTP_HOST $HTTP_X_TOKEN $(head -c ${{CONTENT_LENGTH:-0}})\"\n\
         echo \"got $said\" >&2; printf 'HTTP/1.0 {status} X\\r\\n\\r\\n%s' \"$said\"\nEND\n\
         chmod +x /www/cgi-bin/echo; exec httpd -f -p 8080 -h /www"
    )
}

/// Deploys the objects to a namespace of this name, with these checks.
fn deploy(agent: &mut Agent, name: &str, objects: &[Value], checks: &[(&str, Value)]) {
    agent.project.write("all.yaml", yaml(objects));
    let checks =
        checks.iter().map(|(check, http)| (check.to_string(), json!({"http": http, "namespace": name})));
    let checks = Value::Object(checks.collect());
    agent.configure(&format!(
        "deployers: {{all: {{manifests: [all.yaml], namespace: {name}}}}}\nchecks: {checks}"
    ));
    agent.deploy();
}

#[test]
fn a_write_reaches_each_endpoint_once_whatever_it_answers() {
    let Some(mut agent) = Agent::shared() else { return };
    let mut good = deployment("good", &echo(201));
    good["spec"]["replicas"] = 2.into();
    let post = |service| {
        json!({"service": service, "method": "post", "path": "/cgi-bin/echo", "headers": {"X-Token": "t"},
               "body": "{\"a\":1}", "status": 201, "contains": format!("POST {service} t {{\"a\":1}}")})
    };
    let objects = [good, service("good"), deployment("bad", &echo(500)), service("bad")];
    deploy(&mut agent, "writes", &objects, &[("bad", post("bad")), ("good", post("good"))]);

    let verdict = report(&agent.client.call("verify", json!({})), 1);
    assert_eq!(verdict["checks_passed"], json!(["good"]), "{verdict:#}");
    assert_failure(&verdict["failures"][0], "check_failed", &["POST /cgi-bin/echo: status 500, not 201"]);
    assert_eq!(agent.kubectl("logs -n writes -l app=good").matches("got POST").count(), 2);
    assert_eq!(agent.kubectl("logs -n writes -l app=bad").matches("got POST").count(), 1);
}

#[test]
fn a_page_is_searched_as_it_was_served() {
    let Some(mut agent) = Agent::shared() else { return };
    let page = "<div id=app><a href=/next>";
    let objects = [deployment("web", &serve(&format!("'{page}'"))), service("web")];
    deploy(&mut agent, "bytes", &objects, &[("page", json!({"service": "web", "contains": page}))]);
    assert_eq!(agent.ok("verify", json!({}))["checks_passed"], json!(["page"]));
}

#[test]
fn one_endpoint_with_the_wrong_answer_fails_the_check() {
    let Some(mut agent) = Agent::shared() else { return };
    let mut stray = deployment("stray", &serve("other"));
    stray["spec"]["template"]["metadata"]["labels"]["tier"] = "web".into();
    let mut web = deployment("web", &serve("hello"));
    web["spec"]["template"]["metadata"]["labels"]["tier"] = "web".into();
    let mut both = service("web");
    both["spec"]["selector"] = json!({"tier": "web"});
    deploy(
        &mut agent,
        "strays",
        &[stray, web, both],
        &[("home", json!({"service": "web", "contains": "hello"}))],
    );
    let failure = agent.failure("verify", json!({"timeout": "2s"}));
    assert_failure(&failure, "check_failed", &["body: other", "stray-"]);
}

#[test]
fn a_server_on_the_pods_own_address_passes_and_one_on_its_loopback_does_not() {
    let Some(mut agent) = Agent::shared() else { return };
    let bound = |name, address| deployment(name, &serve("hello").replace("8080", &format!("{address}:8080")));
    let own = [bound("own", "$(hostname -i)"), service("own")];
    deploy(&mut agent, "bound", &own, &[("own", json!({"service": "own", "contains": "hello"}))]);
    agent.ok("verify", json!({}));

    let both = [&own[..], &[bound("local", "127.0.0.1"), service("local")]].concat();
    deploy(&mut agent, "bound", &both, &[("local", json!({"service": "local"}))]);
    assert_has(&agent.failure("verify", json!({"timeout": "2s"})).to_string(), &["8080", "refuse"]);
}

#[test]
fn a_host_is_asked_through_the_ingress() {
    let Some(mut agent) = Agent::shared() else { return };
    let cluster = format!("cluster: {{ingress: {}}}", free_port());
    let paths = json!([{"path": "/", "pathType": "Prefix", "backend": {"service": {"name": "web", "port": {"number": 80}}}}]);
    let spec = json!({"rules": [{"host": "shop.test", "http": {"paths": paths}}]});
    let ingress = object("networking.k8s.io/v1", "Ingress", "front", json!({"spec": spec}));
    agent.project.write("all.yaml", yaml(&[deployment("web", &echo(201)), service("web"), ingress]));
    agent.configure(&format!(
        "{cluster}
deployers: {{all: {{manifests: [all.yaml], namespace: hosts}}}}
checks:
  right: {{http: {{host: shop.test, method: POST, path: /cgi-bin/echo, status: 201, contains: POST shop.test}}, timeout: 1m}}
  wrong: {{http: {{host: shop.tset}}, timeout: 1s}}"
    ));
    let verdict = report(&agent.client.call("deploy", json!({"verify": true})), 1)["verify"].clone();
    assert_eq!(verdict["checks_passed"], json!(["right"]), "{verdict:#}");
    assert_failure(
        &verdict["failures"][0],
        "check_failed",
        &["Ingress hosts/front", "the closest is shop.test"],
    );
    assert_eq!(agent.kubectl("logs -n hosts -l app=web").matches("got POST").count(), 1);
    let answer =
        agent.ok("request", json!({"target": "shop.test", "path": "/cgi-bin/echo", "method": "PUT"}));
    assert_eq!(answer["logs"], json!(["web: got PUT shop.test  "]));
}

#[test]
fn an_edit_of_the_ingress_alone_is_not_judged_by_its_old_route() {
    let Some(mut agent) = Agent::shared() else { return };
    agent.configure(&format!(
        "cluster: {{ingress: {}}}
deployers: {{all: {{manifests: [all.yaml], namespace: rerouted}}}}
checks: {{echo: {{http: {{host: rerouted.test, path: /cgi-bin/echo}}, timeout: 5s}}}}",
        free_port()
    ));
    for (path, code) in [("/", 0), ("/elsewhere", 1)] {
        let backend = json!({"service": {"name": "web", "port": {"number": 80}}});
        let paths = json!([{"path": path, "pathType": "Prefix", "backend": backend}]);
        let spec = json!({"rules": [{"host": "rerouted.test", "http": {"paths": paths}}]});
        let ingress = object("networking.k8s.io/v1", "Ingress", "front", json!({"spec": spec}));
        agent.project.write("all.yaml", yaml(&[deployment("web", &echo(200)), service("web"), ingress]));
        let verdict = report(&agent.client.call("deploy", json!({"verify": true})), code)["verify"].clone();
        assert_eq!(verdict["passed"], code == 0, "{verdict:#}");
    }
}

#[test]
fn cluster_ingress_cannot_aim_a_check_at_another_program() {
    let Some(mut agent) = Agent::shared() else { return };
    let other = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = other.local_addr().unwrap().port();
    agent.configure(&format!("cluster: {{ingress: {port}}}\nchecks: {{a: {{http: {{host: shop.test}}}}}}"));
    agent.client.call("up", json!({}));
    assert_failure(&agent.failure("verify", json!({})), "check_failed", &["does not serve an ingress"]);
    other.set_nonblocking(true).unwrap();
    assert!(other.accept().is_err());
}

fn test_pod(script: &str) -> Value {
    let mut pod = object("v1", "Pod", "test-{{ randAlpha 5 | lower }}", template("test", script));
    pod["spec"]["restartPolicy"] = "Never".into();
    pod["spec"]["containers"][0]["envFrom"] = json!([{"configMapRef": {"name": "expected"}}]);
    annotated(pod, "helm.sh/hook", "test")
}

fn chart_with_tests(agent: &Agent, name: &str, objects: &[Value]) {
    agent.chart(name, &yaml(objects));
    agent.configure(&format!(
        "deployers: {{{name}: {{helm: {{chart: {name}}}, namespace: {name}}}}}\nchecks: {{chart: {{helm_test: {name}}}}}"
    ));
}

#[test]
fn a_charts_tests_run_and_one_that_fails_gives_its_log() {
    let Some(mut agent) = Agent::shared() else { return };
    for (value, passes) in [("good", true), ("bad", false)] {
        let expected = annotated(config_map("expected", value), "helm.sh/hook", "test");
        let pod = test_pod("echo it is $value; [ $value = good ]");
        chart_with_tests(&agent, "tested", &[pod, expected, config_map("app", "1")]);
        agent.deploy();
        if passes {
            assert_eq!(agent.ok("verify", json!({}))["checks_passed"], json!(["chart"]));
            assert!(!agent.exists("-n tested configmap/expected"));
        } else {
            assert_failure(&agent.failure("verify", json!({})), "job_failed", &["it is bad"]);
        }
    }
}

#[test]
fn a_chart_without_tests_does_not_pass_its_helm_test() {
    let Some(mut agent) = Agent::shared() else { return };
    chart_with_tests(&agent, "untested", &[config_map("app", "1")]);
    agent.deploy();
    assert_failure(&agent.failure("verify", json!({})), "invalid_manifest", &["helm.sh/hook: test"]);
}

#[test]
fn a_charts_error_in_a_helm_test_quotes_no_secret() {
    let Some(mut agent) = Agent::shared() else { return };
    let login = object("v1", "Secret", "login", json!({"stringData": {"password": "Canary7391"}}));
    chart_with_tests(&agent, "quoting", &[login]);
    let quote =
        r#"{{ with lookup "v1" "Secret" "quoting" "login" }}{{ fail (b64dec .data.password) }}{{ end }}"#;
    agent.project.write("quoting/templates/quote.yaml", quote);
    agent.deploy();
    assert_failure(&agent.failure("verify", json!({})), "invalid_manifest", &["quote.yaml", "(hidden)"]);
}

#[test]
fn a_risky_helm_test_is_asked_about() {
    let mut agent = Agent::shared_without_pods();
    let mut pod = test_pod("true");
    pod["metadata"]["name"] = "test".into();
    pod["spec"]["volumes"] = json!([{"name": "v", "hostPath": {"path": "/srv"}}]);
    chart_with_tests(&agent, "risky-test", &[pod]);
    agent.answer("verify", json!({}), &["hostPath", "/srv"], false);
}
