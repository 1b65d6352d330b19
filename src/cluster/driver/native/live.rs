//! The settings that a running node follows without a restart: `ports`, `ingress`, `network`, host paths and layers.

use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Signal, kill_process};

use super::agent_client::has_agent;
use super::launch::{LaunchConfig, RunFile};
use super::processes::{POLL, STOP_TIMEOUT, is_supervised, supervisor_pid};
use crate::cluster::machine::needs;
use crate::cluster::site::Site;
use crate::cluster::{consent, ports};
use crate::programs;
use crate::session::Session;
use crate::sys::files;

/// Gives a config what `xianyun.yaml` says now, and fetches the programs for that.
pub async fn with_settings(mut config: LaunchConfig, site: &Site, session: &Session) -> Result<LaunchConfig> {
    if config.node.is_none() {
        return Ok(config);
    }
    config.ports = site.wanted.ports.clone();
    config.ingress = site.wanted.ingress;
    config.network = consent::has_network(site);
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

pub async fn follow_config(site: &Site, session: &Session) -> Result<()> {
    let dir = site.dir();
    let before = LaunchConfig::load(dir)?;
    let after = with_settings(before.clone(), site, session).await?;
    if after == before {
        return Ok(());
    }
    ensure!(
        has_agent(dir),
        "an earlier xianyun started this node, so its `ports`, `ingress` and `network` cannot change; \
         `xianyun down` and then `xianyun up` apply them, and keep its data"
    );
    let is_open = |port: &&u16| before.ports.contains_key(port) || before.ingress == Some(**port);
    ports::ensure_free(after.ports.keys().chain(&after.ingress).filter(|port| !is_open(port)))?;
    let result = async {
        announce(dir, &after)?;
        answer(dir, RunFile::PortsOpen).await?;
        answer(dir, RunFile::ComponentsUpdated).await
    };
    let result = result.await;
    if result.is_err() {
        // So that the next call tries again.
        announce(dir, &LaunchConfig { network: before.network && after.network, ..before })?;
    }
    result
}

/// Has a running node follow the record of approved host paths.
pub async fn follow_host_paths(dir: &Path) -> Result<()> {
    // A node that an earlier release started sees every path.
    if !is_supervised(dir) || !RunFile::node_folder(dir).exists() {
        return Ok(());
    }
    announce(dir, &LaunchConfig::load(dir)?)?;
    answer(dir, RunFile::PortsOpen).await?;
    answer(dir, RunFile::ComponentsUpdated).await
}

/// Has the supervisor mount the layers that the cluster holds now. The node waits for those that it needs.
pub fn follow_layers(dir: &Path) -> Result<()> {
    let supervisor = supervisor_pid(dir).filter(|_| is_supervised(dir));
    Ok(kill_process(supervisor.context("the node is not running")?, Signal::USR1)?)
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
