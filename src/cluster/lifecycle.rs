//! Starting, stopping and deleting a cluster. Each can be cut off anywhere and run again.

use std::fs;

use anyhow::{Context, Result, bail, ensure};
use xianyun_cli_def::config::Driver;

use super::driver;
use super::driver::interface::Processes;
use super::handle::Cluster;
use super::machine::layer_store::LayerStore;
use super::machine::subordinate_files::remove_tree;
use super::operation::Operation;
use super::record::{self, Phase};
use super::secondary;
use super::site::Site;
use crate::k8s::client;
use crate::sys::files;

impl Cluster {
    /// Creates or starts the cluster, and returns once it is usable.
    pub async fn start(&self, operation: &Operation) -> Result<()> {
        if let Some(conflict) = self.conflict()? {
            bail!(conflict);
        }
        self.finish_restore().await?;
        let site = self.reserve().await?;
        let mut record = site.record()?.unwrap_or_else(|| site.new_record());
        driver::of(record.driver).start(&site, &mut record, operation).await?;
        self.site.enter(&mut record, Phase::Ready)
    }

    /// Claims a secondary cluster's name and ports, and starts its watcher.
    pub(super) async fn reserve(&self) -> Result<Site> {
        let site = self.claim().await?;
        self.start_watcher()?;
        Ok(site)
    }

    pub fn ensure_stoppable(&self) -> Result<()> {
        ensure!(self.capabilities()?.is_disposable, driver::external::NOT_STOPPED);
        Ok(())
    }

    /// Stops the cluster and keeps its data.
    pub async fn stop(&self) -> Result<()> {
        self.ensure_stoppable()?;
        // Processes may have outlived a state folder that was deleted.
        let Some(mut record) = self.site.record()? else {
            return driver::of(Driver::Native).stop(&self.site).await;
        };
        let noted = if record.phase == Phase::Destroying {
            Ok(())
        } else {
            self.site.enter(&mut record, Phase::Stopped)
        };
        let driver = driver::of(record.driver);
        driver.stop(&self.site).await?;
        // On a full disk nothing can be noted, but it may show all the same.
        match driver.processes(&self.site) {
            Processes::Gone => Ok(()),
            Processes::Running | Processes::Unsupervised => {
                noted.context("the cluster is stopped, but that could not be recorded")
            }
        }
    }

    /// Deletes the cluster and its folder. Of an external cluster, that is the folder alone.
    pub async fn delete(&self) -> Result<()> {
        if let Some(mut record) = self.site.record()? {
            // Stopping takes a while, and a person who interrupts it has lost nothing yet.
            if record.driver == Driver::Native {
                self.stop().await?;
            }
            // On a full disk this is the way to make room.
            if let Err(error) = self.site.enter(&mut record, Phase::Destroying) {
                tracing::debug!("{error:#}");
            }
            driver::of(record.driver).delete(&self.site).await?;
            for entry in fs::read_dir(&self.site.dir)? {
                let entry = entry?;
                if entry.file_name() != record::FILE {
                    remove_tree(&entry.path()).await?;
                }
            }
        } else {
            driver::of(Driver::Native).stop(&self.site).await?;
        }
        files::remove(&self.site.dir)?;
        LayerStore::of(&self.site.dir).collect_garbage().await;
        secondary::forget(&self.site.home, &self.site.name)
    }

    /// Asks the running cluster for its version.
    pub async fn kubernetes_version(&self) -> Result<String> {
        client::version(&self.client().await?).await
    }
}
