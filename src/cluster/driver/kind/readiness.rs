//! When a kind cluster is usable.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Node;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::{Api, Client, ResourceExt};

/// After a restart the API server answers early, with what was true before it. So the kubelet, the
/// controllers and the scheduler must each renew the lease that was first seen, in `old_leases`.
pub async fn check(client: &Client, old_leases: &mut Option<BTreeMap<String, MicroTime>>) -> Result<()> {
    client.request_text(http::Request::get("/readyz").body(Vec::new())?).await?;
    let leases = Api::<Lease>::all(client.clone()).list(&Default::default()).await?;
    let leases = BTreeMap::from_iter(leases.into_iter().filter_map(|lease| {
        let name = lease.name_any();
        let counts = match lease.namespace()?.as_str() {
            "kube-node-lease" => true,
            "kube-system" => name == "kube-controller-manager" || name == "kube-scheduler",
            _ => false,
        };
        counts.then_some((name, lease.spec?.renew_time?))
    }));
    for (name, renewed) in old_leases.get_or_insert_with(|| leases.clone()) {
        ensure!(leases.get(name) != Some(renewed), "{name} has not come back");
    }
    for node in Api::<Node>::all(client.clone()).list(&Default::default()).await? {
        let name = node.name_any();
        let conditions = node.status.and_then(|status| status.conditions).unwrap_or_default();
        ensure!(
            conditions.iter().any(|it| it.type_ == "Ready" && it.status == "True"),
            "{name} is not Ready"
        );
    }
    Ok(())
}
