//! Gives each LoadBalancer Service an address: its own cluster IP, which the node and pods reach.

use anyhow::Result;
use k8s_openapi::api::core::v1::Service;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde_json::json;

pub async fn run(client: &Client) {
    super::objects::control(client, "spec.type=LoadBalancer", async |services: Vec<Service>| {
        for service in &services {
            give_address(client, service).await?;
        }
        Ok(false)
    })
    .await;
}

async fn give_address(client: &Client, service: &Service) -> Result<()> {
    let given =
        service.status.as_ref().and_then(|status| status.load_balancer.as_ref()?.ingress.as_ref()?.first());
    // A Service with a class is another controller's.
    let spec = service.spec.as_ref().filter(|spec| spec.load_balancer_class.is_none());
    if let (None, Some(address)) = (given, spec.and_then(|spec| spec.cluster_ip.as_ref())) {
        // `Proxy` keeps kube-proxy from adding a second set of rules for the same address.
        let status = json!({"status": {"loadBalancer": {"ingress": [{"ip": address, "ipMode": "Proxy"}]}}});
        let api = Api::<Service>::namespaced(client.clone(), &service.namespace().unwrap_or_default());
        api.patch_status(&service.name_any(), &PatchParams::default(), &Patch::Merge(status)).await?;
    }
    Ok(())
}
