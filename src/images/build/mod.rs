//! The `builds` of `xianyun.yaml`.
//!
//! A build runs only when its inputs differ from those in its `record`. Its image is named after its
//! id, so pods restart only when the image itself has changed.

mod buildah;
mod cache;
mod containers;
mod context;
mod deliver;
mod docker;
mod dockerfile;
mod export;
mod inputs;
mod job_files;
mod layer;
mod mentions;
mod one;
mod origins;
mod record;
mod retire;
pub mod sandbox;
mod secrets;
mod steps;
mod transcript;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Result, anyhow};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::OnceCell;
use xianyun_cli_def::workloads::{BuildReport, BuildState, Built, Failure, Reason};

use self::buildah::Buildah;
use self::cache::Cache;
pub use self::cache::release_caches;
pub use self::containers::{build_of, substitute, used_by};
use self::context::Context;
use self::context::listing::{Listings, Selection};
pub use self::deliver::check_registry;
use self::dockerfile::BuildError;
use self::inputs::Inputs;
pub use self::origins::Origins;
use self::record::Record;
use self::secrets::Secrets;
use crate::cluster::machine::needs;
use crate::cluster::{BuildsWith, Cluster};
use crate::programs;
use crate::project::Project;
use crate::session::Session;
use crate::session::output::clip;
use crate::sys::{files, paths};

const BUILDS_AT_ONCE: usize = 4;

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
        let all = self.read_all(names, &self.listings(false)).await;
        let is_current = |name: &str, inputs: &Inputs| {
            Some(Record::load(self.cluster, name).inputs) == self.digest(name, inputs)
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
        let listings = &self.listings(true);
        let mut waiting = self.read_all(names, listings).await;
        let mut report = BuildReport::default();
        let (mut states, mut running) = (BTreeMap::new(), FuturesUnordered::new());
        loop {
            while running.len() < BUILDS_AT_ONCE && report.failures.is_empty() {
                let is_due = |_: &String, inputs: &mut Result<Inputs>| {
                    inputs.iter().flat_map(|it| &it.needs).all(|need| states.contains_key(need))
                };
                let Some((name, inputs)) = waiting.extract_if(.., is_due).next() else { break };
                running.push(async move {
                    let result = async { self.build_one(&name, inputs?, listings).await }.await;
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
        if let Some(Builder::Buildah(buildah)) = self.builder.get()
            && let Err(error) = buildah.if_alone(buildah.collect_garbage()).await
        {
            tracing::warn!("old layers stay in the build cache: {error:#}");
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
            let deliver = async {
                let _lock = Record::lock(self.cluster, name).await?;
                self.deliver_one(name).await
            };
            deliver.await.map_err(|error| Box::new(self.failure(name, &error)))
        }));
        let results: Vec<_> = futures_util::stream::iter(deliveries).buffered(BUILDS_AT_ONCE).collect().await;
        if results.iter().any(|has_freed| matches!(has_freed, Ok(true)))
            && let Err(error) = self.cluster.release_layers().await
        {
            tracing::warn!("the layers of old images stay for now: {error:#}");
        }
        results.into_iter().filter_map(|result| Some(*result.err()?)).collect()
    }

    /// What is wrong with a build's files, as far as can be told without running it.
    pub fn check(project: &Project, name: &str) -> Result<()> {
        let build = &project.config.builds[name];
        Context::read(project, build).and_then(|_| Secrets::read(project, build)).map(drop).map_err(|error| {
            match error.downcast_ref::<BuildError>() {
                Some(fault) => anyhow!(fault.located(&build.dockerfile())),
                None => error,
            }
        })
    }

    /// A digest that changes whenever the build's files do.
    pub fn digest_of_files(project: &Project, name: &str) -> String {
        let build = &project.config.builds[name];
        let digest = || {
            let context = Context::read(project, build)?;
            let listing = Listings::new(Default::default(), false).get(&context, &Selection::everything())?;
            let secrets = Secrets::read(project, build)?.digest();
            anyhow::Ok(files::digest([&context.dockerfile.with_bases(&[]), &listing.metadata, &secrets]))
        };
        digest().unwrap_or_else(|error| format!("{error:#}"))
    }

    /// Where the cluster keeps what it knows of its contexts. All of it can be made again.
    fn contexts(&self) -> std::path::PathBuf {
        self.cluster.dir().join("contexts")
    }

    fn listings(&self, keeps_digests: bool) -> Arc<Listings> {
        Listings::new(self.contexts().join("digests"), keeps_digests)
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
            let buildah = Buildah::open(tools, Cache::of(self.project)?, self.cluster, self.session).await?;
            anyhow::Ok(Builder::Buildah(Box::new(buildah)))
        };
        self.builder.get_or_try_init(open).await
    }

    fn failure(&self, name: &str, error: &anyhow::Error) -> Failure {
        if !error.is::<BuildError>() && transcript::says_disk_is_full(&format!("{error:#}")) {
            let place = match (self.builder.get(), paths::home()) {
                (Some(Builder::Docker), _) | (_, Err(_)) => "Docker's storage".to_owned(),
                (_, Ok(home)) => home.display().to_string(),
            };
            let message =
                format!("the disk is full: no space is left for {place}; free some, and run it again");
            return Failure::new(name, Reason::BuildFailed, message);
        }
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
