//! The detached process that ends a secondary cluster which nobody needs any more. It stops one whose
//! worktree was removed, and deletes a throwaway whose command was killed.

use std::fs::File;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result};
use xianyun_cli_def::reports::{Outcome, State};

use super::handle::Cluster;
use super::secondary::{self, Owner, Secondary};
use crate::session::Session;
use crate::sys::{files, spawn};

const POLL: Duration = Duration::from_secs(2);

impl Cluster {
    /// Gives a secondary cluster its watcher. Call it once the name is claimed.
    pub(super) fn start_watcher(&self) -> Result<()> {
        if !self.is_secondary() || !self.capabilities()?.is_disposable {
            return Ok(());
        }
        let mut watcher = spawn::myself()?;
        watcher.args(["cluster-watcher", self.name()]).env("XIANYUN_HOME", &self.site.home).current_dir("/");
        watcher.stdout(Stdio::null()).stderr(Stdio::null()).process_group(0).kill_on_drop(false);
        watcher.spawn().context("cannot start the cluster's watcher").map(drop)
    }

    /// Keeps a throwaway cluster for as long as the file that this gives is open.
    pub async fn keep_alive(&self) -> Result<File> {
        files::create_private_dir(&self.site.home.join("secondary"))?;
        files::lock(&secondary::path(&self.site.home, self.name(), "owner")).await
    }

    /// Deletes the throwaway clusters that have lost both their command and their watcher, as in a power cut.
    pub async fn sweep_throwaways(session: &Session) -> Result<()> {
        for cluster in
            Self::all()?.into_iter().filter(|cluster| cluster.is_throwaway() && cluster.is_abandoned())
        {
            cluster.discard(session).await?;
        }
        Ok(())
    }

    /// Deletes a throwaway cluster, and leaves no trace of it.
    pub async fn discard(&self, session: &Session) -> Result<()> {
        let operation = self.lock(session, "destroy").await?;
        self.delete().await?;
        operation.forget()
    }

    /// Whether the folder, worktree or command that it is for is gone.
    pub fn is_abandoned(&self) -> bool {
        match self.site.secondary.as_ref().map(|secondary| &secondary.owner) {
            Some(Owner::Call(_)) => {
                !files::is_locked(&secondary::path(&self.site.home, self.name(), "owner"))
            }
            Some(Owner::Worktree { id, .. }) if !id.is_registered() => true,
            _ => !self.site.project.exists() && self.moved_to().is_none(),
        }
    }

    fn moved_to(&self) -> Option<PathBuf> {
        self.site.secondary.as_ref().filter(|_| !self.site.project.exists())?.present_folder()
    }

    /// Whether nothing of it runs, and no command may be about to start it.
    fn is_at_rest(&self) -> Result<bool> {
        let is_changing = self.last_operation()?.is_some_and(|last| last.outcome == Outcome::Running);
        Ok(!is_changing && self.recorded_state()? != State::Running && !self.processes_live()?)
    }

    /// Notes where the worktree is now, if it has moved.
    async fn follow_move(&self) -> Result<()> {
        let Some(project) = self.moved_to() else { return Ok(()) };
        let _lock = secondary::lock(&self.site.home).await?;
        if let Some(stored) = Secondary::load(&self.site.home, self.name())? {
            Secondary { project, ..stored }.store(&self.site.home, self.name())?;
        }
        Ok(())
    }
}

/// Watches the cluster of this name for as long as it runs.
pub async fn watch(session: &Session, name: &str) -> Result<()> {
    let Some(cluster) = Cluster::named(name)? else { return Ok(()) };
    // The last watcher may be about to leave, having seen the cluster stopped.
    let lock = secondary::path(&cluster.site.home, name, "watcher");
    let Ok(_lock) = tokio::time::timeout(2 * POLL, files::lock(&lock)).await else { return Ok(()) };
    let mut was_abandoned = false;
    loop {
        tokio::time::sleep(POLL).await;
        let Some(cluster) = Cluster::named(name)?.filter(Cluster::is_secondary) else { return Ok(()) };
        cluster.follow_move().await?;
        let is_abandoned = cluster.is_abandoned();
        if cluster.is_throwaway() {
            if is_abandoned {
                return cluster.discard(session).await;
            }
        } else if is_abandoned && was_abandoned {
            // Seen twice, since git takes a moment to note a move.
            let operation = cluster.lock(session, "down").await?;
            return operation.finish(cluster.stop_for_later().await);
        } else if cluster.is_at_rest()? {
            return Ok(());
        }
        was_abandoned = is_abandoned;
    }
}
