//! What one pod's status and events say about it.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::{Event, Pod};
use xianyun_cli_def::workloads::Reason;

use super::{FailingProbe, ProbeKind, Problem, Rules, neighbours};
use crate::k8s::events;
use crate::k8s::observed::{Outcome, ProbeError};
use crate::k8s::pod::{self, PodContainer, Role};
use crate::k8s::snapshot::Snapshot;
use crate::k8s::typed::{OptionalText, Typed, between, seconds};

/// How long a container must have run to count as up. One without a readiness probe is "ready"
/// from its first instant, even if it is about to crash.
const SETTLE: Duration = Duration::from_secs(5);
const SETTLE_WITH_PROBE: Duration = Duration::from_secs(2);
/// For a container that neither a probe nor a check vouches for, time is the only evidence.
pub const LONG_WATCH: Duration = Duration::from_secs(15);
/// One exit after a longer run than this is no pattern.
const LONG_RUN: Duration = Duration::from_secs(60);
/// The kubelet forgets a crash loop after a run of this length.
const FORGIVEN_RUN: Duration = Duration::from_secs(600);
/// How long something that the cluster may yet fix by itself must last.
pub const GRACE: Duration = Duration::from_secs(10);

/// How long a container must run to show that it has got over its crash.
fn probation(pod: &Pod, container: PodContainer<'_>) -> Duration {
    let Some(exit) = pod::crash(pod, container) else { return Duration::ZERO };
    let run = match (&exit.started_at, &exit.finished_at) {
        (Some(start), Some(end)) => between(start.0, end.0),
        _ => Duration::ZERO,
    };
    match container.status.restart_count {
        ..=1 if run < LONG_RUN => run + SETTLE,
        2.. if run < FORGIVEN_RUN => run + SETTLE.max(run / 4),
        _ => SETTLE,
    }
}

/// Whether a ready pod has been running for long enough to be believed.
pub fn has_settled(snapshot: &Snapshot, pod: &Pod, min_ready: Duration, rules: Rules) -> bool {
    rules.age(pod::since(pod, "Ready", "True")) >= min_ready
        && untried_liveness(snapshot, pod, rules).next().is_none()
        && pod::containers(pod).enumerate().all(|(index, container)| {
            let Some(start) = container.running_since() else { return pod::is_meant_to_end(pod, container) };
            let has = |kind: ProbeKind| kind.of(container.spec).is_some();
            let is_vouched_for =
                has(ProbeKind::Liveness) || has(ProbeKind::Startup) || rules.checked_container == Some(index);
            let watch = match rules.stable_for {
                Some(chosen) => chosen,
                None if has(ProbeKind::Readiness) => SETTLE_WITH_PROBE,
                None if rules.watches_long && !is_vouched_for => LONG_WATCH,
                None => SETTLE,
            };
            rules.age(Some(start)) >= watch.max(probation(pod, container))
        })
}

/// The running containers that their liveness probes may yet kill, and that have not passed them.
pub fn untried_liveness<'a>(
    snapshot: &'a Snapshot,
    pod: &'a Pod,
    rules: Rules,
) -> impl Iterator<Item = PodContainer<'a>> {
    pod::containers(pod).filter(move |container| {
        let Some((probe, start)) = container.spec.liveness_probe.as_ref().zip(container.running_since())
        else {
            return false;
        };
        let outcome = snapshot.observed.liveness(pod, *container);
        if !rules.tries_probes
            || !pod::is_serving(pod)
            || matches!(outcome, Some(Outcome::Passed | Outcome::Unknown))
        {
            return false;
        }
        // A container stays ready while it is being killed.
        let grace = pod::spec(pod).termination_grace_period_seconds.unwrap_or(30);
        let period = probe.period_seconds.unwrap_or(10).max(probe.timeout_seconds.unwrap_or(1));
        let fuse = seconds(period.saturating_mul(probe.failure_threshold.unwrap_or(3).saturating_add(1)))
            + Duration::from_secs(grace.unsigned_abs());
        let failed = latest(snapshot, pod, *container, "Unhealthy", "liveness").and_then(events::last_seen);
        rules.age(Some(start).max(pod::since(pod, "Ready", "True")))
            < fuse + seconds(probe.initial_delay_seconds.unwrap_or(0))
            || failed >= Some(start) && rules.age(failed) < fuse
    })
}

/// The container's latest event with this reason and these lower-case words.
pub fn latest<'a>(
    snapshot: &'a Snapshot,
    pod: &Pod,
    container: PodContainer<'_>,
    reason: &str,
    words: &str,
) -> Option<&'a Event> {
    snapshot.events_about(pod.uid()).into_iter().rfind(|event| {
        event.reason.text() == reason
            && event.message.text().to_lowercase().contains(words)
            && events::is_about(event, container.name())
    })
}

/// The probe for which the kubelet is killing the container or last killed it.
pub fn killing_probe(snapshot: &Snapshot, pod: &Pod, container: PodContainer<'_>) -> Option<ProbeKind> {
    let kill = latest(snapshot, pod, container, "Killing", "probe, will be restarted")?;
    let began = container
        .last_exit()
        .and_then(|exit| Some(exit.started_at.as_ref()?.0))
        .or(container.running_since());
    let probe =
        if kill.message.text().contains("startup") { ProbeKind::Startup } else { ProbeKind::Liveness };
    (began.is_some() && events::last_seen(kill) >= began).then_some(probe)
}

/// The weightiest thing that is wrong with a pod.
pub fn examine(snapshot: &Snapshot, pod: &Arc<Pod>, rules: Rules) -> Option<Problem> {
    let is_overdue = rules.age(pod.created()) >= GRACE;
    let mut problems = Vec::new();
    if let Some(condition) = pod::condition(pod, "PodScheduled", "False") {
        let message = condition.message.text();
        // The scheduler appends that evicting other pods would not help.
        let message = message.split(" preemption: ").next().unwrap_or(message);
        let message = message.split(" no new claims to deallocate").next().unwrap_or(message);
        let message = message.strip_suffix(". not found").unwrap_or(message);
        let may_pass = rules.room_may_come
            || condition.reason.text() == "SchedulingGated"
            || message.contains("unbound")
            || neighbours::may_make_room(snapshot);
        problems.push(Problem::as_said(Reason::Unschedulable, message, is_overdue && !may_pass));
    }
    for container in pod::containers(pod) {
        if let Some(mut problem) = examine_container(snapshot, pod, container, rules) {
            problem.message = format!("container {}: {}", container.name(), problem.message);
            problem.container = Some(container.name().to_owned());
            problems.push(problem);
        }
    }
    if pod::phase(pod) == "Pending" && pod::condition(pod, "PodReadyToStartContainers", "True").is_none() {
        let events = snapshot.events_about(pod.uid());
        if let Some(event) = events.iter().rfind(|event| {
            event.reason.text().starts_with("Failed") && event.reason.text() != "FailedScheduling"
        }) {
            let message = event.message.text();
            let is_missing = message.ends_with("not found") && !neighbours::may_make_objects(snapshot, pod);
            problems.push(Problem::as_said(Reason::CannotStart, message, is_overdue && is_missing));
        }
    }
    Some(Problem { pod: Some(pod.clone()), ..weightiest(problems)? })
}

/// The first of the problems that say the most.
pub fn weightiest(problems: impl IntoIterator<Item = Problem>) -> Option<Problem> {
    problems.into_iter().min_by_key(|problem| {
        (!problem.certain, problem.reason == Reason::Timeout, problem.reason == Reason::NotReady)
    })
}

fn examine_container(
    snapshot: &Snapshot,
    pod: &Pod,
    container: PodContainer<'_>,
    rules: Rules,
) -> Option<Problem> {
    if let Some(problem) = why_waiting(snapshot, pod, container, rules) {
        return Some(problem);
    }
    let running = container.running_since();
    let said = |probe: ProbeKind| {
        let event = latest(snapshot, pod, container, "Unhealthy", &format!("{} probe", probe.name()));
        event.map(|event| event.message.text().trim().trim_end_matches(':'))
    };
    let failing = |kind| Some(FailingProbe { kind, error: said(kind).map(ProbeError::from_event) });
    let crash = pod::crash(pod, container)
        .filter(|_| running.is_none() || rules.age(running) < probation(pod, container));
    let kill =
        latest(snapshot, pod, container, "Killing", "probe, will be restarted").and_then(events::last_seen);
    let is_being_killed = running.is_some() && kill > running;
    if let Some(probe) =
        killing_probe(snapshot, pod, container).filter(|_| crash.is_some() || is_being_killed)
    {
        let kills = container.exits() + i32::from(is_being_killed);
        let message = format!(
            "its {} probe has killed it {}. {}",
            probe.name(),
            pod::times(kills),
            said(probe).unwrap_or_default()
        );
        let began =
            crash.filter(|_| !is_being_killed).and_then(|exit| Some(exit.started_at.as_ref()?.0)).or(running);
        let is_hopeless = (running.is_none() || is_being_killed)
            && neighbours::is_own_fault(snapshot, pod, began, kills + 1, rules);
        return Some(Problem {
            probe: failing(probe),
            ..Problem::new(Reason::CrashLoop, message.trim(), is_hopeless)
        });
    }
    match crash {
        Some(exit) if exit.reason.text() == "OOMKilled" => {
            let limits = container.spec.resources.as_ref().and_then(|resources| resources.limits.as_ref());
            let limit = limits.and_then(|limits| limits.get("memory")).map_or("none", |limit| &limit.0);
            let message = format!("killed for running out of memory (its limit: {limit})");
            Some(Problem::new(Reason::OutOfMemory, message, running.is_none()))
        }
        Some(exit) => {
            let mut message = format!("exited with code {}", exit.exit_code);
            if container.exits() > 1 {
                message += &format!(", {} times so far", container.exits());
            }
            if let Some(cause) = &exit.message {
                message += &format!("; {}", cause.trim());
            }
            let began = exit.started_at.as_ref().map(|time| time.0);
            let is_hopeless =
                running.is_none() && neighbours::is_own_fault(snapshot, pod, began, container.exits(), rules);
            Some(Problem {
                said: exit.message.text().to_owned(),
                ..Problem::new(Reason::CrashLoop, message, is_hopeless)
            })
        }
        None if running.is_some() && container.role == Role::Init => {
            Some(Problem::new(Reason::Timeout, "this init container has not finished", false))
        }
        None if running.is_some() && !container.status.ready => {
            let kind = if container.status.started == Some(false) {
                ProbeKind::Startup
            } else {
                ProbeKind::Readiness
            };
            let message = said(kind).unwrap_or("it is running, but not ready");
            Some(Problem { probe: failing(kind), ..Problem::new(Reason::NotReady, message, false) })
        }
        None => {
            let error = match snapshot.observed.liveness(pod, container) {
                Some(Outcome::Failed(error)) => error.clone(),
                Some(Outcome::Passed) => return None,
                Some(Outcome::Unknown) | None => {
                    let period = container.spec.liveness_probe.as_ref()?.period_seconds.unwrap_or(10);
                    let event = latest(snapshot, pod, container, "Unhealthy", "liveness")?;
                    let seen = events::last_seen(event);
                    let is_fresh = running.is_some()
                        && seen >= running
                        && rules.age(seen) <= seconds(period) + SETTLE_WITH_PROBE;
                    is_fresh.then(|| ProbeError::from_event(event.message.text().trim()))?
                }
            };
            let message = format!("its liveness probe is going to kill it: {error}");
            let probe = Some(FailingProbe { kind: ProbeKind::Liveness, error: Some(error) });
            Some(Problem { probe, ..Problem::new(Reason::NotReady, message, false) })
        }
    }
}

fn why_waiting(snapshot: &Snapshot, pod: &Pod, container: PodContainer<'_>, rules: Rules) -> Option<Problem> {
    let waiting = container.waiting()?;
    let (image, said) = (container.spec.image.text(), waiting.message.text());
    let is_overdue = rules.age(pod.created()) >= GRACE;
    match waiting.reason.text() {
        "ErrImageNeverPull" => {
            let message =
                format!("the image {image} is not on the node; add it to `builds` or `cluster.images`");
            Some(Problem::new(Reason::MissingImage, message, true))
        }
        reason @ ("ErrImagePull" | "ImagePullBackOff" | "InvalidImageName") => {
            // Each layer of the runtime repeats the image's name before the cause.
            let cause = said.rsplit_once("\": ").map_or(said, |(_, cause)| cause);
            let lasting =
                ["not found", "no such host", "nauthorized", "denied", "unreachable", "connection refused"];
            let is_lasting = !rules.room_may_come && lasting.iter().any(|sign| said.contains(sign));
            // The kubelet tries again by itself, and shows this error until it does.
            let was_cut_off =
                ["EOF", "connection reset", "server closed"].iter().any(|sign| cause.contains(sign));
            let message = format!("cannot pull the image {image}: {cause}");
            Some(Problem::new(
                Reason::MissingImage,
                message,
                !was_cut_off && (reason != "ErrImagePull" || is_lasting || is_overdue),
            ))
        }
        "CreateContainerConfigError" | "CreateContainerError" => Some(Problem::as_said(
            Reason::CannotStart,
            said,
            is_overdue && !neighbours::may_make_objects(snapshot, pod),
        )),
        reason @ ("ContainerCreating" | "PodInitializing") => {
            let last = snapshot
                .events_about(pod.uid())
                .pop()
                .map(|event| format!("; {}", event.message.text().trim()));
            let message = format!("it has not started ({reason}){}", last.unwrap_or_default());
            Some(Problem::new(Reason::Timeout, message, false))
        }
        _ => None,
    }
}
