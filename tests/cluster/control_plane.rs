//! A real control plane's whole life, and the commands that use it.

use std::fs;
use std::io::Write;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Stdio;

use serde_json::json;
use testbed::{Client, accept, decline};
use xianyun_cli_def::consequence;

use super::{NO_PODS, has_mark, leave_mark};
use crate::support::{Run, Sandbox, TestProject, assert_has, write};

const USERS_KUBECONFIG: &str = "\
apiVersion: v1
kind: Config
current-context: work
clusters: [{name: work, cluster: {server: 'https://work.invalid', tls-server-name: '0123'}}]
users: [{name: work, user: {token: 'no'}}]
contexts: [{name: work, context: {cluster: work, user: work}}]
";

#[test]
fn an_agent_takes_a_cluster_from_up_to_destroy() {
    let sandbox = Sandbox::new();
    let project = sandbox.project("shop", NO_PODS);
    let mut client = project.mcp();
    assert_eq!(client.call("up", json!({})).data()["state"], "running");
    let status = client.call("status", json!({}));
    assert_eq!((status.exit_code(), &status.data()["state"]), (0, &json!("running")));
    assert_eq!(status.data()["kubernetes"], "v1.34.3");
    assert_eq!(status.data()["pods_can_run"], false);
    leave_mark(&project);

    let processes = sandbox.cluster_processes();
    assert_eq!(processes.len(), 5, "the supervisor and four components");
    assert_eq!(client.call("up", json!({})).exit_code(), 0);
    client.close();
    assert_eq!(
        sandbox.cluster_processes(),
        processes,
        "neither a second up nor the server's end disturbs it"
    );

    let mut client = project.mcp();
    a_change_that_needs_recreation_is_refused(&project);
    down_needs_an_answer_and_keeps_the_data(&project, &mut client);
    destroy_needs_an_answer_and_leaves_nothing(&project, &mut client);

    // The same server, whose connection was to the old cluster.
    project.ok(&["up"]);
    assert_eq!(client.call("status", json!({})).data()["state"], "running");
    assert!(!has_mark(&project));

    let audit = sandbox.audit();
    let was_audited = |tool: &str, confirmation: &str| {
        audit.iter().any(|record| record["tool"] == tool && record["confirmation"] == confirmation)
    };
    for (tool, confirmation) in
        [("up", "not_required"), ("down", "unsolicited"), ("destroy", "declined"), ("destroy", "accepted")]
    {
        assert!(was_audited(tool, confirmation), "{tool} {confirmation}");
    }
    assert!(!audit.iter().any(|record| record["tool"] == "status"));
}

fn a_change_that_needs_recreation_is_refused(project: &TestProject) {
    project.configure("cluster: {driver: kind}");
    assert_has(&project.fails(&["up"]), &["made with the driver native", "xianyun destroy"]);
    assert_has(&project.ok(&["status"]), &["running", "now says kind"]);
    project.configure(NO_PODS);
}

fn down_needs_an_answer_and_keeps_the_data(project: &TestProject, client: &mut Client) {
    let unasked =
        client.request("tools/call", json!({"name": "down", "inputResponses": {"confirm": accept()}}));
    assert_has(unasked.question(), &["Stops the cluster", "shop (native)"]);
    assert_eq!(project.state(), "running");

    assert_eq!(client.call_answering("down", json!({}), |_| accept()).data()["changed"], true);
    assert_eq!(client.call("status", json!({})).data()["state"], "stopped");
    assert_eq!(project.sandbox.cluster_processes(), [0_u32; 0]);
    assert_has(&project.fails(&["kubectl", "get", "pods"]), &["stopped", "xianyun up"]);
    assert_eq!(project.json(&["down", "--yes"])["changed"], false);

    assert_eq!(client.call("up", json!({})).exit_code(), 0);
    assert_eq!(client.call("status", json!({})).data()["state"], "running");
    assert!(has_mark(project));
}

fn destroy_needs_an_answer_and_leaves_nothing(project: &TestProject, client: &mut Client) {
    let sandbox = &project.sandbox;
    assert_eq!(client.call_answering("destroy", json!({}), |_| decline()).exit_code(), 1);
    let reply = client.call_answering("destroy", json!({}), |question| {
        assert_has(
            question,
            &["cannot be undone", "shop (native)", sandbox.cluster_dir("shop").to_str().unwrap()],
        );
        assert!(has_mark(project));
        accept()
    });
    assert_eq!(reply.data(), &json!({"name": "shop", "state": "absent", "changed": true}));
    assert_eq!(sandbox.cluster_processes(), [0_u32; 0]);
    for folder in fs::read_dir(sandbox.state()).unwrap() {
        assert_eq!(fs::read_dir(folder.unwrap().path()).unwrap().count(), 0);
    }
    assert_eq!(client.call("status", json!({})).data()["state"], "absent");
}

#[test]
fn two_projects_run_at_once_and_leave_the_users_kubeconfig_alone() {
    let sandbox = Sandbox::new();
    let users = sandbox.home().join(".kube/config");
    let dotfile = sandbox.home().join("dotfiles/kubeconfig");
    write(&dotfile, USERS_KUBECONFIG);
    fs::create_dir(users.parent().unwrap()).unwrap();
    symlink(&dotfile, &users).unwrap();

    let (one, two) = (sandbox.project("one", NO_PODS), sandbox.project("two", NO_PODS));
    std::thread::scope(|scope| {
        // The second `up` of a project waits for the first.
        for project in [&one, &one, &two] {
            scope.spawn(|| project.ok(&["up"]));
        }
    });
    assert_eq!(sandbox.cluster_processes().len(), 10);
    leave_mark(&one);
    assert!(has_mark(&one) && !has_mark(&two));

    a_name_belongs_to_one_folder(&sandbox, &two);
    assert_eq!(fs::read_to_string(&users).unwrap(), USERS_KUBECONFIG);
    other_programs_see_this_cluster_alone(&one);
    no_tool_returns_the_key(&one);
    set_kube_context_keeps_other_entries(&one);
    assert!(users.is_symlink());
    assert_eq!(dotfile.metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

fn a_name_belongs_to_one_folder(sandbox: &Sandbox, owner: &TestProject) {
    let other = sandbox.project("other", "version: 1\nname: two\n");
    for command in
        [&["status"][..], &["up"], &["down", "--yes"], &["destroy", "--yes"], &["kubectl", "version"]]
    {
        assert_has(&other.fails(command), &["belongs to", owner.root().to_str().unwrap()]);
    }
    // Once the owner is gone, the cluster can be cleared away, but is not inherited.
    fs::remove_dir_all(owner.root()).unwrap();
    assert_has(&other.fails(&["up"]), &["which is gone", "xianyun destroy"]);
    other.ok(&["destroy", "--yes"]);
    assert_eq!(sandbox.cluster_processes().len(), 5);
}

fn other_programs_see_this_cluster_alone(project: &TestProject) {
    let mut shell = project.command(&["tool", "sh", "-c", "cat; env >&2; exit 3"]);
    for secret in ["KUBECONFIG", "HELM_KUBECONTEXT", "XIANYUN_MCP_TOKEN"] {
        shell.env(secret, "decoy");
    }
    let mut child =
        shell.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(b"typed").unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), &output.stdout[..]), (Some(3), &b"typed"[..]));
    let environment = String::from_utf8_lossy(&output.stderr);
    assert_has(
        &environment,
        &[&format!("KUBECONFIG={}/kubeconfig", project.sandbox.cluster_dir("one").display())],
    );
    assert!(!environment.contains("decoy"));

    let arguments = ["--output", "--config", "--help", "--", "", "a b"];
    let echoed = project.ok(&[&["tool", "printf", "<%s>"][..], &arguments].concat());
    assert_eq!(echoed, "<--output><--config><--help><--><><a b>");
    assert_has(&project.ok(&["kubectl", "-o", "name", "get", "namespaces"]), &["namespace/default"]);
    assert_has(&project.ok(&["tool", "helm", "version"]), &["v4.2"]);
    project.ok(&["stern", "--output", "raw", "--no-follow", "."]);
    assert_has(&project.ok(&["k9s", "--help"]), &["k9s"]);
    assert_has(&project.fails(&["tool", "no-such-program"]), &["`no-such-program`", "PATH"]);
}

fn no_tool_returns_the_key(project: &TestProject) {
    let path = project.sandbox.cluster_dir("one").join("kubeconfig");
    let sound = fs::read_to_string(&path).unwrap();
    let mut client = project.mcp();
    for broken in [
        sound.replace("\"client-key-data\": \"", "\"client-key-data\": \"canary"),
        "users: [{canary".to_owned(),
    ] {
        fs::write(&path, broken).unwrap();
        let reply = client.call("status", json!({}));
        assert_has(reply.text(), &["credentials cannot be used"]);
        assert!(!reply.text().contains("canary"));
    }
    project.ok(&["up"]);
    assert_eq!(fs::read_to_string(&path).unwrap(), sound, "up restores it");
}

fn set_kube_context_keeps_other_entries(project: &TestProject) {
    let mut client = project.mcp();
    for _ in 0..2 {
        let reply = client.call_answering("set-kube-context", json!({}), |question| {
            assert_has(question, &[consequence::SET_KUBE_CONTEXT, "xianyun-one", ".kube/config"]);
            accept()
        });
        assert_eq!(reply.data()["context"], "xianyun-one");
    }
    let kubectl =
        project.ok(&["tool", "sh", "-c", "echo \"$XIANYUN_CACHE\"/programs/kubernetes-client-*/bin/kubectl"]);
    let as_user = |args: &[&str]| Run::of(project.program(kubectl.trim()).args(args)).ok();
    assert_has(&as_user(&["get", "configmaps"]), &["mark"]);
    assert_eq!(as_user(&["config", "get-contexts", "-o", "name"]), "work\nxianyun-one\n");
    let work = "jsonpath={.users[0].user.token} {.clusters[0].cluster.tls-server-name}";
    assert_eq!(as_user(&["config", "view", "--raw", "-o", work]), "no 0123");

    if rustix::process::geteuid().is_root() {
        // As under sudo.
        let home = project.sandbox.path().join("users-home");
        fs::create_dir(&home).unwrap();
        std::os::unix::fs::chown(&home, Some(1234), Some(1234)).unwrap();
        Run::of(project.command(&["set-kube-context", "--yes"]).env("HOME", &home)).ok();
        let owner = |path| std::os::unix::fs::MetadataExt::uid(&home.join(path).metadata().unwrap());
        assert_eq!([".kube", ".kube/config"].map(owner), [1234, 1234]);
    }

    let broken = project.sandbox.home().join("broken");
    write(&broken, "users: [{token: canary");
    let error = Run::of(project.command(&["set-kube-context", "--yes"]).env("KUBECONFIG", &broken)).fails();
    assert!(error.contains("not a readable kubeconfig") && !error.contains("canary"), "{error}");
    assert_eq!(fs::read_to_string(broken).unwrap(), "users: [{token: canary");
}
