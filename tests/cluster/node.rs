//! Real pods on the sealed node, and what the host sees of them.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use serde_json::{Value, json};
use testbed::{eventually, is_alive, signal};

use crate::support::{Sandbox, TestProject, assert_has, free_port, images};

const WEB: &str = r#"
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      terminationGracePeriodSeconds: 0
      containers:
        - name: web
          image: localhost/web:1
          command: [/busybox, sh, -c, "echo serving; exec /busybox httpd -f -p 8080 -h /"]
          resources: {limits: {memory: 64Mi}}
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec: {type: NodePort, selector: {app: web}, ports: [{port: 80, targetPort: 8080, nodePort: 30080}]}
"#;

fn image(page: &str) -> Vec<u8> {
    images::archive("localhost/web:1", page)
}

fn get(port: u16) -> std::io::Result<String> {
    let mut stream = TcpStream::connect(("127.0.0.1", port))?;
    stream.set_read_timeout(Some(std::time::Duration::from_secs(3)))?;
    stream.write_all(b"GET / HTTP/1.0\r\n\r\n")?;
    let mut response = String::new();
    stream.read_to_string(&mut response).map(|_| response)
}

fn wait_for_page(port: u16, page: &str) {
    eventually(page, || get(port).is_ok_and(|response| response.ends_with(page)));
}

/// What a node would change on the host if it were not sealed.
fn host_settings(project: &TestProject) -> Vec<String> {
    let sysctls = [
        "kernel/panic",
        "kernel/panic_on_oops",
        "vm/overcommit_memory",
        "kernel/hostname",
        "net/ipv4/ip_forward",
    ];
    let mut settings: Vec<_> =
        sysctls.iter().map(|name| fs::read_to_string(format!("/proc/sys/{name}")).unwrap()).collect();
    let mounts = fs::read_to_string("/proc/self/mountinfo").unwrap();
    let is_nodes =
        |line: &&str| ["kubelet", "containerd", "xianyun-test"].iter().any(|word| line.contains(word));
    settings.extend(mounts.lines().filter(is_nodes).map(str::to_owned));
    let folders =
        ["/sys/class/net/cni0", "/var/lib/kubelet", "/var/log/pods", "/run/containerd", "/opt/containerd"];
    settings.extend(folders.map(|folder| format!("{folder} {}", fs::exists(folder).unwrap())));
    let rules = project.program("/usr/sbin/iptables-save").output().unwrap().stdout;
    settings.extend(
        String::from_utf8_lossy(&rules).lines().filter(|rule| rule.starts_with('-')).map(str::to_owned),
    );
    settings
}

fn cgroups(sandbox: &Sandbox) -> Vec<PathBuf> {
    let record = fs::read(sandbox.cluster_dir("shop").join("cgroups.json")).unwrap();
    let record: Value = serde_json::from_slice(&record).unwrap();
    let groups: Vec<PathBuf> = record["hierarchies"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it["group"].as_str().unwrap().into())
        .collect();
    assert!(groups.iter().any(|group| group.join("kubepods").exists()));
    groups
}

#[test]
fn pods_run_sealed_and_nothing_of_them_outlasts_destroy() {
    let sandbox = Sandbox::new();
    let config = |port: u16| format!("cluster: {{images: [web.tar], ports: {{{port}: 30080}}}}");
    let port = free_port();
    let project = sandbox.project("shop", &config(port));
    if !project.can_run_pods() {
        return;
    }
    let host_before = host_settings(&project);
    project.write("web.tar", image("first"));
    project.write("web.yaml", WEB);
    assert_eq!(project.mcp().call("up", json!({})).data()["images_loaded"], json!(["web.tar"]));
    project.ok(&["kubectl", "apply", "-f", "web.yaml"]);
    wait_for_page(port, "first");
    assert_eq!(project.ok(&["kubectl", "logs", "deploy/web"]), "serving\n");
    assert_eq!(host_settings(&project), host_before);

    let etcd = walkdir::WalkDir::new(sandbox.cluster_dir("shop").join("etcd")).into_iter();
    let blocks: u64 = etcd.map(|entry| entry.unwrap().path().metadata().unwrap().blocks()).sum();
    assert!(blocks * 512 < 80_000_000, "etcd reserves room for one log, not two");

    pods_find_services_by_name(&project);
    pod_security_is_baseline_in_every_namespace(&project);
    images_are_loaded_only_when_they_change(&project, port);

    let moved = free_port();
    project.configure(&config(moved));
    project.ok(&["up"]);
    wait_for_page(moved, "second");
    assert!(get(port).is_err());

    project.configure("cluster: {pods: never}");
    assert_has(&project.fails(&["up"]), &["made with a node", "xianyun destroy"]);
    project.configure(&config(moved));

    let first_cgroups = cgroups(&sandbox);
    project.ok(&["down", "--yes"]);
    assert!(first_cgroups.iter().all(|group| !group.exists()) && sandbox.cluster_processes().is_empty());
    assert_eq!(project.json(&["up"])["images_loaded"], json!([]));
    wait_for_page(moved, "second");

    // The hardest case for destroy: nobody is left to stop the node in order.
    let (processes, cgroups) = (sandbox.cluster_processes(), cgroups(&sandbox));
    assert!(sandbox.cluster_process("httpd").is_some());
    let supervisor = fs::read_to_string(sandbox.cluster_dir("shop").join("run/supervisor.pid")).unwrap();
    signal(supervisor.parse().unwrap(), "KILL");
    project.ok(&["destroy", "--yes"]);
    assert!(!processes.into_iter().any(is_alive));
    assert!(cgroups.iter().all(|group| !group.exists()) && !sandbox.cluster_dir("shop").exists());
    assert_eq!(host_settings(&project), host_before);
}

fn pods_find_services_by_name(project: &TestProject) {
    project.ok(&["kubectl", "run", "client", "--image=localhost/busybox:1", "--", "sleep", "600"]);
    let in_pod = |script: &str| project.run(&["kubectl", "exec", "client", "--", "sh", "-c", script]);
    eventually("a pod reaches the Service", || in_pod("timeout 5 wget -qO- http://web").stdout == "first");
    assert_eq!(in_pod("exit 7").code, Some(7));
}

fn pod_security_is_baseline_in_every_namespace(project: &TestProject) {
    for namespace in ["default", "kube-system"] {
        let privileged = [
            "kubectl",
            "run",
            "root",
            "--image=localhost/busybox:1",
            "--privileged",
            "--dry-run=server",
            "-n",
            namespace,
        ];
        assert_has(&project.fails(&privileged), &["violates PodSecurity \"baseline"]);
    }
}

fn images_are_loaded_only_when_they_change(project: &TestProject, port: u16) {
    project.write("web.tar", image("first"));
    assert_eq!(project.json(&["up"])["images_loaded"], json!([]));
    project.write("web.tar", "not an archive");
    assert_has(&project.fails(&["up"]), &["web.tar must be", "not a whole tar file"]);
    project.write("web.tar", images::tar(&[("notes", b"no image")]));
    assert_has(&project.fails(&["up"]), &["web.tar must be", "no index.json"]);
    assert_eq!(project.state(), "running");
    project.write("web.tar", image("second"));
    assert_eq!(project.json(&["up"])["images_loaded"], json!(["web.tar"]));
    project.ok(&["kubectl", "rollout", "restart", "deploy/web"]);
    wait_for_page(port, "second");
}
