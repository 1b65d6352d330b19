//! Getting a built image to where the cluster can run it. Only its new layers are moved.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::buildah::Buildah;
use super::containers::deployed_name;
use super::record::Record;
use super::{Builder, Builds, docker, retire};
use crate::cluster::Cluster;
use crate::images::oci::{self, Descriptor, Manifest};
use crate::images::reference::{Reference, is_loopback};
use crate::images::registry::{Refusal, Repository};
use crate::k8s::json::Fields;
use crate::project::Project;
use crate::sys::files;

impl Builds<'_> {
    /// Loads or pushes a build's last image, unless the cluster has it.
    pub(super) async fn deliver_one(&self, name: &str) -> Result<()> {
        let cluster = self.cluster;
        let mut record = Record::load(cluster, name);
        let id = record.id().context("it has not been built")?.to_owned();
        let image = deployed_name(self.project, &self.project.config.builds[name], &id);
        if record.delivered.contains(&image) {
            return Ok(());
        }
        let reference: Reference = image.parse()?;
        let is_pushed = !cluster.capabilities()?.loads_images;
        if is_pushed {
            ensure!(
                self.project.config.cluster.registry.is_some(),
                "an external cluster needs `cluster.registry` to push {image} to"
            );
            if !is_loopback(&reference.registry) {
                cluster.require_network(&format!("pushing {image}"))?;
            }
            self.session.progress(format_args!("pushing {image}"));
        }
        let old = retire::take_old(&mut record.delivered);
        if !old.is_empty() {
            record.store(cluster, name)?;
        }
        let delivered = async {
            match self.builder().await? {
                Builder::Buildah(buildah) if is_pushed => push(buildah, &id, &reference, &mut record).await,
                Builder::Buildah(buildah) => load(buildah, &id, &reference, &mut record, cluster).await,
                Builder::Docker => {
                    docker::tag(&id, &image).await?;
                    if is_pushed {
                        docker::push(&image).await
                    } else {
                        docker::load_on_node(cluster, &image).await
                    }
                }
            }
        };
        // A registry keeps what it was given.
        let (delivered, kept) =
            tokio::join!(delivered, retire::free(cluster, if is_pushed { Vec::new() } else { old }));
        record.delivered.splice(..0, kept);
        record.delivered.extend(delivered.is_ok().then(|| image.clone()));
        record.store(cluster, name)?;
        delivered.with_context(|| format!("cannot {} {image}", if is_pushed { "push" } else { "load" }))
    }
}

/// Whether `cluster.registry` answers, and lets this user look at the first build's repository.
pub async fn check_registry(project: &Project, cluster: &Cluster) -> Result<String> {
    let registry =
        project.config.cluster.registry.as_ref().context("built images have no registry to go to")?;
    let build = project.config.builds.values().next().context("there is no build")?;
    let image: Reference = deployed_name(project, build, "latest").parse()?;
    if !is_loopback(&image.registry) {
        cluster.require_network(&format!("pushing to {registry}"))?;
    }
    match Repository::of(&image).manifest(&image.version).await {
        Err(error) if error.downcast_ref::<Refusal>().is_none_or(|refusal| refusal.status != 404) => {
            Err(error)
        }
        _ => Ok(format!("{registry} answers")),
    }
}

/// An image that was exported without the layers that its destination has.
struct Export {
    job: tempfile::TempDir,
    manifest: Vec<u8>,
    /// Its config and its new layers.
    new_blobs: Vec<Descriptor>,
    layers: BTreeMap<String, Descriptor>,
}

impl Export {
    async fn of(buildah: &Buildah, id: &str, known: &BTreeMap<String, Descriptor>) -> Result<Self> {
        let image = buildah.cache.image(id).context("the build cache has lost it; run this again")?;
        let job = buildah.export(&image.snapshot, known.keys()).await?;
        let read = |file: &str| fs::read(job.path().join("layout").join(file));
        let index = Manifest::parse(&read("index.json")?)?;
        let written = Manifest::parse(&read(&index.for_this_machine()?.path()?)?)?;
        let config = Descriptor::of("application/vnd.oci.image.config.v1+json", image.config.as_bytes());
        fs::write(job.path().join("layout").join(config.path()?), &image.config)?;
        let settings: Value = serde_json::from_str(&image.config)?;

        let (mut new_blobs, mut ordered, mut layers) = (vec![config.clone()], Vec::new(), BTreeMap::new());
        for (content, layer) in settings["rootfs"]["diff_ids"].list().iter().zip(written.layers) {
            let layer = known.get(content.text()).cloned().unwrap_or_else(|| {
                new_blobs.push(layer.clone());
                layer
            });
            layers.insert(content.text().to_owned(), layer.clone());
            ordered.push(layer);
        }
        let manifest =
            json!({"schemaVersion": 2, "mediaType": oci::MANIFEST, "config": config, "layers": ordered});
        Ok(Self { job, manifest: manifest.to_string().into_bytes(), new_blobs, layers })
    }

    fn write_archive(&self, name: &Reference, to: &Path) -> Result<()> {
        let mut descriptor = Descriptor::of(oci::MANIFEST, &self.manifest);
        descriptor.annotations.insert(oci::IMAGE_NAME.to_owned(), name.to_string());
        let layout = self.job.path().join("layout");
        fs::write(layout.join(descriptor.path()?), &self.manifest)?;
        fs::write(layout.join("index.json"), oci::index_of(&descriptor))?;
        let mut paths =
            BTreeSet::from(["oci-layout".to_owned(), "index.json".to_owned(), descriptor.path()?]);
        paths.extend(self.new_blobs.iter().flat_map(Descriptor::path));
        let mut archive = tar::Builder::new(File::create(to)?);
        // containerd reads no sparse entries.
        archive.sparse(false);
        for path in paths {
            archive.append_path_with_name(layout.join(&path), path)?;
        }
        Ok(archive.finish()?)
    }
}

async fn load(
    buildah: &Buildah,
    id: &str,
    name: &Reference,
    record: &mut Record,
    cluster: &Cluster,
) -> Result<()> {
    record
        .layers
        .retain(|_, layer| cluster.has_blob(layer.digest.trim_start_matches("sha256:")).unwrap_or(false));
    let export = Export::of(buildah, id, &record.layers).await?;
    let archive = export.job.path().join("image.tar");
    let (name, path) = (name.clone(), archive.clone());
    let export = files::blocking(move || export.write_archive(&name, &path).map(|()| export)).await?;
    cluster.load_image(&archive).await?;
    record.layers = export.layers;
    Ok(())
}

async fn push(buildah: &Buildah, id: &str, name: &Reference, record: &mut Record) -> Result<()> {
    let repository = Repository::of(name);
    for (content, layer) in std::mem::take(&mut record.layers) {
        if repository.has_blob(&layer.digest).await {
            record.layers.insert(content, layer);
        }
    }
    let export = Export::of(buildah, id, &record.layers).await?;
    for blob in &export.new_blobs {
        if !repository.has_blob(&blob.digest).await {
            repository.push_blob(blob, &export.job.path().join("layout").join(blob.path()?)).await?;
        }
    }
    repository.push_manifest(&name.version, &export.manifest).await?;
    record.layers = export.layers;
    Ok(())
}
