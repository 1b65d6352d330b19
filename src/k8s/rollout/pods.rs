//! What one pod's status and events say about it.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;
use xianyun_cli_def::workloads::Reason;

use crate::k8s::json::Fields;

/// How long a container must have run to count as up. One without a readiness probe is "ready"
/// from its first instant, even if it is about to crash.
const SETTLE: Duration = Duration::from_secs(5);
const SETTLE_WITH_PROBE: Duration = Duration::from_secs(2);
const LONGEST_SETTLE: Duration = Duration::from_secs(30);
/// How long something that the cluster may yet mend by itself must last.
pub const GRACE: Duration = Duration::from_secs(10);

/// A cause for which a rollout is not complete.
#[derive(Clone, Debug)]
pub struct Problem {
    pub reason: Reason,
    pub message: String,
    pub pod: Option<Value>,
    /// The container whose log tells more.
    pub container: Option<String>,
    /// Whether waiting longer is of no use.
    pub certain: bool,
}

impl Problem {
    pub fn new(reason: Reason, message: impl Into<String>, certain: bool) -> Self {
        Self { reason, message: message.into(), pod: None, container: None, certain }
    }
}

/// What is needed to judge a pod, besides the pod.
#[derive(Clone, Copy)]
pub struct Rules {
    pub now: Timestamp,
    /// This many exits make a crash loop.
    pub crashes: i64,
    /// Whether a pod that fits no node now may fit later.
    pub room_may_come: bool,
}

impl Rules {
    pub fn age(&self, time: &Value) -> Duration {
        time.time().map_or(Duration::ZERO, |time| between(time, self.now))
    }
}

pub fn between(start: Timestamp, end: Timestamp) -> Duration {
    end.duration_since(start).try_into().unwrap_or_default()
}

/// Each container's spec and status, and whether it is meant to end.
pub fn containers(pod: &Value) -> impl Iterator<Item = (&Value, &Value, bool)> {
    let groups = [("initContainers", "initContainerStatuses"), ("containers", "containerStatuses")];
    groups.into_iter().flat_map(move |(specs, statuses)| {
        pod["spec"][specs].list().iter().map(move |spec| {
            let mut statuses = pod["status"][statuses].list().iter();
            let status = statuses.find(|status| status["name"] == spec["name"]);
            let ends = match specs {
                "initContainers" => spec["restartPolicy"] != "Always",
                _ => matches!(pod["spec"]["restartPolicy"].text(), "Never" | "OnFailure"),
            };
            (spec, status.unwrap_or(&Value::Null), ends)
        })
    })
}

/// How a container last ended, unless that was the node stopping under it.
fn last_exit(status: &Value) -> Option<&Value> {
    let exit = status["state"].get("terminated").or_else(|| status["lastState"].get("terminated"))?;
    (!matches!(exit["reason"].text(), "Unknown" | "ContainerStatusUnknown")).then_some(exit)
}

/// Whether the pod is ready, and has been running for long enough to be believed.
pub fn is_up(pod: &Value, rules: Rules) -> bool {
    pod.condition("Ready", "True").is_some()
        && containers(pod).all(|(spec, status, ends)| {
            let Some(running) = status["state"].get("running") else { return ends };
            let mut settle = if spec["readinessProbe"].is_null() { SETTLE } else { SETTLE_WITH_PROBE };
            // After a crash it must outlast the run that crashed.
            let run = |exit: &Value| Some(between(exit["startedAt"].time()?, exit["finishedAt"].time()?));
            if let Some(run) = last_exit(status).and_then(run) {
                settle = (run + SETTLE).min(LONGEST_SETTLE);
            }
            rules.age(&running["startedAt"]) >= settle
        })
}

/// The weightiest thing that is wrong with a pod, given its warning events.
pub fn examine(pod: &Value, events: &[&Value], rules: Rules) -> Option<Problem> {
    let age = rules.age(&pod["metadata"]["creationTimestamp"]);
    let warning = |reason: &str| events.iter().rev().find(|event| event["reason"] == reason);
    let mut problems = Vec::new();

    if let Some(condition) = pod.condition("PodScheduled", "False") {
        let message = condition["message"].text();
        // The scheduler appends that evicting other pods would not help.
        let message = message.split(" preemption: ").next().unwrap_or(message);
        // A volume that is being provisioned can take a while.
        let may_pass = rules.room_may_come || message.contains("unbound");
        problems.push(Problem::new(Reason::Unschedulable, message, age >= GRACE && !may_pass));
    }
    for (spec, status, ends) in containers(pod) {
        let probe = warning("Unhealthy").map(|event| event["message"].text());
        if let Some(mut problem) = examine_container(spec, status, ends, probe, age, rules) {
            problem.message = format!("container {}: {}", spec["name"].text(), problem.message);
            if !matches!(problem.reason, Reason::MissingImage | Reason::CannotStart) {
                problem.container = Some(spec["name"].text().to_owned());
            }
            problems.push(problem);
        }
    }
    let has_begun = pod.condition("PodReadyToStartContainers", "True").is_some();
    if pod["status"]["phase"] == "Pending" && !has_begun {
        for event in ["FailedMount", "FailedCreatePodSandBox"].into_iter().filter_map(warning) {
            let message = event["message"].text();
            let certain = age >= GRACE && message.ends_with("not found");
            problems.push(Problem::new(Reason::CannotStart, message, certain));
        }
    }
    let mut problem = weightiest(problems)?;
    problem.pod = Some(pod.clone());
    Some(problem)
}

/// The first of the findings that say the most.
pub fn weightiest(problems: impl IntoIterator<Item = Problem>) -> Option<Problem> {
    problems.into_iter().min_by_key(|problem| (!problem.certain, problem.reason == Reason::NotReady))
}

fn examine_container(
    spec: &Value,
    status: &Value,
    ends: bool,
    probe: Option<&str>,
    pod_age: Duration,
    rules: Rules,
) -> Option<Problem> {
    let waiting = &status["state"]["waiting"];
    let (image, said) = (spec["image"].text(), waiting["message"].text());
    match waiting["reason"].text() {
        "ErrImageNeverPull" => {
            let message = format!("the image {image} is not on the node; list its archive in cluster.images");
            return Some(Problem::new(Reason::MissingImage, message, true));
        }
        reason @ ("ErrImagePull" | "ImagePullBackOff" | "InvalidImageName") => {
            let message = format!(
                "cannot pull the image {image}. Check its name; a local image needs its archive in \
                 cluster.images and imagePullPolicy: IfNotPresent. {said}"
            );
            let certain = reason != "ErrImagePull" || pod_age >= GRACE;
            return Some(Problem::new(Reason::MissingImage, message, certain));
        }
        "CreateContainerConfigError" | "CreateContainerError" => {
            return Some(Problem::new(Reason::CannotStart, said, pod_age >= GRACE));
        }
        _ => {}
    }

    let is_running = status["state"].get("running").is_some();
    let exit = last_exit(status).filter(|exit| !(ends && exit["exitCode"] == 0));
    let is_back_up = is_running
        && status["ready"] == true
        && rules.age(&status["state"]["running"]["startedAt"]) >= LONGEST_SETTLE;
    match exit {
        Some(_) if is_back_up => None,
        Some(exit) if exit["reason"] == "OOMKilled" => {
            let limit = spec["resources"]["limits"]["memory"].as_str().unwrap_or("none");
            let message = format!("killed for running out of memory (its limit: {limit})");
            Some(Problem::new(Reason::OutOfMemory, message, !is_running))
        }
        Some(exit) => {
            let exits = status["restartCount"].count() + i64::from(!is_running);
            let mut message = format!("exited with code {}", exit["exitCode"]);
            if exits > 1 {
                message += &format!(", {exits} times so far");
            }
            let killer = probe.filter(|probe| !probe.starts_with("Readiness"));
            for cause in exit["message"].as_str().into_iter().chain(killer) {
                message += &format!("; {}", cause.trim());
            }
            Some(Problem::new(Reason::CrashLoop, message, !is_running && exits >= rules.crashes))
        }
        None if is_running && status["ready"] != true => {
            let message = probe.unwrap_or("it is running, but not ready");
            Some(Problem::new(Reason::NotReady, message, false))
        }
        None => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn at(second: u8) -> String {
        format!("2030-01-01T00:00:{second:02}Z")
    }

    fn rules(second: u8) -> Rules {
        Rules { now: at(second).parse().unwrap(), crashes: 2, room_may_come: false }
    }

    fn pod(mut status: Value) -> Value {
        status["name"] = "app".into();
        let ready = if status["ready"] == true { "True" } else { "False" };
        json!({
            "metadata": {"creationTimestamp": at(0)},
            "spec": {"containers": [{"name": "app"}]},
            "status": {"containerStatuses": [status], "conditions": [{"type": "Ready", "status": ready}]},
        })
    }

    fn exit(reason: &str) -> Value {
        json!({"terminated": {"reason": reason, "exitCode": 1, "startedAt": at(0), "finishedAt": at(8)}})
    }

    #[test]
    fn a_container_that_has_only_just_started_is_not_up() {
        let fresh = pod(json!({"ready": true, "state": {"running": {"startedAt": at(10)}}}));
        assert!(!is_up(&fresh, rules(12)));
        assert!(is_up(&fresh, rules(15)));
    }

    #[test]
    fn after_a_crash_it_must_outlast_the_run_that_crashed() {
        let again = |reason| {
            let running = json!({"running": {"startedAt": at(10)}});
            pod(json!({"ready": true, "restartCount": 1, "state": running, "lastState": exit(reason)}))
        };
        assert!(!is_up(&again("Error"), rules(17)));
        assert!(is_up(&again("Error"), rules(23)));
        assert!(is_up(&again("Unknown"), rules(17)));
    }

    #[test]
    fn one_exit_is_not_yet_a_crash_loop_and_a_stopped_node_is_none() {
        let certain = |restarts: u8, reason| {
            let pod = pod(json!({"restartCount": restarts, "state": exit(reason)}));
            examine(&pod, &[], rules(20)).map(|problem| problem.certain)
        };
        assert_eq!(certain(0, "Error"), Some(false));
        assert_eq!(certain(1, "Error"), Some(true));
        assert_eq!(certain(0, "OOMKilled"), Some(true));
        assert_eq!(certain(3, "Unknown"), None);
    }

    #[test]
    fn an_unschedulable_pod_is_waited_for_where_room_may_come() {
        let mut pod = pod(json!({}));
        pod["status"]["conditions"] = json!([{"type": "PodScheduled", "status": "False"}]);
        let certain = |rules| examine(&pod, &[], rules).unwrap().certain;
        assert!(!certain(rules(5)));
        assert!(certain(rules(20)));
        assert!(!certain(Rules { room_may_come: true, ..rules(20) }));
    }
}
