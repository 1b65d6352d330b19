//! The requests of `http` and `steps` checks.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use serde_json_path::JsonPath;

use super::Config;
use super::fields::or_empty;
use super::names::{check_hostname, check_label, check_url_path, require};
use super::validate::Violations;
use super::variables::check_variable_name;

/// One request of several.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Step {
    /// The request, and what must come back.
    pub http: HttpCheck,
    /// Names for values of the answer's JSON, such as `{token: $.token}`. Later steps use them as `${token}`.
    #[serde(default, deserialize_with = "or_empty")]
    pub capture: BTreeMap<String, String>,
}

/// A request to exactly one of `service` and `host`, and what must come back.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HttpCheck {
    /// A Service's name. Each of its endpoints gets the request.
    pub service: Option<String>,
    /// A host name. The request goes through the ingress at `cluster.ingress`.
    pub host: Option<String>,
    /// The Service's port. The default is 80.
    pub port: Option<u16>,
    /// The method. Only GET, HEAD and OPTIONS are repeated after a wrong answer.
    #[serde(default = "default_method")]
    pub method: String,
    /// The path and query.
    #[serde(default = "default_path")]
    pub path: String,
    /// The request's headers.
    #[serde(default, deserialize_with = "or_empty")]
    pub headers: BTreeMap<String, String>,
    /// The request's body.
    pub body: Option<String>,
    /// In place of `body`: a value that is sent as JSON.
    pub json: Option<Value>,
    /// The status that must come back.
    #[serde(default = "default_status")]
    pub status: u16,
    /// Text that the body must hold.
    pub contains: Option<String>,
    /// The value that the answer's JSON must have at each JSONPath, such as `{$.state: paid}`.
    #[serde(default, deserialize_with = "or_empty")]
    pub expect: BTreeMap<String, Value>,
}

impl HttpCheck {
    /// Whether its method may change something.
    pub fn writes(&self) -> bool {
        !["GET", "HEAD", "OPTIONS", "TRACE"].iter().any(|safe| self.method.eq_ignore_ascii_case(safe))
    }
}

fn default_method() -> String {
    "GET".to_owned()
}

fn default_path() -> String {
    "/".to_owned()
}

fn default_status() -> u16 {
    200
}

/// Refuses what is not an HTTP method, in any letter case, and `CONNECT`.
pub fn check_method(method: &str) -> Result<(), String> {
    let is_word = (1..=20).contains(&method.len()) && method.bytes().all(|b| b.is_ascii_alphabetic());
    require(is_word && !method.eq_ignore_ascii_case("CONNECT"), || {
        format!("{method:?} is not a method; use one such as GET, POST or DELETE")
    })
}

/// Refuses a header that is malformed, or that would change where the request ends.
pub fn check_header(name: &str, value: &str) -> Result<(), String> {
    let is_token = |b: u8| b.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&b);
    require(!name.is_empty() && name.bytes().all(is_token), || format!("{name:?} is not a header's name"))?;
    let is_framing = ["content-length", "transfer-encoding"].contains(&&*name.to_ascii_lowercase());
    require(!is_framing, || format!("leave out {name}: it is set from the body"))?;
    require(!value.contains(|c: char| c.is_control() && c != '\t'), || {
        format!("the value of {name} may not hold a line break or other control character")
    })
}

/// Reads a JSONPath, as RFC 9535 defines it.
pub fn json_path(text: &str) -> Result<JsonPath, String> {
    // The parser recurses into each bracket.
    require(text.len() <= 500 && text.matches(['(', '[']).count() <= 12, || {
        "a JSONPath may have at most 500 characters and 12 pairs of brackets".to_owned()
    })?;
    JsonPath::parse(text)
        .map_err(|error| format!("{text:?} is not a JSONPath, like $.items[0].id or $['a-b']: {error}"))
}

pub(super) fn check_step(violations: &mut Violations, keys: &[&str], step: &Step, config: &Config) {
    check_http(violations, &[keys, &["http"]].concat(), &step.http, config);
    for (name, path) in &step.capture {
        let result = check_variable_name(name).and(json_path(path).map(drop));
        violations.check(&[keys, &["capture", name]].concat(), result);
    }
}

pub(super) fn check_http(violations: &mut Violations, keys: &[&str], http: &HttpCheck, config: &Config) {
    let at = |key| [keys, &[key]].concat();
    // A name with a variable is checked once that is filled in.
    let name = |name: &str, check: fn(&str) -> _| if name.contains("${") { Ok(()) } else { check(name) };
    match (&http.service, &http.host) {
        (Some(service), None) => violations.check(&at("service"), name(service, check_label)),
        (None, Some(host)) => {
            violations.check(&at("host"), name(host, check_hostname));
            let message = "a `host` is reached through the ingress; set `cluster.ingress` to a port";
            violations.require(&at("host"), config.cluster.ingress.is_some(), message);
            let message = "`port` goes with `service`; a `host` is reached at `cluster.ingress`";
            violations.require(&at("port"), http.port.is_none(), message);
        }
        _ => violations.require(keys, false, "give exactly one of `service` and `host`"),
    }
    violations.require(&at("port"), http.port != Some(0), "0 is not a port");
    violations.check(&at("method"), check_method(&http.method));
    violations.check(&at("path"), check_url_path(&http.path));
    for (header, value) in &http.headers {
        violations.check(&[keys, &["headers", header]].concat(), check_header(header, value));
    }
    violations.require(
        &at("json"),
        http.json.is_none() || http.body.is_none(),
        "give `body` or `json`, not both",
    );
    violations.require(&at("status"), (100..=599).contains(&http.status), "this is not an HTTP status");
    for path in http.expect.keys() {
        violations.check(&[keys, &["expect", path]].concat(), json_path(path).map(drop));
    }
}
