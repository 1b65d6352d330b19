//! What checkpoints cost, on examples/notes with 1 GB in its Postgres.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::Options;
use crate::build::output;
use crate::builds::Bench;
use crate::report::Target::AtMost;
use crate::report::{self, Samples};

/// pgbench's scale for tables and indexes of 1 GB.
const SCALE: u32 = 67;

pub fn run(options: &Options, xianyun: &Path, test_images: &Path) -> Result<()> {
    let bench = Bench::start(xianyun, test_images)?;
    load(&bench)?;
    let first = Save::of(bench.xianyun().args(["checkpoint", "save", "seed"]))?;

    let [mut with, mut without, mut pause, mut added, mut busy_pause]: [Samples; 5] = Default::default();
    for round in 0..options.rounds {
        for is_saved in [round % 2 == 0, round % 2 != 0] {
            in_db(&bench, "pgbench --no-vacuum --transactions=20")?;
            let source = bench.project.path().join("api/app.py");
            fs::write(&source, format!("{}# {round} {is_saved}\n", fs::read_to_string(&source)?))?;
            // A verdict comes on a whole second, so the edits begin at evenly spread parts of one.
            let phase = Duration::from_secs(1) * round.into() / options.rounds.into();
            let now = Duration::from_nanos(SystemTime::UNIX_EPOCH.elapsed()?.subsec_nanos().into());
            std::thread::sleep(Duration::from_secs(1) - now + phase);
            let mut deploy = bench.xianyun();
            deploy.args(["deploy", "--verify", "--yes"]);
            if is_saved {
                let save = Save::of(&mut deploy)?;
                with.push_ms(save.time);
                pause.push(save.pause_ms.context("`deploy` saved no checkpoint")?);
                let all: Value =
                    output(bench.xianyun().args(["checkpoint", "list", "--output=json"]))?.parse()?;
                added.push(all["checkpoints"][0]["bytes"].as_f64().context("it has no size")? / 1e6);
            } else {
                without.push_ms(without_checkpoint(&bench, &mut deploy)?);
            }
        }
    }
    in_db(&bench, "pgbench --no-vacuum --client=2 --time=600 >/dev/null 2>&1 & sleep 2")?;
    for round in 0..3 {
        let save = Save::of(bench.xianyun().args(["checkpoint", "save", &format!("busy-{round}")]))?;
        busy_pause.push(save.pause_ms.context("nothing was paused")?);
    }
    in_db(&bench, "killall pgbench")?;

    let restore = Save::of(bench.xianyun().args(["checkpoint", "restore", "seed"]))?.time;
    let rows = in_db(&bench, "psql --tuples-only --command 'SELECT count(*) FROM pgbench_accounts'")?;
    ensure!(rows.trim().parse() == Ok(SCALE * 100_000), "the restored table has {rows} rows");
    let start = Instant::now();
    for command in [&["destroy", "--yes"][..], &["up", "--yes"], &["deploy"]] {
        output(bench.xianyun().args(command))?;
    }
    load(&bench)?;
    let afresh = start.elapsed();

    let seconds = |time: Duration| format!("{:.1} s", time.as_secs_f64());
    let rows = [
        ("the first checkpoint", seconds(first.time)),
        ("a source edit to its verdict, mean", format!("{:.0} ms", with.mean())),
        ("the same with no checkpoint", format!("{:.0} ms", without.mean())),
        ("the pause, after 20 transactions", pause.cell(0, " ms")),
        ("what that checkpoint adds", added.cell(2, " MB")),
        ("the pause, while pgbench runs flat out", busy_pause.cell(0, " ms")),
        ("`checkpoint restore`", seconds(restore)),
        ("`destroy`, `up`, `deploy` and loading", seconds(afresh)),
    ];
    report::table(["", "measured"], rows.map(|(name, cell)| [name.to_owned(), cell]));
    report::ratios([
        ("an edit / the same with no checkpoint", with.mean() / without.mean(), AtMost(1.05)),
        ("the pause after 20 transactions, in ms", pause.median(), AtMost(200.0)),
        ("the pause while pgbench runs, in ms", busy_pause.median(), AtMost(200.0)),
        ("what 20 transactions add, in MB", added.median(), AtMost(10.0)),
        ("a restore / starting afresh", restore.as_secs_f64() / afresh.as_secs_f64(), AtMost(0.5)),
    ]);
    Ok(())
}

/// The peak memory of saving and restoring 10 GB in which no two blocks are alike.
pub fn memory(xianyun: &Path) -> Result<()> {
    const FILES: u64 = 1000;
    const FILE_BYTES: usize = 10_000_000;
    let project = crate::project::Project::new(xianyun)?;
    project.configure(serde_json::json!({"cluster": {"pods": "required"}}))?;
    project.up()?;
    let volume = project.path().join("home/clusters/bench/node/var-lib/volumes/large");
    fs::create_dir_all(&volume)?;
    let mut data = vec![b'x'; FILE_BYTES];
    for file in 0..FILES {
        for (page, bytes) in data.chunks_mut(4096).enumerate() {
            bytes[..16].copy_from_slice(format!("{file:8}{page:8}").as_bytes());
        }
        fs::write(volume.join(file.to_string()), &data)?;
    }
    let mut peaks = Vec::new();
    for command in ["save first", "save second", "restore first"] {
        let start = Instant::now();
        let peak = peak_mib(project.xianyun().arg("checkpoint").args(command.split(' ')))?;
        eprintln!("`checkpoint {command}` took {:.1?}", start.elapsed());
        peaks.push((format!("`checkpoint {command}` with its worker, in MiB"), peak));
    }
    report::ratios(peaks.iter().map(|(name, peak)| (name.as_str(), *peak, AtMost(100.0))));
    Ok(())
}

/// The sum of a command's own peak and that of its largest worker.
fn peak_mib(command: &mut Command) -> Result<f64> {
    let peak = |pid: &str| {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
        let kib = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
        kib.split_whitespace().next()?.parse::<f64>().ok()
    };
    let mut child = command.stdout(std::process::Stdio::null()).spawn()?;
    let (pid, mut own, mut worker) = (child.id().to_string(), 0.0_f64, 0.0_f64);
    loop {
        if let Some(status) = child.try_wait()? {
            ensure!(status.success() && worker > 0.0, "{command:?} failed, or had no worker");
            return Ok((own + worker) / 1024.0);
        }
        own = own.max(peak(&pid).unwrap_or(0.0));
        for other in fs::read_dir("/proc")?.flatten().map(|entry| entry.file_name().display().to_string()) {
            let has = |file, text: &str| {
                fs::read_to_string(format!("/proc/{other}/{file}")).is_ok_and(|it| it.contains(text))
            };
            if has("cmdline", "checkpoint-worker") && has("status", &format!("PPid:\t{pid}\n")) {
                worker = worker.max(peak(&other).unwrap_or(0.0));
            }
        }
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// A command that has saved a checkpoint.
struct Save {
    time: Duration,
    pause_ms: Option<f64>,
}

impl Save {
    fn of(command: &mut Command) -> Result<Self> {
        let start = Instant::now();
        let ended = command.arg("--verbose").output()?;
        let (time, log) = (start.elapsed(), String::from_utf8_lossy(&ended.stderr));
        ensure!(ended.status.success(), "{command:?}: {}{log}", String::from_utf8_lossy(&ended.stdout));
        let pause = log.split_once("paused the cluster for ").and_then(|(_, rest)| rest.split(' ').next());
        Ok(Self { time, pause_ms: pause.map(str::parse).transpose()? })
    }
}

/// No setting turns checkpoints off. But with a file in the store's place a save fails at once, and
/// `--yes` goes on without it.
fn without_checkpoint(bench: &Bench, deploy: &mut Command) -> Result<Duration> {
    let store = bench.project.path().join("home/clusters/notes/checkpoints");
    let aside = store.with_extension("aside");
    fs::rename(&store, &aside)?;
    fs::write(&store, "")?;
    let save = Save::of(deploy)?;
    ensure!(save.pause_ms.is_none(), "a checkpoint was saved");
    fs::remove_file(&store)?;
    fs::rename(aside, store)?;
    Ok(save.time)
}

fn load(bench: &Bench) -> Result<()> {
    // Without the checkpoint, Postgres would go on writing the load out for minutes.
    in_db(bench, &format!("pgbench --initialize --quiet --scale={SCALE}; psql --command CHECKPOINT"))
        .map(drop)
}

fn in_db(bench: &Bench, script: &str) -> Result<String> {
    let script = format!("export PGUSER=postgres PGHOST=127.0.0.1 PGPASSWORD=$POSTGRES_PASSWORD; {script}");
    output(bench.xianyun().args([
        "kubectl",
        "exec",
        "--namespace=notes",
        "deploy/db",
        "--",
        "sh",
        "-ec",
        &script,
    ]))
}
