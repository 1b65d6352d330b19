//! Kubernetes objects, and their ids.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::json::{self, Fields};
use super::kinds::WorkloadKind;
use super::location::{self, Location, Placed, Written};
use super::yaml::Memory;

/// The most objects in one deployer.
pub const MAX_OBJECTS: usize = 10_000;

/// On a Job, a bare pod or a ReplicaSet's pods: a digest of all that they are made from, which
/// tells when they must be made anew.
pub const DIGEST: &str = "xianyun/digest";

/// Kubernetes's own projects that are installed as definitions.
const CUSTOM_GROUPS: [&str; 3] =
    ["autoscaling.k8s.io", "gateway.networking.k8s.io", "snapshot.storage.k8s.io"];

/// Which object is meant.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Id {
    pub api_version: String,
    pub kind: String,
    /// Empty for a kind that has no namespace.
    pub namespace: String,
    pub name: String,
}

impl Id {
    /// See [`Self::stage`].
    pub const LAST_STAGE: u8 = 4;

    pub fn new(api_version: &str, kind: &str, namespace: &str, name: &str) -> Self {
        Self {
            api_version: api_version.to_owned(),
            kind: kind.to_owned(),
            namespace: namespace.to_owned(),
            name: name.to_owned(),
        }
    }

    pub fn of(body: &Value) -> Self {
        Self::new(body["apiVersion"].text(), body["kind"].text(), body.namespace(), body.name())
    }

    /// The API group and kind. The core group is empty.
    pub fn group_kind(&self) -> (&str, &str) {
        (self.api_version.split_once('/').map_or("", |(group, _)| group), &self.kind)
    }

    /// What two ids of one object share, whichever API version each names.
    pub fn key(&self) -> ((&str, &str), &str, &str) {
        (self.group_kind(), &self.namespace, &self.name)
    }

    /// [`Self::key`] as one text.
    pub fn text_key(&self) -> String {
        let ((group, kind), namespace, name) = self.key();
        format!("{group}/{kind}/{namespace}/{name}")
    }

    /// Whether it is a ConfigMap or a Secret.
    pub fn is_configuration(&self) -> bool {
        matches!(self.group_kind(), ("", "ConfigMap" | "Secret"))
    }

    pub fn workload_kind(&self) -> Option<WorkloadKind> {
        let (group, kind) = self.group_kind();
        WorkloadKind::of(group, kind)
    }

    /// The JSON pointer of its pods' spec. A custom kind is taken to follow a Deployment in that.
    pub fn pod_spec(&self) -> &'static str {
        self.workload_kind().unwrap_or(WorkloadKind::Deployment).pod_spec()
    }

    /// `Deployment api`, for a sentence in which the namespace is plain.
    pub fn short(&self) -> String {
        format!("{} {}", self.kind, self.name)
    }

    /// Whether it has a rollout to wait for.
    pub fn is_workload(&self) -> bool {
        self.workload_kind().is_some_and(|kind| kind != WorkloadKind::CronJob)
    }

    /// Whether a change means making it anew.
    pub fn runs_once(&self) -> bool {
        self.workload_kind().is_some_and(WorkloadKind::runs_once)
    }

    pub fn is_definition(&self) -> bool {
        self.group_kind() == ("apiextensions.k8s.io", "CustomResourceDefinition")
    }

    /// Whether its kind comes from a CustomResourceDefinition, going by its group's name.
    pub fn is_custom(&self) -> bool {
        let group = self.group_kind().0;
        group.contains('.') && (!group.ends_with(".k8s.io") || CUSTOM_GROUPS.contains(&group))
    }

    pub fn is_secret(&self) -> bool {
        self.group_kind() == ("", "Secret")
    }

    /// Whether deleting it can delete stored data.
    pub fn holds_data(&self) -> bool {
        self.is_definition()
            || matches!(
                self.group_kind(),
                ("", "PersistentVolumeClaim" | "PersistentVolume" | "Namespace") | ("apps", "StatefulSet")
            )
    }

    /// Objects are applied by rising stage and deleted by falling stage: what holds others, what
    /// admission or a claim looks up, what pods read, the workloads, and last what would call into
    /// pods that are not there yet.
    pub fn stage(&self) -> u8 {
        match self.group_kind() {
            ("", "Namespace") => 0,
            _ if self.is_definition() => 0,
            ("", "ServiceAccount" | "ResourceQuota" | "LimitRange" | "PersistentVolume")
            | ("rbac.authorization.k8s.io", "Role" | "ClusterRole")
            | ("storage.k8s.io", "StorageClass") => 1,
            _ if self.is_workload() => 3,
            ("admissionregistration.k8s.io" | "apiregistration.k8s.io", _) => Self::LAST_STAGE,
            _ => 2,
        }
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.namespace.as_str() {
            "" => write!(f, "{} {}", self.kind, self.name),
            namespace => write!(f, "{} {namespace}/{}", self.kind, self.name),
        }
    }
}

/// An object to apply.
#[derive(Clone, Debug)]
pub struct Object {
    pub id: Id,
    pub body: Value,
    /// The file or template that it came from.
    pub origin: String,
    /// What it was made from.
    pub written: Arc<dyn Written>,
    /// Its file's part of the call's budget, which is free again once all its objects are dropped.
    pub(super) _memory: Arc<Memory>,
}

impl Object {
    /// Where the field at a JSON pointer such as `/spec/ports/0/targetPort` is written, or else its
    /// nearest parent that is. The empty pointer gives the object itself. This reads one document
    /// again, so it suits failures and not every object.
    pub fn locate(&self, pointer: &str) -> Option<Location> {
        self.written.locate(&self.body, &location::steps(pointer), None)
    }

    /// Where a line, from 1, of the text at a JSON pointer is written, or else the field itself.
    pub fn locate_line(&self, pointer: &str, line: u32) -> Option<Location> {
        self.written.locate(&self.body, &location::steps(pointer), Some(line))
    }

    /// Its name as the files have it, without what kustomize adds.
    pub fn written_name(&self) -> &str {
        self.written.name().unwrap_or(&self.id.name)
    }

    /// The error for a mistake in a field.
    pub fn mistake(&self, pointer: &str, words: &str) -> Placed {
        let object = Some(self.id.clone()).filter(|id| !id.kind.is_empty() && !id.name.is_empty());
        let name = object.as_ref().map(|id| format!("{id}: ")).unwrap_or_default();
        Placed { words: format!("{}: {name}{words}", self.origin), object, location: self.locate(pointer) }
    }

    /// Whether helm makes it around an upgrade, instead of as a part of the release.
    pub fn is_helm_hook(&self) -> bool {
        self.body["metadata"]["annotations"].get("helm.sh/hook").is_some()
    }

    pub fn annotate(&mut self, key: &str, value: &str) {
        json::set(&mut self.body, &["metadata", "annotations", key], value);
    }

    pub fn set_namespace(&mut self, namespace: &str) {
        namespace.clone_into(&mut self.id.namespace);
        match namespace {
            "" => json::remove(&mut self.body, "/metadata", |key| key == "namespace"),
            _ => json::set(&mut self.body, &["metadata", "namespace"], namespace),
        }
    }
}
