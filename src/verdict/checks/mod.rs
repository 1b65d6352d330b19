//! The `checks` of `xianyun.yaml`.

mod http;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use xianyun_cli_def::config::Source;
use xianyun_cli_def::workloads::{Failure, Reason, Wait};

use crate::deploy::apply::{self, DELETION_TIMEOUT, MANAGER};
use crate::deploy::ledger::{CHECK_PREFIX, Entry};
use crate::deploy::risks::{self, Risks};
use crate::deploy::source::{self, Sources};
use crate::deploy::{ROLLOUT_TIMEOUT, Target, stamps, time_limit};
use crate::k8s::api;
use crate::k8s::json::{self, Fields};
use crate::k8s::object::Object;
use crate::k8s::redact::Redactor;
use crate::k8s::rollout::Outcome;
use crate::project::{check_known, namespace_or_default};
use crate::session::Impact;
use crate::sys::files;

const HTTP_TIMEOUT: Duration = Duration::from_secs(10);

/// The checks that a `verify` covers, with each Job as it was read for the review.
pub struct Checks {
    /// `None` for an HTTP check.
    jobs: BTreeMap<String, Option<Result<Object, String>>>,
    pub risks: Risks,
}

impl Checks {
    pub async fn survey(target: &Target, names: &[String]) -> Result<Self> {
        let all = &target.project.config.checks;
        for name in names {
            check_known("check", name, all.keys())?;
        }
        let mut checks = Self { jobs: BTreeMap::new(), risks: Risks::new() };
        for (name, check) in all.iter().filter(|(name, _)| names.is_empty() || names.contains(name)) {
            let mut job = None;
            if let Some(file) = &check.job {
                let read = read_job(target, file, namespace_or_default(&check.namespace)).await;
                if let Ok(object) = &read {
                    checks.risks.extend(risks::find(target, std::slice::from_ref(object), None).await?);
                }
                job = Some(read.map_err(|error| format!("{error:#}")));
            }
            checks.jobs.insert(name.clone(), job);
        }
        Ok(checks)
    }

    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.jobs.keys()
    }

    pub fn has_job(&self) -> bool {
        self.jobs.values().any(Option::is_some)
    }

    pub fn impact(&self, target: &Target) -> Result<Impact> {
        let mut impact = target.cluster.describe(Impact::new(&target.project))?;
        for job in self.jobs.values().flatten().flatten() {
            impact = impact.detail("Runs", job.id.to_string()).pin(files::digest([job.body.to_string()]));
        }
        if self.has_job() {
            impact = target.ask_if_external(impact)?;
        }
        Ok(risks::describe(impact, &self.risks))
    }

    /// Runs them all at once, and gives the names of those that passed, and the failures.
    pub async fn run(&self, target: &Target, timeout: Option<Wait>) -> Result<(Vec<String>, Vec<Failure>)> {
        let mut runs = Vec::new();
        for (name, job) in &self.jobs {
            let check = &target.project.config.checks[name];
            runs.push(async move {
                match (job, &check.http) {
                    (Some(Ok(job)), _) => {
                        run_job(target, name, job, time_limit(timeout, check.timeout, ROLLOUT_TIMEOUT)).await
                    }
                    (Some(Err(fault)), _) => Ok(vec![Failure::new(name, Reason::InvalidManifest, fault)]),
                    (None, Some(request)) => {
                        let namespace = namespace_or_default(&check.namespace);
                        let timeout = time_limit(timeout, check.timeout, HTTP_TIMEOUT);
                        Ok(Vec::from_iter(http::run(&target.api, name, namespace, request, timeout).await?))
                    }
                    (None, None) => bail!("the check {name} has neither `http` nor `job`"),
                }
            });
        }
        let results = api::each(runs).await?;
        let passed = self.names().zip(&results).filter(|(_, failures)| failures.is_empty());
        Ok((passed.map(|(name, _)| name.clone()).collect(), results.into_iter().flatten().collect()))
    }
}

async fn read_job(target: &Target, file: &Path, namespace: &str) -> Result<Object> {
    let sources = Sources::read(&target.project, Source::Manifests(&[file.to_owned()]))?;
    let mut objects = source::place(target, source::manifests(&sources)?, namespace).await?;
    ensure!(
        objects.len() == 1 && objects[0].id.group_kind() == ("batch", "Job"),
        "{} must hold one Job and nothing else",
        file.display()
    );
    let mut job = objects.remove(0);
    ensure!(job.body["spec"]["suspend"] != true, "{}: a suspended Job checks nothing", file.display());
    // By default Kubernetes tries seven times, over minutes.
    if job.body["spec"]["backoffLimit"].is_null() {
        json::set(&mut job.body, &["spec", "backoffLimit"], 0);
    }
    Ok(job)
}

/// Runs the Job afresh. One that fails stays until the next run, so that its log can be read.
async fn run_job(target: &Target, name: &str, job: &Object, timeout: Duration) -> Result<Vec<Failure>> {
    let (api, id) = (&target.api, &job.id);
    let entry_name = format!("{CHECK_PREFIX}{name}");
    let maker = stamps::maker(&target.project, &entry_name);
    let failure = |reason, message: String| {
        Ok(vec![Failure { object: Some(id.to_string()), ..Failure::new(name, reason, message) }])
    };
    if let Some(live) = api.get(id).await? {
        if live.annotation(stamps::MADE_BY) != maker {
            return failure(
                Reason::InvalidManifest,
                "it exists, and is not this check's; rename the Job".to_owned(),
            );
        }
        api.delete_and_wait(id, live.uid(), DELETION_TIMEOUT).await?;
    }
    let mut entry = Entry::load(&target.cluster, &entry_name)?.unwrap_or_default();
    entry.replace(vec![id.clone()], Vec::new());
    entry.store(&target.cluster, &entry_name)?;

    let mut job = job.clone();
    job.annotate(stamps::MADE_BY, &maker);
    apply::ensure_namespace(api, &id.namespace).await?;
    let made = match api.apply(&job.body, MANAGER, false).await {
        Ok(made) => made,
        Err(error) => {
            let redactor = Redactor::for_namespaces(api, [id.namespace.clone()].into()).await?;
            let message = redactor.clipped(&format!("{}: {error:#}", job.origin), 1000);
            return failure(apply::reason_for(&error), message);
        }
    };
    match target.rollout(name, vec![id.clone()])?.wait(timeout, &AtomicBool::new(false)).await? {
        Outcome::Failed(failures) => Ok(failures),
        Outcome::Complete => api.delete(id, made.uid()).await.map(|()| Vec::new()),
        Outcome::Abandoned => bail!("the check {name} was not finished"),
    }
}
