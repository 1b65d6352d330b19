//! Waiting for rollouts, and saying why they fail.

mod pods;
mod workload;

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::Timestamp;
use serde_json::Value;
use xianyun_cli_def::workloads::{Failure, Reason};

pub use self::pods::{Problem, Rules, containers};
pub use self::workload::{Workload, has_failed};
use super::api::{self, Api};
use super::json::Fields;
use super::object::Id;
use super::redact::Redactor;
use super::{POLL, events, logs};

const EVENTS_SHOWN: usize = 4;
const LOG_LINES_SHOWN: u16 = 20;
const LINE_BYTES: usize = 300;
const MESSAGE_BYTES: usize = 1000;
/// The most failures that one deployer reports: more tend to share a cause.
pub const FAILURES_SHOWN: usize = 5;
pub const GONE: &str = "it is gone; `deploy` makes it again";

/// The workloads of one deployer or check, as they roll out.
pub struct Rollout<'a> {
    api: &'a Api,
    name: &'a str,
    pending: Vec<Id>,
    /// Those whose stuck pods are yet to be given a fresh start.
    to_retry: Vec<Id>,
    rules: Rules,
    /// Whether its Jobs are known to have succeeded, so that someone may have cleared them away.
    pub jobs_may_be_gone: bool,
}

/// A workload that is not complete.
pub struct Unready {
    pub id: Id,
    pub problem: Problem,
}

impl Unready {
    /// For how long its pod has not been ready.
    pub fn waited(&self) -> Duration {
        let unready = self.problem.pod.as_ref().and_then(|pod| {
            pod.condition("Ready", "False").or_else(|| pod.condition("PodScheduled", "False"))
        });
        let since = unready.and_then(|condition| condition["lastTransitionTime"].time());
        since.map_or(Duration::ZERO, |since| pods::between(since, Timestamp::now()))
    }
}

pub enum Outcome {
    Complete,
    Failed(Vec<Failure>),
    /// Something else has failed, so the verdict is in.
    Abandoned,
}

impl<'a> Rollout<'a> {
    pub fn new(api: &'a Api, name: &'a str, workloads: Vec<Id>, room_may_come: bool) -> Self {
        let rules = Rules {
            now: Timestamp::now(),
            // Workloads that start together often exit once or twice until the others answer.
            crashes: if workloads.len() > 1 { 3 } else { 2 },
            room_may_come,
        };
        Self { api, name, pending: workloads, to_retry: Vec::new(), rules, jobs_may_be_gone: false }
    }

    /// For a deploy: pods that were stuck before it are replaced, and not held against it. Their
    /// next try could be minutes away, a StatefulSet never replaces a pod that is not ready, and a
    /// ReplicaSet never replaces any.
    pub fn retry_stuck_pods(&mut self) {
        self.to_retry.clone_from(&self.pending);
        self.to_retry.retain(|id| id.kind != "Pod");
    }

    /// Looks once at each workload that was not yet complete.
    pub async fn check(&mut self) -> Result<Vec<Unready>> {
        let api = self.api;
        let pending = std::mem::take(&mut self.pending);
        let workloads = api::each(pending.iter().map(|id| Workload::read(api, id)).collect()).await?;
        self.rules.now = Timestamp::now();
        let mut warnings: HashMap<String, Vec<Value>> = HashMap::new();
        let mut unready = Vec::new();
        for (id, workload) in pending.into_iter().zip(workloads) {
            let problem = match workload {
                None if id.kind == "Job" && self.jobs_may_be_gone => continue,
                None => Problem::new(Reason::NotDeployed, GONE, true),
                Some(workload) if workload.is_complete(self.rules) => continue,
                Some(workload) => {
                    if !warnings.contains_key(&id.namespace) {
                        warnings.insert(id.namespace.clone(), list_warnings(api, &id.namespace).await?);
                    }
                    let events = &warnings[&id.namespace];
                    let retried = self.retry(&id, &workload, events).await?;
                    let problem = workload.examine(events, self.rules).filter(|_| !retried);
                    problem.unwrap_or_else(|| Problem {
                        pod: workload.pods.first().cloned(),
                        ..Problem::new(Reason::Timeout, workload.progress(self.rules), false)
                    })
                }
            };
            self.pending.push(id.clone());
            unready.push(Unready { id, problem });
        }
        Ok(unready)
    }

    /// Deletes a workload's stuck pods, once. Says whether there were any.
    async fn retry(&mut self, id: &Id, workload: &Workload, events: &[Value]) -> Result<bool> {
        if !workload.is_observed() || !self.to_retry.contains(id) {
            return Ok(false);
        }
        self.to_retry.retain(|other| other != id);
        let mut stuck = Vec::new();
        for pod in workload.pods.iter().filter(|pod| pod["status"]["phase"] != "Failed") {
            let problem = pods::examine(pod, &workload::about(events, pod), self.rules);
            stuck.extend(problem.filter(|problem| problem.certain).map(|_| pod));
        }
        stuck.extend(workload.old_pods.iter().filter(|pod| match id.kind.as_str() {
            "StatefulSet" => pod.condition("Ready", "True").is_none(),
            kind => kind == "ReplicaSet",
        }));
        for pod in &stuck {
            self.api.delete(&Id::new("v1", "Pod", &id.namespace, pod.name()), pod.uid()).await?;
        }
        Ok(!stuck.is_empty())
    }

    /// Waits until all are complete, one is certain to fail, or the time is up.
    pub async fn wait(mut self, timeout: Duration, has_failed_elsewhere: &AtomicBool) -> Result<Outcome> {
        let start = Instant::now();
        loop {
            let mut unready = self.check().await?;
            if unready.is_empty() {
                return Ok(Outcome::Complete);
            }
            if unready.iter().any(|each| each.problem.certain) {
                unready.retain(|each| each.problem.certain);
            } else if start.elapsed() >= timeout {
                let waited = humantime::format_duration(timeout);
                for Unready { problem, .. } in &mut unready {
                    problem.message = format!("after {waited}: {}", problem.message);
                }
            } else if has_failed_elsewhere.load(Ordering::Relaxed) {
                return Ok(Outcome::Abandoned);
            } else {
                tokio::time::sleep(POLL).await;
                continue;
            }
            has_failed_elsewhere.store(true, Ordering::Relaxed);
            let mut failures = Vec::new();
            for each in unready.iter().take(FAILURES_SHOWN) {
                failures.push(diagnose(self.api, self.name, each).await?);
            }
            return Ok(Outcome::Failed(failures));
        }
    }
}

/// A namespace's warning events, oldest first.
async fn list_warnings(api: &Api, namespace: &str) -> Result<Vec<Value>> {
    let mut warnings = api.list(("v1", "Event"), namespace, &[("fieldSelector", "type=Warning")]).await?;
    warnings.sort_by_key(events::last_seen);
    Ok(warnings)
}

/// A finding with its evidence: the pod's warnings and last log lines.
pub async fn diagnose(api: &Api, name: &str, Unready { id, problem }: &Unready) -> Result<Failure> {
    let redactor = Redactor::for_namespaces(api, [id.namespace.clone()].into()).await?;
    let message = redactor.clipped(&problem.message, MESSAGE_BYTES);
    let mut failure = Failure { object: Some(id.to_string()), ..Failure::new(name, problem.reason, message) };
    let Some(pod) = &problem.pod else { return Ok(failure) };
    failure.pod = Some(pod.name().to_owned());

    let warnings = list_warnings(api, &id.namespace).await?;
    for event in workload::about(&warnings, pod).into_iter().rev().take(EVENTS_SHOWN).rev() {
        let text = format!("{}: {}", event["reason"].text(), event["message"].text());
        failure.events.push(redactor.clipped(&text, LINE_BYTES));
    }
    let container = problem.container.as_deref().unwrap_or_else(|| logs::default_container(pod));
    let is_crash = matches!(problem.reason, Reason::CrashLoop | Reason::OutOfMemory);
    let has_restarted = containers(pod)
        .any(|(spec, status, _)| spec["name"] == container && status["state"].get("running").is_some());
    let crashed_earlier = is_crash && has_restarted;
    // The container may restart at any moment, which moves its log.
    for previous in [crashed_earlier, !crashed_earlier] {
        let window = logs::Window { tail: LOG_LINES_SHOWN, skip: 0, previous };
        if let Ok((lines, _)) = logs::fetch(api, pod, container, window).await
            && lines.first().is_some_and(|line| !line.starts_with("unable to retrieve container logs"))
        {
            failure.logs = lines.iter().map(|line| redactor.clipped(line, LINE_BYTES)).collect();
            break;
        }
    }
    Ok(failure)
}
