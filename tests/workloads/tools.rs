//! `request`, `restart`, and kubectl's habits at a terminal.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use super::*;

fn shop(agent: &mut Agent, name: &str, objects: &[Value]) {
    let probe = json!({"tcpSocket": {"port": 8080}, "periodSeconds": 1});
    let web = with_container(deployment("web", &serve("$PASSWORD")), "readinessProbe", probe);
    let web = with_container(web, "envFrom", json!([{"secretRef": {"name": "login"}}]));
    let login = object("v1", "Secret", "login", json!({"stringData": {"PASSWORD": "Canary-7391"}}));
    agent.manifests(name, &yaml(&[&[web, service("web"), login], objects].concat()));
    agent.deploy();
}

#[test]
fn a_request_gives_the_answer_and_only_the_log_lines_that_it_caused() {
    let Some(mut agent) = Agent::shared() else { return };
    shop(&mut agent, "asked", &[]);
    let page = agent.ok("request", json!({"target": "web"}));
    assert_eq!([&page["status"], &page["body"]], [&json!(200), &json!("(hidden)\n")]);
    assert_eq!(page["headers"]["content-type"], "text/html");

    let missing = agent.ok("request", json!({"target": "svc/web", "path": "/absent", "header": ["X-A: b"]}));
    assert_eq!(missing["status"], 404);
    assert_has(&missing["logs"].to_string(), &["web: ", "url:/absent"]);
    assert!(!missing["logs"].to_string().contains("response:200"), "{missing:#}");
    let written = agent.ok("request", json!({"target": "web", "body": "a=1"}));
    assert!(written["status"] == 501 && written["checkpoint"].is_string(), "{written}");
}

#[test]
fn a_request_goes_to_the_projects_services_and_nowhere_else() {
    let mut agent = Agent::shared_without_pods();
    agent.manifests("fenced", &yaml(&[service("web")]));
    agent.deploy();
    for (arguments, words) in [
        (json!({"target": "wbe"}), "did you mean web?"),
        (json!({"target": "other.test"}), "no Service or ingress host"),
        (json!({"target": "web", "namespace": "kube-system"}), "nothing in the namespace"),
        (json!({"target": "web", "path": "/../../secrets"}), "no `..`"),
        (json!({"target": "web", "header": ["A: b\r\nC: d"]}), "line break"),
        (json!({"target": "web", "method": "CONNECT"}), "not a method"),
        (json!({"target": "web"}), "matches no pod"),
    ] {
        assert_has(&agent.error("request", arguments), &[words]);
    }
}

#[test]
fn the_audit_log_keeps_no_credential_of_a_request() {
    let mut agent = Agent::shared_without_pods();
    agent.manifests("audited", &yaml(&[service("web")]));
    agent.deploy();
    let header = ["Authorization: Bearer Canary7391", "Cookie: id=Canary7391"];
    for mistake in [json!({}), json!({"headers": header}), json!({"header": {"A": "Canary7391"}})] {
        let mut arguments =
            json!({"target": "web", "path": "/in?key=Canary7391", "header": header, "body": "pw=Canary7391"});
        arguments.as_object_mut().unwrap().extend(mistake.as_object().unwrap().clone());
        agent.error("request", arguments);
    }
    let records = agent.project.sandbox.audit();
    assert!(!Value::from(records.clone()).to_string().contains("Canary7391"), "{records:#?}");
    let ran = records.iter().rfind(|record| record["event"] == "started").unwrap();
    assert_has(ran["command"].as_str().unwrap(), &["/in?[redacted]", "--body=[redacted]"]);
    assert_eq!(ran["unlogged"]["body"]["bytes"], 13);
}

#[test]
fn a_restart_replaces_the_pods_and_leaves_the_verdict_standing() {
    let Some(mut agent) = Agent::shared() else { return };
    shop(&mut agent, "restarted", &[]);
    let before = agent.kubectl("get -n restarted pods -l app=web -o name");
    let report = agent.ok("restart", json!({"workload": "deploy/web"}));
    let checkpoint = report["checkpoint"].as_str().unwrap();
    assert_eq!(
        report,
        json!({"workload": "Deployment restarted/web", "restarted": 1, "checkpoint": checkpoint})
    );
    assert!(!before.contains(agent.ok("logs", json!({"workload": "web"}))["pod"].as_str().unwrap()));
    assert_eq!(agent.ok("verify", json!({}))["passed"], true);

    assert_has(&agent.error("restart", json!({"workload": "wbe"})), &["did you mean web?"]);
    agent.kubectl("delete -n restarted secret/login");
    assert_failure(
        &agent.failure("restart", json!({"workload": "web"})),
        "cannot_start",
        &["no Secret login"],
    );
}

#[test]
fn get_takes_several_kinds_and_shows_wide_columns() {
    let mut agent = Agent::shared_without_pods();
    agent.manifests("listed", &yaml(&[deployment("web", "true"), service("web"), config_map("mode", "a")]));
    agent.deploy();
    let all = agent.project.ok(&["get", "all"]);
    assert_has(&all, &["service/web", "deployment/web"]);
    assert!(!all.contains("mode") && !all.contains("SELECTOR"), "{all}");
    assert_has(&agent.project.ok(&["get", "svc", "-o", "wide"]), &["SELECTOR", "app=web"]);
    let tables = agent.ok("get", json!({"kind": "cm,svc"}))["tables"].clone();
    assert_eq!([&tables[0]["kind"], &tables[1]["kind"]], ["ConfigMap", "Service"]);
}

#[test]
fn logs_are_followed_and_redacted() {
    let Some(mut agent) = Agent::shared() else { return };
    let ticker = deployment("ticker", "n=0; while sleep 0.2; do n=$((n+1)); echo $n Canary-7391; done");
    shop(&mut agent, "followed", &[ticker]);
    let mut command = agent.project.command(&["logs", "-f", "-c", "app", "--tail=1", "ticker"]);
    let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
    let lines: Vec<String> =
        BufReader::new(child.stdout.take().unwrap()).lines().take(3).map(Result::unwrap).collect();
    assert!(lines.len() == 3 && lines.iter().all(|line| line.ends_with(" (hidden)")), "{lines:?}");
    assert!(child.wait().unwrap().success(), "it ends when its reader has left");
}
