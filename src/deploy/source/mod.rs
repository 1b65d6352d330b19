//! Turning a deployer's files into objects.

mod files;
pub mod helm;
pub mod kustomize;
pub mod manifests;
mod secret;
#[cfg(test)]
mod tests;
mod tool;
mod workspace;

use std::collections::HashSet;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use xianyun_cli_def::config::{Deployer, Source};

pub use self::files::{Sources, Unsupported, existing, setting};
pub use self::helm::Lookups;
pub use self::manifests::objects as manifests;
use super::Environment;
use crate::k8s::json::{self, Fields};
use crate::k8s::object::{MAX_OBJECTS, Object};
use crate::project::{Project, namespace_or_default};

impl Sources {
    pub fn of(project: &Project, deployer: &Deployer) -> Result<Self> {
        Self::read_except(project, deployer.source(), &deployer.exclude)
    }

    pub fn read(project: &Project, source: Source<'_>) -> Result<Self> {
        Self::read_except(project, source, &[])
    }

    fn read_except(project: &Project, source: Source<'_>, exclude: &[PathBuf]) -> Result<Self> {
        let mut sources = Self::new(project);
        match source {
            Source::Manifests(paths) => manifests::gather(project, paths, exclude, &mut sources)?,
            Source::Kustomize(folder) => {
                let folder = existing(project, folder)?;
                kustomize::gather(project, &folder, &mut sources, &mut Vec::new())?;
                sources.entries.push(folder);
            }
            Source::Helm(config) => sources.chart = Some(helm::gather(project, config, &mut sources)?),
            Source::Secret(name, file) => secret::gather(project, name, file, &mut sources)?,
        }
        Ok(sources)
    }

    /// Whether rendering them takes a chart from a repository or registry.
    pub fn needs_network(&self) -> Result<bool> {
        helm::needs_network(self)
    }
}

/// A deployer's objects, each in its namespace.
pub async fn render(
    env: &Environment,
    name: &str,
    sources: &Sources,
    lookups: Lookups,
) -> Result<Vec<Object>> {
    let deployer = &env.project.config.deployers[name];
    let namespace = namespace_or_default(&deployer.namespace);
    let objects = match deployer.source() {
        Source::Manifests(_) | Source::Secret(..) => manifests(sources)?,
        Source::Kustomize(_) => kustomize::render(env, sources).await?,
        Source::Helm(_) => helm::Release::new(env, name, namespace).render(sources, lookups).await?,
    };
    place(env, objects, namespace).await
}

/// Gives each object its namespace. Of an object that is there twice the last counts, as it does
/// with kubectl and helm.
pub async fn place(env: &Environment, mut objects: Vec<Object>, default: &str) -> Result<Vec<Object>> {
    ensure!(objects.len() <= MAX_OBJECTS, "a deployer may hold {MAX_OBJECTS} objects; split it");
    let definitions = objects.iter().filter(|object| object.id.is_definition());
    let new_global_kinds: Vec<(String, String)> = definitions
        .map(|definition| &definition.body["spec"])
        .filter(|spec| spec["scope"] == "Cluster")
        .map(|spec| (spec["group"].text().to_owned(), spec["names"]["kind"].text().to_owned()))
        .collect();
    for object in &mut objects {
        let (group, kind) = object.id.group_kind();
        let namespaced = match env.api.resource(&object.id).await? {
            Some(resource) => resource.namespaced,
            None => !new_global_kinds.iter().any(|new| new.0 == group && new.1 == kind),
        };
        if !namespaced {
            object.set_namespace("");
        } else if object.id.namespace.is_empty() {
            object.set_namespace(default);
        }
        json::remove(&mut object.body, "/metadata/annotations", |key| key.starts_with("xianyun/"));
        if object.id.group_kind() == ("batch", "Job") && !object.is_helm_hook() {
            // A Job that deleted itself would take its verdict along.
            json::remove(&mut object.body, "/spec", |key| key == "ttlSecondsAfterFinished");
        }
        // helm would delete whatever such a record lists.
        if object.id.is_secret()
            && (object.id.name.starts_with("sh.helm.release.") || object.body.label("owner") == "helm")
        {
            return Err(object.mistake("/metadata", "it poses as helm's record of a release").into());
        }
    }
    let mut seen = HashSet::new();
    // A chart may have an object both as a hook and as a part of the release, or as two hooks.
    let mut is_last: Vec<bool> =
        objects.iter().rev().map(|object| object.is_helm_hook() || seen.insert(object.id.key())).collect();
    objects.retain(|_| is_last.pop().unwrap_or(true));
    Ok(objects)
}
