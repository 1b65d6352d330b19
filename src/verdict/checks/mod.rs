//! The `checks` of `xianyun.yaml`, with one file for each kind.

pub mod answer;
mod command;
mod copies;
mod helm_test;
mod http;
mod job;
mod like;
mod meanwhile;
mod steps;
mod suite;
mod values;

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Service;
use xianyun_cli_def::config::{CheckKind, HttpCheck};
use xianyun_cli_def::workloads::{Failure, Reason, Wait};

use self::command::Command;
use self::http::{Early, Turns};
use self::job::Kind;
use self::steps::Steps;
use crate::application::{Application, routes};
use crate::deploy::ledger::CHECK_PREFIX;
use crate::deploy::risks::{self, Risks};
use crate::deploy::{Environment, ROLLOUT_TIMEOUT, namespaces, time_limit};
use crate::k8s::api;
use crate::k8s::location::Placed;
use crate::k8s::object::Object;
use crate::k8s::snapshot::Snapshot;
use crate::k8s::{pod, service};
use crate::project::{check_known, namespace_or_default};
use crate::rollout::evidence::states_an_error;
use crate::session::Impact;
use crate::sys::files;
use crate::verdict::judge::Entrance;
use crate::verdict::proxies;
use crate::verdict::report::Reporter;

/// The checks that a `verify` covers, as they were read for the review.
pub struct Checks {
    all: BTreeMap<String, Prepared>,
    pub risks: Risks,
}

/// How the checks ended.
pub struct Results {
    pub passed: Vec<String>,
    /// Those whose needs did not pass.
    pub skipped: Vec<String>,
    pub failures: Vec<Failure>,
}

enum Prepared {
    Http(Steps),
    Run(Command),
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
            CheckKind::Http(http) => Self::Http(Steps::plain(http)),
            CheckKind::Steps(steps) => Self::Http(Steps { steps: steps.to_vec(), is_plain: false }),
            CheckKind::Run(run) => Self::Run(Command::read(env, name, run).await?),
            CheckKind::Job(file) => {
                Self::Job(job::read(env, file, namespace_or_default(&check.namespace)).await?)
            }
            CheckKind::HelmTest(deployer) => {
                let deployer = helm_test::chart(env, deployer).await?;
                let hooks = helm_test::read(env, &deployer).await?;
                Self::HelmTest { digest: deployer.digest(), deployer: deployer.name, hooks }
            }
        })
    }

    /// What it puts into the cluster.
    fn objects(&self) -> &[Object] {
        match self {
            Self::Job(objects) | Self::HelmTest { hooks: objects, .. } => objects,
            Self::Run(command) => &command.objects,
            Self::Http(_) | Self::Invalid(_) => &[],
        }
    }

    /// What it sends, as that is written.
    fn requests(&self) -> impl Iterator<Item = &HttpCheck> {
        let steps = if let Self::Http(steps) = self { Some(steps) } else { None };
        steps.into_iter().flat_map(Steps::requests)
    }

    async fn run(
        &self,
        env: &Environment,
        name: &str,
        timeout: Option<Wait>,
        turns: &Turns,
    ) -> Result<Vec<Failure>> {
        let check = &env.project.config.checks[name];
        let limit = |default| time_limit(timeout, check.timeout, default);
        match self {
            Self::Http(steps) => steps.run(env, name, limit(steps::TIMEOUT), turns).await,
            Self::Run(command) => command.run(env, name, limit(ROLLOUT_TIMEOUT)).await,
            Self::Job(objects) => job::run(env, name, objects, Kind::Job, limit(ROLLOUT_TIMEOUT)).await,
            Self::HelmTest { deployer, hooks, .. } => {
                job::run(env, name, hooks, Kind::HelmTest(deployer), limit(ROLLOUT_TIMEOUT)).await
            }
            Self::Invalid(fault) => {
                Ok(vec![fault.mark(Failure::new(name, Reason::InvalidManifest, &fault.words))])
            }
        }
    }
}

impl Checks {
    /// The named checks and what they need, or all of them.
    pub async fn survey(env: &Environment, names: &[String]) -> Result<Self> {
        env.project.variables.check()?;
        let known = &env.project.config.checks;
        for name in names {
            check_known("check", name, known.keys())?;
        }
        let mut checks = Self { all: BTreeMap::new(), risks: Risks::new() };
        let mut pending =
            Vec::from_iter(known.keys().filter(|name| names.is_empty() || names.contains(name)));
        while let Some(name) = pending.pop() {
            if checks.all.contains_key(name) {
                continue;
            }
            pending.extend(&known[name].needs);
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

    /// What a check puts into the cluster.
    pub fn objects_of(&self, name: &str) -> &[Object] {
        self.all.get(name).map_or(&[], Prepared::objects)
    }

    /// Whether one of them runs a Job or a test pod.
    pub fn has_job(&self) -> bool {
        self.all.values().any(|check| !check.objects().is_empty())
    }

    /// Whether one of them runs a pod or sends a request that may change something.
    pub fn changes_anything(&self) -> bool {
        self.has_job() || self.all.values().flat_map(Prepared::requests).any(HttpCheck::writes)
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
                Prepared::Run(Command { objects, digest, .. }) => objects
                    .last()
                    .iter()
                    .fold(impact, |impact, job| impact.detail("Runs", job.id.to_string()))
                    .pin(digest),
                Prepared::Http(steps) => {
                    steps.requests().filter(|it| it.writes()).fold(impact, |impact, it| {
                        impact.detail("Sends", format!("{} {} (the check {name})", it.method, it.path))
                    })
                }
                Prepared::Invalid(_) => impact,
            };
        }
        if self.all.values().flat_map(Prepared::requests).any(|request| request.host.is_some()) {
            impact = Entrance::ask_for_ingress(env, impact)?;
        }
        if self.changes_anything() {
            impact = env.safeguard.ask_if_unsaved(env.ask_if_external(impact)?);
        }
        if !self.has_job() {
            impact = impact.unchanging();
        }
        Ok(risks::describe(impact, &self.risks))
    }

    /// Tries the reads in the time in which pods settle. Gives the names that passed, and the failures
    /// whose causes are certain.
    pub async fn try_early(&self, env: &Environment) -> Result<(Vec<String>, Vec<Failure>)> {
        let (turns, mut tries) = (&Turns::default(), Vec::new());
        for (name, check) in
            self.all.iter().filter(|(name, _)| env.project.config.checks[*name].needs.is_empty())
        {
            if let Prepared::Http(steps) = check
                && steps.can_be_tried_early()
            {
                tries.push(async move { Ok((name, steps.try_early(env, name, turns).await?)) });
            }
        }
        if !tries.is_empty() {
            proxies::catch_up(env).await?;
        }
        let (mut passed, mut findings) = (Vec::new(), Vec::new());
        for (name, early) in api::each(tries).await? {
            match early {
                Early::Passed => passed.push(name.clone()),
                Early::Failed(finding) => findings.push(*finding),
                Early::Undecided => {}
            }
        }
        Ok((passed, Reporter::failures(env, &[], findings).await?))
    }

    /// The container that each request reaches, by its workload's [key](crate::k8s::object::Id::text_key)
    /// and its place among the pod's.
    pub fn containers_reached(&self, env: &Environment, snapshot: &Snapshot) -> BTreeMap<String, usize> {
        let application = Application::observed(snapshot);
        let reached = |(name, request): (&String, HttpCheck)| {
            let namespace = namespace_or_default(&env.project.config.checks[name].namespace);
            let (id, port) = match http::entrance(env, namespace, &request).ok()? {
                Entrance::Service { id, port } => (id, port),
                Entrance::Ingress { host, .. } => {
                    let backend = routes::serving(application.backends(), &host, &request.path)?;
                    (backend.service.clone(), backend.port_number(snapshot)?)
                }
            };
            let asked = snapshot.get::<Service>(&id.namespace, &id.name)?;
            let port = service::tcp_port(asked, port)?;
            let pod = *service::pods(snapshot, asked).first()?;
            Some((
                snapshot.workload_of(pod).text_key(),
                pod::serving_container(pod, service::target_port(port, pod)?)?,
            ))
        };
        let mut requests = Vec::new();
        for (name, check) in &self.all {
            let Prepared::Http(steps) = check else { continue };
            let values = steps.values(env);
            requests.extend(
                steps.requests().map(|written| (name, values.request(written).unwrap_or(written.clone()))),
            );
        }
        requests.into_iter().filter_map(reached).collect()
    }

    /// Runs those that have not `passed` yet, each after its needs.
    pub async fn run(&self, env: &Environment, timeout: Option<Wait>, passed: &[String]) -> Result<Results> {
        if passed.len() < self.all.len() {
            proxies::catch_up(env).await?;
        }
        let turns = &Turns::default();
        let mut results: BTreeMap<&String, Vec<Failure>> =
            passed.iter().map(|name| (name, Vec::new())).collect();
        loop {
            let has_passed = |name: &String| results.get(name).is_some_and(Vec::is_empty);
            let mut due = Vec::from_iter(self.all.iter().filter(|(name, _)| {
                !results.contains_key(name) && env.project.config.checks[*name].needs.iter().all(has_passed)
            }));
            // A suite's requests would fill the logs in which a single request is followed, so pods run last.
            if due.iter().any(|(_, check)| check.objects().is_empty()) {
                due.retain(|(_, check)| check.objects().is_empty());
            } else if due.is_empty() {
                break;
            }
            let mut runs = Vec::new();
            for (name, check) in due {
                runs.push(async move {
                    let (holder, run) =
                        (format!("{CHECK_PREFIX}{name}"), check.run(env, name, timeout, turns));
                    Ok((name, namespaces::while_open(env, &holder, check.objects(), &self.risks, run).await?))
                });
            }
            results.extend(api::each(runs).await?);
        }
        let passed =
            self.names().filter(|name| results.get(name).is_some_and(Vec::is_empty)).cloned().collect();
        let skipped = self.names().filter(|name| !results.contains_key(name)).cloned().collect();
        let mut failures: Vec<Failure> = Vec::new();
        for mut failure in results.into_values().flatten() {
            // Two checks that meet one error need its log once.
            let error = |failure: &Failure| failure.logs.iter().rfind(|line| states_an_error(line)).cloned();
            if error(&failure).is_some()
                && failures.iter().any(|it| it.pod == failure.pod && error(it) == error(&failure))
            {
                failure.logs.clear();
            }
            for earlier in failures.iter().filter(|it| it.hint.is_some() && it.hint == failure.hint) {
                failure.logs.retain(|line| !earlier.logs.contains(line));
            }
            failures.push(failure);
        }
        // A suite that fails says less than a request that was followed to its cause.
        failures.sort_by_key(|failure| failure.reason == Reason::JobFailed);
        Ok(Results { passed, skipped, failures })
    }
}
