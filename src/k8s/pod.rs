//! Pods and their containers.

use std::sync::LazyLock;

use k8s_openapi::api::core::v1::{
    Container, ContainerPort, ContainerStateTerminated, ContainerStateWaiting, ContainerStatus, Pod,
    PodCondition, PodSpec, Probe,
};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use k8s_openapi::jiff::Timestamp;

use super::typed::{OptionalList, OptionalText, Typed};

/// A readiness gate that nothing opens.
pub const NEVER_READY: &str = "xianyun/never-ready";

pub fn spec(pod: &Pod) -> &PodSpec {
    static EMPTY: LazyLock<PodSpec> = LazyLock::new(PodSpec::default);
    pod.spec.as_ref().unwrap_or(&EMPTY)
}

pub fn phase(pod: &Pod) -> &str {
    pod.status.as_ref().map_or("", |status| status.phase.text())
}

/// Whether it is a `run` check's, which has a workload's labels and serves nothing.
pub fn is_never_ready(pod: &Pod) -> bool {
    spec(pod).readiness_gates.iter().flatten().any(|gate| gate.condition_type == NEVER_READY)
}

pub fn has_ended(pod: &Pod) -> bool {
    matches!(phase(pod), "Succeeded" | "Failed")
}

pub fn condition<'a>(pod: &'a Pod, kind: &str, status: &str) -> Option<&'a PodCondition> {
    pod.status.as_ref()?.conditions.list().iter().find(|each| each.type_ == kind && each.status == status)
}

/// When a condition took this status.
pub fn since(pod: &Pod, kind: &str, status: &str) -> Option<Timestamp> {
    Some(condition(pod, kind, status)?.last_transition_time.as_ref()?.0)
}

/// Whether a Service that selects it sends it requests.
pub fn is_serving(pod: &Pod) -> bool {
    !pod.is_terminating() && condition(pod, "Ready", "True").is_some()
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Init,
    /// An init container that runs beside the others, and is stopped once they have ended.
    Sidecar,
    Main,
}

/// A container's spec beside its status.
#[derive(Clone, Copy)]
pub struct PodContainer<'a> {
    pub spec: &'a Container,
    pub status: &'a ContainerStatus,
    pub role: Role,
    index: usize,
}

/// The init containers, and then the others.
pub fn containers(pod: &Pod) -> impl Iterator<Item = PodContainer<'_>> {
    static UNKNOWN: LazyLock<ContainerStatus> = LazyLock::new(ContainerStatus::default);
    let init = spec(pod).init_containers.list().iter().enumerate().map(|(index, spec)| {
        (index, spec, if spec.restart_policy.text() == "Always" { Role::Sidecar } else { Role::Init })
    });
    let main = spec(pod).containers.iter().enumerate().map(|(index, spec)| (index, spec, Role::Main));
    init.chain(main).map(move |(index, spec, role)| {
        let mut statuses = (pod.status.iter())
            .flat_map(|all| all.init_container_statuses.list().iter().chain(all.container_statuses.list()));
        let status = statuses.find(|status| status.name == spec.name).unwrap_or(&UNKNOWN);
        PodContainer { spec, status, role, index }
    })
}

impl<'a> PodContainer<'a> {
    pub fn name(&self) -> &'a str {
        &self.spec.name
    }

    /// Its place below the pod's spec, as a JSON pointer.
    pub fn pointer(&self) -> String {
        format!("/{}/{}", if self.role == Role::Main { "containers" } else { "initContainers" }, self.index)
    }

    pub fn running_since(&self) -> Option<Timestamp> {
        Some(self.status.state.as_ref()?.running.as_ref()?.started_at.as_ref()?.0)
    }

    pub fn waiting(&self) -> Option<&'a ContainerStateWaiting> {
        self.status.state.as_ref()?.waiting.as_ref()
    }

    pub fn terminated(&self) -> Option<&'a ContainerStateTerminated> {
        self.status.state.as_ref()?.terminated.as_ref()
    }

    /// How it last ended, unless that was the node stopping under it.
    pub fn last_exit(&self) -> Option<&'a ContainerStateTerminated> {
        let exit = self.terminated().or_else(|| self.status.last_state.as_ref()?.terminated.as_ref())?;
        (!matches!(exit.reason.text(), "Unknown" | "ContainerStatusUnknown")).then_some(exit)
    }

    /// How often it has ended.
    pub fn exits(&self) -> i32 {
        self.status.restart_count + i32::from(self.running_since().is_none() && self.last_exit().is_some())
    }

    /// The number of the port that one of its probes connects to.
    pub fn probed_port(&self, probe: &Probe) -> Option<u16> {
        let port =
            probe.http_get.as_ref().map(|get| &get.port).or(probe.tcp_socket.as_ref().map(|tcp| &tcp.port));
        let number = match port {
            Some(IntOrString::Int(number)) => *number,
            Some(IntOrString::String(name)) => {
                self.spec.ports.list().iter().find(|port| port.name.text() == name)?.container_port
            }
            None => probe.grpc.as_ref()?.port,
        };
        number.try_into().ok()
    }

    /// Its command, arguments and the values that are written in its variables.
    pub fn words(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        let command = self.spec.command.list().iter().chain(self.spec.args.list()).map(String::as_str);
        command.chain(self.spec.env.list().iter().map(|variable| variable.value.text()))
    }
}

/// Whether it is meant to end.
pub fn is_meant_to_end(pod: &Pod, container: PodContainer<'_>) -> bool {
    match container.role {
        Role::Init => true,
        Role::Sidecar => false,
        Role::Main => matches!(spec(pod).restart_policy.text(), "Never" | "OnFailure"),
    }
}

/// Its last exit, unless that was as it should be.
pub fn crash<'a>(pod: &Pod, container: PodContainer<'a>) -> Option<&'a ContainerStateTerminated> {
    let was_stopped = container.role == Role::Sidecar
        && (has_ended(pod)
            || containers(pod).all(|each| {
                each.role != Role::Main || is_meant_to_end(pod, each) && each.terminated().is_some()
            }));
    container
        .last_exit()
        .filter(|exit| !(was_stopped || is_meant_to_end(pod, container) && exit.exit_code == 0))
}

/// The ports of the containers that run for as long as the pod does.
pub fn declared_ports(pod: &Pod) -> impl Iterator<Item = &ContainerPort> {
    containers(pod).filter(|each| each.role != Role::Init).flat_map(|each| each.spec.ports.list())
}

pub fn protocol(given: &Option<String>) -> &str {
    given.as_deref().unwrap_or("TCP")
}

/// Whether the kubelet has shown that the pod's address takes connections on this port.
pub fn is_proven_open(pod: &Pod, port: u16) -> bool {
    let probes = |each: PodContainer<'_>| each.probed_port(each.spec.readiness_probe.as_ref()?);
    is_serving(pod) && containers(pod).filter_map(probes).any(|probed| probed == port)
}

/// The place among a pod's containers of the one that declares a port, or else of the first main one.
pub fn serving_container(pod: &Pod, port: u16) -> Option<usize> {
    let declares =
        |each: PodContainer<'_>| each.spec.ports.list().iter().any(|it| it.container_port == i32::from(port));
    containers(pod).position(declares).or_else(|| containers(pod).position(|each| each.role == Role::Main))
}

pub fn images(pod: &Pod) -> Vec<String> {
    containers(pod).map(|each| each.spec.image.text().to_owned()).collect()
}

pub fn restarts(pod: &Pod) -> i32 {
    containers(pod).map(|each| each.status.restart_count).sum()
}

/// `once`, `twice`, `3 times`.
pub fn times(count: i32) -> String {
    match count {
        1 => "once".to_owned(),
        2 => "twice".to_owned(),
        _ => format!("{count} times"),
    }
}
