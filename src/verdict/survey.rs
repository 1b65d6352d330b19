//! Gathering what the causes read, beyond what is watched.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Result;
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment, ReplicaSet, StatefulSet};
use k8s_openapi::api::batch::v1::{CronJob, Job};
use k8s_openapi::api::core::v1::{
    ConfigMap, Event, Node, PersistentVolume, PersistentVolumeClaim, Pod, ReplicationController, Secret,
    Service, ServiceAccount,
};
use k8s_openapi::api::networking::v1::Ingress;
use k8s_openapi::api::storage::v1::StorageClass;
use xianyun_cli_def::workloads::Reason;

use super::causes::{addresses, probes, routing};
use crate::k8s::api::{self, Api};
use crate::k8s::probe::{self, Outcome};
use crate::k8s::snapshot::{Snapshot, Source};
use crate::k8s::typed::{OptionalText, Typed};
use crate::k8s::{pod, reach, service};
use crate::rollout::Problem;

/// Everything in these namespaces that a cause can lie in.
pub async fn everything(api: &Api, snapshot: &mut Snapshot, namespaces: &BTreeSet<String>) -> Result<()> {
    let mut sources =
        vec![Source::of::<Node>(""), Source::of::<PersistentVolume>(""), Source::of::<StorageClass>("")];
    for namespace in namespaces {
        sources.extend([
            Source::of::<Pod>(namespace),
            Source::of::<Deployment>(namespace),
            Source::of::<ReplicaSet>(namespace),
            Source::of::<ReplicationController>(namespace),
            Source::of::<StatefulSet>(namespace),
            Source::of::<DaemonSet>(namespace),
            Source::of::<Job>(namespace),
            Source::of::<CronJob>(namespace),
            Source::of::<Service>(namespace),
            Source::of::<Ingress>(namespace),
            Source::of::<ConfigMap>(namespace),
            Source { fields: "type!=helm.sh/release.v1", ..Source::of::<Secret>(namespace) },
            Source::of::<ServiceAccount>(namespace),
            Source::of::<PersistentVolumeClaim>(namespace),
            Source { fields: "involvedObject.kind=PersistentVolumeClaim", ..Source::of::<Event>(namespace) },
        ]);
    }
    snapshot.load(api, &sources).await
}

/// Finds out whether each ready pod of these Services answers on its target ports.
pub async fn endpoints(api: &Api, snapshot: &mut Snapshot, services: &[Arc<Service>]) -> Result<()> {
    let mut ports = Vec::new();
    for service in services {
        for pod in service::pods(snapshot, service).into_iter().filter(|pod| pod::is_serving(pod)) {
            let targets = service::ports(service).iter().filter_map(|port| service::target_port(port, pod));
            ports.extend(targets.map(|port| (pod.clone(), port)));
        }
    }
    dial(api, snapshot, ports).await
}

/// Finds out what the pods listen on, where a Service finds a port closed or is not for TCP.
pub async fn closed_endpoints(api: &Api, snapshot: &mut Snapshot, services: &[Arc<Service>]) -> Result<()> {
    let mut pods = Vec::new();
    for service in services {
        for port in service::ports(service) {
            let is_doubtful =
                |pod: &&Arc<Pod>| match (service::target_port(port, pod), pod::protocol(&port.protocol)) {
                    (Some(env), "TCP") => routing::refuses(snapshot, pod, env),
                    (env, _) => env.is_some(),
                };
            pods.extend(service::pods(snapshot, service).into_iter().find(is_doubtful).cloned());
        }
    }
    listening(api, snapshot, pods).await
}

/// Finds out what the Services that these pods call lead to.
pub async fn callees(api: &Api, snapshot: &mut Snapshot, pods: &[Arc<Pod>]) -> Result<()> {
    let (mut services, mut direct) = (Vec::new(), Vec::new());
    for address in pods.iter().flat_map(|pod| addresses::of(snapshot, pod)) {
        let Some(called) = address.find(snapshot) else { continue };
        if let Some(port) =
            address.port.filter(|_| called.spec.as_ref().is_some_and(|it| it.cluster_ip.text() == "None"))
        {
            let serving = service::pods(snapshot, called).into_iter().filter(|pod| pod::is_serving(pod));
            direct.extend(serving.map(|pod| (pod.clone(), port)));
        }
        services.push(called.clone());
    }
    dial(api, snapshot, direct).await?;
    endpoints(api, snapshot, &services).await?;
    closed_endpoints(api, snapshot, &services).await
}

/// Whether the probe that a pod is waiting for would pass now, so that there is nothing to explain.
pub async fn is_about_to_be_ready(api: &Api, problem: &Problem) -> bool {
    let Some(pod) = problem.pod.as_ref().filter(|_| problem.reason == Reason::NotReady) else { return false };
    let container = pod::containers(pod).find(|each| Some(each.name()) == problem.container.as_deref());
    let probe = container.and_then(|container| {
        Some((container, probes::at_fault(container, problem.reason, &problem.message)?.1))
    });
    match probe {
        Some((container, probe)) => probe::run(api, pod, container, probe).await == Outcome::Passed,
        None => false,
    }
}

/// Asks the pods of these problems what a probe or a port clash turns on.
pub async fn troubled_pods(api: &Api, snapshot: &mut Snapshot, problems: &[&Problem]) -> Result<()> {
    let (mut pods, mut ports, mut flips) = (Vec::new(), Vec::new(), Vec::new());
    for problem in problems
        .iter()
        .filter(|it| matches!(it.reason, Reason::CrashLoop | Reason::NotReady | Reason::JobFailed))
    {
        let Some(pod) = &problem.pod else { continue };
        pods.push(pod.clone());
        let container = pod::containers(pod).find(|each| Some(each.name()) == problem.container.as_deref());
        let Some(container) = container.filter(|each| each.running_since().is_some()) else { continue };
        let Some((_, probe)) = probes::at_fault(container, problem.reason, &problem.message) else {
            continue;
        };
        let Some(port) = container.probed_port(probe) else { continue };
        ports.push((pod.clone(), port));
        let mut flipped = probe.clone();
        if let Some(get) = &mut flipped.http_get {
            get.scheme = Some(if get.scheme.text() == "HTTPS" { "HTTP" } else { "HTTPS" }.to_owned());
            // An answer with a status shows that the scheme is right.
            if !problem.message.contains("status") || problem.message.contains("400") {
                flips.push(async move {
                    let passes = probe::run(api, pod, container, &flipped).await == Outcome::Passed;
                    Ok(passes.then(|| (pod.uid().to_owned(), port)))
                });
            }
        }
    }
    snapshot.observed.other_scheme.extend(api::each(flips).await?.into_iter().flatten());
    dial(api, snapshot, ports).await?;
    listening(api, snapshot, pods.clone()).await?;
    callees(api, snapshot, &pods).await
}

async fn dial(api: &Api, snapshot: &mut Snapshot, ports: Vec<(Arc<Pod>, u16)>) -> Result<()> {
    let (mut seen, mut dials) = (BTreeSet::new(), Vec::new());
    for (pod, port) in &ports {
        let key = (pod.uid().to_owned(), *port);
        if snapshot.observed.dials.get(&key) != Some(&reach::Dial::Open) && seen.insert(key.clone()) {
            dials.push(async move { Ok((key, reach::dial(api, pod, *port).await)) });
        }
    }
    snapshot.observed.dials.extend(api::each(dials).await?);
    Ok(())
}

/// Reads each pod's sockets or, where that cannot be done, tries the ports that it declares.
async fn listening(api: &Api, snapshot: &mut Snapshot, mut pods: Vec<Arc<Pod>>) -> Result<()> {
    let mut seen = BTreeSet::new();
    pods.retain(|pod| {
        pod::containers(pod).any(|each| each.running_since().is_some()) && seen.insert(pod.uid().to_owned())
    });
    let mut reads = Vec::new();
    for pod in &pods {
        reads.push(async move { Ok(probe::sockets(api, pod).await) });
    }
    let mut declared = Vec::new();
    for (pod, sockets) in pods.iter().zip(api::each(reads).await?) {
        match sockets {
            Some(sockets) => drop(snapshot.observed.sockets.insert(pod.uid().to_owned(), sockets)),
            None => declared.extend(
                pod::declared_ports(pod)
                    .filter_map(|it| Some((pod.clone(), it.container_port.try_into().ok()?))),
            ),
        }
    }
    dial(api, snapshot, declared).await
}
