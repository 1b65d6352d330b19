//! Getting a built image to where the cluster can run it. Only its new layers are moved.

use anyhow::{Context, Result, ensure};

use super::buildah::Buildah;
use super::cache::Image;
use super::containers::deployed_name;
use super::export::Export;
use super::record::Record;
use super::{Builder, Builds, docker, retire};
use crate::cluster::{Cluster, Stack};
use crate::images::oci::{self, Descriptor};
use crate::images::reference::{Reference, is_loopback};
use crate::images::registry::{Refusal, Repository};
use crate::images::share;
use crate::project::Project;
use crate::sys::files;

impl Builds<'_> {
    /// Loads or pushes a build's last image, unless the cluster has it. Gives whether an old one has gone.
    pub(super) async fn deliver_one(&self, name: &str) -> Result<bool> {
        let cluster = self.cluster;
        let mut record = Record::load(cluster, name);
        let id = record.id().context("it has not been built")?.to_owned();
        let image = deployed_name(self.project, &self.project.config.builds[name], &id);
        let is_lost =
            |layer: &Descriptor| layer.media_type == oci::LAYER && !cluster.has_shared_layer(&layer.digest);
        if record.delivered.contains(&image) && !record.layers.values().any(is_lost) {
            return Ok(false);
        }
        record.delivered.retain(|other| *other != image);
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
        let old = if is_pushed { Vec::new() } else { old };
        let (delivered, kept) = tokio::join!(delivered, retire::free(cluster, old.clone()));
        let has_freed = kept != old;
        record.delivered.splice(..0, kept);
        record.delivered.extend(delivered.is_ok().then(|| image.clone()));
        record.store(cluster, name)?;
        delivered.with_context(|| format!("cannot {} {image}", if is_pushed { "push" } else { "load" }))?;
        Ok(has_freed)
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

async fn load(
    buildah: &Buildah,
    id: &str,
    name: &Reference,
    record: &mut Record,
    cluster: &Cluster,
) -> Result<()> {
    let image = cached(buildah, id)?;
    let contents = oci::diff_ids(image.config.as_bytes())?;
    let mut stack = cluster.stack(&contents).await?;
    stack.take_stored()?;
    let shared = |stack: &Stack<'_>| {
        let describe = |(content, size): (&String, &u64)| Descriptor::new(oci::LAYER, content.clone(), *size);
        Vec::from_iter(contents.iter().zip(stack.sizes()).map(describe))
    };
    // A small layer is exported again, since a large one on top of it can be shared only with it.
    let mut known = std::mem::take(&mut record.layers);
    known.retain(|_, layer| layer.size >= share::LARGE && cluster.has_blob(&layer.digest).unwrap_or(false));
    let own = &contents[stack.sizes().len()..];
    known.extend(
        shared(&stack).into_iter().filter(|it| !own.contains(&it.digest)).map(|it| (it.digest.clone(), it)),
    );
    let mut export = Export::of(buildah, &image, &known).await?;
    share::extend(&mut stack, &export.layers, |layer| export.file(layer)).await;
    export.leave_out(shared(&stack));
    record.layers = export.by_content();

    let archive = export.job.path().join("image.tar");
    let (name, path) = (name.clone(), archive.clone());
    let written = files::blocking(move || export.write_archive(&name, &path).map(|()| export));
    let (_export, ()) = tokio::try_join!(written, stack.give())?;
    cluster.load_image(&archive).await.and(stack.finish().await)
}

async fn push(buildah: &Buildah, id: &str, name: &Reference, record: &mut Record) -> Result<()> {
    let repository = Repository::of(name);
    for (content, layer) in std::mem::take(&mut record.layers) {
        if repository.has_blob(&layer.digest).await {
            record.layers.insert(content, layer);
        }
    }
    let export = Export::of(buildah, &cached(buildah, id)?, &record.layers).await?;
    for (blob, file) in export.new_blobs() {
        if !repository.has_blob(&blob.digest).await {
            repository.push_blob(blob, &file).await?;
        }
    }
    repository.push_manifest(&name.version, &export.manifest()).await?;
    record.layers = export.by_content();
    Ok(())
}

fn cached(buildah: &Buildah, id: &str) -> Result<Image> {
    buildah.cache.image(id).context("the build cache has lost it; run this again")
}
