//! From a manifest edit to its verdict: xianyun, bare kubectl and Tilt, on one cluster.

use std::env;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::Options;
use crate::build::output;
use crate::client::{Client, isolated};
use crate::project::Project;
use crate::report::Target::AtMost;
use crate::report::{self, Samples};

/// Set once the benchmark runs in a network namespace of its own.
const SEALED: &str = "XIANYUN_BENCH_SEALED";
/// A CGI script sends no Content-Length, so a client learns of the page's end only from the close.
const SERVER: &str = r#"mkdir -p /www/cgi-bin; cd /www/cgi-bin
printf '#!/bin/sh\nprintf "Content-Type: text/plain\\r\\n\\r\\n%s"\n' $PAGE >index.cgi
chmod +x index.cgi; exec httpd -f -p 8080 -h /www"#;
const FEW: usize = 5;
const MANY: usize = 50;
const PATIENCE: Duration = Duration::from_secs(300);

pub fn run(options: &Options, xianyun: &Path, tilt: &Path) -> Result<()> {
    let project = Project::new(xianyun)?;
    project.configure(json!({"cluster": {"pods": "required"}}))?;
    project.up()?;
    let kubectl = project.kubectl()?;
    if env::var_os(SEALED).is_none() {
        // That has fetched the programs, which cannot be done without a network.
        drop(project);
        let mut sealed = Command::new("unshare");
        sealed.args(["--net", "sh", "-c", r#"ip link set lo up && exec "$@""#, "sh"]).env(SEALED, "1");
        return Err(sealed.arg(env::current_exe()?).args(env::args_os().skip(1)).exec())
            .context("cannot run unshare");
    }
    let mut server = project.xianyun();
    server.args(["mcp", "start", "--max-unconfirmed-changes=off"]);
    let client = Client::start(&mut server, options.protocol)?.client;
    let mut bench = Bench { project, kubectl, tilt: &tilt.canonicalize()?, client, edits: 0 };
    for namespace in ["kubectl", "tilt"] {
        output(bench.kubectl().args(["create", "namespace", namespace]))?;
    }

    let [mut ours, mut unchanged, mut bare, mut tilted, mut ours_many, mut bare_many]: [Samples; 6] =
        Default::default();
    // The first round of each size creates the app.
    for round in 0..=usize::from(options.rounds) {
        for turn in 0..3 {
            let times = match (round + turn) % 3 {
                0 => vec![(bench.with_xianyun(1)?, &mut ours), (bench.deploy_and_verify()?, &mut unchanged)],
                1 => vec![(bench.with_kubectl(1)?, &mut bare)],
                _ => vec![(bench.with_tilt()?, &mut tilted)],
            };
            times.into_iter().filter(|_| round > 0).for_each(|(time, samples)| samples.push_ms(time));
        }
    }
    let row = |(name, samples): (&str, &Samples)| [name.to_owned(), samples.cell(0, " ms")];
    let times = [
        ("an edit, xianyun", &ours),
        ("an edit, kubectl", &bare),
        ("an edit, `tilt ci`", &tilted),
        ("no edit, xianyun", &unchanged),
    ];
    report::table(["", "measured"], times.map(row));
    report::ratios([
        ("an edit, xianyun / Tilt", ours.median() / tilted.median(), AtMost(0.9)),
        ("an edit, xianyun / kubectl", ours.median() / bare.median(), AtMost(1.15)),
        ("no edit / an edit with kubectl", unchanged.median() / bare.median(), AtMost(0.15)),
    ]);

    bench.with_xianyun(FEW)?;
    let requests_of_few = bench.shared_requests(FEW)?;
    // The node takes 110 pods, and a rollout doubles them, so the two cannot stand side by side.
    let rounds = usize::from(options.rounds.div_ceil(5));
    bench.with_xianyun(MANY)?;
    for _ in 0..rounds {
        ours_many.push_ms(bench.with_xianyun(MANY)?);
    }
    let requests_of_many = bench.shared_requests(MANY)?;
    output(bench.project.xianyun().args(["undeploy", "--yes", "web"]))?;
    bench.with_kubectl(MANY)?;
    for _ in 0..rounds {
        bare_many.push_ms(bench.with_kubectl(MANY)?);
    }

    let times = [("50 workloads, xianyun", &ours_many), ("50 workloads, kubectl", &bare_many)];
    let requests = [(FEW, requests_of_few), (MANY, requests_of_many)]
        .map(|(count, requests)| [format!("other requests for {count} workloads"), requests.to_string()]);
    report::table(["", "measured"], times.map(row).into_iter().chain(requests));
    report::ratios([
        ("50 workloads, xianyun / kubectl", ours_many.median() / bare_many.median(), AtMost(1.2)),
        ("other requests, 50 / 5 workloads", requests_of_many as f64 / requests_of_few as f64, AtMost(1.0)),
    ]);
    Ok(())
}

struct Bench<'a> {
    project: Project,
    kubectl: Command,
    tilt: &'a Path,
    client: Client,
    edits: usize,
}

impl Bench<'_> {
    /// A program with the cluster's kubeconfig, and nothing else of the user's.
    fn command(&self, program: &Path) -> Command {
        let mut command = isolated(program, self.project.path());
        command.envs(self.kubectl.get_envs().filter_map(|(name, value)| Some((name, value?))));
        command
    }

    fn kubectl(&self) -> Command {
        self.command(Path::new(self.kubectl.get_program()))
    }

    /// Once the cluster is at rest, writes `NAMESPACE.yaml` with a new page, and gives that page.
    fn edit(&mut self, namespace: &str, workloads: usize) -> Result<String> {
        let start = Instant::now();
        while output(self.kubectl().args(["get", "pods", "--all-namespaces"]))?.contains("Terminating") {
            ensure!(start.elapsed() < PATIENCE, "old pods do not go");
            std::thread::sleep(Duration::from_millis(200));
        }
        self.edits += 1;
        let page = format!("page-{}-end", self.edits);
        let spec = json!({"selector": {"app": "web-0"}, "ports": [{"port": 80, "targetPort": 8080}]});
        let metadata = json!({"name": "web", "namespace": namespace});
        let service = json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec});
        let objects = (0..workloads).map(|index| deployment(namespace, &format!("web-{index}"), &page));
        let text: String = objects.chain([service]).map(|object| format!("---\n{object:#}\n")).collect();
        self.project.write(&format!("{namespace}.yaml"), text)?;
        Ok(page)
    }

    fn edit_for_xianyun(&mut self, workloads: usize) -> Result<()> {
        let page = self.edit("ours", workloads)?;
        self.project.configure(json!({
            "cluster": {"pods": "required"},
            "deployers": {"web": {"manifests": ["ours.yaml"], "namespace": "ours", "timeout": "5m"}},
            "checks": {"home": {"http": {"service": "web", "contains": page}, "namespace": "ours"}},
        }))
    }

    fn with_xianyun(&mut self, workloads: usize) -> Result<Duration> {
        self.edit_for_xianyun(workloads)?;
        self.deploy_and_verify()
    }

    fn deploy_and_verify(&mut self) -> Result<Duration> {
        let (time, result) = self.client.call("deploy", json!({"verify": true}))?;
        ensure!(result["structuredContent"]["data"]["verify"]["passed"] == true, "`deploy` gave {result}");
        Ok(time)
    }

    /// How many requests an edit's deploy and verdict make, apart from those for one of its objects.
    fn shared_requests(&mut self, workloads: usize) -> Result<usize> {
        self.edit_for_xianyun(workloads)?;
        let ended = self.project.xianyun().args(["deploy", "--verify", "--verbose"]).output()?;
        let log = String::from_utf8(ended.stderr)?;
        ensure!(ended.status.success(), "`deploy` failed:\n{log}");
        let count = log
            .lines()
            .filter(|line| line.contains("requesting") && !line.contains("/deployments/web-"))
            .count();
        ensure!(count > 0, "`--verbose` shows no request:\n{log}");
        Ok(count)
    }

    fn with_kubectl(&mut self, workloads: usize) -> Result<Duration> {
        let page = self.edit("kubectl", workloads)?;
        let start = Instant::now();
        output(self.kubectl().args(["apply", "--filename=kubectl.yaml"]))?;
        output(self.kubectl().args(["rollout", "status", "deployment", "--namespace=kubectl"]))?;
        let mut request = self.kubectl();
        request.args(["get", "--raw", &page_path("kubectl")]);
        while !output(&mut request).is_ok_and(|body| body.contains(&page)) {
            ensure!(start.elapsed() < PATIENCE, "the new page does not come");
        }
        Ok(start.elapsed())
    }

    fn with_tilt(&mut self) -> Result<Duration> {
        let page = self.edit("tilt", 1)?;
        let kubectl = Path::new(self.kubectl.get_program()).display();
        let check = format!("until '{kubectl}' get --raw {} | grep {page}; do :; done", page_path("tilt"));
        let tiltfile = format!(
            "analytics_settings(False)
version_settings(check_updates=False)
allow_k8s_contexts(k8s_context())
k8s_yaml('tilt.yaml')
local_resource('home', {check:?}, resource_deps=['web-0'])
"
        );
        self.project.write("Tiltfile", tiltfile)?;
        let mut tilt = self.command(self.tilt);
        tilt.args(["ci", "--port=0", "--timeout=5m"])
            .env("PATH", "/usr/bin:/bin")
            .env("TILT_DISABLE_ANALYTICS", "1");
        let start = Instant::now();
        let printed = output(&mut tilt)?;
        ensure!(printed.contains("SUCCESS"), "`tilt ci` printed {printed}");
        Ok(start.elapsed())
    }
}

fn page_path(namespace: &str) -> String {
    format!("/api/v1/namespaces/{namespace}/services/web:80/proxy/")
}

fn deployment(namespace: &str, name: &str, page: &str) -> Value {
    let container = json!({
        "name": "web",
        "image": "localhost/busybox:1",
        "command": ["sh", "-c", SERVER],
        "env": [{"name": "PAGE", "value": page}],
        "readinessProbe": {"httpGet": {"port": 8080}, "periodSeconds": 1},
    });
    let labels = json!({"app": name});
    json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name, "namespace": namespace},
        "spec": {
            "selector": {"matchLabels": labels},
            "template": {
                "metadata": {"labels": labels},
                "spec": {"terminationGracePeriodSeconds": 1, "containers": [container]},
            },
        },
    })
}
