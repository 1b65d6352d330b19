//! Which of an image's layers a node gets from the store that all nodes share.

use std::path::PathBuf;

use anyhow::{Context, Result};

use super::archive;
use super::oci::{self, Descriptor, Manifest};
use super::store::Store;
use crate::cluster::machine::layer_store::Blob;
use crate::cluster::{Cluster, Stack};

/// A smaller layer, as most edits make, is unpacked by the node sooner than it is shared.
pub const LARGE: u64 = 1 << 20;

/// Shares an image's layers up to its last large one, as far as that can be done. `blob` gives the file of
/// each that is at hand.
pub async fn extend(
    stack: &mut Stack<'_>,
    layers: &[Descriptor],
    blob: impl Fn(&Descriptor) -> Option<PathBuf>,
) {
    for layer in layers[..worth_sharing(layers)].iter().skip(stack.sizes().len()) {
        let Some(file) = blob(layer) else { return };
        let blob = Blob { digest: &layer.digest, open: &|| archive::uncompressed(&file) };
        if let Err(error) = stack.push(&blob).await {
            return tracing::debug!("the node unpacks {} itself: {error:#}", layer.digest);
        }
    }
}

fn worth_sharing(layers: &[Descriptor]) -> usize {
    layers.iter().rposition(|layer| layer.size >= LARGE).map_or(0, |last| last + 1)
}

/// Gives the node the layers of an image in the cache, so that its own pull has little left to do. It will not
/// pull if it has an image named `unless`.
pub async fn pulled(cluster: &Cluster, manifest: &Descriptor, unless: Option<&str>) -> Result<()> {
    let store = Store::open()?;
    let read = |blob: &Descriptor| anyhow::Ok(std::fs::read(store.path(&blob.digest)?)?);
    let Manifest { config, layers, .. } = Manifest::parse(&read(manifest)?)?;
    let layers = &layers[..worth_sharing(&layers)];
    let Some(last) = layers.last() else { return Ok(()) };
    let config = config.filter(|it| it.size <= oci::MAX_DOCUMENT_BYTES).context("it has no config")?;
    let mut digests = oci::diff_ids(&read(&config)?)?;
    digests.truncate(layers.len());
    if cluster.holds_layers(&digests)? || cluster.has_blob(&last.digest)? {
        return Ok(());
    }
    // A layer that has been lost is unpacked anew all the same.
    if let Some(name) = unless.filter(|_| !cluster.has_lost_layers())
        && cluster.has_image(name).await?
    {
        return Ok(());
    }
    let mut stack = cluster.stack(&digests).await?;
    extend(&mut stack, layers, |layer| store.path(&layer.digest).ok()).await;
    stack.give().await
}
