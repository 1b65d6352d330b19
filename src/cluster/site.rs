//! Which cluster is meant, and where its state lies. Drivers are given this, and not a `Cluster`.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use tokio::process::Command;
use xianyun_cli_def::config::ClusterConfig;

use super::secondary::{Owner, Secondary};
use crate::project::THROWAWAY_VARIABLE;
use crate::sys::spawn;

/// In a native cluster's folder, from its first start on.
pub const RUN_FOLDER: &str = "run";
/// The folders of a native cluster that its node writes in, and that outlast a run. It cannot replace them.
pub const NODE_FOLDERS: [&str; 4] = ["etcd", "log", "node/var-lib", "node/var-log"];

#[derive(Clone, Debug)]
pub struct Site {
    pub name: String,
    pub project: PathBuf,
    /// The project's folder in the main checkout, which holds the permission for the network.
    pub shared_root: PathBuf,
    /// `None` for a project's main cluster.
    pub secondary: Option<Secondary>,
    /// What `xianyun.yaml` says now.
    pub wanted: ClusterConfig,
    /// The state folder of all clusters.
    pub home: PathBuf,
    pub dir: PathBuf,
}

impl Site {
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn kubeconfig_path(&self) -> PathBuf {
        self.dir.join("kubeconfig")
    }

    /// A [`spawn::command`] that sees this cluster and no other, even before it exists.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = spawn::command(program);
        command.env("KUBECONFIG", self.kubeconfig_path());
        command.envs(self.throwaway().map(|id| (THROWAWAY_VARIABLE, id)));
        command
    }

    /// What tells a throwaway cluster from the others of its project.
    pub fn throwaway(&self) -> Option<&str> {
        match &self.secondary.as_ref()?.owner {
            Owner::Call(id) => Some(id),
            Owner::Worktree { .. } | Owner::Folder => None,
        }
    }

    /// The name of its context, and of its kind cluster.
    pub fn outside_name(&self) -> String {
        format!("xianyun-{}", self.name)
    }
}
