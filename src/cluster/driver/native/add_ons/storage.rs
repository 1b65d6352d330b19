//! Gives each claim a folder of the node as its volume, and deletes the folder after the claim.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim, PersistentVolumeClaimSpec};
use k8s_openapi::api::storage::v1::StorageClass;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::api::{DeleteParams, ListParams, Patch, PatchParams};
use kube::core::{Selector, SelectorExt};
use kube::{Api, Client, Resource, ResourceExt};
use serde_json::json;

use super::objects::{apply, control};
use crate::cluster::driver::native::addresses::NODE_NAME;
use crate::sys::files;

const CLASS: &str = "xianyun";
/// The default classes of kind and minikube, and of k3s. Each is served while the project makes nothing
/// of that name. They have no objects: a class's provisioner cannot change, so a project's own would clash.
const CUSTOMARY_CLASSES: [&str; 2] = ["standard", "local-path"];
const PROVISIONER: &str = "xianyun/local";
const PROVISIONED_BY: &str = "pv.kubernetes.io/provisioned-by";
/// Inside the node. It lies in the cluster's state folder.
const VOLUMES: &str = "/var/lib/volumes";
/// How long a claim waits for a hand-made volume that is being applied along with it.
const GRACE: Duration = Duration::from_secs(2);

pub fn serves_class(name: &str) -> bool {
    name == CLASS || CUSTOMARY_CLASSES.contains(&name)
}

pub async fn install(client: &Client) -> Result<()> {
    let annotations = json!({"storageclass.kubernetes.io/is-default-class": "true"});
    let class = json!({"metadata": {"name": CLASS, "annotations": annotations}, "provisioner": PROVISIONER});
    apply(client, "storage.k8s.io/v1", "StorageClass", class).await
}

pub async fn provision(client: &Client) {
    let mut first_seen = HashMap::new();
    control(client, "", async |mut claims: Vec<PersistentVolumeClaim>| {
        let is_pending = |claim: &PersistentVolumeClaim| {
            claim.meta().deletion_timestamp.is_none()
                && claim.status.as_ref().is_some_and(|status| status.phase.as_deref() == Some("Pending"))
        };
        claims.retain(is_pending);
        first_seen.retain(|uid, _| claims.iter().any(|claim| claim.uid() == *uid));
        if claims.is_empty() {
            return Ok(false);
        }
        let classes = Api::<StorageClass>::all(client.clone()).list(&ListParams::default()).await?.items;
        let api = Api::<PersistentVolume>::all(client.clone());
        let mut volumes = api.list(&ListParams::default()).await?.items;
        let mut is_waiting = false;
        for claim in &claims {
            let waited = first_seen.entry(claim.uid()).or_insert_with(Instant::now).elapsed();
            let decision = decide(claim, &classes, &volumes);
            is_waiting |= decision != Decision::NotOurs;
            match decision {
                Decision::Reserve(name) => {
                    let reserved = Patch::Merge(json!({"spec": {"claimRef": claim.object_ref(&())}}));
                    api.patch(&name, &PatchParams::default(), &reserved).await?;
                    volumes.retain(|volume| volume.name_any() != name);
                }
                Decision::Provision(policy) if waited >= GRACE => {
                    if let Err(error) = make_volume(client, claim, &policy).await {
                        report_failure(client, claim, &error).await?;
                        first_seen.remove(&claim.uid());
                    }
                }
                Decision::Provision(_) | Decision::Wait | Decision::NotOurs => {}
            }
        }
        Ok(is_waiting)
    })
    .await;
}

#[derive(Debug, PartialEq)]
enum Decision {
    NotOurs,
    /// Kubernetes is about to bind it, or it asks for a particular volume that may yet come.
    Wait,
    /// This hand-made volume has no class. Without a default class the claim would have none either,
    /// and would bind to it, so it is reserved for the claim.
    Reserve(String),
    /// With this reclaim policy.
    Provision(String),
}

fn decide(claim: &PersistentVolumeClaim, classes: &[StorageClass], volumes: &[PersistentVolume]) -> Decision {
    let Some(spec) = &claim.spec else { return Decision::NotOurs };
    let wanted = spec.storage_class_name.as_deref().unwrap_or_default();
    let class = classes.iter().find(|class| class.name_any() == wanted);
    let is_hand_made = |volume: &&PersistentVolume| !volume.annotations().contains_key(PROVISIONED_BY);
    let is_customary = CUSTOMARY_CLASSES.contains(&wanted)
        && !volumes.iter().filter(is_hand_made).any(|it| class_of(it) == wanted);
    if !class.map_or(is_customary, |class| class.provisioner == PROVISIONER) {
        return Decision::NotOurs;
    }
    let holder = |volume: &PersistentVolume| volume.spec.as_ref()?.claim_ref.clone();
    let is_held_for_it = |volume: &PersistentVolume| {
        holder(volume).is_some_and(|held| {
            (&held.name, &held.namespace) == (&claim.meta().name, &claim.meta().namespace)
                && held.uid.is_none_or(|uid| Some(uid) == claim.uid())
        })
    };
    if volumes.iter().any(is_held_for_it) {
        return Decision::Wait;
    }
    let is_free = |volume: &&PersistentVolume| {
        wanted == CLASS && class_of(volume).is_empty() && holder(volume).is_none()
    };
    let fitting = volumes.iter().filter(is_free).filter(|volume| fits(spec, volume));
    if let Some(smallest) = fitting.min_by(|a, b| capacity(a).total_cmp(&capacity(b))) {
        return Decision::Reserve(smallest.name_any());
    }
    if spec.volume_name.is_some()
        || spec.selector.is_some()
        || spec.data_source.is_some()
        || spec.volume_mode.as_deref() == Some("Block")
    {
        return Decision::Wait;
    }
    Decision::Provision(
        class.and_then(|class| class.reclaim_policy.clone()).unwrap_or_else(|| "Delete".to_owned()),
    )
}

fn class_of(volume: &PersistentVolume) -> &str {
    volume.spec.as_ref().and_then(|spec| spec.storage_class_name.as_deref()).unwrap_or_default()
}

fn capacity(volume: &PersistentVolume) -> f64 {
    bytes(volume.spec.as_ref().and_then(|spec| spec.capacity.as_ref()?.get("storage")))
}

fn request(claim: &PersistentVolumeClaimSpec) -> Option<&Quantity> {
    claim.resources.as_ref()?.requests.as_ref()?.get("storage")
}

/// Kubernetes's own rules for binding, apart from the class.
fn fits(claim: &PersistentVolumeClaimSpec, volume: &PersistentVolume) -> bool {
    let Some(spec) = &volume.spec else { return false };
    let is_chosen = match (&claim.volume_name, claim.selector.clone().map(Selector::try_from)) {
        (Some(name), _) => *name == volume.name_any(),
        (None, Some(selector)) => selector.is_ok_and(|selector| selector.matches(volume.labels())),
        (None, None) => true,
    };
    is_chosen
        && volume.meta().deletion_timestamp.is_none()
        && claim.volume_mode == spec.volume_mode
        && claim
            .access_modes
            .iter()
            .flatten()
            .all(|mode| spec.access_modes.iter().flatten().any(|it| it == mode))
        && capacity(volume) >= bytes(request(claim))
}

/// The API server has checked the quantity's form.
fn bytes(quantity: Option<&Quantity>) -> f64 {
    let text = quantity.map_or("0", |quantity| &quantity.0);
    let number = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let suffix = &text[number.len()..];
    let power = suffix.chars().next().map_or(0, |unit| match unit {
        'm' => -1,
        unit => "KMGTPE".find(unit.to_ascii_uppercase()).map_or(0, |index| index as i32 + 1),
    });
    number.parse().unwrap_or(0.0) * if suffix.ends_with('i') { 1024_f64 } else { 1000_f64 }.powi(power)
}

async fn make_volume(client: &Client, claim: &PersistentVolumeClaim, reclaim_policy: &str) -> Result<()> {
    let name = format!("pvc-{}", claim.uid().unwrap_or_default());
    let folder = Path::new(VOLUMES).join(&name);
    fs::create_dir_all(&folder)?;
    // A pod may run as anyone.
    fs::set_permissions(&folder, fs::Permissions::from_mode(0o777))?;
    let spec = claim.spec.clone().unwrap_or_default();
    let on_the_node = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": [NODE_NAME]});
    let volume = json!({
        "metadata": {"name": name, "annotations": {PROVISIONED_BY: PROVISIONER}},
        "spec": {
            "capacity": {"storage": request(&spec)},
            "accessModes": spec.access_modes,
            "storageClassName": spec.storage_class_name,
            "persistentVolumeReclaimPolicy": reclaim_policy,
            "claimRef": claim.object_ref(&()),
            "local": {"path": folder},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [on_the_node]}]}},
        },
    });
    apply(client, "v1", "PersistentVolume", volume).await
}

/// On the claim, where `kubectl describe` and a verdict look for it.
async fn report_failure(client: &Client, claim: &PersistentVolumeClaim, error: &anyhow::Error) -> Result<()> {
    let event = json!({
        "metadata": {"name": format!("pvc-{}", claim.uid().unwrap_or_default()), "namespace": claim.namespace()},
        "involvedObject": claim.object_ref(&()),
        "type": "Warning",
        "reason": "ProvisioningFailed",
        "message": format!("{error:#}"),
        "source": {"component": PROVISIONER},
        "lastTimestamp": Time(Timestamp::now()),
    });
    apply(client, "v1", "Event", event).await
}

pub async fn reclaim(client: &Client) {
    let api = Api::<PersistentVolume>::all(client.clone());
    control(client, "", async |volumes: Vec<PersistentVolume>| {
        for volume in volumes.iter().filter(|volume| is_abandoned(volume)) {
            // By its name, which cannot be a path, and never by what its spec says.
            let folder = Path::new(VOLUMES).join(volume.name_any());
            tokio::task::spawn_blocking(move || files::remove(&folder)).await??;
            api.delete(&volume.name_any(), &DeleteParams::default()).await?;
        }
        Ok(false)
    })
    .await;
}

fn is_abandoned(volume: &PersistentVolume) -> bool {
    volume.annotations().get(PROVISIONED_BY).is_some_and(|name| name == PROVISIONER)
        && volume.status.as_ref().is_some_and(|status| status.phase.as_deref() == Some("Released"))
        && volume
            .spec
            .as_ref()
            .is_some_and(|spec| spec.persistent_volume_reclaim_policy.as_deref() == Some("Delete"))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value};

    use super::*;

    fn decision(mut claim: Value, mut volume: Value) -> Decision {
        claim["accessModes"] = json!(["ReadWriteOnce"]);
        claim["resources"] = json!({"requests": {"storage": "1Gi"}});
        volume["accessModes"] = json!(["ReadWriteOnce"]);
        let class = from_value(json!({"metadata": {"name": CLASS}, "provisioner": PROVISIONER})).unwrap();
        let volume = from_value(json!({"metadata": {"name": "disk"}, "spec": volume})).unwrap();
        decide(
            &from_value(json!({"metadata": {"name": "data"}, "spec": claim})).unwrap(),
            &[class],
            &[volume],
        )
    }

    fn of_size(size: &str) -> Value {
        json!({"capacity": {"storage": size}})
    }

    #[test]
    fn a_hand_made_volume_that_fits_comes_before_a_new_one() {
        let claim = json!({"storageClassName": CLASS});
        assert_eq!(decision(claim.clone(), of_size("1024Mi")), Decision::Reserve("disk".to_owned()));
        assert_eq!(decision(claim, of_size("1G")), Decision::Provision("Delete".to_owned()));
    }

    #[test]
    fn a_claim_for_a_particular_volume_gets_no_other() {
        let claim = json!({"storageClassName": CLASS, "volumeName": "other"});
        assert_eq!(decision(claim, of_size("2Gi")), Decision::Wait);
    }

    #[test]
    fn the_class_standard_is_served_unless_the_project_provides_it() {
        let claim = json!({"storageClassName": "standard"});
        assert_eq!(decision(claim.clone(), of_size("2Gi")), Decision::Provision("Delete".to_owned()));
        assert_eq!(decision(claim.clone(), claim), Decision::NotOurs);
        assert_eq!(decision(json!({"storageClassName": "fast"}), of_size("2Gi")), Decision::NotOurs);
    }
}
