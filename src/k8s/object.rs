//! Kubernetes objects, as read from manifests.

use std::fmt;

use anyhow::{Context, Result, bail, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::json::{self, Fields};
use super::yaml;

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

    /// Whether it has a rollout to wait for.
    pub fn is_workload(&self) -> bool {
        self.runs_once()
            || matches!(
                self.group_kind(),
                ("apps", "Deployment" | "StatefulSet" | "DaemonSet" | "ReplicaSet")
            )
    }

    /// Whether a change means making it anew.
    pub fn runs_once(&self) -> bool {
        matches!(self.group_kind(), ("batch", "Job") | ("", "Pod"))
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
    /// admission looks up for others, what pods read, the workloads, and last what would call into
    /// pods that are not there yet.
    pub fn stage(&self) -> u8 {
        match self.group_kind() {
            ("", "Namespace") => 0,
            _ if self.is_definition() => 0,
            ("", "ServiceAccount" | "ResourceQuota" | "LimitRange")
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
}

impl Object {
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

/// The objects in a manifest, with lists taken apart.
pub fn parse(bytes: &[u8], origin: &str) -> Result<Vec<Object>> {
    objects(yaml::documents(bytes).with_context(|| origin.to_owned())?, origin)
}

/// As [`parse`], for what helm rendered.
pub fn parse_rendered(bytes: &[u8], origin: &str) -> Result<Vec<Object>> {
    objects(yaml::rendered_documents(bytes).with_context(|| origin.to_owned())?, origin)
}

fn objects(mut pending: Vec<Value>, origin: &str) -> Result<Vec<Object>> {
    pending.reverse();
    let mut objects = Vec::new();
    while let Some(mut body) = pending.pop() {
        // helm and kubectl take anything with `items` for a list, whatever its kind.
        match body.get_mut("items").map(Value::take) {
            Some(Value::Array(items)) => {
                pending.extend(items.into_iter().rev().map(|item| with_kind_of(&body, item)));
            }
            Some(Value::Null) => {}
            Some(_) => bail!("{origin}: `items` must be a list"),
            None => {
                let position = objects.len() + 1;
                let id = check(&mut body).with_context(|| format!("{origin}, object {position}"))?;
                objects.push(Object { id, body, origin: origin.to_owned() });
            }
        }
    }
    Ok(objects)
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
    fn scalars_mean_what_they_mean_to_kubectl() {
        let text = format!("{HEAD}x: {{mode: 0644, flag: yes, quoted: '0644', 8080: port}}\n");
        let body = parse(text.as_bytes(), "a.yaml").unwrap().remove(0).body;
        let expected = serde_json::json!({"mode": 420, "flag": true, "quoted": "0644", "8080": "port"});
        assert_eq!(body["x"], expected);
    }

    #[test]
    fn a_commit_that_looks_like_a_huge_number_is_text() {
        let text =
            format!("{HEAD}x: {{a: 5e12345, b: '5e12345', c: web:5e12345, d: 5e123456, e: 1E999, f: 1e3}}\n");
        let expected = serde_json::json!(
            {"a": "5e12345", "b": "5e12345", "c": "web:5e12345", "d": "5e123456", "e": "1E999", "f": 1000.0}
        );
        assert_eq!(parse(text.as_bytes(), "a.yaml").unwrap()[0].body["x"], expected);
    }

    #[test]
    fn only_a_chart_may_repeat_a_key() {
        let text = format!("{HEAD}data: {{a: first, a: last}}\n");
        assert_eq!(parse_rendered(text.as_bytes(), "a.yaml").unwrap()[0].body["data"]["a"], "last");
        assert!(error(&text).contains("duplicate") && !error(&text).contains("Options"), "{}", error(&text));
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
        assert!(error(&format!("{HEAD}kind: Pod\n")).contains("line 4"));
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
