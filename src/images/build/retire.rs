//! Freeing a build's old images on the node.

use std::collections::BTreeSet;

use anyhow::Result;

use crate::cluster::Cluster;
use crate::images::reference::{ImageName, Reference};
use crate::k8s::api::{self, Api};
use crate::k8s::discovery;
use crate::k8s::kinds::WorkloadKind;
use crate::k8s::object::Id;
use crate::rollout::is_custom;

/// The newest images of a build stay whether or not anything names them, as helm keeps ten revisions.
const KEPT: usize = 10;

/// Takes the images that may go, now that one more comes, from the list of those that the cluster has.
pub fn take_old(delivered: &mut Vec<String>) -> Vec<String> {
    delivered.drain(..(delivered.len() + 1).saturating_sub(KEPT)).collect()
}

/// Deletes those that no object names, and gives back the others.
pub async fn free(cluster: &Cluster, old: Vec<String>) -> Vec<String> {
    if old.is_empty() {
        return old;
    }
    let named = match named_tags(cluster, &old).await {
        Ok(named) => named,
        Err(error) => {
            tracing::warn!("old images stay on the node for now: {error:#}");
            return old;
        }
    };
    let (kept, unused): (Vec<_>, Vec<_>) = old.iter().cloned().partition(|image| named.contains(tag(image)));
    let unused = Vec::from_iter(unused.iter().flat_map(|it| it.parse()).map(|it: Reference| it.to_string()));
    // After a failure they may be gone or not, so the cluster is no longer taken to have them.
    if let Err(error) = cluster.remove_images(&unused).await {
        tracing::warn!("old images stay on the node: {error:#}");
    }
    kept
}

/// It is the start of the image's id, so no other text has it by chance.
fn tag(image: &str) -> &str {
    ImageName::split(image).tag.unwrap_or_default()
}

/// The tags that appear in anything from which a pod can yet be made: workloads, their earlier
/// revisions, settings and custom resources.
async fn named_tags<'a>(cluster: &Cluster, images: &'a [String]) -> Result<BTreeSet<&'a str>> {
    let (api, mut seen) = (&Api::new(cluster.client().await?), BTreeSet::new());
    let kinds = discovery::served(api).await?.into_iter().map(|kind| kind.resource).filter(|resource| {
        let sample = Id::new(&resource.api_version, &resource.kind, "", "");
        let (group, kind) = sample.group_kind();
        let may_name =
            WorkloadKind::of(group, kind).is_some() || matches!(kind, "ControllerRevision" | "ConfigMap");
        (may_name || is_custom(&sample)) && seen.insert((group.to_owned(), kind.to_owned()))
    });
    let scans = kinds.map(|resource| async move {
        let mut named = Vec::new();
        let note = |object: serde_json::Value| {
            let text = object.to_string();
            named.extend(images.iter().map(|image| tag(image)).filter(|tag| text.contains(tag)));
        };
        api.scan(&resource.path("")?, &[], note).await?;
        Ok(named)
    });
    Ok(api::each(scans.collect()).await?.into_iter().flatten().collect())
}
