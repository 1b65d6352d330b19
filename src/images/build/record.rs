//! What is remembered of each build, in the cluster's state folder.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::context::listing::{Fingerprint, Selection};
use crate::cluster::Cluster;
use crate::images::oci::Descriptor;
use crate::sys::files;

#[derive(Default, Serialize, Deserialize)]
pub struct Record {
    /// A digest of all that the last image was built from.
    pub inputs: String,
    /// What that image read from its context.
    #[serde(default)]
    pub reads: Vec<Selection>,
    /// The state that this was in.
    pub context: Fingerprint,
    /// The ids of its last images, oldest first.
    pub ids: Vec<String>,
    /// The names under which the cluster has its images, oldest first.
    pub delivered: Vec<String>,
    /// The layers of the last of those, by the digest of their uncompressed content.
    pub layers: BTreeMap<String, Descriptor>,
}

impl Record {
    /// A record that is missing or damaged only costs a build.
    pub fn load(cluster: &Cluster, name: &str) -> Self {
        files::load(&path(cluster, name)).ok().flatten().unwrap_or_default()
    }

    pub fn store(&self, cluster: &Cluster, name: &str) -> Result<()> {
        files::store(&path(cluster, name), self)
    }

    /// Keeps another task, such as a second Job check's, from the same build.
    pub async fn lock(cluster: &Cluster, name: &str) -> Result<std::fs::File> {
        files::create_private_dir(&cluster.dir().join("contexts"))?;
        files::lock(&cluster.dir().join("contexts").join(format!("{name}.lock"))).await
    }

    /// The id of the last image.
    pub fn id(&self) -> Option<&str> {
        self.ids.last().map(String::as_str)
    }
}

fn path(cluster: &Cluster, name: &str) -> PathBuf {
    cluster.dir().join("builds").join(format!("{name}.json"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_released_record_opens_whole() {
        assert!(files::released::<Record>("state/clusters/shop/builds/web.json")[0].id().is_some());
    }
}
