//! Whether a native cluster's processes live, and ending them.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use tokio::runtime::{Builder, Runtime};

use super::launch::RunFile;
use super::strays;
use crate::cluster::host_paths::NODE_STATE;
use crate::sys::descendants::Descendants;
use crate::sys::files;

pub const POLL: Duration = Duration::from_millis(50);
pub const STOP_TIMEOUT: Duration = Duration::from_secs(60);

/// What each of xianyun's own processes in a cluster runs on.
pub fn runtime() -> std::io::Result<Runtime> {
    Builder::new_current_thread().enable_all().build()
}

/// Whether any process of the cluster lives.
pub fn has_processes(dir: &Path) -> bool {
    files::is_locked(&RunFile::ProcessesLock.path(dir))
}

/// Whether the supervisor lives. It takes its lock before it writes its process id.
pub fn is_supervised(dir: &Path) -> bool {
    has_processes(dir)
        && (supervisor_pid(dir).is_none() || files::is_locked(&RunFile::SupervisorLock.path(dir)))
}

/// Why the cluster last stopped by itself, if it did.
pub fn failure(dir: &Path) -> Option<String> {
    // The node has another name for the cluster's folder.
    let [inside, outside] = [Path::new(NODE_STATE), dir].map(|dir| format!(" {}/log/", dir.display()));
    RunFile::Failure.read(dir).map(|text| text.replace(&inside, &outside))
}

pub fn supervisor_pid(dir: &Path) -> Option<Pid> {
    Pid::from_raw(RunFile::SupervisorPid.read(dir)?.parse().ok()?)
}

/// Ends every process of the cluster, also those that a killed supervisor left.
pub async fn stop(dir: &Path) -> Result<()> {
    let started = Instant::now();
    let is_traceable = has_processes(dir) && supervisor_pid(dir).is_some();
    while !is_traceable
        && strays::kill_holders(&RunFile::ProcessesLock.path(dir))
        && started.elapsed() < STOP_TIMEOUT
    {
        tokio::time::sleep(POLL).await;
    }
    while has_processes(dir) {
        // The id is safe to use: it cannot be given out again while its group has a member.
        if let Some(pid) = supervisor_pid(dir) {
            let _ = if is_supervised(dir) && started.elapsed() < STOP_TIMEOUT {
                kill_process(pid, Signal::TERM)
            } else {
                kill_process_group(pid, Signal::KILL)
            };
        }
        ensure!(started.elapsed() < 2 * STOP_TIMEOUT, "the cluster's processes do not end, even when killed");
        tokio::time::sleep(POLL).await;
    }
    stop_mirror(dir).await?;
    #[cfg(target_os = "linux")]
    crate::cluster::machine::cgroups::remove(dir).await?;
    Ok(())
}

/// Ends the process that pulls images for the node. It has nothing to save.
pub async fn stop_mirror(dir: &Path) -> Result<()> {
    let deadline = Instant::now() + STOP_TIMEOUT;
    while files::is_locked(&RunFile::MirrorLock.path(dir)) {
        if let Some(pid) = RunFile::MirrorPid.read(dir).and_then(|pid| Pid::from_raw(pid.parse().ok()?)) {
            let _ = kill_process(pid, Signal::KILL);
        }
        ensure!(Instant::now() < deadline, "the image mirror does not end, even when killed");
        tokio::time::sleep(POLL / 5).await;
    }
    files::remove(&RunFile::MirrorPid.path(dir))
}

/// The supervisor's descendants, which are the components and the pods, while it runs.
pub fn of(dir: &Path) -> Option<Descendants> {
    supervisor_pid(dir).filter(|_| is_supervised(dir)).map(|pid| Descendants::of(pid.as_raw_nonzero().get()))
}
