//! The `builds` of `xianyun.yaml`.
//!
//! A build runs only when its inputs differ from those in its `record`. Its image is named after its
//! id, so pods restart only when the image itself has changed.

mod buildah;
mod containers;
mod context;
mod deliver;
mod docker;
mod dockerfile;
mod mentions;
mod origins;
mod record;
mod retire;
pub mod sandbox;
mod transcript;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context as _, Result, anyhow, bail};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::OnceCell;
use xianyun_cli_def::workloads::{BuildReport, BuildState, Built, Failure, Reason};

use self::buildah::Buildah;
pub use self::containers::{build_of, substitute, used_by};
use self::context::{Context, Fingerprint};
pub use self::deliver::check_registry;
use self::dockerfile::{Base, BuildError};
pub use self::origins::Origins;
use self::record::Record;
use super::archive::{self, full_name};
use super::pull::Pull;
use crate::cluster::machine::{base_image, needs};
use crate::cluster::{BuildsWith, Cluster};
use crate::programs;
use crate::project::Project;
use crate::session::Session;
use crate::session::output::clip;
use crate::sys::files;

const BUILDS_AT_ONCE: usize = 4;
/// When the builder has this many images of one build, the older half goes.
const MAX_KEPT: usize = 10;

enum Builder {
    Buildah(Box<Buildah>),
    Docker,
}

/// A project's builds, for the length of one command.
pub struct Builds<'a> {
    session: &'a Session,
    project: &'a Project,
    cluster: &'a Cluster,
    builder: OnceCell<Builder>,
}

/// A build's files, as they are now.
struct Inputs {
    context: Context,
    fingerprint: Fingerprint,
    /// The builds whose images it starts from.
    needs: BTreeSet<String>,
}

impl<'a> Builds<'a> {
    pub fn new(session: &'a Session, project: &'a Project, cluster: &'a Cluster) -> Self {
        Self { session, project, cluster, builder: OnceCell::new() }
    }

    /// The name of the image that was last built.
    pub fn image(&self, name: &str) -> Option<String> {
        let record = Record::load(self.cluster, name);
        Some(containers::deployed_name(self.project, self.project.config.builds.get(name)?, record.id()?))
    }

    /// Those of these builds, and of the builds that they start from, that would run. It starts
    /// no program and writes nothing.
    pub async fn changed(&self, names: &BTreeSet<String>) -> BTreeSet<String> {
        let all = self.read_all(names).await;
        let is_current = |name: &str, inputs: &Inputs| {
            Record::load(self.cluster, name).inputs == self.digest(name, inputs)
        };
        let differs =
            all.iter().filter(|(name, inputs)| !inputs.as_ref().is_ok_and(|inputs| is_current(name, inputs)));
        let mut changed: BTreeSet<String> = differs.map(|(name, _)| name.clone()).collect();
        while let Some((name, _)) = all.iter().find(|(name, inputs)| {
            !changed.contains(*name)
                && inputs.as_ref().is_ok_and(|inputs| !inputs.needs.is_disjoint(&changed))
        }) {
            changed.insert(name.clone());
        }
        changed
    }

    /// Builds what has changed, several at once. Call it with the lock held.
    pub async fn build(&self, names: &BTreeSet<String>) -> BuildReport {
        let mut waiting = self.read_all(names).await;
        let mut report = BuildReport::default();
        let (mut states, mut running) = (BTreeMap::new(), FuturesUnordered::new());
        loop {
            while running.len() < BUILDS_AT_ONCE && report.failures.is_empty() {
                let is_due = |_: &String, inputs: &mut Result<Inputs>| {
                    inputs.iter().flat_map(|it| &it.needs).all(|need| states.contains_key(need))
                };
                let Some((name, inputs)) = waiting.extract_if(.., is_due).next() else { break };
                running.push(async move {
                    let result = async { self.build_one(&name, inputs?).await }.await;
                    (name, result)
                });
            }
            let Some((name, result)) = running.next().await else { break };
            report.failures.extend(result.as_ref().err().map(|error| self.failure(&name, error)));
            states.insert(name, result.unwrap_or(BuildState::Failed));
        }
        if let Some(first) = waiting.keys().next().filter(|_| report.failures.is_empty()) {
            let names = Vec::from_iter(waiting.keys().map(String::as_str)).join(", ");
            report
                .failures
                .push(self.failure(first, &anyhow!("these builds start from each other's images: {names}")));
        }
        states.extend(waiting.into_keys().map(|name| (name, BuildState::Skipped)));
        report.failures.sort_by(|a, b| a.name.cmp(&b.name));
        for (name, state) in states {
            let image =
                self.image(&name).filter(|_| matches!(state, BuildState::Built | BuildState::Unchanged));
            report.builds.push(Built { name, state, image });
        }
        report
    }

    /// Loads or pushes the images that the cluster lacks. Call it with the lock held, after [`Self::build`].
    pub async fn deliver(&self, names: &BTreeSet<String>) -> Vec<Failure> {
        let deliveries = Vec::from_iter(names.iter().map(|name| async move {
            let error = self.deliver_one(name).await.err()?;
            Some(Failure::new(name, Reason::BuildFailed, clip(&format!("{error:#}"), 1000)))
        }));
        let results: Vec<_> = futures_util::stream::iter(deliveries).buffered(BUILDS_AT_ONCE).collect().await;
        results.into_iter().flatten().collect()
    }

    /// What is wrong with a build's files, as far as can be told without running it.
    pub fn check(project: &Project, name: &str) -> Result<()> {
        Context::read(project, &project.config.builds[name]).map(drop).map_err(|error| {
            match error.downcast_ref::<BuildError>() {
                Some(fault) => anyhow!(fault.located(&project.config.builds[name].dockerfile())),
                None => error,
            }
        })
    }

    /// A digest that changes whenever the build's files do.
    pub fn digest_of_files(project: &Project, name: &str) -> String {
        match Context::read(project, &project.config.builds[name]) {
            Ok(context) => {
                files::digest([context.dockerfile.with_bases(&[]), context.metadata().unwrap_or_default().0])
            }
            Err(error) => format!("{error:#}"),
        }
    }

    /// Reads these builds, and those that they start from.
    async fn read_all(&self, names: &BTreeSet<String>) -> BTreeMap<String, Result<Inputs>> {
        let (mut all, mut due) = (BTreeMap::new(), names.clone());
        while !due.is_empty() {
            let reads = std::mem::take(&mut due).into_iter().map(|name| {
                let (project, known) = (self.project.clone(), Record::load(self.cluster, &name).context);
                files::blocking(move || (read(&project, &name, &known), name))
            });
            for (inputs, name) in futures_util::future::join_all(reads).await {
                due.extend(inputs.iter().flat_map(|inputs| inputs.needs.clone()));
                all.insert(name, inputs);
            }
            due.retain(|name| !all.contains_key(name));
        }
        all
    }

    /// Changes whenever the image might. A pulled base counts by its name, as it does for Docker.
    fn digest(&self, name: &str, inputs: &Inputs) -> String {
        let build = &self.project.config.builds[name];
        let dockerfile = &inputs.context.dockerfile;
        let archived = archive::archived_images(self.project);
        let mut parts = vec![inputs.fingerprint.content.clone(), dockerfile.with_bases(&[])];
        parts.push(serde_json::json!([build.target, build.args]).to_string());
        parts
            .extend(dockerfile.bases.iter().filter_map(|base| archived.get(&full_name(&base.name)).cloned()));
        parts.extend(inputs.needs.iter().filter_map(|need| Record::load(self.cluster, need).ids.pop()));
        files::digest(parts)
    }

    fn uses_buildah(&self) -> Result<bool> {
        Ok(match self.cluster.capabilities()?.builds_with {
            BuildsWith::Buildah => true,
            BuildsWith::Docker => false,
            BuildsWith::BuildahOrDocker => programs::can_fetch() && needs::find_for_builds().is_ok(),
        })
    }

    async fn builder(&self) -> Result<&Builder> {
        let open = async || {
            if !self.uses_buildah()? {
                return Ok(Builder::Docker);
            }
            let tools = needs::find_for_builds()
                .map_err(|missing| anyhow!("a build needs {}", needs::explain(&missing)))?;
            anyhow::Ok(Builder::Buildah(Box::new(Buildah::open(tools, self.cluster, self.session).await?)))
        };
        self.builder.get_or_try_init(open).await
    }

    fn builder_has(&self, record: &Record) -> Result<bool> {
        let id = record.id().unwrap_or_default();
        Ok(buildah::has_image(&buildah::folder(self.cluster), id) || !self.uses_buildah()?)
    }

    async fn build_one(&self, name: &str, mut inputs: Inputs) -> Result<BuildState> {
        let (cluster, build) = (self.cluster, &self.project.config.builds[name]);
        let mut record = Record::load(cluster, name);
        let digest = self.digest(name, &inputs);
        if record.inputs == digest && self.builder_has(&record)? {
            if record.context != inputs.fingerprint {
                Record { context: inputs.fingerprint, ..record }.store(cluster, name)?;
            }
            return Ok(BuildState::Unchanged);
        }

        self.session.progress(format_args!("building {name}"));
        let builder = self.builder().await?;
        let bases = inputs.context.dockerfile.bases.iter().map(|base| async move {
            let fault = |error| BuildError::at(base.instruction.line(), format!("{error:#}"));
            self.provide(builder, name, base).await.map_err(fault)
        });
        let bases = futures_util::future::try_join_all(bases).await?;
        let id = match builder {
            Builder::Buildah(buildah) => buildah.build(build, &inputs.context, &bases).await?,
            Builder::Docker => docker::build(cluster, build, &inputs.context, &bases).await?,
        };
        if let Builder::Docker = builder {
            docker::tag(&id, &containers::deployed_name(self.project, build, &id)).await?;
        }

        // A file that was saved during the build may or may not be in the image.
        let before = inputs.fingerprint.clone();
        let context = inputs.context.clone();
        inputs.fingerprint = files::blocking(move || context.fingerprint(&before)).await.unwrap_or_default();
        record.inputs = if self.digest(name, &inputs) == digest { digest } else { String::new() };
        record.context = inputs.fingerprint;
        record.ids.retain(|other| *other != id);
        record.ids.push(id);
        let old =
            Vec::from_iter(record.ids.drain(..if record.ids.len() > MAX_KEPT { MAX_KEPT / 2 } else { 0 }));
        record.store(cluster, name)?;
        if let Err(error) = self.remove(builder, name, old).await {
            tracing::warn!("old images stay in the builder: {error:#}");
        }
        Ok(BuildState::Built)
    }

    async fn remove(&self, builder: &Builder, name: &str, mut ids: Vec<String>) -> Result<()> {
        let builds = &self.project.config.builds;
        // Two builds can give the same image.
        ids.retain(|id| !builds.keys().any(|other| Record::load(self.cluster, other).ids.contains(id)));
        match builder {
            _ if ids.is_empty() => Ok(()),
            Builder::Buildah(buildah) => buildah.remove(&ids).await,
            Builder::Docker => {
                docker::remove(&Vec::from_iter(
                    ids.iter().map(|id| containers::deployed_name(self.project, &builds[name], id)),
                ))
                .await
            }
        }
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

    fn failure(&self, name: &str, error: &anyhow::Error) -> Failure {
        let Some(fault @ BuildError { output, .. }) = error.downcast_ref() else {
            return Failure::new(name, Reason::BuildFailed, clip(&format!("{error:#}"), 1000));
        };
        let file = self.project.config.builds[name].dockerfile();
        let mut message = clip(&fault.located(&file), 1000);
        let wanted_network =
            ["resol", "bad address", "network is unreachable", "dial tcp", "getaddrinfo", "eai_again"];
        let said = format!("{message} {}", output.join(" ")).to_lowercase();
        if let Err(why) = self.cluster.require_network("a step that downloads")
            && wanted_network.iter().any(|sign| said.contains(sign))
        {
            message += &format!("; {why}");
        }
        Failure {
            file: Some(file.strip_prefix(".").unwrap_or(&file).display().to_string()),
            line: fault.line.and_then(|line| line.try_into().ok()),
            logs: output.clone(),
            ..Failure::new(name, Reason::BuildFailed, message)
        }
    }
}

fn read(project: &Project, name: &str, known: &Fingerprint) -> Result<Inputs> {
    let context = Context::read(project, &project.config.builds[name])?;
    // A build may be named after the public image that it starts from.
    let needs = context.dockerfile.bases.iter().filter_map(|base| build_of(project, &base.name));
    let needs = needs.filter(|need| *need != name).cloned().collect();
    Ok(Inputs { fingerprint: context.fingerprint(known)?, context, needs })
}
