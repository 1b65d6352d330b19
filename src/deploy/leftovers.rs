//! Objects that a deploy made and that have since left the files, and deleting them.

use std::collections::HashSet;

use anyhow::Result;

use super::declared::Declared;
use super::ledger::{self, CHECK_PREFIX, Entry};
use super::source::helm::{self, Release};
use super::{DELETION_TIMEOUT, Environment, pod_security, stamps};
use crate::k8s::api;
use crate::k8s::json::Fields;
use crate::k8s::object::Id;

pub struct Leftover {
    pub id: Id,
    pub uid: String,
    pub is_helm_hook: bool,
    /// Whether it is a Job or pod that has ended.
    pub has_ended: bool,
}

/// What a deployer made, is still there, and is neither among its `current` objects nor another's.
pub async fn find(
    env: &Environment,
    name: &str,
    entry: &Entry,
    current: &[Id],
    declared: &Declared,
) -> Result<Vec<Leftover>> {
    let current: HashSet<_> = current.iter().map(Id::key).collect();
    let ids = entry.objects.iter().chain(&entry.others);
    let ids: Vec<Id> =
        ids.filter(|id| !current.contains(&id.key()) && !declared.holds(id)).cloned().collect();
    let maker = stamps::maker(&env.project, name);
    let mut leftovers = Vec::new();
    for (live, id) in env.api.get_all(&ids).await?.into_iter().zip(ids) {
        let Some(live) = live else { continue };
        if live.annotation(stamps::MADE_BY) == maker && !live.is_terminating() && !helm::is_kept(&live) {
            let has_ended = matches!(live["status"]["phase"].text(), "Succeeded" | "Failed")
                || ["Complete", "Failed"].iter().any(|kind| live.condition(kind, "True").is_some());
            leftovers.push(Leftover {
                uid: live.uid().to_owned(),
                is_helm_hook: !live.annotation("helm.sh/hook").is_empty(),
                has_ended: has_ended && id.runs_once(),
                id,
            });
        }
    }
    Ok(leftovers)
}

/// Deletes leftovers, and waits until they can no longer prop anything up.
pub async fn prune(env: &Environment, leftovers: &[Leftover]) -> Result<()> {
    for stage in (0..=Id::LAST_STAGE).rev() {
        let mut deletions = Vec::new();
        for Leftover { id, uid, .. } in leftovers.iter().filter(|leftover| leftover.id.stage() == stage) {
            deletions.push(async move {
                match id.group_kind() {
                    // These stay for as long as the old pods do, and no new pod can use them.
                    ("", "PersistentVolumeClaim" | "PersistentVolume") => env.api.delete(id, uid).await,
                    _ => env.api.delete_and_wait(id, uid, DELETION_TIMEOUT).await,
                }
            });
        }
        api::each(deletions).await?;
    }
    Ok(())
}

/// Deletes what the last run of the check with this ledger entry has left, apart from the `current`
/// objects and those that hold data.
pub async fn clear_check(env: &Environment, name: &str, entry: &mut Entry, current: &[Id]) -> Result<()> {
    let found = find(env, name, entry, current, &Declared::default()).await?;
    for Leftover { id, uid, .. } in found.iter().filter(|leftover| !leftover.id.holds_data()) {
        env.api.delete(id, uid).await?;
    }
    entry.objects.retain(|id| id.holds_data() || current.contains(id));
    entry.others.retain(Id::holds_data);
    Ok(())
}

/// A deployer that is in the ledger, and no longer in xianyun.yaml.
pub struct Retired {
    pub name: String,
    pub entry: Entry,
    pub leftovers: Vec<Leftover>,
}

impl Retired {
    pub async fn all(env: &Environment, declared: &Declared) -> Result<Vec<Self>> {
        let mut retired = Vec::new();
        for name in ledger::names(&env.cluster)? {
            if !name.starts_with(CHECK_PREFIX) && !env.project.config.deployers.contains_key(&name) {
                let entry = Entry::load(&env.cluster, &name)?.unwrap_or_default();
                let leftovers = find(env, &name, &entry, &[], declared).await?;
                retired.push(Self { name, entry, leftovers });
            }
        }
        Ok(retired)
    }

    /// helm is not asked to uninstall, since it would also delete what has moved to another
    /// deployer, and run hooks that nobody has reviewed.
    pub async fn prune(&self, env: &Environment) -> Result<()> {
        prune(env, &self.leftovers).await?;
        for namespace in &self.entry.releases {
            Release::new(env, &self.name, namespace).forget().await?;
        }
        pod_security::close(env, &self.name, &self.entry.opened).await?;
        super::host_paths::keep_only(env, &self.name, []).await?;
        Entry::remove(&env.cluster, &self.name)
    }
}

/// Whether objects of this kind do nothing unless another names them.
pub fn is_passive(id: &Id) -> bool {
    id.is_configuration() || matches!(id.group_kind(), ("", "PersistentVolumeClaim" | "ServiceAccount"))
}
