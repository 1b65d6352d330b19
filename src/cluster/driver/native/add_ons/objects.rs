//! Making the add-ons' objects, and following those that they serve.

use std::fmt::Debug;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::StreamExt;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams, WatchParams};
use kube::{Api, Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

const MANAGER: &str = "xianyun-node";
pub const RBAC: &str = "rbac.authorization.k8s.io/v1";

pub async fn bind_role(client: &Client, name: &str, role: &str, subject: Value) -> Result<()> {
    let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role});
    let binding = json!({"metadata": {"name": name}, "roleRef": role, "subjects": [subject]});
    apply(client, RBAC, "ClusterRoleBinding", binding).await
}

pub fn api_of(client: &Client, api_version: &str, kind: &str, namespace: Option<&str>) -> Api<DynamicObject> {
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
    match namespace {
        Some(namespace) => Api::namespaced_with(client.clone(), namespace, &resource),
        None => Api::all_with(client.clone(), &resource),
    }
}

pub async fn apply(client: &Client, api_version: &str, kind: &str, mut object: Value) -> Result<()> {
    object["apiVersion"] = api_version.into();
    object["kind"] = kind.into();
    let object: DynamicObject = serde_json::from_value(object)?;
    let (api, name) = (api_of(client, api_version, kind, object.namespace().as_deref()), object.name_any());
    let applied = api.patch(&name, &PatchParams::apply(MANAGER).force(), &Patch::Apply(&object)).await;
    applied.map(drop).with_context(|| format!("cannot make the {kind} {name}"))
}

/// Calls `reconcile` with all the matching objects, and again after each change or failure. It gives
/// true if it has work left that no change will announce.
pub async fn control<K>(client: &Client, fields: &str, mut reconcile: impl AsyncFnMut(Vec<K>) -> Result<bool>)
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
                api.watch(&params, &version).await?.boxed().next().await.transpose()?;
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
