//! The application runs, and a probe says that it does not.

use std::time::Duration;

use k8s_openapi::api::core::v1::{Pod, Probe, Service};
use xianyun_cli_def::workloads::Reason;

use super::{Case, Cause};
use crate::k8s::pod::{self, PodContainer};
use crate::k8s::reach::Dial;
use crate::k8s::service;
use crate::k8s::typed::{OptionalList, OptionalText, Typed};
use crate::session::output::some_of;

/// An application that opens several ports has opened them all this long after the first.
const OPENING: Duration = Duration::from_secs(3);

/// The probe that a problem is about, with its key.
pub fn at_fault<'a>(
    container: PodContainer<'a>,
    reason: Reason,
    message: &str,
) -> Option<(&'static str, &'a Probe)> {
    let (key, probe) = if message.contains("liveness probe") {
        ("livenessProbe", &container.spec.liveness_probe)
    } else if message.contains("startup probe")
        || reason == Reason::NotReady && container.status.started == Some(false)
    {
        ("startupProbe", &container.spec.startup_probe)
    } else if reason == Reason::NotReady {
        ("readinessProbe", &container.spec.readiness_probe)
    } else {
        return None;
    };
    Some((key, probe.as_ref()?))
}

/// The probe asks in the wrong way or at the wrong port.
pub(super) fn misdirected(case: Case<'_>) -> Option<Cause> {
    let (pod, container, message) = (case.pod()?, case.container()?, &case.problem.message);
    let (key, probe) = at_fault(container, case.problem.reason, message)?;
    let at = |field: &str, hint: String| {
        Cause::in_pod(case.workload, &format!("{}/{key}/{field}", container.pointer()), hint)
    };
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
        return Some(at(&format!("{action}/port"), hint).certain_if(key != "livenessProbe"));
    };

    let observed = &case.snapshot.observed;
    if let Some(get) = &probe.http_get
        && (observed.other_scheme.contains(&(pod.uid().to_owned(), port))
            || message.contains("HTTP response to HTTPS client"))
    {
        let (used, spoken) = if get.scheme.text() == "HTTPS" { ("HTTPS", "HTTP") } else { ("HTTP", "HTTPS") };
        let hint = format!("{key} uses the scheme {used}, and port {port} speaks {spoken}");
        return Some(at("httpGet/scheme", hint).certain_if(true));
    }
    if observed.sockets.get(pod.uid()).is_some_and(|open| open.loopback.contains(&port)) {
        let hint =
            format!("it listens on 127.0.0.1:{port} alone, where {key} cannot reach it; listen on 0.0.0.0");
        return Some(Cause::in_pod(case.workload, &container.pointer(), hint).certain_if(true));
    }
    let open = super::routing::open_ports(case.snapshot, pod);
    let is_closed = observed.dials.get(&(pod.uid().to_owned(), port)) == Some(&Dial::Refused)
        || message.contains("refuse");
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
            case.snapshot.all::<Service>(pod.namespace()).filter(|each| service::selects(each, pod));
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

/// The probe is aimed well, and fails.
pub(super) fn failing(case: Case<'_>) -> Option<Cause> {
    let (container, message) = (case.container()?, &case.problem.message);
    let (key, probe) = at_fault(container, case.problem.reason, message)?;
    let at = |field: &str, hint: String| {
        Some(Cause::in_pod(case.workload, &format!("{}/{key}{field}", container.pointer()), hint))
    };
    let (delay, period, failures) = (
        probe.initial_delay_seconds.unwrap_or(0),
        probe.period_seconds.unwrap_or(10),
        probe.failure_threshold.unwrap_or(3),
    );
    let status =
        ["statuscode: ", "gets status "].iter().find_map(|before| message.split_once(before)?.1.get(..3));
    if let Some((get, status @ ("400" | "401" | "403" | "404" | "405"))) = probe.http_get.as_ref().zip(status)
    {
        return at(
            "/httpGet/path",
            format!(
                "{key} asks for {}, which answers {status}; give it a path that answers 200",
                get.path.text()
            ),
        );
    }
    if ["deadline exceeded", "Timeout", "timed out", "in time", "none within"]
        .iter()
        .any(|sign| message.contains(sign))
    {
        let limit = probe.timeout_seconds.unwrap_or(1);
        return at(
            "/timeoutSeconds",
            format!("{key} gets no answer within timeoutSeconds: {limit}; raise that, or answer sooner"),
        );
    }
    if case.problem.reason != Reason::CrashLoop {
        let hint =
            format!("{key} fails, so the container will be killed; correct the probe, or what it tests");
        return at("", hint).filter(|_| key == "livenessProbe");
    }
    let hint = format!(
        "{key} gives it about {} s to start (initialDelaySeconds: {delay}, periodSeconds: {period}, failureThreshold: \
         {failures}); if it needs longer, raise these{}",
        delay.saturating_add(period.saturating_mul(failures)),
        if key == "livenessProbe" { " or add a startupProbe" } else { "" }
    );
    at("/initialDelaySeconds", hint)
}
