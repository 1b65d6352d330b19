//! What each deployer has applied. It is kept with the cluster's state, outside the project and
//! the cluster, where no manifest can change it.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::PathBuf;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use xianyun_cli_def::workloads::Failure;

use super::ownership;
use crate::cluster::Cluster;
use crate::k8s::object::Id;
use crate::sys::files;

/// Begins the name of a check's entry. No deployer's name has a dot.
pub const CHECK_PREFIX: &str = "check.";

/// A ConfigMap or Secret that a deployer's pods use and that it does not hold, with a digest of its
/// content at the time. That is empty if there was no such object.
pub type Borrowed = (Id, String);

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Entry {
    /// What the last deploy set out to apply.
    pub objects: Vec<Id>,
    /// What else it may have left: objects of earlier deploys, and helm hooks.
    pub others: Vec<Id>,
    /// The namespaces in which it has had a helm release.
    pub releases: BTreeSet<String>,
    /// A digest of what it was made from.
    pub inputs: String,
    /// The ids of the archived images that it uses, by name, and the names of the built ones, by build.
    pub images: BTreeMap<String, String>,
    pub borrowed: Vec<Borrowed>,
    pub progress: Progress,
    /// By [`Id::text_key`].
    pub baselines: BTreeMap<String, Baseline>,
    /// The content of each borrowed object that was missing at first and came during the rollout.
    pub awaited: BTreeMap<String, String>,
    pub helm: Option<HelmState>,
    /// The deployer's `prune`, which still holds once it has left xianyun.yaml.
    pub prune: bool,
    /// The namespaces in which Pod Security is lifted for its pods.
    pub opened: BTreeSet<String>,
    /// The project's claims that its Jobs have run with, each with its uid.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub volumes: Vec<(Id, String)>,
    /// Whether a Job was last started on volumes that an earlier run had used.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub ran_on_old_data: bool,
}

/// One object as a deploy last found or left it.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Baseline {
    /// A digest of the object that the files gave.
    pub sent: String,
    /// A digest of what the cluster stored, apart from the replicas and what other programs add.
    pub stored: String,
    /// Its uid, if the project made it.
    pub made: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replicas: Option<i64>,
    /// What was done by hand up to this time of the API server's is left alone.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub accepted_until: String,
}

impl Baseline {
    /// For an object that is about to be sent: after an interruption, it may be either version.
    pub fn void(&mut self) {
        self.sent.clear();
    }
}

/// What else a helm release was made from.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct HelmState {
    /// A digest of its hooks.
    pub hooks: String,
    /// A digest of the API versions that the cluster served, which a chart can ask about.
    pub served: String,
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
    /// A damaged entry reads as that of an interrupted deploy, so the next deploy writes it anew.
    pub fn load(cluster: &Cluster, name: &str) -> Result<Option<Self>> {
        let path = path(cluster, name);
        Ok(files::load_unless_damaged(&path)?.or_else(|| path.exists().then(Self::default)))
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

    /// What the ledger vouches for about an object.
    pub fn baseline(&self, id: &Id) -> Option<&Baseline> {
        self.baselines.get(&id.text_key()).filter(|baseline| !baseline.sent.is_empty())
    }

    /// The field manager that its objects were applied with.
    pub fn manager(&self) -> &'static str {
        ownership::manager(self.helm.is_some())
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_entries_of_each_release_open_whole() {
        assert_eq!(files::released::<Entry>("state/clusters/shop/deployed/*.json").len(), 6);
    }
}
