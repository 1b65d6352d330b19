//! xianyun's `status` over MCP, against kubectl on the same cluster.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::Options;
use crate::build::output;
use crate::client::{Client, isolated};
use crate::report::Target::AtMost;
use crate::report::{self, Samples};

const DEPLOYERS: [&str; 3] = ["db", "api", "web"];
const CALLS_IN_A_ROUND: usize = 3;

pub fn run(options: &Options, xianyun: &Path) -> Result<()> {
    let project = Project::new(xianyun)?;
    eprintln!("Starting a cluster in {}", project.folder.path().display());
    output(project.xianyun().arg("up"))?;
    output(project.xianyun().arg("deploy"))?;

    let mut kubectl = project.kubectl()?;
    kubectl.args(["get", "deploy,pods", "-A", "-o", "json"]);
    let mut started = Client::start(project.xianyun().args(["mcp", "start"]), options.protocol)?;
    // The first run fills kubectl's discovery cache, and the first call opens the server's connection.
    output(&mut kubectl)?;
    let (first_call, _) = started.client.call("status", json!({}))?;

    let (mut ours, mut theirs) = (Samples::default(), Samples::default());
    for _ in 0..options.rounds {
        for _ in 0..CALLS_IN_A_ROUND {
            let (time, result) = started.client.call("status", json!({}))?;
            let report = &result["structuredContent"]["data"];
            let deployers = report["deployers"].as_array().map_or(0, Vec::len);
            ensure!(report["state"] == "running" && deployers == DEPLOYERS.len(), "`status` gave {report}");
            ours.push_ms(time);
        }
        for _ in 0..CALLS_IN_A_ROUND {
            let start = Instant::now();
            let printed = output(&mut kubectl)?;
            theirs.push_ms(start.elapsed());
            let objects = printed.parse::<Value>()?["items"].as_array().map_or(0, Vec::len);
            ensure!(objects >= DEPLOYERS.len(), "kubectl gave {printed}");
        }
    }

    report::table(
        ["", "measured"],
        [
            ["`status` over MCP".into(), ours.cell(2, " ms")],
            ["its first call".into(), format!("{first_call:.2?}")],
            ["`kubectl get deploy,pods -A -o json`".into(), theirs.cell(2, " ms")],
            ["the reply to tools/list".into(), format!("{} bytes", started.list_bytes)],
        ],
    );
    report::ratios([("`status` / kubectl", ours.median() / theirs.median(), AtMost(0.25))]);
    Ok(())
}

/// A project with its own cluster state, destroyed when this is dropped.
struct Project {
    program: PathBuf,
    cache: PathBuf,
    folder: TempDir,
}

impl Project {
    fn new(xianyun: &Path) -> Result<Self> {
        let program = xianyun.canonicalize().with_context(|| xianyun.display().to_string())?;
        let folder = tempfile::tempdir()?;
        let mut config = json!({"version": 1, "name": "bench", "cluster": {"pods": "never"}});
        for name in DEPLOYERS {
            let file = format!("{name}.yaml");
            fs::write(folder.path().join(&file), deployment(name).to_string())?;
            config["deployers"][name] = json!({"manifests": [file]});
        }
        fs::write(folder.path().join("xianyun.yaml"), config.to_string())?;
        Ok(Self { program, cache: cache()?, folder })
    }

    fn xianyun(&self) -> Command {
        let folder = self.folder.path();
        let mut command = Command::new(&self.program);
        command
            .current_dir(folder)
            .env("XIANYUN_CONFIG", folder.join("xianyun.yaml"))
            .env("XIANYUN_CACHE", &self.cache)
            .env("XIANYUN_HOME", folder.join("home"))
            .env("XDG_STATE_HOME", folder.join("state"));
        command
    }

    /// The pinned kubectl itself: going through `xianyun kubectl` would add to its time.
    fn kubectl(&self) -> Result<Command> {
        output(self.xianyun().args(["kubectl", "version"]))?;
        let versions: Value = output(self.xianyun().args(["version", "--output=json"]))?.parse()?;
        let mut programs = versions["programs"].as_array().into_iter().flatten();
        let version =
            programs.find(|program| program["name"] == "kubectl").and_then(|it| it["version"].as_str());
        let package = format!("kubernetes-client-{}", version.context("xianyun pins no kubectl")?);
        let program = self.cache.join("programs").join(package).join("bin/kubectl");

        let kubeconfig = output(self.xianyun().args(["tool", "printenv", "KUBECONFIG"]))?;
        let mut kubectl = isolated(&program, self.folder.path());
        kubectl.env("KUBECONFIG", kubeconfig.trim_end());
        Ok(kubectl)
    }
}

impl Drop for Project {
    fn drop(&mut self) {
        if let Err(error) = output(self.xianyun().args(["destroy", "--yes"])) {
            self.folder.disable_cleanup(true);
            eprintln!("The cluster in {} is still there: {error}", self.folder.path().display());
        }
    }
}

/// Where xianyun usually keeps the programs that it fetches.
fn cache() -> Result<PathBuf> {
    let given = |name| env::var_os(name).filter(|path| !path.is_empty()).map(PathBuf::from);
    let caches = given("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
    let cache = given("XIANYUN_CACHE").or_else(|| Some(caches?.join("xianyun")));
    Ok(std::path::absolute(cache.context("there is no home folder; set XIANYUN_CACHE")?)?)
}

/// With no replicas it rolls out on any machine, whether or not pods can run there.
fn deployment(name: &str) -> Value {
    let labels = json!({"app": name});
    json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name},
        "spec": {
            "replicas": 0,
            "selector": {"matchLabels": labels},
            "template": {
                "metadata": {"labels": labels},
                "spec": {"containers": [{"name": name, "image": name}]},
            },
        },
    })
}
