//! What in a deployer's objects needs a person's yes.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use anyhow::Result;
use serde_json::Value;

use super::changes::{Changes, State};
use super::host_paths::Wanted;
use super::ledger::Entry;
use super::leftovers::Leftover;
use super::pod_security::{self, Admission, LEVEL};
use super::{Environment, losses, rights, stamps};
use crate::application::{HostAccess, Node};
use crate::k8s::json::Fields;
use crate::k8s::object::{Id, Object};
use crate::session::Impact;
use crate::session::output::{clip, some_of};

const OPENING: &str = "Pod Security is off in it while these pods are deployed";
const PROVISIONED_BY: &str = "pv.kubernetes.io/provisioned-by";
const VERSION: &str = "pod-security.kubernetes.io/enforce-version";

/// What the `baseline` Pod Security level lets a container add.
const BASELINE_CAPABILITIES: [&str; 13] = [
    "AUDIT_WRITE",
    "CHOWN",
    "DAC_OVERRIDE",
    "FOWNER",
    "FSETID",
    "KILL",
    "MKNOD",
    "NET_BIND_SERVICE",
    "SETFCAP",
    "SETGID",
    "SETPCAP",
    "SETUID",
    "SYS_CHROOT",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Danger {
    DeletesData,
    LoosensPodSecurity,
    MountsHostPath,
    ReplacesDefinition,
    GrantsRights,
}

impl Danger {
    fn consequence(self) -> &'static str {
        match self {
            Self::DeletesData => "This deletes objects that hold data.",
            Self::LoosensPodSecurity => "This loosens Pod Security, so pods may take over the node.",
            Self::MountsHostPath => {
                "This gives pods files of the host. No checkpoint holds those, so what pods do to them cannot be undone."
            }
            Self::ReplacesDefinition => {
                "This replaces a CustomResourceDefinition, so stored objects may lose fields."
            }
            Self::GrantsRights => {
                "This gives pods power over the cluster, and so over the machines that it runs on."
            }
        }
    }

    fn label(self) -> &'static str {
        match self {
            Self::DeletesData => "Deletes",
            Self::LoosensPodSecurity => "Loosens Pod Security",
            Self::MountsHostPath => "Mounts a hostPath",
            Self::ReplacesDefinition => "Replaces",
            Self::GrantsRights => "Grants rights",
        }
    }
}

pub type Risks = BTreeSet<(Danger, String)>;

/// One sentence for each kind of danger.
pub fn consequences(risks: &Risks) -> Vec<&'static str> {
    let mut sentences: Vec<_> = risks.iter().map(|(danger, _)| danger.consequence()).collect();
    sentences.dedup();
    sentences
}

/// Adds the risks to a question.
pub fn describe(impact: Impact, risks: &Risks) -> Impact {
    let impact = consequences(risks).into_iter().fold(impact, Impact::ask);
    risks.iter().fold(impact, |impact, (danger, what)| impact.detail(danger.label(), what))
}

/// The error for a risk that has turned up since the question was, or was not, asked.
pub fn unapproved(risks: &Risks, approved: &Risks) -> Option<anyhow::Error> {
    let new = risks.difference(approved).map(|(danger, what)| format!("{}: {what}", danger.label()));
    let new: Vec<String> = new.collect();
    (!new.is_empty()).then(|| {
        anyhow::anyhow!(
            "this needs a confirmation that the command did not start with; run it again to be asked. {}",
            some_of(&new)
        )
    })
}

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

pub async fn of_pruning(env: &Environment, leftovers: &[Leftover]) -> Result<Risks> {
    let ids: Vec<&Id> = leftovers.iter().map(|leftover| &leftover.id).collect();
    let saves_checkpoints = env.cluster.capabilities()?.saves_checkpoints;
    let missed = ids.iter().filter(|id| is_missed(id, saves_checkpoints));
    let mut risks = of_deleting(env, &ids).await?;
    risks.extend(missed.map(|id| (Danger::DeletesData, format!("{id}: the files no longer hold it"))));
    Ok(risks)
}

/// Whether deleting it loses data. With no checkpoint, that may be the only copy of a key or a record.
fn is_missed(id: &Id, saves_checkpoints: bool) -> bool {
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
fn scaled_set(Object { id, body, .. }: &Object) -> Option<Id> {
    let target = Some(&body["spec"]["scaleTargetRef"]).filter(|target| target["kind"] == "StatefulSet")?;
    Some(Id::new("apps/v1", "StatefulSet", &id.namespace, target["name"].text()))
}

/// The claims that StatefulSets would delete on losing replicas.
async fn of_scaling(changes: &Changes<'_>) -> Result<Risks> {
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
fn written_claims(body: &Value) -> Vec<Id> {
    let is_read_only =
        |field: &str| body.pointer(&field.replace("claimName", "readOnly")) == Some(&Value::Bool(true));
    let claims = Node::of(body).references.into_iter().filter(|each| each.to.kind == losses::CLAIM);
    claims.filter(|each| !is_read_only(&each.field)).map(|each| each.to).collect()
}

/// The hand-made volumes on the host that these objects' pods may write to. Each is worded as when
/// it was made, so that one yes covers both.
async fn of_host_volumes(env: &Environment, objects: &[&Object]) -> Result<Risks> {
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

/// How an object reaches into the node, beyond what the `baseline` level allows.
pub fn reach(body: &Value) -> Risks {
    let risk = |access| match access {
        HostAccess::Path(path) => Some((Danger::MountsHostPath, path)),
        HostAccess::Switch(name) => Some((Danger::LoosensPodSecurity, name)),
        HostAccess::Capability(name) if BASELINE_CAPABILITIES.contains(&&*name) => None,
        HostAccess::Capability(name) => {
            Some((Danger::LoosensPodSecurity, format!("capability {}", clip(&name, 40))))
        }
    };
    Node::of(body).host_access.into_iter().filter_map(risk).collect()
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
    fn reach_is_found_at_any_depth_but_not_in_a_schema() {
        let pod = json!({
            "hostPID": true,
            "hostNetwork": false,
            "volumes": [{"hostPath": {"path": "/srv"}}],
            "containers": [{"securityContext": {"capabilities": {"add": ["KILL", "SYS_ADMIN"]}}}],
        });
        let found = reach(&json!({"kind": "CronJob", "spec": {"jobTemplate": {"spec": pod}}}));
        let found: Vec<&str> = found.iter().map(|(_, what)| what.as_str()).collect();
        assert_eq!(found, ["capability SYS_ADMIN", "hostPID", "/srv"]);

        assert_eq!(reach(&json!({"kind": "PersistentVolume", "spec": {"local": {"path": "/"}}})).len(), 1);
        assert!(reach(&json!({"hostPath": {"properties": {"path": {"type": "string"}}}})).is_empty());
    }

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
