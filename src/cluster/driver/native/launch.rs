//! The files through which the commands and the supervisor talk.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::cluster::machine::needs::NodeTools;
use crate::cluster::machine::node_files::{self, Socket};
use crate::cluster::site::RUN_FOLDER;
use crate::programs::Program;
use crate::sys::files;

const MAX_RUN_FILE_BYTES: u64 = 64 * 1024;

/// All that the supervisor needs to know. It never reads the project's file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LaunchConfig {
    pub programs: BTreeMap<String, PathBuf>,
    pub api_port: u16,
    pub ports: BTreeMap<u16, u16>,
    pub node: Option<NodeTools>,
    /// Whether the node has a route out, and can pull.
    pub network: bool,
    /// The port on 127.0.0.1 that reaches the ingress controller.
    pub ingress: Option<u16>,
    /// xianyun's own folders, which no host path may reveal.
    #[serde(default)]
    pub private: Vec<PathBuf>,
}

impl LaunchConfig {
    pub fn path(dir: &Path) -> PathBuf {
        dir.join("plan.json")
    }

    pub fn load(dir: &Path) -> Result<Self> {
        files::load(&Self::path(dir))?.with_context(|| format!("{} has no plan.json", dir.display()))
    }

    pub fn store(&self, dir: &Path) -> Result<()> {
        files::store(&Self::path(dir), self)
    }

    pub fn program(&self, program: &Program) -> Result<&Path> {
        let path = self.programs.get(program.name);
        path.map(PathBuf::as_path).with_context(|| format!("the plan lacks {}", program.name))
    }
}

/// A file in `run/`, which is emptied at each start. Those that a node writes lie in `run/node/`, which is all
/// that it sees as its own `run/`.
#[derive(Clone, Copy)]
pub enum RunFile {
    ProcessesLock,
    SupervisorLock,
    /// Also the id of the process group that all components are in.
    SupervisorPid,
    SupervisorLog,
    /// The node's guard, which shares its root and is the ancestor of all its processes.
    NodePid,
    /// What is being started.
    Stage,
    Ready,
    Failure,
    /// The answer to SIGHUP: empty, or why a port could not be opened.
    PortsOpen,
    /// The same answer from inside the node, about its components.
    ComponentsUpdated,
    /// Where the process that pulls images for the node listens.
    MirrorSocket,
    /// Held by that process while it lives.
    MirrorLock,
    MirrorPid,
    MirrorLog,
    /// Where the node's agent listens, once the firewall is in place.
    AgentSocket,
    /// The API server's log of the requests of ServiceAccounts.
    AuditLog,
    /// What the ingress controller logs in to the API with.
    IngressToken,
}

impl RunFile {
    pub fn folder(dir: &Path) -> PathBuf {
        dir.join(RUN_FOLDER)
    }

    pub fn node_folder(dir: &Path) -> PathBuf {
        Self::folder(dir).join("node")
    }

    fn home(self, dir: &Path) -> PathBuf {
        let is_nodes = matches!(
            self,
            Self::AgentSocket
                | Self::AuditLog
                | Self::ComponentsUpdated
                | Self::Failure
                | Self::IngressToken
                | Self::Ready
                | Self::Stage
        );
        Some(Self::node_folder(dir)).filter(|it| is_nodes && it.exists()).unwrap_or_else(|| Self::folder(dir))
    }

    pub fn path(self, dir: &Path) -> PathBuf {
        self.home(dir).join(self.name())
    }

    pub fn socket(self, dir: &Path) -> io::Result<Socket> {
        Socket::open(&self.home(dir), self.name())
    }

    /// A path that is short enough for a socket, and holds while the folder `run` is open.
    pub fn short_path(self, run: &File) -> PathBuf {
        Path::new("/proc/self/fd").join(run.as_raw_fd().to_string()).join(self.name())
    }

    fn name(self) -> &'static str {
        match self {
            Self::ProcessesLock => "processes.lock",
            Self::SupervisorLock => "supervisor.lock",
            Self::SupervisorPid => "supervisor.pid",
            Self::SupervisorLog => "supervisor.log",
            Self::NodePid => "node.pid",
            Self::Stage => "stage",
            Self::Ready => "ready",
            Self::Failure => "failure",
            Self::PortsOpen => "ports-open",
            Self::ComponentsUpdated => "components-updated",
            Self::MirrorSocket => "mirror.sock",
            Self::MirrorLock => "mirror.lock",
            Self::MirrorPid => "mirror.pid",
            Self::MirrorLog => "mirror.log",
            Self::AgentSocket => "agent.sock",
            Self::AuditLog => "audit.log",
            Self::IngressToken => "ingress.token",
        }
    }

    pub fn read(self, dir: &Path) -> Option<String> {
        io::read_to_string(node_files::open(&self.home(dir), self.name()).ok()?.take(MAX_RUN_FILE_BYTES)).ok()
    }

    pub fn write(self, dir: &Path, text: impl ToString) -> Result<()> {
        files::write_private(&self.path(dir), text.to_string())
    }
}

/// A component's log. A node can leave links there, so the host's side opens it with `node_files::open`.
pub fn log_path(dir: &Path, name: &str) -> PathBuf {
    dir.join("log").join(format!("{name}.log"))
}

/// An emptied log, open for appending so that it can be emptied again while in use.
pub fn open_log(path: &Path) -> Result<File> {
    files::write_private(path, "")?;
    File::options().append(true).open(path).with_context(|| format!("cannot open {}", path.display()))
}
