//! Which pods and ports a Service leads to.

use std::sync::Arc;

use anyhow::Result;
use k8s_openapi::api::core::v1::{Pod, Service, ServicePort};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use super::api::{Api, Selector};
use super::pod::{self, protocol};
use super::snapshot::Snapshot;
use super::typed::{Labels, Typed, has_all, spell};

pub fn is_external_name(service: &Service) -> bool {
    service.spec.as_ref().is_some_and(|spec| spec.type_.as_deref() == Some("ExternalName"))
}

pub fn is_headless(service: &Service) -> bool {
    service.spec.as_ref().is_some_and(|spec| spec.cluster_ip.as_deref() == Some("None"))
}

/// Whether it has an address of its own, which takes only the ports that it lists.
pub fn has_cluster_ip(service: &Service) -> bool {
    !is_external_name(service) && !is_headless(service)
}

/// `None` where Kubernetes does not pick the endpoints.
pub fn selector(service: &Service) -> Option<&Labels> {
    let spec = service.spec.as_ref().filter(|_| !is_external_name(service))?;
    spec.selector.as_ref().filter(|labels| !labels.is_empty())
}

pub fn ports(service: &Service) -> &[ServicePort] {
    service.spec.as_ref().and_then(|spec| spec.ports.as_deref()).unwrap_or_default()
}

/// The entry for a TCP port. Another may have the same number, for UDP.
pub fn tcp_port(service: &Service, number: u16) -> Option<&ServicePort> {
    ports(service).iter().find(|each| each.port == i32::from(number) && protocol(&each.protocol) == "TCP")
}

pub fn selects(service: &Service, pod: &Pod) -> bool {
    service.namespace() == pod.namespace()
        && !pod::is_never_ready(pod)
        && selector(service).is_some_and(|wanted| has_all(pod.labels(), wanted))
}

/// The pods that it selects, and that are not on their way out.
pub fn pods<'a>(snapshot: &'a Snapshot, service: &Service) -> Vec<&'a Arc<Pod>> {
    let all = snapshot.all::<Pod>(service.namespace());
    all.filter(|pod| selects(service, pod) && !pod.is_terminating() && !pod::has_ended(pod)).collect()
}

pub fn spell_port(port: &IntOrString) -> String {
    match port {
        IntOrString::Int(number) => number.to_string(),
        IntOrString::String(name) => name.clone(),
    }
}

/// Such as `80, 53/UDP`.
pub fn spell_ports(service: &Service) -> String {
    let spelled = ports(service).iter().map(|each| match protocol(&each.protocol) {
        "TCP" => each.port.to_string(),
        other => format!("{}/{other}", each.port),
    });
    spelled.collect::<Vec<_>>().join(", ")
}

/// The pod's own port. A pod that lacks a named port is no endpoint for it.
pub fn target_port(port: &ServicePort, pod: &Pod) -> Option<u16> {
    let number = match &port.target_port {
        None => port.port,
        Some(IntOrString::Int(number)) => *number,
        Some(IntOrString::String(name)) => {
            let mut declared = pod::declared_ports(pod);
            declared
                .find(|each| {
                    each.name.as_ref() == Some(name) && protocol(&each.protocol) == protocol(&port.protocol)
                })?
                .container_port
        }
    };
    number.try_into().ok()
}

/// Where a request to a Service can land.
pub struct Endpoint {
    pub pod: Pod,
    pub port: u16,
}

/// Every endpoint of a Service's TCP port, or why there is none. Where there is a selector they
/// are worked out from the pods, since the EndpointSlices follow a moment later.
pub async fn endpoints(api: &Api, service: &Service, port: u16) -> Result<Result<Vec<Endpoint>, String>> {
    let Some(served) = tcp_port(service, port) else {
        return Ok(Err(format!("the Service has no TCP port {port}; it has {}", spell_ports(service))));
    };
    let Some(labels) = selector(service).map(spell) else {
        let listed = listed_endpoints(api, service, served).await?;
        let none = "the Service has no selector, and no EndpointSlice of it names a ready pod";
        return Ok(if listed.is_empty() { Err(none.to_owned()) } else { Ok(listed) });
    };
    let mut pods: Vec<Pod> = api.list_of(service.namespace(), &[Selector::Labels(&labels)]).await?;
    pods.retain(pod::is_serving);
    if pods.is_empty() {
        return Ok(Err(format!("the Service's selector {labels} matches no ready pod")));
    }
    let found: Vec<Endpoint> =
        pods.into_iter().filter_map(|pod| Some(Endpoint { port: target_port(served, &pod)?, pod })).collect();
    Ok(match (&served.target_port, found.is_empty()) {
        (Some(IntOrString::String(name)), true) => {
            Err(format!("no pod of the Service has a port named {name}"))
        }
        _ => Ok(found),
    })
}

async fn listed_endpoints(api: &Api, service: &Service, served: &ServicePort) -> Result<Vec<Endpoint>> {
    let labels = format!("kubernetes.io/service-name={}", service.name());
    let slices: Vec<EndpointSlice> = api.list_of(service.namespace(), &[Selector::Labels(&labels)]).await?;
    let mut found = Vec::new();
    for slice in slices {
        let name = served.name.as_deref().unwrap_or_default();
        let port = slice.ports.iter().flatten().find(|port| port.name.as_deref().unwrap_or_default() == name);
        let Some(port) = port.and_then(|port| u16::try_from(port.port?).ok()) else { continue };
        for target in slice.endpoints.iter().filter_map(|endpoint| endpoint.target_ref.as_ref()) {
            if let (Some("Pod"), Some(name)) = (target.kind.as_deref(), &target.name) {
                let pod = api.get_of(service.namespace(), name).await?.filter(pod::is_serving);
                found.extend(pod.map(|pod| Endpoint { pod, port }));
            }
        }
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_udp_port_is_not_taken_for_the_tcp_port_of_its_number() {
        let ports = json!([{"port": 53, "protocol": "UDP"}, {"port": 53, "name": "tcp"}, {"port": 5, "protocol": "UDP"}]);
        let service = serde_json::from_value(json!({"spec": {"ports": ports}})).unwrap();
        assert_eq!(tcp_port(&service, 53).unwrap().name.as_deref(), Some("tcp"));
        assert!(tcp_port(&service, 5).is_none());
    }
}
