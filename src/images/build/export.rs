//! A built image as files, without the layers that its destination has.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::json;

use super::buildah::Buildah;
use super::cache::Image;
use crate::images::oci::{self, Descriptor, Manifest};
use crate::images::reference::Reference;

pub struct Export {
    pub job: tempfile::TempDir,
    config: Descriptor,
    pub layers: Vec<Descriptor>,
    /// The digest of each layer's uncompressed content.
    contents: Vec<String>,
    /// The digests of the blobs that are here.
    new: BTreeSet<String>,
}

impl Export {
    /// The layers that are `known`, by their content, are left out.
    pub async fn of(buildah: &Buildah, image: &Image, known: &BTreeMap<String, Descriptor>) -> Result<Self> {
        let job = buildah.export(&image.snapshot, known.keys()).await?;
        let layout = job.path().join("layout");
        let index = Manifest::parse(&fs::read(layout.join("index.json"))?)?;
        let written = Manifest::parse(&fs::read(layout.join(index.for_this_machine()?.path()?))?)?;
        let config = Descriptor::of("application/vnd.oci.image.config.v1+json", image.config.as_bytes());
        fs::write(layout.join(config.path()?), &image.config)?;

        let contents = oci::diff_ids(image.config.as_bytes())?;
        let (mut new, mut layers) = (BTreeSet::from([config.digest.clone()]), Vec::new());
        for (content, layer) in contents.iter().zip(written.layers) {
            layers.push(known.get(content).cloned().unwrap_or_else(|| {
                new.insert(layer.digest.clone());
                layer
            }));
        }
        Ok(Self { job, config, layers, contents, new })
    }

    /// Puts these in the place of its lowest layers, whose blobs are then not needed.
    pub fn leave_out(&mut self, lowest: Vec<Descriptor>) {
        self.layers.iter_mut().zip(lowest).for_each(|(layer, instead)| *layer = instead);
    }

    /// `None` for a blob that was left out.
    pub fn file(&self, blob: &Descriptor) -> Option<PathBuf> {
        let path = self.job.path().join("layout").join(blob.path().ok()?);
        self.new.contains(&blob.digest).then_some(path)
    }

    pub fn new_blobs(&self) -> impl Iterator<Item = (&Descriptor, PathBuf)> {
        self.layers.iter().chain([&self.config]).filter_map(|blob| Some((blob, self.file(blob)?)))
    }

    pub fn by_content(&self) -> BTreeMap<String, Descriptor> {
        self.contents.iter().cloned().zip(self.layers.iter().cloned()).collect()
    }

    pub fn manifest(&self) -> Vec<u8> {
        let Self { config, layers, .. } = self;
        let manifest =
            json!({"schemaVersion": 2, "mediaType": oci::MANIFEST, "config": config, "layers": layers});
        manifest.to_string().into_bytes()
    }

    pub fn write_archive(&self, name: &Reference, to: &Path) -> Result<()> {
        let (manifest, layout) = (self.manifest(), self.job.path().join("layout"));
        let mut descriptor = Descriptor::of(oci::MANIFEST, &manifest);
        descriptor.annotations.insert(oci::IMAGE_NAME.to_owned(), name.to_string());
        fs::write(layout.join(descriptor.path()?), &manifest)?;
        fs::write(layout.join("index.json"), oci::index_of(&descriptor))?;
        let mut paths =
            BTreeSet::from(["oci-layout".to_owned(), "index.json".to_owned(), descriptor.path()?]);
        paths.extend(self.new_blobs().flat_map(|(blob, _)| blob.path()));
        let mut archive = tar::Builder::new(File::create(to)?);
        // containerd reads no sparse entries.
        archive.sparse(false);
        for path in paths {
            archive.append_path_with_name(layout.join(&path), path)?;
        }
        Ok(archive.finish()?)
    }
}
