//! The settings that a running node follows without a restart: `ports`, `ingress` and `network`.

use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};

use super::launch::{LaunchConfig, RunFile};
use super::{POLL, STOP_TIMEOUT, is_supervised, needs, supervisor_pid};
use crate::cluster::{Cluster, ports};
use crate::programs;
use crate::session::Session;
use crate::sys::files;

/// Gives a config what `xianyun.yaml` says now, and fetches the programs for that.
pub async fn with_settings(
    mut config: LaunchConfig,
    cluster: &Cluster,
    session: &Session,
) -> Result<LaunchConfig> {
    if config.node.is_none() {
        return Ok(config);
    }
    config.ports = cluster.wanted.ports.clone();
    config.ingress = cluster.wanted.ingress;
    config.network = cluster.has_network();
    needs::ensure_tun(config.network)?;
    for (program, is_needed) in
        [(&programs::TRAEFIK, config.ingress.is_some()), (&programs::PASTA, config.network)]
    {
        if is_needed {
            config.programs.insert(program.name.to_owned(), program.path(session).await?);
        }
    }
    Ok(config)
}

pub async fn follow_config(cluster: &Cluster, session: &Session) -> Result<()> {
    let dir = cluster.dir();
    let before = LaunchConfig::load(dir)?;
    let after = with_settings(before.clone(), cluster, session).await?;
    if after == before {
        return Ok(());
    }
    ensure!(
        after.has_add_ons || (!after.network && after.ingress.is_none()),
        "an earlier xianyun started this cluster, so it has no `network` or `ingress`; `xianyun down` and then \
         `xianyun up` add them, and keep its data"
    );
    let is_open = |port: &&u16| before.ports.contains_key(port) || before.ingress == Some(**port);
    ports::ensure_free(after.ports.keys().chain(&after.ingress).filter(|port| !is_open(port)))?;
    let result = async {
        announce(dir, &after)?;
        answer(dir, RunFile::PortsOpen).await?;
        if after.has_add_ons { answer(dir, RunFile::ComponentsUpdated).await } else { Ok(()) }
    };
    let result = result.await;
    if result.is_err() {
        // So that the next call tries again.
        announce(dir, &LaunchConfig { network: before.network && after.network, ..before })?;
    }
    result
}

pub fn close_network(dir: &Path) -> Result<()> {
    match LaunchConfig::load(dir) {
        Ok(config) if config.network && is_supervised(dir) => {
            announce(dir, &LaunchConfig { network: false, ..config })
        }
        _ => Ok(()),
    }
}

fn announce(dir: &Path, config: &LaunchConfig) -> Result<()> {
    files::remove(&RunFile::PortsOpen.path(dir))?;
    files::remove(&RunFile::ComponentsUpdated.path(dir))?;
    config.store(dir)?;
    Ok(kill_process(supervisor_pid(dir).context("the supervisor has no process id")?, Signal::HUP)?)
}

async fn answer(dir: &Path, file: RunFile) -> Result<()> {
    let deadline = Instant::now() + 2 * STOP_TIMEOUT;
    loop {
        match file.read(dir) {
            Some(error) if error.is_empty() => return Ok(()),
            Some(error) => bail!(error),
            None => ensure!(
                Instant::now() < deadline && is_supervised(dir),
                "the node did not take the new settings"
            ),
        }
        tokio::time::sleep(POLL).await;
    }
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
