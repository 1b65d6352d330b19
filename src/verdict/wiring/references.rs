//! Whether each Ingress, route, autoscaler and CronJob refers to something that exists.

use anyhow::Result;
use k8s_openapi::api::batch::v1::CronJob;
use k8s_openapi::api::networking::v1::{Ingress, IngressClass};
use serde_json::Value;

use super::{Deployed, Look};
use crate::deploy::Environment;
use crate::k8s::api::status_of;
use crate::k8s::json::Fields;
use crate::k8s::object::Id;
use crate::k8s::snapshot::Snapshot;
use crate::k8s::typed::Typed;
use crate::verdict::causes::ingress::{self, Backend};
use crate::verdict::causes::{Cause, alternatives, startup};

const GATEWAY_API: &str = "gateway.networking.k8s.io";
pub const ROUTES: [&str; 5] = ["HTTPRoute", "GRPCRoute", "TCPRoute", "TLSRoute", "UDPRoute"];

/// Gives the Services that they lead to.
pub(super) async fn check(
    env: &Environment,
    snapshot: &Snapshot,
    deployed: &[&Deployed<'_>],
    look: &mut Look,
) -> Result<Vec<Backend>> {
    let mut all = Vec::new();
    for object in deployed {
        let (id, mut backends, mut causes) = (object.id, Vec::new(), Vec::new());
        match id.group_kind() {
            ("networking.k8s.io", "Ingress") => {
                let Some(found) = snapshot.get::<Ingress>(&id.namespace, &id.name) else { continue };
                backends = ingress::backends(found);
                if env.project.config.cluster.ingress.is_some() {
                    causes.extend(missing_class(env, found).await?);
                }
            }
            (GATEWAY_API, kind) if ROUTES.contains(&kind) => {
                let route = env.api.get(id).await?.unwrap_or_default();
                backends = route_backends(id, &route);
                for (index, parent) in route["spec"]["parentRefs"].list().iter().enumerate() {
                    if parent["kind"] == "Gateway" {
                        let namespace = parent["namespace"].as_str().unwrap_or(&id.namespace);
                        let gateway = Id::new(
                            &format!("{GATEWAY_API}/v1"),
                            "Gateway",
                            namespace,
                            parent["name"].text(),
                        );
                        causes.extend(
                            missing(env, deployed, id, &format!("/spec/parentRefs/{index}/name"), gateway)
                                .await?,
                        );
                    }
                }
            }
            ("autoscaling", "HorizontalPodAutoscaler") => {
                let scaler = env.api.get(id).await?.unwrap_or_default();
                let named = &scaler["spec"]["scaleTargetRef"];
                let version = named["apiVersion"].as_str().unwrap_or("apps/v1");
                let scaled = Id::new(version, named["kind"].text(), &id.namespace, named["name"].text());
                causes.extend(missing(env, deployed, id, "/spec/scaleTargetRef/name", scaled).await?);
            }
            ("batch", "CronJob") => {
                let cron_job =
                    snapshot.get::<CronJob>(&id.namespace, &id.name).and_then(|found| found.spec.as_ref());
                let job = cron_job
                    .filter(|spec| spec.suspend != Some(true))
                    .and_then(|it| it.job_template.spec.as_ref());
                causes.extend(
                    job.and_then(|job| startup::missing_reference(snapshot, id, job.template.spec.as_ref()?)),
                );
            }
            _ => {}
        }
        causes.extend(backends.iter().filter_map(|backend| backend.fault(snapshot)));
        causes.dedup_by(|one, other| one.hint == other.hint);
        causes.into_iter().for_each(|cause| look.dangling(object, cause));
        all.extend(backends);
    }
    Ok(all)
}

async fn missing(
    env: &Environment,
    deployed: &[&Deployed<'_>],
    holder: &Id,
    field: &str,
    named: Id,
) -> Result<Option<Cause>> {
    let exists = match env.api.get(&named).await {
        Err(error) if status_of(&error) == Some(403) => true,
        found => found?.is_some(),
    };
    let siblings =
        deployed.iter().filter(|each| each.id.kind == named.kind && each.id.namespace == named.namespace);
    let others = match deployed.iter().find(|each| each.id.name == named.name && each.id.is_workload()) {
        Some(namesake) => format!("there is {} ({})", namesake.id, namesake.id.api_version),
        None => alternatives(&named.name, siblings.map(|each| &*each.id.name)),
    };
    let hint = format!("there is no {} {} in {}; {others}", named.kind, named.name, named.namespace);
    Ok((!exists).then(|| Cause::new(holder.clone(), field, hint)))
}

async fn missing_class(env: &Environment, ingress: &Ingress) -> Result<Option<Cause>> {
    let Some(wanted) = ingress.spec.as_ref().and_then(|spec| spec.ingress_class_name.as_deref()) else {
        return Ok(None);
    };
    let classes: Vec<IngressClass> = match env.api.list_of("", &[]).await {
        Err(error) if status_of(&error) == Some(403) => return Ok(None),
        classes => classes?,
    };
    let hint = format!(
        "ingressClassName {wanted} is no IngressClass; {}",
        alternatives(wanted, classes.iter().map(|it| it.name()))
    );
    let is_missing = !classes.is_empty() && classes.iter().all(|class| class.name() != wanted);
    Ok(is_missing.then(|| Cause::new(ingress.id(), "/spec/ingressClassName", hint)))
}

fn route_backends(id: &Id, route: &Value) -> Vec<Backend> {
    let mut backends = Vec::new();
    for (index, rule) in route["spec"]["rules"].list().iter().enumerate() {
        for (at, named) in rule["backendRefs"].list().iter().enumerate() {
            if matches!(named["kind"].text(), "" | "Service")
                && named["group"].text().is_empty()
                && named["weight"] != 0
            {
                let namespace = named["namespace"].as_str().unwrap_or(&id.namespace);
                let service = Id::new("v1", "Service", namespace, named["name"].text());
                let fields =
                    ["name", "port"].map(|key| format!("/spec/rules/{index}/backendRefs/{at}/{key}"));
                backends.push(Backend::new(id, service, named["port"].to_string(), fields));
            }
        }
    }
    backends
}
