//! Waiting for rollouts, and giving up as soon as a cause is certain.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::future::join_all;
use xianyun_cli_def::workloads::{Failure, Reason};

use super::judge::{Cause, Finding, Unavailable};
use super::report::Reporter;
use super::wiring::{self, FailedTries, TRAFFIC_INTERVAL};
use super::{observe, progress, proxies};
use crate::deploy::ledger::{Entry, Progress};
use crate::deploy::{Environment, plan, retry};
use crate::k8s::object::Object;
use crate::k8s::typed::Typed;
use crate::k8s::{observed, pod};
use crate::rollout::pods::LONG_WATCH;
use crate::rollout::{self, Availability, FAILURES_SHOWN, Problem, Rollout, Rules, Subject};

/// The most failing workloads that one wait looks into and reports.
const FAILURES_LISTED: usize = 40;
/// A cause must be seen twice, this far apart, since the objects were not all read at one instant.
const SECOND_LOOK: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// A container that is not ready is left alone for this long.
const STARTING: Duration = Duration::from_secs(3);
/// How long pods that have not started get to show a fault too, once another is certain.
const LINGER: Duration = Duration::from_secs(4);

/// What the deployers of one `deploy` know of each other.
#[derive(Default)]
pub struct Batch {
    has_failed: AtomicBool,
    unapplied: Mutex<BTreeSet<String>>,
}

impl Batch {
    pub fn new(deployers: impl IntoIterator<Item = String>) -> Self {
        Self { has_failed: AtomicBool::new(false), unapplied: Mutex::new(deployers.into_iter().collect()) }
    }

    pub fn has_failed(&self) -> bool {
        self.has_failed.load(Ordering::Relaxed)
    }

    pub fn fail(&self) {
        self.has_failed.store(true, Ordering::Relaxed);
    }

    pub fn applied(&self, name: &str) {
        self.unapplied.lock().unwrap_or_else(PoisonError::into_inner).remove(name);
    }

    /// Whether a deployer that does not wait for this one is yet to be applied.
    fn may_bring_more(&self, env: &Environment, name: &String) -> bool {
        let unapplied = self.unapplied.lock().unwrap_or_else(PoisonError::into_inner);
        unapplied.iter().any(|other| {
            !plan::in_needs_order(&env.project.config, std::slice::from_ref(other)).contains(name)
        })
    }
}

/// What of a deployer's objects can be available or not.
pub fn subjects(env: &Environment, name: &str, entry: &Entry) -> Result<Vec<Subject>> {
    let rules = Rules {
        stable_for: env.project.config.deployers[name].stable_for.map(|time| time.0),
        may_be_gone: matches!(entry.progress, Progress::RolledOut),
        // An operator may make what a pod lacks.
        more_may_come: entry.objects.iter().any(rollout::is_custom),
        ..env.rules()?
    };
    let scope = observe::scope(env)?;
    let judged = entry.objects.iter().filter(|id| rollout::is_judged(id) && !scope.ignores(id));
    Ok(judged.map(|id| Subject { name: name.to_owned(), id: id.clone(), rules }).collect())
}

/// Waits for what a deployer has just applied. Its CronJobs have not had their turn yet.
pub async fn for_deployer(
    env: &Environment,
    name: &str,
    entry: &Entry,
    limit: Duration,
    goal: Goal,
    batch: &Batch,
) -> Result<Outcome> {
    let mut subjects = subjects(env, name, entry)?;
    subjects.retain(|subject| !rollout::is_cron_job(&subject.id));
    let mut waiter = Waiter::open(env, subjects, [(name.to_owned(), limit)].into()).await?;
    retry::replace_stuck_pods(env, &mut waiter.rollout, limit).await?;
    let outcome = waiter.until(Goal::Ready, batch).await?;
    if !matches!(outcome, Outcome::Complete)
        || goal == Goal::Ready
        || waiter.states.iter().all(Availability::is_final)
    {
        return Ok(outcome);
    }
    // While the pods settle, the wait before the first check can begin. A check meets any error itself.
    let head_start = async {
        if !env.project.config.checks.is_empty() {
            let _ = proxies::start_lag(env).await;
        }
        std::future::pending().await
    };
    tokio::select! {
        outcome = waiter.until(Goal::Available, batch) => outcome,
        never = head_start => never,
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Goal {
    /// Every pod is ready, though it may be too young to be believed.
    Ready,
    Available,
}

pub enum Outcome {
    Complete,
    Failed(Vec<Failure>),
    /// Another deployer has failed, so the verdict is in.
    Abandoned,
}

impl Outcome {
    pub fn failures(self) -> Vec<Failure> {
        match self {
            Self::Failed(failures) => failures,
            Self::Complete | Self::Abandoned => Vec::new(),
        }
    }
}

pub struct Waiter<'a> {
    env: &'a Environment,
    pub rollout: Rollout<'a>,
    /// As of the last look, for each subject.
    pub states: Vec<Availability>,
    /// A check's own objects, for the files that they are written in.
    pub objects: &'a [Object],
    /// By deployer or check.
    limits: BTreeMap<String, Duration>,
    start: Instant,
    /// For each subject, whether more may come whatever its batch do.
    expects_more: Vec<bool>,
}

/// When to look for causes next, and the certain ones that the last look found.
struct Inquiry {
    due: Instant,
    pause: Duration,
    seen: BTreeSet<(usize, u8)>,
    suspected: HashMap<usize, Cause>,
    confirmed: BTreeSet<usize>,
    /// What the node last said that the waiting pods fail at, and when it was asked.
    failed_tries: (FailedTries, Instant),
}

impl<'a> Waiter<'a> {
    pub async fn open(
        env: &'a Environment,
        subjects: Vec<Subject>,
        limits: BTreeMap<String, Duration>,
    ) -> Result<Self> {
        let expects_more = subjects.iter().map(|subject| subject.rules.more_may_come).collect();
        let rollout = Rollout::open(&env.api, subjects).await?;
        Ok(Self {
            env,
            rollout,
            states: Vec::new(),
            objects: &[],
            limits,
            start: Instant::now(),
            expects_more,
        })
    }

    /// Starts afresh, after time in which nothing was watched.
    pub async fn resume(&mut self) -> Result<()> {
        self.start = Instant::now();
        self.rollout.refresh().await
    }

    /// Waits until the goal is reached, a failure is certain, or the time is up.
    pub async fn until(&mut self, goal: Goal, batch: &Batch) -> Result<Outcome> {
        let (suspected, seen, confirmed) = Default::default();
        let mut inquiry = Inquiry {
            due: Instant::now(),
            pause: SECOND_LOOK,
            seen,
            suspected,
            confirmed,
            failed_tries: (FailedTries::new(), Instant::now()),
        };
        let mut status = progress::Status::new(&self.env.session);
        let mut failed_at = None;
        loop {
            let mut may_bring_more = HashMap::new();
            for (subject, expects_more) in self.rollout.subjects.iter_mut().zip(&self.expects_more) {
                let known = may_bring_more.entry(subject.name.clone());
                subject.rules.more_may_come =
                    *expects_more || *known.or_insert_with(|| batch.may_bring_more(self.env, &subject.name));
            }
            self.states = self.rollout.look().await?;
            let has_reached = |availability: &Availability| {
                availability.is_final() || goal == Goal::Ready && availability.problem().is_none()
            };
            let pending: Vec<usize> =
                (0..self.states.len()).filter(|&index| !has_reached(&self.states[index])).collect();
            if pending.is_empty() {
                return Ok(Outcome::Complete);
            }
            status.show(&self.rollout, &self.states);
            self.inquire(&mut inquiry).await?;

            let is_certain = |index: usize| {
                self.problem(index).is_some_and(|it| it.certain || inquiry.confirmed.contains(&index))
            };
            let is_late = |index: usize| {
                let Subject { name, rules, .. } = &self.rollout.subjects[index];
                let long_watch = (rules.watches_long && self.problem(index).is_none()).then_some(LONG_WATCH);
                self.start.elapsed()
                    >= self.limits[name] + rules.stable_for.or(long_watch).unwrap_or_default()
            };
            let has_failed = pending.iter().any(|&index| is_certain(index) || is_late(index));
            if has_failed {
                batch.fail();
            }
            if batch.has_failed() {
                let is_undecided = |&index: &usize| {
                    !is_certain(index)
                        && !is_late(index)
                        && (inquiry.suspected.contains_key(&index) || self.has_not_started(index))
                };
                if !pending.iter().any(is_undecided)
                    || failed_at.get_or_insert_with(Instant::now).elapsed() >= LINGER
                {
                    let shown = pending.iter().map(|&index| (index, is_certain(index), is_late(index)));
                    let failures = self.report(shown.collect()).await?;
                    return Ok(if failures.is_empty() {
                        Outcome::Abandoned
                    } else {
                        Outcome::Failed(failures)
                    });
                }
            }
            let patience = if inquiry.suspected.is_empty() {
                if pending.iter().any(|&index| self.problem(index).is_some()) {
                    TRAFFIC_INTERVAL
                } else {
                    Duration::MAX
                }
            } else {
                inquiry.due.saturating_duration_since(Instant::now())
            };
            self.rollout.changed(patience).await?;
        }
    }

    /// Does other work, unless a workload fails meanwhile.
    pub async fn while_ready<T>(&mut self, work: impl Future<Output = T>) -> Result<Result<T, Vec<Failure>>> {
        let mut work = std::pin::pin!(work);
        if let Ok(done) = tokio::time::timeout(SECOND_LOOK, &mut work).await {
            return Ok(Ok(done));
        }
        let watch = async {
            loop {
                self.rollout.changed(Duration::MAX).await?;
                if let Outcome::Failed(failures) = self.until(Goal::Ready, &Batch::default()).await? {
                    return anyhow::Ok(failures);
                }
            }
        };
        let ending = tokio::select! {
            done = work => Ok(done),
            failures = watch => Err(failures?),
        };
        // A wait that is cut short may lose a change.
        self.rollout.refresh().await?;
        Ok(ending)
    }

    fn problem(&self, index: usize) -> Option<&Problem> {
        self.states[index].problem()
    }

    fn has_not_started(&self, index: usize) -> bool {
        let is_pending =
            |problem: &Problem| problem.pod.as_ref().is_none_or(|pod| pod::phase(pod) == "Pending");
        self.rollout.subjects[index].id.is_workload() && self.problem(index).is_some_and(is_pending)
    }

    /// Looks for the causes of problems that are not certain yet: soon after one appears, and then
    /// less and less often.
    async fn inquire(&self, inquiry: &mut Inquiry) -> Result<()> {
        let pods: BTreeSet<&str> =
            self.states.iter().filter_map(|it| Some(it.problem()?.pod.as_ref()?.uid())).collect();
        if !pods.is_empty() && inquiry.failed_tries.1.elapsed() >= TRAFFIC_INTERVAL {
            let traffic = self.env.cluster.traffic().await?.unwrap_or_default();
            let tries = wiring::failed_tries(&traffic, |uid| pods.contains(uid));
            if !tries.is_subset(&inquiry.failed_tries.0) && inquiry.suspected.is_empty() {
                (inquiry.due, inquiry.pause) = (Instant::now(), SECOND_LOOK);
            }
            inquiry.failed_tries = (tries, Instant::now());
        }
        let is_ripe = |index: &usize| {
            self.problem(*index).is_some_and(|problem| {
                let since = problem.container().and_then(|each| each.running_since());
                let has_failed_tries = problem.pod.as_ref().is_some_and(|pod| {
                    inquiry.failed_tries.0.iter().any(|(by, _)| by == pod.uid() || by == pod.name())
                });
                !problem.certain
                    && match problem.reason {
                        Reason::Timeout => has_failed_tries,
                        Reason::NotReady => {
                            has_failed_tries || self.rollout.subjects[*index].rules.age(since) >= STARTING
                        }
                        _ => true,
                    }
            })
        };
        let ripe: Vec<usize> = (0..self.states.len()).filter(is_ripe).take(FAILURES_LISTED).collect();
        inquiry.confirmed.retain(|index| ripe.contains(index));
        inquiry.suspected.retain(|index, _| ripe.contains(index));
        for (index, problem) in ripe.iter().filter_map(|&index| Some((index, self.problem(index)?))) {
            if inquiry.seen.insert((index, problem.reason as u8)) && inquiry.suspected.is_empty() {
                (inquiry.due, inquiry.pause) = (inquiry.due.min(Instant::now() + SECOND_LOOK), SECOND_LOOK);
            }
        }
        if ripe.is_empty() || Instant::now() < inquiry.due {
            return Ok(());
        }
        let problems: Vec<(usize, Problem)> =
            ripe.iter().filter_map(|&index| Some((index, self.problem(index)?.clone()))).collect();
        let before = std::mem::take(&mut inquiry.suspected);
        inquiry.confirmed.clear();
        for Finding { name, id, cause, .. } in self.investigate(problems, true).await? {
            let is_it = |index: &&usize| {
                (&self.rollout.subjects[**index].name, &self.rollout.subjects[**index].id) == (&name, &id)
            };
            let Some((cause, &index)) = cause.filter(|cause| cause.certain).zip(ripe.iter().find(is_it))
            else {
                continue;
            };
            if before.get(&index).is_some_and(|old| (&old.object, &old.spot) == (&cause.object, &cause.spot))
            {
                inquiry.confirmed.insert(index);
            }
            inquiry.suspected.insert(index, cause);
        }
        inquiry.pause = LONGEST_PAUSE.min(inquiry.pause * 2);
        inquiry.due = Instant::now() + if inquiry.suspected.is_empty() { inquiry.pause } else { SECOND_LOOK };
        Ok(())
    }

    /// A finding for each problem. While `is_waiting`, one whose probe would pass now is left out.
    async fn investigate(&self, problems: Vec<(usize, Problem)>, is_waiting: bool) -> Result<Vec<Finding>> {
        let looks = problems.into_iter().map(|(index, problem)| async move {
            let tried = observe::try_failing_probe(&self.env.api, &problem).await;
            if is_waiting && tried == Some(observed::Outcome::Passed) {
                return None;
            }
            let (subject, evidence) =
                (self.rollout.subjects[index].clone(), self.rollout.evidence(index, &problem).await);
            Some((Unavailable { subject, problem, evidence }, tried))
        });
        let all = Vec::from_iter(join_all(looks).await.into_iter().flatten());
        if all.is_empty() {
            return Ok(Vec::new());
        }
        Ok(observe::judged(self.env, &observe::workloads(self.env, all).await?).await?.failures)
    }

    /// Takes each pending subject with whether its failure is certain and whether its time is up.
    async fn report(&self, pending: Vec<(usize, bool, bool)>) -> Result<Vec<Failure>> {
        let has_failed = pending.iter().any(|(_, is_certain, is_late)| *is_certain || *is_late);
        let mut problems = Vec::new();
        for (index, is_certain, is_late) in pending {
            let settling = || {
                Problem::new(Reason::Timeout, "its pods are ready, but have not run for long enough", false)
            };
            let mut problem = self.problem(index).cloned().unwrap_or_else(settling);
            let is_broken = matches!(
                problem.reason,
                Reason::MissingImage | Reason::OutOfMemory | Reason::CrashLoop | Reason::JobFailed
            ) || problem.reason == Reason::CannotStart && problem.container.is_some();
            if is_late && !is_certain {
                let waited = humantime::format_duration(self.limits[&self.rollout.subjects[index].name]);
                problem.message = format!("after {waited}: {}", problem.message);
            }
            if is_certain || is_late || is_broken && has_failed {
                problems.push((index, Problem { certain: is_certain, ..problem }));
            }
        }
        problems.sort_by_key(|(_, problem)| (!problem.certain, problem.reason == Reason::Timeout));
        let unlisted = problems.len().saturating_sub(FAILURES_LISTED);
        problems.truncate(FAILURES_LISTED);
        let findings = self.investigate(problems, false).await?;
        let mut failures: Vec<Failure> = Vec::new();
        for mut failure in Reporter::failures(self.env, self.objects, findings).await? {
            let with_logs = failures.iter().filter(|earlier| !earlier.logs.is_empty());
            if with_logs.clone().count() >= FAILURES_SHOWN
                || with_logs.clone().any(|it| it.logs == failure.logs)
            {
                failure.logs.clear();
            }
            failures.push(failure);
        }
        if let Some(last) = failures.last_mut().filter(|_| unlisted > 0) {
            last.message += &format!(" ({unlisted} more workloads fail too)");
        }
        Ok(failures)
    }
}
