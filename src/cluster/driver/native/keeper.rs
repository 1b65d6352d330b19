//! Starts the components in order, watches them, and stops them in the reverse order.

use std::fs;
use std::net::Ipv4Addr;
use std::path::Path;
use std::process::Stdio;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use kube::Client;
use rustix::process::{Pid, Signal, WaitOptions, kill_process, wait, waitpid};
use tokio::signal::unix::{self, SignalKind, signal};

use super::add_ons::ingress::GatewayApi;
use super::addresses::{INGRESS_PORT, NODE_IP};
use super::agent_client::has_agent;
use super::components::{
    AGENT, CONTAINERD_SOCKET, Component, Components, ETCD_SOCKET, PROXY_HEALTH_PORT, ctr, import_image,
};
use super::launch::{self, LaunchConfig, RunFile};
use super::processes::POLL;
use super::snapshots::Snapshots;
use super::{add_ons, readiness};
use crate::checkpoints::Layout;
use crate::cluster::machine::base_image;
use crate::cluster::machine::layer_store::LayerId;
use crate::cluster::machine::needs::NodeTools;
use crate::k8s::client;
use crate::programs;
use crate::sys::{files, spawn};

const STAGE_TIMEOUT: Duration = Duration::from_secs(240);
const GRACE: Duration = Duration::from_secs(7);
/// Inside the node. A restore makes it, with the images that the node lacks.
const RESTORED: &str = "/var/lib/restored";
const MAX_LOG_BYTES: u64 = 32 * 1024 * 1024;

struct Keeper<'a> {
    dir: &'a Path,
    /// In the order of their start.
    running: Mutex<Vec<(&'static str, Pid)>>,
}

/// What the components that follow the config were started for.
#[derive(Default)]
struct Followed {
    /// Whether DNS, once it runs, asks outside.
    network: Option<bool>,
    /// How much of the Gateway API the ingress controller, once it runs, serves.
    gateways: Option<GatewayApi>,
}

/// Runs the cluster until SIGTERM, or until a component ends, which stops all the others.
pub async fn keep(dir: &Path, config: &LaunchConfig) -> Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hang_up = signal(SignalKind::hangup())?;
    let keeper = Keeper { dir, running: Mutex::default() };
    let result = tokio::select! {
        _ = terminate.recv() => Ok(()),
        result = keeper.run(config, &mut hang_up) => result,
    };
    if let Err(error) = &result {
        // A failure to write this must not keep the components alive.
        let _ = RunFile::Failure.write(dir, format!("{error:#}"));
    }
    keeper.stop_all().await;
    result
}

impl Keeper<'_> {
    async fn run(&self, config: &LaunchConfig, hang_up: &mut unix::Signal) -> Result<()> {
        let client = client::from_file(&self.dir.join("kubeconfig")).await?;
        let followed = self.start_all(config, &client).await?;
        tokio::select! {
            result = self.watch(config.clone(), &client, followed, hang_up) => result,
            () = add_ons::run(&client), if config.node.is_some() => Ok(()),
        }
    }

    async fn start_all(&self, config: &LaunchConfig, client: &Client) -> Result<Followed> {
        let dir = self.dir;
        let components = Components { dir, config };
        let mut followed = Followed::default();

        RunFile::Stage.write(dir, "starting the API server")?;
        self.start(components.etcd()?)?;
        self.until("etcd", async || RunFile::folder(dir).join(ETCD_SOCKET).exists()).await?;
        self.start(components.api_server()?)?;
        if let Some(tools) = &config.node {
            self.start_containerd(&components, tools).await?;
            self.follow_restore(&components, tools).await.context("cannot finish the restore")?;
            self.load_base_images(tools).await?;
        }
        self.until("kube-apiserver", async || readiness::api_is_ready(client).await).await?;
        #[cfg(target_os = "linux")]
        if let Some((_, etcd)) = self.running().iter().find(|(name, _)| *name == programs::ETCD.name) {
            super::spare_log::release(&dir.join("etcd"), *etcd);
        }

        RunFile::Stage.write(dir, "starting the controllers")?;
        let scheduler_and_controllers = [components.controller_manager()?, components.scheduler()?];
        for component in scheduler_and_controllers {
            self.start(component)?;
        }
        let earlier_heartbeat = readiness::node_heartbeat(client).await;
        if let Some(tools) = &config.node {
            add_ons::install(client).await?;
            self.start(components.kubelet(tools)?)?;
        }
        self.until("kube-controller-manager", async || readiness::controllers_work(client).await).await?;

        if config.node.is_some() {
            RunFile::Stage.write(dir, "starting the node")?;
            // The stored node still says "ready" from before a restart.
            self.until("kubelet", async || readiness::node_heartbeat(client).await > earlier_heartbeat)
                .await?;
            self.start(components.proxy()?)?;
            self.start(components.agent()?)?;
            self.follow(config, client, &mut followed).await?;
            self.until("kubelet", async || readiness::node_takes_pods(client).await).await?;
            self.until("kube-proxy", async || {
                readiness::listens(Ipv4Addr::LOCALHOST, PROXY_HEALTH_PORT).await
            })
            .await?;
            self.until(AGENT, async || has_agent(dir)).await?;
        }
        RunFile::Ready.write(dir, "")?;
        Ok(followed)
    }

    /// Starts, restarts or stops DNS and the ingress controller, to match the config and the cluster.
    async fn follow(&self, config: &LaunchConfig, client: &Client, followed: &mut Followed) -> Result<()> {
        let components = Components { dir: self.dir, config };
        if followed.network != Some(config.network) {
            self.stop(programs::COREDNS.name).await;
            self.start(components.dns()?)?;
            self.until(programs::COREDNS.name, async || readiness::listens(NODE_IP, 53).await).await?;
            followed.network = Some(config.network);
        }
        let gateways = match config.ingress {
            Some(_) => Some(GatewayApi::of(client).await?),
            None => None,
        };
        if followed.gateways != gateways {
            self.stop(programs::TRAEFIK.name).await;
            followed.gateways = None;
            match &gateways {
                Some(gateways) => {
                    let token = add_ons::ingress::install(client, gateways).await?;
                    self.start(components.traefik(&token, gateways)?)?;
                    self.until(programs::TRAEFIK.name, async || {
                        readiness::listens(NODE_IP, INGRESS_PORT).await
                    })
                    .await?;
                }
                None => add_ons::ingress::uninstall(client).await?,
            }
            followed.gateways = gateways;
        }
        Ok(())
    }

    async fn start_containerd(&self, components: &Components<'_>, tools: &NodeTools) -> Result<()> {
        self.start(components.containerd(tools)?)?;
        self.until("containerd", async || Path::new(CONTAINERD_SOCKET).exists()).await
    }

    /// Brings containerd into line with a checkpoint that has just been restored.
    async fn follow_restore(&self, components: &Components<'_>, tools: &NodeTools) -> Result<()> {
        let restored = Path::new(RESTORED);
        if !restored.exists() {
            return Ok(());
        }
        // The kubelet would take the end of a later container for that of the pod in the checkpoint.
        let listed =
            spawn::output(ctr(tools, CONTAINERD_SOCKET).args(["containers", "list", "--quiet"])).await?;
        if !listed.is_empty() {
            let mut delete = ctr(tools, CONTAINERD_SOCKET);
            delete.args(["containers", "delete"]).args(str::from_utf8(&listed)?.split_whitespace());
            spawn::output(&mut delete).await?;
            // What it tells the kubelet is read only at its start.
            self.stop("containerd").await;
            files::remove(Path::new(CONTAINERD_SOCKET))?;
            self.start_containerd(components, tools).await?;
        }
        if let Ok(archive) = fs::File::open(restored.join(Layout::IMAGES)) {
            let stacks: Vec<Vec<LayerId>> =
                serde_json::from_slice(&fs::read(restored.join(Layout::STACKS))?)?;
            let snapshots = Snapshots { tools, socket: CONTAINERD_SOCKET };
            // A stack that lies on another unpins that one, and then keeps it.
            for layers in &stacks {
                snapshots.stack(layers).await?;
            }
            spawn::output(import_image(tools, CONTAINERD_SOCKET).stdin(archive)).await?;
            for layers in &stacks {
                snapshots.unpin(layers).await?;
            }
        }
        files::remove(restored)
    }

    async fn load_base_images(&self, tools: &NodeTools) -> Result<()> {
        let archive = base_image::build(&tools.busybox, &RunFile::folder(self.dir)).await?;
        let imported = spawn::output(import_image(tools, CONTAINERD_SOCKET).stdin(archive)).await;
        imported.map(drop).context("cannot load the pause image")
    }

    fn start(&self, Component { name, command, has_loose_timers }: Component) -> Result<()> {
        let log = launch::open_log(&launch::log_path(self.dir, name))?;
        let mut command = command.into_std();
        // Without a node, the input is the lock that shows the cluster's processes to be alive.
        command.stdin(Stdio::inherit()).stdout(log.try_clone()?).stderr(log);
        let child = if has_loose_timers { spawn::with_loose_timers(&mut command) } else { command.spawn() };
        let child = child.with_context(|| format!("cannot start {name}"))?;
        self.running().push((name, Pid::from_child(&child)));
        Ok(())
    }

    fn running(&self) -> MutexGuard<'_, Vec<(&'static str, Pid)>> {
        self.running.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn until(&self, name: &str, holds: impl AsyncFn() -> bool) -> Result<()> {
        let deadline = Instant::now() + STAGE_TIMEOUT;
        while !tokio::time::timeout(Duration::from_secs(10), holds()).await.unwrap_or(false) {
            self.reap()?;
            if Instant::now() > deadline {
                bail!(self.blame(name, &format!("was not ready in {} s", STAGE_TIMEOUT.as_secs())));
            }
            tokio::time::sleep(2 * POLL).await;
        }
        Ok(())
    }

    async fn watch(
        &self,
        mut config: LaunchConfig,
        client: &Client,
        mut followed: Followed,
        hang_up: &mut unix::Signal,
    ) -> Result<()> {
        let mut child_ended = signal(SignalKind::child())?;
        let mut minutes = tokio::time::interval(Duration::from_secs(60));
        let mut seconds = tokio::time::interval(Duration::from_secs(1));
        seconds.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            self.reap()?;
            tokio::select! {
                _ = child_ended.recv() => {}
                _ = minutes.tick() => self.empty_large_logs(),
                // A project may bring the Gateway API at any time. An error here is tried again.
                _ = seconds.tick(), if config.ingress.is_some() => {
                    if let Err(error) = self.follow(&config, client, &mut followed).await {
                        eprintln!("the ingress controller: {error:#}");
                    }
                }
                _ = hang_up.recv(), if config.node.is_some() => {
                    config = LaunchConfig::load(self.dir).unwrap_or(config);
                    let error = self.follow(&config, client, &mut followed).await.err();
                    let _ = RunFile::ComponentsUpdated.write(self.dir, error.map(|e| format!("{e:#}")).unwrap_or_default());
                }
            }
        }
    }

    /// Collects every child that has ended: as a node's first process, also the orphans of its
    /// containers. Fails if one was a component.
    fn reap(&self) -> Result<()> {
        while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG) {
            let mut running = self.running();
            if let Some(index) = running.iter().position(|(_, known)| *known == pid) {
                let how = match (status.exit_status(), status.terminating_signal()) {
                    (Some(code), _) => format!("exited with code {code}"),
                    (None, signal) => format!("was killed by signal {}", signal.unwrap_or_default()),
                };
                return Err(self.blame(running.remove(index).0, &how));
            }
        }
        Ok(())
    }

    fn blame(&self, name: &str, what: &str) -> anyhow::Error {
        let log = launch::log_path(self.dir, name);
        anyhow!("{name} {what}. The end of {}:\n{}", log.display(), files::tail(&log, 8))
    }

    fn empty_large_logs(&self) {
        for (name, _) in self.running().iter() {
            let log = launch::log_path(self.dir, name);
            if log.metadata().is_ok_and(|about| about.len() > MAX_LOG_BYTES) {
                let _ = fs::write(log, "");
            }
        }
    }

    /// Stops a component, if it runs.
    async fn stop(&self, name: &str) {
        let Some((_, pid)) = self.running().iter().find(|(known, _)| *known == name).copied() else { return };
        let _ = kill_process(pid, Signal::TERM);
        let asked = Instant::now();
        while matches!(waitpid(Some(pid), WaitOptions::NOHANG), Ok(None)) {
            if asked.elapsed() > GRACE {
                let _ = kill_process(pid, Signal::KILL);
            }
            tokio::time::sleep(POLL / 5).await;
        }
        self.running().retain(|(_, known)| *known != pid);
    }

    /// etcd goes last: without it, the API server does not end.
    async fn stop_all(&self) {
        let names = Vec::from_iter(self.running().iter().rev().map(|(name, _)| *name));
        for name in names {
            self.stop(name).await;
        }
    }
}
