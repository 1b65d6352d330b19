//! The annotations that xianyun adds to what it applies.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::Value;

use super::Site;
use super::api::status_of;
use super::json::{self, Fields};
use super::object::{Id, Object};
use super::rollout;
use crate::files;
use crate::project::Project;

/// `PROJECT/DEPLOYER`, on what xianyun created. Nothing without it is ever deleted.
pub const MADE_BY: &str = "xianyun/made-by";
/// On a pod template: a digest of the ConfigMaps, Secrets and image archives that it uses. A
/// change to one of them thus starts a rollout, and old pods are not judged in its place.
pub const INPUTS: &str = "xianyun/inputs";
/// On a Job or bare pod: a digest of all of it, which tells when it must be made anew.
const DIGEST: &str = "xianyun/digest";

/// Larger files in an image archive are layers.
const LARGEST_METADATA: u64 = 256 * 1024;

/// The value of [`MADE_BY`] for a deployer or check.
pub fn maker(project: &Project, name: &str) -> String {
    format!("{}/{name}", project.config.name)
}

/// Stamps the objects, and gives the live object for each.
pub async fn stamp(site: &Site, name: &str, objects: &mut [Object]) -> Result<Vec<Option<Value>>> {
    let ids: Vec<Id> = objects.iter().map(|object| object.id.clone()).collect();
    let live = site.api.get_all(&ids).await?;
    let inputs = input_digests(site, objects).await?;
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
        if live.as_ref().is_none_or(|live| is_ours(&site.project, live)) {
            object.annotate(MADE_BY, &maker(&site.project, name));
        }
    }
    Ok(live)
}

fn is_ours(project: &Project, live: &Value) -> bool {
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

async fn input_digests(site: &Site, objects: &[Object]) -> Result<Vec<Option<String>>> {
    let content = |body: &Value| files::digest([&body["data"], &body["binaryData"]].map(Value::to_string));
    let mut known: HashMap<(String, String, String), String> = HashMap::new();
    for Object { id, body, .. } in objects {
        if id.api_version == "v1" && matches!(id.kind.as_str(), "ConfigMap" | "Secret") {
            known.insert((id.kind.clone(), id.namespace.clone(), id.name.clone()), content(body));
        }
    }
    let images = archived_images(&site.project);

    let mut digests = Vec::new();
    for Object { id, body, .. } in objects {
        let mut parts = Vec::new();
        for (kind, name) in if id.is_workload() { uses(&body["spec"]) } else { BTreeSet::new() } {
            if kind == "image" {
                parts.extend(images.get(&full_name(name)).cloned());
                continue;
            }
            let key = (kind.to_owned(), id.namespace.clone(), name.to_owned());
            if !known.contains_key(&key) {
                let live = match site.api.get(&Id::new("v1", kind, &id.namespace, name)).await {
                    Err(error) if status_of(&error) == Some(403) => None,
                    other => other.with_context(|| id.to_string())?,
                };
                known.insert(key.clone(), live.as_ref().map(content).unwrap_or_default());
            }
            parts.push(known[&key].clone());
        }
        digests.push((!parts.is_empty()).then(|| files::digest(parts)[..16].to_owned()));
    }
    Ok(digests)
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

/// The id of each image in `cluster.images`, by name. Loading an archive is what reports one
/// that cannot be read.
pub fn archived_images(project: &Project) -> BTreeMap<String, String> {
    let archives = project.config.cluster.images.iter();
    archives.filter_map(|path| images_in(&project.resolve(path).ok()?).ok()).flatten().collect()
}

fn images_in(archive: &Path) -> Result<Vec<(String, String)>> {
    anyhow::ensure!(archive.is_file(), "it is not a regular file");
    let mut small = HashMap::new();
    for entry in tar::Archive::new(File::open(archive)?).entries_with_seek()? {
        let mut entry = entry?;
        if entry.size() <= LARGEST_METADATA {
            let mut bytes = Vec::new();
            entry.read_to_end(&mut bytes)?;
            if let Ok(json) = serde_json::from_slice::<Value>(&bytes) {
                small.insert(entry.path()?.to_string_lossy().trim_start_matches("./").to_owned(), json);
            }
        }
    }
    let file = |name: &str| small.get(name).unwrap_or(&Value::Null);
    let mut images = Vec::new();
    for image in file("index.json")["manifests"].list() {
        for key in ["org.opencontainers.image.ref.name", "io.containerd.image.name"] {
            images.push((full_name(image["annotations"][key].text()), image["digest"].to_string()));
        }
    }
    for image in file("manifest.json").list() {
        let id = files::digest([file(image["Config"].text()).to_string()]);
        images.extend(image["RepoTags"].list().iter().map(|tag| (full_name(tag.text()), id.clone())));
    }
    Ok(images)
}

/// One spelling for `web`, `web:latest` and `docker.io/library/web:latest`.
fn full_name(image: &str) -> String {
    let name = image.trim_start_matches("docker.io/").trim_start_matches("library/");
    let is_tagged = name.rsplit('/').next().is_some_and(|last| last.contains(':'));
    if is_tagged { name.to_owned() } else { format!("{name}:latest") }
}
