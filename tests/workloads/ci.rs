//! What CI gets from a verdict, and the workflow of the guide.

use std::fs;

use super::*;

/// The exit code, the one JSON value on standard output, and standard error.
fn outcome(project: &TestProject, args: &[&str]) -> (Option<i32>, Value, String) {
    let mut command = project.command(&[args, &["--output=json", "--junit=out/report.xml"]].concat());
    let output = command.env("GITHUB_ACTIONS", "true").output().unwrap();
    (
        output.status.code(),
        serde_json::from_slice(&output.stdout).unwrap(),
        String::from_utf8(output.stderr).unwrap(),
    )
}

#[test]
fn a_command_that_comes_to_no_verdict_says_in_every_form_whose_fault_that_is() {
    for (yaml, fault, tag, words) in [
        ("checks: {home: {http: {service: web}}}", "machine", "<error ", "does not exist"),
        ("checks: {home: {}}", "application", "<failure ", "is not valid"),
    ] {
        let project = Sandbox::new().project("shop", yaml);
        for args in [&["verify"][..], &["deploy", "--verify"]] {
            let (code, json, stderr) = outcome(&project, args);
            assert_eq!((code, &json["passed"], &json["fault"]), (Some(1), &json!(false), &json!(fault)));
            assert_has(json["error"].as_str().unwrap(), &[words]);
            assert_has(&stderr, &["::error title=xianyun::"]);
            assert_has(&fs::read_to_string(project.root().join("out/report.xml")).unwrap(), &[tag, words]);
        }
    }
}

#[test]
fn a_mistake_in_the_call_or_a_hook_is_the_applications_fault() {
    let project = Sandbox::new().project("shop", "hooks: {pre_up: ['false']}");
    project.commit();
    for args in [
        &["verify", "--checks-from=absent"][..],
        &["verify", "--fresh"],
        &["deploy", "--verify", "--up", "--yes"],
    ] {
        assert_eq!(outcome(&project, args).1["fault"], "application", "{args:?}");
    }
}

#[test]
fn a_cluster_that_runs_no_pods_is_the_machines_fault() {
    let agent = Agent::shared_without_pods();
    agent.configure("checks: {home: {http: {service: web}}}");
    let (code, json, _) = outcome(&agent.project, &["verify"]);
    assert_eq!(
        (code, &json["failures"][0]["reason"], &json["fault"]),
        (Some(1), &json!("pods_cannot_run"), &json!("machine"))
    );
}

#[cfg(target_os = "linux")]
#[test]
fn the_guides_workflow_takes_a_fresh_checkout_to_a_verdict() {
    use std::path::Path;

    use crate::support::island::shell;
    use crate::support::{Run, XIANYUN};

    let repository = Sandbox::new().folder("checkout");
    let (example, root) = (Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/shop"), repository.root());
    shell(&format!("cp -r {}/. {}", example.display(), root.display()));
    if !repository.can_run_pods() {
        return;
    }
    fs::create_dir(repository.sandbox.bin()).unwrap();
    std::os::unix::fs::symlink(XIANYUN, repository.sandbox.bin().join("xianyun")).unwrap();

    let workflow: Value =
        serde_saphyr::from_str(docs::block(include_str!("../../docs/guide.md"), "yaml")).unwrap();
    let steps = workflow["jobs"]["verify"]["steps"].as_array().unwrap();
    // The other steps install xianyun and what it needs, which this machine has.
    let commands = Vec::from_iter(
        steps.iter().filter_map(|step| step["run"].as_str()).filter(|it| it.starts_with("xianyun ")),
    );
    let report = steps.iter().find_map(|step| step["with"]["path"].as_str()).unwrap();
    let job = || {
        let mut shell = repository.program("sh");
        shell.args(["-ec", &commands.join("\n")]).env("GITHUB_ACTIONS", "true");
        Run::of(shell.env("GITHUB_WORKSPACE", root.parent().unwrap()))
    };
    assert_has(&job().ok(), &["verify passed"]);
    assert_has(
        &fs::read_to_string(root.join(report)).unwrap(),
        &[r#"failures="0""#, r#"<testcase name="home""#],
    );

    let manifest = fs::read_to_string(root.join("k8s/web.yaml")).unwrap();
    let line = 1 + manifest.lines().position(|line| line.contains("containers:")).unwrap();
    repository.write("k8s/web.yaml", manifest.replace("containers:", "contaners:"));
    assert_has(
        &job().fails(),
        &[&format!("::error title=web%3A invalid manifest,file=checkout/k8s/web.yaml,line={line}::")],
    );
    assert_has(
        &fs::read_to_string(root.join(report)).unwrap(),
        &[r#"failures="1""#, "contaners", "<skipped"],
    );
}
