//! Whether workloads are available, and watching until they are.

mod custom;
pub mod evidence;
mod jobs;
pub mod neighbours;
pub mod pods;
#[cfg(test)]
mod tests;
#[cfg(test)]
mod watch_tests;
mod workload;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use k8s_openapi::api::apps::v1::ReplicaSet;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{Event, Pod, Service};
use k8s_openapi::jiff::Timestamp;
use xianyun_cli_def::workloads::{Failure, Reason};

pub use self::custom::is_custom;
use self::evidence::Evidence;
pub use self::jobs::has_failed;
pub use self::workload::Workload;
use crate::k8s::api::{self, Api};
use crate::k8s::object::Id;
use crate::k8s::pod;
use crate::k8s::probe::{self, Run};
use crate::k8s::redact::Redactor;
use crate::k8s::snapshot::{Snapshot, Source};
use crate::k8s::typed::{Typed, between};
use crate::k8s::watch::Watcher;

/// The most failures of one kind that a deployer reports in full: more tend to share a cause.
pub const FAILURES_SHOWN: usize = 5;
pub const GONE: &str = "it is gone; `deploy` makes it again";
const PROBE_INTERVAL: Duration = Duration::from_secs(1);

/// Whether an object can be available or not.
pub fn is_judged(id: &Id) -> bool {
    id.workload_kind().is_some() || custom::is_custom(id)
}

pub fn is_cron_job(id: &Id) -> bool {
    id.group_kind() == ("batch", "CronJob")
}

/// What is needed to judge an object, besides the snapshot.
#[derive(Clone, Copy, Default)]
pub struct Rules {
    pub now: Timestamp,
    /// Whether the cluster may grow, so that a pod that fits no node now may fit later.
    pub room_may_come: bool,
    /// Whether another deployer may yet bring what a pod lacks.
    pub more_may_come: bool,
    /// Whether the cluster has a node, and so perhaps an operator.
    pub runs_pods: bool,
    /// Whether xianyun tries liveness probes ahead of the kubelet.
    pub tries_probes: bool,
    /// The least time for which a container must have run.
    pub stable_for: Duration,
    /// Whether a bare pod is a test or a hook, which proves nothing until it ends.
    pub must_finish: bool,
    /// Whether a Job is known to have succeeded, so that someone may have cleared it away.
    pub may_be_gone: bool,
}

impl Rules {
    /// At this second of the fixtures' time.
    #[cfg(test)]
    pub fn at(second: i64) -> Self {
        Self { now: crate::k8s::fixtures::at(second).parse().unwrap(), ..Self::default() }
    }

    pub fn age(&self, time: Option<Timestamp>) -> Duration {
        time.map_or(Duration::ZERO, |time| between(time, self.now))
    }
}

/// Why an object is not available.
#[derive(Clone, Debug)]
pub struct Problem {
    pub reason: Reason,
    pub message: String,
    pub pod: Option<Arc<Pod>>,
    pub container: Option<String>,
    /// Whether waiting longer is of no use.
    pub certain: bool,
}

impl Problem {
    pub fn new(reason: Reason, message: impl Into<String>, certain: bool) -> Self {
        Self { reason, message: message.into(), pod: None, container: None, certain }
    }
}

#[derive(Clone, Debug)]
pub enum Availability {
    Available,
    /// Nothing speaks against it, and this is why nothing speaks for it.
    Unproven(String),
    /// Its pods are ready, and too young to be believed.
    Settling,
    Unavailable(Problem),
}

impl Availability {
    /// Under way, with nothing wrong to be seen.
    fn waiting(progress: &str, pod: Option<&Arc<Pod>>) -> Self {
        Self::Unavailable(Problem { pod: pod.cloned(), ..Problem::new(Reason::Timeout, progress, false) })
    }

    pub fn of(snapshot: &Snapshot, id: &Id, rules: Rules) -> Self {
        let (namespace, name) = (&*id.namespace, &*id.name);
        let availability = match id.group_kind() {
            ("batch", "Job") => {
                snapshot.get::<Job>(namespace, name).map(|job| jobs::job(snapshot, job, rules))
            }
            ("batch", "CronJob") => {
                snapshot.get(namespace, name).map(|it: &Arc<_>| jobs::cron_job(snapshot, it, rules))
            }
            ("", "Pod") => snapshot.get(namespace, name).map(|pod| jobs::bare_pod(snapshot, pod, rules)),
            _ if custom::is_custom(id) => {
                snapshot.custom(id).map(|object| custom::availability(object, rules))
            }
            _ => Workload::find(snapshot, id).map(|workload| match workload.availability(snapshot, rules) {
                Self::Available if workload.wanted == 0 && id.kind == "DaemonSet" => {
                    Self::Unproven("it matches no node".to_owned())
                }
                availability => availability,
            }),
        };
        match availability {
            Some(availability) => availability,
            None if id.kind == "Job" && rules.may_be_gone => Self::Available,
            None => Self::Unavailable(Problem::new(Reason::NotDeployed, GONE, true)),
        }
    }

    pub fn problem(&self) -> Option<&Problem> {
        match self {
            Self::Unavailable(problem) => Some(problem),
            Self::Available | Self::Unproven(_) | Self::Settling => None,
        }
    }

    pub fn is_final(&self) -> bool {
        matches!(self, Self::Available | Self::Unproven(_))
    }
}

/// An object to wait for.
#[derive(Clone)]
pub struct Subject {
    /// The deployer or check that its failures go by.
    pub name: String,
    pub id: Id,
    pub rules: Rules,
}

/// Some objects, watched as they roll out.
pub struct Rollout<'a> {
    api: &'a Api,
    pub subjects: Vec<Subject>,
    watcher: Watcher<'a>,
    /// The subjects whose stuck pods are yet to be given a fresh start.
    to_retry: HashSet<usize>,
    replaced: HashSet<String>,
    probed: HashMap<Run, Instant>,
    /// Each Job's last failed try. The Job may delete its pod before the verdict is in.
    failed_tries: HashMap<usize, (Problem, Evidence)>,
}

impl<'a> Rollout<'a> {
    pub async fn open(api: &'a Api, subjects: Vec<Subject>) -> Result<Self> {
        let mut sources = Vec::new();
        let kinds: BTreeSet<_> =
            subjects.iter().map(|it| (&it.id.api_version, &it.id.kind, &it.id.namespace)).collect();
        for (api_version, kind, namespace) in kinds {
            let sample = Id::new(api_version, kind, namespace, "");
            let mut needed =
                Vec::from_iter(api.resource(&sample).await?.map(|it| Source::new(it, namespace)));
            if !custom::is_custom(&sample) {
                let events = |fields| Source { fields, ..Source::of::<Event>(namespace) };
                needed.extend([Source::of::<Pod>(namespace), Source::of::<Service>(namespace)]);
                needed.extend([events("type=Warning"), events("reason=Killing")]);
                needed.extend((kind == "Deployment").then(|| Source::of::<ReplicaSet>(namespace)));
                needed.extend((kind == "CronJob").then(|| Source::of::<Job>(namespace)));
            }
            for source in needed {
                if !sources.contains(&source) {
                    sources.push(source);
                }
            }
        }
        let watcher = Watcher::open(api, sources).await?;
        let (to_retry, replaced, probed, failed_tries) = Default::default();
        Ok(Self { api, subjects, watcher, to_retry, replaced, probed, failed_tries })
    }

    pub fn snapshot(&self) -> &Snapshot {
        &self.watcher.snapshot
    }

    /// For a deploy: pods that were stuck before it are replaced, and not held against it. Their
    /// next try could be minutes away, a StatefulSet never replaces a pod that is not ready, and a
    /// ReplicaSet never replaces any.
    pub fn retry_stuck_pods(&mut self) {
        self.to_retry =
            (0..self.subjects.len()).filter(|&index| self.subjects[index].id.kind != "Pod").collect();
    }

    /// How each subject stands. That all are available is said only of a snapshot that was just listed.
    pub async fn look(&mut self) -> Result<Vec<Availability>> {
        loop {
            self.replace_stuck_pods().await?;
            self.try_liveness_probes().await?;
            let states = self.judge().await;
            if !self.watcher.is_watching() || !states.iter().all(Availability::is_final) {
                return Ok(states);
            }
            self.watcher.refresh().await?;
        }
    }

    /// Forgets what was watched, for a look after time in which nothing was.
    pub async fn refresh(&mut self) -> Result<()> {
        self.watcher.refresh().await
    }

    /// Waits for a change, for `patience`, or for the next whole second, in which the API counts time.
    pub async fn changed(&mut self, patience: Duration) -> Result<()> {
        let past = Duration::from_nanos(Timestamp::now().subsec_nanosecond().unsigned_abs().into());
        self.watcher.changed(patience.min(Duration::from_secs(1) - past)).await
    }

    async fn judge(&mut self) -> Vec<Availability> {
        let snapshot = &self.watcher.snapshot;
        let mut states = Vec::new();
        for (index, Subject { id, rules, .. }) in self.subjects.iter_mut().enumerate() {
            rules.now = Timestamp::now();
            let mut availability = Availability::of(snapshot, id, *rules);
            // A helm hook's Job is made anew under the same name.
            let job = snapshot.get::<Job>(&id.namespace, &id.name).map(|job| job.uid());
            let owner =
                self.failed_tries.get(&index).and_then(|(problem, _)| problem.pod.as_ref()?.controller());
            if owner.is_some_and(|owner| Some(&*owner.uid) != job) {
                self.failed_tries.remove(&index);
            }
            let known = self.failed_tries.get(&index).map(|(problem, _)| problem);
            let try_of = |problem: &Problem| {
                problem.pod.as_ref().map(|pod| (pod.uid().to_owned(), pod::restarts(pod)))
            };
            if let Availability::Unavailable(problem) = &mut availability {
                let has_failed = matches!(problem.reason, Reason::JobFailed | Reason::OutOfMemory);
                if problem.pod.as_ref().is_some_and(|pod| self.replaced.contains(pod.uid())) {
                    availability = Availability::waiting("its stuck pods are being replaced", None);
                } else if has_failed && problem.container.is_some() && id.runs_once() {
                    if known.map(try_of) != Some(try_of(problem)) {
                        let evidence = Evidence::of(self.api, snapshot, problem).await;
                        if known.is_none() || !evidence.logs.is_empty() {
                            self.failed_tries.insert(index, (problem.clone(), evidence));
                        }
                    }
                } else if let Some(known) = known.filter(|_| has_failed) {
                    let message = format!("{}; {}", problem.message, known.message);
                    *problem = Problem { message, certain: problem.certain, ..known.clone() };
                }
            }
            states.push(availability);
        }
        states
    }

    async fn replace_stuck_pods(&mut self) -> Result<()> {
        let snapshot = &self.watcher.snapshot;
        let mut stuck = Vec::new();
        self.to_retry.retain(|&index| {
            let Subject { id, rules, .. } = &self.subjects[index];
            let Some(workload) = Workload::find(snapshot, id) else { return false };
            if !workload.is_observed {
                return true;
            }
            let rules = Rules { now: Timestamp::now(), ..*rules };
            stuck.extend(workload.pods.iter().copied().filter(|pod| {
                let is_backing_off =
                    pod::containers(pod).any(|each| each.waiting().is_some() && each.exits() > 1);
                let is_certain = pods::examine(snapshot, pod, rules).is_some_and(|problem| problem.certain);
                !pod::has_ended(pod) && (is_backing_off || is_certain)
            }));
            stuck.extend(workload.old_pods.iter().copied().filter(|pod| match &*id.kind {
                "StatefulSet" => !pod::is_serving(pod),
                kind => matches!(kind, "ReplicaSet" | "ReplicationController"),
            }));
            false
        });
        for pod in stuck {
            self.api.delete(&pod.id(), pod.uid()).await?;
            self.replaced.insert(pod.uid().to_owned());
        }
        Ok(())
    }

    async fn try_liveness_probes(&mut self) -> Result<()> {
        let (api, snapshot) = (self.api, &self.watcher.snapshot);
        let mut tries = Vec::new();
        for Subject { id, rules, .. } in &self.subjects {
            let rules = Rules { now: Timestamp::now(), ..*rules };
            for pod in Workload::find(snapshot, id).map(|workload| workload.pods).unwrap_or_default() {
                for container in pods::untried_liveness(snapshot, pod, rules).filter(|_| id.kind != "Job") {
                    let run = probe::run_of(pod, container);
                    if let Some(probe) = &container.spec.liveness_probe
                        && self.probed.get(&run).is_none_or(|last| last.elapsed() >= PROBE_INTERVAL)
                    {
                        tries.push(async move { Ok((run, probe::run(api, pod, container, probe).await)) });
                    }
                }
            }
        }
        for (run, outcome) in api::each(tries).await? {
            self.probed.insert(run.clone(), Instant::now());
            self.watcher.snapshot.observed.liveness.insert(run, outcome);
        }
        Ok(())
    }

    /// The events and log lines that go with the problem of the subject at `index`.
    pub async fn evidence(&self, index: usize, problem: &Problem) -> Evidence {
        match self.failed_tries.get(&index) {
            Some((_, evidence)) if matches!(problem.reason, Reason::JobFailed | Reason::OutOfMemory) => {
                evidence.clone()
            }
            _ => Evidence::of(self.api, self.snapshot(), problem).await,
        }
    }

    /// A problem as a failure, with its evidence and without a search for its cause.
    pub async fn failure(&self, index: usize, problem: &Problem) -> Result<Failure> {
        let Subject { name, id, .. } = &self.subjects[index];
        let redactor = Redactor::for_namespaces(self.api, [id.namespace.clone()].into()).await?;
        Ok(self.evidence(index, problem).await.failure(name, id.to_string(), problem, &redactor))
    }
}
