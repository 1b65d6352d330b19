//! xianyun's `status` over MCP, against kubectl on the same cluster.

use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::Options;
use crate::build::output;
use crate::client::Client;
use crate::project::Project;
use crate::report::Target::AtMost;
use crate::report::{self, Samples};

const DEPLOYERS: [&str; 3] = ["db", "api", "web"];
const CALLS_IN_A_ROUND: usize = 3;

pub fn run(options: &Options, xianyun: &Path) -> Result<()> {
    let project = Project::new(xianyun)?;
    let mut config = json!({"cluster": {"pods": "never"}});
    for name in DEPLOYERS {
        let file = format!("{name}.yaml");
        project.write(&file, deployment(name))?;
        config["deployers"][name] = json!({"manifests": [file]});
    }
    project.configure(config)?;
    project.up()?;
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
