//! Running one build, with either builder.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use xianyun_cli_def::workloads::BuildState;

use super::buildah::Buildah;
use super::cache::{Cache, entries};
use super::containers::{build_of, deployed_name};
use super::context::listing::{Fingerprint, Listings, Selection};
use super::dockerfile::{Base, BuildError};
use super::inputs::Inputs;
use super::record::Record;
use super::steps::{Outcome, Steps};
use super::transcript::is_blameless;
use super::{Builder, Builds, docker};
use crate::cluster::machine::subordinate_files::remove_tree;
use crate::cluster::machine::{base_image, needs};
use crate::images::archive::{self, full_name};
use crate::images::pull::Pull;
use crate::sys::files;

/// When a record has this many images, the older half goes, and Docker deletes them.
const MAX_KEPT: usize = 10;
const TIMEOUT: Duration = Duration::from_secs(45 * 60);
/// The digests of files that no step has asked for this long are deleted.
const DIGESTS_KEPT: Duration = Duration::from_secs(14 * 24 * 3600);

/// What a builder has done.
struct Done {
    id: String,
    reads: Vec<Selection>,
    /// Whether a file was saved during the build, so that it may or may not be in the image.
    has_raced: bool,
}

impl Builds<'_> {
    pub(super) async fn build_one(
        &self,
        name: &str,
        mut inputs: Inputs,
        listings: &Arc<Listings>,
    ) -> Result<BuildState> {
        let cluster = self.cluster;
        let _lock = Record::lock(cluster, name).await?;
        let mut record = Record::load(cluster, name);
        // Whoever had the lock before may have found that the build reads other files.
        inputs.fingerprint = fingerprint(listings, &inputs, &record.reads, record.context.clone()).await.ok();
        if self.digest(name, &inputs).as_ref() == Some(&record.inputs) && self.builder_has(&record)? {
            Record { context: inputs.fingerprint.unwrap_or_default(), ..record }.store(cluster, name)?;
            return Ok(BuildState::Unchanged);
        }

        self.session.progress(format_args!("building {name}"));
        let builder = self.builder().await?;
        let build = async {
            match builder {
                Builder::Buildah(buildah) => {
                    self.with_buildah(builder, buildah, name, &inputs, listings).await
                }
                Builder::Docker => self.with_docker(name, &inputs, listings).await,
            }
        };
        let Ok(done) = tokio::time::timeout(TIMEOUT, build).await else {
            bail!("it took over {} minutes", TIMEOUT.as_secs() / 60)
        };
        let Done { id, reads, has_raced } = done?;

        record.context = fingerprint(listings, &inputs, &reads, Fingerprint::default()).await?;
        inputs.fingerprint = (!has_raced).then(|| record.context.clone());
        record.inputs = self.digest(name, &inputs).unwrap_or_default();
        record.reads = reads;
        record.ids.retain(|other| *other != id);
        record.ids.push(id);
        let old =
            Vec::from_iter(record.ids.drain(..if record.ids.len() > MAX_KEPT { MAX_KEPT / 2 } else { 0 }));
        record.store(cluster, name)?;
        if let Err(error) = self.tidy(builder, name, &inputs, &record.reads, old).await {
            tracing::warn!("what earlier builds of {name} have left stays: {error:#}");
        }
        Ok(BuildState::Built)
    }

    fn builder_has(&self, record: &Record) -> Result<bool> {
        Ok(Cache::of(self.project)?.image(record.id().unwrap_or_default()).is_some()
            || !self.uses_buildah()?)
    }

    async fn with_buildah(
        &self,
        builder: &Builder,
        buildah: &Buildah,
        name: &str,
        inputs: &Inputs,
        listings: &Arc<Listings>,
    ) -> Result<Done> {
        let (cache, context) = (&buildah.cache, &inputs.context);
        let (mut plan, mut bases) = (context.outline.clone(), BTreeMap::new());
        // A base's variables and ONBUILD steps can name further bases.
        loop {
            let missing = Vec::from_iter(plan.bases().filter(|base| !bases.contains_key(&base.name)));
            if missing.is_empty() {
                break;
            }
            for (base, id) in self.provide_all(builder, name, missing).await? {
                bases.insert(base.name.clone(), cache.image(&id).map_or_else(|| cache.stored(&id), Ok)?);
            }
            plan = context.dockerfile.plan(|name| Some(bases.get(name)?.settings()))?;
        }
        let mut steps = Steps {
            buildah,
            context,
            listings,
            secrets: &inputs.secrets,
            redactor: Arc::new(inputs.secrets.redactor()?),
            bases,
            views: self.contexts().join("views").join(name),
            claim: cache.claim(self.cluster, name),
            outcome: Outcome::default(),
        };
        let id = steps.build(&plan).await?;
        Ok(Done { id, has_raced: steps.outcome.has_raced, reads: steps.outcome.reads.into_iter().collect() })
    }

    /// Docker reads the base images itself, and their ONBUILD steps may copy anything, so the whole context counts.
    async fn with_docker(&self, name: &str, inputs: &Inputs, listings: &Arc<Listings>) -> Result<Done> {
        let (build, reads) = (&self.project.config.builds[name], vec![Selection::everything()]);
        let before = fingerprint(listings, inputs, &reads, Fingerprint::default()).await?;
        let bases =
            self.provide_all(&Builder::Docker, name, inputs.context.outline.bases().collect()).await?;
        let id = docker::build(self.cluster, build, inputs, &bases).await?;
        docker::tag(&id, &deployed_name(self.project, build, &id)).await?;
        let after = fingerprint(&self.listings(false), inputs, &reads, before.clone()).await;
        Ok(Done { id, reads, has_raced: !after.is_ok_and(|after| after.content == before.content) })
    }

    /// Deletes the views that this build no longer mounts, old digests, and Docker's images with these ids.
    async fn tidy(
        &self,
        builder: &Builder,
        name: &str,
        inputs: &Inputs,
        reads: &[Selection],
        mut ids: Vec<String>,
    ) -> Result<()> {
        let keys = Vec::from_iter(reads.iter().map(|selection| selection.key(&inputs.context)));
        for path in entries(&self.contexts().join("views").join(name)) {
            if !keys.iter().any(|key| path.file_stem().is_some_and(|stem| stem == key.as_str())) {
                remove_tree(&path).await?;
            }
        }
        for path in entries(&self.contexts().join("digests")) {
            if path.metadata()?.modified()?.elapsed().is_ok_and(|age| age > DIGESTS_KEPT) {
                files::remove(&path)?;
            }
        }
        let builds = &self.project.config.builds;
        // Two builds can give the same image.
        ids.retain(|id| !builds.keys().any(|other| Record::load(self.cluster, other).ids.contains(id)));
        if matches!(builder, Builder::Docker) && !ids.is_empty() {
            docker::remove(&Vec::from_iter(
                ids.iter().map(|id| deployed_name(self.project, &builds[name], id)),
            ))
            .await?;
        }
        Ok(())
    }

    async fn provide_all<'b>(
        &self,
        builder: &Builder,
        build: &str,
        bases: Vec<&'b Base>,
    ) -> Result<Vec<(&'b Base, String)>> {
        let mut all = Vec::new();
        for base in bases {
            all.push(async move {
                match self.provide(builder, build, base).await {
                    Ok(name) => Ok((base, name)),
                    Err(error) if is_blameless(&error) => Err(error),
                    Err(error) => Err(BuildError::at(base.line(), format!("{error:#}")).into()),
                }
            });
        }
        futures_util::future::try_join_all(all).await
    }

    /// Puts a base image within the builder's reach, and gives what the builder calls it.
    async fn provide(&self, builder: &Builder, build: &str, base: &Base) -> Result<String> {
        let reference = base.name.parse()?;
        if let Some(other) = build_of(self.project, &base.name).filter(|other| *other != build) {
            let built = match builder {
                Builder::Buildah(_) => Record::load(self.cluster, other).ids.pop(),
                Builder::Docker => self.image(other),
            };
            return built.with_context(|| format!("{other} has not been built"));
        }
        let name = full_name(&base.name);
        let archived =
            archive::all(self.project).filter(|(_, contents)| contents.images.contains_key(&name)).last();
        let buildah = match (builder, &archived) {
            (Builder::Buildah(buildah), _) => buildah,
            (Builder::Docker, Some((file, _))) => {
                return docker::load_base(file).await.map(|()| base.name.clone());
            }
            (Builder::Docker, None) => return Ok(base.name.clone()),
        };
        if let Some((file, contents)) = archived {
            buildah.import_archived(&contents.images[&name], &file, &contents.transports[&name]).await
        } else if base_image::NAMES.contains(&name.as_str()) {
            let Some(busybox) = needs::static_busybox() else {
                bail!("{name} needs a static busybox on this machine")
            };
            let key = format!("{name} {}", archive::stamp(&busybox)?);
            if let Some(id) = buildah.imported(&key) {
                return Ok(id);
            }
            let mut file = tempfile::NamedTempFile::new_in(self.cluster.dir())?;
            std::io::copy(&mut base_image::build(&busybox, self.cluster.dir()).await?, &mut file)?;
            buildah.import_archived(&key, file.path(), &("docker-archive".to_owned(), name)).await
        } else {
            self.cluster.require_network(&format!("pulling {}", base.name))?;
            buildah.import_pulled(&Pull::new(reference, None)?.all(self.session).await?).await
        }
    }
}

async fn fingerprint(
    listings: &Arc<Listings>,
    inputs: &Inputs,
    reads: &[Selection],
    known: Fingerprint,
) -> Result<Fingerprint> {
    let (listings, context, reads) = (listings.clone(), inputs.context.clone(), reads.to_vec());
    files::blocking(move || listings.fingerprint(&context, &reads, &known)).await
}
