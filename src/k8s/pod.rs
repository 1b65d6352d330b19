//! Reading typed pods, where a missing field counts as empty.

use k8s_openapi::api::core::v1::{Container, ContainerPort, Pod, PodCondition, Probe};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use super::api::Typed;
use super::object::Id;

/// The metadata of any typed object.
pub trait Meta: Typed {
    fn name(&self) -> &str {
        self.metadata().name.as_deref().unwrap_or_default()
    }

    fn namespace(&self) -> &str {
        self.metadata().namespace.as_deref().unwrap_or_default()
    }

    fn id(&self) -> Id {
        Id::new(Self::API_VERSION, Self::KIND, self.namespace(), self.name())
    }

    fn is_terminating(&self) -> bool {
        self.metadata().deletion_timestamp.is_some()
    }
}

impl<K: Typed> Meta for K {}

pub fn condition<'a>(pod: &'a Pod, kind: &str, status: &str) -> Option<&'a PodCondition> {
    let conditions = pod.status.as_ref()?.conditions.as_ref()?;
    conditions.iter().find(|each| each.type_ == kind && each.status == status)
}

/// Whether a Service that selects it sends it requests.
pub fn is_serving(pod: &Pod) -> bool {
    !pod.is_terminating() && condition(pod, "Ready", "True").is_some()
}

/// The containers that run for as long as the pod does: the ordinary ones and the sidecars.
pub fn lasting_containers(pod: &Pod) -> impl Iterator<Item = &Container> {
    pod.spec.iter().flat_map(|spec| {
        let sidecars = spec.init_containers.iter().flatten();
        spec.containers.iter().chain(sidecars.filter(|each| each.restart_policy.as_deref() == Some("Always")))
    })
}

pub fn declared_ports(pod: &Pod) -> impl Iterator<Item = &ContainerPort> {
    lasting_containers(pod).flat_map(|container| container.ports.iter().flatten())
}

pub fn protocol(given: &Option<String>) -> &str {
    given.as_deref().unwrap_or("TCP")
}

/// The number of the port that a probe connects to.
pub fn probed_port(container: &Container, probe: &Probe) -> Option<u16> {
    let named =
        probe.http_get.as_ref().map(|get| &get.port).or(probe.tcp_socket.as_ref().map(|tcp| &tcp.port));
    let number = match named {
        Some(IntOrString::Int(number)) => *number,
        Some(IntOrString::String(name)) => {
            container.ports.iter().flatten().find(|port| port.name.as_ref() == Some(name))?.container_port
        }
        None => probe.grpc.as_ref()?.port,
    };
    number.try_into().ok()
}

/// Whether the kubelet has shown that the pod's address takes connections on this port.
pub fn is_proven_open(pod: &Pod, port: u16) -> bool {
    is_serving(pod)
        && lasting_containers(pod).any(|each| {
            each.readiness_probe.as_ref().and_then(|probe| probed_port(each, probe)) == Some(port)
        })
}
