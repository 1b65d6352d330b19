//! What applications expect of a cluster beyond Kubernetes itself. None of it is a pod, so a sealed
//! node needs no image for it.

pub mod ingress;
mod load_balancers;
mod objects;
pub mod storage;

use anyhow::Result;
use k8s_openapi::api::core::v1::Service;
use kube::api::ListParams;
use kube::{Api, Client};
use serde_json::json;

use self::objects::{RBAC, apply, bind_role};
use super::addresses::NODE_IP;
use super::pki;

/// The address that kubeadm gives it, which some charts assume.
const DNS_SERVICE_IP: &str = "10.96.0.10";

/// Makes the objects that the node's own parts need.
pub async fn install(client: &Client) -> Result<()> {
    let user = |name| json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "User", "name": name});
    let rules = json!([
        {"apiGroups": [""], "resources": ["endpoints", "namespaces", "services"], "verbs": ["list", "watch"]},
        {"apiGroups": ["discovery.k8s.io"], "resources": ["endpointslices"], "verbs": ["list", "watch"]},
    ]);
    apply(client, RBAC, "ClusterRole", json!({"metadata": {"name": pki::DNS.user}, "rules": rules})).await?;
    bind_role(client, pki::DNS.user, pki::DNS.user, user(pki::DNS.user)).await?;
    let kubelet_client = pki::KUBELET_CLIENT.user;
    bind_role(client, kubelet_client, "system:kubelet-api-admin", user(kubelet_client)).await?;
    storage::install(client).await?;
    install_dns_service(client).await
}

/// Serves claims and LoadBalancer Services, for as long as it is polled.
pub async fn run(client: &Client) {
    tokio::join!(storage::provision(client), storage::reclaim(client), load_balancers::run(client));
}

/// Pods ask the node directly, so a project may have its own Service of this name or at this address.
async fn install_dns_service(client: &Client) -> Result<()> {
    if Api::<Service>::namespaced(client.clone(), "kube-system").get_opt("kube-dns").await?.is_some() {
        return Ok(());
    }
    let holders = ListParams::default().fields(&format!("spec.clusterIP={DNS_SERVICE_IP}"));
    let is_free = Api::<Service>::all(client.clone()).list(&holders).await?.items.is_empty();
    let ports = json!([{"name": "dns", "port": 53, "protocol": "UDP"}, {"name": "dns-tcp", "port": 53, "protocol": "TCP"}]);
    let metadata = |labels| json!({"name": "kube-dns", "namespace": "kube-system", "labels": labels});
    let endpoints = json!({
        "metadata": metadata(json!({"kubernetes.io/service-name": "kube-dns"})),
        "addressType": "IPv4",
        "endpoints": [{"addresses": [NODE_IP], "conditions": {"ready": true}}],
        "ports": ports,
    });
    apply(client, "discovery.k8s.io/v1", "EndpointSlice", endpoints).await?;
    let service = json!({
        "metadata": metadata(json!({"k8s-app": "kube-dns"})),
        "spec": {"clusterIP": is_free.then_some(DNS_SERVICE_IP), "ports": ports},
    });
    apply(client, "v1", "Service", service).await
}
