//! The annotations that xianyun adds to what it applies.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::{Context, Result};
use serde_json::Value;

use super::Target;
use super::source::helm;
use crate::images::archive::{archived_images, full_name};
use crate::k8s::api::status_of;
use crate::k8s::json::{self, Fields};
use crate::k8s::object::{DIGEST, Id, Object};
use crate::k8s::rollout;
use crate::project::Project;
use crate::sys::files;

/// `PROJECT/DEPLOYER`, on what xianyun created. Nothing without it is ever deleted.
pub const MADE_BY: &str = "xianyun/made-by";
/// On a pod template: a digest of the ConfigMaps, Secrets and image archives that it uses. A
/// change to one of them thus starts a rollout, and old pods are not judged in its place.
pub const INPUTS: &str = "xianyun/inputs";
/// Another deployer's ConfigMap or Secret that a pod uses, with its [`content`] at the time.
pub type Borrowed = (Id, String);

pub struct Stamped {
    /// For each object, what the cluster holds under its name.
    pub live: Vec<Option<Value>>,
    pub borrowed: Vec<Borrowed>,
}

/// The value of [`MADE_BY`] for a deployer or check.
pub fn maker(project: &Project, name: &str) -> String {
    format!("{}/{name}", project.config.name)
}

pub async fn stamp(target: &Target, name: &str, objects: &mut [Object]) -> Result<Stamped> {
    let is_helm = target.project.config.deployers[name].helm.is_some();
    let ids: Vec<Id> = objects.iter().map(|object| object.id.clone()).collect();
    let live = target.api.get_all(&ids).await?;
    let (inputs, borrowed) = input_digests(target, objects).await?;
    for ((object, live), inputs) in objects.iter_mut().zip(&live).zip(inputs) {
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
        if object.id.group_kind() == ("apps", "ReplicaSet") {
            let digest = files::digest([object.body["spec"]["template"].to_string()]);
            json::set(
                &mut object.body,
                &["spec", "template", "metadata", "annotations", DIGEST],
                &digest[..16],
            );
        }
        let is_made_anew = is_helm && object.is_helm_hook();
        if is_made_anew || live.as_ref().is_none_or(|live| is_ours(&target.project, live)) {
            object.annotate(MADE_BY, &maker(&target.project, name));
        }
    }
    Ok(Stamped { live, borrowed })
}

/// Those of `ids` that a deployer made, and that are in the cluster until it is undeployed.
pub async fn left_by(target: &Target, name: &str, ids: Vec<Id>) -> Result<Vec<Id>> {
    let maker = maker(&target.project, name);
    let is_left =
        |live: &Value| live.annotation(MADE_BY) == maker && !live.is_terminating() && !helm::is_kept(live);
    let live = target.api.get_all(&ids).await?;
    Ok(ids.into_iter().zip(live).filter_map(|(id, live)| is_left(&live?).then_some(id)).collect())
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

/// A digest of what a ConfigMap or Secret holds.
pub fn content(body: &Value) -> String {
    files::digest([&body["data"], &body["binaryData"]].map(Value::to_string))
}

async fn input_digests(target: &Target, objects: &[Object]) -> Result<(Vec<Option<String>>, Vec<Borrowed>)> {
    let mut known: HashMap<(String, String, String), String> = HashMap::new();
    for Object { id, body, .. } in objects {
        if id.api_version == "v1" && matches!(id.kind.as_str(), "ConfigMap" | "Secret") {
            known.insert((id.kind.clone(), id.namespace.clone(), id.name.clone()), content(body));
        }
    }
    let images = archived_images(&target.project);

    let (mut digests, mut borrowed) = (Vec::new(), Vec::new());
    for Object { id, body, .. } in objects {
        let mut parts = Vec::new();
        for (kind, name) in if id.is_workload() { uses(&body["spec"]) } else { BTreeSet::new() } {
            if kind == "image" {
                parts.extend(images.get(&full_name(name)).cloned());
                continue;
            }
            let key = (kind.to_owned(), id.namespace.clone(), name.to_owned());
            if !known.contains_key(&key) {
                let used = Id::new("v1", kind, &id.namespace, name);
                let live = match target.api.get(&used).await {
                    Err(error) if status_of(&error) == Some(403) => None,
                    other => other.with_context(|| id.to_string())?,
                };
                let digest = live.as_ref().map(content).unwrap_or_default();
                if live.is_some_and(|live| is_ours(&target.project, &live)) {
                    borrowed.push((used, digest.clone()));
                }
                known.insert(key.clone(), digest);
            }
            parts.push(known[&key].clone());
        }
        digests.push((!parts.is_empty()).then(|| files::digest(parts)[..16].to_owned()));
    }
    Ok((digests, borrowed))
}

/// The images, ConfigMaps and Secrets that a workload's spec names.
fn uses(spec: &Value) -> BTreeSet<(&'static str, &str)> {
    let mut used = BTreeSet::new();
    json::walk(spec, &mut |key, value| {
        let (kind, name) = match key {
            "image" => ("image", value),
            "configMap" | "configMapRef" | "configMapKeyRef" => ("ConfigMap", &value["name"]),
            "secret" | "secretRef" | "secretKeyRef" => {
                ("Secret", value.get("secretName").unwrap_or(&value["name"]))
            }
            _ => return,
        };
        if !name.text().is_empty() {
            used.insert((kind, name.text()));
        }
    });
    used
}

/// Those of the [`archived_images`] that these objects use.
pub fn images_used(project: &Project, objects: &[Object]) -> BTreeMap<String, String> {
    let used = objects.iter().flat_map(|object| uses(&object.body["spec"]));
    let used: BTreeSet<String> =
        used.filter(|(kind, _)| *kind == "image").map(|(_, name)| full_name(name)).collect();
    let mut images = archived_images(project);
    images.retain(|name, _| used.contains(name));
    images
}
