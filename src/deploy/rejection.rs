//! What the API server's refusal is about. It names a field only in its words, and helm passes on
//! nothing else.

use std::sync::LazyLock;

use anyhow::Result;
use regex::Regex;
use serde_json::Value;

use super::ledger::Entry;
use super::source::Lookups;
use super::{DeployerSnapshot, Environment};
use crate::k8s::json::Fields;
use crate::k8s::location::{self, Location, Placed};
use crate::k8s::object::{Id, Object};

/// An error of applying an object, at the field that it names.
pub fn placed(object: &Object, error: &anyhow::Error) -> Placed {
    let field = refused_field(&object.body, &error.root_cause().to_string());
    Placed { words: format!("{error:#}"), object: Some(object.id.clone()), location: object.locate(&field) }
}

/// The object that helm's error is about.
pub fn named_in<'a>(objects: &'a [Object], words: &str) -> Option<&'a Object> {
    objects.iter().find(|Object { id, .. }| {
        let Id { api_version, kind, namespace, name } = id;
        let group = api_version.split_once('/').map(|(group, _)| format!(".{group}")).unwrap_or_default();
        let forms = [
            format!("{kind}{group} \"{name}\" is invalid"),
            format!("{}s{group} \"{name}\" is forbidden", kind.to_lowercase()),
            format!("{namespace}/{name}; {api_version}, Kind={kind})"),
            format!("{namespace}/{name}; /{api_version}, Kind={kind})"),
            format!("{namespace}/{name} {api_version}, Kind={kind}"),
            format!("{namespace}/{name} /{api_version}, Kind={kind}"),
            format!("name: \"{name}\" namespace: \"{namespace}\" from \"\": no matches for kind \"{kind}\""),
        ];
        forms.iter().any(|form| words.contains(form))
    })
}

/// The JSON pointer for the first path such as `spec.ports[0].name` or `.spec.containers[name="a"].x`
/// that begins at one of the object's keys.
fn refused_field(body: &Value, words: &str) -> String {
    static PATH: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?:^|[ \["])((?:[.A-Za-z][^\s:"\[\]]*(?:\[[^\]]*\])*)+)(?::|"| of type)"#)
            .expect("it is valid")
    });
    let follow = |path: &str| {
        // A decoding error puts the name of a Go type first.
        let path = path
            .strip_prefix(|c: char| c.is_ascii_uppercase())
            .map_or(Some(path), |it| Some(it.split_once('.')?.1))?;
        let (mut rest, mut value, mut pointer) = (path.trim_start_matches('.'), body, String::new());
        while let Some((step, after)) = next_step(value, rest) {
            pointer += &format!("/{}", location::step(&step));
            (value, rest) = (location::child(value, &step), after.trim_start_matches('.'));
        }
        Some(pointer).filter(|pointer| !pointer.is_empty())
    };
    let found = PATH.captures_iter(words).find_map(|groups| follow(&groups[1]));
    let Some(pointer) = found else { return String::new() };
    // A bad label is told by its text, at the map that holds it.
    let quoted = words.split_once("Invalid value: \"").and_then(|(_, rest)| rest.split('"').next());
    let mut entries = body.pointer(&pointer).and_then(Value::as_object).into_iter().flatten();
    let entry = entries.find(|(key, value)| quoted.is_some_and(|text| *key == text || *value == text));
    entry.map_or(pointer.clone(), |(key, _)| format!("{pointer}/{}", location::step(key)))
}

/// The key or index with which a path begins, and the rest of it.
fn next_step<'a>(value: &Value, path: &'a str) -> Option<(String, &'a str)> {
    if let Some((inside, rest)) = path.strip_prefix('[').and_then(|it| it.split_once(']')) {
        let Some((key, wanted)) = inside.split(',').next()?.split_once('=').filter(|_| value.is_array())
        else {
            return Some((inside.to_owned(), rest));
        };
        let wanted: Value = serde_json::from_str(wanted).ok()?;
        return Some((value.list().iter().position(|item| item[key] == wanted)?.to_string(), rest));
    }
    if let [_] = value.list() {
        return Some(("0".to_owned(), path)).filter(|_| !path.is_empty());
    }
    // A key may hold dots itself.
    let after = |key: &String| {
        path.strip_prefix(key.as_str()).filter(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
    };
    let keys = value.as_object()?.keys().filter_map(|key| Some((key.clone(), after(key)?)));
    keys.max_by_key(|(key, _)| key.len()).filter(|(key, _)| !key.is_empty())
}

/// The limit of a ResourceQuota that has refused an object, or its pods.
pub struct Quota {
    pub id: Id,
    pub field: String,
    pub hint: String,
}

impl Quota {
    pub fn exceeded(refused: &Id, words: &str) -> Option<Self> {
        let (name, rest) = words.split_once("exceeded quota: ")?.1.split_once(", requested: ")?;
        let (requested, rest) = rest.split_once(", used: ")?;
        let (used, rest) = rest.split_once(", limited: ")?;
        let limit = rest.split_whitespace().next()?;
        let (resource, _) = limit.split_once('=')?;
        let hint = format!(
            "ResourceQuota {name} allows {limit}, with {used} in use, and {} {} asks for {requested} more; \
             raise the quota or ask for less",
            refused.kind, refused.name
        );
        let field = format!("/spec/hard/{}", location::step(resource));
        Some(Self { id: Id::new("v1", "ResourceQuota", &refused.namespace, name), field, hint })
    }

    /// Any of the project's deployers may hold it.
    pub async fn locate(&self, env: &Environment) -> Result<Option<Location>> {
        for name in env.project.config.deployers.keys() {
            if Entry::load(&env.cluster, name)?.is_some_and(|entry| entry.objects.contains(&self.id)) {
                let objects =
                    DeployerSnapshot::load(&env.project, name).await.render(env, Lookups::Empty).await;
                if let Some(quota) = objects.unwrap_or_default().iter().find(|it| it.id == self.id) {
                    return Ok(quota.locate(&self.field));
                }
            }
        }
        Ok(None)
    }
}
