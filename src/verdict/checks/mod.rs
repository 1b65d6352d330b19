//! The `checks` of `xianyun.yaml`, with one file for each kind.

mod helm_test;
mod http;
mod job;

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use futures_util::future::join_all;
use xianyun_cli_def::config::{CheckKind, HttpCheck};
use xianyun_cli_def::workloads::{Failure, Reason, Wait};

use crate::deploy::ledger::CHECK_PREFIX;
use crate::deploy::risks::{self, Risks};
use crate::deploy::{DeployerSnapshot, Environment, ROLLOUT_TIMEOUT, namespaces, time_limit};
use crate::k8s::api;
use crate::k8s::location::Placed;
use crate::k8s::object::Object;
use crate::project::{check_known, namespace_or_default};
use crate::session::Impact;
use crate::sys::files;
use crate::verdict::causes::code;
use crate::verdict::proxies;
use crate::verdict::route::Route;

/// The checks that a `verify` covers, as they were read for the review.
pub struct Checks {
    all: BTreeMap<String, Prepared>,
    pub risks: Risks,
}

enum Prepared {
    Http(HttpCheck),
    Job(Vec<Object>),
    /// A chart can render differently each time, so the review is bound to its `digest`.
    HelmTest {
        deployer: String,
        digest: String,
        hooks: Vec<Object>,
    },
    /// Its files cannot be read, which is the check's failure.
    Invalid(Placed),
}

impl Prepared {
    async fn read(env: &Environment, name: &str) -> Result<Self> {
        let check = &env.project.config.checks[name];
        Ok(match check.kind().context("it has no kind")? {
            CheckKind::Http(http) => Self::Http(http.clone()),
            CheckKind::Job(file) => {
                Self::Job(job::read(env, file, namespace_or_default(&check.namespace)).await?)
            }
            CheckKind::HelmTest(deployer) => {
                let deployer = DeployerSnapshot::load(&env.project, deployer).await;
                let hooks = helm_test::read(env, &deployer).await?;
                Self::HelmTest { digest: deployer.digest(), deployer: deployer.name, hooks }
            }
        })
    }

    /// What it puts into the cluster.
    fn objects(&self) -> &[Object] {
        match self {
            Self::Job(objects) | Self::HelmTest { hooks: objects, .. } => objects,
            Self::Http(_) | Self::Invalid(_) => &[],
        }
    }

    async fn run(&self, env: &Environment, name: &str, timeout: Option<Wait>) -> Result<Vec<Failure>> {
        let check = &env.project.config.checks[name];
        let limit = |default| time_limit(timeout, check.timeout, default);
        match self {
            Self::Http(request) => {
                let namespace = namespace_or_default(&check.namespace);
                http::run(env, name, namespace, request, limit(http::TIMEOUT)).await
            }
            Self::Job(objects) => job::run(env, name, objects, None, limit(ROLLOUT_TIMEOUT)).await,
            Self::HelmTest { deployer, hooks, .. } => {
                job::run(env, name, hooks, Some(deployer), limit(ROLLOUT_TIMEOUT)).await
            }
            Self::Invalid(fault) => {
                Ok(vec![fault.mark(Failure::new(name, Reason::InvalidManifest, &fault.words))])
            }
        }
    }
}

impl Checks {
    pub async fn survey(env: &Environment, names: &[String]) -> Result<Self> {
        let known = &env.project.config.checks;
        for name in names {
            check_known("check", name, known.keys())?;
        }
        let mut checks = Self { all: BTreeMap::new(), risks: Risks::new() };
        for name in known.keys().filter(|name| names.is_empty() || names.contains(name)) {
            let prepared = Prepared::read(env, name).await;
            let entry = || Some(crate::deploy::source::setting(&env.project, &["checks", name]).location());
            let prepared = prepared.unwrap_or_else(|error| Prepared::Invalid(Placed::new(&error, entry)));
            checks.risks.extend(risks::of_check(env, prepared.objects()).await?);
            checks.all.insert(name.clone(), prepared);
        }
        Ok(checks)
    }

    /// Their risks in the cluster as it is now, which a deploy may have changed.
    pub async fn risks_now(&self, env: &Environment) -> Result<Risks> {
        let surveys = self.all.values().map(|check| risks::of_check(env, check.objects()));
        Ok(api::each(surveys.collect()).await?.into_iter().flatten().collect())
    }

    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.all.keys()
    }

    /// Whether one of them runs a Job or a test pod.
    pub fn has_job(&self) -> bool {
        self.all.values().any(|check| !check.objects().is_empty())
    }

    /// Whether one of them runs a pod or sends a request that may change something.
    pub fn changes_anything(&self) -> bool {
        self.has_job()
            || self.all.values().any(|check| matches!(check, Prepared::Http(http) if http::writes(http)))
    }

    pub fn impact(&self, env: &Environment) -> Result<Impact> {
        let mut impact = env.cluster.describe(Impact::new(&env.project))?;
        for (name, check) in &self.all {
            impact = match check {
                Prepared::Job(objects) => objects.iter().fold(impact, |impact, job| {
                    impact.detail("Runs", job.id.to_string()).pin(files::digest([job.body.to_string()]))
                }),
                Prepared::HelmTest { deployer, digest, .. } => {
                    impact.detail("Runs the helm tests of", deployer).pin(digest)
                }
                Prepared::Http(http) if http::writes(http) => {
                    impact.detail("Sends", format!("{} {} (the check {name})", http.method, http.path))
                }
                Prepared::Http(_) | Prepared::Invalid(_) => impact,
            };
        }
        if self.all.values().any(|check| matches!(check, Prepared::Http(http) if http.host.is_some())) {
            impact = Route::ask_for_ingress(env, impact)?;
        }
        if self.changes_anything() {
            impact = env.ask_if_external(impact)?;
        }
        if !self.has_job() {
            impact = impact.unchanging();
        }
        Ok(risks::describe(impact, &self.risks))
    }

    /// The reads that pass at their first try, for the time in which pods settle.
    pub async fn passing_now(&self, env: &Environment) -> Result<Vec<String>> {
        if self.all.values().any(|check| matches!(check, Prepared::Http(http) if !http::writes(http))) {
            proxies::catch_up(env).await?;
        }
        let tries = self.all.iter().map(|(name, check)| async move {
            let Prepared::Http(request) = check else { return None };
            let namespace = namespace_or_default(&env.project.config.checks[name].namespace);
            http::passes_now(env, namespace, request).await.is_ok_and(|passes| passes).then(|| name.clone())
        });
        Ok(join_all(tries).await.into_iter().flatten().collect())
    }

    /// Runs those that have not `passed` yet, all at once. Gives the names that passed, and the failures.
    pub async fn run(
        &self,
        env: &Environment,
        timeout: Option<Wait>,
        passed: &[String],
    ) -> Result<(Vec<String>, Vec<Failure>)> {
        if passed.len() < self.all.len() {
            proxies::catch_up(env).await?;
        }
        let runs = self.all.iter().map(|(name, check)| async move {
            if passed.contains(name) {
                return Ok(Vec::new());
            }
            let run = check.run(env, name, timeout);
            namespaces::while_open(env, &format!("{CHECK_PREFIX}{name}"), check.objects(), run).await
        });
        let results = api::each(runs.collect()).await?;
        let passed = self.names().zip(&results).filter(|(_, failures)| failures.is_empty());
        let passed = passed.map(|(name, _)| name.clone()).collect();
        let mut failures: Vec<Failure> = Vec::new();
        for mut failure in results.into_iter().flatten() {
            // Two checks that meet one error need its log once.
            let error = code::last_error(&failure.logs);
            if error.is_some()
                && failures
                    .iter()
                    .any(|earlier| earlier.pod == failure.pod && code::last_error(&earlier.logs) == error)
            {
                failure.logs.clear();
            }
            failures.push(failure);
        }
        Ok((passed, failures))
    }
}
