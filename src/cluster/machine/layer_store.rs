//! The unpacked image layers that all of a user's nodes share, and who needs each.
//!
//! Only the host's side writes here. A layer gets its name once its digest has been checked and it is on
//! disk, and a node sees, read-only, just those that its cluster holds. A layer goes when no cluster
//! holds it and no checkpoint names it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::subordinate_files::remove_tree;
use crate::checkpoints;
use crate::sys::{files, spawn};

/// Where a node sees the layers that its cluster holds.
pub const IN_NODE: &str = "/xianyun/layers";
/// In a layer's folder: what its archive held.
pub const FILES: &str = "files";
const ABOUT: &str = "layer.json";
/// In a cluster's folder.
const HELD: &str = "layers.json";

/// The SHA-256 of a layer's uncompressed archive, which an image's config calls its `diff_id`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct LayerId(String);

impl TryFrom<String> for LayerId {
    type Error = anyhow::Error;

    fn try_from(digest: String) -> Result<Self> {
        ensure!(files::sha256_of(&digest).is_some(), "{digest:?} is not a SHA-256 digest");
        Ok(Self(digest))
    }
}

impl LayerId {
    /// The first of these digests, up to any that is of another kind or comes again. An overlay refuses to have
    /// one folder twice.
    pub fn leading(digests: &[String]) -> Vec<Self> {
        let mut seen = BTreeSet::new();
        let layers = digests.iter().map_while(|digest| Self::try_from(digest.clone()).ok());
        layers.take_while(|layer| layer.is_empty() || seen.insert(layer.clone())).collect()
    }

    /// Whether it is the archive with no file, which builders write for each step that changes none.
    pub fn is_empty(&self) -> bool {
        self.hex() == "5f70bf18a086007016e948b04aed3b82103a36bea41755b6cddfaf10ace3c6ef"
    }

    pub fn digest(&self) -> &str {
        &self.0
    }

    pub fn hex(&self) -> &str {
        self.0.trim_start_matches("sha256:")
    }
}

/// containerd's name for the snapshot of each of an image's layers, with those below it: OCI's chain ids.
pub fn snapshot_names(layers: &[LayerId]) -> Vec<String> {
    let mut names = Vec::<String>::new();
    for LayerId(digest) in layers {
        names.push(match names.last() {
            Some(below) => format!("sha256:{}", hex::encode(Sha256::digest(format!("{below} {digest}")))),
            None => digest.clone(),
        });
    }
    names
}

/// A layer as an image has it.
pub struct Blob<'a> {
    pub digest: &'a str,
    /// Gives its uncompressed archive.
    pub open: &'a (dyn Fn() -> Result<Box<dyn Read + Send>> + Sync),
}

impl Blob<'_> {
    /// The name of an empty file in the folder of the layer that it was found to hold.
    fn proof(&self) -> String {
        format!("from-{}", files::digest([self.digest]))
    }
}

/// Gives the archive's size, and fails unless it is this layer's.
fn copy_checked(layer: &LayerId, mut archive: impl Read, mut to: impl Write) -> Result<u64> {
    let (mut hasher, mut size, mut buffer) = (Sha256::new(), 0, vec![0; 64 * 1024]);
    while let count @ 1.. = archive.read(&mut buffer).context("cannot read its archive")? {
        to.write_all(&buffer[..count])?;
        hasher.update(&buffer[..count]);
        size += count as u64;
    }
    let found = hex::encode(hasher.finalize());
    ensure!(found == layer.hex(), "its archive has the digest sha256:{found}");
    Ok(size)
}

#[derive(Serialize, Deserialize)]
struct About {
    /// Of its uncompressed archive.
    size: u64,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Held {
    /// The layer of each snapshot that the node has, or is about to get.
    snapshots: BTreeMap<String, LayerId>,
}

impl Held {
    fn of(cluster: &Path) -> Result<Self> {
        Ok(files::load(&cluster.join(HELD))?.unwrap_or_default())
    }
}

/// The store, as one cluster uses it.
#[derive(Clone)]
pub struct LayerStore {
    folder: PathBuf,
    cluster: PathBuf,
}

impl LayerStore {
    /// For the cluster in this folder of `clusters/`, which need not exist.
    pub fn of(cluster: &Path) -> Self {
        let clusters = cluster.parent().unwrap_or(cluster);
        Self { folder: clusters.with_file_name("layers"), cluster: cluster.to_owned() }
    }

    pub fn path(&self, layer: &LayerId) -> PathBuf {
        self.folder.join(layer.hex())
    }

    /// The size of a layer's archive, if the store has that layer.
    pub fn size(&self, layer: &LayerId) -> Option<u64> {
        self.read_size(layer).ok()?
    }

    fn read_size(&self, layer: &LayerId) -> Result<Option<u64>> {
        let about = files::load_unless_damaged::<About>(&self.path(layer).join(ABOUT))?;
        let has_files = self.path(layer).join(FILES).try_exists()?;
        Ok(about.filter(|_| has_files).map(|about| about.size))
    }

    pub fn held(&self) -> Result<BTreeSet<LayerId>> {
        Ok(Held::of(&self.cluster)?.snapshots.into_values().collect())
    }

    /// How many of an image's lowest layers the cluster holds and the store has.
    pub fn count_held(&self, layers: &[LayerId]) -> Result<usize> {
        let held = Held::of(&self.cluster)?.snapshots;
        let is_held =
            |(name, layer): &(String, &LayerId)| held.contains_key(name) && self.size(layer).is_some();
        Ok(snapshot_names(layers).into_iter().zip(layers).take_while(is_held).count())
    }

    /// Keeps an image's lowest layers for the cluster, whether or not the store has them yet. Gives whether
    /// any was not held before.
    pub fn hold(&self, layers: &[LayerId]) -> Result<bool> {
        self.change_held(|held| held.extend(snapshot_names(layers).into_iter().zip(layers.iter().cloned())))
    }

    /// Lets go of the layers whose snapshots are not among these.
    pub fn hold_only(&self, snapshots: &BTreeSet<String>) -> Result<()> {
        self.change_held(|held| held.retain(|name, _| snapshots.contains(name))).map(drop)
    }

    fn change_held(&self, change: impl FnOnce(&mut BTreeMap<String, LayerId>)) -> Result<bool> {
        let _lock = self.lock()?;
        let before = Held::of(&self.cluster)?;
        let mut after = before.clone();
        change(&mut after.snapshots);
        if after != before {
            files::store(&self.cluster.join(HELD), &after)?;
            File::open(&self.cluster)?.sync_all()?;
        }
        Ok(after != before)
    }

    /// Taken briefly, so that no layer is deleted just as a cluster takes hold of it.
    fn lock(&self) -> Result<File> {
        files::create_private_dir(&self.folder)?;
        let folder = File::open(&self.folder)?;
        folder.lock()?;
        Ok(folder)
    }

    /// Holds the last of an image's lowest layers, and unpacks it unless the store has it. Gives the size of its
    /// archive. An image's config can claim any digest, so the blob must prove it.
    pub async fn add(&self, layers: &[LayerId], blob: &Blob<'_>) -> Result<u64> {
        let layer = layers.last().context("there is no layer")?;
        if self.size(layer).is_some() {
            self.check(layer, blob).await?;
        }
        let is_new = self.hold(layers)?;
        let added = self.put(layer, blob).await;
        if added.is_err() && is_new {
            self.change_held(|held| drop(snapshot_names(layers).last().map(|top| held.remove(top))))?;
        }
        added
    }

    /// Fails unless the blob holds this layer of the store.
    async fn check(&self, layer: &LayerId, blob: &Blob<'_>) -> Result<()> {
        let proof = self.path(layer).join(blob.proof());
        if !proof.exists() {
            let (layer, archive) = (layer.clone(), (blob.open)()?);
            files::blocking(move || copy_checked(&layer, archive, io::sink())).await?;
            fs::write(proof, "")?;
        }
        Ok(())
    }

    async fn put(&self, layer: &LayerId, blob: &Blob<'_>) -> Result<u64> {
        let (path, partial) = (self.path(layer), self.path(layer).with_extension("partial"));
        let _lock = files::lock(&path.with_extension("lock")).await?;
        // Dropped first, so that the file is deleted while it is still locked.
        let _lock_file = tempfile::TempPath::try_from_path(path.with_extension("lock"))?;
        // One that only cannot be read now must not be replaced under the pods that run it.
        if let Some(size) = self.read_size(layer)? {
            return self.check(layer, blob).await.map(|()| size);
        }
        // The unpacker of a command that was killed may still be writing under its own name.
        let new = partial.join(crate::sys::random().to_string());
        let added = async {
            files::create_private_dir(&new)?;
            let size = self.unpack(layer, (blob.open)()?, &new.join(FILES)).await?;
            fs::write(new.join(blob.proof()), "")?;
            files::store(&new.join(ABOUT), &About { size })?;
            // The node's root may be another user.
            fs::set_permissions(&new, std::os::unix::fs::PermissionsExt::from_mode(0o755))?;
            remove_tree(&path).await?;
            fs::rename(&new, &path)?;
            File::open(&self.folder)?.sync_all()?;
            Ok(size)
        };
        let added = added.await;
        remove_tree(&partial).await.and(added)
    }

    async fn unpack(&self, layer: &LayerId, archive: impl Read + Send + 'static, to: &Path) -> Result<u64> {
        let (output, input) = io::pipe()?;
        let mut unpacker = spawn::myself()?;
        unpacker.arg("layer-unpacker").args([&self.cluster, to]).stdin(output).stdout(Stdio::null());
        // The command keeps its end of the pipe open, so it must not outlive the process.
        let unpacked = async move { spawn::output(&mut unpacker).await };
        let layer = layer.clone();
        let (unpacked, sent) =
            tokio::join!(unpacked, files::blocking(move || copy_checked(&layer, archive, input)));
        unpacked.and(sent)
    }

    /// Deletes the layers that nobody needs. If anybody's needs cannot be read, none goes. A checkpoint
    /// whose record is garbled needs none, since it cannot be restored.
    pub async fn collect_garbage(&self) {
        let store = self.clone();
        let collect = async {
            for folder in files::blocking(move || store.set_garbage_aside()).await? {
                remove_tree(&folder).await?;
            }
            anyhow::Ok(())
        };
        if let Err(error) = collect.await {
            tracing::warn!("unused layers stay in {}: {error:#}", self.folder.display());
        }
    }

    fn set_garbage_aside(&self) -> Result<Vec<PathBuf>> {
        if !self.folder.exists() {
            return Ok(Vec::new());
        }
        let (_lock, mut needed) = (self.lock()?, BTreeSet::new());
        for cluster in fs::read_dir(self.cluster.parent().unwrap_or(&self.cluster))? {
            let cluster = cluster?.path();
            if cluster.is_dir() {
                needed.extend(Held::of(&cluster)?.snapshots.into_values().map(|layer| layer.0));
                needed.extend(checkpoints::Store::of(&cluster)?.list()?.into_iter().flat_map(|it| it.layers));
            }
        }
        let mut garbage = Vec::new();
        for entry in fs::read_dir(&self.folder)?.collect::<io::Result<Vec<_>>>()? {
            let path = entry.path();
            if !needed.contains(&format!("sha256:{}", path.file_stem().unwrap_or_default().display())) {
                let aside = self.folder.join(format!("{}.unused", crate::sys::random()));
                // Another command is deleting what it has set aside.
                if path.extension() == aside.extension() {
                    garbage.push(path);
                } else {
                    fs::rename(&path, &aside)?;
                    garbage.push(aside);
                }
            }
        }
        Ok(garbage)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn id(digit: &str) -> LayerId {
        LayerId(format!("sha256:{}", digit.repeat(64)))
    }

    /// A store with the layers 1, 2 and 3, as the cluster `a` uses it.
    fn store(home: &Path) -> LayerStore {
        let store = LayerStore::of(&home.join("clusters/a"));
        for layer in ["1", "2", "3"].map(id) {
            fs::create_dir_all(store.path(&layer).join(FILES)).unwrap();
            files::store(&store.path(&layer).join(ABOUT), &About { size: 1 }).unwrap();
        }
        store
    }

    fn present(store: &LayerStore) -> [bool; 3] {
        ["1", "2", "3"].map(|digit| store.size(&id(digit)).is_some())
    }

    #[test]
    fn a_digest_is_never_a_path() {
        let digests = [id("1").0, format!("sha256:../{}", "1".repeat(61)), id("2").0];
        assert_eq!(LayerId::leading(&digests), [id("1")]);
        assert!(serde_json::from_value::<LayerId>(digests[1].clone().into()).is_err());
    }

    #[test]
    fn only_the_empty_layer_is_shared_twice_in_one_image() {
        let empty = format!("sha256:{}", hex::encode(Sha256::digest([0; 1024])));
        let digests = [id("1").0, empty.clone(), empty, id("2").0, id("1").0, id("3").0];
        assert_eq!(LayerId::leading(&digests).len(), 4);
    }

    #[tokio::test]
    async fn a_blob_gets_no_layer_that_it_only_claims_to_hold() {
        let home = tempfile::tempdir().unwrap();
        let store = store(home.path());
        let blob = Blob { digest: "sha256:0", open: &|| Ok(Box::new(&b"something else"[..])) };
        let error = store.add(&[id("1")], &blob).await.unwrap_err().to_string();
        assert!(error.contains("its archive has the digest") && store.held().unwrap().is_empty(), "{error}");
    }

    #[test]
    fn a_layer_is_held_only_on_the_layers_that_it_was_given_with() {
        let home = tempfile::tempdir().unwrap();
        let store = store(home.path());
        store.hold(&["1", "2", "4"].map(id)).unwrap();
        let count = |layers: [&str; 3]| store.count_held(&layers.map(id)).unwrap();
        assert_eq!([count(["1", "2", "4"]), count(["1", "3", "2"]), count(["2", "1", "3"])], [2, 1, 0]);
    }

    #[tokio::test]
    async fn a_layer_goes_once_no_cluster_holds_it_and_no_checkpoint_names_it() {
        let home = tempfile::tempdir().unwrap();
        let (a, b) = (store(home.path()), LayerStore::of(&home.path().join("clusters/b")));
        a.hold(&["1", "2"].map(id)).unwrap();
        b.hold(&[id("1")]).unwrap();
        let mut record = checkpoints::Record::default();
        record.layers.insert(id("3").0);
        files::store(&b.cluster.join("checkpoints/abcdef01.json"), &record).unwrap();
        a.collect_garbage().await;
        assert_eq!(present(&a), [true, true, true]);
        a.hold_only(&BTreeSet::new()).unwrap();
        a.collect_garbage().await;
        assert_eq!(present(&a), [true, false, true]);
        files::remove(&b.cluster).unwrap();
        b.collect_garbage().await;
        assert_eq!(fs::read_dir(&a.folder).unwrap().count(), 0);
    }

    #[tokio::test]
    async fn nothing_goes_while_a_clusters_needs_cannot_be_read() {
        let home = tempfile::tempdir().unwrap();
        let store = store(home.path());
        for file in [HELD, "checkpoints/abcdef01.json"] {
            let other = home.path().join("clusters/newer");
            files::write_below(&other, file, r#"{"format": 2}"#).unwrap();
            store.collect_garbage().await;
            assert_eq!(present(&store), [true; 3], "{file}");
            files::remove(&other).unwrap();
        }
    }
}
