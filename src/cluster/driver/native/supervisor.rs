//! The detached process that a native cluster lives under.

use std::path::Path;

use anyhow::{Context, Result};

use super::keeper;
use super::launch::{LaunchConfig, RunFile};
use super::processes::runtime;
#[cfg(target_os = "linux")]
use crate::cluster::host_paths::NODE_STATE;
use crate::sys::files;

/// Runs the cluster in `dir`: as its supervisor, or as the guard and then the first process of its node.
pub fn supervise(dir: &Path, is_node: bool) -> Result<u8> {
    let config = LaunchConfig::load(dir)?;
    let result = match is_node {
        false => run(dir, &config),
        #[cfg(target_os = "linux")]
        true if dir != Path::new(NODE_STATE) => return super::node::guard::run(dir, &config).map(|()| 0),
        true => runtime()?.block_on(keeper::keep(dir, &config)),
    };
    // The first failure is the cause, and later ones its effects.
    if let Err(error) = &result
        && !RunFile::Failure.path(dir).exists()
    {
        RunFile::Failure.write(dir, format!("{error:#}"))?;
    }
    result.map(|()| 0)
}

/// Runs the agent of the node that this process is in.
pub fn run_agent(dir: &Path) -> Result<u8> {
    #[cfg(target_os = "linux")]
    runtime()?.block_on(super::node::agent::run(dir))?;
    Ok(0)
}

/// Answers one call of that node's containerd.
pub fn run_cni_plugin(dir: &Path) -> Result<u8> {
    #[cfg(target_os = "linux")]
    return runtime()?.block_on(super::node::agent::cni::run(dir));
    #[cfg(not(target_os = "linux"))]
    anyhow::bail!("{} has no node", dir.display())
}

/// Is `iptables-restore` for that node's kube-proxy.
pub fn restore_rules(arguments: &str) -> Result<u8> {
    let (arguments, rules) =
        (Vec::from_iter(arguments.split(' ')), std::io::read_to_string(std::io::stdin())?);
    let printed = runtime()?.block_on(super::iptables::restore(&arguments, &rules))?;
    Ok(std::io::Write::write_all(&mut std::io::stdout(), &printed).map(|()| 0)?)
}

fn run(dir: &Path, config: &LaunchConfig) -> Result<()> {
    // Neither a closed terminal nor a cancelled call reaches a session of its own.
    rustix::process::setsid().context("cannot leave the caller's session")?;
    #[cfg(target_os = "linux")]
    if let Some(tools) = &config.node {
        super::node::prepare(tools)?;
    }
    runtime()?.block_on(async {
        // Held to the process's end, past the note of any failure.
        std::mem::forget(files::lock(&RunFile::SupervisorLock.path(dir)).await?);
        RunFile::SupervisorPid.write(dir, std::process::id())?;
        #[cfg(target_os = "linux")]
        if config.node.is_some() {
            return super::node::host(dir, config).await;
        }
        keeper::keep(dir, config).await
    })
}
