//! Some objects, watched as they roll out. This only reads.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use anyhow::Result;
use k8s_openapi::api::apps::v1::{ControllerRevision, ReplicaSet};
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{Event, Pod, Service};
use k8s_openapi::jiff::Timestamp;
use xianyun_cli_def::workloads::{Failure, Reason};

use super::evidence::Evidence;
use super::{Availability, Problem, Rules, Subject, Workload, availability, custom, pods};
use crate::k8s::api::{self, Api};
use crate::k8s::object::Id;
use crate::k8s::redact::Redactor;
use crate::k8s::snapshot::{Snapshot, Source};
use crate::k8s::typed::Typed;
use crate::k8s::watch::Watcher;
use crate::k8s::{pod, probe};

const PROBE_INTERVAL: Duration = Duration::from_secs(1);

pub struct Rollout<'a> {
    api: &'a Api,
    pub subjects: Vec<Subject>,
    watcher: Watcher<'a>,
    /// When each container's liveness probe was last tried, by the pod's uid and the container's name.
    probed: HashMap<(String, String), Instant>,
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
                needed.extend((kind == "DaemonSet").then(|| Source::of::<ControllerRevision>(namespace)));
                needed.extend((kind == "CronJob").then(|| Source::of::<Job>(namespace)));
            }
            for source in needed {
                if !sources.contains(&source) {
                    sources.push(source);
                }
            }
        }
        let watcher = Watcher::open(api, sources).await?;
        Ok(Self { api, subjects, watcher, probed: HashMap::new(), failed_tries: HashMap::new() })
    }

    pub fn snapshot(&self) -> &Snapshot {
        &self.watcher.snapshot
    }

    /// The state of each subject. That all are available is said only of a snapshot that was just listed.
    pub async fn look(&mut self) -> Result<Vec<Availability>> {
        loop {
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
            let mut state = availability(snapshot, id, *rules);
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
            if let Availability::Unavailable(problem) = &mut state {
                let has_failed = matches!(problem.reason, Reason::JobFailed | Reason::OutOfMemory);
                if has_failed && problem.container.is_some() && id.runs_once() {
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
            states.push(state);
        }
        states
    }

    async fn try_liveness_probes(&mut self) -> Result<()> {
        let (api, snapshot) = (self.api, &self.watcher.snapshot);
        let mut tries = Vec::new();
        for Subject { id, rules, .. } in &self.subjects {
            let rules = Rules { now: Timestamp::now(), ..*rules };
            for pod in Workload::find(snapshot, id).map(|workload| workload.pods).unwrap_or_default() {
                for container in pods::untried_liveness(snapshot, pod, rules).filter(|_| id.kind != "Job") {
                    let run = (pod.uid().to_owned(), container.name().to_owned());
                    let restarts = container.status.restart_count;
                    if let Some(probe) = &container.spec.liveness_probe
                        && self.probed.get(&run).is_none_or(|last| last.elapsed() >= PROBE_INTERVAL)
                    {
                        tries.push(async move {
                            Ok((run, restarts, probe::run(api, pod, container, probe).await))
                        });
                    }
                }
            }
        }
        for (run, restarts, outcome) in api::each(tries).await? {
            self.probed.insert(run.clone(), Instant::now());
            self.watcher.snapshot.observed.of_mut(&run.0).liveness.insert(run.1, (restarts, outcome));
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
