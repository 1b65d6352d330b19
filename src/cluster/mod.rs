//! A project's cluster, whichever driver provides it.

pub mod driver;
pub mod kubeconfig;
mod lifecycle;
pub mod network;
mod node;
mod operation;
pub mod ports;
mod record;
#[cfg(target_os = "linux")]
pub mod uplink;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use tokio::process::Command;
use xianyun_cli_def::config::{ClusterConfig, Driver};
use xianyun_cli_def::reports::{LastOperation, State};

use self::driver::external;
pub use self::operation::Operation;
use crate::k8s::client;
use crate::project::Project;
use crate::session::{Impact, Session};
use crate::sys::{paths, spawn};

/// A handle on a cluster that may or may not exist. It keeps no state of the cluster: each
/// method looks afresh, so it stays right after waiting for the lock.
#[derive(Clone, Debug)]
pub struct Cluster {
    name: String,
    project: PathBuf,
    wanted: ClusterConfig,
    home: PathBuf,
    dir: PathBuf,
}

impl Cluster {
    /// Fails if another folder made the cluster of this name, or if the file now describes
    /// another kind of cluster than the one that exists.
    pub fn of(project: &Project) -> Result<Self> {
        let cluster = Self::ignoring_conflicts(project)?;
        if let Some(conflict) = cluster.conflict()? {
            bail!(conflict);
        }
        Ok(cluster)
    }

    /// For commands that look at or end the cluster as it was made, whatever the file says now.
    pub fn ignoring_conflicts(project: &Project) -> Result<Self> {
        let home = paths::home()?;
        paths::ensure_own_state(&home)?;
        let cluster = Self {
            name: project.config.name.clone(),
            project: project.root.clone(),
            wanted: project.config.cluster.clone(),
            dir: home.join("clusters").join(&project.config.name),
            home,
        };
        cluster.record()?;
        Ok(cluster)
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// The cluster's own state folder. `up` makes it and `destroy` deletes it.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// The driver that made the cluster, or else the one that would.
    pub fn driver(&self) -> Result<Driver> {
        Ok(self.record()?.map_or(self.wanted.driver, |record| record.driver))
    }

    /// Adds the lines that name this very cluster to a question.
    pub fn describe(&self, impact: Impact) -> Result<Impact> {
        let record = self.record()?;
        let driver = self.driver()?;
        let made_by = record.as_ref().map_or(&self.project, |record| &record.project);
        let impact = impact
            .detail("Cluster", format!("{} ({driver})", self.name))
            .detail("Project", made_by.display().to_string())
            .pin(record.map(|record| record.id).unwrap_or_default());
        if driver != Driver::External {
            return Ok(impact);
        }
        // Without trust nothing reaches the cluster, but `destroy` can still let go of it.
        let server =
            external::trust(self).map_or_else(|_| "none is trusted".to_owned(), |trust| trust.server);
        Ok(impact.detail("Context", external::context(self)?).detail("Server", server))
    }

    /// Waits for other changes to end, and records `command` as the last operation.
    pub async fn lock(&self, session: &Session, command: &str) -> Result<Operation> {
        Operation::begin(self, session, command).await
    }

    /// As [`Self::lock`], but leaves the record of the last change as it is.
    pub async fn hold(&self, session: &Session) -> Result<std::fs::File> {
        operation::hold(self, session).await
    }

    /// The change that is under way or was last made.
    pub fn last_operation(&self) -> Result<Option<LastOperation>> {
        operation::last(self)
    }

    /// A client for the running cluster, kept warm between calls in one process. Without a
    /// running cluster, the error says what to do.
    pub async fn client(&self) -> Result<kube::Client> {
        client::from_file(&self.kubeconfig()?).await
    }

    /// xianyun's own kubeconfig for the running cluster. Without a running cluster, the error
    /// says what to do.
    pub fn kubeconfig(&self) -> Result<PathBuf> {
        let name = &self.name;
        if self.driver()? == Driver::External {
            external::refresh_kubeconfig(self)?;
        }
        match self.recorded_state()? {
            State::Running => Ok(self.kubeconfig_path()),
            State::Absent if self.wanted.driver == Driver::External => {
                bail!("the external cluster is not connected yet; `xianyun up` does that")
            }
            State::Absent => bail!("the cluster {name} does not exist; `xianyun up` creates it"),
            State::Stopped => bail!("the cluster {name} is stopped; `xianyun up` starts it"),
            State::Starting => bail!("the cluster {name} is starting; `xianyun up` waits for it"),
            State::Incomplete => {
                bail!("the cluster {name} is incomplete; `xianyun up` carries on with it")
            }
        }
    }

    /// A [`spawn::command`] that sees this cluster and no other, even before it exists.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = spawn::command(program);
        command.env("KUBECONFIG", self.kubeconfig_path());
        command
    }

    /// Why pods cannot run here; `None` if they can.
    pub fn why_no_pods(&self) -> Result<Option<String>> {
        Ok(match self.record()? {
            Some(record) => record.why_no_pods,
            None => driver::of(self.wanted.driver).why_no_pods(&self.wanted),
        })
    }

    /// Puts the images of an archive on the node.
    pub async fn load_image(&self, archive: &Path) -> Result<()> {
        driver::of(self.driver()?).load_image(self, archive).await
    }

    /// Whether the node has a layer, so that an archive may leave it out.
    pub fn has_blob(&self, sha256: &str) -> Result<bool> {
        Ok(driver::of(self.driver()?).has_blob(self, sha256))
    }

    /// Deletes images from the node.
    pub async fn remove_images(&self, names: &[String]) -> Result<()> {
        driver::of(self.driver()?).remove_images(self, names).await
    }

    /// Has the running cluster follow `ports`, `ingress` and `network`. Call it with the lock held.
    pub async fn follow_config(&self, session: &Session) -> Result<()> {
        driver::of(self.driver()?).follow_config(self, session).await
    }

    /// The port on which xianyun's own ingress controller is published now, whatever the file asks for.
    pub fn own_ingress(&self) -> Option<u16> {
        driver::native::ingress(&self.dir)
    }

    /// Why the pods' limits on memory and processor have no effect; `None` if they have.
    pub fn why_no_limits(&self) -> Option<&'static str> {
        driver::native::why_no_limits(&self.dir)
    }

    /// Whether `trust` said that deploys to this external context need a person's yes.
    pub fn deploys_need_confirmation(&self) -> Result<bool> {
        Ok(self.driver()? == Driver::External && external::trust(self)?.confirm_deploys)
    }

    fn kubeconfig_path(&self) -> PathBuf {
        self.dir.join("kubeconfig")
    }
}
