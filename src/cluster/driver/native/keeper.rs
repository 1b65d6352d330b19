//! Starts the components in order, watches them, and stops them in the reverse order.

use std::fs;
use std::path::Path;
use std::process::Stdio;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use rustix::process::{Pid, Signal, WaitOptions, kill_process, wait};
use tokio::signal::unix::{SignalKind, signal};

use super::components::{CONTAINERD_SOCKET, Component, Components, ETCD_SOCKET, import_image};
use super::launch::{self, LaunchConfig, RunFile};
use super::needs::NodeTools;
use super::{POLL, readiness};
use crate::k8s::client;
use crate::sys::{files, spawn};

const STAGE_TIMEOUT: Duration = Duration::from_secs(240);
const GRACE: Duration = Duration::from_secs(7);
const MAX_LOG_BYTES: u64 = 32 * 1024 * 1024;

struct Keeper<'a> {
    dir: &'a Path,
    /// In the order of their start.
    running: Mutex<Vec<(&'static str, Pid)>>,
}

/// Runs the cluster until SIGTERM, or until a component ends, which stops all the others.
pub async fn keep(dir: &Path, config: &LaunchConfig) -> Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let keeper = Keeper { dir, running: Mutex::default() };
    let result = tokio::select! {
        _ = terminate.recv() => Ok(()),
        result = async { keeper.start_all(config).await?; keeper.watch().await } => result,
    };
    if let Err(error) = &result {
        // A failure to write this must not keep the components alive.
        let _ = RunFile::Failure.write(dir, format!("{error:#}"));
    }
    keeper.stop_all().await;
    result
}

impl Keeper<'_> {
    async fn start_all(&self, config: &LaunchConfig) -> Result<()> {
        let dir = self.dir;
        let components = Components { dir, config };
        let client = client::from_file(&dir.join("kubeconfig")).await?;

        RunFile::Stage.write(dir, "starting the API server")?;
        self.start(components.etcd()?)?;
        self.until("etcd", async || RunFile::folder(dir).join(ETCD_SOCKET).exists()).await?;
        self.start(components.api_server()?)?;
        if let Some(tools) = &config.node {
            self.start(components.containerd(tools)?)?;
            self.until("containerd", async || Path::new(CONTAINERD_SOCKET).exists()).await?;
            self.load_base_images(tools).await?;
        }
        self.until("kube-apiserver", async || readiness::api_is_ready(&client).await).await?;

        RunFile::Stage.write(dir, "starting the controllers")?;
        let scheduler_and_controllers = [components.controller_manager()?, components.scheduler()?];
        for component in scheduler_and_controllers {
            self.start(component)?;
        }
        let earlier_heartbeat = readiness::node_heartbeat(&client).await;
        if config.node.is_some() {
            readiness::grant_node_roles(&client).await?;
            self.start(components.kubelet()?)?;
            self.start(components.dns()?)?;
        }
        self.until("kube-controller-manager", async || readiness::controllers_work(&client).await).await?;

        if config.node.is_some() {
            RunFile::Stage.write(dir, "starting the node")?;
            // The stored node still says "ready" from before a restart.
            self.until("kubelet", async || readiness::node_heartbeat(&client).await > earlier_heartbeat)
                .await?;
            self.start(components.proxy()?)?;
            self.until("kubelet", async || readiness::node_takes_pods(&client).await).await?;
            self.until("kube-proxy", async || readiness::proxy_listens().await).await?;
        }
        RunFile::Ready.write(dir, "")
    }

    async fn load_base_images(&self, tools: &NodeTools) -> Result<()> {
        let archive = super::base_image::build(&tools.busybox, &RunFile::folder(self.dir)).await?;
        let imported = spawn::output(import_image(tools, CONTAINERD_SOCKET).stdin(archive)).await;
        imported.map(drop).context("cannot load the pause image")
    }

    fn start(&self, Component { name, command }: Component) -> Result<()> {
        let log = launch::open_log(self.dir, name)?;
        let mut command = command.into_std();
        // The input is the lock that shows the cluster's processes to be alive.
        command.stdin(Stdio::inherit()).stdout(log.try_clone()?).stderr(log);
        let child = command.spawn().with_context(|| format!("cannot start {name}"))?;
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

    async fn watch(&self) -> Result<()> {
        let mut child_ended = signal(SignalKind::child())?;
        let mut minutes = tokio::time::interval(Duration::from_secs(60));
        loop {
            self.reap()?;
            tokio::select! {
                _ = child_ended.recv() => {}
                _ = minutes.tick() => self.empty_large_logs(),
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

    /// etcd goes last: without it, the API server does not end.
    async fn stop_all(&self) {
        loop {
            let Some((_, pid)) = self.running().last().copied() else { return };
            let _ = kill_process(pid, Signal::TERM);
            let asked = Instant::now();
            while self.running().iter().any(|(_, known)| *known == pid) {
                if asked.elapsed() > GRACE {
                    let _ = kill_process(pid, Signal::KILL);
                }
                tokio::time::sleep(POLL / 5).await;
                let _ = self.reap();
            }
        }
    }
}
