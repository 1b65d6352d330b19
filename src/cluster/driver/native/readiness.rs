//! Signs that each part of a starting cluster does its work.

use std::net::Ipv4Addr;

use k8s_openapi::api::core::v1::{ConfigMap, Node, NodeCondition, ServiceAccount};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::{Api, Client};

use super::addresses::NODE_NAME;

pub async fn api_is_ready(client: &Client) -> bool {
    let Ok(request) = http::Request::get("/readyz").body(Vec::new()) else { return false };
    client.request_text(request).await.is_ok()
}

/// No pod starts without these two, which the controllers make.
pub async fn controllers_work(client: &Client) -> bool {
    Api::<ServiceAccount>::namespaced(client.clone(), "default").get("default").await.is_ok()
        && Api::<ConfigMap>::namespaced(client.clone(), "default").get("kube-root-ca.crt").await.is_ok()
}

async fn node(client: &Client) -> Option<Node> {
    Api::all(client.clone()).get(NODE_NAME).await.ok()
}

fn ready_condition(node: &Node) -> Option<&NodeCondition> {
    node.status.as_ref()?.conditions.as_ref()?.iter().find(|condition| condition.type_ == "Ready")
}

pub async fn node_heartbeat(client: &Client) -> Option<Time> {
    ready_condition(&node(client).await?)?.last_heartbeat_time.clone()
}

pub async fn node_takes_pods(client: &Client) -> bool {
    let Some(node) = node(client).await else { return false };
    let mut taints = node.spec.iter().flat_map(|spec| spec.taints.iter().flatten());
    ready_condition(&node).is_some_and(|ready| ready.status == "True")
        && !taints.any(|taint| {
            matches!(&*taint.key, "node.kubernetes.io/not-ready" | "node.kubernetes.io/unreachable")
        })
}

pub async fn listens(address: Ipv4Addr, port: u16) -> bool {
    tokio::net::TcpStream::connect((address, port)).await.is_ok()
}
