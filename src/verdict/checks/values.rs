//! Filling variables and captured values into a check. Each stays one value, wherever it stands.

use std::collections::BTreeMap;

use percent_encoding::utf8_percent_encode;
use serde_json::Value;
use xianyun_cli_def::config::{HttpCheck, check_hostname, check_label, expand};

use crate::k8s::redact::ESCAPED_IN_A_URL;
use crate::project::Variables;

pub struct Values<'a> {
    /// `None` where `${` is plain text.
    variables: Option<&'a Variables>,
    pub captured: BTreeMap<String, Value>,
}

/// A value as text. Only a string goes without its JSON form.
pub fn spell(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

impl<'a> Values<'a> {
    pub fn new(variables: &'a Variables, is_for_steps: bool) -> Self {
        Self {
            variables: (is_for_steps || variables.are_used).then_some(variables),
            captured: BTreeMap::new(),
        }
    }

    /// `write` is given each value, and the text before it.
    fn fill(
        &self,
        text: &str,
        write: impl Fn(Value, &str) -> Result<String, &str>,
    ) -> Result<String, String> {
        let Some(variables) = self.variables else { return Ok(text.to_owned()) };
        expand(text, |name, before| {
            let value =
                self.captured.get(name).cloned().map_or_else(|| variables.get(name).map(Value::from), Ok)?;
            write(value, before).map_err(|why| format!("the value of {name} {why}"))
        })
    }

    pub fn text(&self, text: &str) -> Result<String, String> {
        self.fill(text, |value, _| Ok(spell(&value)))
    }

    fn path(&self, path: &str) -> Result<String, String> {
        self.fill(path, |value, before| match spell(&value) {
            text if !before.contains('?') && ["", ".", ".."].contains(&&*text) => {
                Err("is empty or only dots, which would ask for another path")
            }
            text => Ok(utf8_percent_encode(&text, ESCAPED_IN_A_URL).to_string()),
        })
    }

    /// A text that is one captured value and nothing else takes that value's type.
    fn json(&self, value: &Value) -> Result<Value, String> {
        Ok(match value {
            Value::String(text) => {
                let name = text.strip_prefix("${").and_then(|rest| rest.strip_suffix('}'));
                match name.and_then(|name| self.captured.get(name)) {
                    Some(whole) => whole.clone(),
                    None => self.text(text)?.into(),
                }
            }
            Value::Array(items) => items.iter().map(|item| self.json(item)).collect::<Result<_, _>>()?,
            Value::Object(fields) => {
                let fields = fields.iter().map(|(key, value)| Ok((key.clone(), self.json(value)?)));
                Value::Object(fields.collect::<Result<_, String>>()?)
            }
            other => other.clone(),
        })
    }

    fn body(&self, body: &str, content_type: &str) -> Result<String, String> {
        let looks_like_json = content_type.is_empty() && body.trim_start().starts_with(['{', '[']);
        if content_type.contains("x-www-form-urlencoded") {
            self.fill(body, |value, _| Ok(utf8_percent_encode(&spell(&value), ESCAPED_IN_A_URL).to_string()))
        } else if content_type.contains("json") || looks_like_json {
            self.fill(body, |value, before| Ok(in_json_text(&value, before)))
        } else {
            self.text(body)
        }
    }

    /// The request as it is sent, with its `json` as the body.
    pub fn request(&self, written: &HttpCheck) -> Result<HttpCheck, String> {
        let text = |text: &Option<String>| text.as_deref().map(|text| self.text(text)).transpose();
        let (service, host) = (text(&written.service)?, text(&written.host)?);
        if service.iter().any(|it| check_label(it).is_err())
            || host.iter().any(|it| check_hostname(it).is_err())
        {
            return Err("with its variables filled in, it names no Service or host".to_owned());
        }
        let headers = written.headers.iter().map(|(name, value)| Ok((name.clone(), self.text(value)?)));
        let mut headers: BTreeMap<String, String> = headers.collect::<Result<_, String>>()?;
        let content_type = headers.iter().find(|(name, _)| name.eq_ignore_ascii_case("content-type"));
        let content_type = content_type.map(|(_, value)| value.to_lowercase());
        let body = match (&written.json, &written.body) {
            (Some(json), _) => {
                if content_type.is_none() {
                    headers.insert("Content-Type".to_owned(), "application/json".to_owned());
                }
                Some(self.json(json)?.to_string())
            }
            (None, Some(body)) => Some(self.body(body, &content_type.unwrap_or_default())?),
            (None, None) => None,
        };
        let expect = written.expect.iter().map(|(path, value)| Ok((path.clone(), self.json(value)?)));
        Ok(HttpCheck {
            service,
            host,
            path: self.path(&written.path)?,
            headers,
            body,
            json: None,
            contains: text(&written.contains)?,
            expect: expect.collect::<Result<_, String>>()?,
            ..written.clone()
        })
    }
}

/// How a value is written after this much of a JSON text: inside a string, or as a value of its own.
fn in_json_text(value: &Value, before: &str) -> String {
    let is_in_a_string = before.replace("\\\\", "").replace("\\\"", "").matches('"').count() % 2 == 1;
    let text = spell(value);
    if is_in_a_string {
        let quoted = Value::from(text).to_string();
        quoted[1..quoted.len() - 1].to_owned()
    } else if serde_json::from_str::<Value>(&text).is_ok_and(|it| it.is_number() || it.is_boolean()) {
        text
    } else {
        value.to_string()
    }
}

#[cfg(test)]
mod tests {
    use percent_encoding::percent_decode_str;
    use serde_json::json;

    use super::*;

    fn filled(request: Value, captured: Value) -> Result<HttpCheck, String> {
        let variables = Variables::default();
        let values =
            Values { captured: [("v".to_owned(), captured)].into(), ..Values::new(&variables, true) };
        values.request(&serde_json::from_value(request).unwrap())
    }

    fn sent(request: Value, captured: Value) -> Value {
        serde_json::from_str(&filled(request, captured).unwrap().body.unwrap()).unwrap()
    }

    #[test]
    fn any_captured_text_stays_one_value() {
        let pieces =
            ["a", "é", "/", "?", "&", "=", "#", "%2F", "\"", "\\", ",", ":", "\n", " ", "${v}", "}", "+"];
        let mut random = fastrand::Rng::with_seed(22);
        for _ in 0..500 {
            let text: String =
                (0..random.usize(1..6)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            let path = filled(json!({"path": "/a/${v}/b?q=${v}&r"}), json!(text)).unwrap().path;
            let parts = path
                .split(['/', '?', '=', '&', '#', '+'])
                .map(|it| percent_decode_str(it).decode_utf8().unwrap());
            assert_eq!(Vec::from_iter(parts), ["", "a", &text, "b", "q", &text, "r"]);

            let expected = json!({"a": [text], "b": format!("\"{text}")});
            assert_eq!(sent(json!({"json": {"a": ["${v}"], "b": "\"${v}"}}), json!(text)), expected);
            assert_eq!(sent(json!({"body": r#"{"a": [${v}], "b": "\"${v}"}"#}), json!(text)), expected);

            let form =
                json!({"body": "a=${v}", "headers": {"content-type": "application/x-www-form-urlencoded"}});
            assert!(!filled(form, json!(text)).unwrap().body.unwrap()[2..].contains(['&', '=', '+', ' ']));
        }
    }

    #[test]
    fn a_value_that_would_change_the_path_is_refused() {
        for text in ["", ".", ".."] {
            assert!(filled(json!({"path": "/orders/${v}"}), json!(text)).is_err());
            assert!(filled(json!({"path": "/orders?q=${v}"}), json!(text)).is_ok());
        }
    }

    #[test]
    fn a_captured_number_stays_a_number() {
        let request = json!({"json": {"id": "${v}", "note": "order ${v}", "plain": "$${v}"}});
        assert_eq!(sent(request, json!(7)), json!({"id": 7, "note": "order 7", "plain": "${v}"}));
    }

    #[test]
    fn without_variables_a_plain_check_is_sent_as_written() {
        let written = serde_json::from_value(json!({"path": "/${a}", "body": "$${b} ${"})).unwrap();
        assert_eq!(Values::new(&Variables::default(), false).request(&written).unwrap(), written);
    }
}
