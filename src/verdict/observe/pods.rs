//! Asking pods what the API does not say: which ports answer, and how a probe goes.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Result;
use k8s_openapi::api::core::v1::{Pod, Service};
use xianyun_cli_def::workloads::Reason;

use crate::application::{Application, Callee};
use crate::k8s::api::{self, Api};
use crate::k8s::observed::{Dial, Outcome, ProbeError};
use crate::k8s::snapshot::Snapshot;
use crate::k8s::typed::{OptionalText, Typed};
use crate::k8s::{pod, probe, reach, service};
use crate::rollout::Problem;

/// Finds out whether each ready pod of these Services answers on its target ports and, where one does
/// not or the port is not for TCP, what it listens on.
pub(super) async fn endpoints(api: &Api, snapshot: &mut Snapshot, services: &[Arc<Service>]) -> Result<()> {
    let mut ports = Vec::new();
    for service in services {
        for pod in service::pods(snapshot, service).into_iter().filter(|pod| pod::is_serving(pod)) {
            let targets = service::ports(service).iter().filter_map(|port| service::target_port(port, pod));
            ports.extend(targets.map(|port| (pod.clone(), port)));
        }
    }
    dial(api, snapshot, ports).await?;
    let mut doubtful = Vec::new();
    for service in services {
        for port in service::ports(service) {
            let is_doubtful =
                |pod: &&Arc<Pod>| match (service::target_port(port, pod), pod::protocol(&port.protocol)) {
                    (Some(target), "TCP") => snapshot.observed.refuses(pod, target),
                    (target, _) => target.is_some(),
                };
            doubtful.extend(service::pods(snapshot, service).into_iter().find(is_doubtful).cloned());
        }
    }
    listening(api, snapshot, doubtful).await
}

/// Finds out where the calls of these pods lead, apart from those that work.
pub(super) async fn callees(api: &Api, snapshot: &mut Snapshot, pods: &[Arc<Pod>]) -> Result<()> {
    let application = Application::observed(snapshot);
    let is_seen = snapshot.observed.traffic.is_some();
    let calls = || pods.iter().flat_map(|pod| application.calls_from(pod));
    let doubtful = calls().filter(|call| call.failures() > 0 || !is_seen);
    let services: Vec<Arc<Service>> = doubtful.filter_map(|call| call.service().cloned()).collect();
    let headless = services.iter().filter(|service| service::is_headless(service));
    let own = calls().filter(|call| matches!(call.to, Callee::Loopback)).map(|call| call.pod);
    let direct = headless.flat_map(|service| service::pods(snapshot, service)).chain(own).cloned().collect();
    let secure = calls()
        .filter(|call| call.has_succeeded() && call.address.as_ref().is_some_and(|it| it.scheme == "https"));
    let mut asks = Vec::new();
    for (pod, port) in secure.filter_map(|call| call.endpoint(snapshot)) {
        let pod = pod.clone();
        asks.push(async move { Ok(reach::speaks_plain_http(api, &pod, port).await.then_some((pod, port))) });
    }
    for (pod, port) in api::each(asks).await?.into_iter().flatten() {
        snapshot.observed.of_mut(pod.uid()).plain_http.insert(port);
    }
    listening(api, snapshot, direct).await?;
    endpoints(api, snapshot, &services).await
}

/// Tries the probe that a pod which is not ready is waiting for.
pub async fn try_failing_probe(api: &Api, problem: &Problem) -> Option<Outcome> {
    let (pod, container) =
        (problem.pod.as_ref().filter(|_| problem.reason == Reason::NotReady)?, problem.container()?);
    Some(probe::run(api, pod, container, problem.probe.as_ref()?.kind.of(container.spec)?).await)
}

/// Asks the pods of these problems what a probe, a port clash or a call turns on.
pub(super) async fn troubled(api: &Api, snapshot: &mut Snapshot, problems: &[&Problem]) -> Result<()> {
    let (mut pods, mut ports, mut flips) = (Vec::new(), Vec::new(), Vec::new());
    let has_run = |it: &&&Problem| {
        matches!(it.reason, Reason::CrashLoop | Reason::NotReady | Reason::JobFailed | Reason::Timeout)
    };
    for problem in problems.iter().filter(has_run) {
        let Some(pod) = &problem.pod else { continue };
        pods.push(pod.clone());
        let Some(container) = problem.container().filter(|each| each.running_since().is_some()) else {
            continue;
        };
        let Some(probe) = problem.probe.as_ref().and_then(|it| it.kind.of(container.spec)) else { continue };
        let Some(port) = container.probed_port(probe) else { continue };
        ports.push((pod.clone(), port));
        let mut flipped = probe.clone();
        // Any answer but a complaint about the request shows that the scheme is right.
        let tried = &snapshot.observed.of(pod).failing_probe;
        let is_right =
            matches!(tried, Some(Outcome::Failed(ProbeError::Status(401..) | ProbeError::Refused)));
        if let Some(get) = flipped.http_get.as_mut().filter(|_| !is_right) {
            get.scheme = Some(if get.scheme.text() == "HTTPS" { "HTTP" } else { "HTTPS" }.to_owned());
            flips.push(async move {
                Ok((probe::run(api, pod, container, &flipped).await == Outcome::Passed)
                    .then(|| (pod.uid(), port)))
            });
        }
    }
    for (uid, port) in api::each(flips).await?.into_iter().flatten() {
        snapshot.observed.of_mut(uid).other_scheme.insert(port);
    }
    dial(api, snapshot, ports).await?;
    listening(api, snapshot, pods.clone()).await?;
    callees(api, snapshot, &pods).await
}

async fn dial(api: &Api, snapshot: &mut Snapshot, ports: Vec<(Arc<Pod>, u16)>) -> Result<()> {
    let (mut seen, mut dials) = (BTreeSet::new(), Vec::new());
    for (pod, port) in &ports {
        if snapshot.observed.of(pod).dials.get(port) != Some(&Dial::Open) && seen.insert((pod.uid(), port)) {
            dials.push(async move { Ok((pod.uid(), *port, reach::dial(api, pod, *port).await)) });
        }
    }
    for (uid, port, dial) in api::each(dials).await? {
        snapshot.observed.of_mut(uid).dials.insert(port, dial);
    }
    Ok(())
}

/// Reads each pod's sockets or, where that cannot be done, tries the ports that it declares.
async fn listening(api: &Api, snapshot: &mut Snapshot, mut pods: Vec<Arc<Pod>>) -> Result<()> {
    let mut seen = BTreeSet::new();
    pods.retain(|pod| {
        pod::containers(pod).any(|each| each.running_since().is_some())
            && snapshot.observed.of(pod).sockets.is_none()
            && seen.insert(pod.uid().to_owned())
    });
    let mut reads = Vec::new();
    for pod in &pods {
        reads.push(async move { Ok(probe::sockets(api, pod).await) });
    }
    let mut declared = Vec::new();
    for (pod, sockets) in pods.iter().zip(api::each(reads).await?) {
        let ports = pod::declared_ports(pod).filter(|_| sockets.is_none());
        declared.extend(ports.filter_map(|it| Some((pod.clone(), it.container_port.try_into().ok()?))));
        snapshot.observed.of_mut(pod.uid()).sockets = sockets;
    }
    dial(api, snapshot, declared).await
}
