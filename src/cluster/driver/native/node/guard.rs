//! The process between the supervisor and the node.
//!
//! It makes the node's namespaces and stays outside its process tree, where it holds the lock that shows
//! the cluster to be alive. It is the first process of a tree around that one, so the node ends with it,
//! whatever a pod has done to the node's own first process.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Child, Stdio};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};
use tokio::signal::unix::{SignalKind, signal};

use super::{root, seal};
use crate::cluster::driver::native::launch::LaunchConfig;
use crate::cluster::driver::native::processes::runtime;
use crate::sys::namespaces::{self, Namespaces, Network};
use crate::sys::user_namespace::{same_ids, shifted_ids};
use crate::sys::{inheritance, spawn};

/// The supervisor's handle on it.
pub struct Guard {
    pub process: Child,
    /// The guard's standard output.
    line: UnixStream,
}

impl Guard {
    pub fn start(dir: &Path) -> Result<Self> {
        let (line, theirs) = UnixStream::pair()?;
        let mut command = spawn::myself()?.into_std();
        command.args(["cluster-supervisor", "--node"]).arg(dir);
        command.stdin(Stdio::inherit()).stdout(OwnedFd::from(theirs));
        let start = std::thread::spawn(move || {
            namespaces::enter(Namespaces::Processes)?;
            command.spawn()
        });
        let process = start.join().ok().context("cannot start a thread")?.context("cannot start the node")?;
        Ok(Self { process, line })
    }

    /// Waits for its namespaces, and gives the node's root the id `owner`. Gives the node's user namespace
    /// and its network.
    pub fn map_ids(&mut self, owner: u32) -> Result<(File, Network)> {
        self.line.read_exact(&mut [0]).context("the node has no namespaces")?;
        let own = Path::new("/proc").join(self.process.id().to_string());
        for file in ["uid_map", "gid_map"] {
            let map = if owner == 0 { same_ids(file)? } else { shifted_ids(owner) };
            fs::write(own.join(file), map).context("cannot map the node's ids")?;
        }
        Ok((File::open(own.join("ns/user"))?, Network(File::open(own.join("ns/net"))?)))
    }

    /// Lets the node begin.
    pub fn release(&mut self) -> Result<()> {
        self.line.write_all(&[0]).context("the node has ended")
    }

    pub fn signal(&self, signal: Signal) {
        let _ = kill_process(Pid::from_child(&self.process), signal);
    }
}

/// The guard's own part. The process must have only one thread.
pub fn run(dir: &Path, config: &LaunchConfig) -> Result<()> {
    ensure!(std::process::id() == 1, "only the supervisor can start a node");
    let own_folder = File::open(".")?;
    std::env::set_current_dir(root::stage(dir))?;
    for new in [Namespaces::User, Namespaces::Network, Namespaces::MountsAndNames, Namespaces::Processes] {
        namespaces::enter(new).context("cannot make the node's namespaces; see `xianyun doctor`")?;
    }
    let mut line = UnixStream::from(std::io::stdout().as_fd().try_clone_to_owned()?);
    line.write_all(&[0])?;
    line.read_exact(&mut [0]).context("the supervisor has ended")?;

    let Some(first) = inheritance::fork()? else {
        match seal::become_node(dir, config).context("cannot set up the node")? {}
    };
    rustix::process::fchdir(own_folder)?;
    runtime()?.block_on(pass_signals_on(first))
}

async fn pass_signals_on(first: Pid) -> Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hang_up = signal(SignalKind::hangup())?;
    let mut child_ended = signal(SignalKind::child())?;
    while waitpid(Some(first), WaitOptions::NOHANG)?.is_none() {
        let _ = tokio::select! {
            _ = terminate.recv() => kill_process(first, Signal::TERM),
            _ = hang_up.recv() => kill_process(first, Signal::HUP),
            _ = child_ended.recv() => Ok(()),
        };
    }
    Ok(())
}
