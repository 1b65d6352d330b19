//! A Service that does not lead to pods that answer.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::apps::v1::{DaemonSet, Deployment, ReplicaSet, StatefulSet};
use k8s_openapi::api::batch::v1::{CronJob, Job};
use k8s_openapi::api::core::v1::{Pod, PodTemplateSpec, ReplicationController, Service, ServicePort};

use super::{Cause, short};
use crate::k8s::object::Id;
use crate::k8s::pod::{self, Role, protocol};
use crate::k8s::reach::Dial;
use crate::k8s::service;
use crate::k8s::snapshot::{Snapshot, Stored};
use crate::k8s::typed::{Labels, OptionalLabels, Typed, has_all, spell};
use crate::rollout::{Rules, Workload};
use crate::session::output::some_of;

/// How long a pod that already serves gets to open another port: one that its spec says nothing of,
/// and one that it declares.
const UNDECLARED_OPENING: Duration = Duration::from_secs(3);
const DECLARED_OPENING: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extent {
    /// The selector matches nothing.
    NoPods,
    /// It matches a workload that has no replicas.
    Parked,
    /// No pod answers on this port of the Service.
    DeadPort(i32),
    /// Some pods do, and others do not.
    Strays(i32),
}

#[derive(Debug)]
pub struct Fault {
    pub extent: Extent,
    pub message: String,
    pub pod: Option<Arc<Pod>>,
    pub cause: Cause,
}

impl Fault {
    /// Whether it matters to a caller of this port, or of any.
    pub fn affects(&self, port: Option<u16>) -> bool {
        match self.extent {
            Extent::NoPods | Extent::Parked => true,
            Extent::DeadPort(dead) | Extent::Strays(dead) => port.is_none_or(|port| i32::from(port) == dead),
        }
    }
}

pub fn faults(snapshot: &Snapshot, service: &Service, rules: Rules) -> Vec<Fault> {
    let Some(selector) = service::selector(service).filter(|_| snapshot.knows::<Pod>(service.namespace()))
    else {
        return Vec::new();
    };
    let pods = service::pods(snapshot, service);
    if pods.is_empty() {
        return Vec::from_iter(no_pods(snapshot, service, selector));
    }
    let ports = service::ports(service).iter().enumerate();
    ports.filter_map(|(index, port)| port_fault(snapshot, service, index, port, &pods, rules)).collect()
}

pub fn refuses(snapshot: &Snapshot, pod: &Pod, port: u16) -> bool {
    snapshot.observed.dials.get(&(pod.uid().to_owned(), port)) == Some(&Dial::Refused)
}

/// The TCP ports on which a pod is known to take connections.
pub fn open_ports(snapshot: &Snapshot, pod: &Pod) -> Vec<u16> {
    let dials =
        snapshot.observed.dials.iter().filter(|((uid, _), dial)| uid == pod.uid() && **dial == Dial::Open);
    let mut ports: Vec<u16> = dials.map(|((_, port), _)| *port).collect();
    ports.extend(snapshot.observed.sockets.get(pod.uid()).into_iter().flat_map(|sockets| &sockets.tcp));
    ports.sort_unstable();
    ports.dedup();
    ports
}

/// Each object that makes pods, with their labels and number.
fn makers(snapshot: &Snapshot) -> Vec<(Id, &Labels, i32)> {
    fn ids<K: Stored>(snapshot: &Snapshot) -> impl Iterator<Item = Id> {
        snapshot.everywhere::<K>().filter(|each| each.controller().is_none()).map(|each| each.id())
    }
    fn labels(template: &PodTemplateSpec) -> Option<&Labels> {
        Some(template.metadata.as_ref()?.labels.map_or_empty())
    }
    let sets =
        ids::<Deployment>(snapshot).chain(ids::<StatefulSet>(snapshot)).chain(ids::<DaemonSet>(snapshot));
    let others =
        ids::<ReplicaSet>(snapshot).chain(ids::<ReplicationController>(snapshot)).chain(ids::<Job>(snapshot));
    let workloads = sets.chain(others).filter_map(|id| {
        let workload = Workload::find(snapshot, &id)?;
        Some((id, labels(workload.template?)?, workload.wanted))
    });
    let cron_jobs = snapshot.everywhere::<CronJob>().filter_map(|each| {
        Some((each.id(), labels(&each.spec.as_ref()?.job_template.spec.as_ref()?.template)?, 1))
    });
    let bare = snapshot
        .everywhere::<Pod>()
        .filter(|pod| pod.controller().is_none())
        .map(|pod| (pod.id(), pod.labels(), 1));
    workloads.chain(cron_jobs).chain(bare).collect()
}

fn no_pods(snapshot: &Snapshot, service: &Service, selector: &Labels) -> Option<Fault> {
    let (makers, name, namespace) = (makers(snapshot), service.name(), service.namespace());
    let (here, elsewhere): (Vec<_>, Vec<_>) = makers.iter().partition(|(id, ..)| id.namespace == namespace);
    let matching = here.iter().filter(|(_, labels, _)| has_all(labels, selector));
    if let Some((id, _, replicas)) = matching.max_by_key(|(.., replicas)| *replicas) {
        let hint = format!("{} has replicas: 0, so Service {name} has no pod to send requests to", short(id));
        let cause = Cause::new(id.clone(), "/spec/replicas", hint).certain_if(true);
        let message = format!("Service {name} has no endpoints");
        return (*replicas == 0 && id.kind != "DaemonSet").then_some(Fault {
            extent: Extent::Parked,
            message,
            pod: None,
            cause,
        });
    }
    // Labels that share the selector's keys, and else all of them.
    let compared = |labels: &Labels| {
        let shared: Labels =
            labels.clone().into_iter().filter(|(key, _)| selector.contains_key(key)).collect();
        spell(if shared.len() == selector.len() { &shared } else { labels })
    };
    let distance = |(id, labels, _): &&&(Id, &Labels, i32)| {
        strsim::levenshtein(&compared(labels), &spell(selector)) + strsim::levenshtein(&id.name, name)
    };
    let nearest = match (
        elsewhere.iter().find(|(_, labels, _)| has_all(labels, selector)),
        here.iter().min_by_key(distance),
    ) {
        (Some((id, ..)), _) if here.is_empty() || id.name == name => {
            format!("; it matches {id}, in another namespace")
        }
        (_, Some((id, labels, _))) => format!("; {} has {}", short(id), compared(labels)),
        _ => format!("; the namespace {namespace} has no workload"),
    };
    let hint = format!("selector {} matches no pod{nearest}", spell(selector));
    let cause = Cause::new(service.id(), "/spec/selector", hint).certain_if(true);
    Some(Fault {
        extent: Extent::NoPods,
        message: format!("Service {name} has no endpoints"),
        pod: None,
        cause,
    })
}

fn port_fault(
    snapshot: &Snapshot,
    service: &Service,
    index: usize,
    port: &ServicePort,
    pods: &[&Arc<Pod>],
    rules: Rules,
) -> Option<Fault> {
    let at = |key: &str, hint: String| Cause::new(service.id(), format!("/spec/ports/{index}/{key}"), hint);
    let place = format!("port {} of Service {}", port.port, service.name());
    let dead = |pod: &Arc<Pod>, message: String, cause| {
        Some(Fault { extent: Extent::DeadPort(port.port), message, pod: Some(pod.clone()), cause })
    };
    let endpoints: Vec<(&Arc<Pod>, u16)> =
        pods.iter().filter_map(|pod| Some((*pod, service::target_port(port, pod)?))).collect();
    let (wanted, carried) =
        (port.target_port.as_ref().map(service::spell_port).unwrap_or_default(), protocol(&port.protocol));
    let Some(&(first, target)) = endpoints.first() else {
        let workload = short(&snapshot.workload_of(pods[0]));
        let cause = match pod::declared_ports(pods[0]).find(|each| each.name.as_ref() == Some(&wanted)) {
            Some(it) => at(
                "protocol",
                format!("the port is {carried}, and {workload} has {wanted} as {}", protocol(&it.protocol)),
            ),
            None => {
                let names: Vec<&str> =
                    pod::declared_ports(pods[0]).filter_map(|each| each.name.as_deref()).collect();
                at(
                    "targetPort",
                    format!("targetPort {wanted} is no port's name; {workload} names [{}]", names.join(", ")),
                )
            }
        };
        return dead(pods[0], format!("{place} has no endpoints"), cause.certain_if(true));
    };
    if carried != "TCP" {
        let hint = format!(
            "the port's protocol is {carried}, and {} serves {target} over TCP",
            short(&snapshot.workload_of(first))
        );
        let cause = at("protocol", hint).certain_if(true);
        return dead(first, format!("nothing answers on {place}"), cause)
            .filter(|_| is_only_tcp(snapshot, service, port, first, target));
    }

    let (closed, open): (Vec<_>, Vec<_>) =
        endpoints.iter().partition(|(pod, target)| refuses(snapshot, pod, *target));
    let &(pod, target) = closed.first()?;
    let (workload, age) = (snapshot.workload_of(pod), rules.age(pod::since(pod, "Ready", "True")));
    let declares = |pod: &Pod, number: u16| {
        pod::declared_ports(pod).any(|each| each.container_port == i32::from(number))
    };
    let message =
        format!("{place} leads to port {target} of the pod {}, which refuses connections", pod.name());
    if snapshot.observed.sockets.get(pod.uid()).is_some_and(|sockets| sockets.loopback.contains(&target)) {
        let hint = format!(
            "{} listens on 127.0.0.1:{target} alone, which no Service can reach; listen on 0.0.0.0",
            short(&workload)
        );
        return dead(pod, message, Cause::in_pod(&workload, "/containers/0", hint).certain_if(true));
    }
    let mut answering = open.iter().filter(|(other, _): &&(&Arc<Pod>, u16)| pod::is_serving(other));
    if let Some((other, _)) = answering.next() {
        let server = snapshot.workload_of(other);
        let hint = format!(
            "selector {} matches {} as well as {}, so {} of {} endpoints refuse requests; select a label that only the server has",
            service::selector(service).map(spell).unwrap_or_default(),
            short(&workload),
            short(&server),
            closed.len(),
            endpoints.len()
        );
        let opening = if declares(other, target) { UNDECLARED_OPENING } else { DECLARED_OPENING };
        let cause = match server == workload {
            true => Cause::in_pod(
                &workload,
                "/containers/0",
                "it is ready before it listens; give it a readinessProbe",
            ),
            false => Cause::new(service.id(), "/spec/selector", hint)
                .certain_if(!declares(pod, target) && age >= opening),
        };
        return Some(Fault { extent: Extent::Strays(port.port), message, pod: Some(pod.clone()), cause });
    }
    let listening = open_ports(snapshot, pod);
    if listening.is_empty() {
        let declared: Vec<i32> = pod::declared_ports(pod).map(|each| each.container_port).collect();
        let cause = match declared.is_empty() || declares(pod, target) {
            true => Cause::in_pod(
                &workload,
                "/containers/0",
                format!("{} does not listen on port {target}", short(&workload)),
            ),
            false => at(
                "targetPort",
                format!("targetPort is {wanted}, and {} declares {}", short(&workload), some_of(&declared)),
            ),
        };
        return dead(pod, message, cause);
    }
    // A container without a probe may still be starting, beside another that listens.
    let lasting = || pod::containers(pod).filter(|each| each.role != Role::Init);
    let has_started = lasting().count() == 1 || lasting().all(|each| each.spec.readiness_probe.is_some());
    let is_spare = |number: &u16| {
        service::ports(service).iter().all(|each| service::target_port(each, pod) != Some(*number))
    };
    let is_a_slip = !declares(pod, target)
        && listening.iter().any(|it| is_spare(it) && (declares(pod, *it) || pod::is_proven_open(pod, *it)));
    let opening = match (has_started, is_a_slip) {
        (true, true) => UNDECLARED_OPENING,
        (true, false) | (false, true) => DECLARED_OPENING,
        (false, false) => Duration::MAX,
    };
    let hint = format!("targetPort is {wanted}, and {} listens on {}", short(&workload), some_of(&listening));
    dead(pod, message, at("targetPort", hint).certain_if(age >= opening))
}

/// Whether a port of another protocol leads to a server that speaks TCP alone.
fn is_only_tcp(snapshot: &Snapshot, service: &Service, port: &ServicePort, pod: &Pod, target: u16) -> bool {
    let has_twin = service::ports(service)
        .iter()
        .any(|each| protocol(&each.protocol) == "TCP" && service::target_port(each, pod) == Some(target));
    let declared_as = |wanted: &str| {
        pod::declared_ports(pod)
            .any(|it| it.container_port == i32::from(target) && protocol(&it.protocol) == wanted)
    };
    let has_other = match snapshot.observed.sockets.get(pod.uid()) {
        Some(sockets) => sockets.udp.contains(&target),
        None => !declared_as("TCP"),
    };
    !has_twin
        && !has_other
        && !declared_as(protocol(&port.protocol))
        && open_ports(snapshot, pod).contains(&target)
}
