//! Running one deployed Job again.

use anyhow::{Context, Result, bail, ensure};

use super::changes::Changes;
use super::declared::Declared;
use super::ledger::Entry;
use super::risks::{self, Risks};
use super::source::Lookups;
use super::write::Write;
use super::{DELETION_TIMEOUT, DeployerSnapshot, Environment, stamps};
use crate::k8s::json::Fields;
use crate::k8s::object::{DIGEST, Id, Object};

/// A Job that the cluster holds as its files have it.
pub struct Rerun {
    deployer: String,
    job: Object,
    uid: String,
    pub risks: Risks,
}

impl Rerun {
    pub async fn survey(env: &Environment, deployer: &str, id: &Id) -> Result<Self> {
        let snapshot = DeployerSnapshot::load(&env.project, deployer).await;
        // The reason is left to `deploy`, which clears it of secrets.
        let objects = snapshot.render(env, Lookups::Live).await.ok();
        let objects = objects.with_context(|| format!("{deployer} cannot be rendered; `deploy` says why"))?;
        let changes = Changes::find(env, &snapshot, objects, &Declared::new(env, false)).await?;
        let index = changes.objects.iter().position(|object| object.id.key() == id.key());
        let Some((index, live)) = index.and_then(|index| Some((index, changes.live(index)?))) else {
            bail!("{id} has left the files or the cluster; run `deploy`");
        };
        let mut job = changes.objects[index].clone();
        ensure!(stamps::is_ours(&env.project, &live), "xianyun did not make {id}, so it does not delete it");
        ensure!(
            live.annotation(DIGEST) == job.body.annotation(DIGEST),
            "{id} has changed since it ran; `deploy` runs it as it is now"
        );
        changes.release.iter().for_each(|release| release.mark(&mut job));
        let mut risks = risks::of_check(env, std::slice::from_ref(&job)).await?;
        risks.extend(risks::of_deleting(env, &[id]).await?);
        Ok(Self { deployer: deployer.to_owned(), job, uid: live.uid().to_owned(), risks })
    }

    /// Call it with the lock held. If it is cut off, the next `deploy` makes the Job.
    pub async fn start(&self, env: &Environment) -> Result<()> {
        let mut entry = Entry::load(&env.cluster, &self.deployer)?.unwrap_or_default();
        let (api, Object { id, body, .. }, manager) = (&env.api, &self.job, entry.manager());
        api.delete_and_wait(id, &self.uid, DELETION_TIMEOUT).await?;
        let write =
            Write { api, body, live: None, manager, accepted_until: String::new(), is_autoscaled: false };
        let stored = write.commit().await?;
        if let Some(baseline) = entry.baselines.get_mut(&id.text_key()) {
            stored.uid().clone_into(&mut baseline.made);
            baseline.observe(&stored, manager);
        }
        entry.store(&env.cluster, &self.deployer)
    }
}
