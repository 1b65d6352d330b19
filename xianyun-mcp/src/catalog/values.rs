//! Checks values against the plain schemas of [`super::schema`].

use serde_json::{Map, Number, Value};

use super::BadInput;
use super::schema::one_or_many;
use crate::text;

/// Checks an input, correcting only what clients habitually get wrong. `path` names it in errors,
/// which never repeat the value: it may be a secret.
pub(super) fn accept(value: &Value, schema: &Value, path: &str) -> Result<Value, BadInput> {
    let Some(wanted) = schema["type"].as_str() else {
        return Ok(value.clone());
    };
    let wrong =
        || BadInput::WrongType { path: path.to_owned(), expected: expectation(schema), given: kind(value) };
    let decoded;
    let value = match value {
        Value::String(encoded) if wanted != "string" => {
            decoded = serde_json::from_str::<Value>(encoded).map_err(|_| wrong())?;
            &decoded
        }
        _ => value,
    };
    let accepted = match (wanted, value) {
        ("string", Value::Number(number)) if has_all_its_digits(number) => number.to_string().into(),
        ("string", Value::String(_)) | ("boolean", Value::Bool(_)) | ("number", Value::Number(_)) => {
            value.clone()
        }
        ("integer", Value::Number(number)) => whole(number).ok_or_else(wrong)?.into(),
        ("array", Value::Array(items)) => {
            let item = |(index, item)| accept(item, &schema["items"], &format!("{path}[{index}]"));
            items.iter().enumerate().map(item).collect::<Result<_, _>>()?
        }
        ("object", Value::Object(members)) => accept_members(members, schema, &format!("{path}."))?.into(),
        _ => return Err(wrong()),
    };
    if within_bounds(&accepted, schema) {
        Ok(accepted)
    } else {
        Err(BadInput::OutOfRange { path: path.to_owned(), expected: expectation(schema) })
    }
}

pub(crate) fn accept_members(
    given: &Map<String, Value>,
    schema: &impl Keywords,
    prefix: &str,
) -> Result<Map<String, Value>, BadInput> {
    let known = schema.keyword("properties");
    let mut accepted = Map::new();
    for (name, value) in given {
        let path = format!("{prefix}{}", text::abridge(name, 80));
        let member = match (known.get(name), schema.keyword("additionalProperties")) {
            (Some(_), _) if value.is_null() => continue,
            (Some(member), _) => member,
            (None, Value::Bool(false)) => {
                let names = || known.as_object().into_iter().flat_map(Map::keys).map(String::as_str);
                let hint = text::did_you_mean(name, names());
                return Err(match text::list(names()) {
                    none if none.is_empty() => BadInput::NoInputs { path },
                    known => BadInput::Unknown { path, hint, known },
                });
            }
            (None, other) => other,
        };
        accepted.insert(name.clone(), accept(value, member, &path)?);
    }
    let mut required = one_or_many(schema.keyword("required")).iter().filter_map(Value::as_str);
    match required.find(|name| !accepted.contains_key(*name)) {
        Some(name) => {
            Err(BadInput::Missing { path: format!("{prefix}{name}"), expected: expectation(&known[name]) })
        }
        None => Ok(accepted),
    }
}

/// A schema, held either as rmcp wants a tool's or as a plain value.
pub(crate) trait Keywords {
    fn keyword(&self, name: &str) -> &Value;
}

impl Keywords for Value {
    fn keyword(&self, name: &str) -> &Value {
        &self[name]
    }
}

impl Keywords for Map<String, Value> {
    fn keyword(&self, name: &str) -> &Value {
        self.get(name).unwrap_or(&Value::Null)
    }
}

/// Whether a command's output is what its schema promises, once its null members are dropped.
pub(crate) fn fit_output(value: &mut Value, schema: &Value) -> bool {
    let choices = one_or_many(&schema["enum"]);
    if !choices.is_empty() && !choices.contains(value) {
        return false;
    }
    match (schema["type"].as_str(), value) {
        (None, _)
        | (Some("string"), Value::String(_))
        | (Some("boolean"), Value::Bool(_))
        | (Some("number"), Value::Number(_)) => true,
        (Some("integer"), Value::Number(number)) => whole(number).is_some(),
        (Some("array"), Value::Array(items)) => {
            items.iter_mut().all(|item| fit_output(item, &schema["items"]))
        }
        (Some("object"), Value::Object(members)) => {
            let (known, required) = (&schema["properties"], one_or_many(&schema["required"]));
            members.retain(|name, member| {
                !member.is_null() || known.get(name).is_none() || required.iter().any(|other| other == name)
            });
            required.iter().filter_map(Value::as_str).all(|name| members.contains_key(name))
                && members.iter_mut().all(|(name, member)| {
                    fit_output(member, known.get(name).unwrap_or(&schema["additionalProperties"]))
                })
        }
        _ => false,
    }
}

/// An integer beyond 64 bits was read as a float, and rounded.
fn has_all_its_digits(number: &Number) -> bool {
    const EXACT_UP_TO: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;
    !number.is_f64() || number.as_f64().is_some_and(|float| float.abs() < EXACT_UP_TO)
}

/// `5.0` is 5, but only where a float is still exact.
fn whole(number: &Number) -> Option<Number> {
    if !number.is_f64() {
        return Some(number.clone());
    }
    let float = number.as_f64().filter(|float| float.fract() == 0.0 && has_all_its_digits(number))?;
    Some((float as i64).into())
}

fn within_bounds(value: &Value, schema: &Value) -> bool {
    let (size, low, high) = match value {
        Value::Number(number) => (number.clone(), "minimum", "maximum"),
        Value::String(text) => (text.chars().count().into(), "minLength", "maxLength"),
        Value::Array(items) => (items.len().into(), "minItems", "maxItems"),
        _ => return true,
    };
    let at_most = |small: &Number, large: &Number| match (small.as_i128(), large.as_i128()) {
        (Some(small), Some(large)) => small <= large,
        _ => small.as_f64() <= large.as_f64(),
    };
    schema[low].as_number().is_none_or(|low| at_most(low, &size))
        && schema[high].as_number().is_none_or(|high| at_most(&size, high))
}

fn expectation(schema: &Value) -> String {
    let range = |low: &str, high: &str, unit: &str| match (schema.get(low), schema.get(high)) {
        (Some(low), Some(high)) if low == high => format!(" of exactly {low}{unit}"),
        (Some(low), Some(high)) => format!(" from {low} to {high}{unit}"),
        (Some(low), None) => format!(" of at least {low}{unit}"),
        (None, Some(high)) => format!(" of at most {high}{unit}"),
        (None, None) => String::new(),
    };
    if let Some(choices) = schema.get("enum") {
        return format!("one of {choices}");
    }
    match schema["type"].as_str() {
        Some("boolean") => "true or false".into(),
        Some("integer") => format!("an integer{}", range("minimum", "maximum", "")),
        Some("number") => format!("a number{}", range("minimum", "maximum", "")),
        Some("string") => format!("text{}", range("minLength", "maxLength", " characters")),
        Some("array") => format!(
            "a list{} (each item {})",
            range("minItems", "maxItems", " items"),
            expectation(&schema["items"])
        ),
        Some("object") => "an object".into(),
        _ => "any value".into(),
    }
}

fn kind(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "a boolean",
        Value::Number(number) if number.is_f64() => "a fractional or inexact number",
        Value::Number(_) => "a number",
        Value::String(_) => "text",
        Value::Array(_) => "a list",
        Value::Object(_) => "an object",
    }
}
