//! Signs that each part of a starting cluster does its work.

use std::net::Ipv4Addr;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::{ConfigMap, Node, NodeCondition, ServiceAccount};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::{Patch, PatchParams};
use kube::core::Request;
use kube::{Api, Client};
use serde_json::{Value, json};

use super::components::{NODE_NAME, PROXY_HEALTH_PORT};
use super::pki;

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

pub async fn proxy_listens() -> bool {
    tokio::net::TcpStream::connect((Ipv4Addr::LOCALHOST, PROXY_HEALTH_PORT)).await.is_ok()
}

/// Gives the two identities that Kubernetes has no binding for their rights.
pub async fn grant_node_roles(client: &Client) -> Result<()> {
    let rules = json!({"rules": [
        {"apiGroups": [""], "resources": ["endpoints", "namespaces", "services"], "verbs": ["list", "watch"]},
        {"apiGroups": ["discovery.k8s.io"], "resources": ["endpointslices"], "verbs": ["list", "watch"]},
    ]});
    apply(client, "ClusterRole", pki::DNS.user, rules).await?;
    for (user, role) in
        [(pki::DNS.user, pki::DNS.user), (pki::KUBELET_CLIENT.user, "system:kubelet-api-admin")]
    {
        let binding = json!({
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role},
            "subjects": [{"apiGroup": "rbac.authorization.k8s.io", "kind": "User", "name": user}],
        });
        apply(client, "ClusterRoleBinding", user, binding).await?;
    }
    Ok(())
}

async fn apply(client: &Client, kind: &str, name: &str, mut object: Value) -> Result<()> {
    object["apiVersion"] = "rbac.authorization.k8s.io/v1".into();
    object["kind"] = kind.into();
    object["metadata"] = json!({"name": name});
    let collection = Request::new(format!("/apis/rbac.authorization.k8s.io/v1/{}s", kind.to_lowercase()));
    let request =
        collection.patch(name, &PatchParams::apply("xianyun-node").force(), &Patch::Apply(object))?;
    client.request_text(request).await.map(drop).with_context(|| format!("cannot make the {kind} {name}"))
}
