//! Reads xyOps's records, in which any field can be absent or of another type.

use serde_json::Value;

/// Whether JavaScript takes `value` for true.
pub fn truthy(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::Bool(switch) => *switch,
        Value::Number(number) => number.as_f64() != Some(0.0),
        Value::String(text) => !text.is_empty(),
        Value::Array(_) | Value::Object(_) => true,
    }
}

/// The items of a list, and none for any other value.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The text of a string, and none for any other value.
pub fn word(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
