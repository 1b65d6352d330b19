//! A workload's pods, and whether it is available. The rules are those of `kubectl rollout status`
//! and kstatus, with a settling time on top.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::apps::v1::{ControllerRevision, DaemonSet, Deployment, ReplicaSet, StatefulSet};
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{Pod, PodTemplateSpec, ReplicationController};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use xianyun_cli_def::workloads::Reason;

use super::pods::{self, GRACE};
use super::{Availability, Problem, Rules};
use crate::k8s::kinds::WorkloadKind;
use crate::k8s::object::{DIGEST, Id};
use crate::k8s::snapshot::Snapshot;
use crate::k8s::typed::{OptionalLabels, OptionalList, OptionalText, Typed, last_edit, seconds};
use crate::k8s::{events, pod};

const REVISION: &str = "deployment.kubernetes.io/revision";

/// What the kinds that make pods have in common.
#[derive(Default)]
pub struct Workload<'a> {
    /// The pods of the latest revision, newest first.
    pub pods: Vec<&'a Arc<Pod>>,
    /// Those of earlier revisions.
    pub old_pods: Vec<&'a Arc<Pod>>,
    pub template: Option<&'a PodTemplateSpec>,
    pub wanted: i32,
    /// Whether its controller has seen the latest spec. Until then, the status is about the old.
    pub is_observed: bool,
    metadata: Option<&'a ObjectMeta>,
    /// The uid of what makes the pods: the workload, or a Deployment's newest ReplicaSet.
    maker: &'a str,
    /// Whether its controller counts the rollout as done.
    is_rolled_out: bool,
    /// Whether a pod that is going away still takes up room.
    pod_is_leaving: bool,
    min_ready: Duration,
    /// Why its controller cannot make pods.
    refusal: Option<&'a str>,
    /// The deadline, once its controller says that it has passed.
    missed_deadline: Option<Duration>,
    is_paused: bool,
    keeps_old_pods: bool,
}

impl<'a> Workload<'a> {
    /// `None` if there is no such workload.
    pub fn find(snapshot: &'a Snapshot, id: &Id) -> Option<Self> {
        let (namespace, name) = (&*id.namespace, &*id.name);
        let mut workload = match id.workload_kind()? {
            WorkloadKind::Deployment => Self::deployment(snapshot, snapshot.get(namespace, name)?)?,
            WorkloadKind::StatefulSet => Self::stateful_set(snapshot, snapshot.get(namespace, name)?)?,
            WorkloadKind::DaemonSet => Self::daemon_set(snapshot, snapshot.get(namespace, name)?)?,
            WorkloadKind::ReplicaSet => Self::replica_set(snapshot, snapshot.get(namespace, name)?)?,
            WorkloadKind::ReplicationController => {
                Self::replication_controller(snapshot, snapshot.get(namespace, name)?)?
            }
            WorkloadKind::Job => Self::job(snapshot, snapshot.get(namespace, name)?),
            WorkloadKind::Pod => Self {
                pods: vec![snapshot.get(namespace, name)?],
                wanted: 1,
                is_observed: true,
                ..Self::default()
            },
            WorkloadKind::CronJob => return None,
        };
        workload.pods.sort_by_key(|pod| Reverse(pod.created()));
        Some(workload)
    }

    fn new(metadata: &'a ObjectMeta, observed: Option<i64>, template: Option<&'a PodTemplateSpec>) -> Self {
        let is_observed = observed.unwrap_or(0) >= metadata.generation.unwrap_or(0);
        Self {
            metadata: Some(metadata),
            maker: metadata.uid.text(),
            is_observed,
            template,
            ..Self::default()
        }
    }

    fn adopt(&mut self, snapshot: &'a Snapshot, owner: &str, is_latest: impl Fn(&Pod) -> bool) {
        // An evicted pod stays listed after its controller has made another.
        for pod in snapshot.owned_by::<Pod>(owner).into_iter().filter(|pod| !pod::has_ended(pod)) {
            if pod.is_terminating() {
                self.pod_is_leaving = true;
            } else if is_latest(pod) {
                self.pods.push(pod);
            } else {
                self.old_pods.push(pod);
            }
        }
    }

    fn deployment(snapshot: &'a Snapshot, deployment: &'a Arc<Deployment>) -> Option<Self> {
        let (spec, status) = (deployment.spec.as_ref()?, deployment.status.clone().unwrap_or_default());
        let mut this = Self::new(&deployment.metadata, status.observed_generation, Some(&spec.template));
        for set in snapshot.owned_by::<ReplicaSet>(deployment.uid()) {
            let is_latest = set.annotation(REVISION) == deployment.annotation(REVISION);
            this.adopt(snapshot, set.uid(), |_| is_latest);
            if is_latest {
                (this.maker, this.refusal) = (set.uid(), refusal_of(set));
            }
        }
        this.wanted = spec.replicas.unwrap_or(1);
        let [all, updated, available] = [status.replicas, status.updated_replicas, status.available_replicas]
            .map(Option::unwrap_or_default);
        this.is_rolled_out = updated >= this.wanted && all <= updated && available >= updated;
        this.min_ready = seconds(spec.min_ready_seconds.unwrap_or(0));
        this.is_paused = spec.paused == Some(true);
        let is_late =
            status.conditions.list().iter().any(|each| each.reason.text() == "ProgressDeadlineExceeded");
        this.missed_deadline = is_late.then(|| seconds(spec.progress_deadline_seconds.unwrap_or(600)));
        Some(this)
    }

    fn stateful_set(snapshot: &'a Snapshot, set: &'a Arc<StatefulSet>) -> Option<Self> {
        let (spec, status) = (set.spec.as_ref()?, set.status.clone().unwrap_or_default());
        let mut this = Self::new(&set.metadata, status.observed_generation, Some(&spec.template));
        let strategy = spec.update_strategy.clone().unwrap_or_default();
        let first = spec.ordinals.as_ref().and_then(|ordinals| ordinals.start).unwrap_or(0);
        let partition = strategy.rolling_update.and_then(|rolling| rolling.partition).unwrap_or(0);
        this.adopt(snapshot, set.uid(), |pod| {
            let ordinal = pod.name().rsplit('-').next().and_then(|end| end.parse::<i32>().ok());
            ordinal.is_some_and(|ordinal| ordinal - first < partition)
                || status.update_revision.text() == pod.label("controller-revision-hash")
        });
        this.wanted = spec.replicas.unwrap_or(1);
        this.is_rolled_out = status.ready_replicas.unwrap_or(0) >= this.wanted;
        this.min_ready = seconds(spec.min_ready_seconds.unwrap_or(0));
        this.keeps_old_pods = strategy.type_.text() == "OnDelete";
        Some(this)
    }

    fn daemon_set(snapshot: &'a Snapshot, set: &'a Arc<DaemonSet>) -> Option<Self> {
        let (spec, status) = (set.spec.as_ref()?, set.status.clone().unwrap_or_default());
        let mut this = Self::new(&set.metadata, status.observed_generation, Some(&spec.template));
        // Going back to an earlier template renumbers its revision, and the pods that run it stay.
        const HASH: &str = "controller-revision-hash";
        let latest =
            snapshot.owned_by::<ControllerRevision>(set.uid()).into_iter().max_by_key(|it| it.revision);
        this.adopt(snapshot, set.uid(), |pod| {
            latest.is_none_or(|latest| latest.label(HASH) == pod.label(HASH))
        });
        this.wanted = status.desired_number_scheduled;
        this.is_rolled_out =
            status.number_available.min(status.updated_number_scheduled).unwrap_or(0) >= this.wanted;
        this.min_ready = seconds(spec.min_ready_seconds.unwrap_or(0));
        this.keeps_old_pods = spec.update_strategy.as_ref().is_some_and(|it| it.type_.text() == "OnDelete");
        Some(this)
    }

    fn replica_set(snapshot: &'a Snapshot, set: &'a Arc<ReplicaSet>) -> Option<Self> {
        let (spec, status) = (set.spec.as_ref()?, set.status.clone().unwrap_or_default());
        let this = Self::new(&set.metadata, status.observed_generation, spec.template.as_ref());
        let this =
            this.replicated(snapshot, spec.replicas, status.available_replicas, spec.min_ready_seconds);
        Some(Self { refusal: refusal_of(set), ..this })
    }

    fn replication_controller(snapshot: &'a Snapshot, set: &'a Arc<ReplicationController>) -> Option<Self> {
        let (spec, status) = (set.spec.as_ref()?, set.status.clone().unwrap_or_default());
        let this = Self::new(&set.metadata, status.observed_generation, spec.template.as_ref());
        Some(this.replicated(snapshot, spec.replicas, status.available_replicas, spec.min_ready_seconds))
    }

    /// These kinds have no revisions, so xianyun marks their templates.
    fn replicated(
        mut self,
        snapshot: &'a Snapshot,
        wanted: Option<i32>,
        available: Option<i32>,
        min_ready: Option<i32>,
    ) -> Self {
        let annotations =
            self.template.and_then(|it| it.metadata.as_ref()).map(|it| it.annotations.map_or_empty());
        let digest = annotations.and_then(|all| all.get(DIGEST)).map_or("", String::as_str);
        self.adopt(snapshot, self.maker, |pod| pod.annotation(DIGEST) == digest);
        self.wanted = wanted.unwrap_or(1);
        self.is_rolled_out = available.unwrap_or(0) >= self.wanted;
        self.min_ready = seconds(min_ready.unwrap_or(0));
        self
    }

    fn job(snapshot: &'a Snapshot, job: &'a Arc<Job>) -> Self {
        let mut this = Self::new(&job.metadata, None, job.spec.as_ref().map(|spec| &spec.template));
        this.pods = snapshot.owned_by::<Pod>(job.uid());
        this.pods.retain(|pod| !pod.is_terminating());
        Self { wanted: 1, is_observed: true, ..this }
    }

    /// For the kinds whose pods keep running.
    pub(super) fn availability(&self, snapshot: &Snapshot, rules: Rules) -> Availability {
        if !self.is_observed {
            return Availability::waiting("its controller has not seen the change", None);
        }
        if let Some(pod) = self.old_pods.first().filter(|_| self.keeps_old_pods) {
            let message = format!(
                "the pod {} runs an earlier template, and updateStrategy is OnDelete; use RollingUpdate, or \
                 have a person delete the old pods",
                pod.name()
            );
            return Availability::Unavailable(Problem::new(Reason::Outdated, message, true));
        }
        let problem =
            pods::weightiest(self.pods.iter().filter_map(|pod| pods::examine(snapshot, pod, rules)));
        if let Some(mut problem) =
            pods::weightiest(problem.into_iter().chain(self.why_no_pods(snapshot, rules)))
        {
            // A deploy that has replaced the pods gets the whole deadline again.
            if self
                .missed_deadline
                .is_some_and(|limit| self.pods.iter().all(|pod| rules.age(pod.created()) >= limit))
            {
                problem.message = format!("it has exceeded its progress deadline; {}", problem.message);
                problem.certain = true;
            }
            return Availability::Unavailable(problem);
        }
        let unready = self.pods.iter().find(|pod| !pod::is_serving(pod)).copied();
        if unready.is_some() || self.ready() < self.wanted {
            let progress = format!("{} of {} new pods are ready", self.ready(), self.wanted);
            return Availability::waiting(
                if self.is_paused { "its rollout is paused" } else { &progress },
                unready,
            );
        }
        let has_settled = self.pods.iter().all(|pod| pods::has_settled(snapshot, pod, self.min_ready, rules));
        if !self.old_pods.is_empty() {
            Availability::waiting(
                if self.is_paused { "its rollout is paused" } else { "its old pods still run" },
                None,
            )
        } else if self.is_rolled_out && has_settled {
            Availability::Available
        } else {
            Availability::Settling
        }
    }

    /// The pods that a deploy replaces, and does not hold against the new files. Their next try could be
    /// minutes away, a StatefulSet never replaces a pod that is not ready, and a ReplicaSet never replaces any.
    pub fn stuck_pods(&self, snapshot: &Snapshot, kind: WorkloadKind, rules: Rules) -> Vec<&'a Arc<Pod>> {
        let failing = self.pods.iter().filter(|pod| {
            let is_backing_off =
                pod::containers(pod).any(|each| each.waiting().is_some() && each.exits() > 1);
            let is_certain = pods::examine(snapshot, pod, rules).is_some_and(|problem| problem.certain);
            kind != WorkloadKind::Pod && !pod::has_ended(pod) && (is_backing_off || is_certain)
        });
        let outdated = self.old_pods.iter().filter(|pod| {
            kind.ignores_template_changes() || kind == WorkloadKind::StatefulSet && !pod::is_serving(pod)
        });
        failing.chain(outdated).copied().collect()
    }

    pub fn ready(&self) -> i32 {
        self.pods.iter().filter(|pod| pod::is_serving(pod)).count() as i32
    }

    /// Why its controller cannot make pods, as when Pod Security forbids them.
    pub(super) fn why_no_pods(&self, snapshot: &Snapshot, rules: Rules) -> Option<Problem> {
        if self.pods.len() as i32 >= self.wanted {
            return None;
        }
        // An event outlives its cause, so it counts only if seen since the last change.
        let changed = last_edit(self.metadata?);
        let last_made = self.pods.first().and_then(|pod| pod.created());
        let refused = snapshot
            .events_about(self.maker)
            .into_iter()
            .rfind(|event| event.reason.text() == "FailedCreate");
        let refused = refused.filter(|event| events::last_seen(event) >= changed.max(last_made));
        let message = self.refusal.or(refused.map(|event| event.message.text()))?;
        let is_at_rest = !self.pod_is_leaving && self.ready() == self.pods.len() as i32;
        let certain = is_at_rest && rules.age(changed.max(last_made)) >= GRACE;
        Some(Problem::as_said(Reason::CannotStart, message, certain))
    }
}

fn refusal_of(set: &ReplicaSet) -> Option<&str> {
    let mut conditions = set.status.as_ref()?.conditions.list().iter();
    conditions
        .find(|each| each.type_ == "ReplicaFailure" && each.status == "True")
        .map(|each| each.message.text())
}
