//! One model of the application: its objects, and the edges by which they refer to, select, route to
//! and call each other. Risks, stamps, staleness, wiring and causes all read it. Nothing here asks
//! the cluster or reads a file.

pub mod addresses;
pub mod calls;
pub mod ingresses;
mod node;
pub mod routes;
pub mod settings;

use std::collections::{BTreeMap, HashMap};
use std::sync::LazyLock;

use k8s_openapi::api::core::v1::Pod;
use serde_json::Value;

pub use self::calls::{Call, Callee, Obstacle};
pub use self::node::{HostAccess, Node, Reference, Usage};
pub use self::routes::Backend;
pub use self::settings::Setting;
use crate::k8s::kinds::WorkloadKind;
use crate::k8s::object::Id;
use crate::k8s::snapshot::Snapshot;
use crate::k8s::typed::Typed;

/// Besides workloads and routes, the kinds that name other objects.
const REFERRERS: [&str; 3] = ["Ingress", "HorizontalPodAutoscaler", "RoleBinding"];

pub struct Application<'a> {
    /// What was seen of the cluster. It is empty for an application that is only declared.
    pub snapshot: &'a Snapshot,
    /// By [`Id::text_key`].
    nodes: BTreeMap<String, Node>,
    backends: Vec<Backend>,
    /// By the uid of what made the pod, since its pods are told the same.
    settings: HashMap<&'a str, Vec<Setting>>,
    calls: Vec<Call<'a>>,
}

impl<'a> Application<'a> {
    /// The application that these objects describe.
    pub fn declared<'b>(objects: impl IntoIterator<Item = &'b Value>) -> Self {
        Self::of_nodes(objects.into_iter().map(Node::of))
    }

    pub fn of_nodes(nodes: impl IntoIterator<Item = Node>) -> Self {
        static NOTHING: LazyLock<Snapshot> = LazyLock::new(Snapshot::default);
        let nodes = nodes.into_iter().map(|node| (node.id.text_key(), node)).collect();
        let (backends, settings, calls) = Default::default();
        Self { snapshot: &NOTHING, nodes, backends, settings, calls }
    }

    /// The application as it runs.
    pub fn observed(snapshot: &'a Snapshot) -> Self {
        let kinds =
            WorkloadKind::ALL.map(WorkloadKind::name).into_iter().chain(REFERRERS).chain(routes::KINDS);
        let objects = kinds.flat_map(|kind| snapshot.uncontrolled(kind));
        let pods: HashMap<_, _> = snapshot.everywhere::<Pod>().map(|pod| (maker(pod), pod)).collect();
        let settings: HashMap<_, _> =
            pods.into_iter().map(|(maker, pod)| (maker, settings::of(snapshot, pod))).collect();
        let calls = calls::all(snapshot, |pod| &settings[maker(pod)]);
        let declared = Self::of_nodes(objects.map(|object| Node::of(&object)));
        Self { snapshot, backends: routes::backends(snapshot), settings, calls, ..declared }
    }

    pub fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.nodes.values()
    }

    pub fn node(&self, id: &Id) -> Option<&Node> {
        self.nodes.get(&id.text_key())
    }

    pub fn references(&self, id: &Id) -> &[Reference] {
        self.node(id).map_or(&[], |node| &node.references)
    }

    /// An object that names this one, and whether it needs it. One that does comes first.
    pub fn user_of(&self, id: &Id) -> Option<(&Id, bool)> {
        let users = self.nodes().filter_map(|node| Some((&node.id, node.uses(id)?)));
        users.min_by_key(|(_, is_required)| !is_required)
    }

    /// Where the Ingresses and the Gateway API's routes lead.
    pub fn backends(&self) -> &[Backend] {
        &self.backends
    }

    /// The variables, arguments and mounted files of one of the snapshot's pods.
    pub fn settings(&self, pod: &Pod) -> &[Setting] {
        self.settings.get(maker(pod)).map_or(&[], Vec::as_slice)
    }

    /// The calls that pods were seen to make, and those that their settings declare.
    pub fn calls(&self) -> &[Call<'a>] {
        &self.calls
    }

    pub fn calls_from(&self, pod: &Pod) -> impl Iterator<Item = &Call<'a>> {
        self.calls().iter().filter(move |call| call.pod.uid() == pod.uid())
    }
}

/// A StatefulSet's pods can be of two revisions at once.
fn maker(pod: &Pod) -> &str {
    pod.controller()
        .filter(|owner| matches!(&*owner.kind, "ReplicaSet" | "Job"))
        .map_or(pod.uid(), |owner| &owner.uid)
}
