//! A pod waits for a claim, and the claim for a volume.

use std::time::Duration;

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim as Claim};
use k8s_openapi::api::storage::v1::StorageClass;

use super::{Case, startup};
use crate::k8s::pod;
use crate::k8s::typed::{OptionalList, OptionalText, Typed, amount, selects, spell, spell_selector};
use crate::verdict::judge::Cause;
use crate::verdict::judge::names::alternatives;

/// A provisioner on this machine that has not answered by now is not there.
const PROVISIONING: Duration = Duration::from_secs(20);

pub(super) fn cause(case: Case<'_>) -> Option<Cause> {
    let pod = case.pod()?;
    let volumes = pod::spec(pod).volumes.list().iter();
    let names = volumes.filter_map(|volume| Some(&volume.persistent_volume_claim.as_ref()?.claim_name));
    let mut claims = names.filter_map(|name| case.snapshot().get::<Claim>(pod.namespace(), name));
    let is_about_storage = ["olume", "claim"].iter().any(|word| case.problem.said.contains(word));
    let unbound = claims.find_map(|claim| {
        let is_pending = claim.status.as_ref().is_none_or(|status| status.phase.text() != "Bound");
        let (field, hint, certain) = why_unbound(case, claim).filter(|_| is_pending && is_about_storage)?;
        Some(written_in(case, claim, field, hint).certain_if(certain && !case.rules.more_may_come))
    });
    unbound.or_else(|| startup::references(case).filter(|_| is_about_storage))
}

/// A StatefulSet's claims are written as its templates.
fn written_in(case: Case<'_>, claim: &Claim, field: &str, hint: String) -> Cause {
    let set = case.snapshot().get::<StatefulSet>(claim.namespace(), &case.workload.name);
    let templates =
        set.and_then(|set| set.spec.as_ref()).map_or(&[][..], |spec| spec.volume_claim_templates.list());
    let pod = case.pod().map_or("", |pod| pod.name());
    match templates.iter().position(|template| claim.name() == format!("{}-{pod}", template.name())) {
        Some(index) => Cause::new(
            case.workload.clone(),
            format!("/spec/volumeClaimTemplates/{index}/spec/{field}"),
            hint,
        ),
        None => Cause::new(claim.id(), format!("/spec/{field}"), hint),
    }
}

/// The claim's field at fault, the hint, and whether it is certain.
fn why_unbound(case: Case<'_>, claim: &Claim) -> Option<(&'static str, String, bool)> {
    let (snapshot, spec, name) = (case.snapshot(), claim.spec.as_ref()?, claim.name());
    if !snapshot.knows::<PersistentVolume>("") || !snapshot.knows::<StorageClass>("") {
        return None;
    }
    let volumes = || snapshot.all::<PersistentVolume>("");
    if let Some(wanted) = spec.volume_name.as_deref().filter(|name| !name.is_empty()) {
        let (field, why) = match snapshot.get::<PersistentVolume>("", wanted) {
            Some(volume) => misfits(claim, volume).into_iter().find(|(field, _)| *field != "selector")?,
            None => {
                let others = alternatives(wanted, volumes().map(|each| each.name()));
                ("volumeName", format!("names the PersistentVolume {wanted}, which does not exist; {others}"))
            }
        };
        return Some((field, format!("the claim {name} {why}"), true));
    }

    let class_name = spec.storage_class_name.text();
    let class = snapshot.get::<StorageClass>("", class_name);
    let is_provided = class.is_none() && case.scope.provided_classes.iter().any(|name| name == class_name);
    if is_provided && spec.selector.is_none() && case.rules.age(claim.created()) < PROVISIONING {
        return None;
    }
    // Volumes that another claim holds say the least, so they come last.
    let closest = volumes().map(|volume| misfits(claim, volume)).min_by_key(|misfits| {
        misfits.iter().map(|(field, _)| if *field == "volumeName" { 3 } else { 2 }).sum::<u32>()
    });
    if closest.as_ref().is_some_and(Vec::is_empty) {
        return None;
    }
    let closest = closest.and_then(|misfits| misfits.into_iter().next());
    let provisioner =
        class.map(|class| &class.provisioner).filter(|name| *name != "kubernetes.io/no-provisioner");
    if let Some(provisioner) = provisioner.filter(|_| spec.selector.is_none()) {
        let said =
            snapshot.events_about(claim.uid()).pop().map(|event| format!(": {}", event.message.text()));
        let hint = format!(
            "the claim {name} ({}) has got no volume from {provisioner}, the provisioner of its class {class_name}{}",
            spec.access_modes.list().join(", "),
            said.unwrap_or_default()
        );
        return Some((
            "storageClassName",
            hint,
            !case.rules.room_may_come && case.rules.age(claim.created()) >= PROVISIONING,
        ));
    }
    let (field, why) = match (closest, &spec.selector) {
        (Some(misfit), _) if misfit.0 != "storageClassName" => misfit,
        _ if class.is_none() && !class_name.is_empty() => {
            let of_volumes =
                volumes().filter_map(|volume| volume.spec.as_ref()?.storage_class_name.as_deref());
            let classes = snapshot.all::<StorageClass>("").map(|class| class.name()).chain(of_volumes);
            let others = alternatives(class_name, std::collections::BTreeSet::from_iter(classes));
            (
                "storageClassName",
                format!("asks for the storage class {class_name}, which does not exist; {others}"),
            )
        }
        (Some(misfit), None) => misfit,
        (_, Some(selector)) => (
            "selector",
            format!(
                "selects {}, and no volume of its class {class_name:?} has that",
                spell_selector(selector)
            ),
        ),
        (None, None) => (
            "storageClassName",
            format!("has the storage class {class_name:?}, which makes no volumes, and there is none"),
        ),
    };
    Some((field, format!("the claim {name} {why}"), true))
}

/// Each of the claim's fields that keeps it from this volume, and why.
fn misfits(claim: &Claim, volume: &PersistentVolume) -> Vec<(&'static str, String)> {
    let (wanted, has) = (claim.spec.clone().unwrap_or_default(), volume.spec.clone().unwrap_or_default());
    let name = format!("PersistentVolume {}", volume.name());
    let mut found = Vec::new();
    let (class, its_class) = (wanted.storage_class_name.text(), has.storage_class_name.text());
    if class != its_class {
        found.push((
            "storageClassName",
            format!("asks for the storage class {class:?}, and {name} has {its_class:?}"),
        ));
    }
    if let Some(selector) = wanted.selector.as_ref().filter(|selector| !selects(selector, volume.labels())) {
        let labels = spell(volume.labels());
        let labels = if labels.is_empty() { "no labels" } else { &labels };
        found.push(("selector", format!("selects {}, and {name} has {labels}", spell_selector(selector))));
    }
    let size = wanted.resources.as_ref().and_then(|resources| resources.requests.as_ref()?.get("storage"));
    if let Some((size, room)) = size.zip(has.capacity.as_ref().and_then(|capacity| capacity.get("storage")))
        && amount(size) > amount(room)
    {
        found.push(("resources/requests/storage", format!("requests {}, and {name} has {}", size.0, room.0)));
    }
    if let Some(mode) = wanted.access_modes.list().iter().find(|mode| !has.access_modes.list().contains(mode))
    {
        let modes = has.access_modes.list().join(", ");
        found.push(("accessModes", format!("asks for {mode}, and {name} offers {modes}")));
    }
    if wanted.volume_mode != has.volume_mode {
        let (mode, its_mode) = (wanted.volume_mode.text(), has.volume_mode.text());
        found.push(("volumeMode", format!("asks for a {mode} volume, and {name} is a {its_mode}")));
    }
    if let Some(holder) = &has.claim_ref {
        let (namespace, holder_name) = (holder.namespace.text(), holder.name.text());
        if (namespace, holder_name) != (claim.namespace(), claim.name()) {
            found.push((
                "volumeName",
                format!("needs {name}, which is bound to the claim {namespace}/{holder_name}"),
            ));
        } else if !["", claim.uid()].contains(&holder.uid.text()) {
            found.push((
                "volumeName",
                format!("needs {name}, which is still bound to a deleted claim of the same name"),
            ));
        }
    }
    found
}
