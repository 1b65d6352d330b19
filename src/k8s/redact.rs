//! Keeping Secrets' values out of results.

use std::collections::BTreeSet;

use aho_corasick::{AhoCorasick, AhoCorasickKind, MatchKind};
use anyhow::Result;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;

use super::api::{Api, Resource, status_of};
use super::json::{self, Fields};
use super::object::Id;
use crate::session::output::clip;

pub const HIDDEN: &str = "(hidden)";

/// Shorter values, such as `true` or `admin`, would blot out ordinary words.
const SHORTEST_VALUE: usize = 6;
/// A longer value is known by its lines, and a longer line by its start.
const LONGEST: usize = 4096;

/// The values of some Secrets, in the forms in which they turn up in text.
#[derive(Clone, Debug, Default)]
pub struct Secrets(BTreeSet<String>);

impl Secrets {
    pub fn add_value(&mut self, value: &[u8]) {
        let text = String::from_utf8_lossy(value);
        if text.trim().len() < SHORTEST_VALUE {
            return;
        }
        let lines = text.lines().map(str::trim);
        let assigned = lines.clone().filter_map(assigned_value);
        let encoded = BASE64_STANDARD.encode(value);
        for form in lines.chain(assigned).chain([text.trim(), &encoded]) {
            if form.len() >= SHORTEST_VALUE {
                self.0.insert(form[..form.floor_char_boundary(LONGEST)].to_owned());
            }
        }
    }

    /// Takes a Secret, even a malformed one.
    pub fn add_secret(&mut self, secret: &Value) {
        for field in ["data", "stringData"] {
            for value in secret[field].as_object().into_iter().flat_map(|data| data.values()) {
                let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
                match BASE64_STANDARD.decode(&text) {
                    Ok(decoded) if field == "data" => self.add_value(&decoded),
                    _ => self.add_value(text.as_bytes()),
                }
            }
        }
    }

    pub fn extend(&mut self, other: &Self) {
        self.0.extend(other.0.iter().cloned());
    }

    /// Adds the Secrets in these namespaces, where this account may read them.
    pub async fn add_live(&mut self, api: &Api, namespaces: BTreeSet<String>) -> Result<()> {
        for namespace in namespaces.iter().filter(|namespace| !namespace.is_empty()) {
            let Ok(path) = Resource::builtin("v1", "Secret").path(namespace) else { continue };
            let filter = [("fieldSelector", "type!=helm.sh/release.v1")];
            match api.scan(&path, &filter, |secret| self.add_secret(&secret)).await {
                Err(error) if status_of(&error) == Some(403) => {}
                other => other?,
            }
        }
        Ok(())
    }

    pub fn redactor(&self) -> Result<Redactor> {
        let mut builder = AhoCorasick::builder();
        builder.match_kind(MatchKind::LeftmostLongest).kind(Some(AhoCorasickKind::NoncontiguousNFA));
        Ok(Redactor(builder.build(&self.0)?))
    }
}

/// The value in a line such as `PASSWORD="hunter2"`.
fn assigned_value(line: &str) -> Option<&str> {
    let (key, value) = line.trim_start_matches("export ").split_once('=')?;
    let is_name = key.trim_end().chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c));
    is_name.then(|| value.trim().trim_matches(['"', '\'']))
}

/// Blots known values out of free text, such as a log line that prints a password.
pub struct Redactor(AhoCorasick);

impl Redactor {
    /// For the Secrets that pods in these namespaces could have read.
    pub async fn for_namespaces(api: &Api, namespaces: BTreeSet<String>) -> Result<Self> {
        let mut secrets = Secrets::default();
        secrets.add_live(api, namespaces).await?;
        secrets.redactor()
    }

    pub fn text(&self, text: &str) -> String {
        let mut clean = String::with_capacity(text.len());
        self.0.replace_all_with(text, &mut clean, |_, _, clean| {
            clean.push_str(HIDDEN);
            true
        });
        clean
    }

    /// Redacts first, so that the cut cannot leave the start of a value behind.
    pub fn clipped(&self, text: &str, bytes: usize) -> String {
        clip(&self.text(text), bytes)
    }

    /// Redacts every string but those that say which object is meant.
    pub fn object(&self, value: &mut Value) {
        match value {
            Value::String(text) => *text = self.text(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.object(item)),
            Value::Object(fields) => {
                for (key, value) in fields {
                    if !matches!(key.as_str(), "apiVersion" | "kind" | "name" | "namespace") {
                        self.object(value);
                    }
                }
            }
            _ => {}
        }
    }
}

/// Drops the bookkeeping that tools leave on an object, some of which repeats all of it.
pub fn drop_bookkeeping(object: &mut Value) {
    json::remove(object, "/metadata", |key| matches!(key, "managedFields" | "resourceVersion"));
    json::remove(object, "/metadata/annotations", |key| {
        key == "kubectl.kubernetes.io/last-applied-configuration" || key.starts_with("xianyun/")
    });
    if object["metadata"]["annotations"].as_object().is_some_and(serde_json::Map::is_empty) {
        json::remove(object, "/metadata", |key| key == "annotations");
    }
}

/// The JSON pointers of the maps in an object whose values no result may hold.
pub fn private_maps(object: &Value) -> &'static [&'static str] {
    // Some controllers copy a Secret's values into its annotations.
    if Id::of(object).is_secret() { &["/data", "/metadata/annotations"] } else { &[] }
}

/// Replaces each value in the [`private_maps`]. Where `before` has another value under the same
/// key, the two get different words, so that a diff shows the change.
pub fn hide_values(object: &mut Value, before: Option<&Value>) {
    for pointer in private_maps(object) {
        let Some(Value::Object(fields)) = object.pointer_mut(pointer) else { continue };
        for (key, value) in fields {
            let old = before.and_then(|before| before.pointer(pointer)?.get(key));
            let changed = old.is_some_and(|old| old.text() != value.text());
            *value = if changed { "(hidden, changed)" } else { HIDDEN }.into();
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn values_are_blotted_out_plain_encoded_and_by_line() {
        let mut secrets = Secrets::default();
        let key = "first-line-of-the-key\nsecond-line-of-the-key\n";
        secrets.add_secret(&json!({"data": {"a": "aHVudGVyMg=="}, "stringData": {"b": key, "c": "on"}}));
        let redactor = secrets.redactor().unwrap();
        assert_eq!(
            redactor.text("on hunter2 aHVudGVyMg== second-line-of-the-key"),
            "on (hidden) (hidden) (hidden)"
        );
        assert!(!redactor.clipped("é hunter2", 8).contains("hunt"));
    }

    #[test]
    fn a_file_of_short_lines_is_blotted_out_line_by_line_and_value_by_value() {
        let mut secrets = Secrets::default();
        secrets.add_value(b"PW='Canary7391'\r\n55512345\nurl://db?mode=strict\n");
        let redactor = secrets.redactor().unwrap();
        let lines =
            ["PW='Canary7391'", "as Canary7391", "55512345", "strict"].map(|line| redactor.text(line));
        assert_eq!(lines, ["(hidden)", "as (hidden)", "(hidden)", "strict"]);
    }
}
