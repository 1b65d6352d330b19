//! Asking a node's agent as xianyun's commands do, and pods to try it on.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;

use super::*;
use crate::support::Run;

/// A project whose node is up, and the user who runs it.
pub struct Node {
    pub project: TestProject,
    pub user: Option<u32>,
    _lease: Option<Lease>,
}

impl Node {
    /// `None` where pods cannot run, and the test is skipped.
    pub fn shared() -> Option<Self> {
        let lease = Sandbox::new().project("shop", "").can_run_pods().then(|| Lease::take(""))?;
        Some(Self { project: lease.project().clone(), user: None, _lease: Some(lease) })
    }

    pub fn of(project: &TestProject) -> Self {
        Self { project: project.clone(), user: None, _lease: None }
    }

    #[track_caller]
    pub fn run(&self, args: &[&str]) -> String {
        let Some(user) = self.user else { return self.project.ok(args) };
        let folder = self.project.sandbox.path();
        let mut command = self.project.program(folder.join("xianyun"));
        std::os::unix::process::CommandExt::uid(&mut command, user);
        std::os::unix::process::CommandExt::gid(&mut command, user);
        Run::of(command.args(args).env("XIANYUN_CACHE", folder.join("cache"))).ok()
    }

    /// The arguments hold no spaces.
    #[track_caller]
    pub fn kubectl(&self, arguments: &str) -> String {
        self.run(&[&["kubectl"], &*Vec::from_iter(arguments.split(' '))].concat())
    }

    /// Makes a namespace with these objects, and waits for its pods.
    #[track_caller]
    pub fn apply(&self, namespace: &str, objects: &[Value]) {
        let home = object("v1", "Namespace", namespace, json!({}));
        let account = object("v1", "ServiceAccount", "default", json!({}));
        self.project.write("objects.yaml", yaml(&[&[home, account], objects].concat()));
        self.kubectl(&format!("apply --server-side --force-conflicts -n {namespace} -f objects.yaml"));
        if objects.iter().any(|object| object["kind"] == "Pod") {
            self.kubectl(&format!("wait -n {namespace} --for=condition=Ready --timeout=180s pods --all"));
        }
    }

    /// What a script prints in a pod, whether or not it succeeds.
    #[track_caller]
    pub fn exec(&self, namespace: &str, pod: &str, script: &str) -> String {
        self.run(&["kubectl", "exec", "-n", namespace, pod, "--", "sh", "-c", &format!("{script}; true")])
    }

    /// The address of `pod/NAME` or `service/NAME`.
    pub fn address(&self, namespace: &str, object: &str) -> String {
        self.kubectl(&format!("get -n {namespace} {object} -o jsonpath={{.status.podIP}}{{.spec.clusterIP}}"))
    }

    /// The reply, and the connection that it came on.
    pub fn request(&self, request: Value) -> (Value, BufReader<UnixStream>) {
        let run = File::open(self.project.sandbox.cluster_dir("shop").join("run/node")).unwrap();
        let mut stream =
            UnixStream::connect(format!("/proc/self/fd/{}/agent.sock", run.as_raw_fd())).unwrap();
        stream.write_all(format!("{request}\n").as_bytes()).unwrap();
        let (mut stream, mut line) = (BufReader::new(stream), String::new());
        stream.read_line(&mut line).unwrap();
        (serde_json::from_str(&line).unwrap(), stream)
    }

    pub fn apply_policies(&self) {
        assert_eq!(self.request(json!("apply_policies")).0, json!({"Ok": null}));
    }

    /// The `connections`, `lookups` or `denials` in which a field has this value.
    pub fn traffic(&self, list: &str, field: &str, value: &str) -> Vec<Value> {
        let (reply, _) = self.request(json!("traffic"));
        reply["Ok"][list].as_array().unwrap().iter().filter(|it| it[field] == value).cloned().collect()
    }
}

pub fn pod(name: &str, script: &str) -> Value {
    object("v1", "Pod", name, template(name, script))
}

/// A pod that serves a page on 8080, and is ready once it does.
pub fn server(name: &str) -> Value {
    let mut pod = pod(name, &serve(name));
    pod["spec"]["containers"][0]["readinessProbe"] = json!({"tcpSocket": {"port": 8080}, "periodSeconds": 1});
    pod
}

pub fn policy(name: &str, spec: Value) -> Value {
    object("networking.k8s.io/v1", "NetworkPolicy", name, json!({"spec": spec}))
}

/// A command that succeeds if a connection is accepted.
pub fn dial(host: &str, port: u16) -> String {
    format!("nc -w 3 {host} {port} -e true 2>/dev/null")
}

/// The total and the failures in a row.
pub fn counts(record: &Value) -> (u64, u64) {
    let count = |field: &str| record["attempts"][field].as_u64().unwrap();
    (count("total"), count("failed_in_a_row"))
}
