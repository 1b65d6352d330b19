//! Giving a node an image's lowest layers from the store that all nodes share, in place of a copy of its own.

use std::fs::File;

use anyhow::{Context, Result};

use super::driver::native::agent_client::{self, Request};
use super::driver::native::snapshots::Snapshots;
use super::driver::native::{containerd, list_images, live, shares_layers};
use super::handle::Cluster;
use super::machine::layer_store::{Blob, LayerId, LayerStore};
use crate::sys::files;

/// Held shared while layers are on their way to the node, which has no snapshot of them yet.
const IN_TRANSIT: &str = "layers.lock";

/// One image's layers, of which the lowest are shared.
pub struct Stack<'a> {
    cluster: &'a Cluster,
    store: LayerStore,
    /// Those that could be. A node that cannot share has none.
    layers: Vec<LayerId>,
    /// The size of the archive of each that is.
    sizes: Vec<u64>,
    _in_transit: File,
}

impl Cluster {
    /// For the layers with these uncompressed digests. None is shared yet.
    pub async fn stack(&self, digests: &[String]) -> Result<Stack<'_>> {
        let layers = if shares_layers(self.dir()) { LayerId::leading(digests) } else { Vec::new() };
        let (store, lock) = (LayerStore::of(self.dir()), File::create(self.dir().join(IN_TRANSIT))?);
        let _in_transit = files::blocking(move || lock.lock_shared().map(|()| lock)).await?;
        Ok(Stack { cluster: self, store, layers, sizes: Vec::new(), _in_transit })
    }

    /// Whether the store lacks a layer that the cluster holds, as after a person has deleted it.
    pub fn has_lost_layers(&self) -> bool {
        let store = LayerStore::of(self.dir());
        store.held().is_ok_and(|held| held.iter().any(|layer| store.size(layer).is_none()))
    }

    /// Whether the store has the layer with this uncompressed digest.
    pub fn has_shared_layer(&self, digest: &str) -> bool {
        LayerId::try_from(digest.to_owned())
            .is_ok_and(|layer| LayerStore::of(self.dir()).size(&layer).is_some())
    }

    /// Whether a native node has an image of this name, in containerd's spelling.
    pub async fn has_image(&self, name: &str) -> Result<bool> {
        Ok(list_images(self.dir()).await?.iter().any(|image| image.name == name))
    }

    /// Whether the node has been given all these layers from the store.
    pub fn holds_layers(&self, digests: &[String]) -> Result<bool> {
        Ok(LayerStore::of(self.dir()).count_held(&LayerId::leading(digests))? == digests.len())
    }

    /// Lets go of the layers that went with the node's images, unless others are on their way to it.
    pub async fn release_layers(&self) -> Result<()> {
        let store = LayerStore::of(self.dir());
        let Some(alone) = files::try_lock(&self.dir().join(IN_TRANSIT))? else { return Ok(()) };
        if shares_layers(self.dir()) {
            let (tools, socket) = containerd(self.dir())?;
            store.hold_only(&Snapshots { tools: &tools, socket: &socket }.names().await?)?;
            live::follow_layers(self.dir())?;
        }
        drop(alone);
        store.collect_garbage().await;
        Ok(())
    }
}

impl Stack<'_> {
    /// For each layer that is shared, the size of its uncompressed archive.
    pub fn sizes(&self) -> &[u64] {
        &self.sizes
    }

    fn shared(&self) -> &[LayerId] {
        &self.layers[..self.sizes.len()]
    }

    /// Shares as many layers as the store has. It is for a built image, whose digests can be believed.
    pub fn take_stored(&mut self) -> Result<()> {
        let sizes =
            |layers: &[LayerId]| Vec::from_iter(layers.iter().map_while(|layer| self.store.size(layer)));
        let found = &self.layers[..sizes(&self.layers).len()];
        if !found.is_empty() {
            self.store.hold(found)?;
        }
        // Only now can none of them go.
        self.sizes = sizes(found);
        Ok(())
    }

    /// Shares the next layer. After an error the node can still unpack it.
    pub async fn push(&mut self, blob: &Blob<'_>) -> Result<()> {
        let layers = self.layers.get(..=self.sizes.len()).context("it cannot be shared")?;
        self.sizes.push(self.store.add(layers, blob).await?);
        Ok(())
    }

    /// Gives the node the shared layers. It keeps them for an image that is yet to come.
    pub async fn give(&self) -> Result<()> {
        if self.sizes.is_empty() {
            return Ok(());
        }
        let dir = self.cluster.dir();
        let (tools, socket) = containerd(dir)?;
        // Also for a snapshot that it has, since its layer may have been lost and unpacked anew.
        live::follow_layers(dir)?;
        if (Snapshots { tools: &tools, socket: &socket }).pin(self.shared()).await {
            return Ok(());
        }
        agent_client::ask(dir, &Request::Stack(self.shared().to_vec())).await
    }

    /// Call it once the node has the image, so that its layers go when it does.
    pub async fn finish(self) -> Result<()> {
        if self.sizes.is_empty() {
            return Ok(());
        }
        let (tools, socket) = containerd(self.cluster.dir())?;
        Snapshots { tools: &tools, socket: &socket }.unpin(self.shared()).await
    }
}
