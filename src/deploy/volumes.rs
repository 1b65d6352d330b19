//! Which volumes a deployer's Jobs have run on. A migration or a seed that ran before a volume was
//! made anew has left nothing in the new one, so it runs again.

use anyhow::Result;

use super::Environment;
use super::ledger::Entry;
use super::losses::{self, CLAIM};
use crate::k8s::api::{self, Api};
use crate::k8s::json::Fields;
use crate::k8s::object::{Id, Object};

pub fn is_job(id: &Id) -> bool {
    id.group_kind() == ("batch", "Job")
}

/// The claims that have been made anew since the Jobs ran, or that applying `objects` makes anew.
pub async fn made_anew(api: &Api, entry: &Entry, objects: &[Object]) -> Result<Vec<Id>> {
    let claims: Vec<Id> = entry.volumes.iter().map(|(id, _)| id.clone()).collect();
    let uids = api.get_all_as(&claims, |live| live.uid().to_owned()).await?;
    let makes = |Object { id, body, .. }: &Object, claim: &Id| {
        id == claim
            || losses::is_stateful_set(id)
                && losses::ordinal_of(claim, body).is_some_and(|it| losses::ordinals(body).contains(&it))
    };
    let anew = entry.volumes.iter().zip(uids).filter(|((claim, before), now)| match now {
        Some(now) => now != before,
        None => objects.iter().any(|object| makes(object, claim)),
    });
    Ok(anew.map(|((claim, _), _)| claim.clone()).collect())
}

/// Adds the project's claims that are not yet on record, if the deployer has Jobs.
pub async fn note(env: &Environment, entry: &mut Entry) -> Result<()> {
    let hooks = entry.others.iter().filter(|_| entry.helm.is_some());
    if !entry.objects.iter().chain(hooks).any(is_job) {
        entry.volumes.clear();
        return Ok(());
    }
    let namespaces = env.namespaces()?;
    let lists = namespaces.iter().map(|namespace| losses::list(&env.api, CLAIM, namespace));
    for (id, claim) in api::each(lists.collect()).await?.into_iter().flatten() {
        // One that a pod owns comes and goes with that pod.
        let is_scratch = claim["metadata"]["ownerReferences"].list().iter().any(|it| it["kind"] == "Pod");
        if !is_scratch && !entry.volumes.iter().any(|(known, _)| *known == id) {
            entry.volumes.push((id, claim.uid().to_owned()));
        }
    }
    Ok(())
}
