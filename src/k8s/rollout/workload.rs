//! One look at a workload: which pods belong to its latest revision, and how they are doing.

use anyhow::Result;
use serde_json::Value;
use xianyun_cli_def::workloads::Reason;

use super::pods::{self, GRACE, Problem, Rules};
use crate::k8s::api::Api;
use crate::k8s::json::Fields;
use crate::k8s::object::{DIGEST, Id};

pub struct Workload {
    pub body: Value,
    /// The pods of the latest revision.
    pub pods: Vec<Value>,
    /// Those of earlier revisions.
    pub old_pods: Vec<Value>,
    /// Whether a pod that is going away still takes up room.
    pod_is_leaving: bool,
    /// What makes the pods: the workload, or a Deployment's newest ReplicaSet.
    controller: Value,
}

/// Whether a Job or a bare pod has failed for good.
pub fn has_failed(body: &Value) -> bool {
    body["status"]["phase"] == "Failed" || failure_of_job(body).is_some()
}

fn failure_of_job(job: &Value) -> Option<&Value> {
    job.condition("Failed", "True").or_else(|| job.condition("FailureTarget", "True"))
}

/// A label selector for a map of labels.
pub fn selector(labels: &Value) -> String {
    let labels = labels.as_object().into_iter().flatten();
    labels.map(|(key, value)| format!("{key}={}", value.text())).collect::<Vec<_>>().join(",")
}

impl Workload {
    /// `None` if there is no such workload.
    pub async fn read(api: &Api, id: &Id) -> Result<Option<Self>> {
        let Some(body) = api.get(id).await? else { return Ok(None) };
        let mut workload = Self {
            controller: body.clone(),
            body,
            pods: Vec::new(),
            old_pods: Vec::new(),
            pod_is_leaving: false,
        };
        if id.kind == "Pod" {
            workload.pods.push(workload.body.clone());
            return Ok(Some(workload));
        }
        let labels = selector(&workload.body["spec"]["selector"]["matchLabels"]);
        let filter = [("labelSelector", labels.as_str())];
        let sets = async {
            match id.kind.as_str() {
                "Deployment" => api.list(("apps/v1", "ReplicaSet"), &id.namespace, &filter).await,
                _ => Ok(Vec::new()),
            }
        };
        let (mut sets, pods) = tokio::try_join!(sets, api.list(("v1", "Pod"), &id.namespace, &filter))?;
        sets.retain(|set| set.is_owned_by(&workload.body));
        let revision = |set: &&Value| set.annotation("deployment.kubernetes.io/revision").parse::<u64>().ok();
        if let Some(newest) = sets.iter().max_by_key(revision) {
            workload.controller = newest.clone();
        }
        for pod in pods {
            let is_ours = pod.is_owned_by(&workload.body) || sets.iter().any(|set| pod.is_owned_by(set));
            // An evicted pod stays listed after its controller has made another.
            let is_over = id.kind != "Job" && matches!(pod["status"]["phase"].text(), "Failed" | "Succeeded");
            if !is_ours || is_over {
                continue;
            }
            if pod.is_terminating() {
                workload.pod_is_leaving = true;
            } else if workload.is_latest(&pod) {
                workload.pods.push(pod);
            } else {
                workload.old_pods.push(pod);
            }
        }
        Ok(Some(workload))
    }

    fn kind(&self) -> &str {
        self.body["kind"].text()
    }

    fn is_latest(&self, pod: &Value) -> bool {
        let strategy = &self.body["spec"]["updateStrategy"];
        match self.kind() {
            "ReplicaSet" => pod.annotation(DIGEST) == self.body["spec"]["template"].annotation(DIGEST),
            "StatefulSet" => {
                let ordinal = pod.name().rsplit('-').next().and_then(|end| end.parse().ok());
                ordinal.is_some_and(|ordinal: i64| ordinal < strategy["rollingUpdate"]["partition"].count())
                    || self.body["status"]["updateRevision"] == pod.label("controller-revision-hash")
            }
            "DaemonSet" => {
                pod.label("pod-template-generation")
                    == self.body.annotation("deprecated.daemonset.template.generation")
            }
            _ => pod.is_owned_by(&self.controller),
        }
    }

    /// Whether its controller has seen the latest spec. Until then, the status is about the old.
    pub fn is_observed(&self) -> bool {
        matches!(self.kind(), "Job" | "Pod")
            || self.body["status"]["observedGeneration"].count()
                >= self.body["metadata"]["generation"].count()
    }

    fn wanted(&self) -> i64 {
        match self.kind() {
            "DaemonSet" => self.body["status"]["desiredNumberScheduled"].count(),
            _ => self.body["spec"]["replicas"].as_i64().unwrap_or(1),
        }
    }

    fn up(&self, rules: Rules) -> i64 {
        self.pods.iter().filter(|pod| pods::is_up(pod, rules)).count() as i64
    }

    pub fn is_complete(&self, rules: Rules) -> bool {
        let (spec, status) = (&self.body["spec"], &self.body["status"]);
        match self.kind() {
            "Job" => spec["suspend"] == true || self.body.condition("Complete", "True").is_some(),
            "Pod" => {
                status["phase"] == "Succeeded" || (spec["restartPolicy"] == "Always" && self.up(rules) == 1)
            }
            "Deployment" if status["updatedReplicas"].count() < self.wanted() => false,
            _ => self.is_observed() && self.old_pods.is_empty() && self.up(rules) >= self.wanted(),
        }
    }

    /// How far it has got, in words.
    pub fn progress(&self, rules: Rules) -> String {
        match self.kind() {
            "Job" | "Pod" => "it has not finished".to_owned(),
            _ if self.body["spec"]["paused"] == true => "its rollout is paused".to_owned(),
            _ if !self.is_observed() => "its controller has not seen the change".to_owned(),
            _ => format!("{} of {} new pods are up", self.up(rules), self.wanted()),
        }
    }

    /// Why it is not complete, given the namespace's warning events, oldest first.
    pub fn examine(&self, events: &[Value], mut rules: Rules) -> Option<Problem> {
        if !self.is_observed() {
            return None;
        }
        if let Some(pod) = self.old_pods.first()
            && self.body["spec"]["updateStrategy"]["type"] == "OnDelete"
        {
            let message = format!(
                "the pod {} runs an earlier template, and updateStrategy is OnDelete; use RollingUpdate, or have \
                 a person delete the old pods",
                pod.name()
            );
            return Some(Problem::new(Reason::Outdated, message, true));
        }
        rules.room_may_come |= self.pod_is_leaving;
        if self.kind() == "Job" {
            // Under `restartPolicy: OnFailure` each restart is a try, and after the last the log is deleted.
            rules.crashes = self.body["spec"]["backoffLimit"].count();
        }
        let mut newest_first: Vec<&Value> = self.pods.iter().filter(|pod| !pods::is_up(pod, rules)).collect();
        newest_first.sort_by_key(|pod| std::cmp::Reverse(pod["metadata"]["creationTimestamp"].text()));
        let mut problem = pods::weightiest(
            newest_first.iter().filter_map(|pod| pods::examine(pod, &about(events, pod), rules)),
        );

        if has_failed(&self.body) {
            let verdict = failure_of_job(&self.body).unwrap_or(&self.body["status"]);
            let verdict = verdict["message"].as_str().unwrap_or("it failed");
            let mut problem = problem.unwrap_or_else(|| Problem::new(Reason::JobFailed, "", true));
            problem.message = format!("{verdict}; {}", problem.message).trim_end_matches("; ").to_owned();
            if problem.reason != Reason::OutOfMemory {
                problem.reason = Reason::JobFailed;
            }
            return Some(Problem { certain: true, ..problem });
        }
        if let Some(problem) = &mut problem {
            if problem.pod.as_ref().is_some_and(|pod| pod["status"]["phase"] == "Failed") {
                // The Job has tries left.
                (problem.reason, problem.certain) = (Reason::JobFailed, false);
            } else if self.kind() == "Job" && problem.reason == Reason::CrashLoop {
                problem.reason = Reason::JobFailed;
            }
        }
        problem.or_else(|| self.refusal(events, rules))
    }

    /// Why its controller cannot make pods, as when Pod Security forbids them.
    fn refusal(&self, events: &[Value], rules: Rules) -> Option<Problem> {
        if self.pods.len() as i64 >= self.wanted() {
            return None;
        }
        let refused =
            about(events, &self.controller).into_iter().rfind(|event| event["reason"] == "FailedCreate");
        // An event outlives its cause, so it is certain only if seen since the last change.
        let changes = self.body["metadata"]["managedFields"].list().iter();
        let changed = changes.filter(|each| each["subresource"].is_null()).map(|each| &each["time"]);
        let since_change = changed.map(|time| rules.age(time)).min().unwrap_or_default();
        let (message, is_current) = match self.controller.condition("ReplicaFailure", "True") {
            Some(condition) => (condition["message"].text(), true),
            None => (refused?["message"].text(), rules.age(&refused?["lastTimestamp"]) <= since_change),
        };
        let certain = is_current && since_change >= GRACE && !self.pod_is_leaving;
        Some(Problem::new(Reason::CannotStart, message, certain))
    }
}

/// The events about one object.
pub fn about<'a>(events: &'a [Value], object: &Value) -> Vec<&'a Value> {
    events.iter().filter(|event| event["involvedObject"]["uid"] == object.uid()).collect()
}
