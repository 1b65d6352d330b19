//! What xianyun needs of the machine, and what it says when that is missing.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpListener;

use serde_json::{Value, json};
use testbed::{Client, Era};

use crate::support::{Run, Sandbox, TestProject, XIANYUN_MCP, assert_has, write};

#[test]
fn version_lists_the_pinned_programs() {
    let reply = Sandbox::new().folder("empty").mcp().call("version", json!({}));
    assert_eq!(reply.data()["version"], env!("CARGO_PKG_VERSION"));
    let programs = reply.data()["programs"].as_array().unwrap();
    for name in ["etcd", "kube-apiserver", "kubelet", "coredns", "kubectl", "helm", "stern", "k9s"] {
        assert!(programs.iter().any(|program| program["name"] == name), "{name}");
    }
}

#[test]
fn completions_know_the_commands_and_mcp() {
    let project = Sandbox::new().folder("empty");
    for shell in ["bash", "zsh", "fish"] {
        assert_has(&project.ok(&["completions", shell]), &["update-etc-hosts", "mcp", "stream"]);
    }
}

#[test]
fn the_manual_lists_every_command() {
    let manual = fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/commands.md")).unwrap();
    let surface: Value =
        serde_json::from_str(&Sandbox::new().folder("empty").ok(&["mcp", "tools", "--json"])).unwrap();
    for command in surface["commands"].as_object().unwrap().keys() {
        assert!(manual.contains(&format!("`{command}")), "commands.md lacks {command}");
    }
}

#[test]
fn a_user_without_subordinate_ids_is_told_why_pods_cannot_run() {
    let project = Sandbox::new().project("shop", "");
    if !rustix::process::geteuid().is_root() {
        return testbed::skip("only root can become a user without subordinate ids");
    }
    let user = project.ordinary_user();
    assert_has(
        &Run::of(&mut user.command(&["status"])).ok(),
        &["cannot run: a node needs", "subordinate ids"],
    );
    assert_has(&Run::of(&mut user.command(&["doctor"])).ok(), &["warning", "pods need subordinate", "fix: "]);

    project.configure("cluster: {pods: required}");
    assert_has(&Run::of(&mut user.command(&["up"])).fails(), &["pods: required", "subordinate ids"]);
    assert!(!project.sandbox.cluster_dir("shop").exists());
}

/// What `doctor` finds about one subject, a line for each finding.
fn findings(project: &TestProject, subject: &str) -> String {
    let report: Value = serde_json::from_str(&project.run(&["--output=json", "doctor"]).stdout).unwrap();
    let about = report["findings"].as_array().unwrap().iter().filter(|finding| finding["subject"] == subject);
    about.map(|it| format!("{} {} {}\n", it["level"], it["detail"], it["fix"])).collect()
}

#[test]
fn doctor_names_a_build_that_has_no_dockerfile() {
    let project = Sandbox::new().project("shop", "builds: {web: {image: web}}");
    assert_has(&findings(&project, "builds"), &["warning", "web: ", "Dockerfile"]);
}

#[test]
fn doctor_says_that_the_network_awaits_a_yes() {
    let project = Sandbox::new().project("shop", "cluster: {network: true}");
    assert_has(&findings(&project, "network"), &["nobody has allowed it", "xianyun up"]);
}

#[test]
fn doctor_looks_at_the_ingress_port_and_the_driver() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port();
    let project = Sandbox::new().project("shop", &format!("cluster: {{ingress: {port}}}"));
    assert_has(&findings(&project, "ingress"), &["error", &port.to_string(), "not free"]);
    project.configure(&format!("cluster: {{driver: kind, ingress: {port}}}"));
    assert_has(&findings(&project, "ingress"), &["warning", "only the `native` driver"]);
}

#[test]
fn doctor_asks_the_registry_only_where_it_may() {
    let project = Sandbox::new().project("shop", "");
    project.write("Dockerfile", "FROM scratch\n");
    let with = |registry: &str| {
        project.configure(&format!(
            "cluster: {{driver: external, context: c, {registry}}}\nbuilds: {{web: {{image: web}}}}"
        ));
        findings(&project, "registry")
    };
    let answering = |status: &'static str| {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let setting = format!("registry: '{}/team'", listener.local_addr().unwrap());
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let _ = stream.read(&mut [0; 4096]);
                let _ = write!(stream, "HTTP/1.0 {status}\r\nContent-Length: 0\r\n\r\n");
            }
        });
        setting
    };
    assert_has(&with(""), &["warning", "set `cluster.registry`"]);
    assert_has(&with("registry: registry.invalid/team"), &["warning", "needs the network"]);
    assert_has(&with(&answering("403 Forbidden")), &["warning", "403", "docker login"]);
    assert_has(&with(&answering("404 Not Found")), &["\"ok\"", "answers"]);
}

#[test]
fn with_an_empty_path_the_error_names_the_program_and_where_it_looked() {
    let sandbox = Sandbox::new();
    let project = sandbox.project("shop", "cluster: {driver: kind}");
    let mut server = project.program(XIANYUN_MCP);
    server.env("PATH", sandbox.bin());
    let mut client = Client::stdio(server, Era::Modern);
    assert_has(client.call("up", json!({})).stderr(), &["`kind`", sandbox.bin().to_str().unwrap()]);

    let reply = client.call("doctor", json!({}));
    assert_eq!((reply.exit_code(), &reply.data()["ready"]), (1, &json!(false)));
    let findings = reply.data()["findings"].as_array().unwrap();
    let kind = findings.iter().find(|finding| finding["subject"] == "kind").unwrap();
    assert_has(kind["fix"].as_str().unwrap(), &["install"]);
}

#[test]
fn a_taken_port_is_named_before_anything_is_made() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port().to_string();
    let project = Sandbox::new().project("shop", &format!("cluster: {{ports: {{{port}: 30080}}}}"));
    if !project.can_run_pods() {
        return;
    }
    assert_has(&project.fails(&["up"]), &[&port, "not free"]);
    assert_has(&project.run(&["doctor"]).expect_code(1).stdout, &[&port]);
    let status = project.json(&["status"]);
    assert_eq!(
        (&status["state"], &status["last_operation"]["outcome"]),
        (&json!("absent"), &json!("failed"))
    );
    assert_has(status["last_operation"]["error"].as_str().unwrap(), &[&port]);
}

#[test]
fn an_archive_with_the_wrong_digest_is_never_unpacked() {
    let sandbox = Sandbox::new();
    let cache = sandbox.path().join("cache");
    // With the other programs seemingly there, this archive is all that `up` looks at.
    for program in ["kube-apiserver", "kube-controller-manager", "kube-scheduler"] {
        write(&cache.join("programs/kubernetes-server-1.34.3/bin").join(program), "");
    }
    write(&cache.join("archives/etcd-3.4.16-ha8f183a_0.tar.bz2"), "not etcd");
    let project = sandbox.project("shop", super::NO_PODS);
    assert_has(
        &Run::of(project.command(&["up"]).env("XIANYUN_CACHE", &cache)).fails(),
        &["SHA-256", "not used"],
    );
    assert!(!cache.join("programs/etcd-3.4.16").exists());
    assert_eq!(project.state(), "incomplete");
}

#[test]
fn state_from_a_later_version_is_left_alone() {
    let project = Sandbox::new().project("shop", "");
    let record = project.sandbox.cluster_dir("shop").join("cluster.json");
    write(&record, r#"{"format": 2}"#);
    for command in [&["status"][..], &["up"], &["destroy", "--yes"]] {
        assert_has(&project.fails(command), &["format 2", "upgrade xianyun"]);
    }
    assert!(record.exists());
}

#[test]
fn a_reader_that_has_left_does_not_change_the_exit_code() {
    let project = Sandbox::new().project("shop", "cluster: {driver: kind}");
    for (command, code) in [("version", 0), ("doctor", 1)] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        assert_eq!(Run::of(project.command(&[command]).stdout(writer)).expect_code(code).stderr, "");
    }
}
