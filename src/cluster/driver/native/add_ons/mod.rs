//! What applications expect of a cluster beyond Kubernetes itself. None of it is a pod, so a sealed
//! node needs no image for it.

pub mod ingress;
mod load_balancers;
pub mod storage;

use std::fmt::Debug;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::StreamExt;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams, WatchParams};
use kube::{Api, Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::addresses::NODE_IP;
use super::pki;

const MANAGER: &str = "xianyun-node";
const RBAC: &str = "rbac.authorization.k8s.io/v1";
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
    // A cluster of the first release may have given the address away, and works without it.
    if let Err(error) = install_dns_service(client).await {
        eprintln!("{error:#}");
    }
    Ok(())
}

/// Serves claims and LoadBalancer Services, for as long as it is polled.
pub async fn run(client: &Client) {
    tokio::join!(storage::provision(client), storage::reclaim(client), load_balancers::run(client));
}

async fn install_dns_service(client: &Client) -> Result<()> {
    let ports = json!([{"name": "dns", "port": 53, "protocol": "UDP"}, {"name": "dns-tcp", "port": 53, "protocol": "TCP"}]);
    let metadata = |labels| json!({"name": "kube-dns", "namespace": "kube-system", "labels": labels});
    let service = json!({
        "metadata": metadata(json!({"k8s-app": "kube-dns"})),
        "spec": {"clusterIP": DNS_SERVICE_IP, "ports": ports},
    });
    apply(client, "v1", "Service", service).await?;
    let endpoints = json!({
        "metadata": metadata(json!({"kubernetes.io/service-name": "kube-dns"})),
        "addressType": "IPv4",
        "endpoints": [{"addresses": [NODE_IP], "conditions": {"ready": true}}],
        "ports": ports,
    });
    apply(client, "discovery.k8s.io/v1", "EndpointSlice", endpoints).await
}

async fn bind_role(client: &Client, name: &str, role: &str, subject: Value) -> Result<()> {
    let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role});
    let binding = json!({"metadata": {"name": name}, "roleRef": role, "subjects": [subject]});
    apply(client, RBAC, "ClusterRoleBinding", binding).await
}

fn api_of(client: &Client, api_version: &str, kind: &str, namespace: Option<&str>) -> Api<DynamicObject> {
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
    match namespace {
        Some(namespace) => Api::namespaced_with(client.clone(), namespace, &resource),
        None => Api::all_with(client.clone(), &resource),
    }
}

async fn apply(client: &Client, api_version: &str, kind: &str, mut object: Value) -> Result<()> {
    object["apiVersion"] = api_version.into();
    object["kind"] = kind.into();
    let object: DynamicObject = serde_json::from_value(object)?;
    let (api, name) = (api_of(client, api_version, kind, object.namespace().as_deref()), object.name_any());
    let applied = api.patch(&name, &PatchParams::apply(MANAGER).force(), &Patch::Apply(&object)).await;
    applied.map(drop).with_context(|| format!("cannot make the {kind} {name}"))
}

/// Calls `reconcile` with all the matching objects, and again after each change or failure. It gives
/// true if it has work left that no change will announce.
async fn control<K>(client: &Client, fields: &str, mut reconcile: impl AsyncFnMut(Vec<K>) -> Result<bool>)
where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + 'static,
{
    let api = Api::<K>::all(client.clone());
    loop {
        let round = async {
            let list = api.list(&ListParams::default().fields(fields)).await?;
            let version = list.metadata.resource_version.unwrap_or_default();
            if !reconcile(list.items).await? {
                let params = WatchParams::default().fields(fields).disable_bookmarks();
                api.watch(&params, &version).await?.boxed().next().await;
            }
            anyhow::Ok(())
        };
        let pause = match round.await {
            Ok(()) => Duration::from_millis(200),
            Err(error) => {
                eprintln!("{}: {error:#}", K::plural(&()));
                Duration::from_secs(2)
            }
        };
        tokio::time::sleep(pause).await;
    }
}
