//! What provides a cluster.

pub mod external;
pub mod kind;
pub mod native;

use std::path::Path;

use anyhow::Result;
use async_trait::async_trait;
use xianyun_cli_def::config::{ClusterConfig, Driver};

use super::record::Record;
use super::{Cluster, Operation};
use crate::session::Session;

/// What can be told of a cluster's processes without asking the cluster.
pub(super) enum Processes {
    /// They run, or only the cluster's silence would tell otherwise.
    Running,
    /// Some have outlived their supervisor.
    Unsupervised,
    Gone,
}

/// One way to provide a cluster. Each change can be cut off anywhere and made again.
#[async_trait]
pub(super) trait ClusterDriver: Sync {
    /// Creates or starts the cluster, and returns once it is usable.
    async fn start(&self, cluster: &Cluster, record: &mut Record, operation: &Operation) -> Result<()>;

    /// Stops the cluster and keeps its data.
    async fn stop(&self, cluster: &Cluster) -> Result<()>;

    /// Deletes what the cluster has outside its state folder.
    async fn delete(&self, cluster: &Cluster) -> Result<()>;

    /// Puts the images of an uncompressed archive on the node.
    async fn load_image(&self, cluster: &Cluster, archive: &Path) -> Result<()>;

    /// Whether the node has a layer, so that an archive may leave it out.
    fn has_blob(&self, _cluster: &Cluster, _sha256: &str) -> bool {
        false
    }

    /// Deletes images from the node.
    async fn remove_images(&self, _cluster: &Cluster, _names: &[String]) -> Result<()> {
        Ok(())
    }

    /// Has the running cluster follow the settings that can change without a restart.
    async fn follow_config(&self, _cluster: &Cluster, _session: &Session) -> Result<()> {
        Ok(())
    }

    /// Takes away the route out that xianyun gave the node.
    fn close_network(&self, _cluster: &Cluster) -> Result<()> {
        Ok(())
    }

    fn processes(&self, _cluster: &Cluster) -> Processes {
        Processes::Running
    }

    /// Why a new cluster could run no pods.
    fn why_no_pods(&self, _wanted: &ClusterConfig) -> Option<String> {
        None
    }
}

pub(super) fn of(driver: Driver) -> &'static dyn ClusterDriver {
    match driver {
        Driver::Native => &native::Native,
        Driver::Kind => &kind::Kind,
        Driver::External => &external::External,
    }
}
