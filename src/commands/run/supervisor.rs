//! Keeping one of the `processes` running, for as long as `run` lives.
//!
//! `run` holds the other end of this process's standard input. The kernel closes it however `run`
//! ends, even by SIGKILL, and that is the sign to stop.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process_group, test_kill_process_group};
use tokio::process::Child;
use xianyun_cli_def::workloads::SupervisorArgs;

use crate::cluster::Cluster;
use crate::project::Project;
use crate::sys::spawn;

/// How long a process has between TERM and KILL.
const GRACE: Duration = Duration::from_secs(2);
const SHORTEST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const LINE_BYTES: u64 = 64 * 1024;

/// The supervisors of a project's processes. Dropping this stops them too.
pub struct Processes(Vec<Child>);

impl Processes {
    pub fn start(project: &Project, cluster: &Cluster) -> Result<Self> {
        let mut supervisors = Vec::new();
        for (name, command) in &project.config.processes {
            let mut supervisor = spawn::myself()?;
            supervisor.args(["edit-mode-process-supervisor", "--", name, command]);
            supervisor.env("KUBECONFIG", cluster.kubeconfig()?).current_dir(&project.root);
            // In a group of its own, it outlasts whatever ends `run` and its group.
            supervisor.stdin(Stdio::piped()).process_group(0).kill_on_drop(false);
            supervisors.push(supervisor.spawn().with_context(|| format!("cannot start {name}"))?);
        }
        Ok(Self(supervisors))
    }

    pub async fn stop(mut self) {
        for supervisor in &mut self.0 {
            drop(supervisor.stdin.take());
        }
        for supervisor in &mut self.0 {
            let _ = supervisor.wait().await;
        }
    }
}

pub async fn supervise(SupervisorArgs { name, command }: &SupervisorArgs) -> Result<()> {
    let mut signals = super::StopSignals::listen()?;
    let input = tokio::task::spawn_blocking(|| io::copy(&mut io::stdin(), &mut io::sink()));
    let mut stop = std::pin::pin!(async {
        tokio::select! {
            _ = input => {}
            () = signals.next() => {}
        }
    });
    let mut pause = SHORTEST_PAUSE;
    loop {
        let started = Instant::now();
        let mut child = start(name, command)?;
        let group = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)).context("it has no id")?;
        let status = tokio::select! {
            status = child.wait() => Some(status?),
            () = &mut stop => None,
        };
        end_group(group, &mut child).await;
        let Some(status) = status else { return Ok(()) };
        if started.elapsed() > LONGEST_PAUSE {
            pause = SHORTEST_PAUSE;
        }
        say(name, format!("ended ({status}); restarting in {pause:?}").as_bytes());
        tokio::select! {
            () = tokio::time::sleep(pause) => pause = (2 * pause).min(LONGEST_PAUSE),
            () = &mut stop => return Ok(()),
        }
    }
}

fn start(name: &str, command: &str) -> Result<Child> {
    let (reader, writer) = io::pipe()?;
    let mut shell = spawn::command("/bin/sh");
    // `run` has set it to the project's cluster.
    shell.envs(std::env::var_os("KUBECONFIG").map(|path| ("KUBECONFIG", path)));
    shell.args(["-c", "--", command]).stdout(writer.try_clone()?).stderr(writer).process_group(0);
    let child = shell.spawn().context("cannot start /bin/sh")?;
    let name = name.to_owned();
    std::thread::spawn(move || {
        let (mut reader, mut line) = (BufReader::new(reader), Vec::new());
        while reader.by_ref().take(LINE_BYTES).read_until(b'\n', &mut line).is_ok_and(|count| count > 0) {
            say(&name, line.trim_ascii_end());
            line.clear();
        }
    });
    Ok(child)
}

fn say(name: &str, line: &[u8]) {
    // The terminal may be gone, and the process must still be ended.
    let _ = io::stderr().write_all(&[name.as_bytes(), b" | ", line, b"\n"].concat());
}

/// Ends the process and whatever it started.
async fn end_group(group: Pid, leader: &mut Child) {
    let _ = kill_process_group(group, Signal::TERM);
    let start = Instant::now();
    // Until it is reaped, the leader counts as a member.
    while leader.try_wait().is_ok() && test_kill_process_group(group).is_ok() {
        if start.elapsed() >= GRACE {
            let _ = kill_process_group(group, Signal::KILL);
            let _ = leader.wait().await;
            return;
        }
        tokio::time::sleep(Duration::from_millis(25)).await;
    }
}
