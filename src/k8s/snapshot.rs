//! Part of a cluster at one moment, as typed objects. The rules of availability and the causes are
//! functions of a snapshot, so they can be tested without a cluster.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use anyhow::{Context, Result};
use k8s_openapi::api::apps::v1::{ControllerRevision, DaemonSet, Deployment, ReplicaSet, StatefulSet};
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
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::api::{self, Api, Resource, Selector, status_of};
use super::events;
use super::json::{self, Fields};
use super::object::Id;
use super::observed::Observed;
use super::typed::Typed;

/// A longer value in a ConfigMap or Secret is no setting that a person wrote, and is kept as empty.
const LONGEST_VALUE: usize = 128 * 1024;

/// The objects of one kind in a namespace, or in the cluster when that is empty.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Source {
    pub resource: Resource,
    pub namespace: String,
    pub fields: &'static str,
    pub labels: String,
}

impl Source {
    pub fn new(resource: Resource, namespace: &str) -> Self {
        Self { resource, namespace: namespace.to_owned(), fields: "", labels: String::new() }
    }

    pub fn of<K: Typed>(namespace: &str) -> Self {
        Self::new(Resource::of::<K>(), namespace)
    }

    pub fn filter(&self) -> [Selector<'_>; 2] {
        [Selector::Fields(self.fields), Selector::Labels(&self.labels)]
    }

    /// `None` if this account may not list it.
    pub async fn list(&self, api: &Api) -> Result<Option<Listing>> {
        let mut items = Vec::new();
        let path = self.resource.path(&self.namespace)?;
        match api.scan(&path, &self.filter(), |item| items.push(trimmed(&self.resource, item))).await {
            Ok(version) => Ok(Some(Listing { items, version })),
            Err(error) if status_of(&error) == Some(403) => Ok(None),
            Err(error) => Err(error),
        }
    }
}

pub struct Listing {
    items: Vec<Value>,
    /// Where a watch carries on.
    pub version: String,
}

/// Drops what no rule reads.
pub fn trimmed(resource: &Resource, mut object: Value) -> Value {
    let edits = object.pointer_mut("/metadata/managedFields").and_then(Value::as_array_mut);
    // Only of a Job is it asked who set which field.
    for edit in edits.into_iter().flatten().filter(|_| resource.kind != "Job") {
        json::remove(edit, "", |key| key == "fieldsV1");
    }
    if resource.is::<ControllerRevision>() {
        json::remove(&mut object, "", |key| key == "data");
    } else if !Snapshot::has_type_for(resource) {
        let is_route = resource.api_version.starts_with("gateway.networking.k8s.io/");
        json::remove(&mut object, "", |key| {
            !(matches!(key, "metadata" | "status") || is_route && key == "spec")
        });
        json::remove(&mut object, "/metadata", |key| key == "annotations");
        json::set(&mut object, &["apiVersion"], &*resource.api_version);
        json::set(&mut object, &["kind"], &*resource.kind);
    }
    for field in ["data", "binaryData"] {
        let values =
            object.get_mut(field).and_then(Value::as_object_mut).into_iter().flat_map(|map| map.values_mut());
        values.filter(|value| value.text().len() > LONGEST_VALUE).for_each(|value| *value = "".into());
    }
    object
}

/// A namespace and a name.
type Key = (String, String);

fn key(namespace: &str, name: &str) -> Key {
    (namespace.to_owned(), name.to_owned())
}

fn unserved(id: &Id) -> Key {
    key(&format!("{}/{}", id.api_version, id.kind), "")
}

#[derive(Clone)]
pub struct Store<K> {
    objects: BTreeMap<Key, Arc<K>>,
    /// By the uid of an object's owner, or of what an event is about. Entries may be out of date.
    related: HashMap<String, BTreeSet<Key>>,
}

impl<K> Default for Store<K> {
    fn default() -> Self {
        Self { objects: BTreeMap::new(), related: HashMap::new() }
    }
}

/// A kind that a snapshot holds.
pub trait Stored: Typed + 'static {
    fn store(snapshot: &Snapshot) -> &Store<Self>;
}

trait AnyStore {
    fn insert(&mut self, object: Value) -> serde_json::Result<()>;
    fn remove(&mut self, key: &Key);
    fn clear(&mut self, namespace: &str);
    fn keys(&self) -> Vec<&Key>;
    fn value(&self, key: &Key) -> Value;
    fn has_owner(&self) -> HashSet<&Key>;
}

impl<K: Serialize + serde::de::DeserializeOwned> AnyStore for Store<K> {
    fn keys(&self) -> Vec<&Key> {
        self.objects.keys().collect()
    }

    fn value(&self, key: &Key) -> Value {
        serde_json::to_value(self.objects.get(key)).unwrap_or_default()
    }

    fn has_owner(&self) -> HashSet<&Key> {
        self.related.values().flatten().collect()
    }

    fn insert(&mut self, object: Value) -> serde_json::Result<()> {
        let key = key(object.namespace(), object.name());
        for relative in
            object["metadata"]["ownerReferences"].list().iter().chain(object.get("involvedObject"))
        {
            self.related.entry(relative["uid"].text().to_owned()).or_default().insert(key.clone());
        }
        self.objects.insert(key, Arc::new(serde_json::from_value(object)?));
        Ok(())
    }

    fn remove(&mut self, key: &Key) {
        self.objects.remove(key);
    }

    fn clear(&mut self, namespace: &str) {
        self.objects.retain(|key, _| key.0 != namespace);
    }
}

macro_rules! snapshot {
    ($($field:ident: $kind:ident,)*) => {
        #[derive(Clone, Default, Serialize, Deserialize)]
        #[serde(into = "Saved", try_from = "Saved")]
        pub struct Snapshot {
            $($field: Store<$kind>,)*
            /// The metadata and status of objects of other kinds, by API version and kind.
            custom: BTreeMap<(String, String), Store<Value>>,
            /// The kinds and namespaces that were listed, so that what is not here does not exist.
            listed: BTreeSet<(String, String)>,
            pub observed: Observed,
        }

        $(impl Stored for $kind {
            fn store(snapshot: &Snapshot) -> &Store<Self> {
                &snapshot.$field
            }
        })*

        impl Snapshot {
            fn has_type_for(resource: &Resource) -> bool {
                $(resource.is::<$kind>())||*
            }

            fn store_for(&mut self, resource: &Resource) -> &mut dyn AnyStore {
                $(if resource.is::<$kind>() {
                    return &mut self.$field;
                })*
                self.custom.entry((resource.api_version.clone(), resource.kind.clone())).or_default()
            }

            /// Each store, with its kind.
            fn stores(&self) -> impl Iterator<Item = (&str, &dyn AnyStore)> {
                let typed = [$((stringify!($kind), &self.$field as &dyn AnyStore)),*];
                typed.into_iter().chain(self.custom.iter().map(|((_, kind), store)| (&**kind, store as &dyn AnyStore)))
            }

            /// A cluster that holds these objects and no others.
            #[cfg(test)]
            pub fn of(objects: impl IntoIterator<Item = Value>) -> Self {
                let mut snapshot = Self::default();
                for object in objects {
                    for namespace in ["", object.namespace()] {
                        snapshot.listed.extend([$(key(stringify!($kind), namespace)),*]);
                    }
                    let resource = Resource::builtin(object["apiVersion"].text(), object["kind"].text());
                    snapshot.insert(&resource, object).unwrap();
                }
                snapshot
            }
        }
    };
}

snapshot! {
    pods: Pod,
    deployments: Deployment,
    replica_sets: ReplicaSet,
    replication_controllers: ReplicationController,
    stateful_sets: StatefulSet,
    daemon_sets: DaemonSet,
    jobs: Job,
    cron_jobs: CronJob,
    events: Event,
    services: Service,
    endpoint_slices: EndpointSlice,
    ingresses: Ingress,
    config_maps: ConfigMap,
    secrets: Secret,
    service_accounts: ServiceAccount,
    claims: PersistentVolumeClaim,
    volumes: PersistentVolume,
    storage_classes: StorageClass,
    nodes: Node,
    namespaces: Namespace,
    controller_revisions: ControllerRevision,
    ingress_classes: IngressClass,
    network_policies: NetworkPolicy,
    autoscalers: HorizontalPodAutoscaler,
    budgets: PodDisruptionBudget,
    roles: Role,
    role_bindings: RoleBinding,
    cluster_role_bindings: ClusterRoleBinding,
}

/// A snapshot as a file holds it.
#[derive(Serialize, Deserialize)]
struct Saved {
    objects: Vec<Value>,
    listed: BTreeSet<(String, String)>,
    observed: Observed,
}

impl From<Snapshot> for Saved {
    fn from(snapshot: Snapshot) -> Self {
        let objects =
            snapshot.stores().flat_map(|(_, store)| store.keys().into_iter().map(|key| store.value(key)));
        Self { objects: objects.collect(), listed: snapshot.listed, observed: snapshot.observed }
    }
}

impl TryFrom<Saved> for Snapshot {
    type Error = anyhow::Error;

    fn try_from(Saved { objects, listed, observed }: Saved) -> Result<Self> {
        let mut snapshot = Self { listed, observed, ..Self::default() };
        for object in objects {
            snapshot
                .insert(&Resource::builtin(object["apiVersion"].text(), object["kind"].text()), object)?;
        }
        Ok(snapshot)
    }
}

impl Snapshot {
    /// Reads these sources afresh, all at once, leaving out those that this account may not list.
    pub async fn load(&mut self, api: &Api, sources: &[Source]) -> Result<()> {
        let listings = api::each(sources.iter().map(|source| source.list(api)).collect()).await?;
        for (source, listing) in sources.iter().zip(listings) {
            if let Some(listing) = listing {
                self.replace(source, listing)?;
            }
        }
        Ok(())
    }

    pub(super) fn replace(&mut self, source: &Source, listing: Listing) -> Result<()> {
        // Events come from several sources, and one that has expired does no harm.
        if !source.resource.is::<Event>() {
            self.store_for(&source.resource).clear(&source.namespace);
        }
        self.listed.insert(key(&source.resource.kind, &source.namespace));
        listing.items.into_iter().try_for_each(|item| self.insert(&source.resource, item))
    }

    pub fn insert(&mut self, resource: &Resource, object: Value) -> Result<()> {
        let inserted = self.store_for(resource).insert(object);
        inserted.with_context(|| format!("cannot read a {} that the cluster sent", resource.kind))
    }

    pub(super) fn remove(&mut self, resource: &Resource, object: &Value) {
        self.store_for(resource).remove(&key(object.namespace(), object.name()));
    }

    pub fn get<K: Stored>(&self, namespace: &str, name: &str) -> Option<&Arc<K>> {
        K::store(self).objects.get(&key(namespace, name))
    }

    pub fn custom(&self, id: &Id) -> Option<&Value> {
        let store = self.custom.get(&(id.api_version.clone(), id.kind.clone()))?;
        store.objects.get(&key(&id.namespace, &id.name)).map(Arc::as_ref)
    }

    /// Whether the kind was listed in this namespace.
    pub fn knows<K: Stored>(&self, namespace: &str) -> bool {
        self.listed.contains(&key(K::KIND, namespace))
    }

    /// Notes that the cluster does not serve this object's kind in its API version.
    pub fn note_unserved(&mut self, id: &Id) {
        self.listed.insert(unserved(id));
    }

    /// Whether it is known that there is no such object.
    pub fn lacks(&self, id: &Id) -> bool {
        let is_absent = || !self.names(&id.kind).contains(&&key(&id.namespace, &id.name));
        self.listed.contains(&unserved(id))
            || self.listed.contains(&key(&id.kind, &id.namespace)) && is_absent()
    }

    /// The namespace and name of each object of a kind.
    pub fn names(&self, kind: &str) -> Vec<&(String, String)> {
        self.stores().filter(|(each, _)| *each == kind).flat_map(|(_, store)| store.keys()).collect()
    }

    /// The objects of a kind as JSON, apart from those that are made from another's template.
    pub fn uncontrolled(&self, kind: &str) -> Vec<Value> {
        let mut found = Vec::new();
        for (_, store) in self.stores().filter(|(each, _)| *each == kind) {
            // An operator's Deployment is still where its pods are described.
            let made =
                if matches!(kind, "Pod" | "ReplicaSet" | "Job") { store.has_owner() } else { HashSet::new() };
            found.extend(
                store.keys().into_iter().filter(|key| !made.contains(key)).map(|key| store.value(key)),
            );
        }
        found
    }

    /// Those in one namespace, by name.
    pub fn all<'a, K: Stored>(&'a self, namespace: &str) -> impl Iterator<Item = &'a Arc<K>> + use<'a, K> {
        let range = key(namespace, "")..key(&format!("{namespace}\0"), "");
        K::store(self).objects.range(range).map(|(_, object)| object)
    }

    pub fn everywhere<K: Stored>(&self) -> impl Iterator<Item = &Arc<K>> {
        K::store(self).objects.values()
    }

    fn related<'a, K: Stored>(&'a self, uid: &str) -> impl Iterator<Item = &'a Arc<K>> + use<'a, K> {
        let store = K::store(self);
        store.related.get(uid).into_iter().flatten().filter_map(|key| store.objects.get(key))
    }

    pub fn owned_by<K: Stored>(&self, uid: &str) -> Vec<&Arc<K>> {
        self.related::<K>(uid)
            .filter(|each| each.controller().is_some_and(|owner| owner.uid == uid))
            .collect()
    }

    /// The events about an object, oldest first.
    pub fn events_about(&self, uid: &str) -> Vec<&Event> {
        let mut found: Vec<&Event> = self.related::<Event>(uid).map(Arc::as_ref).collect();
        found.sort_by_key(|event| events::last_seen(event));
        found
    }

    /// The object in which a pod's template is written.
    pub fn workload_of(&self, pod: &Pod) -> Id {
        let Some(owner) = pod.controller() else { return pod.id() };
        // A Deployment names each ReplicaSet after itself and the template's hash.
        let hash = format!("-{}", pod.label("pod-template-hash"));
        if let Some(name) =
            owner.name.strip_suffix(&hash).filter(|_| owner.kind == "ReplicaSet" && hash != "-")
        {
            return Id::new("apps/v1", "Deployment", pod.namespace(), name);
        }
        let above = match &*owner.kind {
            "ReplicaSet" => {
                self.get::<ReplicaSet>(pod.namespace(), &owner.name).and_then(|set| set.controller())
            }
            "Job" => self.get::<Job>(pod.namespace(), &owner.name).and_then(|job| job.controller()),
            _ => None,
        };
        let top = above.unwrap_or(owner);
        Id::new(&top.api_version, &top.kind, pod.namespace(), &top.name)
    }
}
