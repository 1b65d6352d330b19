//! The sealed node. The whole cluster runs in network, mount, process, host name, IPC and cgroup
//! namespaces of its own, so when its first process ends, the kernel removes every pod, mount,
//! link and firewall rule. The host reaches it through relays alone.

pub mod cgroups;
mod namespaces;
mod relay;
mod seal;

use std::path::Path;
use std::process::{Child, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Signal, kill_process};
use tokio::runtime::Handle;
use tokio::signal::unix::{SignalKind, signal};

use self::relay::Relays;
pub use self::seal::seal;
use super::launch::{LaunchConfig, RunFile};
use crate::sys::spawn;

/// The supervisor's part: starts the node, relays to it, and cleans up after it.
pub async fn host(dir: &Path, config: &LaunchConfig) -> Result<()> {
    let result = run(dir, config).await;
    result.and(cgroups::remove(dir).await)
}

async fn run(dir: &Path, config: &LaunchConfig) -> Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hang_up = signal(SignalKind::hangup())?;
    let mut child_ended = signal(SignalKind::child())?;
    cgroups::create(dir)?;
    let (mut init, node_network) = start_init(dir).await?;
    let mut relays = Relays::new(node_network);

    let serve = async {
        RunFile::NodePid.write(dir, init.id())?;
        relays.follow(config).await?;
        loop {
            tokio::select! {
                _ = terminate.recv() => return Ok(()),
                _ = hang_up.recv() => {
                    let followed = relays.follow(&LaunchConfig::load(dir)?).await;
                    RunFile::PortsOpen.write(dir, followed.err().map(|e| format!("{e:#}")).unwrap_or_default())?;
                }
                _ = child_ended.recv() => if let Some(status) = init.try_wait()? {
                    bail!("the node ended ({status})");
                }
            }
        }
    };
    let result = serve.await;

    // A namespace's first process ignores SIGTERM until it has a handler, so ask until it hears.
    while init.try_wait()?.is_none() {
        let _ = kill_process(Pid::from_child(&init), Signal::TERM);
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    result
}

/// Starts the node's first process from a thread that then stays in the node's network, and
/// gives the runtime on that thread.
async fn start_init(dir: &Path) -> Result<(Child, Handle)> {
    let mut command = spawn::myself()?.into_std();
    command.args(["cluster-supervisor", "--node"]).arg(dir).stdin(Stdio::inherit());
    let runtime = super::supervisor::runtime()?;
    let handle = runtime.handle().clone();
    let (sender, receiver) = tokio::sync::oneshot::channel();
    std::thread::spawn(move || {
        let _ = sender.send(namespaces::enter_network_and_pids().and_then(|()| command.spawn()));
        runtime.block_on(std::future::pending::<()>());
    });
    Ok((receiver.await?.context("cannot start the node in its namespaces")?, handle))
}
