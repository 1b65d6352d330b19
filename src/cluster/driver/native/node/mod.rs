//! The sealed node. The whole cluster runs in user, network, mount, process, host name, IPC and cgroup
//! namespaces of its own, so when its first process ends, the kernel removes every pod, mount,
//! link and firewall rule. It has a root folder of its own, and the host reaches it through relays alone.

pub mod agent;
pub mod guard;
mod layers;
mod network;
mod relay;
mod root;
mod seal;
mod shares;

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use rustix::mount::{MountPropagationFlags, mount_change};
use rustix::process::Signal;
use tokio::runtime::Handle;
use tokio::signal::unix::{SignalKind, signal};

use self::guard::Guard;
use self::layers::Layers;
use self::network::Gateway;
use self::relay::Relays;
use self::root::Root;
use self::shares::Shares;
use super::launch::{LaunchConfig, RunFile};
use crate::cluster::machine::needs::NodeTools;
use crate::cluster::machine::{cgroups, node_owners};
use crate::cluster::uplink::MAINTAIN_EVERY;
use crate::programs;
use crate::sys::files;
use crate::sys::namespaces::{self, Namespaces, Network};

/// Gives the supervisor, which must have only one thread, the right to mount, and mounts of its own.
pub fn prepare(tools: &NodeTools) -> Result<()> {
    if let Some(ids) = &tools.ids {
        ids.enter()?;
    }
    namespaces::enter(Namespaces::MountsAndNames)?;
    // The node's root may be another user, who must read what is made for it.
    rustix::process::umask(0o022.into());
    Ok(mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?)
}

/// The supervisor's part: starts the node, connects it, and cleans up after it.
pub async fn host(dir: &Path, config: &LaunchConfig) -> Result<()> {
    let result = run(dir, config).await;
    result.and(cgroups::remove(dir).await)
}

/// Every way into and out of the node.
struct Links<'a> {
    dir: &'a Path,
    tools: &'a NodeTools,
    /// A process in its network.
    member: u32,
    network: Network,
    relays: Relays,
    gateway: Option<Gateway>,
    root: Root,
    shares: Shares,
}

impl Links<'_> {
    /// What closes comes first, so that no failure keeps it open.
    async fn follow(&mut self, config: &LaunchConfig) -> Result<()> {
        self.gateway.take_if(|_| !config.network);
        let relayed = self.relays.follow(config, &self.network).await;
        self.shares.follow(self.dir, &self.root)?;
        self.root.follow(config)?;
        if config.network && self.gateway.is_none() {
            let pasta = config.program(&programs::PASTA)?;
            self.gateway = Some(Gateway::open(pasta, &self.tools.ip, &self.network, self.member)?);
        }
        relayed
    }

    fn maintain(&mut self) {
        // A route out that cannot be kept safe is closed.
        if let Some(Err(error)) = self.gateway.as_mut().map(|gateway| gateway.uplink.maintain()) {
            eprintln!("the node has lost its route out: {error:#}");
            self.gateway = None;
            let closed = LaunchConfig::load(self.dir).map(|now| LaunchConfig { network: false, ..now });
            let _ = closed.and_then(|config| config.store(self.dir));
        }
        if let Err(error) = self.shares.maintain(&self.root) {
            eprintln!("{error:#}");
        }
    }
}

async fn run(dir: &Path, config: &LaunchConfig) -> Result<()> {
    let tools = config.node.as_ref().context("the cluster has no node")?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hang_up = signal(SignalKind::hangup())?;
    let mut layers_changed = signal(SignalKind::user_defined1())?;
    let mut child_ended = signal(SignalKind::child())?;
    let owner = node_owners::root_of_node()?;
    node_owners::shift(dir, owner)?;
    cgroups::create(dir, tools.cgroups, owner)?;
    let root = Root::build(dir, config, owner).context("cannot make the node's root")?;
    let mut layers = Layers::new(dir);
    layers.follow(&root).context("cannot give the node its layers")?;
    let mut guard = Guard::start(dir)?;
    let last_words = || files::tail(&RunFile::SupervisorLog.path(dir), 5);

    let serve = async {
        let member = guard.process.id();
        let (ids, network) = guard.map_ids(owner).with_context(last_words)?;
        network::make(&network, &tools.ip)?;
        let relays = Relays::new(dir, runtime_in(&network)?)?;
        let shares = Shares::new((owner != 0).then_some(ids), config.private.clone());
        let mut links = Links { dir, tools, member, network, relays, gateway: None, root, shares };
        links.follow(config).await?;
        RunFile::NodePid.write(dir, member)?;
        guard.release()?;
        loop {
            let needs_care = links.gateway.is_some() || !links.shares.is_empty();
            tokio::select! {
                _ = terminate.recv() => return Ok(()),
                _ = hang_up.recv() => {
                    let followed = async { links.follow(&LaunchConfig::load(dir)?).await }.await;
                    guard.signal(Signal::HUP);
                    let _ = RunFile::PortsOpen.write(dir, followed.err().map(|e| format!("{e:#}")).unwrap_or_default());
                }
                _ = layers_changed.recv() => if let Err(error) = layers.follow(&links.root) {
                    eprintln!("cannot give the node its layers: {error:#}");
                },
                () = tokio::time::sleep(MAINTAIN_EVERY), if needs_care => links.maintain(),
                _ = child_ended.recv() => if guard.process.try_wait()?.is_some() {
                    bail!("the node ended. {}", last_words());
                }
            }
        }
    };
    let result = serve.await;

    // A namespace's first process ignores SIGTERM until it has a handler, so ask until it hears.
    let is_released = RunFile::NodePid.path(dir).exists();
    while guard.process.try_wait()?.is_none() {
        guard.signal(if is_released { Signal::TERM } else { Signal::KILL });
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    result
}

/// A runtime on a thread that stays in a network.
fn runtime_in(network: &Network) -> Result<Handle> {
    let runtime = super::processes::runtime()?;
    let handle = runtime.handle().clone();
    network.within(|| Ok(std::thread::spawn(move || runtime.block_on(std::future::pending::<()>()))))?;
    Ok(handle)
}
