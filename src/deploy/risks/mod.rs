//! What in a deployer's objects needs a person's yes.

mod danger;
mod data;
mod rights;

use std::collections::{BTreeMap, HashSet};

use anyhow::Result;
use serde_json::Value;

pub use self::danger::{Danger, Risks, consequences, describe, reach, unapproved};
use self::data::{is_missed, of_host_volumes, of_scaling, scaled_set, written_claims};
pub use self::data::{of_deleting, of_pruning};
use super::changes::{Changes, State};
use super::host_paths::Wanted;
use super::ledger::Entry;
use super::pod_security::{self, Admission, LEVEL};
use super::{Environment, losses, stamps};
use crate::k8s::json::Fields;
use crate::k8s::object::Object;
use crate::session::output::clip;

const OPENING: &str = "Pod Security is off in it while these pods are deployed";
const VERSION: &str = "pod-security.kubernetes.io/enforce-version";

/// Whether a deployer's changes have to be worked out to know their risks.
pub fn can_arise(env: &Environment, objects: &[Object], entry: &Entry, is_helm: bool) -> Result<bool> {
    let is_sealed = env.cluster.capabilities()?.is_sealed;
    let kept: HashSet<_> = objects.iter().filter(|it| !it.id.runs_once()).map(|it| it.id.key()).collect();
    Ok(is_helm
        || objects.iter().any(|object| is_reviewed(object, is_sealed))
        || entry.objects.iter().chain(&entry.others).any(|id| !kept.contains(&id.key())))
}

/// Whether making or changing it may have a risk.
fn is_reviewed(object: &Object, is_sealed: bool) -> bool {
    can_be_risky(object)
        || scaled_set(object).is_some()
        || !written_claims(&object.body).is_empty()
        || (!is_sealed && rights::may_grant(object))
}

fn can_be_risky(Object { id, body, .. }: &Object) -> bool {
    id.holds_data() || !reach(body).is_empty() || !pod_security::other_violations(body).is_empty()
}

/// An object, and what a call does with it.
struct Subject<'a> {
    object: &'a Object,
    live: Option<Value>,
    is_changed: bool,
}

/// The risks of a deploy. An object that stands unchanged has none. `approved` tells which
/// namespaces the call's other deployers open.
pub async fn of_changes(env: &Environment, changes: &mut Changes<'_>, approved: &Risks) -> Result<Risks> {
    let is_sealed = env.cluster.capabilities()?.is_sealed;
    changes.settle(|changes, index| is_reviewed(&changes.objects[index], is_sealed)).await?;
    let upgrades = changes.upgrades_release();
    let (mut risks, mut subjects) = (Risks::new(), Vec::new());
    for (index, object) in changes.objects.iter().enumerate() {
        if !changes.is_hook(index) && !is_reviewed(object, is_sealed) {
            continue;
        }
        let (live, state) = (changes.live(index), changes.comparisons[index].state);
        if changes.is_hook(index) {
            if !upgrades {
                continue;
            } else if state == State::Replaced || (live.is_some() && object.id.holds_data()) {
                let what = format!("{}: as a helm hook it is deleted and made anew", object.id);
                risks.insert((Danger::DeletesData, what));
            }
        }
        subjects.push(Subject { object, live, is_changed: state != State::Same });
    }
    risks.extend(of_subjects(env, &subjects, &changes.objects, approved).await?);
    let holder = Some(&*changes.deployer.name);
    risks.extend(of_host_paths(&Wanted::of(env, holder, subjects.iter().map(|subject| subject.object))?));
    let saves_checkpoints = env.cluster.capabilities()?.saves_checkpoints;
    for id in changes.pruned_by_helm.iter().filter(|id| is_missed(id, saves_checkpoints)) {
        risks.insert((Danger::DeletesData, format!("{id}: the chart no longer holds it")));
    }
    let is_remade = |index: &usize| match changes.comparisons[*index].state {
        State::Hook => upgrades && changes.live(*index).is_some(),
        state => state == State::Replaced,
    };
    let remade = (0..changes.objects.len()).filter(is_remade).map(|index| &changes.objects[index].id);
    risks.extend(of_deleting(env, &Vec::from_iter(remade.chain(&changes.pruned_by_helm))).await?);
    risks.extend(of_scaling(changes).await?);
    if changes.prunes {
        risks.extend(of_pruning(env, &changes.leftovers).await?);
    }
    Ok(risks)
}

/// The risks of a check's objects, which are made at each run.
pub async fn of_check(env: &Environment, objects: &[Object]) -> Result<Risks> {
    let subjects: Vec<_> =
        objects.iter().map(|object| Subject { object, live: None, is_changed: true }).collect();
    let risks = of_subjects(env, &subjects, objects, &Risks::new()).await?;
    Ok(&risks | &of_host_paths(&Wanted::of(env, None, objects)?))
}

/// Also for an object that stands unchanged, since a pod may have put it there.
pub fn of_host_paths(wanted: &Wanted) -> Risks {
    wanted.unapproved.iter().map(|what| (Danger::MountsHostPath, what.clone())).collect()
}

fn opening(namespace: &str) -> (Danger, String) {
    (Danger::LoosensPodSecurity, format!("Namespace {namespace}: {OPENING}"))
}

/// Whether one of the risks is that a namespace is opened.
pub fn open_a_namespace(risks: &Risks) -> bool {
    risks.iter().any(|(_, what)| what.ends_with(OPENING))
}

async fn of_subjects(
    env: &Environment,
    subjects: &[Subject<'_>],
    all: &[Object],
    approved: &Risks,
) -> Result<Risks> {
    let changed: Vec<&Object> = subjects.iter().filter(|it| it.is_changed).map(|it| it.object).collect();
    let mut risks = of_host_volumes(env, &changed).await?;
    if !env.cluster.capabilities()?.is_sealed {
        for object in changed {
            let granted = rights::granted(&env.api, object, all).await?;
            risks.extend(granted.map(|what| (Danger::GrantsRights, format!("{}: {what}", object.id))));
        }
    }
    let mut by_namespace: BTreeMap<&str, Vec<&Subject<'_>>> = BTreeMap::new();
    for subject in subjects.iter().filter(|subject| can_be_risky(subject.object)) {
        by_namespace.entry(&subject.object.id.namespace).or_default().push(subject);
    }
    for (namespace, subjects) in by_namespace {
        let reaches = subjects.iter().any(|subject| !reach(&subject.object.body).is_empty());
        let violates = subjects.iter().any(|it| !pod_security::other_violations(&it.object.body).is_empty());
        let admission = match !namespace.is_empty() && (reaches || violates) {
            true => pod_security::admission(env, namespace, all).await?,
            false => Admission::NotOurs,
        };
        let opens = admission == Admission::Default && (reaches || approved.contains(&opening(namespace)));
        // Opening a namespace also lets in the pods that it has been refusing.
        for subject in subjects.iter().filter(|subject| subject.is_changed || opens) {
            risks.extend(of_object(env, subject, opens || admission == Admission::Opened));
        }
        if opens {
            risks.insert(opening(namespace));
            for (id, live) in pod_security::workloads_in(env, namespace).await? {
                let found = reach(&live).into_iter().chain(beyond_baseline(&live));
                risks.extend(found.map(|(danger, what)| (danger, format!("{id}: {what}"))));
            }
        }
    }
    Ok(risks)
}

fn beyond_baseline(body: &Value) -> impl Iterator<Item = (Danger, String)> {
    pod_security::other_violations(body).into_iter().map(|what| (Danger::LoosensPodSecurity, what))
}

/// `is_open` says that Pod Security would not stop its pods.
fn of_object(env: &Environment, subject: &Subject<'_>, is_open: bool) -> Risks {
    let (Object { id, body, .. }, live) = (subject.object, subject.live.as_ref());
    // A volume that exists is not made again.
    let standing = live.filter(|_| id.namespace.is_empty()).map(reach).unwrap_or_default();
    let mut risks = &reach(body) - &standing;
    if is_open {
        risks.extend(beyond_baseline(body));
    }
    if id.group_kind() == ("", "Namespace") {
        let enforced = live.filter(|live| !pod_security::is_opened(live));
        risks.extend(loosening(body, enforced).map(|what| (Danger::LoosensPodSecurity, what)));
    }
    if id.holds_data() && !body["metadata"]["ownerReferences"].list().is_empty() {
        risks.insert((Danger::DeletesData, "ownerReferences delete it along with its owner".to_owned()));
    }
    if live.is_some_and(|live| losses::reclaims(body, live)) {
        risks.insert((
            Danger::DeletesData,
            "it has no claim, and its reclaim policy becomes Delete".to_owned(),
        ));
    }
    if let Some(live) = live.filter(|_| id.is_definition()) {
        let why = match stamps::is_ours(&env.project, live) {
            true => {
                dropped_from_schema(body, live).map(|what| format!("it no longer has {}", clip(&what, 200)))
            }
            false => Some("this project did not make it".to_owned()),
        };
        risks.extend(why.map(|why| (Danger::ReplacesDefinition, why)));
    }
    risks.into_iter().map(|(danger, what)| (danger, format!("{id}: {what}"))).collect()
}

/// A version or field that a live CustomResourceDefinition has, and the wanted one lacks.
fn dropped_from_schema(wanted: &Value, live: &Value) -> Option<String> {
    fn dropped(wanted: &Value, live: &Value) -> Option<String> {
        const KEEPS_ALL: &str = "x-kubernetes-preserve-unknown-fields";
        if live[KEEPS_ALL] == true && wanted[KEEPS_ALL] != true {
            return Some(".*".to_owned());
        }
        let mut fields = live["properties"].as_object().into_iter().flatten();
        let field = fields.find_map(|(name, live)| match wanted["properties"].get(name) {
            Some(wanted) => dropped(wanted, live).map(|rest| format!(".{name}{rest}")),
            None => (wanted[KEEPS_ALL] != true).then(|| format!(".{name}")),
        });
        let mut items = ["items", "additionalProperties"].into_iter().filter(|key| live[key].is_object());
        field.or_else(|| {
            items.find_map(|key| dropped(&wanted[key], &live[key]).map(|rest| format!("[]{rest}")))
        })
    }
    live["spec"]["versions"].list().iter().find_map(|live| {
        let name = live["name"].text();
        match wanted["spec"]["versions"].list().iter().find(|version| version["name"] == name) {
            Some(wanted) => dropped(&wanted["schema"]["openAPIV3Schema"], &live["schema"]["openAPIV3Schema"])
                .map(|field| format!("the field {field} of {name}")),
            None => Some(format!("the version {name}")),
        }
    })
}

/// How a Namespace would enforce less than it does. No label counts as `baseline`.
fn loosening(wanted: &Value, live: Option<&Value>) -> Option<String> {
    let live = live.unwrap_or(&Value::Null);
    let level = |namespace: &Value| match namespace.label(LEVEL) {
        "restricted" => (2, "restricted"),
        "" | "baseline" => (1, "baseline"),
        _ => (0, "privileged"),
    };
    let (before, after) = (level(live), level(wanted));
    let version = wanted.label(VERSION);
    if after < before {
        Some(format!("from {} to {}", before.1, after.1))
    } else if !matches!(version, "" | "latest") && version != live.label(VERSION) {
        Some(format!("the rules of {version}"))
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_definition_may_grow_but_not_shrink() {
        let with = |fields: Value| {
            let schema = json!({"properties": {"spec": {"items": {"properties": fields}}}});
            json!({"spec": {"versions": [{"name": "v1", "schema": {"openAPIV3Schema": schema}}]}})
        };
        let (small, large) = (with(json!({"a": {}})), with(json!({"a": {}, "b": {}})));
        assert_eq!(dropped_from_schema(&large, &small), None);
        assert_eq!(dropped_from_schema(&small, &large).unwrap(), "the field .spec[].b of v1");
        assert_eq!(dropped_from_schema(&json!({}), &small).unwrap(), "the version v1");
    }

    #[test]
    fn only_a_step_down_is_a_loosening() {
        let at = |level: &str| json!({"metadata": {"labels": {LEVEL: level}}});
        assert_eq!(loosening(&at("privileged"), None).unwrap(), "from baseline to privileged");
        assert!(loosening(&json!({}), Some(&at("restricted"))).is_some());
        assert!(loosening(&json!({"metadata": {"labels": {VERSION: "v1.0"}}}), None).is_some());
        assert!(loosening(&at("privileged"), Some(&at("privileged"))).is_none());
        assert!(loosening(&at("restricted"), None).is_none());
    }
}
