//! `variables`, `env_file`, `--var` and `secrets`, and the mistakes that `config validate` finds.

use super::*;
use crate::support::Run;

#[test]
fn a_mistake_in_a_check_is_shown_at_its_line() {
    let project = Sandbox::new().project("shop", "");
    let step =
        |rest: &str| format!("checks:\n  a:\n    steps:\n      - http: {{service: web}}\n      - {rest}");
    let run = |rest: &str| format!("checks:\n  a:\n    run:\n      {rest}");
    for (yaml, line, words) in [
        (step("http: {service: web, path: '/${id}'}\n        capture: {id: $.id}"), 7, "id has no value"),
        (step("http: {service: web, path: '/${HOME}'}"), 7, "environment is never read"),
        (step("http: {service: web, body: '${a:-b}'}"), 7, "write a variable as ${NAME}"),
        (step("http: {service: web}\n        capture:\n          id: id"), 9, "is not a JSONPath"),
        (step("http: {service: web, body: a, json: {}}"), 7, "not both"),
        (step("http:\n          service: web\n          expect: {state: paid}"), 9, "is not a JSONPath"),
        (run("like: api\n      command: [make]"), 6, "like Deployment/api"),
        (run("like: Deployment/api"), 5, "give the `command`"),
        (run("image: node\n      files: [../tests]"), 7, "inside its folder"),
        ("checks:\n  a: {job: a.yaml, needs: [b]}".to_owned(), 4, "there is no check \"b\""),
        ("checks:\n  a: {job: a.yaml, needs: [a]}".to_owned(), 4, "these checks need each other"),
        (
            "variables: {A: b}\nbuilds:\n  web: {image: web, args: {V: '${B}'}}".to_owned(),
            5,
            "B has no value",
        ),
        ("env_file: /etc/environment".to_owned(), 3, "inside its folder"),
        ("secrets:\n  app: {env_file: ../.env}".to_owned(), 4, "inside its folder"),
    ] {
        project.configure(&yaml);
        assert_has(&project.fails(&["config", "validate"]), &[&format!("line {line}: "), words]);
    }
}

#[test]
fn an_env_file_must_be_there_and_inside_the_project_but_only_for_what_needs_it() {
    let project = Sandbox::new().project("shop", "env_file: .env");
    assert_has(&project.fails(&["config", "validate"]), &[".env does not exist"]);
    let outside = project.sandbox.path().join("theirs.env");
    std::fs::write(&outside, "A=canary").unwrap();
    std::os::unix::fs::symlink(outside, project.root().join(".env")).unwrap();
    assert_has(&project.fails(&["config", "validate"]), &["leads outside the project"]);
    assert_eq!(project.state(), "absent");
}

#[test]
fn a_file_without_variables_is_read_as_it_is_written_with_a_warning() {
    let project = Sandbox::new().project("shop", "checks: {a: {http: {service: web, body: '${PW}'}}}");
    assert_has(&project.ok(&["config", "validate"]), &["checks.a.http.body: `${` is sent as it is written"]);
    assert!(!project.ok(&["config", "validate", "--var=PW=a"]).contains("warning"));
    assert_has(&project.fails(&["config", "validate", "--var=PX=a"]), &["has no ${PX}"]);
}

#[test]
fn later_sources_win_and_the_environment_is_none() {
    let mut agent = Agent::shared_without_pods();
    agent.chart("filled", &yaml(&[config_map("app", "{{ .Values.all }}")]));
    agent.configure(
        "variables: {A: variables, B: variables, C: variables}\nenv_file: .env
deployers: {filled: {namespace: filled, helm: {chart: filled, set: {all: '${A} ${B} ${C} $${A}'}}}}",
    );
    agent.project.write(".env", "B=canary-file\nC=canary-file\n");
    Run::of(
        agent.project.command(&["deploy", "--var=C=given"]).env("A", "environment").env("B", "environment"),
    )
    .ok();
    let value = agent.kubectl("get -n filled configmap/app -o jsonpath={.data.value}");
    assert_eq!(value, "variables canary-file given ${A}");

    assert_failure(&agent.failure("verify", json!({})), "outdated", &[]);
    for (tool, arguments) in [("diff", json!({})), ("get", json!({"kind": "configmap", "name": "app"}))] {
        let text = agent.ok(tool, arguments).to_string();
        assert!(text.contains("(hidden)") && !text.contains("canary"), "{text}");
    }
}

#[test]
fn a_review_is_bound_to_the_env_file() {
    let mut agent = Agent::shared_without_pods();
    agent.project.write("all.yaml", yaml(&[config_map("app", "1")]));
    agent.project.write(".env", "A=1");
    agent.configure(
        "env_file: .env\nhooks: {pre_deploy: [touch ran]}\ndeployers: {all: {manifests: [all.yaml], namespace: swapped}}",
    );
    let project = agent.project.clone();
    let reply = agent.client.call_answering("deploy", json!({}), |_: &str| {
        project.write(".env", "A=2");
        testbed::accept()
    });
    assert!(reply.is_question() && !project.root().join("ran").exists());
}

#[test]
fn a_secret_follows_its_file_and_the_pods_that_read_it_follow_too() {
    let mut agent = Agent::shared_without_pods();
    let web = with_container(deployment("web", "true"), "envFrom", json!([{"secretRef": {"name": "app"}}]));
    agent.project.write("all.yaml", yaml(&[web]));
    agent.configure(
        "secrets: {app: {env_file: app.env, namespace: kept}}\ndeployers: {all: {manifests: [all.yaml], namespace: kept}}",
    );
    let failure = agent.failure("deploy", json!({}));
    assert_failure(&failure, "invalid_manifest", &["app.env does not exist", r#""line":4"#]);

    let mut stamps = Vec::new();
    for password in ["canary-one", "canary-two"] {
        agent.project.write(
            "app.env",
            format!("\u{feff}# the database\r\n\r\nUSER=me\r\nPASSWORD=\"{password}\"\r\n"),
        );
        assert!(!agent.ok("diff", json!({})).to_string().contains("canary"));
        agent.ok("deploy", json!({"deployers": ["all"]}));
        assert_eq!(
            agent.kubectl("get -n kept secret/app -o go-template={{.data.PASSWORD|base64decode}}"),
            password
        );
        stamps.push(
            agent.kubectl("get -n kept deployment/web -o jsonpath={.spec.template.metadata.annotations}"),
        );
    }
    assert_ne!(stamps[0], stamps[1]);
}
