//! The `checks` of `xianyun.yaml`.

mod http;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use xianyun_cli_def::config::Source;
use xianyun_cli_def::workloads::{Failure, Reason, Wait};

use super::apply::{self, DELETION_TIMEOUT, MANAGER};
use super::json::{self, Fields};
use super::ledger::{CHECK_PREFIX, Entry};
use super::object::Object;
use super::render::{self, Sources};
use super::risks::{self, Risks};
use super::rollout::{Outcome, Rollout};
use super::secrets::Redactor;
use super::{ROLLOUT_TIMEOUT, Site, api, check_known, namespace_or_default, stamps, time_limit};
use crate::files;
use crate::stakes::Stakes;

const HTTP_TIMEOUT: Duration = Duration::from_secs(10);

/// The checks that a `verify` covers, with each Job as it was read for the review.
pub struct Checks {
    /// `None` for an HTTP check.
    jobs: BTreeMap<String, Option<Result<Object, String>>>,
    pub risks: Risks,
}

impl Checks {
    pub async fn survey(site: &Site, names: &[String]) -> Result<Self> {
        let all = &site.project.config.checks;
        for name in names {
            check_known("check", name, all.keys())?;
        }
        let mut checks = Self { jobs: BTreeMap::new(), risks: Risks::new() };
        for (name, check) in all.iter().filter(|(name, _)| names.is_empty() || names.contains(name)) {
            let mut job = None;
            if let Some(file) = &check.job {
                let read = read_job(site, file, namespace_or_default(&check.namespace)).await;
                if let Ok(object) = &read {
                    checks.risks.extend(risks::find(site, std::slice::from_ref(object), None).await?);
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

    pub fn stakes(&self, site: &Site) -> Result<Stakes> {
        let mut stakes = site.cluster.describe(Stakes::new(&site.project))?;
        for job in self.jobs.values().flatten().flatten() {
            stakes = stakes.detail("Runs", job.id.to_string()).pin(files::digest([job.body.to_string()]));
        }
        if self.has_job() {
            stakes = site.ask_if_external(stakes)?;
        }
        Ok(risks::describe(stakes, &self.risks))
    }

    /// Runs them all at once, and gives the names of those that passed, and the failures.
    pub async fn run(&self, site: &Site, timeout: Option<Wait>) -> Result<(Vec<String>, Vec<Failure>)> {
        let mut runs = Vec::new();
        for (name, job) in &self.jobs {
            let check = &site.project.config.checks[name];
            runs.push(async move {
                match (job, &check.http) {
                    (Some(Ok(job)), _) => {
                        run_job(site, name, job, time_limit(timeout, check.timeout, ROLLOUT_TIMEOUT)).await
                    }
                    (Some(Err(fault)), _) => Ok(vec![Failure::new(name, Reason::InvalidManifest, fault)]),
                    (None, Some(request)) => {
                        let namespace = namespace_or_default(&check.namespace);
                        let timeout = time_limit(timeout, check.timeout, HTTP_TIMEOUT);
                        Ok(Vec::from_iter(http::run(&site.api, name, namespace, request, timeout).await?))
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

async fn read_job(site: &Site, file: &Path, namespace: &str) -> Result<Object> {
    let sources = Sources::read(&site.project, Source::Manifests(&[file.to_owned()]))?;
    let mut objects = render::place(site, render::manifests(&sources)?, namespace).await?;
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
async fn run_job(site: &Site, name: &str, job: &Object, timeout: Duration) -> Result<Vec<Failure>> {
    let (api, id) = (&site.api, &job.id);
    let entry_name = format!("{CHECK_PREFIX}{name}");
    let maker = stamps::maker(&site.project, &entry_name);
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
    let mut entry = Entry::load(&site.cluster, &entry_name)?.unwrap_or_default();
    entry.replace(vec![id.clone()], Vec::new());
    entry.store(&site.cluster, &entry_name)?;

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
    match Rollout::new(site, name, vec![id.clone()])?.wait(timeout, &AtomicBool::new(false)).await? {
        Outcome::Failed(failures) => Ok(failures),
        Outcome::Complete => api.delete(id, made.uid()).await.map(|()| Vec::new()),
        Outcome::Abandoned => bail!("the check {name} was not finished"),
    }
}
