//! The handle through which all else reaches a cluster.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use tokio::process::Command;
use xianyun_cli_def::config::{ClusterConfig, Driver, check_label};
use xianyun_cli_def::reports::{LastOperation, Outcome, State};

use super::capabilities::Capabilities;
use super::driver::interface::{ClusterDriver, Processes};
use super::driver::{self, external};
use super::machine::findings::Findings;
use super::operation::{self, Operation};
use super::record::{Phase, made_by};
use super::secondary::{self, Secondary};
use super::site::Site;
use crate::k8s::client;
use crate::project::Project;
use crate::session::{Impact, Session};
use crate::sys::paths;

/// A handle on a cluster that may or may not exist. It keeps no state of the cluster: each
/// method looks afresh, so it stays right after waiting for the lock.
#[derive(Clone, Debug)]
pub struct Cluster {
    pub(super) site: Site,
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
        let (name, secondary) = secondary::choose(&home, project, |name| made_by(&home, name))?;
        let site = Site {
            project: project.root.clone(),
            shared_root: project.shared_root(),
            secondary,
            wanted: project.config.cluster.clone(),
            dir: home.join("clusters").join(&name),
            name,
            home,
        };
        site.record()?;
        Ok(Self { site })
    }

    /// The cluster of this name, as its own files describe it. It can be looked at, stopped and deleted.
    pub fn named(name: &str) -> Result<Option<Self>> {
        let home = paths::home()?;
        paths::ensure_own_state(&home)?;
        check_label(name).map_err(anyhow::Error::msg)?;
        let secondary = Secondary::load(&home, name)?;
        let project = secondary.as_ref().map(|it| it.project.clone()).or(made_by(&home, name)?);
        Ok(project.map(|project| Self {
            site: Site {
                name: name.to_owned(),
                shared_root: secondary.as_ref().map_or(&project, |it| &it.shared_root).clone(),
                project,
                secondary,
                wanted: ClusterConfig::default(),
                dir: home.join("clusters").join(name),
                home,
            },
        }))
    }

    /// This user's clusters, by name.
    pub fn all() -> Result<Vec<Self>> {
        let home = paths::home()?;
        let folders = fs::read_dir(home.join("clusters")).into_iter().flatten().flatten();
        let mut names = BTreeSet::from_iter(folders.filter_map(|entry| entry.file_name().into_string().ok()));
        names.extend(secondary::all(&home)?.into_keys());
        names.retain(|name| check_label(name).is_ok());
        names.iter().filter_map(|name| Self::named(name).transpose()).collect()
    }

    /// For a linked worktree's cluster, that of the same project in the main checkout, if it exists.
    pub fn main(&self) -> Result<Option<Self>> {
        let Site { secondary: Some(own), project, shared_root, .. } = &self.site else { return Ok(None) };
        if project == shared_root {
            return Ok(None);
        }
        let is_main = |other: &Self| {
            let of = other.site.secondary.as_ref().map_or(other.name(), |secondary| &secondary.of);
            other.site.project == *shared_root && of == own.of && !other.is_throwaway()
        };
        Ok(Self::all()?.into_iter().find(is_main))
    }

    /// Whether it has ever been usable, and so may hold someone's data.
    pub fn was_ready(&self) -> Result<bool> {
        Ok(self.site.record()?.is_some_and(|record| record.was_ready))
    }

    /// Whether it is a worktree's, a second clone's or a throwaway, and not the project's main cluster.
    pub fn is_secondary(&self) -> bool {
        self.site.secondary.is_some()
    }

    /// Whether it is made for one call, and deleted at its end.
    pub fn is_throwaway(&self) -> bool {
        self.site.throwaway().is_some()
    }

    /// The folder of the project that it is for.
    pub fn folder(&self) -> &Path {
        &self.site.project
    }

    pub fn name(&self) -> &str {
        &self.site.name
    }

    /// The cluster's own state folder. `up` makes it and `destroy` deletes it.
    pub fn dir(&self) -> &Path {
        &self.site.dir
    }

    /// The driver that made the cluster, or else the one that would. It is for showing: to decide, ask
    /// [`Self::capabilities`].
    pub fn driver(&self) -> Result<Driver> {
        Ok(self.site.record()?.map_or(self.site.wanted.driver, |record| record.driver))
    }

    pub(super) fn provider(&self) -> Result<&'static dyn ClusterDriver> {
        Ok(driver::of(self.driver()?))
    }

    pub fn capabilities(&self) -> Result<Capabilities> {
        let mut capabilities = self.provider()?.capabilities();
        capabilities.is_sealed &= !driver::native::has_open_node(self.dir());
        Ok(capabilities)
    }

    /// Notes what this machine has and lacks for such a cluster.
    pub async fn examine_machine(wanted: &ClusterConfig, findings: &mut Findings) {
        driver::of(wanted.driver).examine_machine(wanted, findings).await;
    }

    /// Why only a new cluster will do: the file differs from this one, or it is partly deleted.
    pub fn conflict(&self) -> Result<Option<String>> {
        self.site.conflict()
    }

    /// Adds the lines that name this very cluster to a question.
    pub fn describe(&self, impact: Impact) -> Result<Impact> {
        let record = self.site.record()?;
        let driver = self.driver()?;
        let made_by = record.as_ref().map_or(&self.site.project, |record| &record.project);
        let impact = impact
            .detail("Cluster", format!("{} ({driver})", self.site.name))
            .detail("Project", made_by.display().to_string())
            .pin(record.map(|record| record.id).unwrap_or_default());
        if driver != Driver::External {
            return Ok(impact);
        }
        // Without trust nothing reaches the cluster, but `destroy` can still let go of it.
        let server =
            external::trust(&self.site).map_or_else(|_| "none is trusted".to_owned(), |trust| trust.server);
        Ok(impact.detail("Context", external::context(&self.site)?).detail("Server", server))
    }

    /// Waits for other changes to end, and records `command` as the last operation.
    pub async fn lock(&self, session: &Session, command: &str) -> Result<Operation> {
        Ok(Operation::begin(&self.site, session, command, self.hold(session).await?))
    }

    /// As [`Self::lock`], but leaves the record of the last change as it is.
    pub async fn hold(&self, session: &Session) -> Result<std::fs::File> {
        let lock = operation::lock(&self.site, session).await?;
        // This reads the record, which fails if another folder has taken the name meanwhile.
        let provider = self.provider()?;
        operation::note_interruption(&self.site, session)?;
        // On a full disk, a change may be the way to make room.
        if let Err(error) = provider.migrate(&self.site) {
            session.progress(format_args!("warning: {error:#}"));
        }
        Ok(lock)
    }

    /// The change that is under way or was last made.
    pub fn last_operation(&self) -> Result<Option<LastOperation>> {
        operation::last(&self.site)
    }

    /// A client for the running cluster, kept warm between calls in one process. Without a
    /// running cluster, the error says what to do.
    pub async fn client(&self) -> Result<kube::Client> {
        client::from_file(&self.kubeconfig()?).await
    }

    /// xianyun's own kubeconfig for the running cluster. Without a running cluster, the error
    /// says what to do.
    pub fn kubeconfig(&self) -> Result<PathBuf> {
        let name = &self.site.name;
        if self.driver()? == Driver::External {
            external::refresh_kubeconfig(&self.site)?;
        }
        match self.recorded_state()? {
            State::Running => Ok(self.site.kubeconfig_path()),
            State::Absent if self.site.wanted.driver == Driver::External => {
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

    /// A command that sees this cluster and no other, even before it exists.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        self.site.command(program)
    }

    /// Why pods cannot run here; `None` if they can.
    pub fn why_no_pods(&self) -> Result<Option<String>> {
        Ok(match self.site.record()? {
            Some(record) => record.why_no_pods,
            None => driver::of(self.site.wanted.driver).why_no_pods(&self.site.wanted),
        })
    }

    /// Puts the images of an archive on the node.
    pub async fn load_image(&self, archive: &Path) -> Result<()> {
        self.provider()?.load_image(&self.site, archive).await
    }

    /// Whether the node has a blob, so that an archive may leave it out.
    pub fn has_blob(&self, digest: &str) -> Result<bool> {
        Ok(self.provider()?.has_blob(&self.site, digest))
    }

    /// Deletes images from the node.
    pub async fn remove_images(&self, names: &[String]) -> Result<()> {
        self.provider()?.remove_images(&self.site, names).await
    }

    /// Whether xianyun runs processes for it now, even if it is not usable yet.
    pub fn processes_live(&self) -> Result<bool> {
        let provider = self.provider()?;
        Ok(provider.capabilities().runs_control_plane
            && !matches!(provider.processes(&self.site), Processes::Gone))
    }

    /// Why the cluster last stopped by itself, if it did.
    pub fn failure(&self) -> Option<String> {
        driver::native::processes::failure(self.dir())
    }

    /// The port on which xianyun's own ingress controller is published now, whatever the file asks for.
    pub fn own_ingress(&self) -> Option<u16> {
        driver::native::ingress(&self.site.dir)
    }

    /// Why the pods' limits on memory and processor have no effect; `None` if they have.
    pub fn why_no_limits(&self) -> Option<&'static str> {
        driver::native::why_no_limits(&self.site.dir)
    }

    /// The state as far as files and locks tell it, without asking the cluster.
    pub fn recorded_state(&self) -> Result<State> {
        let Some(record) = self.site.record()? else {
            return self.starting_or(if self.site.dir.exists() { State::Incomplete } else { State::Absent });
        };
        match record.phase {
            Phase::Starting => self.starting_or(State::Incomplete),
            Phase::Destroying => Ok(State::Incomplete),
            Phase::Ready => match driver::of(record.driver).processes(&self.site) {
                Processes::Running => Ok(State::Running),
                Processes::Unsupervised => self.starting_or(State::Incomplete),
                Processes::Gone => self.starting_or(State::Stopped),
            },
            Phase::Stopped => self.starting_or(State::Stopped),
        }
    }

    fn starting_or(&self, otherwise: State) -> Result<State> {
        let is_starting = self
            .last_operation()?
            .is_some_and(|last| last.command == "up" && last.outcome == Outcome::Running);
        Ok(if is_starting { State::Starting } else { otherwise })
    }
}
