//! What an unquoted word means. kubectl and helm follow YAML 1.1, with Go's idea of a number.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;

/// The value of a scalar with one of YAML's own tags, such as `int`, or none. The error says what
/// is wrong without quoting the text.
pub fn resolve(text: String, tag: Option<&str>) -> Result<Value, &'static str> {
    let is_right: fn(&Value) -> bool = match tag {
        None => |_| true,
        Some("int" | "float") => Value::is_number,
        Some("bool") => Value::is_boolean,
        Some("null") => Value::is_null,
        Some("binary") => {
            let bytes = BASE64_STANDARD.decode(text.replace(['\r', '\n'], ""));
            return Ok(String::from_utf8_lossy(&bytes.map_err(|_| "a !!binary value is not base64")?).into());
        }
        Some(_) => return Ok(text.into()),
    };
    Some(plain(text)?).filter(is_right).ok_or("a value is not of the type that its tag names")
}

fn plain(text: String) -> Result<Value, &'static str> {
    Ok(match text.as_str() {
        "y" | "Y" | "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => true.into(),
        "n" | "N" | "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => false.into(),
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        ".nan" | ".NaN" | ".NAN" | ".inf" | ".Inf" | ".INF" | "+.inf" | "+.Inf" | "+.INF" | "-.inf"
        | "-.Inf" | "-.INF" => return Err("JSON has no such number; put it in quotes"),
        word if word.starts_with("._") => text.into(),
        word if word.starts_with(|c: char| c.is_ascii_digit() || matches!(c, '+' | '-' | '.')) => {
            let digits = word.replace('_', "");
            integer(&digits).or_else(|| float(&digits)).unwrap_or_else(|| text.into())
        }
        _ => text.into(),
    })
}

fn integer(text: &str) -> Option<Value> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (radix, digits) = match unsigned.as_bytes() {
        [b'0', b'x' | b'X', ..] => (16, &unsigned[2..]),
        [b'0', b'o' | b'O', ..] => (8, &unsigned[2..]),
        [b'0', b'b' | b'B', ..] => (2, &unsigned[2..]),
        [b'0', ..] => (8, unsigned),
        _ => (10, unsigned),
    };
    let size = u64::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+'))?;
    if text.starts_with('-') { 0_i64.checked_sub_unsigned(size).map(Value::from) } else { Some(size.into()) }
}

/// A commit such as 5e12345 is too large for a number, and so stays text.
fn float(text: &str) -> Option<Value> {
    text.parse().ok().filter(|number: &f64| number.is_finite()).map(number)
}

/// Go writes 1.0 as `1`, so the cluster takes it for a whole number.
pub fn number(value: f64) -> Value {
    if value.fract() == 0.0 && value.abs() < 9e18 { (value as i64).into() } else { value.into() }
}

/// A key's text. `on` becomes `true` and `010` becomes `8`, as they do with kubectl.
pub fn key(value: Value, written: &str) -> Result<String, &'static str> {
    match value {
        Value::String(text) => Ok(text),
        Value::Bool(value) => Ok(value.to_string()),
        Value::Number(number) if integer(&written.replace('_', "")).is_some() => Ok(number.to_string()),
        Value::Number(number) => Ok(as_go_prints(number.as_f64().unwrap_or_default() as f32)),
        _ => Err("a key is null, a list or a map; put it in quotes"),
    }
}

fn as_go_prints(number: f32) -> String {
    let scientific = format!("{number:e}");
    match scientific.split_once('e').and_then(|(digits, power)| Some((digits, power.parse::<i32>().ok()?))) {
        Some((digits, power)) if !(-4..6).contains(&power) => format!("{digits}e{power:+03}"),
        _ => number.to_string(),
    }
}
