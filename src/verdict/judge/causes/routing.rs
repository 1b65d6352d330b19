//! A Service that does not lead to pods that answer.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::batch::v1::CronJob;
use k8s_openapi::api::core::v1::{Container, Pod, Service, ServicePort};
use xianyun_cli_def::image_name::ImageName;

use crate::k8s::json;
use crate::k8s::kinds::WorkloadKind;
use crate::k8s::object::Id;
use crate::k8s::pod::{self, Role, protocol};
use crate::k8s::service;
use crate::k8s::snapshot::Snapshot;
use crate::k8s::typed::{Labels, OptionalLabels, OptionalList, OptionalText, Typed, has_all, spell};
use crate::rollout::{Rules, Workload};
use crate::session::output::some_of;
use crate::verdict::judge::Cause;
use crate::verdict::judge::names::nearest;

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
pub struct DeadEnd {
    pub extent: Extent,
    pub message: String,
    pub pod: Option<Arc<Pod>>,
    pub cause: Cause,
}

impl DeadEnd {
    /// Whether it matters to a caller of this port, or of any.
    pub fn affects(&self, port: Option<u16>) -> bool {
        match self.extent {
            Extent::NoPods | Extent::Parked => true,
            Extent::DeadPort(dead) | Extent::Strays(dead) => port.is_none_or(|port| i32::from(port) == dead),
        }
    }
}

pub fn dead_ends(snapshot: &Snapshot, service: &Service, rules: Rules) -> Vec<DeadEnd> {
    let Some(selector) = service::selector(service).filter(|_| snapshot.knows::<Pod>(service.namespace()))
    else {
        return Vec::new();
    };
    let pods = service::pods(snapshot, service);
    if pods.is_empty() {
        return Vec::from_iter(no_pods(snapshot, service, selector));
    }
    let ports = service::ports(service).iter().enumerate();
    ports.filter_map(|(index, port)| dead_port(snapshot, service, index, port, &pods, rules)).collect()
}

/// An object that makes pods.
pub struct Maker<'a> {
    pub id: Id,
    /// Those of its pods.
    pub labels: &'a Labels,
    pub replicas: i32,
}

pub fn makers(snapshot: &Snapshot) -> Vec<Maker<'_>> {
    let ids = WorkloadKind::ALL
        .into_iter()
        .flat_map(|kind| snapshot.uncontrolled(kind.name()))
        .map(|it| Id::of(&it));
    let maker = |id: Id| {
        let (template, replicas) = match id.workload_kind()? {
            WorkloadKind::Pod => (&snapshot.get::<Pod>(&id.namespace, &id.name)?.metadata, 1),
            WorkloadKind::CronJob => {
                let job = &snapshot.get::<CronJob>(&id.namespace, &id.name)?.spec.as_ref()?.job_template;
                (job.spec.as_ref()?.template.metadata.as_ref()?, 1)
            }
            _ => {
                let workload = Workload::find(snapshot, &id)?;
                (workload.template?.metadata.as_ref()?, workload.wanted)
            }
        };
        Some(Maker { id, labels: template.labels.map_or_empty(), replicas })
    };
    ids.filter_map(maker).collect()
}

/// The selector leads past a running workload that no Service selects: one of the Service's own name, or
/// the new version of what it does select.
pub fn passed_over(snapshot: &Snapshot, service: &Service) -> Option<Cause> {
    let (selector, makers) = (service::selector(service)?, makers(snapshot));
    let here = || {
        makers
            .iter()
            .filter(|it| it.id.namespace == service.namespace() && it.id.is_workload() && !it.id.runs_once())
    };
    let old = here().find(|maker| has_all(maker.labels, selector))?;
    let selected_by = |maker: &Maker<'_>| {
        let all = snapshot.all::<Service>(service.namespace());
        all.filter(|it| service::selector(it).is_some_and(|wanted| has_all(maker.labels, wanted))).count()
    };
    let is_served = |maker: &Maker<'_>| selected_by(maker) > 0;
    let namesake = here().find(|it| it.id.name == service.name() && it.replicas > 0 && !is_served(it));
    if let Some(namesake) = namesake.filter(|_| selected_by(old) > 1) {
        let hint = format!(
            "selector {} matches {}, and no Service selects {}",
            spell(selector),
            old.id.short(),
            namesake.id.short()
        );
        return Some(Cause::new(service.id(), "/spec/selector", hint));
    }
    let outline = |maker: &Maker<'_>| {
        let template = Workload::find(snapshot, &maker.id).and_then(|it| it.template?.spec.as_ref());
        let containers = template.into_iter().flat_map(|spec| &spec.containers);
        let ports = |it: &Container| Vec::from_iter(it.ports.list().iter().map(|port| port.container_port));
        Vec::from_iter(containers.map(|it| (ImageName::split(it.image.text()).name.to_owned(), ports(it))))
    };
    here().filter(|new| new.replicas > 0 && !is_served(new) && outline(new) == outline(old)).find_map(|new| {
        let differing =
            Vec::from_iter(selector.iter().filter(|(key, value)| new.labels.get(*key) != Some(value)));
        let [(key, value)] = differing[..] else { return None };
        // A worker that shares the server's image differs in one label too, but has no port.
        let has_ports = outline(new).iter().any(|(_, ports)| !ports.is_empty());
        let has_like_name = selector.len() > 1 || nearest(&old.id.name, [&*new.id.name]).is_some();
        let its_own = new.labels.get(key).filter(|_| has_like_name && (has_ports || old.replicas == 0))?;
        let hint = format!(
            "selector {key}={value} matches {}{}, and {} has {key}={}",
            old.id.short(),
            if old.replicas == 0 { ", which has replicas: 0" } else { "" },
            new.id.short(),
            its_own
        );
        Some(Cause::new(service.id(), format!("/spec/selector/{}", json::pointer_step(key)), hint))
    })
}

fn no_pods(snapshot: &Snapshot, service: &Service, selector: &Labels) -> Option<DeadEnd> {
    let (makers, name, namespace) = (makers(snapshot), service.name(), service.namespace());
    let (here, elsewhere): (Vec<_>, Vec<_>) =
        makers.iter().partition(|maker| maker.id.namespace == namespace);
    let matching = here.iter().filter(|maker| has_all(maker.labels, selector));
    if let Some(Maker { id, replicas, .. }) = matching.max_by_key(|maker| maker.replicas) {
        let hint =
            format!("{} has replicas: 0, so Service {name} has no pod to send requests to", id.short());
        let cause =
            passed_over(snapshot, service).unwrap_or_else(|| Cause::new(id.clone(), "/spec/replicas", hint));
        let message = format!("Service {name} has no endpoints");
        let dead_end = DeadEnd { extent: Extent::Parked, message, pod: None, cause: cause.certain_if(true) };
        return (*replicas == 0 && id.kind != "DaemonSet").then_some(dead_end);
    }
    // Labels that share the selector's keys, and else all of them.
    let compared = |labels: &Labels| {
        let shared: Labels =
            labels.clone().into_iter().filter(|(key, _)| selector.contains_key(key)).collect();
        if labels.is_empty() {
            "no labels".to_owned()
        } else {
            spell(if shared.len() == selector.len() { &shared } else { labels })
        }
    };
    let distance = |maker: &&&Maker<'_>| {
        strsim::levenshtein(&compared(maker.labels), &spell(selector))
            + strsim::levenshtein(&maker.id.name, name)
    };
    let nearest = match (
        elsewhere.iter().find(|maker| has_all(maker.labels, selector)),
        here.iter().min_by_key(distance),
    ) {
        (Some(Maker { id, .. }), _) if here.is_empty() || id.name == name => {
            format!("; it matches {id}, in another namespace")
        }
        (_, Some(Maker { id, labels, .. })) => format!("; {} has {}", id.short(), compared(labels)),
        _ => format!("; the namespace {namespace} has no workload"),
    };
    let hint = format!("selector {} matches no pod{nearest}", spell(selector));
    let cause = Cause::new(service.id(), "/spec/selector", hint).certain_if(true);
    Some(DeadEnd {
        extent: Extent::NoPods,
        message: format!("Service {name} has no endpoints"),
        pod: None,
        cause,
    })
}

fn dead_port(
    snapshot: &Snapshot,
    service: &Service,
    index: usize,
    port: &ServicePort,
    pods: &[&Arc<Pod>],
    rules: Rules,
) -> Option<DeadEnd> {
    let at = |key: &str, hint: String| Cause::new(service.id(), format!("/spec/ports/{index}/{key}"), hint);
    let place = format!("port {} of Service {}", port.port, service.name());
    let dead = |pod: &Arc<Pod>, message: String, cause| {
        Some(DeadEnd { extent: Extent::DeadPort(port.port), message, pod: Some(pod.clone()), cause })
    };
    let endpoints: Vec<(&Arc<Pod>, u16)> =
        pods.iter().filter_map(|pod| Some((*pod, service::target_port(port, pod)?))).collect();
    let (wanted, carried) =
        (port.target_port.as_ref().map(service::spell_port).unwrap_or_default(), protocol(&port.protocol));
    let Some(&(first, target)) = endpoints.first() else {
        let workload = snapshot.workload_of(pods[0]).short();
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
            snapshot.workload_of(first).short()
        );
        let cause = at("protocol", hint).certain_if(true);
        return dead(first, format!("nothing answers on {place}"), cause)
            .filter(|_| is_only_tcp(snapshot, service, port, first, target));
    }

    let (closed, open): (Vec<_>, Vec<_>) =
        endpoints.iter().partition(|(pod, target)| snapshot.observed.refuses(pod, *target));
    let &(pod, target) = closed.first()?;
    let (workload, age) = (snapshot.workload_of(pod), rules.age(pod::since(pod, "Ready", "True")));
    let declares = |pod: &Pod, number: u16| {
        pod::declared_ports(pod).any(|each| each.container_port == i32::from(number))
    };
    let message =
        format!("{place} leads to port {target} of the pod {}, which refuses connections", pod.name());
    if snapshot.observed.listens_on_loopback_alone(pod, target) {
        let hint = format!(
            "{} listens on 127.0.0.1:{target} alone, which no Service can reach; listen on 0.0.0.0",
            workload.short()
        );
        return dead(pod, message, Cause::in_pod(&workload, "/containers/0", hint).certain_if(true));
    }
    let mut answering = open.iter().filter(|(other, _): &&(&Arc<Pod>, u16)| pod::is_serving(other));
    if let Some((other, _)) = answering.next() {
        let server = snapshot.workload_of(other);
        let hint = format!(
            "selector {} matches {} as well as {}, so {} of {} endpoints refuse requests; select a label that only the server has",
            service::selector(service).map(spell).unwrap_or_default(),
            workload.short(),
            server.short(),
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
        return Some(DeadEnd { extent: Extent::Strays(port.port), message, pod: Some(pod.clone()), cause });
    }
    let listening = snapshot.observed.open_ports(pod);
    if listening.is_empty() {
        let declared: Vec<i32> = pod::declared_ports(pod).map(|each| each.container_port).collect();
        let cause = match declared.is_empty() || declares(pod, target) {
            true => Cause::in_pod(
                &workload,
                "/containers/0",
                format!("{} does not listen on port {target}", workload.short()),
            ),
            false => at(
                "targetPort",
                format!("targetPort is {wanted}, and {} declares {}", workload.short(), some_of(&declared)),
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
    let hint = format!("targetPort is {wanted}, and {} listens on {}", workload.short(), some_of(&listening));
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
    let has_other = match &snapshot.observed.of(pod).sockets {
        Some(sockets) => sockets.udp.contains(&target),
        None => !declared_as("TCP"),
    };
    !has_twin
        && !has_other
        && !declared_as(protocol(&port.protocol))
        && snapshot.observed.open_ports(pod).contains(&target)
}
