//! What watching the pods' traffic costs the node's agent, at 1,000 connections a second.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::Options;
use crate::build::output;
use crate::project::Project;
use crate::report::Target::AtMost;
use crate::report::{self, Samples};

const PER_SECOND: u32 = 1000;
const ROUND: Duration = Duration::from_secs(5);
const PORT: u16 = 8080;

/// The two ends of the load, which run in the networks of two pods.
#[derive(clap::Subcommand)]
pub enum Load {
    Accept,
    Connect { to: Ipv4Addr },
}

struct Server(Child);

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

pub fn run(options: &Options, xianyun: &Path) -> Result<()> {
    let project = Project::new(xianyun)?;
    project.configure(json!({"cluster": {"pods": "required"}}))?;
    project.up()?;
    let kubectl = |words: &str| output(project.xianyun().arg("kubectl").args(words.split(' ')));
    // Each pod's process is found by how long it sleeps.
    let [caller, server] = [1, 2].map(|end| format!("{}{end:06}", std::process::id()));
    for (name, seconds) in [("caller", &caller), ("server", &server)] {
        kubectl(&format!("run {name} --image=localhost/busybox:1 -- sleep {seconds}"))?;
    }
    kubectl(&format!("expose pod server --port={PORT}"))?;
    kubectl("wait --for=condition=Ready --timeout=120s pods --all")?;
    let service = kubectl("get service/server --output=jsonpath={.spec.clusterIP}")?;

    let dir = project.path().canonicalize()?.join("home/clusters/bench");
    let agent = process(&format!("--agent\0{}\0", dir.display()))?;
    let _server = Server(in_pod(&server)?.arg("accept").spawn()?);
    let mut calls = in_pod(&caller)?;
    calls.args(["connect", &service]);
    // The Service's rules follow its pod's readiness.
    std::thread::sleep(Duration::from_secs(2));

    let (mut idle, mut busy, mut rate) = (Samples::default(), Samples::default(), Samples::default());
    let mut memory = Vec::new();
    for _ in 0..options.rounds {
        idle.push(
            percent_of_a_core(&agent, || {
                std::thread::sleep(ROUND / 5);
                Ok(())
            })?
            .0,
        );
        let (share, time) = percent_of_a_core(&agent, || output(&mut calls).map(drop))?;
        busy.push(share);
        rate.push(f64::from(PER_SECOND) * ROUND.div_duration_f64(time));
        memory.push(resident_memory(&agent)?);
    }
    let made = u64::from(options.rounds) * u64::from(PER_SECOND) * ROUND.as_secs();
    let traffic = traffic(&dir)?;
    ensure!(
        traffic["connections"][0]["attempts"]["total"] == made && traffic["is_incomplete"] == false,
        "{made} connections were made, and the node saw {traffic}"
    );

    report::table(
        ["the agent", "measured"],
        [
            ["connections a second".into(), rate.cell(0, "")],
            ["share of a core".into(), busy.cell(2, "%")],
            ["share of a core, idle".into(), idle.cell(2, "%")],
            ["resident memory, first round".into(), memory[0].clone()],
            ["resident memory, last round".into(), memory[memory.len() - 1].clone()],
        ],
    );
    report::ratios([("the agent's processor time / a core", busy.median() / 100.0, AtMost(0.02))]);
    Ok(())
}

pub fn load(end: &Load) -> Result<()> {
    match end {
        Load::Accept => TcpListener::bind((Ipv4Addr::UNSPECIFIED, PORT))?.incoming().for_each(drop),
        Load::Connect { to } => {
            let start = Instant::now();
            for index in 0..PER_SECOND * ROUND.as_secs() as u32 {
                let due = Duration::from_secs(index.into()) / PER_SECOND;
                std::thread::sleep(due.saturating_sub(start.elapsed()));
                // The server closes first, so that the caller does not run out of ports.
                std::io::read_to_string(TcpStream::connect((*to, PORT))?)?;
            }
        }
    }
    Ok(())
}

/// The `/proc` folder of the process whose command line ends so.
fn process(end: &str) -> Result<PathBuf> {
    let mut all = fs::read_dir("/proc")?.flatten().map(|entry| entry.path());
    all.find(|it| fs::read(it.join("cmdline")).is_ok_and(|line| line.ends_with(end.as_bytes())))
        .with_context(|| format!("no process ends in {end:?}"))
}

fn in_pod(seconds: &str) -> Result<Command> {
    let network = process(&format!("sleep\0{seconds}\0"))?.join("ns/net");
    let mut command = Command::new("nsenter");
    command.arg(format!("--net={}", network.display())).arg(std::env::current_exe()?).arg("traffic-load");
    Ok(command)
}

/// What a process uses while `work` runs, and how long that took.
fn percent_of_a_core(process: &Path, work: impl FnOnce() -> Result<()>) -> Result<(f64, Duration)> {
    let used = || -> Result<Duration> {
        let threads = fs::read_dir(process.join("task"))?.flatten();
        let times = threads.filter_map(|thread| {
            fs::read_to_string(thread.path().join("schedstat")).ok()?.split(' ').next()?.parse().ok()
        });
        Ok(times.map(Duration::from_nanos).sum())
    };
    let (before, start) = (used()?, Instant::now());
    work()?;
    let time = start.elapsed();
    let spent = used()?.checked_sub(before).filter(|it| !it.is_zero()).context("schedstat does not count")?;
    Ok((100.0 * spent.div_duration_f64(time), time))
}

fn resident_memory(process: &Path) -> Result<String> {
    let status = fs::read_to_string(process.join("status"))?;
    let field = |name| status.lines().find_map(|line| line.strip_prefix(name)).map(str::trim).context(name);
    Ok(format!("{}, of which private {}", field("VmRSS:")?, field("RssAnon:")?))
}

fn traffic(dir: &Path) -> Result<Value> {
    let run = File::open(dir.join("run/node"))?;
    let mut agent = UnixStream::connect(format!("/proc/self/fd/{}/agent.sock", run.as_raw_fd()))?;
    agent.write_all(b"\"traffic\"\n")?;
    let reply = BufReader::new(agent).lines().next().context("the agent gave no reply")??;
    Ok(reply.parse::<Value>()?["Ok"].take())
}
