//! What each deployer has applied. It is kept with the cluster's state, outside the project and
//! the cluster, where no manifest can change it.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::PathBuf;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use xianyun_cli_def::workloads::Failure;

use super::stamps::Borrowed;
use crate::cluster::Cluster;
use crate::k8s::object::Id;
use crate::sys::files;

/// Begins the name of a check's entry. No deployer's name has a dot.
pub const CHECK_PREFIX: &str = "check.";

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Entry {
    /// What the last deploy set out to apply.
    pub objects: Vec<Id>,
    /// What else it may have left: objects of earlier deploys, and helm hooks.
    pub others: Vec<Id>,
    /// The namespaces in which it has had a helm release.
    pub releases: BTreeSet<String>,
    /// A digest of what it was made from.
    pub inputs: String,
    /// The ids of the archived images that it uses, by name.
    pub images: BTreeMap<String, String>,
    pub borrowed: Vec<Borrowed>,
    pub progress: Progress,
}

/// How far the last deploy got.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Progress {
    /// Under way, or interrupted.
    #[default]
    Applying,
    Rejected(Box<Failure>),
    Applied,
    RolledOut,
}

impl Entry {
    pub fn load(cluster: &Cluster, name: &str) -> Result<Option<Self>> {
        files::load(&path(cluster, name))
    }

    pub fn store(&self, cluster: &Cluster, name: &str) -> Result<()> {
        files::store(&path(cluster, name), self)
    }

    pub fn remove(cluster: &Cluster, name: &str) -> Result<()> {
        files::remove(&path(cluster, name))
    }

    /// Makes `objects` the current ones, and gives those that no longer are.
    pub fn replace(&mut self, objects: Vec<Id>, hooks: Vec<Id>) -> Vec<Id> {
        let mut dropped = std::mem::replace(&mut self.objects, objects);
        let mut seen: HashSet<_> = self.objects.iter().map(Id::key).collect();
        dropped.retain(|id| !seen.contains(&id.key()));
        let others = self.others.iter().chain(&dropped).chain(&hooks);
        let others = others.filter(|id| seen.insert(id.key())).cloned().collect();
        self.others = others;
        dropped
    }

    pub fn workloads(&self) -> Vec<Id> {
        self.objects.iter().filter(|id| id.is_workload()).cloned().collect()
    }
}

/// The deployers and checks that have an entry.
pub fn names(cluster: &Cluster) -> Result<BTreeSet<String>> {
    let folder = cluster.dir().join("deployed");
    let mut names = BTreeSet::new();
    if folder.exists() {
        for file in std::fs::read_dir(folder)? {
            let file = file?.file_name();
            names.extend(file.to_string_lossy().strip_suffix(".json").map(str::to_owned));
        }
    }
    Ok(names)
}

fn path(cluster: &Cluster, name: &str) -> PathBuf {
    cluster.dir().join("deployed").join(format!("{name}.json"))
}
