//! One object with what it names: the one walker of references.
//!
//! It goes by keys at any depth, so it also finds the pod templates in CronJobs and custom resources.

use std::collections::BTreeSet;

use serde_json::Value;

use super::routes::GATEWAY_API;
use crate::k8s::json::{self, Fields};
use crate::k8s::object::Id;

#[derive(Clone, Debug)]
pub struct Node {
    pub id: Id,
    pub references: Vec<Reference>,
    pub images: BTreeSet<String>,
    pub host_access: BTreeSet<HostAccess>,
    /// Texts that may name an object of any kind: all those in a custom resource, whose fields are
    /// unknown, and the names in a Role.
    mentions: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Reference {
    pub to: Id,
    /// The JSON pointer of the name.
    pub field: String,
    /// The keys that are taken from a ConfigMap or Secret, each with its pointer.
    pub keys: Vec<(String, String)>,
    pub usage: Usage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Usage {
    /// Pods read it as variables or files, so they must restart when it changes.
    Read {
        is_required: bool,
    },
    /// The object cannot work without it.
    Required,
    Optional,
}

impl Usage {
    pub fn is_required(self) -> bool {
        matches!(self, Self::Read { is_required: true } | Self::Required)
    }
}

/// A way in which an object reaches into the node.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum HostAccess {
    Path(String),
    /// A switch such as `privileged` or `hostPID`.
    Switch(String),
    Capability(String),
}

impl Node {
    pub fn of(body: &Value) -> Self {
        let (references, images, host_access, mentions) = Default::default();
        let mut node = Self { id: Id::of(body), references, images, host_access, mentions };
        let is_custom = node.id.is_custom();
        let mut unmounted = Vec::new();
        json::walk_with_pointers(body, &mut |pointer, key, value| {
            node.note_host_access(key, value);
            if pointer.starts_with("/spec/") || pointer.rfind('/') == Some(0) {
                node.note_reference(pointer, key, value);
                unmounted.extend(unmounted_volumes(value).map(|index| format!("{pointer}/volumes/{index}/")));
            }
            if is_custom && pointer.starts_with("/spec/") || key == "resourceNames" {
                let texts = value.list().iter().chain([value]).filter_map(Value::as_str);
                node.mentions.extend(texts.map(str::to_owned));
            }
        });
        let is_ours_to_read = !is_custom || node.id.group_kind().0 == GATEWAY_API;
        for Reference { field, usage, .. } in &mut node.references {
            // The kubelet leaves alone a volume that no container mounts, but the scheduler waits for any claim.
            let is_unmounted = unmounted.iter().any(|volume| field.starts_with(volume));
            match usage {
                Usage::Read { is_required } => *is_required &= !is_custom && !is_unmounted,
                Usage::Required if !is_ours_to_read => *usage = Usage::Optional,
                Usage::Required | Usage::Optional => {}
            }
        }
        node
    }

    /// The ConfigMaps and Secrets that its pods read.
    pub fn reads(&self) -> impl Iterator<Item = &Id> {
        let read = self.references.iter().filter(|each| matches!(each.usage, Usage::Read { .. }));
        read.map(|each| &each.to)
    }

    /// Whether it needs the object; `None` if it does not name it.
    pub(super) fn uses(&self, id: &Id) -> Option<bool> {
        let named = self.references.iter().filter(|each| each.to.key() == id.key());
        let is_in_reach = ["", &*id.namespace].contains(&&*self.id.namespace);
        let mentioned = (is_in_reach && self.mentions.contains(&id.name)).then_some(false);
        named.map(|each| each.usage.is_required()).chain(mentioned).max()
    }

    fn note_host_access(&mut self, key: &str, value: &Value) {
        match key {
            "hostPath" | "local" if key == "hostPath" || self.id.kind == "PersistentVolume" => {
                self.host_access.extend(value["path"].as_str().map(|path| HostAccess::Path(path.to_owned())));
            }
            "privileged" | "hostPID" | "hostIPC" | "hostNetwork" if *value == true => {
                self.host_access.insert(HostAccess::Switch(key.to_owned()));
            }
            "capabilities" => {
                let added = value["add"].list().iter();
                self.host_access.extend(added.map(|name| HostAccess::Capability(name.text().to_owned())));
            }
            _ => {}
        }
    }

    fn note_reference(&mut self, pointer: &str, key: &str, value: &Value) {
        let read = Usage::Read { is_required: value["optional"] != true };
        let (core, rbac) = ("v1", "rbac.authorization.k8s.io/v1");
        match key {
            "image" => self.images.extend(value.as_str().filter(|it| !it.is_empty()).map(str::to_owned)),
            "configMap" | "configMapRef" | "configMapKeyRef" => {
                self.add((core, "ConfigMap"), pointer, value, "name", read);
            }
            "secret" | "secretRef" | "secretKeyRef" => {
                let name = if value.get("secretName").is_some() { "secretName" } else { "name" };
                self.add((core, "Secret"), pointer, value, name, read);
            }
            "secretName" if !pointer.ends_with("/secret/secretName") => {
                self.add((core, "Secret"), pointer, value, "", Usage::Optional);
            }
            "claimName" => self.add((core, "PersistentVolumeClaim"), pointer, value, "", Usage::Required),
            "serviceAccountName" => {
                let usage = if value == "default" { Usage::Optional } else { Usage::Required };
                self.add((core, "ServiceAccount"), pointer, value, "", usage);
            }
            "scaleTargetRef" => {
                let kind = (value["apiVersion"].as_str().unwrap_or("apps/v1"), value["kind"].text());
                self.add(kind, pointer, value, "name", Usage::Required);
            }
            "roleRef" if value["kind"] == "Role" => {
                self.add((rbac, "Role"), pointer, value, "name", Usage::Optional)
            }
            "imagePullSecrets" | "parentRefs" => {
                for (index, item) in value.list().iter().enumerate() {
                    let pointer = format!("{pointer}/{index}");
                    match (key, item["kind"].text()) {
                        ("imagePullSecrets", _) => {
                            self.add((core, "Secret"), &pointer, item, "name", Usage::Optional)
                        }
                        (_, "Gateway") => {
                            self.add(
                                (&format!("{GATEWAY_API}/v1"), "Gateway"),
                                &pointer,
                                item,
                                "name",
                                Usage::Required,
                            );
                        }
                        _ => {}
                    }
                }
            }
            _ => {}
        }
    }

    /// The name is under the key `name` of `value` or, with an empty key, is `value` itself.
    fn add(
        &mut self,
        (api_version, kind): (&str, &str),
        pointer: &str,
        value: &Value,
        name: &str,
        usage: Usage,
    ) {
        let (field, name) = match name {
            "" => (pointer.to_owned(), value.text()),
            key => (format!("{pointer}/{key}"), value[key].text()),
        };
        if name.is_empty() {
            return;
        }
        let items = value["items"].list().iter().enumerate();
        let holders = items.map(|(index, item)| (item, format!("{pointer}/items/{index}/key")));
        let keys = holders
            .chain([(value, format!("{pointer}/key"))])
            .filter_map(|(holder, field)| Some((holder["key"].as_str()?.to_owned(), field)));
        let namespace = value["namespace"].as_str().unwrap_or(&self.id.namespace);
        let to = Id::new(api_version, kind, namespace, name);
        self.references.push(Reference { to, field, keys: keys.collect(), usage });
    }
}

/// If `spec` is a pod's, the indexes of the volumes that no container mounts.
fn unmounted_volumes(spec: &Value) -> impl Iterator<Item = usize> {
    let is_mounted = |volume: &Value| {
        let containers = ["containers", "initContainers"].into_iter().flat_map(|key| spec[key].list());
        containers.flat_map(|each| each["volumeMounts"].list()).any(|mount| mount["name"] == volume["name"])
    };
    let volumes = spec["volumes"].list().iter().enumerate();
    volumes.filter(move |(_, volume)| !is_mounted(volume)).map(|(index, _)| index)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::k8s::fixtures::{object, pod, with};

    fn uses(node: &Node, kind: &str, name: &str) -> Option<bool> {
        node.uses(&Id::new("v1", kind, "shop", name))
    }

    #[test]
    fn a_pod_needs_what_it_names_unless_that_is_optional() {
        let sources =
            json!([{"configMapRef": {"name": "a"}}, {"secretRef": {"name": "b", "optional": true}}]);
        let node = Node::of(&pod("web", json!({"envFrom": sources}), json!({})));
        assert_eq!([uses(&node, "ConfigMap", "a"), uses(&node, "Secret", "b")], [Some(true), Some(false)]);
        assert_eq!(uses(&node, "Secret", "a"), None);
        assert_eq!(node.references[0].field, "/spec/containers/0/envFrom/0/configMapRef/name");
    }

    #[test]
    fn a_volume_is_needed_only_if_it_is_mounted_or_a_claim() {
        let volumes = json!([
            {"name": "a", "projected": {"sources": [{"secret": {"name": "a", "items": [{"key": "k"}]}}]}},
            {"name": "b", "secret": {"secretName": "b"}},
            {"name": "c", "persistentVolumeClaim": {"claimName": "c"}},
        ]);
        let web = pod("web", json!({"volumeMounts": [{"name": "a"}]}), json!({}));
        let node = Node::of(&with(web, json!({"spec": {"volumes": volumes}})));
        let needed = Vec::from_iter(node.references.iter().map(|each| each.usage.is_required()));
        assert_eq!(needed, [true, false, true]);
        assert_eq!(node.references[0].keys[0].1, "/spec/volumes/0/projected/sources/0/secret/items/0/key");
    }

    #[test]
    fn a_custom_resource_may_use_any_name_in_it() {
        let node = Node::of(&object("db.test/v1", "Database", "db", json!({"spec": {"login": "keys"}})));
        assert_eq!(uses(&node, "Secret", "keys"), Some(false));
    }
}
