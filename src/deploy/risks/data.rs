//! The risks to stored data.

use anyhow::Result;
use serde_json::Value;

use super::danger::{Danger, Risks, reach};
use crate::application::Node;
use crate::deploy::changes::{Changes, State};
use crate::deploy::leftovers::Leftover;
use crate::deploy::{Environment, losses, stamps};
use crate::k8s::json::Fields;
use crate::k8s::object::{Id, Object};

const PROVISIONED_BY: &str = "pv.kubernetes.io/provisioned-by";

pub async fn of_pruning(env: &Environment, leftovers: &[Leftover]) -> Result<Risks> {
    let ids: Vec<&Id> = leftovers.iter().map(|leftover| &leftover.id).collect();
    let saves_checkpoints = env.cluster.capabilities()?.saves_checkpoints;
    let missed = ids.iter().filter(|id| is_missed(id, saves_checkpoints));
    let mut risks = of_deleting(env, &ids).await?;
    risks.extend(missed.map(|id| (Danger::DeletesData, format!("{id}: the files no longer hold it"))));
    Ok(risks)
}

/// Whether deleting it loses data. With no checkpoint, that may be the only copy of a key or a record.
pub fn is_missed(id: &Id, saves_checkpoints: bool) -> bool {
    id.holds_data() || (!saves_checkpoints && (id.is_secret() || id.is_custom()))
}

/// What holds data, and would go along with these objects.
pub async fn of_deleting(env: &Environment, doomed: &[&Id]) -> Result<Risks> {
    let dependents = losses::dependents(&env.api, doomed).await?.into_iter();
    Ok(dependents
        .map(|(id, owner)| (Danger::DeletesData, format!("{id}: it goes with its owner {owner}")))
        .collect())
}

/// The StatefulSet that an autoscaler scales.
pub fn scaled_set(Object { id, body, .. }: &Object) -> Option<Id> {
    let target = Some(&body["spec"]["scaleTargetRef"]).filter(|target| target["kind"] == "StatefulSet")?;
    Some(Id::new("apps/v1", "StatefulSet", &id.namespace, target["name"].text()))
}

/// The claims that StatefulSets would delete on losing replicas.
pub async fn of_scaling(changes: &Changes<'_>) -> Result<Risks> {
    let (api, mut risks) = (&changes.env.api, Risks::new());
    let is_changed = |index: usize| changes.comparisons[index].state != State::Same;
    for (index, object @ Object { id, body, .. }) in changes.objects.iter().enumerate() {
        let (set, kept) = if let Some(target) = scaled_set(object) {
            let in_files = changes.objects.iter().position(|other| other.id == target);
            if !is_changed(index) && !in_files.is_some_and(is_changed) {
                continue;
            }
            let Some(set) = api.get(&target).await? else { continue };
            let sets = in_files.map(|index| &changes.objects[index].body).into_iter().chain([&set]);
            if !sets.into_iter().any(losses::deletes_when_scaled) {
                continue;
            }
            let start = losses::ordinals(&set).start;
            (set, start..start.saturating_add(body["spec"]["minReplicas"].as_i64().unwrap_or(1)))
        } else if losses::is_stateful_set(id) && is_changed(index) {
            let Some(set) = changes.live(index) else { continue };
            if ![body, &set].into_iter().any(losses::deletes_when_scaled) {
                continue;
            }
            // Only the cluster knows what becomes of replicas that the files leave out.
            let after = changes.preview(index).await.unwrap_or_else(|_| body.clone());
            if !losses::deletes_when_scaled(&after) {
                continue;
            }
            (set, losses::ordinals(&after))
        } else {
            continue;
        };
        let lost = losses::claims_beyond(api, &set, kept).await?.into_iter();
        risks.extend(
            lost.map(|claim| (Danger::DeletesData, format!("{claim}: it goes when {id} scales down"))),
        );
    }
    Ok(risks)
}

/// The claims that an object's pods may write to.
pub fn written_claims(body: &Value) -> Vec<Id> {
    let is_read_only =
        |field: &str| body.pointer(&field.replace("claimName", "readOnly")) == Some(&Value::Bool(true));
    let claims = Node::of(body).references.into_iter().filter(|each| each.to.kind == losses::CLAIM);
    claims.filter(|each| !is_read_only(&each.field)).map(|each| each.to).collect()
}

/// The hand-made volumes on the host that these objects' pods may write to. Each is worded as when
/// it was made, so that one yes covers both.
pub async fn of_host_volumes(env: &Environment, objects: &[&Object]) -> Result<Risks> {
    let claims: Vec<Id> = objects.iter().flat_map(|object| written_claims(&object.body)).collect();
    let sets: Vec<_> = objects.iter().filter(|object| losses::is_stateful_set(&object.id)).collect();
    let mut risks = Risks::new();
    if claims.is_empty() && sets.is_empty() {
        return Ok(risks);
    }
    for (id, mut volume) in losses::list(&env.api, "PersistentVolume", "").await? {
        let bound = &volume["spec"]["claimRef"];
        let claim = Id::new("v1", losses::CLAIM, bound["namespace"].text(), bound["name"].text());
        let is_used =
            claims.contains(&claim) || sets.iter().any(|set| losses::ordinal_of(&claim, &set.body).is_some());
        if is_used && (volume.annotation(PROVISIONED_BY).is_empty() || stamps::is_ours(&env.project, &volume))
        {
            volume["kind"] = id.kind.as_str().into();
            risks.extend(reach(&volume).into_iter().map(|(danger, path)| (danger, format!("{id}: {path}"))));
        }
    }
    Ok(risks)
}
