//! Looking into an answer's JSON, for `expect` and `capture`.

use serde_json::Value;
use serde_json_path::JsonPath;
use xianyun_cli_def::config::json_path;

/// `None` if the body is not JSON.
pub struct Answer(Option<Value>);

const NOT_JSON: &str = "an answer that is not JSON";

impl Answer {
    pub fn of(body: &[u8]) -> Self {
        Self(serde_json::from_slice(body).ok())
    }

    fn find(&self, path: &str) -> Result<Vec<&Value>, String> {
        Ok(json_path(path)?.query(self.0.as_ref().ok_or(NOT_JSON)?).all())
    }

    /// How it differs from what is `wanted` at a path, if it does. That is called as it is `written`.
    pub fn difference(&self, path: &str, wanted: &Value, written: &Value) -> Option<String> {
        let got = match self.find(path) {
            Ok(all) if wanted.is_array() && !is_singular(path) => Ok(all.into_iter().cloned().collect()),
            all => all.and_then(the_one),
        };
        let got = match got {
            Ok(got) if are_equal(&got, wanted) => return None,
            Ok(got) => got.to_string(),
            Err(what) => what,
        };
        Some(format!("{path}: wanted {written}, got {got}"))
    }

    /// The one value at a path, or else what is there.
    pub fn capture(&self, path: &str) -> Result<Value, String> {
        Some(the_one(self.find(path)?)?).filter(|value| !value.is_null()).ok_or_else(|| "null".to_owned())
    }
}

fn the_one(all: Vec<&Value>) -> Result<Value, String> {
    match all[..] {
        [] => Err("nothing".to_owned()),
        [one] => Ok(one.clone()),
        _ => Err(format!("{} values", all.len())),
    }
}

/// Whether a path can match one value at most. The grammar lets only such a path be compared.
fn is_singular(path: &str) -> bool {
    JsonPath::parse(&format!("$[?{path}==1]")).is_ok()
}

/// As JSON has it, `1` is `1.0`.
fn are_equal(one: &Value, other: &Value) -> bool {
    match (one, other) {
        (Value::Number(one), Value::Number(other)) if one.is_f64() || other.is_f64() => {
            one.as_f64() == other.as_f64()
        }
        (Value::Array(one), Value::Array(other)) => {
            one.len() == other.len() && one.iter().zip(other).all(|(one, other)| are_equal(one, other))
        }
        (Value::Object(one), Value::Object(other)) => {
            one.len() == other.len()
                && one.iter().all(|(key, one)| other.get(key).is_some_and(|it| are_equal(one, it)))
        }
        _ => one == other,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const ORDER: &[u8] =
        br#"{"total": 2.0, "note": null, "items": [{"sku": "mug", "n": 2}, {"sku": "cap", "n": 1}]}"#;

    fn got(body: &[u8], path: &str, wanted: Value) -> Option<String> {
        Some(Answer::of(body).difference(path, &wanted, &wanted)?.split_once(", got ")?.1.to_owned())
    }

    #[test]
    fn equal_values_pass() {
        for (path, wanted) in [
            ("$.total", json!(2)),
            ("$.note", json!(null)),
            ("$.items[*].sku", json!(["mug", "cap"])),
            ("$.items[?@.n>1].sku", json!("mug")),
            ("$.items[?@.n>1].sku", json!(["mug"])),
            ("$.items[?@.n>5]", json!([])),
        ] {
            assert_eq!(got(ORDER, path, wanted), None, "{path}");
        }
    }

    #[test]
    fn a_near_miss_says_what_is_there() {
        for (path, wanted, found) in [
            ("$.total", json!("2"), "2.0"),
            ("$.total", json!([2]), "2.0"),
            ("$.missing", json!(null), "nothing"),
            ("$.missing", json!([]), "nothing"),
            ("$.items[*].sku", json!("mug"), "2 values"),
        ] {
            assert_eq!(got(ORDER, path, wanted).as_deref(), Some(found), "{path}");
        }
        assert_eq!(got(b"<html>", "$[*]", json!([])).as_deref(), Some(NOT_JSON));
    }

    #[test]
    fn only_one_value_can_be_captured() {
        let captured =
            ["$.items[0].n", "$.note", "$.missing", "$..n"].map(|path| Answer::of(ORDER).capture(path).ok());
        assert_eq!(captured, [Some(json!(2)), None, None, None]);
    }
}
