//! The values inside a Secret's value: in its JSON or YAML, its URLs and its connection strings.

use std::sync::LazyLock;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use percent_encoding::percent_decode_str;
use regex::Regex;
use serde_json::Value;

use super::yaml;

/// A URL parser would refuse much of what databases take: several hosts, no scheme, a bare `@`.
static LOGIN: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"(?m)(?://|^|=["']?)([^\s:/@="']*)(?::((?:[^\s/]|/[^\s/])\S*))?@"#));

static SETTING: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"(?i-u:pass(?:word|wd)?|pwd|secret|token|key|sig(?:nature)?)=(?:'([^'\n]*)'|"([^"\n]*)"|([^\s;&]+))"#,
    )
});

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the tests run each pattern")
}

/// Hands each part to `take`, with the key that it stands under.
pub fn each(text: &str, take: &mut dyn FnMut(&str, &[u8])) {
    let is_structured =
        text.trim_start().starts_with(['{', '[']) || text.contains(": ") || text.contains(":\n");
    let documents = is_structured.then(|| yaml::documents(text.as_bytes()).ok()).flatten();
    if let Some(documents) = documents.filter(|all| all.iter().all(|it| it.is_object() || it.is_array())) {
        documents.iter().for_each(|document| leaves("", document, take));
    }
    let mut take_escaped = |key: &str, part: &str| {
        take(key, part.as_bytes());
        if part.contains('%') {
            take(key, &Vec::from_iter(percent_decode_str(part)));
        }
    };
    for login in LOGIN.captures_iter(text) {
        match login.get(2) {
            Some(password) => take_escaped("password", password.as_str()),
            // A name alone is often a token.
            None => take_escaped("user", &login[1]),
        }
    }
    for setting in SETTING.captures_iter(text) {
        setting.iter().skip(1).flatten().for_each(|value| take_escaped("password", value.as_str()));
    }
}

fn leaves(key: &str, value: &Value, take: &mut dyn FnMut(&str, &[u8])) {
    match value {
        Value::Object(fields) => fields.iter().for_each(|(key, value)| leaves(key, value, take)),
        Value::Array(items) => items.iter().for_each(|item| leaves(key, item, take)),
        Value::Number(number) => take(key, number.to_string().as_bytes()),
        Value::String(text) => {
            take(key, text.as_bytes());
            // As a registry's login is written in a Secret for pulls.
            let login = BASE64_STANDARD.decode(text).ok().filter(|_| key == "auth").unwrap_or_default();
            login.splitn(2, |byte| *byte == b':').skip(1).for_each(|password| take("password", password));
        }
        Value::Null | Value::Bool(_) => {}
    }
}
