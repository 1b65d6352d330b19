//! Turns schemars' schemas into the plain subset that every client accepts: one `type` a value,
//! and no references, combinators, nulls or formats.

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Map, Value, json};

type Object = Map<String, Value>;

/// Keywords that tell an agent what to send. A result's schema does without them, to stay small.
const GUIDANCE: &[&str] = &[
    "description",
    "default",
    "minimum",
    "maximum",
    "minLength",
    "maxLength",
    "minItems",
    "maxItems",
    "pattern",
];

#[derive(Clone, Copy, PartialEq)]
enum Direction {
    Input,
    Output,
}

pub(crate) fn of_input<T: JsonSchema>() -> Value {
    let mut schema = generate::<T>(SchemaSettings::draft2020_12().for_deserialize(), Direction::Input);
    close(&mut schema);
    schema
}

pub(crate) fn of_output<T: JsonSchema>() -> Value {
    generate::<T>(SchemaSettings::draft2020_12().for_serialize(), Direction::Output)
}

fn generate<T: JsonSchema>(mut settings: SchemaSettings, direction: Direction) -> Value {
    settings.inline_subschemas = true;
    simplify(settings.into_generator().into_root_schema_for::<T>().as_value(), direction).schema.into()
}

#[derive(Default)]
struct Plain {
    schema: Object,
    nullable: bool,
}

impl Plain {
    /// Inside a list or map a null cannot be left out, so there it stays, under no type.
    fn into_element(self) -> Object {
        if self.nullable { Object::new() } else { self.schema }
    }
}

fn simplify(source: &Value, direction: Direction) -> Plain {
    let (types, nulls): (Vec<_>, Vec<_>) =
        one_or_many(&source["type"]).iter().partition(|name| *name != "null");
    let mut plain = Plain { schema: Object::new(), nullable: !nulls.is_empty() };
    if let [only] = types[..] {
        plain.schema.insert("type".into(), only.clone());
    }
    let choices = one_or_many(source.get("const").unwrap_or(&source["enum"]));
    let choices: Vec<_> = choices.iter().filter(|choice| !choice.is_null()).cloned().collect();
    if !choices.is_empty() {
        plain.schema.insert("enum".into(), choices.into());
    }
    if direction == Direction::Input {
        for keyword in GUIDANCE.iter().filter(|keyword| !holds_null(&source[**keyword])) {
            plain.schema.insert((*keyword).into(), source[*keyword].clone());
        }
    }
    match plain.schema.get("type").and_then(Value::as_str) {
        Some("array") => {
            let items = one_or_many(&source["prefixItems"]).iter().chain(source.get("items"));
            let items = items.map(|item| simplify(item, direction).into_element()).reduce(either);
            plain.schema.insert("items".into(), items.unwrap_or_default().into());
        }
        Some("object") => add_members(&mut plain.schema, source, direction),
        _ => {}
    }

    for keyword in ["oneOf", "anyOf"] {
        let (nulls, branches): (Vec<_>, Vec<_>) =
            one_or_many(&source[keyword]).iter().partition(|branch| branch["type"] == "null");
        let branches: Vec<_> = branches.into_iter().map(|branch| simplify(branch, direction)).collect();
        plain.nullable |= !nulls.is_empty() || branches.iter().any(|branch| branch.nullable);
        if let Some(merged) = branches.into_iter().map(|branch| branch.schema).reduce(either) {
            both(&mut plain.schema, merged);
        }
    }
    for part in one_or_many(&source["allOf"]) {
        both(&mut plain.schema, simplify(part, direction).schema);
    }
    plain
}

fn add_members(schema: &mut Object, source: &Value, direction: Direction) {
    let mut properties = Object::new();
    let mut required = one_or_many(&source["required"]).to_vec();
    for (name, member) in source["properties"].as_object().into_iter().flatten() {
        let member = simplify(member, direction);
        if member.nullable {
            required.retain(|other| other != name);
        }
        properties.insert(name.clone(), member.schema.into());
    }
    schema.insert("properties".into(), properties.into());
    if !required.is_empty() {
        schema.insert("required".into(), required.into());
    }
    let keyed_by_pattern =
        source["patternProperties"].as_object().and_then(|patterns| patterns.values().next());
    if let Some(others) =
        keyed_by_pattern.or(source.get("additionalProperties")).filter(|others| **others != false)
    {
        let others = simplify(others, direction).into_element();
        schema.insert(
            "additionalProperties".into(),
            if others.is_empty() { true.into() } else { others.into() },
        );
    }
}

/// A schema that admits whatever `left` or `right` does.
fn either(left: Object, right: Object) -> Object {
    if left.get("type") != right.get("type") {
        return Object::new();
    }
    let mut merged = Object::new();
    if let Some(open) = left.get("additionalProperties").or(right.get("additionalProperties")) {
        let same = left.get("additionalProperties") == right.get("additionalProperties");
        merged.insert("additionalProperties".into(), if same { open.clone() } else { true.into() });
    }
    for (keyword, ours) in left {
        let value = match (keyword.as_str(), ours, right.get(&keyword).cloned()) {
            (_, ours, Some(theirs)) if ours == theirs => ours,
            ("enum", Value::Array(mut ours), Some(Value::Array(theirs))) => {
                extend_unique(&mut ours, theirs);
                ours.into()
            }
            ("required", Value::Array(ours), Some(Value::Array(theirs))) => {
                ours.into_iter().filter(|name| theirs.contains(name)).collect()
            }
            ("items", Value::Object(ours), Some(Value::Object(theirs))) => either(ours, theirs).into(),
            ("properties", Value::Object(mut ours), Some(Value::Object(theirs))) => {
                for (name, member) in theirs {
                    let member = match (ours.remove(&name), member) {
                        (Some(Value::Object(first)), Value::Object(second)) => either(first, second).into(),
                        (_, member) => member,
                    };
                    ours.insert(name, member);
                }
                ours.into()
            }
            _ => continue,
        };
        merged.insert(keyword, value);
    }
    merged
}

/// Adds `extra`'s demands to `schema`.
fn both(schema: &mut Object, extra: Object) {
    for (keyword, value) in extra {
        match (keyword.as_str(), schema.get_mut(&keyword), value) {
            ("properties", Some(Value::Object(ours)), Value::Object(theirs)) => ours.extend(theirs),
            ("required", Some(Value::Array(ours)), Value::Array(theirs)) => extend_unique(ours, theirs),
            (_, Some(_), _) => {}
            (_, None, value) => drop(schema.insert(keyword, value)),
        }
    }
}

/// Refuses unknown keys in every object that does not ask for them, since serde would drop them unseen.
fn close(schema: &mut Value) {
    let Some(keywords) = schema.as_object_mut() else { return };
    if let Some(Value::Object(members)) = keywords.get_mut("properties") {
        members.values_mut().for_each(close);
        keywords.entry("additionalProperties").or_insert(json!(false));
    }
    for keyword in ["items", "additionalProperties"] {
        keywords.get_mut(keyword).into_iter().for_each(close);
    }
}

fn extend_unique(list: &mut Vec<Value>, more: Vec<Value>) {
    for item in more {
        if !list.contains(&item) {
            list.push(item);
        }
    }
}

fn holds_null(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().any(holds_null),
        Value::Object(members) => members.values().any(holds_null),
        other => other.is_null(),
    }
}

pub(super) fn one_or_many(value: &Value) -> &[Value] {
    match value {
        Value::Null => &[],
        Value::Array(items) => items,
        one => std::slice::from_ref(one),
    }
}

#[cfg(test)]
#[expect(dead_code, reason = "only the types' schemas are used")]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[derive(JsonSchema)]
    #[serde(tag = "kind", rename_all = "lowercase")]
    enum Shape {
        Circle { radius: u8 },
        Square { side: bool },
    }

    #[derive(JsonSchema)]
    enum Colour {
        /// Warm
        Red,
        Blue,
    }

    #[derive(JsonSchema)]
    struct Drawing {
        colour: Option<Colour>,
        shape: Shape,
        gaps: Vec<Option<u8>>,
        labels: BTreeMap<String, String>,
        inner: Vec<Drawing>,
        pair: (bool, bool),
    }

    #[test]
    fn an_output_schema_is_plain() {
        let schema = of_output::<Drawing>();
        let members = &schema["properties"];
        assert_eq!(members["colour"], json!({"type": "string", "enum": ["Blue", "Red"]}));
        assert_eq!(
            members["shape"],
            json!({"type": "object", "required": ["kind"], "properties": {
                "kind": {"type": "string", "enum": ["circle", "square"]},
                "radius": {"type": "integer"},
                "side": {"type": "boolean"},
            }})
        );
        assert_eq!(members["gaps"], json!({"type": "array", "items": {}}));
        assert_eq!(members["labels"]["additionalProperties"], json!({"type": "string"}));
        assert_eq!(members["pair"], json!({"type": "array", "items": {"type": "boolean"}}));
        assert!(!one_or_many(&schema["required"]).contains(&json!("colour")));
        assert!(!schema.to_string().contains('$'));
    }

    #[test]
    fn an_input_schema_closes_structs_and_leaves_maps_open() {
        let schema = of_input::<Drawing>();
        assert_eq!(schema["additionalProperties"], false);
        assert_eq!(schema["properties"]["shape"]["additionalProperties"], false);
        assert_eq!(schema["properties"]["shape"]["properties"]["radius"]["maximum"], 255);
        assert_eq!(of_input::<Object>()["additionalProperties"], true);
    }
}
