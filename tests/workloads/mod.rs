//! The verification loop, on real clusters and over MCP. Starting a cluster takes a while, so
//! most tests take turns with one.

mod add_ons;
#[cfg(target_os = "linux")]
mod apps;
mod archives;
mod build_cache;
mod builds;
mod built_images;
mod calls;
mod causes;
mod changed_checks;
mod charts;
#[cfg(target_os = "linux")]
mod checkpoints;
mod checks;
mod ci;
mod confinement;
mod demo;
mod diagnoses;
mod dockerfiles;
mod docs;
mod drift;
mod edit_mode;
mod external;
#[cfg(target_os = "linux")]
mod guide;
mod helm;
mod hooks;
mod losses;
mod manifests;
#[cfg(target_os = "linux")]
mod network;
#[cfg(target_os = "linux")]
mod node_agent;
#[cfg(target_os = "linux")]
mod notes;
mod parity;
mod places;
mod plants;
#[cfg(target_os = "linux")]
mod policies;
#[cfg(target_os = "linux")]
mod polyglot;
mod pruning;
mod pulls;
mod reads;
mod reruns;
mod reviews;
mod rollouts;
mod routes;
#[cfg(target_os = "linux")]
mod scale;
mod sequences;
mod servers;
#[cfg(target_os = "linux")]
mod shared_layers;
mod steps;
mod suites;
mod tools;
#[cfg(target_os = "linux")]
mod traffic;
mod update;
mod updates;
mod variables;
mod verdicts;
#[cfg(target_os = "linux")]
mod wall;
mod worktrees;

use serde_json::{Value, json};
use testbed::{Client, Era, Reply};

use crate::support::pool::Lease;
use crate::support::{Sandbox, TestProject, XIANYUN_MCP, assert_has};

/// A project with its cluster up, and an agent's connection to it.
struct Agent {
    project: TestProject,
    client: Client,
    /// The lines of xianyun.yaml that every scene keeps.
    cluster: &'static str,
    /// Last, so that the client has gone before the cluster is handed on.
    _lease: Option<Lease>,
}

impl Agent {
    /// With the control plane alone.
    fn without_pods() -> Self {
        Self::start(&Sandbox::new(), "shop", "cluster: {pods: never}")
    }

    /// `None` where pods cannot run, and the test is skipped.
    fn with_pods() -> Option<Self> {
        let sandbox = Sandbox::new();
        sandbox.project("shop", "").can_run_pods().then(|| Self::start(&sandbox, "shop", ""))
    }

    /// As [`Self::without_pods`], on a cluster that other tests use before and after.
    fn shared_without_pods() -> Self {
        Self::lease("cluster: {pods: never}")
    }

    /// As [`Self::with_pods`], likewise.
    fn shared() -> Option<Self> {
        Sandbox::new().project("shop", "").can_run_pods().then(|| Self::lease(""))
    }

    fn lease(cluster: &'static str) -> Self {
        let lease = Lease::take(cluster);
        let mut agent = Self::connect(lease.project().clone(), cluster);
        agent._lease = Some(lease);
        agent
    }

    fn start(sandbox: &Sandbox, name: &str, cluster: &'static str) -> Self {
        let project = sandbox.project(name, cluster);
        project.ok(&["up"]);
        Self::connect(project, cluster)
    }

    fn connect(project: TestProject, cluster: &'static str) -> Self {
        let mut server = project.program(XIANYUN_MCP);
        server.env("XIANYUN_MCP_MAX_UNCONFIRMED_CHANGES", "off");
        Self { client: Client::stdio(server, Era::Modern), project, cluster, _lease: None }
    }

    fn configure(&self, yaml: &str) {
        self.project.configure(&format!("{}\n{yaml}", self.cluster));
    }

    /// Makes these manifests the project's one deployer, with a namespace of the same name.
    fn manifests(&self, name: &str, manifests: &str) {
        self.forget_deployers_but(name);
        self.project.write(format!("{name}.yaml"), manifests);
        self.configure(&format!("deployers: {{{name}: {{manifests: [{name}.yaml], namespace: {name}}}}}"));
    }

    /// Likewise, for a chart with one template.
    fn chart(&self, name: &str, template: &str) {
        self.forget_deployers_but(name);
        self.project
            .write(format!("{name}/Chart.yaml"), format!("apiVersion: v2\nname: {name}\nversion: 1.0.0\n"));
        self.project.write(format!("{name}/templates/all.yaml"), template);
        self.configure(&format!("deployers: {{{name}: {{helm: {{chart: {name}}}, namespace: {name}}}}}"));
    }

    /// What an earlier scene deployed would count as left over.
    fn forget_deployers_but(&self, name: &str) {
        let project = self.project.root().file_name().unwrap().to_str().unwrap();
        let ledger = self.project.sandbox.cluster_dir(project).join("deployed");
        for file in std::fs::read_dir(ledger).into_iter().flatten().map(|file| file.unwrap().path()) {
            if file.is_file() && file.file_stem().unwrap() != name {
                std::fs::remove_file(file).unwrap();
            }
        }
    }

    /// The report of a call that must succeed without a question.
    #[track_caller]
    fn ok(&mut self, tool: &str, arguments: Value) -> Value {
        report(&self.client.call(tool, arguments), 0)
    }

    /// The first failure of a call that must fail.
    #[track_caller]
    fn failure(&mut self, tool: &str, arguments: Value) -> Value {
        report(&self.client.call(tool, arguments), 1)["failures"][0].clone()
    }

    /// The whole text of a call that must fail.
    #[track_caller]
    fn error(&mut self, tool: &str, arguments: Value) -> String {
        let reply = self.client.call(tool, arguments);
        assert!(reply.is_error(), "{}", reply.text());
        reply.text().to_owned()
    }

    #[track_caller]
    fn deploy(&mut self) -> Value {
        self.ok("deploy", json!({}))
    }

    /// Makes a call that must ask a question with these words, and gives the person's answer.
    #[track_caller]
    fn answer(&mut self, tool: &str, arguments: Value, words: &[&str], accept: bool) -> Reply {
        let reply = self.client.call_answering(tool, arguments, |question: &str| {
            assert_has(question, words);
            if accept { testbed::accept() } else { testbed::decline() }
        });
        assert_eq!(reply.exit_code(), i64::from(!accept), "{}", reply.text());
        reply
    }

    /// What the real kubectl prints. The arguments hold no spaces.
    #[track_caller]
    fn kubectl(&self, arguments: &str) -> String {
        self.project.ok(&[&["kubectl"], &*arguments.split(' ').collect::<Vec<_>>()].concat())
    }

    #[track_caller]
    fn exists(&self, object: &str) -> bool {
        !self.kubectl(&format!("get --ignore-not-found -o name {object}")).is_empty()
    }

    fn health(&mut self) -> Value {
        self.ok("status", json!({}))["deployers"][0].clone()
    }
}

#[track_caller]
fn report(reply: &Reply, exit_code: i64) -> Value {
    assert_eq!(reply.exit_code(), exit_code, "{}", reply.text());
    reply.data().clone()
}

/// Asserts a failure's reason, and words that appear anywhere in it.
#[track_caller]
fn assert_failure(failure: &Value, reason: &str, words: &[&str]) {
    assert_eq!(failure["reason"], reason, "{failure:#}");
    assert_has(&failure.to_string(), words);
}

fn object(api_version: &str, kind: &str, name: &str, mut rest: Value) -> Value {
    rest["apiVersion"] = api_version.into();
    rest["kind"] = kind.into();
    rest["metadata"]["name"] = name.into();
    rest
}

/// JSON is YAML too.
fn yaml(objects: &[Value]) -> String {
    objects.iter().map(|object| format!("---\n{object:#}\n")).collect()
}

fn config_map(name: &str, value: &str) -> Value {
    object("v1", "ConfigMap", name, json!({"data": {"value": value}}))
}

fn claim(name: &str) -> Value {
    let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}});
    object("v1", "PersistentVolumeClaim", name, json!({"spec": spec}))
}

fn template(name: &str, script: &str) -> Value {
    let container = json!({"name": "app", "image": "localhost/busybox:1", "command": ["sh", "-c", script]});
    json!({
        "metadata": {"labels": {"app": name}},
        "spec": {"terminationGracePeriodSeconds": 1, "containers": [container]},
    })
}

fn deployment(name: &str, script: &str) -> Value {
    let spec = json!({"selector": {"matchLabels": {"app": name}}, "template": template(name, script)});
    object("apps/v1", "Deployment", name, json!({"spec": spec}))
}

fn job(name: &str, script: &str) -> Value {
    let mut spec = json!({"backoffLimit": 0, "template": template(name, script)});
    spec["template"]["spec"]["restartPolicy"] = "Never".into();
    object("batch/v1", "Job", name, json!({"spec": spec}))
}

fn service(name: &str) -> Value {
    let spec = json!({"selector": {"app": name}, "ports": [{"port": 80, "targetPort": 8080}]});
    object("v1", "Service", name, json!({"spec": spec}))
}

/// A script that serves a page.
fn serve(page: &str) -> String {
    format!("mkdir -p /www; echo {page} >/www/index.html; exec httpd -f -vv -p 8080 -h /www")
}

fn with_pod(mut workload: Value, field: &str, value: Value) -> Value {
    workload["spec"]["template"]["spec"][field] = value;
    workload
}

fn with_container(mut workload: Value, field: &str, value: Value) -> Value {
    workload["spec"]["template"]["spec"]["containers"][0][field] = value;
    workload
}

fn annotated(mut object: Value, key: &str, value: &str) -> Value {
    object["metadata"]["annotations"][key] = value.into();
    object
}
