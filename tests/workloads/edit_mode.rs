//! `run`, and the supervisor of its processes.

use std::fs::{self, File};
use std::process::Child;

use rustix::process::{Pid, Signal, kill_process};
use testbed::{eventually, is_alive};

use super::*;

const CONFIG: &str = r#"
deployers: {app: {manifests: [app.yaml]}}
hooks: {pre_deploy: [echo built >>builds; sh build.sh]}
processes:
  stubborn: "trap '' TERM; sleep 300 & echo $$ $! >pids; echo hello; wait"
  flaky: "echo start >>starts""#;

/// A `run`, which ends with the test.
pub struct Running(pub Child);

impl Running {
    fn start(agent: &Agent) -> (Self, Vec<u32>) {
        let root = agent.project.root();
        let _ = fs::remove_file(root.join("pids"));
        let log = File::create(root.join("log")).unwrap();
        let mut run = agent.project.command(&["run", "--watch", "sources"]);
        let running = Self(run.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap());
        eventually("the process to start", || read(agent, "pids").ends_with('\n'));
        (running, read(agent, "pids").split_whitespace().map(|pid| pid.parse().unwrap()).collect())
    }

    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn read(agent: &Agent, file: &str) -> String {
    fs::read_to_string(agent.project.root().join(file)).unwrap_or_default()
}

fn wait_for(agent: &Agent, words: &str, times: usize) {
    eventually(words, || read(agent, "log").matches(words).count() >= times);
}

#[test]
fn run_follows_edits_and_leaves_no_process() {
    let agent = Agent::without_pods();
    let project = &agent.project;
    agent.configure(CONFIG);
    project.write("sources/page", "1");
    project.write("build.sh", "");
    project.write("app.yaml", yaml(&[config_map("app", "1")]));
    let (mut run, pids) = Running::start(&agent);
    wait_for(&agent, "watching", 1);
    wait_for(&agent, "stubborn | hello", 1);

    project.write("app.yaml", "kind: [");
    wait_for(&agent, "invalid manifest", 1);
    project.write("app.yaml", yaml(&[config_map("app", "2")]));
    wait_for(&agent, "verify passed", 2);
    assert_eq!(agent.kubectl("get configmap/app -o jsonpath={.data.value}"), "2");
    project.write("sources/page", "2");
    wait_for(&agent, "verify passed", 3);
    eventually("a restart", || read(&agent, "starts").lines().count() > 1);

    // Nobody is asked while it runs, so an edit brings in no risk and no hook.
    project.write("app.yaml", yaml(&[with_pod(deployment("web", "true"), "hostPID", json!(true))]));
    wait_for(&agent, "not approved", 1);
    agent.configure(&CONFIG.replace("echo built", "touch ran; echo built"));
    wait_for(&agent, "restart `xianyun run`", 1);
    assert!(!project.root().join("ran").exists() && !agent.exists("deploy/web"));
    assert_eq!(read(&agent, "builds").lines().count(), 5);

    run.signal(Signal::INT);
    wait_for(&agent, "stopping", 1);
    run.signal(Signal::INT);
    assert!(run.0.wait().unwrap().success());
    eventually("the processes to end", || !pids.iter().copied().any(is_alive));

    project.write("app.yaml", yaml(&[config_map("app", "3")]));
    let (run, pids) = Running::start(&agent);
    wait_for(&agent, "verify passed", 1);
    assert!(pids.iter().copied().all(is_alive));
    run.signal(Signal::KILL);
    eventually("the processes to end", || !pids.iter().copied().any(is_alive));
}

#[test]
fn a_source_saved_during_the_build_is_built_again() {
    let agent = Agent::without_pods();
    let project = &agent.project;
    agent.configure(CONFIG);
    project.write("app.yaml", "");
    project.write("sources/app.yaml", yaml(&[config_map("app", "1")]));
    project.write("build.sh", "cp sources/app.yaml .; touch copied; until [ -e go ]; do sleep 0.1; done");
    let (_run, _) = Running::start(&agent);
    eventually("the build to begin", || project.root().join("copied").exists());
    project.write("sources/app.yaml", yaml(&[config_map("app", "22")]));
    project.write("go", "");
    wait_for(&agent, "watching", 1);
    assert_eq!(agent.kubectl("get configmap/app -o jsonpath={.data.value}"), "22");
    assert_eq!(read(&agent, "builds").lines().count(), 2, "writing a deployer's file starts no round");

    project.write("build.sh", "echo >>sources/output");
    project.write("sources/page", "");
    wait_for(&agent, "watching", 2);
    assert_has(&read(&agent, "log"), &["keep what they write out of --watch"]);
    assert_eq!(read(&agent, "builds").lines().count(), 5);
}

#[test]
fn a_new_folder_of_manifests_and_a_builds_source_start_a_round() {
    let agent = Agent::shared_without_pods();
    let project = &agent.project;
    agent.configure(
        "builds: {api: {image: shop/api, context: api}}
deployers: {app: {manifests: [k8s], namespace: watched}}
processes: {idle: 'echo $$ >pids; sleep 300'}",
    );
    project.write("sources/page", "");
    project.write("api/Dockerfile", "FROM scratch\nCOPY . /\n");
    project.write("k8s/a.yaml", yaml(&[config_map("a", "1")]));
    let (_run, _) = Running::start(&agent);
    wait_for(&agent, "watching", 1);
    project.write("k8s/new/b.yaml", yaml(&[config_map("b", "1")]));
    wait_for(&agent, "watching", 2);
    project.write("k8s/new/b.yaml", yaml(&[config_map("b", "2")]));
    wait_for(&agent, "watching", 3);
    assert_eq!(agent.kubectl("get -n watched configmap/b -o jsonpath={.data.value}"), "2");
    project.write("api/src/main.py", "");
    wait_for(&agent, "watching", 4);
}

#[test]
fn edit_mode_is_no_tool() {
    let project = Sandbox::new().project("shop", "");
    let mut client = project.mcp();
    for name in ["run", "edit-mode-process-supervisor"] {
        assert!(!client.tool_names().iter().any(|tool| tool == name));
        assert!(client.call(name, json!({})).error_code().is_some());
    }
}
