//! The cache of pulled images, which all projects share. A blob gets its name only once its digest
//! has been checked, so whatever is here is whole.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use tempfile::TempPath;

use super::oci;
use super::reference::Reference;
use crate::sys::{files, paths};

/// Beyond this, the blobs that were used longest ago are deleted.
pub const MAX_BYTES: u64 = 20 << 30;
/// A blob that was used this lately may be on its way to a node, and is never deleted.
const IN_USE: Duration = Duration::from_secs(60 * 60);

#[derive(Clone)]
pub struct Store {
    folder: PathBuf,
}

/// What a tag stood for when its registry was last asked.
#[derive(Serialize, Deserialize)]
pub struct Tag {
    pub digest: String,
    /// The registry or mirror that said so.
    pub source: String,
    pub asked: SystemTime,
}

/// A blob that is being downloaded, by whoever holds this. Unless it is kept, it is deleted however the
/// download ends, also when that is dropped because another layer failed.
pub struct Partial {
    // Dropped first, so that the file is deleted while it is still locked.
    path: TempPath,
    pub file: File,
    destination: PathBuf,
}

impl Partial {
    /// Gives the blob its name. Call it once its digest has been checked.
    pub fn keep(self) -> Result<()> {
        Ok(self.path.persist(&self.destination)?)
    }
}

impl Store {
    pub fn open() -> Result<Self> {
        Self::at(paths::cache()?.join("images"))
    }

    pub fn at(folder: PathBuf) -> Result<Self> {
        // Private, since it holds what the user's credentials gave access to.
        for part in ["blobs/sha256", "partial"] {
            files::create_private_dir(&folder.join(part))?;
        }
        Ok(Self { folder })
    }

    /// The folder that an OCI layout calls `blobs`.
    pub fn blobs(&self) -> PathBuf {
        self.folder.join("blobs")
    }

    pub fn path(&self, digest: &str) -> Result<PathBuf> {
        Ok(self.folder.join(oci::blob_path(digest)?))
    }

    /// The blob, if it is here. This counts as a use.
    pub fn get(&self, digest: &str) -> Option<File> {
        let file = File::open(self.path(digest).ok()?).ok()?;
        let _ = file.set_modified(SystemTime::now());
        Some(file)
    }

    pub fn put(&self, content: &[u8]) -> Result<String> {
        let digest = oci::digest(content);
        files::write_private(&self.path(&digest)?, content)?;
        Ok(digest)
    }

    /// Waits until nobody else is downloading this blob.
    pub async fn partial(&self, digest: &str) -> Result<Partial> {
        let destination = self.path(digest)?;
        let path = self.folder.join("partial").join(destination.file_name().unwrap_or_default());
        let file = files::lock(&path).await?;
        Ok(Partial { path: TempPath::try_from_path(path)?, file, destination })
    }

    fn tag_path(&self, image: &Reference) -> PathBuf {
        self.folder.join("tags").join(format!("{}.json", files::digest([image.to_string()])))
    }

    pub fn tag(&self, image: &Reference) -> Option<Tag> {
        files::load(&self.tag_path(image)).ok()?
    }

    pub fn set_tag(&self, image: &Reference, tag: &Tag) -> Result<()> {
        files::store(&self.tag_path(image), tag)
    }

    /// Deletes abandoned downloads, and old blobs until the rest fit in `max_bytes`.
    pub fn prune(&self, max_bytes: u64) {
        for (path, ..) in listing(&self.folder.join("partial")).iter().filter(|(_, _, age)| *age > IN_USE) {
            let _ = fs::remove_file(path);
        }
        let mut blobs = listing(&self.blobs().join("sha256"));
        blobs.sort_by_key(|(_, _, age)| *age);
        let mut total = 0;
        for (path, bytes, age) in blobs {
            total += bytes;
            if total > max_bytes && age > IN_USE {
                let _ = fs::remove_file(path);
            }
        }
    }
}

/// Each file with its size, and the time since it was used.
fn listing(folder: &Path) -> Vec<(PathBuf, u64, Duration)> {
    let describe = |entry: fs::DirEntry| {
        let about = entry.metadata().ok()?;
        Some((entry.path(), about.len(), about.modified().ok()?.elapsed().unwrap_or_default()))
    };
    fs::read_dir(folder).into_iter().flatten().flatten().filter_map(describe).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_released_cache_still_has_its_tag_and_its_manifest() {
        let store = Store {
            folder: Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/released/fc0c11e/cache/images"),
        };
        let tag = store.tag(&"127.0.0.1:15000/library/redis:7".parse().unwrap()).unwrap();
        assert_eq!(tag.digest, files::released::<Tag>("cache/images/tags/*.json")[0].digest);
        assert_eq!(oci::digest(&fs::read(store.path(&tag.digest).unwrap()).unwrap()), tag.digest);
    }

    #[test]
    fn pruning_deletes_the_oldest_but_nothing_in_use() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store { folder: folder.path().to_owned() };
        let digests = [0, 2, 3].map(|hours: u32| {
            let digest = store.put(&[hours as u8; 10]).unwrap();
            store.get(&digest).unwrap().set_modified(SystemTime::now() - hours * IN_USE).unwrap();
            digest
        });
        let kept = || digests.each_ref().map(|digest| store.path(digest).unwrap().exists());
        store.prune(25);
        assert_eq!(kept(), [true, true, false]);
        store.prune(0);
        assert_eq!(kept(), [true, false, false]);
    }
}
