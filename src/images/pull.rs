//! Pulling an image into the shared cache.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;
use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use sha2::{Digest, Sha256};
use tokio::io::AsyncWriteExt;

use super::oci::{self, Descriptor, Manifest};
use super::reference::{Reference, is_loopback};
use super::registry::{Login, TRIES};
use super::source::Source;
use super::store::{self, Store, Tag};
use crate::session::Session;
use crate::sys::files;

const LAYERS_AT_ONCE: usize = 3;
const MAX_LAYERS: usize = 256;
/// For how long a tag is believed without asking its registry.
const TAG_LIFETIME: Duration = Duration::from_secs(24 * 60 * 60);
const MOVING_TAG_LIFETIME: Duration = Duration::from_secs(60);

/// One image's way from its registry into the cache.
pub struct Pull {
    pub(super) store: Store,
    image: Reference,
    source: Source,
    /// Whether the tag is meant to move, as under `imagePullPolicy: Always`.
    pub tag_moves: bool,
}

impl Pull {
    pub fn new(image: Reference, login: Option<Login>) -> Result<Self> {
        let (source, tag_moves) = (Source::new(&image, login), image.version == "latest");
        Ok(Self { store: Store::open()?, image, source, tag_moves })
    }

    /// Fetches whatever the cache lacks of the image, and gives its manifest for this machine.
    pub async fn all(&self, session: &Session) -> Result<Descriptor> {
        let pull = async {
            let (mut bytes, tag) = self.resolve().await?;
            let mut manifest = Manifest::parse(&bytes)?;
            if manifest.config.is_none() {
                bytes = self.manifest(&manifest.for_this_machine()?.digest).await?;
                manifest = Manifest::parse(&bytes)?;
            }
            ensure!(manifest.config.is_some(), "it is not an image");
            ensure!(manifest.layers.len() <= MAX_LAYERS, "it has over {MAX_LAYERS} layers");
            let missing =
                Vec::from_iter(manifest.blobs().filter(|blob| self.store.get(&blob.digest).is_none()));
            let size = missing.iter().fold(0_u64, |sum, blob| sum.saturating_add(blob.size));
            ensure!(size <= store::MAX_BYTES, "it is over {} GiB", store::MAX_BYTES >> 30);
            // Several builds and workloads may wait for one download.
            static ANNOUNCED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
            if !missing.is_empty() && ANNOUNCED.lock().is_ok_and(|mut all| all.insert(oci::digest(&bytes))) {
                session.progress(format_args!("pulling {} ({} MB)", self.image, size.div_ceil(1_000_000)));
            }
            let downloads =
                Vec::from_iter(missing.into_iter().map(|blob| self.blob(&blob.digest, blob.size)));
            stream::iter(downloads).buffer_unordered(LAYERS_AT_ONCE).try_collect::<Vec<_>>().await?;
            // Only now, so that a failed pull leaves the tag at an image that is whole.
            self.remember(tag)?;
            Ok(Descriptor::of(manifest.media_type(), &bytes))
        };
        pull.await.with_context(|| format!("cannot pull {}", self.image))
    }

    /// The manifest or index that the image's name stands for, and a tag to [`Self::remember`].
    pub(super) async fn resolve(&self) -> Result<(Vec<u8>, Option<Tag>)> {
        if self.image.is_digest() {
            return Ok((self.manifest(&self.image.version).await?, None));
        }
        let lifetime = match self.tag_moves {
            // People push the same tag to their own registry again and again.
            _ if is_loopback(&self.image.registry) => Duration::ZERO,
            true => MOVING_TAG_LIFETIME,
            false => TAG_LIFETIME,
        };
        let cached = self.store.tag(&self.image).and_then(|tag| {
            let is_fresh =
                tag.source == self.source.host() && tag.asked.elapsed().is_ok_and(|age| age < lifetime);
            Some((self.cached_manifest(&tag.digest)?, is_fresh))
        });
        if let Some((bytes, true)) = cached {
            return Ok((bytes, None));
        }
        match (self.source.manifest(&self.image.version).await, cached) {
            (Ok(bytes), _) => {
                Manifest::parse(&bytes)?;
                let tag = Tag {
                    digest: self.store.put(&bytes)?,
                    source: self.source.host().to_owned(),
                    asked: SystemTime::now(),
                };
                Ok((bytes, Some(tag)))
            }
            // What was pulled once works offline.
            (Err(_), Some((bytes, _))) => Ok((bytes, None)),
            (Err(error), None) => Err(error),
        }
    }

    pub(super) fn remember(&self, tag: Option<Tag>) -> Result<()> {
        tag.map_or(Ok(()), |tag| self.store.set_tag(&self.image, &tag))
    }

    fn cached_manifest(&self, digest: &str) -> Option<Vec<u8>> {
        let mut bytes = Vec::new();
        // The digest may be that of a layer.
        self.store.get(digest)?.take(oci::MAX_DOCUMENT_BYTES).read_to_end(&mut bytes).ok()?;
        (oci::digest(&bytes) == digest).then_some(bytes)
    }

    async fn manifest(&self, digest: &str) -> Result<Vec<u8>> {
        oci::blob_path(digest)?;
        if let Some(bytes) = self.cached_manifest(digest) {
            return Ok(bytes);
        }
        let bytes = self.source.manifest(digest).await?;
        self.check_digest(digest, &oci::digest(&bytes))?;
        self.store.put(&bytes)?;
        Ok(bytes)
    }

    /// A layer or config of at most `max_bytes`, which is downloaded unless it is cached.
    pub(super) async fn blob(&self, digest: &str, max_bytes: u64) -> Result<File> {
        loop {
            if let Some(file) = self.store.get(digest) {
                return Ok(file);
            }
            let partial = self.store.partial(digest).await?;
            // Another process may have finished it meanwhile.
            if self.store.get(digest).is_some() {
                continue;
            }
            self.download(digest, max_bytes, &partial.file).await?;
            partial.keep()?;
            let store = self.store.clone();
            files::blocking(move || store.prune(store::MAX_BYTES)).await;
        }
    }

    async fn download(&self, digest: &str, max_bytes: u64, to: &File) -> Result<()> {
        let host = self.source.host();
        let mut file = tokio::fs::File::from_std(to.try_clone()?);
        let mut size = 0;
        for _ in 0..TRIES {
            file.set_len(0).await?;
            let (mut response, mut hasher) = (self.source.blob(digest).await?, Sha256::new());
            size = 0;
            let is_whole = loop {
                match response.chunk().await {
                    Ok(Some(chunk)) => {
                        size += chunk.len() as u64;
                        ensure!(size <= max_bytes, "{host} sent more than the {max_bytes} bytes of {digest}");
                        hasher.update(&chunk);
                        file.write_all(&chunk).await.context("cannot write to the image cache")?;
                    }
                    ended => break ended.is_ok(),
                }
            };
            if is_whole {
                self.check_digest(digest, &format!("sha256:{}", hex::encode(hasher.finalize())))?;
                file.flush().await.context("cannot write to the image cache")?;
                return Ok(file.sync_data().await?);
            }
        }
        bail!("{host} broke off the layer {digest} {TRIES} times, last after {size} bytes; try again later")
    }

    fn check_digest(&self, wanted: &str, found: &str) -> Result<()> {
        ensure!(
            wanted == found,
            "what {} sent for {wanted} has the digest {found}, so it was not used",
            self.source.host()
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_download_that_is_given_up_leaves_no_file() {
        let cache = tempfile::tempdir().unwrap();
        let registry = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let image: Reference = format!("{}/web", registry.local_addr().unwrap()).parse().unwrap();
        let store = Store::at(cache.path().to_owned()).unwrap();
        let pull = Pull { store, source: Source::with_mirror(&image, None, ""), image, tag_moves: false };
        let partial_files = || std::fs::read_dir(cache.path().join("partial")).unwrap().count();
        let digest = oci::digest(b"layer");

        let mut download = Box::pin(pull.blob(&digest, 5));
        tokio::select! {
            _ = &mut download => panic!("the registry has not answered"),
            _ = registry.accept() => assert_eq!(partial_files(), 1),
        }
        drop(download);
        assert_eq!(partial_files(), 0);
    }
}
