//! Reading objects from manifests.

use std::fmt;
use std::sync::Arc;

use anyhow::Result;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;

use super::json::{self, Fields};
use super::location::{self, Placed, SourceFile, Written};
use super::object::{Id, Object};
use super::yaml::{self, Document, Memory};
use crate::sys::budget::Budget;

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

/// The objects in a manifest, with lists taken apart. An error is [`Placed`].
pub fn parse_within(bytes: &[u8], origin: &str, dialect: Dialect, budget: &Budget) -> Result<Vec<Object>> {
    read(bytes, origin, dialect, budget, None)
}

/// The same for what a tool has printed. `trace` says what each object was made from.
pub fn parse_rendered(
    bytes: &[u8],
    origin: &str,
    dialect: Dialect,
    budget: &Budget,
    trace: Trace<'_>,
) -> Result<Vec<Object>> {
    read(bytes, origin, dialect, budget, Some(trace))
}

type Trace<'a> = &'a dyn Fn(&Id) -> Arc<dyn Written>;

fn read(
    bytes: &[u8],
    origin: &str,
    dialect: Dialect,
    budget: &Budget,
    trace: Option<Trace<'_>>,
) -> Result<Vec<Object>> {
    let unreadable = |error: anyhow::Error| {
        let error = error.context(origin.to_owned());
        match trace {
            Some(trace) => {
                Placed::new(&error, || trace(&Id::of(&Value::Null)).locate(&Value::Null, &[], None))
            }
            None => Placed::in_file(&error, origin),
        }
    };
    let text = yaml::decode(bytes).map_err(unreadable)?;
    let mut memory = Memory::new(budget);
    let documents = yaml::read(&text, &mut memory).map_err(unreadable)?;
    let (file, memory) = (Arc::new(SourceFile { path: origin.to_owned(), text }), Arc::new(memory));
    let mut objects = Vec::new();
    for Document { value, range, lines_before } in documents {
        let mut pending = vec![(value, Vec::new())];
        while let Some((mut body, items)) = pending.pop() {
            // helm and kubectl take anything with `items` for a list, whatever its kind.
            if let Some(list @ (Value::Array(_) | Value::Null)) = body.get_mut("items") {
                let list = if let Value::Array(list) = list.take() { list } else { Vec::new() };
                let list = list.into_iter().enumerate().rev();
                pending
                    .extend(list.map(|(at, item)| (with_kind_of(&body, item), [&items[..], &[at]].concat())));
                continue;
            }
            if dialect == Dialect::Kubectl {
                drop_nulls_but_annotations(&mut body);
            }
            let (id, checked) = (Id::of(&body), check(&mut body));
            let written = match trace {
                Some(trace) => trace(&id),
                None => Arc::new(location::Document {
                    file: file.clone(),
                    range: range.clone(),
                    lines_before,
                    items,
                }),
            };
            let object = Object { id, body, origin: origin.to_owned(), written, _memory: memory.clone() };
            checked.map_err(|Mistake(field, words)| object.mistake(&field, &words))?;
            objects.push(object);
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

/// A field's JSON pointer, and what is wrong with it.
struct Mistake(String, String);

fn require(is_right: bool, pointer: &str, words: impl fmt::Display) -> Result<(), Mistake> {
    if is_right { Ok(()) } else { Err(Mistake(pointer.to_owned(), words.to_string())) }
}

fn check(body: &mut Value) -> Result<(), Mistake> {
    require(body.is_object(), "", "it is not a map of apiVersion, kind, metadata and the rest")?;
    require(body.get("items").is_none(), "/items", "`items` must be a list")?;
    let id = Id::of(body);
    require(id.kind != "Kustomization" || !id.name.is_empty(), "/kind", "name its folder with `kustomize:`")?;
    for (pointer, field, value) in [
        ("/apiVersion", "apiVersion", &id.api_version),
        ("/kind", "kind", &id.kind),
        ("/metadata/name", "metadata.name", &id.name),
    ] {
        require(!value.is_empty(), pointer, format_args!("{field} is missing, or is not text"))?;
    }
    let namespace = &body["metadata"]["namespace"];
    require(
        namespace.is_null() || namespace.is_string(),
        "/metadata/namespace",
        "metadata.namespace is not text",
    )?;
    // helm reads these keys in any letter case, and would see a hook that no review saw.
    for (parent, fields, known) in [("", &*body, "metadata"), ("/metadata", &body["metadata"], "annotations")]
    {
        let mut keys = fields.as_object().into_iter().flat_map(|fields| fields.keys());
        if let Some(key) = keys.find(|key| *key != known && key.to_uppercase() == known.to_uppercase()) {
            return Err(Mistake(format!("{parent}/{key}"), format!("write `{key}` as `{known}`")));
        }
    }
    if id.is_secret() { fold_string_data(body) } else { Ok(()) }
}

/// Moves `stringData` into `data`, where server-side apply can track it, and catches the
/// mistakes for which the cluster's own error would quote a value.
fn fold_string_data(secret: &mut Value) -> Result<(), Mistake> {
    let mut data = serde_json::Map::new();
    for field in ["data", "stringData"] {
        let entries = match secret.as_object_mut().and_then(|secret| secret.remove(field)) {
            None | Some(Value::Null) => continue,
            Some(Value::Object(entries)) => entries,
            Some(_) => return Err(Mistake(format!("/{field}"), format!("{field} must be a map"))),
        };
        for (key, value) in entries {
            let pointer = format!("/{field}/{}", location::step(&key));
            require(
                value.is_null() || value.is_string(),
                &pointer,
                format_args!("{field}.{key} must be text; put it in quotes"),
            )?;
            let encoded = match field {
                "data" => value.text().replace(['\r', '\n'], ""),
                _ => BASE64_STANDARD.encode(value.text()),
            };
            let is_base64 = BASE64_STANDARD.decode(&encoded).is_ok();
            require(
                is_base64,
                &pointer,
                format_args!("data.{key} is not base64; plain text belongs in stringData"),
            )?;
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
    use crate::k8s::location::Location;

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
    fn a_mistake_is_named_with_its_line_and_object() {
        let secret = HEAD.replace("ConfigMap", "Secret");
        for (text, words, line, object) in [
            (format!("{HEAD}---\nkind: Pod\n"), "a.yaml: apiVersion is missing", 5, None),
            (format!("{HEAD}data: a: b\n"), "line 4", 4, None),
            (format!("{HEAD}Metadata: {{}}\n"), "write `Metadata` as", 4, Some("ConfigMap a")),
            (format!("{HEAD}---\n{secret}data:\n  a: no way\n"), "not base64", 9, Some("Secret a")),
            (format!("{secret}stringData:\n  a: x\n  b: 1\n"), "in quotes", 6, Some("Secret a")),
        ] {
            let error: Placed = parse(text.as_bytes(), "a.yaml").unwrap_err().downcast().unwrap();
            assert!(error.words.contains(words), "{error}");
            assert_eq!(error.location, Some(Location { file: "a.yaml".into(), line: Some(line) }), "{error}");
            assert_eq!(error.object.map(|id| id.to_string()).as_deref(), object);
        }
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
