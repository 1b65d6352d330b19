//! What every driver does.

use std::path::Path;

use anyhow::Result;
use async_trait::async_trait;
use xianyun_cli_def::config::ClusterConfig;

use crate::cluster::capabilities::Capabilities;
use crate::cluster::machine::findings::Findings;
use crate::cluster::operation::Operation;
use crate::cluster::record::Record;
use crate::cluster::site::Site;
use crate::session::Session;

/// What can be told of a cluster's processes without asking the cluster.
pub enum Processes {
    /// They run, or only the cluster's silence would tell otherwise.
    Running,
    /// Some have outlived their supervisor.
    Unsupervised,
    Gone,
}

/// One way to provide a cluster. Each change can be cut off anywhere and made again.
#[async_trait]
pub trait ClusterDriver: Sync {
    fn capabilities(&self) -> Capabilities;

    /// Notes what this machine has and lacks for such a cluster.
    async fn examine_machine(&self, _wanted: &ClusterConfig, _findings: &mut Findings) {}

    /// Brings what an earlier release stored up to date. It is called with the lock held.
    fn migrate(&self, _site: &Site) -> Result<()> {
        Ok(())
    }

    /// Creates or starts the cluster, and returns once it is usable.
    async fn start(&self, site: &Site, record: &mut Record, operation: &Operation) -> Result<()>;

    /// Stops the cluster and keeps its data.
    async fn stop(&self, site: &Site) -> Result<()>;

    /// Deletes what the cluster has outside its state folder.
    async fn delete(&self, site: &Site) -> Result<()>;

    /// Puts the images of an uncompressed archive on the node.
    async fn load_image(&self, site: &Site, archive: &Path) -> Result<()>;

    /// Whether the node has a layer, so that an archive may leave it out.
    fn has_blob(&self, _site: &Site, _digest: &str) -> bool {
        false
    }

    /// Deletes images from the node.
    async fn remove_images(&self, _site: &Site, _names: &[String]) -> Result<()> {
        Ok(())
    }

    /// Has the running cluster follow the settings that can change without a restart.
    async fn follow_config(&self, _site: &Site, _session: &Session) -> Result<()> {
        Ok(())
    }

    /// Takes away the route out that xianyun gave the node.
    fn close_network(&self, _site: &Site) -> Result<()> {
        Ok(())
    }

    fn processes(&self, _site: &Site) -> Processes {
        Processes::Running
    }

    /// Why a new cluster could run no pods.
    fn why_no_pods(&self, _wanted: &ClusterConfig) -> Option<String> {
        None
    }
}
