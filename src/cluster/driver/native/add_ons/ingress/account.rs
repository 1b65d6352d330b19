//! The objects that the ingress controller needs: its account, and the classes that it serves.

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::api::{DeleteParams, ListParams, PostParams};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};

use super::gateway_api::GatewayApi;
use crate::application::ingresses::CLASSES;
use crate::cluster::driver::native::add_ons::objects::{RBAC, api_of, apply, bind_role};

const ACCOUNT: &str = "xianyun-ingress";
const NETWORKING: &str = "networking.k8s.io/v1";
const GATEWAY_API: &str = "gateway.networking.k8s.io/v1";
const OWN_CLASS: &str = "xianyun/add-on";
const TOKEN_SECONDS: i64 = 10 * 365 * 24 * 60 * 60;

/// Makes them, and gives the account's token.
pub async fn install(client: &Client, gateway_api: &GatewayApi) -> Result<String> {
    let read = ["get", "list", "watch"];
    let statuses =
        ["gatewayclasses", "gateways", "httproutes", "grpcroutes", "tlsroutes", "backendtlspolicies"];
    let rules = json!([
        {"apiGroups": [""], "resources": ["configmaps", "endpoints", "namespaces", "nodes", "pods", "secrets", "services"], "verbs": read},
        {"apiGroups": ["discovery.k8s.io"], "resources": ["endpointslices"], "verbs": read},
        {"apiGroups": ["networking.k8s.io"], "resources": ["ingresses", "ingressclasses"], "verbs": read},
        {"apiGroups": ["networking.k8s.io"], "resources": ["ingresses/status"], "verbs": ["update"]},
        {"apiGroups": ["gateway.networking.k8s.io"], "resources": ["*"], "verbs": read},
        {"apiGroups": ["gateway.networking.k8s.io"], "resources": statuses.map(|it| format!("{it}/status")), "verbs": ["update"]},
    ]);
    apply(client, "v1", "ServiceAccount", json!({"metadata": {"name": ACCOUNT, "namespace": "kube-system"}}))
        .await?;
    apply(client, RBAC, "ClusterRole", json!({"metadata": {"name": ACCOUNT}, "rules": rules})).await?;
    let subject = json!({"kind": "ServiceAccount", "name": ACCOUNT, "namespace": "kube-system"});
    bind_role(client, ACCOUNT, ACCOUNT, subject).await?;

    // Neither is the default: an Ingress with no class is served as its annotations say.
    for (name, controller, _) in CLASSES {
        let class = json!({"metadata": {"name": name}, "spec": {"controller": controller}});
        offer_class(client, NETWORKING, "IngressClass", name, class).await?;
    }
    if *gateway_api != GatewayApi::Absent {
        let class = json!({"metadata": {"name": "traefik"}, "spec": {"controllerName": "traefik.io/gateway-controller"}});
        offer_class(client, GATEWAY_API, "GatewayClass", "traefik", class).await?;
    }

    let request = json!({"spec": {"audiences": [], "expirationSeconds": TOKEN_SECONDS}});
    let accounts = Api::<ServiceAccount>::namespaced(client.clone(), "kube-system");
    let granted: Value =
        accounts.create_subresource("token", ACCOUNT, &PostParams::default(), &request).await?;
    granted["status"]["token"].as_str().map(str::to_owned).context("the ingress controller got no token")
}

/// Makes a class, unless the project has one of that name.
async fn offer_class(
    client: &Client,
    api_version: &str,
    kind: &str,
    name: &str,
    mut class: Value,
) -> Result<()> {
    let found = api_of(client, api_version, kind, None).get_opt(name).await?;
    if found.is_none_or(|it| it.labels().contains_key(OWN_CLASS)) {
        class["metadata"]["labels"] = json!({OWN_CLASS: "ingress"});
        apply(client, api_version, kind, class).await?;
    }
    Ok(())
}

/// Takes away the classes that nothing serves any more.
pub async fn uninstall(client: &Client) -> Result<()> {
    let own = ListParams::default().labels(OWN_CLASS);
    api_of(client, NETWORKING, "IngressClass", None)
        .delete_collection(&DeleteParams::default(), &own)
        .await?;
    Ok(())
}
