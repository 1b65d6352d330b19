//! Which containers run a built image, and what they are given in place of its name.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use xianyun_cli_def::config::Build;

use super::record::Record;
use crate::cluster::Cluster;
use crate::images::reference::{ImageName, Reference};
use crate::k8s::json::{self, Fields};
use crate::k8s::object::Object;
use crate::project::Project;

const CONTAINER_LISTS: [&str; 3] = ["containers", "initContainers", "ephemeralContainers"];

/// The name under which the cluster knows a build's image with this id.
pub fn deployed_name(project: &Project, build: &Build, id: &str) -> String {
    let repository = match &project.config.cluster.registry {
        Some(registry) => format!("{registry}/{}", ImageName::split(&build.image).path),
        None => build.image.clone(),
    };
    format!("{repository}:{}", &id[..id.len().min(12)])
}

/// The build that makes an image of this name, with any tag.
pub fn build_of<'a>(project: &'a Project, image: &str) -> Option<&'a String> {
    let image: Reference = image.parse().ok()?;
    let is_it = |name: &str| name.parse().is_ok_and(|name| image.is_same_repository(&name));
    let mut builds = project.config.builds.iter();
    builds
        .find(|(_, build)| is_it(&build.image) || is_it(&deployed_name(project, build, "0")))
        .map(|(name, _)| name)
}

/// The builds whose images these objects run. It looks at any depth, so also in custom resources.
pub fn used_by(project: &Project, objects: &[Object]) -> BTreeSet<String> {
    let mut used = BTreeSet::new();
    for object in objects.iter().filter(|_| !project.config.builds.is_empty()) {
        json::walk(&object.body, &mut |key, value| {
            let containers = value.list().iter().filter(|_| CONTAINER_LISTS.contains(&key));
            used.extend(
                containers.filter_map(|container| build_of(project, container["image"].text())).cloned(),
            );
        });
    }
    used
}

/// Gives each container that names a build's image the one that was last built.
pub fn substitute(project: &Project, cluster: &Cluster, objects: &mut [Object]) {
    let last = |name: String| {
        let image = deployed_name(project, &project.config.builds[&name], Record::load(cluster, &name).id()?);
        Some((name, image))
    };
    let images: BTreeMap<String, String> = used_by(project, objects).into_iter().filter_map(last).collect();
    // On a node of xianyun's own, no registry has the image, so none must be asked for it.
    let policy = if project.config.cluster.registry.is_some() { "IfNotPresent" } else { "Never" };
    for object in objects.iter_mut().filter(|_| !images.is_empty()) {
        each_container(&mut object.body, &mut |container| {
            if let Some(image) =
                build_of(project, container["image"].text()).and_then(|name| images.get(name))
            {
                container["image"] = image.as_str().into();
                container["imagePullPolicy"] = policy.into();
            }
        });
    }
}

fn each_container(value: &mut Value, visit: &mut impl FnMut(&mut Value)) {
    match value {
        Value::Object(fields) => {
            for (key, value) in fields {
                match value {
                    Value::Array(containers) if CONTAINER_LISTS.contains(&key.as_str()) => {
                        containers.iter_mut().for_each(&mut *visit)
                    }
                    other => each_container(other, visit),
                }
            }
        }
        Value::Array(items) => items.iter_mut().for_each(|item| each_container(item, visit)),
        _ => {}
    }
}
