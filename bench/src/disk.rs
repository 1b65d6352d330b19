//! Whether the state folder stops growing as the source is edited again and again.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::json;

use crate::build::output;
use crate::project::Project;
use crate::report;
use crate::report::Target::AtMost;

const EDITS: [usize; 2] = [30, 100];
const LAYER_BYTES: u64 = 5_000_000;

pub fn run(xianyun: &Path) -> Result<()> {
    let project = Project::new(xianyun)?;
    project.configure(json!({
        "builds": {"web": {"image": "bench/web", "context": "web"}},
        "deployers": {"app": {"manifests": ["app.yaml"]}},
    }))?;
    let labels = json!({"app": "web"});
    let pod = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "web", "image": "bench/web"}]}});
    let spec = json!({"replicas": 0, "selector": {"matchLabels": labels}, "template": pod});
    project.write(
        "app.yaml",
        json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": spec}),
    )?;
    fs::create_dir(project.path().join("web"))?;
    project.write("web/Dockerfile", "FROM localhost/busybox:1\nCOPY bundle /\n")?;
    project.up()?;

    let (state, mut sizes) = (project.path().join("home"), Vec::new());
    for edit in 1..=EDITS[1] {
        let mut bundle = File::create(project.path().join("web/bundle"))?;
        io::copy(&mut File::open("/dev/urandom")?.take(LAYER_BYTES), &mut bundle)?;
        output(project.xianyun().arg("deploy"))?;
        if EDITS.contains(&edit) {
            sizes.push([megabytes(&state)?, megabytes(&state.join("clusters/bench/node"))?]);
        }
    }
    let rows = EDITS.iter().zip(&sizes);
    let rows =
        rows.map(|(edits, [all, node])| [edits.to_string(), format!("{all:.0} MB"), format!("{node:.0} MB")]);
    report::table(["edits", "state folder", "of which the node"], rows);
    report::ratios([("100 edits / 30 edits", sizes[1][0] / sizes[0][0], AtMost(1.2))]);
    Ok(())
}

fn megabytes(folder: &Path) -> Result<f64> {
    // A file may go while it counts, which makes it fail after all has been counted.
    let printed = String::from_utf8(Command::new("du").arg("-sk").arg(folder).output()?.stdout)?;
    let kibibytes: f64 = printed.split_whitespace().next().context("du printed nothing")?.parse()?;
    Ok(kibibytes * 1024.0 / 1e6)
}
