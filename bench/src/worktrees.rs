//! What a further git worktree costs on examples/notes: the time to its first pass, and its idle cluster.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result};
use serde_json::Value;

use crate::build::output;
use crate::builds;
use crate::report::{self, Target::AtMost};

const SETTLING: Duration = Duration::from_secs(10);
const WATCHED: Duration = Duration::from_secs(15);
const MB: f64 = 1e6;

pub fn run(xianyun: &Path, test_images: &Path) -> Result<()> {
    let bench = Bench::new(xianyun, test_images)?;
    let start = Instant::now();
    bench.reach_a_pass("main")?;
    let main = start.elapsed().as_secs_f64();
    output(bench.xianyun("main").args(["checkpoint", "save", "seed"]))?;

    let (before, start) = (disk_of(bench.path())?, Instant::now());
    bench.git(&["worktree", "add", "--quiet", "../feature"])?;
    bench.reach_a_pass("feature")?;
    let worktree = start.elapsed().as_secs_f64();
    let volumes = disk_of(&bench.folder_of("notes-feature").join("node/var-lib/volumes"))?;
    let disk = disk_of(bench.path())? - before - volumes;
    let loaded = bench.idle("notes-feature")?;

    // The same cluster without the application's own processes.
    output(bench.xianyun("feature").args(["undeploy", "--yes", "app", "migrate", "db"]))?;
    let empty = bench.idle("notes-feature")?;

    report::table(
        ["", "measured"],
        [
            ("main checkout: first `up` and pass", format!("{main:.1} s")),
            ("worktree: from `git worktree add` to its pass", format!("{worktree:.1} s")),
            ("its idle cluster, with the application", loaded.to_string()),
            ("its idle cluster, with nothing deployed", empty.to_string()),
            ("disk that it adds, beyond its volumes", format!("{:.0} MB", disk / MB)),
        ]
        .map(|(what, figure)| [what.to_owned(), figure]),
    );
    report::ratios([
        ("first pass in a worktree / in the main checkout", worktree / main, AtMost(0.5)),
        ("private memory of an idle cluster, in MB", empty.memory / MB, AtMost(450.0)),
        ("processor of an idle cluster, in % of a core", empty.percent, AtMost(3.0)),
        ("disk beyond its volumes, in MB", disk / MB, AtMost(100.0)),
    ]);
    Ok(())
}

struct Idle {
    memory: f64,
    percent: f64,
}

impl std::fmt::Display for Idle {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:.0} MB, {:.1}% of a core", self.memory / MB, self.percent)
    }
}

struct Bench(builds::Bench);

impl Bench {
    /// A repository with no cluster and no cached layer. xianyun's programs have been fetched.
    fn new(xianyun: &Path, test_images: &Path) -> Result<Self> {
        let bench = Self(builds::Bench::start(xianyun, test_images)?);
        output(bench.0.xianyun().args(["destroy", "--yes"]))?;
        fs::remove_dir_all(bench.path().join("cache/images"))?;
        let example = Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples/notes");
        output(Command::new("cp").arg("-r").arg(example).arg(bench.path().join("main")))?;
        fs::copy(bench.path().join("xianyun.yaml"), bench.path().join("main/xianyun.yaml"))?;
        bench.git(&["init", "--quiet"])?;
        bench.git(&["add", "--all"])?;
        bench.git(&["-c", "user.name=bench", "-c", "user.email=bench@localhost", "commit", "-qm", "all"])?;
        Ok(bench)
    }

    fn path(&self) -> &Path {
        self.0.project.path()
    }

    fn git(&self, arguments: &[&str]) -> Result<()> {
        output(Command::new("git").args(arguments).current_dir(self.path().join("main"))).map(drop)
    }

    fn xianyun(&self, checkout: &str) -> Command {
        let mut command = self.0.xianyun();
        command.env_remove("XIANYUN_CONFIG").current_dir(self.path().join(checkout));
        command
    }

    fn reach_a_pass(&self, checkout: &str) -> Result<()> {
        output(self.xianyun(checkout).args(["up", "--yes"]))?;
        output(self.xianyun(checkout).args(["deploy", "--verify"])).map(drop)
    }

    fn folder_of(&self, cluster: &str) -> PathBuf {
        self.path().join("home/clusters").join(cluster)
    }

    fn idle(&self, cluster: &str) -> Result<Idle> {
        let supervisor = fs::read_to_string(self.folder_of(cluster).join("run/supervisor.pid"))?;
        thread::sleep(SETTLING);
        let before = processor_seconds(&supervisor)?;
        thread::sleep(WATCHED);
        let percent = 100.0 * (processor_seconds(&supervisor)? - before) / WATCHED.as_secs_f64();
        let listed: Value = output(self.xianyun("main").args(["clusters", "--output=json"]))?.parse()?;
        let own = listed["clusters"].as_array().into_iter().flatten().find(|each| each["name"] == cluster);
        Ok(Idle { memory: own.and_then(|own| own["memory"].as_f64()).context("it does not run")?, percent })
    }
}

impl Drop for Bench {
    fn drop(&mut self) {
        for cluster in ["notes-feature", "notes"] {
            let _ = self.xianyun("main").args(["destroy", "--yes", "--cluster", cluster]).output();
        }
    }
}

/// The user and system time of a process, of its descendants, and of those of them that have ended.
fn processor_seconds(pid: &str) -> Result<f64> {
    let Ok(stat) = fs::read_to_string(format!("/proc/{pid}/stat")) else { return Ok(0.0) };
    let fields = stat.rsplit(')').next().unwrap_or_default().split_whitespace();
    let mut seconds = fields.skip(11).take(4).map(str::parse::<f64>).sum::<Result<f64, _>>()? / 100.0;
    for thread in fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten() {
        for child in fs::read_to_string(thread.path().join("children")).unwrap_or_default().split_whitespace()
        {
            seconds += processor_seconds(child)?;
        }
    }
    Ok(seconds)
}

/// In bytes. A file with several links counts once.
fn disk_of(folder: &Path) -> Result<f64> {
    // It fails on a file that has just gone, and still gives the sum.
    let du = Command::new("du").args(["-s", "-B1"]).arg(folder).output()?.stdout;
    Ok(String::from_utf8(du)?.split_whitespace().next().context("du gave no size")?.parse()?)
}
