//! The objects that the ingress controller needs: its account, and the classes that it serves.

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::api::{DeleteParams, ListParams, PostParams};
use kube::{Api, Client};
use serde_json::{Value, json};

use super::objects::{RBAC, api_of, apply, bind_role};

const ACCOUNT: &str = "xianyun-ingress";
const NETWORKING: &str = "networking.k8s.io/v1";
const GATEWAY_API: &str = "gateway.networking.k8s.io/v1";
const OWN_CLASS: &str = "xianyun/add-on";
const TOKEN_SECONDS: i64 = 10 * 365 * 24 * 60 * 60;

/// Whether the project has brought the Gateway API's CRDs.
pub async fn has_gateway_api(client: &Client) -> Result<bool> {
    match client.list_api_group_resources(GATEWAY_API).await {
        Ok(served) => {
            let has = |kind: &&str| served.resources.iter().any(|resource| resource.kind == *kind);
            Ok(["GatewayClass", "Gateway", "HTTPRoute"].iter().all(has))
        }
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(false),
        Err(error) => Err(error.into()),
    }
}

/// Makes them, and gives the account's token.
pub async fn install(client: &Client, with_gateways: bool) -> Result<String> {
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

    for (name, controller) in
        [("traefik", "traefik.io/ingress-controller"), ("nginx", "k8s.io/ingress-nginx")]
    {
        let default = json!({"ingressclass.kubernetes.io/is-default-class": (name == "traefik").to_string()});
        let class =
            json!({"metadata": {"name": name, "annotations": default}, "spec": {"controller": controller}});
        offer_class(client, NETWORKING, "IngressClass", name, class).await?;
    }
    if with_gateways {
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
    if api_of(client, api_version, kind, None).get_opt(name).await?.is_none() {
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
