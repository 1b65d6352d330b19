//! The application runs, and a probe says that it does not.

use std::time::Duration;

use k8s_openapi::api::core::v1::{Pod, Probe, Service};
use xianyun_cli_def::workloads::Reason;

use super::Case;
use crate::k8s::observed::{Outcome, ProbeError};
use crate::k8s::pod::{self, PodContainer};
use crate::k8s::service;
use crate::k8s::typed::{OptionalList, OptionalText, Typed};
use crate::rollout::pods::GRACE;
use crate::rollout::{FailingProbe, ProbeKind};
use crate::session::output::{clip, one_line, some_of};
use crate::verdict::judge::Cause;

/// An application that opens several ports has opened them all this long after the first.
const OPENING: Duration = Duration::from_secs(3);
const COMMAND_BYTES: usize = 120;

/// The probe that a problem is about.
struct Failing<'a> {
    pod: &'a Pod,
    container: PodContainer<'a>,
    kind: ProbeKind,
    /// Such as `readinessProbe`.
    key: String,
    probe: &'a Probe,
    /// As xianyun's own try went while the container runs, or else as the kubelet's last did.
    error: Option<&'a ProbeError>,
}

impl<'a> Failing<'a> {
    fn of(case: Case<'a>) -> Option<Self> {
        let (pod, container, FailingProbe { kind, error }) =
            (case.pod()?, case.container()?, case.problem.probe.as_ref()?);
        let tried = match &case.snapshot().observed.of(pod).failing_probe {
            Some(Outcome::Failed(error)) if case.problem.reason == Reason::NotReady => Some(error),
            _ => None,
        };
        let (key, probe) = (format!("{}Probe", kind.name()), kind.of(container.spec)?);
        Some(Self { pod, container, kind: *kind, key, probe, error: tried.or(error.as_ref()) })
    }

    fn blame(&self, case: Case<'_>, field: &str, hint: String) -> Cause {
        let field = format!("{}/{}/{field}", self.container.pointer(), self.key);
        Cause::in_pod(case.workload, field.trim_end_matches('/'), hint)
    }
}

/// The probe asks in the wrong way, at the wrong port or for the wrong path.
pub(super) fn misdirected(case: Case<'_>) -> Option<Cause> {
    let failing = Failing::of(case)?;
    let Failing { pod, container, kind, key, probe, error } = &failing;
    let (pod, container, probe) = (*pod, *container, *probe);
    let at = |field: &str, hint: String| failing.blame(case, field, hint);
    if let Some(action) = &probe.exec {
        let program = action.command.list().first()?;
        return match (*error)? {
            ProbeError::CannotRun(why) => {
                let hint = format!("{key} runs {program}, which the image cannot: {why}");
                // A program with a path may yet be written by the container.
                Some(
                    at("exec/command", hint).certain_if(
                        !program.contains('/') || case.rules.age(container.running_since()) >= GRACE,
                    ),
                )
            }
            // The shell's codes for a program that cannot be run or found.
            error @ ProbeError::Exit { code: 126 | 127, .. } => Some(
                at("exec/command", format!("{key}: {error}"))
                    .certain_if(case.rules.age(container.running_since()) >= GRACE),
            ),
            _ => None,
        };
    }
    let action = if probe.http_get.is_some() {
        "httpGet"
    } else if probe.grpc.is_some() {
        "grpc"
    } else {
        "tcpSocket"
    };
    let Some(port) = container.probed_port(probe) else {
        let named = probe
            .http_get
            .as_ref()
            .map(|get| &get.port)
            .or(probe.tcp_socket.as_ref().map(|tcp| &tcp.port))?;
        let names: Vec<&str> =
            container.spec.ports.list().iter().filter_map(|port| port.name.as_deref()).collect();
        let hint = format!(
            "{key} asks the port named {}, and the container names [{}]",
            service::spell_port(named),
            names.join(", ")
        );
        return Some(at(&format!("{action}/port"), hint).certain_if(*kind != ProbeKind::Liveness));
    };

    let observed = &case.snapshot().observed;
    if let Some(get) = &probe.http_get
        && (observed.of(pod).other_scheme.contains(&port) || *error == Some(&ProbeError::NotHttps))
    {
        let (used, spoken) = if get.scheme.text() == "HTTPS" { ("HTTPS", "HTTP") } else { ("HTTP", "HTTPS") };
        let hint = format!("{key} uses the scheme {used}, and port {port} speaks {spoken}");
        return Some(at("httpGet/scheme", hint).certain_if(true));
    }
    if let Some((get, ProbeError::Status(status @ (400 | 401 | 403 | 404 | 405)))) =
        probe.http_get.as_ref().zip(*error)
    {
        let hint = format!(
            "{key} asks for {}, which answers {status}; give it a path that answers 200",
            get.path.text()
        );
        return Some(at("httpGet/path", hint));
    }
    if observed.listens_on_loopback_alone(pod, port) {
        let hint =
            format!("it listens on 127.0.0.1:{port} alone, where {key} cannot reach it; listen on 0.0.0.0");
        return Some(Cause::in_pod(case.workload, &container.pointer(), hint).certain_if(true));
    }
    let open = observed.open_ports(pod);
    let is_closed = observed.refuses(pod, port) || *error == Some(&ProbeError::Refused);
    let known = known_ports(case, pod, container, probe);
    let is_a_slip = !known.contains(&port) && open.iter().any(|each| known.contains(each));
    let (has, ports) =
        if open.is_empty() { ("declares", known.clone()) } else { ("listens on", open.clone()) };
    if !is_closed
        || ports.is_empty()
        || ports.contains(&port)
        || known.contains(&port) && container.running_since().is_none()
    {
        return None;
    }
    let hint = format!("{key} asks port {port}, and the container {has} {}", some_of(&ports));
    Some(
        at(&format!("{action}/port"), hint)
            .certain_if(is_a_slip && case.rules.age(container.running_since()) >= OPENING),
    )
}

/// The ports that the files give this container, apart from the probe itself.
fn known_ports(case: Case<'_>, pod: &Pod, container: PodContainer<'_>, probe: &Probe) -> Vec<u16> {
    let spec = container.spec;
    let mut ports: Vec<u16> =
        spec.ports.list().iter().filter_map(|port| port.container_port.try_into().ok()).collect();
    let probes = [&spec.readiness_probe, &spec.liveness_probe, &spec.startup_probe].into_iter().flatten();
    let passing = probes.filter(|other| !std::ptr::eq(*other, probe) && container.status.ready);
    ports.extend(passing.filter_map(|other| container.probed_port(other)));
    if pod::containers(pod).filter(|each| each.running_since().is_some()).count() <= 1 {
        let services =
            case.snapshot().all::<Service>(pod.namespace()).filter(|each| service::selects(each, pod));
        ports.extend(
            services.flat_map(|each| service::ports(each)).filter_map(|port| service::target_port(port, pod)),
        );
    }
    // A port in its command or variables is one that it may yet open.
    let mut numbers = container.words().flat_map(|text| text.split(|c: char| !c.is_ascii_digit()));
    ports.extend(
        container.probed_port(probe).filter(|port| numbers.any(|number| number.parse() == Ok(*port))),
    );
    ports.sort_unstable();
    ports.dedup();
    ports
}

/// The probe is aimed well, and does not wait for long enough.
pub(super) fn impatient(case: Case<'_>) -> Option<Cause> {
    let failing = Failing::of(case)?;
    let Failing { key, probe, .. } = &failing;
    match failing.error {
        Some(ProbeError::TimedOut) => {
            let limit = probe.timeout_seconds.unwrap_or(1);
            let hint =
                format!("{key} gets no answer within timeoutSeconds: {limit}; raise that, or answer sooner");
            Some(failing.blame(case, "timeoutSeconds", hint))
        }
        Some(ProbeError::Refused) | None if case.problem.reason == Reason::CrashLoop => {
            Some(too_early(case, &failing))
        }
        _ => None,
    }
}

fn too_early(case: Case<'_>, failing: &Failing<'_>) -> Cause {
    let Failing { kind, key, probe, .. } = failing;
    let (delay, period) = (probe.initial_delay_seconds.unwrap_or(0), probe.period_seconds.unwrap_or(10));
    let failures = probe.failure_threshold.unwrap_or(3);
    let hint = format!(
        "{key} gives it about {} s to start (initialDelaySeconds: {delay}, periodSeconds: {period}, failureThreshold: \
         {failures}); if it needs longer, raise these{}",
        delay.saturating_add(period.saturating_mul(failures)),
        if *kind == ProbeKind::Liveness { " or add a startupProbe" } else { "" }
    );
    failing.blame(case, "initialDelaySeconds", hint)
}

/// The probe fails, and nothing else shows why.
pub(super) fn failing(case: Case<'_>) -> Option<Cause> {
    let failing = Failing::of(case)?;
    let Failing { kind, key, probe, error, .. } = &failing;
    match (&probe.exec, error) {
        (Some(action), Some(error)) => {
            let command = clip(&one_line(&action.command.list().join(" ")), COMMAND_BYTES);
            let how =
                if matches!(error, ProbeError::Other(_)) { "it fails".to_owned() } else { error.to_string() };
            Some(failing.blame(
                case,
                "exec/command",
                format!("{key} runs `{command}`, and {how}; correct the probe, or what it tests"),
            ))
        }
        _ if case.problem.reason == Reason::CrashLoop => Some(too_early(case, &failing)),
        _ if *kind == ProbeKind::Liveness => Some(failing.blame(
            case,
            "",
            format!("{key} fails, so the container will be killed; correct the probe, or what it tests"),
        )),
        _ => None,
    }
}
