//! The annotations that xianyun adds to what it applies.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use anyhow::{Context, Result};
use serde_json::Value;

use super::Environment;
use super::declared::{Declared, data};
use super::ledger::{Borrowed, Entry};
use super::ownership::Owners;
use crate::application::{Application, Node};
use crate::images::archive::{archived_images, full_name};
use crate::images::build;
use crate::k8s::api::{self, status_of};
use crate::k8s::json::{self, Fields};
use crate::k8s::kinds::WorkloadKind;
use crate::k8s::object::{DIGEST, Id, Object};
use crate::project::Project;
use crate::rollout;
use crate::sys::files;

/// `PROJECT/DEPLOYER`, on what xianyun created. Nothing without it is ever deleted.
pub const MADE_BY: &str = "xianyun/made-by";
/// On a pod template: a digest of the ConfigMaps, Secrets and image archives that it uses. A
/// change to one of them thus starts a rollout, and old pods are not judged in its place.
pub const INPUTS: &str = "xianyun/inputs";
/// On a ConfigMap or Secret whose data was put back after a change by hand. It counts as content,
/// since pods may have read the changed data.
const RESTORED: &str = "xianyun/restored";

/// The value of [`MADE_BY`] for a deployer or check.
pub fn maker(project: &Project, name: &str) -> String {
    format!("{}/{name}", project.config.name)
}

/// Names the built images, and adds the digests that tell when pods must be made anew.
/// `doomed` objects are about to be deleted.
pub async fn stamp(
    env: &Environment,
    objects: &mut [Object],
    entry: &Entry,
    declared: &Declared,
    doomed: &[&Id],
) -> Result<Vec<Borrowed>> {
    build::substitute(&env.project, &env.cluster, objects);
    let (inputs, borrowed) = input_digests(env, objects, entry, declared, doomed).await?;
    for (object, inputs) in objects.iter_mut().zip(inputs) {
        match inputs {
            Some(inputs) if object.id.kind == "Pod" => object.annotate(INPUTS, &inputs),
            Some(inputs) => {
                json::set(&mut object.body, &["spec", "template", "metadata", "annotations", INPUTS], inputs);
            }
            None => {}
        }
        if object.id.runs_once() {
            object.annotate(
                DIGEST,
                &files::digest([object.body["spec"].to_string(), object.body.annotation(INPUTS).to_owned()])
                    [..16],
            );
        }
        if object.id.workload_kind().is_some_and(WorkloadKind::ignores_template_changes) {
            let digest = files::digest([object.body["spec"]["template"].to_string()]);
            json::set(
                &mut object.body,
                &["spec", "template", "metadata", "annotations", DIGEST],
                &digest[..16],
            );
        }
    }
    Ok(borrowed)
}

/// Carries the mark of a restored ConfigMap or Secret on, or renews it if its data `was_edited`.
pub fn note_restoration(object: &mut Object, live: &Value, was_edited: bool) {
    let is_a_controllers =
        || Owners { live, manager: "", accepted_until: "" }.by_controllers().contains(&["data"]);
    if was_edited && data(live) != data(&object.body) && !is_a_controllers() {
        object.annotate(RESTORED, live["metadata"]["resourceVersion"].text());
    } else if !live.annotation(RESTORED).is_empty() {
        object.annotate(RESTORED, live.annotation(RESTORED));
    }
}

/// Whether any deployer of this project made it.
pub fn is_ours(project: &Project, live: &Value) -> bool {
    live.annotation(MADE_BY).starts_with(&maker(project, ""))
}

/// Whether a stamped Job or bare pod must be deleted first: it cannot be changed, or it failed.
pub fn must_replace(project: &Project, object: &Object, live: &Value) -> bool {
    object.id.runs_once()
        && is_ours(project, live)
        && (live.annotation(DIGEST) != object.body.annotation(DIGEST)
            || live.is_terminating()
            || rollout::has_failed(live))
}

/// Changes when the pods that use a ConfigMap or Secret must restart.
fn content(body: &Value) -> String {
    match body.annotation(RESTORED) {
        "" => data(body),
        restored => files::digest([&data(body), restored]),
    }
}

/// The [`content`] of a [`Borrowed`] object. One that the pods waited for still counts as missing
/// until it changes, since they have had it from their start.
pub fn borrowed_content(id: &Id, live: Option<&Value>, entry: &Entry) -> String {
    live.map(content).filter(|content| entry.awaited.get(&id.text_key()) != Some(content)).unwrap_or_default()
}

/// After a rollout, notes the borrowed objects that a hook, Job or operator has made meanwhile.
pub async fn note_awaited(env: &Environment, entry: &mut Entry) -> Result<()> {
    let missing = entry.borrowed.iter().filter(|(_, content)| content.is_empty());
    let missing: Vec<Id> = missing.map(|(id, _)| id.clone()).collect();
    let mut awaited = BTreeMap::new();
    for (id, live) in missing.iter().zip(env.api.get_all(&missing).await?) {
        if let Some(live) = live.filter(|live| !is_ours(&env.project, live)) {
            let key = id.text_key();
            let first_seen = entry.awaited.remove(&key).unwrap_or_else(|| content(&live));
            awaited.insert(key, first_seen);
        }
    }
    entry.awaited = awaited;
    Ok(())
}

/// The objects that have pods to restart when what those read changes.
pub fn workloads(objects: &[Object]) -> Application<'static> {
    Application::declared(objects.iter().filter(|object| object.id.is_workload()).map(|object| &object.body))
}

async fn input_digests(
    env: &Environment,
    objects: &[Object],
    entry: &Entry,
    declared: &Declared,
    doomed: &[&Id],
) -> Result<(Vec<Option<String>>, Vec<Borrowed>)> {
    let application = workloads(objects);
    let used: BTreeMap<String, Id> =
        application.nodes().flat_map(Node::reads).map(|id| (id.text_key(), id.clone())).collect();
    let mut known: HashMap<String, String> = HashMap::new();
    for Object { id, body, .. } in objects.iter().filter(|object| object.id.is_configuration()) {
        if used.contains_key(&id.text_key()) {
            known.insert(id.text_key(), content(body));
        }
    }
    let doomed = &doomed.iter().map(|id| id.key()).collect::<HashSet<_>>();
    let mut reads = Vec::new();
    for (_, id) in used.iter().filter(|(key, _)| !known.contains_key(*key)) {
        reads.push(async move {
            let live = match env.api.get(id).await {
                Err(error) if status_of(&error) == Some(403) => return Ok(None),
                other => other.with_context(|| id.to_string())?,
            };
            let live = live.filter(|live| !doomed.contains(&id.key()) && !live.is_terminating());
            let content = match declared.planned(id) {
                Some((_, planned)) if live.as_ref().map(data).as_ref() != Some(planned) => planned.clone(),
                _ => borrowed_content(id, live.as_ref(), entry),
            };
            Ok(Some((id.clone(), content)))
        });
    }
    let borrowed: Vec<Borrowed> = api::each(reads).await?.into_iter().flatten().collect();
    known.extend(borrowed.iter().map(|(id, content)| (id.text_key(), content.clone())));

    let project = env.project.clone();
    let images = files::blocking(move || archived_images(&project)).await;
    let digest = |object: &Object| {
        let node = application.node(&object.id)?;
        let read: BTreeMap<_, &Id> = node.reads().map(|id| ((&id.kind, &id.name), id)).collect();
        let contents = read.values().map(|id| known.get(&id.text_key()).cloned().unwrap_or_default());
        let archives = node.images.iter().filter_map(|name| images.get(&full_name(name)).cloned());
        let parts: Vec<String> = contents.chain(archives).collect();
        (!parts.is_empty()).then(|| files::digest(parts)[..16].to_owned())
    };
    Ok((objects.iter().map(digest).collect(), borrowed))
}

/// Those of the [`archived_images`] that these objects use.
pub fn images_used(project: &Project, objects: &[Object]) -> BTreeMap<String, String> {
    let application = Application::declared(objects.iter().map(|object| &object.body));
    let used: BTreeSet<String> =
        application.nodes().flat_map(|node| &node.images).map(|name| full_name(name)).collect();
    let mut images = archived_images(project);
    images.retain(|name, _| used.contains(name));
    images
}
