//! The sealed node. The whole cluster runs in network, mount, process, host name, IPC and cgroup
//! namespaces of its own, so when its first process ends, the kernel removes every pod, mount,
//! link and firewall rule. The host reaches it through relays alone.

pub mod agent;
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
use crate::cluster::machine::cgroups;
use crate::cluster::machine::needs::NodeTools;
use crate::cluster::uplink::{MAINTAIN_EVERY, Uplink};
use crate::programs;
use crate::sys::namespaces::{self, Namespaces, Network};
use crate::sys::spawn;

/// The supervisor's part: starts the node, connects it, and cleans up after it.
pub async fn host(dir: &Path, config: &LaunchConfig) -> Result<()> {
    let result = run(dir, config).await;
    result.and(cgroups::remove(dir).await)
}

/// Every way into and out of the node.
struct Links<'a> {
    tools: &'a NodeTools,
    network: Network,
    relays: Relays,
    uplink: Option<Uplink>,
}

impl Links<'_> {
    async fn follow(&mut self, config: &LaunchConfig) -> Result<()> {
        if !config.network {
            self.uplink = None;
        } else if self.uplink.is_none() {
            self.uplink =
                Some(Uplink::start(config.program(&programs::PASTA)?, &self.tools.ip, &self.network)?);
        }
        self.relays.follow(config, &self.network).await
    }
}

async fn run(dir: &Path, config: &LaunchConfig) -> Result<()> {
    let tools = config.node.as_ref().context("the cluster has no node")?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hang_up = signal(SignalKind::hangup())?;
    let mut child_ended = signal(SignalKind::child())?;
    cgroups::create(dir, tools.cgroups)?;
    let (mut init, network, node_runtime) = start_init(dir).await?;

    let serve = async {
        let mut links = Links { tools, network, relays: Relays::new(dir, node_runtime)?, uplink: None };
        RunFile::NodePid.write(dir, init.id())?;
        links.network.within(|| seal::make_network(&tools.ip))?;
        links.follow(config).await?;
        RunFile::PortsOpen.write(dir, "")?;
        loop {
            tokio::select! {
                _ = terminate.recv() => return Ok(()),
                _ = hang_up.recv() => {
                    let followed = async { links.follow(&LaunchConfig::load(dir)?).await }.await;
                    let _ = kill_process(Pid::from_child(&init), Signal::HUP);
                    let _ = RunFile::PortsOpen.write(dir, followed.err().map(|e| format!("{e:#}")).unwrap_or_default());
                }
                () = tokio::time::sleep(MAINTAIN_EVERY), if links.uplink.is_some() => {
                    // A route out that cannot be kept safe is closed.
                    if let Some(Err(error)) = links.uplink.as_mut().map(Uplink::maintain) {
                        eprintln!("the node has lost its route out: {error:#}");
                        links.uplink = None;
                        let _ = LaunchConfig::load(dir).and_then(|now| LaunchConfig { network: false, ..now }.store(dir));
                    }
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
/// gives that network and the runtime on that thread.
async fn start_init(dir: &Path) -> Result<(Child, Network, Handle)> {
    let mut command = spawn::myself()?.into_std();
    // With that variable, runc would look for its containers outside the node.
    command
        .args(["cluster-supervisor", "--node"])
        .arg(dir)
        .stdin(Stdio::inherit())
        .env_remove("XDG_RUNTIME_DIR");
    let runtime = super::processes::runtime()?;
    let handle = runtime.handle().clone();
    let (sender, receiver) = tokio::sync::oneshot::channel();
    std::thread::spawn(move || {
        let mut start = || {
            let network = Network::enter_new()?;
            namespaces::enter(Namespaces::Processes)?;
            std::io::Result::Ok((command.spawn()?, network))
        };
        let _ = sender.send(start());
        runtime.block_on(std::future::pending::<()>());
    });
    let (init, network) = receiver.await?.context("cannot start the node in its namespaces")?;
    Ok((init, network, handle))
}
