//! The images that a cluster's objects name.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;
use xianyun_cli_def::image_name::{DOCKER_HUB, ImageName};

use crate::checkpoints::Image;
use crate::cluster::driver::native;
use crate::cluster::machine::base_image;
use crate::k8s::api::{self, Api, Resource};
use crate::k8s::json::Fields;
use crate::k8s::kinds::WorkloadKind;

/// Those of the node's images that a pod runs, or that a workload would give a new pod.
pub async fn named(api: &Api, dir: &Path) -> Result<Vec<Image>> {
    let lists = WorkloadKind::ALL.map(|kind| async move {
        let (mut names, path) = (Vec::new(), Resource::builtin(kind.api_version(), kind.name()).path("")?);
        let note = |object: serde_json::Value| {
            let is_history = kind == WorkloadKind::ReplicaSet && object["spec"]["replicas"] == 0;
            let pod = object.pointer(kind.pod_spec()).filter(|_| !is_history).unwrap_or_default();
            let containers = pod["initContainers"].list().iter().chain(pod["containers"].list());
            names.extend(containers.map(|container| node_name(container["image"].text())));
        };
        api.scan(&path, &[], note).await?;
        Ok(names)
    });
    let mut names = BTreeSet::from_iter(api::each(lists.into()).await?.into_iter().flatten());
    // Each start loads these.
    names.retain(|name| !base_image::NAMES.contains(&name.as_str()));
    if names.is_empty() {
        return Ok(Vec::new());
    }
    Ok(native::list_images(dir).await?.into_iter().filter(|image| names.contains(&image.name)).collect())
}

/// How containerd spells an image's name.
fn node_name(text: &str) -> String {
    let image = ImageName::split(text);
    let library = if image.host() == DOCKER_HUB && !image.path.contains('/') { "library/" } else { "" };
    let version = match image.digest {
        Some(digest) => format!("@{digest}"),
        None => format!(":{}", image.tag.unwrap_or("latest")),
    };
    format!("{}/{library}{}{version}", image.host(), image.path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_spelled_as_containerd_does() {
        for (written, stored) in [
            ("redis", "docker.io/library/redis:latest"),
            ("index.docker.io/team/web:1", "docker.io/team/web:1"),
            ("localhost/web:1", "localhost/web:1"),
            ("postgres:17@sha256:0", "docker.io/library/postgres@sha256:0"),
        ] {
            assert_eq!(node_name(written), stored);
        }
    }
}
