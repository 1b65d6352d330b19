//! Whatever is killed, and whenever, the cluster can be carried on with or destroyed.

use std::fs::{self, File};
use std::process::{Child, Stdio};

use serde_json::{Value, json};
use testbed::{eventually, signal};

use super::{NO_PODS, has_mark, leave_mark};
use crate::support::{Run, Sandbox, TestProject, assert_has, cache, write, write_script};

const CONTROL_PLANE: [&str; 4] = [
    "etcd-3.4.16/bin/etcd",
    "kubernetes-server-1.34.3/bin/kube-apiserver",
    "kubernetes-server-1.34.3/bin/kube-controller-manager",
    "kubernetes-server-1.34.3/bin/kube-scheduler",
];

fn last_operation(project: &TestProject) -> Value {
    project.json(&["status"])["last_operation"].take()
}

fn kill(mut child: Child) {
    child.kill().unwrap();
    child.wait().unwrap();
}

/// Kills `up` while the cluster waits for the component with this command line, which is
/// paused so that the stage cannot pass meanwhile. Gives the component, still paused.
fn kill_up_waiting_for(project: &TestProject, component: &str) -> u32 {
    let up = project.command(&["up"]).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    let mut paused = None;
    eventually(component, || {
        paused = project.sandbox.cluster_process(component);
        paused.is_some()
    });
    signal(paused.unwrap(), "STOP");
    assert_eq!(project.state(), "starting");
    kill(up);
    assert_eq!(project.state(), "incomplete");
    assert_eq!(last_operation(project)["outcome"], "interrupted");
    paused.unwrap()
}

fn destroy_twice(project: &TestProject) {
    assert_eq!(project.json(&["destroy", "--yes"])["changed"], true);
    assert_eq!(project.json(&["destroy", "--yes"])["changed"], false);
    assert_eq!(project.sandbox.cluster_processes(), [0_u32; 0]);
    assert_eq!(project.state(), "absent");
}

#[test]
fn an_up_killed_at_any_stage_can_be_destroyed_or_resumed() {
    let project = Sandbox::new().project("shop", "");
    let mut stages = vec!["bin/kube-apiserver", "bin/kube-controller-manager"];
    stages.extend(project.can_run_pods().then_some("bin/kubelet"));
    for stage in &stages {
        signal(kill_up_waiting_for(&project, stage), "CONT");
        destroy_twice(&project);
    }

    let mut etcd = None;
    for stage in &stages {
        let paused = kill_up_waiting_for(&project, stage);
        etcd = etcd.or(project.sandbox.cluster_process("bin/etcd"));
        signal(paused, "CONT");
    }
    project.ok(&["up"]);
    assert_eq!(project.sandbox.cluster_process("bin/etcd"), etcd, "a retry starts no second cluster");
    assert_eq!(last_operation(&project)["outcome"], "succeeded");
}

#[test]
fn an_up_killed_while_fetching_can_be_destroyed() {
    let sandbox = Sandbox::new();
    let project = sandbox.project("shop", NO_PODS);
    // Another process seems to be fetching the one missing package, so `up` waits.
    let own_cache = sandbox.path().join("cache");
    for program in &CONTROL_PLANE[1..] {
        write(&own_cache.join("programs").join(program), "");
    }
    let lock = own_cache.join("archives/etcd-3.4.16-ha8f183a_0.tar.bz2.lock");
    write(&lock, "");
    let lock = File::open(lock).unwrap();
    lock.lock().unwrap();

    let up = project.command(&["up"]).env("XIANYUN_CACHE", &own_cache).spawn().unwrap();
    eventually("up has begun", || sandbox.cluster_dir("shop").join("cluster.json").exists());
    kill(up);
    assert_eq!(project.state(), "incomplete");
    destroy_twice(&project);
}

#[test]
fn status_tells_of_a_hook_that_failed_up() {
    let project = Sandbox::new().project("shop", "hooks: {pre_up: [exit 3]}");
    project.fails(&["up"]);
    assert_has(&project.ok(&["status"]), &["absent", "failed", "pre_up hook `exit 3`"]);
}

#[test]
fn a_cluster_outlasts_a_cancelled_call_and_the_death_of_any_process() {
    let sandbox = Sandbox::new();
    let project = sandbox.project("shop", NO_PODS);
    let mut client = project.mcp();
    let call = client.start("up", json!({}));
    eventually("etcd runs", || sandbox.cluster_process("bin/etcd").is_some());
    let etcd = sandbox.cluster_process("bin/etcd").unwrap();
    signal(etcd, "STOP");
    assert_eq!(client.call("status", json!({})).data()["state"], "starting", "reads never wait");
    client.cancel(call);
    eventually("the call has ended", || last_operation(&project)["outcome"] == "interrupted");
    signal(etcd, "CONT");
    assert_eq!(client.call("up", json!({})).exit_code(), 0);
    assert_eq!(sandbox.cluster_process("bin/etcd"), Some(etcd));
    leave_mark(&project);

    let api_server = sandbox.cluster_process("bin/kube-apiserver").unwrap();
    signal(api_server, "STOP");
    assert_has(&project.fails(&["up"]), &["does not answer", "xianyun down"]);
    signal(api_server, "CONT");

    signal(sandbox.cluster_process("cluster-supervisor").unwrap(), "KILL");
    eventually("the supervisor is missed", || project.state() == "incomplete");
    project.ok(&["up"]);
    assert_eq!(sandbox.cluster_processes().len(), 5, "what the supervisor left is gone");
    assert!(has_mark(&project));

    signal(sandbox.cluster_process("bin/kube-scheduler").unwrap(), "KILL");
    eventually("the cluster has stopped", || project.state() == "stopped");
    assert_has(&project.ok(&["status"]), &["kube-scheduler was killed by signal 9", "xianyun up"]);
    eventually("its processes are gone", || sandbox.cluster_processes().is_empty());

    only_destroy_finishes_a_destroy(&project);
    an_ordinary_user_gets_a_control_plane();
    a_failing_api_server_leaves_no_etcd();
}

fn only_destroy_finishes_a_destroy(project: &TestProject) {
    // Deleting takes too short a time to be interrupted on purpose.
    let file = project.sandbox.cluster_dir("shop").join("cluster.json");
    let mut record: Value = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
    record["phase"] = "destroying".into();
    write(&file, record.to_string());
    assert_has(&project.fails(&["up"]), &["partly deleted", "xianyun destroy"]);
    assert!(file.with_file_name("etcd").exists());
    destroy_twice(project);
}

// The next two borrow programs from the cache, so they follow a real `up`.

fn an_ordinary_user_gets_a_control_plane() {
    let sandbox = Sandbox::new();
    // A socket's path this long would not work.
    let deep = sandbox.path().join("state").join("deep-".repeat(30));
    let user = sandbox.project("shop", "").ordinary_user().with_programs(&CONTROL_PLANE);
    let run = |args: &[&str]| Run::of(user.command(args).env("XIANYUN_HOME", &deep)).ok();
    assert_has(&run(&["up"]), &["is running, but pods cannot run", "subordinate ids"]);
    assert_has(&run(&["status"]), &["running", "v1.34.3"]);
    assert_has(&run(&["destroy", "--yes"]), &["destroyed"]);
}

fn a_failing_api_server_leaves_no_etcd() {
    let sandbox = Sandbox::new();
    let project = sandbox.project("shop", NO_PODS);
    let programs = sandbox.path().join("cache/programs");
    for program in &CONTROL_PLANE[1..] {
        write_script(&programs.join(program), "echo 'no such flag' >&2; exit 1");
    }
    std::os::unix::fs::symlink(cache().join("programs/etcd-3.4.16"), programs.join("etcd-3.4.16")).unwrap();
    let error = Run::of(project.command(&["up"]).env("XIANYUN_CACHE", sandbox.path().join("cache"))).fails();
    assert_has(&error, &["kube-apiserver exited with code 1", "no such flag"]);
    assert_eq!(sandbox.cluster_processes(), [0_u32; 0]);
    assert!(fs::exists(sandbox.cluster_dir("shop").join("etcd")).unwrap(), "etcd had run");
    assert_eq!(project.state(), "incomplete");
    assert_eq!(last_operation(&project)["step"], "starting the API server");
}
