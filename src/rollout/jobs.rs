//! The kinds whose pods end: Jobs, CronJobs and bare pods.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::batch::v1::{CronJob, Job, JobCondition};
use k8s_openapi::api::core::v1::{Pod, PodTemplateSpec};
use serde_json::Value;
use xianyun_cli_def::workloads::Reason;

use super::{Availability, Problem, Rules, Workload, neighbours, pods};
use crate::k8s::json::Fields;
use crate::k8s::pod;
use crate::k8s::snapshot::Snapshot;
use crate::k8s::typed::{OptionalList, OptionalText, Typed};

/// Kubernetes tries a Job seven times, over ten minutes, unless its author said otherwise. This many
/// like failures, with all else in place, are reported.
const UNCHOSEN_TRIES: i32 = 3;
/// How long a bare pod that serves nothing and does not restart is given to end.
const ONE_OFF: Duration = Duration::from_secs(15);

/// Whether a Job or a bare pod has failed for good.
pub fn has_failed(body: &Value) -> bool {
    body["status"]["phase"] == "Failed"
        || ["Failed", "FailureTarget"].iter().any(|kind| body.condition(kind, "True").is_some())
}

fn condition<'a>(job: &'a Job, kind: &str) -> Option<&'a JobCondition> {
    job.status.as_ref()?.conditions.list().iter().find(|each| each.type_ == kind && each.status == "True")
}

fn failure(job: &Job) -> Option<&JobCondition> {
    condition(job, "Failed").or_else(|| condition(job, "FailureTarget"))
}

pub fn job(snapshot: &Snapshot, job: &Job, rules: Rules) -> Availability {
    if condition(job, "Complete").is_some() {
        return Availability::Available;
    } else if job.spec.as_ref().is_some_and(|spec| spec.suspend == Some(true) || spec.parallelism == Some(0))
    {
        return Availability::Unproven("it is suspended, and has not run".to_owned());
    }
    let workload = Workload::find(snapshot, &job.id()).unwrap_or_default();
    let unfinished = workload.pods.iter().filter(|pod| pod::phase(pod) != "Succeeded");
    let problem = pods::weightiest(unfinished.filter_map(|pod| {
        let problem =
            pods::examine(snapshot, pod, rules).filter(|problem| problem.reason != Reason::NotReady)?;
        Some(match problem.reason {
            // A try has failed, and it is for the Job to say whether that was the last.
            Reason::CrashLoop => Problem { reason: Reason::JobFailed, certain: false, ..problem },
            Reason::OutOfMemory => Problem { certain: false, ..problem },
            _ => problem,
        })
    }));
    if let Some(verdict) = failure(job) {
        let problem = problem.filter(|problem| problem.reason != Reason::Timeout);
        return ended(verdict.message.text(), problem, workload.pods.first().copied());
    }
    match problem.or_else(|| workload.why_no_pods(snapshot, rules)) {
        Some(mut problem) => {
            if let Some(tries) = hopeless_tries(snapshot, job, &workload, rules) {
                problem.message = format!(
                    "{}; {tries} tries have failed alike, so no more are awaited unless backoffLimit is set",
                    problem.message
                );
                problem.certain = true;
            }
            Availability::Unavailable(problem)
        }
        None => Availability::waiting("it has not finished", workload.pods.first().copied()),
    }
}

/// The number of failed tries, once it is plain that the rest will fail too.
fn hopeless_tries(snapshot: &Snapshot, job: &Job, workload: &Workload<'_>, rules: Rules) -> Option<i32> {
    let spec = job.spec.as_ref()?;
    let is_chosen = job.metadata.managed_fields.list().iter().any(|entry| {
        entry.operation.text() == "Apply"
            && entry.fields_v1.as_ref().is_some_and(|it| it.0["f:spec"].get("f:backoffLimit").is_some())
    });
    let is_plain = spec.completions.unwrap_or(1) == 1
        && spec.parallelism.unwrap_or(1) == 1
        && spec.pod_failure_policy.is_none();
    if is_chosen || spec.backoff_limit.unwrap_or(6) != 6 || !is_plain {
        return None;
    }
    let (mut tries, mut last) = (0, None);
    for pod in &workload.pods {
        let (container, exit) = pod::containers(pod).find_map(|each| Some((each, pod::crash(pod, each)?)))?;
        if container.running_since().is_some() || last.get_or_insert(exit).exit_code != exit.exit_code {
            return None;
        }
        tries += container.exits();
    }
    let began = last?.started_at.as_ref().map(|time| time.0);
    (tries >= UNCHOSEN_TRIES && neighbours::is_own_fault(snapshot, workload.pods[0], began, tries, rules))
        .then_some(tries)
}

fn ended(verdict: &str, problem: Option<Problem>, pod: Option<&Arc<Pod>>) -> Availability {
    let mut problem =
        problem.unwrap_or_else(|| Problem { pod: pod.cloned(), ..Problem::new(Reason::JobFailed, "", true) });
    let verdict = if verdict.is_empty() { "it failed" } else { verdict };
    problem.message = format!("{verdict}; {}", problem.message).trim_end_matches("; ").to_owned();
    if problem.reason != Reason::OutOfMemory {
        problem.reason = Reason::JobFailed;
    }
    Availability::Unavailable(Problem { certain: true, ..problem })
}

/// The Jobs that a CronJob has made from its present template, newest first.
pub fn runs<'a>(snapshot: &'a Snapshot, cron_job: &CronJob) -> Vec<&'a Arc<Job>> {
    let template = cron_job.spec.as_ref().and_then(|spec| Some(&spec.job_template.spec.as_ref()?.template));
    let annotations = |template: &PodTemplateSpec| template.metadata.clone()?.annotations;
    let mut jobs = snapshot.owned_by::<Job>(cron_job.uid());
    jobs.retain(|job| {
        let both = job.spec.as_ref().map(|spec| &spec.template).zip(template);
        both.is_some_and(|(made, wanted)| {
            made.spec == wanted.spec && annotations(made) == annotations(wanted)
        })
    });
    jobs.sort_by_key(|job| std::cmp::Reverse(job.created()));
    jobs
}

/// A CronJob stands as its latest run does, passing over one that is under way and doing well.
pub fn cron_job(snapshot: &Snapshot, cron_job: &CronJob, rules: Rules) -> Availability {
    let runs = runs(snapshot, cron_job);
    for run in &runs {
        match job(snapshot, run, rules) {
            Availability::Unavailable(problem) if problem.reason == Reason::Timeout => {}
            Availability::Unavailable(mut problem) => {
                problem.message = format!("its Job {}: {}", run.name(), problem.message);
                return Availability::Unavailable(problem);
            }
            availability => return availability,
        }
    }
    Availability::Unproven(
        if runs.is_empty() { "it has not run yet" } else { "its first run has not ended" }.to_owned(),
    )
}

pub fn bare_pod(snapshot: &Snapshot, pod: &Arc<Pod>, rules: Rules) -> Availability {
    let problem = pods::examine(snapshot, pod, rules);
    let is_meant_to_end = matches!(pod::spec(pod).restart_policy.text(), "Never" | "OnFailure");
    match (pod::phase(pod), problem) {
        ("Succeeded", _) => Availability::Available,
        ("Failed", problem) => {
            ended(pod.status.as_ref().map_or("", |status| status.message.text()), problem, Some(pod))
        }
        (_, Some(problem)) => Availability::Unavailable(problem),
        _ if is_meant_to_end && rules.must_finish => Availability::waiting("it has not finished", Some(pod)),
        _ if !pod::is_serving(pod) => Availability::waiting("it is not ready", Some(pod)),
        _ if !pods::has_settled(snapshot, pod, Duration::ZERO, rules) => Availability::Settling,
        _ if !is_meant_to_end || pod::declared_ports(pod).next().is_some() => Availability::Available,
        _ if rules.age(pod::since(pod, "Ready", "True")) < ONE_OFF => {
            Availability::waiting("it has not finished", Some(pod))
        }
        _ => Availability::Unproven("it is running, and has not finished".to_owned()),
    }
}
