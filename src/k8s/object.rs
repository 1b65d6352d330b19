//! Kubernetes objects, as read from manifests.

use std::fmt;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::json::{self, Fields};
use super::kinds::WorkloadKind;
use super::location::{Location, SourceFile, Written};
use super::yaml::{self, Document, Memory};
use crate::sys::budget::Budget;

/// The most objects in one deployer.
pub const MAX_OBJECTS: usize = 10_000;

/// On a Job, a bare pod or a ReplicaSet's pods: a digest of all that they are made from, which
/// tells when they must be made anew.
pub const DIGEST: &str = "xianyun/digest";

/// Which object is meant.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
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
    /// `None` if no file of the project holds it, as for a remote chart.
    pub written: Option<Written>,
    /// Its file's part of the call's budget, which is free again once all its objects are dropped.
    _memory: Arc<Memory>,
}

impl Object {
    /// Where the field at a JSON pointer such as `/spec/ports/0/targetPort` is written, or else its
    /// nearest parent that is. The empty pointer gives the object itself. This reads one document
    /// again, so it suits failures and not every object.
    pub fn locate(&self, pointer: &str) -> Option<Location> {
        Some(self.written.as_ref()?.locate(&self.id.kind, pointer))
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

/// Whose way of applying an object is followed.
#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    /// `kubectl apply` leaves out a key whose value is null.
    Kubectl,
    /// helm sends it, and the cluster stores an empty value.
    Helm,
}

/// The objects in one manifest that is read by itself.
pub fn parse(bytes: &[u8], origin: &str) -> Result<Vec<Object>> {
    parse_within(bytes, origin, Dialect::Kubectl, &Budget::default())
}

/// The objects in a manifest, with lists taken apart.
pub fn parse_within(bytes: &[u8], origin: &str, dialect: Dialect, budget: &Budget) -> Result<Vec<Object>> {
    let text = yaml::decode(bytes).with_context(|| origin.to_owned())?;
    let mut memory = Memory::new(budget);
    let documents = yaml::read(&text, &mut memory).with_context(|| origin.to_owned())?;
    let (file, memory) = (Arc::new(SourceFile { path: origin.to_owned(), text }), Arc::new(memory));
    let mut objects = Vec::new();
    for Document { value, range, lines_before } in documents {
        let mut pending = vec![(value, Vec::new())];
        while let Some((mut body, items)) = pending.pop() {
            // helm and kubectl take anything with `items` for a list, whatever its kind.
            match body.get_mut("items").map(Value::take) {
                Some(Value::Array(list)) => {
                    let list = list.into_iter().enumerate().rev();
                    pending.extend(
                        list.map(|(at, item)| (with_kind_of(&body, item), [&items[..], &[at]].concat())),
                    );
                }
                Some(Value::Null) => {}
                Some(_) => bail!("{origin}: `items` must be a list"),
                None => {
                    if dialect == Dialect::Kubectl {
                        drop_nulls_but_annotations(&mut body);
                    }
                    let position = objects.len() + 1;
                    let id = check(&mut body).with_context(|| format!("{origin}, object {position}"))?;
                    let written = Some(Written::Document {
                        file: file.clone(),
                        range: range.clone(),
                        lines_before,
                        items,
                    });
                    objects.push(Object {
                        id,
                        body,
                        origin: origin.to_owned(),
                        written,
                        _memory: memory.clone(),
                    });
                }
            }
        }
    }
    Ok(objects)
}

fn drop_nulls_but_annotations(body: &mut Value) {
    fn drop_nulls(value: &mut Value) {
        match value {
            Value::Object(fields) => {
                fields.retain(|_, value| !value.is_null());
                fields.values_mut().for_each(drop_nulls);
            }
            Value::Array(items) => items.iter_mut().for_each(drop_nulls),
            _ => {}
        }
    }
    if let Some(Value::Object(annotations)) = body.pointer_mut("/metadata/annotations") {
        annotations.values_mut().filter(|value| value.is_null()).for_each(|value| *value = "".into());
    }
    drop_nulls(body);
}

/// The items of a `ConfigMapList` need not say what they are.
fn with_kind_of(list: &Value, mut item: Value) -> Value {
    if item["kind"].is_null() && item["apiVersion"].is_null() {
        json::set(&mut item, &["apiVersion"], list["apiVersion"].text());
        json::set(&mut item, &["kind"], list["kind"].text().trim_end_matches("List"));
    }
    item
}

fn check(body: &mut Value) -> Result<Id> {
    ensure!(body.is_object(), "it is not a map of apiVersion, kind, metadata and the rest");
    let id = Id::of(body);
    ensure!(id.kind != "Kustomization" || !id.name.is_empty(), "name its folder with `kustomize:`");
    for (field, value) in [("apiVersion", &id.api_version), ("kind", &id.kind), ("metadata.name", &id.name)] {
        ensure!(!value.is_empty(), "{field} is missing, or is not text");
    }
    let namespace = &body["metadata"]["namespace"];
    ensure!(namespace.is_null() || namespace.is_string(), "metadata.namespace is not text");
    // helm reads these keys in any letter case, and would see a hook that no review saw.
    for (fields, known) in [(&*body, "metadata"), (&body["metadata"], "annotations")] {
        for key in fields.as_object().into_iter().flat_map(|fields| fields.keys()) {
            let is_lookalike = key != known && key.to_uppercase() == known.to_uppercase();
            ensure!(!is_lookalike, "write `{key}` as `{known}`");
        }
    }
    if id.is_secret() {
        fold_string_data(body).with_context(|| id.to_string())?;
    }
    Ok(id)
}

/// Moves `stringData` into `data`, where server-side apply can track it, and catches the
/// mistakes for which the cluster's own error would quote a value.
fn fold_string_data(secret: &mut Value) -> Result<()> {
    let mut data = serde_json::Map::new();
    for field in ["data", "stringData"] {
        let entries = match secret.as_object_mut().and_then(|secret| secret.remove(field)) {
            None | Some(Value::Null) => continue,
            Some(Value::Object(entries)) => entries,
            Some(_) => bail!("{field} must be a map"),
        };
        for (key, value) in entries {
            let value = match value {
                Value::Null => String::new(),
                Value::String(text) => text,
                _ => bail!("{field}.{key} must be text; put it in quotes"),
            };
            let encoded = match field {
                "data" => value.replace(['\r', '\n'], ""),
                _ => BASE64_STANDARD.encode(value),
            };
            ensure!(
                BASE64_STANDARD.decode(&encoded).is_ok(),
                "data.{key} is not base64; plain text belongs in stringData"
            );
            data.insert(key, encoded.into());
        }
    }
    if !data.is_empty() {
        secret["data"] = data.into();
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEAD: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\n";

    fn error(text: &str) -> String {
        format!("{:#}", parse(text.as_bytes(), "a.yaml").unwrap_err())
    }

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        let clean = format!("{HEAD}data:\n  page: |\n    one\n    two\n");
        let body = |text: &str| parse(text.as_bytes(), "a.yaml").unwrap().remove(0).body;
        assert_eq!(body(&clean)["data"]["page"], "one\ntwo\n");
        for saved in [
            format!("\u{feff}{clean}"),
            format!("\u{feff}# joined\n---\n\u{feff}{clean}"),
            clean.replace('\n', "\r\n"),
            format!("\n---\n# nothing\n---\n{clean}---\n"),
        ] {
            assert_eq!(body(&saved), body(&clean), "{saved:?}");
        }
    }

    #[test]
    fn utf_16_is_read_as_powershell_saves_it() {
        let saved: Vec<u8> = format!("\u{feff}{HEAD}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(parse(&saved, "a.yaml").unwrap()[0].id.name, "a");
    }

    #[test]
    fn kubectl_drops_a_null_and_helm_sends_it() {
        let text = format!("{HEAD}data: {{a: null}}\n");
        let data = |dialect| {
            parse_within(text.as_bytes(), "a", dialect, &Budget::default()).unwrap()[0].body["data"]
                .to_string()
        };
        assert_eq!([data(Dialect::Kubectl), data(Dialect::Helm)], ["{}", r#"{"a":null}"#]);
    }

    #[test]
    fn a_typed_list_says_what_its_items_are() {
        let text = "apiVersion: v1\nkind: ConfigMapList\nitems: [{metadata: {name: a}}]";
        assert_eq!(parse(text.as_bytes(), "a.yaml").unwrap()[0].id, Id::new("v1", "ConfigMap", "", "a"));
    }

    #[test]
    fn lists_are_taken_apart_at_any_depth() {
        let item = r#"{"apiVersion":"v1","kind":"Pod","metadata":{"name":"p"}}"#;
        let text = format!(r#"{{"kind":"Anything","items":[{{"items":[{item}]}},{item}]}}"#);
        assert_eq!(parse(text.as_bytes(), "a.json").unwrap().len(), 2);
    }

    #[test]
    fn mistakes_are_named() {
        assert!(error(&format!("{HEAD}---\nkind: Pod\n")).contains("a.yaml, object 2: apiVersion"));
        assert!(error(&format!("{HEAD}data: a: b\n")).contains("line 4"));
        assert!(error(&format!("{HEAD}Metadata: {{}}\n")).contains("write `Metadata` as"));
    }

    #[test]
    fn a_broken_secret_is_never_quoted() {
        let head = HEAD.replace("ConfigMap", "Secret");
        for rest in [
            "stringData: {pin: 73737373}",
            "stringData: [pin73737373]",
            "data: {pin: 'no 73737373'}",
            "stringData: {pin: '73737373}",
        ] {
            assert!(!error(&format!("{head}{rest}\n")).contains("73737373"), "{rest}");
        }
    }
}
