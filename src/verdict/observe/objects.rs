//! Reading the objects that a cause can lie in, and what the node has seen.

use std::collections::BTreeSet;

use anyhow::Result;
use k8s_openapi::api::apps::v1::{ControllerRevision, DaemonSet, Deployment, ReplicaSet, StatefulSet};
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec};
use k8s_openapi::api::autoscaling::v2::HorizontalPodAutoscaler;
use k8s_openapi::api::batch::v1::{CronJob, Job};
use k8s_openapi::api::core::v1::{
    ConfigMap, Event, Namespace, Node, PersistentVolume, PersistentVolumeClaim, Pod, ReplicationController,
    Secret, Service, ServiceAccount,
};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use k8s_openapi::api::networking::v1::{Ingress, IngressClass, NetworkPolicy};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::api::rbac::v1::{ClusterRoleBinding, Role, RoleBinding};
use k8s_openapi::api::storage::v1::StorageClass;

use crate::application::{Application, routes};
use crate::deploy::Environment;
use crate::deploy::ledger::{self, Entry};
use crate::k8s::api::{self, Api};
use crate::k8s::object::Id;
use crate::k8s::snapshot::{Snapshot, Source};
use crate::k8s::traffic::Denial;

/// The most refusals that are asked about.
const DENIALS_REVIEWED: usize = 64;

/// The namespaced kinds that the rules read.
fn namespaced(namespace: &str) -> [Source; 21] {
    [
        Source::of::<Pod>(namespace),
        Source::of::<Service>(namespace),
        Source::of::<ConfigMap>(namespace),
        Source { fields: "type!=helm.sh/release.v1", ..Source::of::<Secret>(namespace) },
        Source::of::<Deployment>(namespace),
        Source::of::<ReplicaSet>(namespace),
        Source::of::<ReplicationController>(namespace),
        Source::of::<StatefulSet>(namespace),
        Source::of::<DaemonSet>(namespace),
        Source::of::<ControllerRevision>(namespace),
        Source::of::<Job>(namespace),
        Source::of::<CronJob>(namespace),
        Source::of::<EndpointSlice>(namespace),
        Source::of::<Ingress>(namespace),
        Source::of::<NetworkPolicy>(namespace),
        Source::of::<HorizontalPodAutoscaler>(namespace),
        Source::of::<PodDisruptionBudget>(namespace),
        Source::of::<ServiceAccount>(namespace),
        Source::of::<RoleBinding>(namespace),
        Source::of::<PersistentVolumeClaim>(namespace),
        Source { fields: "involvedObject.kind=PersistentVolumeClaim", ..Source::of::<Event>(namespace) },
    ]
}

/// Everything in the project's namespaces that a cause can lie in.
pub async fn everything(env: &Environment) -> Result<Snapshot> {
    let mut sources =
        vec![Source::of::<Node>(""), Source::of::<PersistentVolume>(""), Source::of::<StorageClass>("")];
    sources.extend([Source::of::<Namespace>(""), Source::of::<IngressClass>("")]);
    sources.extend(env.namespaces()?.iter().flat_map(|namespace| namespaced(namespace)));
    read(env, sources, &Vec::from_iter(&deployed(env)?)).await
}

/// The Services, Ingresses and routes in these namespaces.
pub async fn routes(env: &Environment, namespaces: &[String]) -> Result<Snapshot> {
    let sources =
        namespaces.iter().flat_map(|each| [Source::of::<Service>(each), Source::of::<Ingress>(each)]);
    let deployed = deployed(env)?;
    read(
        env,
        sources.collect(),
        &Vec::from_iter(deployed.iter().filter(|id| namespaces.contains(&id.namespace))),
    )
    .await
}

fn deployed(env: &Environment) -> Result<Vec<Id>> {
    let mut ids = Vec::new();
    for name in ledger::names(&env.cluster)? {
        ids.extend(Entry::load(&env.cluster, &name)?.unwrap_or_default().objects);
    }
    Ok(ids)
}

/// Just enough to see that these objects are soundly wired: their own kinds, and what pods read and call.
pub(super) async fn around(env: &Environment, ids: &[&Id]) -> Result<Snapshot> {
    let kinds: BTreeSet<(&str, &str)> = ids.iter().map(|id| (&*id.namespace, &*id.kind)).collect();
    let has_pods: BTreeSet<&str> =
        ids.iter().filter(|id| id.workload_kind().is_some()).map(|id| &*id.namespace).collect();
    let is_needed = |source: &Source| {
        let has = |kind: &str| kinds.contains(&(&*source.namespace, kind));
        match &*source.resource.kind {
            "ConfigMap" | "Secret" => has_pods.contains(&*source.namespace),
            "Pod" | "Service" => has_pods.contains(&*source.namespace) || has("Service"),
            "ReplicaSet" => has("ReplicaSet") || has("Deployment"),
            "ControllerRevision" => has("DaemonSet"),
            kind => has(kind),
        }
    };
    let mut sources =
        Vec::from_iter(env.namespaces()?.iter().flat_map(|it| namespaced(it)).filter(is_needed));
    let has = |wanted: &str| kinds.iter().any(|(_, kind)| *kind == wanted);
    sources.extend(has("Ingress").then(|| Source::of::<IngressClass>("")));
    sources.extend(has("NetworkPolicy").then(|| Source::of::<Namespace>("")));
    read(env, sources, ids).await
}

/// Reads the sources, the routes among `deployed`, and then whatever those objects name.
async fn read(env: &Environment, mut sources: Vec<Source>, deployed: &[&Id]) -> Result<Snapshot> {
    let (api, mut snapshot) = (&env.api, Snapshot::default());
    let routes = Vec::from_iter(deployed.iter().copied().filter(|id| routes::is_route(id)));
    let class = routes.first().map(|_| routes::gateway_class(""));
    sources.extend(sources_of(api, &mut snapshot, routes.into_iter().chain(&class)).await?);
    // The traffic is read first, so that each pod and Service in it is in the snapshot or has gone.
    let mut traffic = env.cluster.traffic().await?;
    snapshot.load(api, &sources).await?;

    let application = Application::observed(&snapshot);
    let holders = application.nodes().filter(|node| !node.id.is_workload());
    let named = holders.flat_map(|node| &node.references).map(|named| &named.to);
    let named = named.chain(application.backends().iter().map(|backend| &backend.service));
    let is_read = |id: &Id| {
        sources.iter().any(|it| {
            (&it.resource.api_version, &it.resource.kind, &it.namespace)
                == (&id.api_version, &id.kind, &id.namespace)
        })
    };
    let named: Vec<Id> = named.filter(|id| !is_read(id)).cloned().collect();
    let mut more = sources_of(api, &mut snapshot, &named).await?;
    if let Some(traffic) = &mut traffic {
        traffic.denials.retain(|denial| snapshot.all::<Pod>(&denial.namespace).any(|pod| denial.is_for(pod)));
        traffic.denials.truncate(DENIALS_REVIEWED);
        let mut allowed = api::each(traffic.denials.iter().map(|denial| is_allowed(api, denial)).collect())
            .await?
            .into_iter();
        traffic.denials.retain(|_| allowed.next() == Some(false));
        let places: BTreeSet<&String> =
            traffic.denials.iter().flat_map(|it| it.in_namespace.iter().chain([&it.namespace])).collect();
        more.extend(
            places.iter().flat_map(|place| [Source::of::<Role>(place), Source::of::<RoleBinding>(place)]),
        );
        more.extend((!places.is_empty()).then(|| Source::of::<ClusterRoleBinding>("")));
    }
    snapshot.load(api, &more).await?;
    snapshot.observed.traffic = traffic;
    Ok(snapshot)
}

/// The lists that hold these objects. A kind that the cluster does not serve is noted as such.
async fn sources_of<'a>(
    api: &Api,
    snapshot: &mut Snapshot,
    ids: impl IntoIterator<Item = &'a Id>,
) -> Result<Vec<Source>> {
    let kinds: BTreeSet<_> = ids.into_iter().map(|id| (&id.api_version, &id.kind, &id.namespace)).collect();
    let mut sources = Vec::new();
    for (api_version, kind, namespace) in kinds {
        let sample = Id::new(api_version, kind, namespace, "");
        match api.resource(&sample).await? {
            Some(resource) => sources.push(Source::new(resource, namespace)),
            None => snapshot.note_unserved(&sample),
        }
    }
    Ok(sources)
}

/// The audit log holds only refusals, so the API server is asked whether one still stands.
async fn is_allowed(api: &Api, denial: &Denial) -> Result<bool> {
    let Denial { namespace, service_account, .. } = denial;
    let (resource, subresource) = denial.resource.split_once('/').unwrap_or((&denial.resource, ""));
    let groups =
        ["system:authenticated", "system:serviceaccounts", &format!("system:serviceaccounts:{namespace}")];
    let spec = SubjectAccessReviewSpec {
        user: Some(format!("system:serviceaccount:{namespace}:{service_account}")),
        groups: Some(groups.map(str::to_owned).to_vec()),
        resource_attributes: Some(ResourceAttributes {
            verb: Some(denial.verb.clone()),
            group: Some(denial.group.clone()),
            resource: Some(resource.to_owned()),
            subresource: Some(subresource.to_owned()),
            name: denial.name.clone(),
            namespace: denial.in_namespace.clone(),
            ..ResourceAttributes::default()
        }),
        ..SubjectAccessReviewSpec::default()
    };
    let (reviews, review) =
        (kube::Api::all(api.client.clone()), SubjectAccessReview { spec, ..Default::default() });
    let answer: SubjectAccessReview =
        reviews.create(&Default::default(), &review).await.map_err(api::explain)?;
    Ok(answer.status.is_some_and(|status| status.allowed))
}
