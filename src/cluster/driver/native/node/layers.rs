//! Keeps the shared layers that the cluster holds mounted in the node's root, and no others.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::root::Root;
use crate::cluster::machine::layer_store::{IN_NODE, LayerId, LayerStore};
use crate::sys::mounts::Tree;

pub struct Layers {
    store: LayerStore,
    /// The inode that each shows. A layer can be deleted and unpacked anew.
    mounted: BTreeMap<LayerId, u64>,
}

impl Layers {
    pub fn new(dir: &Path) -> Self {
        Self { store: LayerStore::of(dir), mounted: BTreeMap::new() }
    }

    pub fn follow(&mut self, root: &Root) -> Result<()> {
        let find = |layer| Some((self.store.path(&layer).metadata().ok()?.ino(), layer));
        let found = self.store.held()?.into_iter().filter_map(find);
        let found = BTreeMap::from_iter(found.map(|(inode, layer)| (layer, inode)));
        for (layer, _) in self.mounted.extract_if(.., |layer, inode| found.get(layer) != Some(inode)) {
            root.unmount(&name_of(&layer))?;
        }
        for (layer, inode) in found {
            if !self.mounted.contains_key(&layer) {
                root.mount(Tree::copy(&self.store.path(&layer))?.read_only()?, &name_of(&layer), true)?;
                self.mounted.insert(layer, inode);
            }
        }
        Ok(())
    }
}

fn name_of(layer: &LayerId) -> PathBuf {
    Path::new(IN_NODE).join(layer.hex())
}
