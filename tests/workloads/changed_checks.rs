//! A verdict names the checks that a change has weakened, and can run those of another commit.

use super::*;

fn git(agent: &Agent, arguments: &str) {
    let mut git = agent.project.program("git");
    git.args(["-c", "user.name=Test", "-c", "user.email=test@example.test"]).args(arguments.split(' '));
    assert!(git.output().unwrap().status.success(), "{arguments}");
}

fn write_project(agent: &Agent, name: &str, page: &str, checks: &str) {
    agent.forget_deployers_but(name);
    let probe = json!({"tcpSocket": {"port": 8080}, "periodSeconds": 1});
    let web = with_container(deployment("web", &serve(page)), "readinessProbe", probe);
    agent.project.write("web.yaml", yaml(&[web, service("web")]));
    agent
        .configure(&format!("deployers: {{{name}: {{manifests: [web.yaml], namespace: {name}}}}}\n{checks}"));
}

fn changed(verdict: &Value) -> String {
    verdict["checks_changed"].to_string()
}

#[test]
fn a_check_that_failed_and_then_went_is_named_up_to_the_first_pass() {
    let Some(mut agent) = Agent::shared() else { return };
    let check = |name, word| {
        format!("{name}: {{http: {{service: web, contains: {word}}}, namespace: gone, timeout: 1s}}")
    };
    write_project(
        &agent,
        "gone",
        "Broken",
        &format!("checks: {{{}, {}}}", check("a", "Welcome"), check("b", "Hello")),
    );
    agent.deploy();
    assert_eq!(report(&agent.client.call("verify", json!({})), 1)["checks_changed"], Value::Null);

    for (word, exit_code) in [("Hi", 1), ("o", 0)] {
        write_project(&agent, "gone", "Broken", &format!("checks: {{{}}}", check("b", word)));
        let verdict = report(&agent.client.call("verify", json!({})), exit_code);
        assert_eq!(
            verdict["checks_changed"],
            json!(["a: it failed, and then was removed", "b: it failed, and then was changed"])
        );
    }
    assert_eq!(agent.ok("verify", json!({}))["checks_changed"], Value::Null);
}

#[test]
fn a_branch_that_weakens_its_suites_is_named_and_fails_those_of_main() {
    let Some(mut agent) = Agent::shared() else { return };
    let checks = "builds: {suite: {image: weak/suite, context: suite}}
checks:
  built: {job: built.yaml, namespace: weak}
  copied: {run: {image: 'localhost/busybox:1', command: [sh, tests/run.sh], files: [tests]}, namespace: weak}
";
    let script = "wget -qO- http://web | grep Welcome\n";
    let built = with_container(job("built", "sh /run.sh"), "image", "weak/suite".into());
    agent.project.write("built.yaml", yaml(&[built]));
    agent.project.write("suite/Dockerfile", "FROM localhost/busybox:1\nCOPY run.sh /\n");
    ["suite/run.sh", "tests/run.sh"].iter().for_each(|file| agent.project.write(file, script));
    let home = "  home: {http: {service: web, contains: Welcome}, namespace: weak, timeout: 1s}";
    write_project(&agent, "weak", "Welcome", &format!("{checks}{home}"));
    for command in ["init -q -b main", "add -A", "commit -qm first", "checkout -qb change"] {
        git(&agent, command);
    }

    write_project(&agent, "weak", "Broken", checks);
    agent.project.write("suite/run.sh", "true\n");
    git(&agent, "commit -qam second");
    agent.project.write("tests/run.sh", "true\n");
    let verdict = agent.ok("deploy", json!({"verify": true}))["verify"].clone();
    assert_has(
        &changed(&verdict),
        &["built: suite/run.sh changed", "copied: tests/run.sh changed", "home: removed since"],
    );

    let verdict = report(&agent.client.call("verify", json!({"checks_from": "main"})), 1);
    let mut failed =
        Vec::from_iter(verdict["failures"].as_array().unwrap().iter().map(|it| [&it["name"], &it["reason"]]));
    failed.sort_by_key(|it| it[0].as_str());
    assert_eq!(
        failed,
        [["built", "job_failed"], ["copied", "job_failed"], ["home", "check_failed"]],
        "{verdict:#}"
    );
    assert_eq!(agent.ok("verify", json!({"checks_from": "HEAD", "checks": ["built"]}))["passed"], true);
    assert_has(&agent.error("verify", json!({"checks_from": "--all"})), &["knows no commit"]);
}

#[test]
fn a_branch_that_weakens_or_drops_a_charts_test_fails_that_of_main() {
    let Some(mut agent) = Agent::shared() else { return };
    let write_test = |agent: &Agent, script: &str| {
        let mut pod = object("v1", "Pod", "test", template("test", script));
        pod["spec"]["restartPolicy"] = "Never".into();
        agent.project.write("chart/templates/test.yaml", yaml(&[annotated(pod, "helm.sh/hook", "test")]));
    };
    let configure = |agent: &Agent, deployer: &str, checks: &str| {
        agent.configure(&format!(
            "variables: {{WORD: set}}\nchecks: {checks}\ndeployers: {{{deployer}: {{namespace: weak-chart,
  helm: {{chart: chart, values: [values.yaml, local/values.yaml], set: {{c: '${{WORD}}'}}}}}}}}"
        ));
    };
    for (file, text) in [
        (".gitignore", "local"),
        ("values.yaml", "a: committed"),
        ("local/values.yaml", "b: ignored"),
        ("common/Chart.yaml", "{apiVersion: v2, name: common, version: 1.0.0}"),
        (
            "chart/Chart.yaml",
            "{apiVersion: v2, name: chart, version: 1.0.0,
              dependencies: [{name: common, version: 1.0.0, repository: 'file://../common'}]}",
        ),
    ] {
        agent.project.write(file, text);
    }
    write_test(&agent, "echo {{ .Values.a }} {{ .Values.b }} {{ .Values.c }}; false");
    configure(&agent, "chart", "{chart: {helm_test: chart}}");
    for command in ["init -q -b main", "add -A", "commit -qm first", "checkout -qb change"] {
        git(&agent, command);
    }

    write_test(&agent, "true");
    let templates = agent.project.root().join("chart/templates");
    std::fs::rename(templates.join("test.yaml"), templates.join("other.yaml")).unwrap();
    agent.project.write("values.yaml", "a: edited");
    let verdict = agent.ok("deploy", json!({"verify": true}))["verify"].clone();
    assert_has(&changed(&verdict), &["chart/templates/test.yaml"]);
    let of_main = json!({"checks_from": "main"});
    assert_failure(&agent.failure("verify", of_main.clone()), "job_failed", &["committed ignored set"]);

    agent.project.ok(&["undeploy", "--yes", "chart"]);
    configure(&agent, "renamed", "{}");
    agent.deploy();
    assert_failure(&agent.failure("verify", of_main), "invalid_manifest", &["no such deployer is left"]);
}

#[test]
fn mains_checks_run_after_a_branch_has_dropped_them_with_their_build_and_variables() {
    let Some(agent) = Agent::shared() else { return };
    let checks = "builds: {suite: {image: former/suite, context: suite}}
checks:
  suite:
    namespace: former
    run:
      image: former/suite
      files: [tests, local.env]
      command: [sh, -c, 'echo $PWD ${WORD} $(cat built tests/fixtures/one local.env)']";
    for (file, text) in [
        (".gitignore", "*.env"),
        ("local.env", "ignored\n"),
        ("fixtures/one", "linked\n"),
        ("tests/keep", ""),
        ("suite/Dockerfile", "FROM localhost/busybox:1\nWORKDIR /src\nRUN echo built >built\n"),
    ] {
        agent.project.write(file, text);
    }
    std::os::unix::fs::symlink("../fixtures", agent.project.root().join("tests/fixtures")).unwrap();
    write_project(&agent, "former", "Welcome", checks);
    for command in
        ["init -q -b main", "add -A", "commit -qm first", "checkout -qb change", "rm -rq suite tests"]
    {
        git(&agent, command);
    }

    write_project(&agent, "former", "Welcome", "");
    agent.project.ok(&["deploy"]);
    agent.project.ok(&["verify", "--checks-from=main", "--var=WORD=given"]);
    assert_eq!(agent.kubectl("logs -n former job/check-suite"), "/src given built linked ignored\n");
}
