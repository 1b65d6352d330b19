//! The stored data that a change would take along, by the routes that can be foreseen.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ops::Range;

use anyhow::Result;
use serde_json::Value;

use crate::k8s::api::{Api, status_of};
use crate::k8s::json::Fields;
use crate::k8s::object::Id;

pub const CLAIM: &str = "PersistentVolumeClaim";

/// The objects of a core kind, in a namespace or in all. An account that may not list them sees none.
pub async fn list(api: &Api, kind: &str, namespace: &str) -> Result<Vec<(Id, Value)>> {
    let objects = match api.list(("v1", kind), namespace, &[]).await {
        Err(error) if status_of(&error) == Some(403) => Vec::new(),
        other => other?,
    };
    Ok(objects.into_iter().map(|it| (Id::new("v1", kind, it.namespace(), it.name()), it)).collect())
}

/// The claims, volumes and namespaces that Kubernetes deletes along with the `doomed` objects,
/// through any number of owners. Each comes with the doomed one that takes it.
pub async fn dependents(api: &Api, doomed: &[&Id]) -> Result<Vec<(Id, Id)>> {
    // Only an owner that has no namespace can own what lies outside one.
    let namespaces: BTreeSet<&str> = doomed.iter().map(|id| &*id.namespace).collect();
    let places = match namespaces.contains("") {
        true => vec![(CLAIM, ""), ("PersistentVolume", ""), ("Namespace", "")],
        false => namespaces.iter().map(|namespace| (CLAIM, *namespace)).collect(),
    };
    let doomed: HashMap<String, &Id> = doomed.iter().map(|id| (id.text_key(), *id)).collect();
    let (mut found, mut owners) = (Vec::new(), Owners { api, read: HashMap::new() });
    for (kind, namespace) in places {
        for (id, holder) in list(api, kind, namespace).await? {
            if !holder.is_terminating()
                && !doomed.contains_key(&id.text_key())
                && let Some(owner) = owners.among(&holder, &doomed).await?
            {
                found.push((id, owner.clone()));
            }
        }
    }
    Ok(found)
}

struct Owners<'a> {
    api: &'a Api,
    /// By uid.
    read: HashMap<String, Option<Value>>,
}

impl Owners<'_> {
    async fn among<'d>(
        &mut self,
        holder: &Value,
        doomed: &HashMap<String, &'d Id>,
    ) -> Result<Option<&'d Id>> {
        let references = |object: &Value| object["metadata"]["ownerReferences"].list().to_vec();
        let (mut pending, mut seen) = (references(holder), HashSet::new());
        while let Some(reference) = pending.pop() {
            let uid = reference["uid"].text().to_owned();
            if !seen.insert(uid.clone()) {
                continue;
            }
            if !self.read.contains_key(&uid) {
                let [api_version, kind, name] =
                    ["apiVersion", "kind", "name"].map(|key| reference[key].text());
                let owner = match self.api.get(&Id::new(api_version, kind, holder.namespace(), name)).await {
                    Err(error) if status_of(&error) == Some(403) => None,
                    other => other?,
                };
                self.read.insert(uid.clone(), owner.filter(|owner| owner.uid() == uid));
            }
            let Some(owner) = self.read[&uid].as_ref().filter(|owner| !is_scratch(holder, owner)) else {
                continue;
            };
            if let Some(id) = doomed.get(&Id::of(owner).text_key()) {
                return Ok(Some(id));
            }
            pending.extend(references(owner));
        }
        Ok(None)
    }
}

/// Whether it is the claim of a pod's `ephemeral` volume, which is meant to go with the pod.
fn is_scratch(claim: &Value, pod: &Value) -> bool {
    let mut ephemeral = pod["spec"]["volumes"].list().iter().filter(|volume| volume["ephemeral"].is_object());
    ephemeral.any(|volume| claim.name() == format!("{}-{}", pod.name(), volume["name"].text()))
}

pub fn is_stateful_set(id: &Id) -> bool {
    id.group_kind() == ("apps", "StatefulSet")
}

/// Whether a StatefulSet deletes the claims of the replicas that it loses.
pub fn deletes_when_scaled(set: &Value) -> bool {
    set["spec"]["persistentVolumeClaimRetentionPolicy"]["whenScaled"] == "Delete"
}

/// The numbers of a StatefulSet's pods.
pub fn ordinals(set: &Value) -> Range<i64> {
    let start = set["spec"]["ordinals"]["start"].count();
    start..start.saturating_add(set["spec"]["replicas"].as_i64().unwrap_or(1))
}

/// The number of the StatefulSet's pod that a claim is made for.
pub fn ordinal_of(claim: &Id, set: &Value) -> Option<i64> {
    let (stem, ordinal) = claim.name.rsplit_once('-').filter(|_| claim.namespace == set.namespace())?;
    let template = stem.strip_suffix(set.name())?.strip_suffix('-')?;
    let is_its = set["spec"]["volumeClaimTemplates"].list().iter().any(|each| each.name() == template);
    ordinal.parse().ok().filter(|_| is_its)
}

/// The claims of a live StatefulSet's pods, but for those of the pods that are `kept`.
pub async fn claims_beyond(api: &Api, set: &Value, kept: Range<i64>) -> Result<Vec<Id>> {
    let now = ordinals(set);
    if now.is_empty() || (kept.start <= now.start && now.end <= kept.end) {
        return Ok(Vec::new());
    }
    let is_lost = |id: &Id| ordinal_of(id, set).is_some_and(|it| now.contains(&it) && !kept.contains(&it));
    Ok(list(api, CLAIM, set.namespace()).await?.into_iter().map(|(id, _)| id).filter(is_lost).collect())
}

/// Whether a change makes Kubernetes delete a volume that has outlived its claim.
pub fn reclaims(wanted: &Value, live: &Value) -> bool {
    let deletes = |volume: &Value| volume["spec"]["persistentVolumeReclaimPolicy"] == "Delete";
    live["status"]["phase"] == "Released" && deletes(wanted) && !deletes(live)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_claim_is_told_from_those_of_sets_with_like_names() {
        let spec = json!({"volumeClaimTemplates": [{"metadata": {"name": "data"}}]});
        let set = json!({"metadata": {"name": "db", "namespace": "shop"}, "spec": spec});
        let ordinal = |namespace, name| ordinal_of(&Id::new("v1", CLAIM, namespace, name), &set);
        assert_eq!(ordinal("shop", "data-db-12"), Some(12));
        for name in ["data-old-db-0", "data-db-1-0", "logs-db-0", "data-db", "datadb-0"] {
            assert_eq!(ordinal("shop", name), None, "{name}");
        }
        assert_eq!(ordinal("other", "data-db-0"), None);
    }

    #[test]
    fn only_a_released_volume_goes_when_its_policy_changes() {
        let volume = |policy, phase| json!({"spec": {"persistentVolumeReclaimPolicy": policy}, "status": {"phase": phase}});
        assert!(reclaims(&volume("Delete", ""), &volume("Retain", "Released")));
        assert!(!reclaims(&volume("Delete", ""), &volume("Retain", "Bound")));
        assert!(!reclaims(&volume("Retain", ""), &volume("Retain", "Released")));
    }
}
