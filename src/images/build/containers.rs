//! Which objects use a built image, and what they are given in place of its name.

use std::collections::{BTreeMap, BTreeSet};

use xianyun_cli_def::config::Build;

use super::mentions::{self, Mention};
use super::record::Record;
use crate::cluster::Cluster;
use crate::images::reference::{ImageName, Reference};
use crate::k8s::object::Object;
use crate::project::Project;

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

/// Where an object names the image of a build, with that build.
fn uses<'a, 'b>(project: &'a Project, object: &'b Object) -> Vec<(&'a String, Mention<'b>)> {
    let names =
        Vec::from_iter(project.config.builds.values().map(|it| ImageName::split(&it.image).last_step()));
    let found = if names.is_empty() { Vec::new() } else { mentions::find(&object.body, &names) };
    found.into_iter().filter_map(|mention| Some((build_of(project, &mention.image)?, mention))).collect()
}

/// The builds whose images these objects name.
pub fn used_by(project: &Project, objects: &[Object]) -> BTreeSet<String> {
    objects.iter().flat_map(|object| uses(project, object)).map(|(name, _)| name.clone()).collect()
}

/// Puts the image that was last built wherever an object names a build's.
pub fn substitute(project: &Project, cluster: &Cluster, objects: &mut [Object]) {
    let last =
        |name| Some(deployed_name(project, &project.config.builds[name], Record::load(cluster, name).id()?));
    let mut images = BTreeMap::new();
    // On a node of xianyun's own, no registry has the image, so none must be asked for it.
    let policy = if project.config.cluster.registry.is_some() { "IfNotPresent" } else { "Never" };
    for object in objects {
        let mut edits = Vec::new();
        for (name, mention) in uses(project, object) {
            if let Some(image) = images.entry(name).or_insert_with(|| last(name.as_str())) {
                edits.extend(mention.edits(image, policy));
            }
        }
        edits.into_iter().for_each(|(pointer, value)| mentions::set(&mut object.body, &pointer, value));
    }
}
