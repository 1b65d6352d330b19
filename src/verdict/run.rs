//! The stages of one verdict: the workloads, the wiring, the checks, and the watch that follows.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::Timestamp;
use xianyun_cli_def::workloads::{Failure, VerifyReport, Wait};

use super::checks::{Checks, Results};
use super::history::History;
use super::judge::{Deployed, Note};
use super::report::Reporter;
use super::wait::{Batch, Goal, Waiter};
use super::wiring::Wiring;
use super::{gaps, observe, staleness, wait};
use crate::deploy::ledger::Entry;
use crate::deploy::{Environment, ROLLOUT_TIMEOUT, time_limit};
use crate::k8s::pod;
use crate::k8s::typed::{Typed, between};
use crate::project::namespace_or_default;
use crate::rollout::{Availability, Workload};

/// A check that passed while the pods were settling is run again if they took longer than this.
const EARLY_PASS_HOLDS: Duration = Duration::from_secs(2);

pub struct Run<'a> {
    env: &'a Environment,
    checks: &'a Checks,
    timeout: Option<Wait>,
    deployed: &'a [(String, Entry)],
    history: History,
    waiter: Waiter<'a>,
    wiring: Wiring<'a>,
    /// When every pod was first seen to be ready. What they log before that belongs to starting.
    ready_at: Option<Timestamp>,
    pub has_run_checks: bool,
}

impl<'a> Run<'a> {
    pub async fn open(
        env: &'a Environment,
        deployed: &'a [(String, Entry)],
        checks: &'a Checks,
        timeout: Option<Wait>,
    ) -> Result<Self> {
        let deployers = &env.project.config.deployers;
        let limit = |name: &str| time_limit(timeout, deployers[name].timeout, ROLLOUT_TIMEOUT);
        let (mut subjects, mut objects) = (Vec::new(), Vec::new());
        for (name, entry) in deployed {
            subjects.extend(wait::subjects(env, name, entry)?);
            let home = namespace_or_default(&deployers[name].namespace);
            let object =
                |id| Deployed { deployer: name.clone(), home: home.to_owned(), id, timeout: limit(name) };
            objects.extend(entry.objects.iter().filter(|id| !id.is_configuration()).cloned().map(object));
        }
        let limits = deployed.iter().map(|(name, _)| (name.clone(), limit(name))).collect();
        let (waiter, wiring) = (Waiter::open(env, subjects, limits).await?, Wiring::new(env, objects));
        Ok(Self {
            env,
            checks,
            timeout,
            deployed,
            history: History::load(env)?,
            waiter,
            wiring,
            ready_at: None,
            has_run_checks: false,
        })
    }

    /// Goes through the stages until one fails.
    pub async fn failures(&mut self, report: &mut VerifyReport) -> Result<Vec<Failure>> {
        let Self { env, checks, .. } = *self;
        let failures = self.waiter.until(Goal::Ready, &Batch::default()).await?.failures();
        if !failures.is_empty() {
            return Ok(failures);
        }
        let failures = staleness::old_images(env, &self.waiter.rollout).await?;
        if !failures.is_empty() {
            return Ok(failures);
        }
        self.ready_at = Some(Timestamp::now());

        // The wiring and the first try of each read take up the time in which the pods settle.
        let wiring = async {
            tokio::try_join!(env.cluster.network_policies_applied(), self.wiring.check())
                .map(|(_, failures)| failures)
        };
        let failures = self.waiter.while_ready(wiring).await?.unwrap_or_else(Ok)?;
        if !failures.is_empty() {
            return Ok(failures);
        }
        let is_settling = self.waiter.states.iter().any(|state| matches!(state, Availability::Settling));
        let (mut passed, failures) =
            if is_settling { checks.try_early(env).await? } else { Default::default() };
        if !failures.is_empty() {
            self.has_run_checks = passed.len() + failures.len() == checks.names().count();
            report.checks_passed = passed;
            return Ok(failures);
        }
        let tried_at = Instant::now();
        let failures = self.watch().await?;
        if !failures.is_empty() {
            return Ok(failures);
        } else if tried_at.elapsed() > EARLY_PASS_HOLDS {
            passed.clear();
        }

        self.has_run_checks = true;
        let Results { passed: all_passed, skipped, mut failures } =
            checks.run(env, self.timeout, &passed).await?;
        (report.checks_passed, report.checks_skipped) = (all_passed, skipped);
        if checks.names().count() > passed.len() {
            self.waiter.resume().await?;
        }
        if !failures.is_empty() {
            // Answering a check may have brought a pod down, which is then the better clue.
            failures.splice(0..0, self.waiter.until(Goal::Available, &Batch::default()).await?.failures());
            return Ok(failures);
        }

        let (checked, now) = (checks.containers_reached(env, &self.wiring.snapshot), Timestamp::now());
        for subject in &mut self.waiter.rollout.subjects {
            subject.rules.watches_long = !self.history.is_trusted(&subject.id, now);
            subject.rules.checked_container = checked.get(&subject.id.text_key()).copied();
        }
        let failures = self.watch().await?;
        if failures.is_empty() { self.wiring.catch_up().await } else { Ok(failures) }
    }

    /// Waits until every pod has run for long enough, unless one fails or is seen to be miswired.
    async fn watch(&mut self) -> Result<Vec<Failure>> {
        let alone = Batch::default();
        tokio::select! {
            outcome = self.waiter.until(Goal::Available, &alone) => Ok(outcome?.failures()),
            failures = self.wiring.until_failure() => failures,
        }
    }

    /// Adds the notes and, to a pass, what it does and does not vouch for.
    pub async fn conclude(self, report: &mut VerifyReport) -> Result<()> {
        let (env, snapshot) = (self.env, self.waiter.rollout.snapshot());
        let workloads =
            self.waiter.rollout.subjects.iter().filter_map(|subject| Workload::find(snapshot, &subject.id));
        let pods: Vec<Arc<Pod>> =
            workloads.flat_map(|it| it.pods).filter(|pod| pod::phase(pod) == "Running").cloned().collect();
        if report.failures.is_empty() {
            let youngest = pods
                .iter()
                .flat_map(|pod| pod::containers(pod))
                .filter_map(|each| each.running_since())
                .max();
            report.watched_seconds =
                youngest.and_then(|start| between(start, Timestamp::now()).as_secs().try_into().ok());
            report.not_checked = gaps::not_checked(env, self.checks, self.deployed, &self.waiter)?;
            report.not_checked.extend(self.wiring.not_checked.iter().cloned());
            if pods.len() > observe::PODS_READ {
                report
                    .not_checked
                    .push(format!("the logs of all but {} pods, for stack traces", observe::PODS_READ));
            }
            self.history.clone().note_pass(env, snapshot)?;
        }
        let mut notes = self.logged_stacks(pods, &report.failures).await?;
        notes.extend(self.wiring.notes);
        let mut notes = Reporter::notes(env, notes, &report.failures).await?;
        notes.retain(|note| !report.failures.iter().flat_map(|it| &it.hint).any(|hint| hint.contains(note)));
        report.notes.extend(notes);
        Ok(())
    }

    /// The stack traces that pods have logged since all were ready, apart from those that a failure shows.
    async fn logged_stacks(&self, mut pods: Vec<Arc<Pod>>, failures: &[Failure]) -> Result<Vec<Note>> {
        let Some(since) = self.ready_at.filter(|_| self.has_run_checks) else { return Ok(Vec::new()) };
        if self.checks.changes_anything() {
            tokio::time::sleep(observe::AFTERMATH).await;
        }
        pods.retain(|pod| {
            !failures.iter().any(|it| it.pod.as_deref() == Some(pod.name()) && !it.logs.is_empty())
        });
        Ok(match observe::stack_traces(self.env, &pods, since).await? {
            Some(observation) => observe::judged(self.env, &observation).await?.notes,
            None => Vec::new(),
        })
    }
}
