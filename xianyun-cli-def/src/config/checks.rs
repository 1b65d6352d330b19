//! The `checks` section.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;

use super::fields::or_empty;
use super::names::{check_hostname, check_label, check_name, check_path, check_url_path, require};
use super::validate::Violations;
use super::{Config, Timeout};

/// Something to verify: exactly one of `http`, `job` and `helm_test`.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Check {
    /// A request to a Service, or through the ingress.
    pub http: Option<HttpCheck>,
    /// A manifest of a Job that must succeed.
    pub job: Option<PathBuf>,
    /// A helm deployer whose chart's test hooks must succeed.
    pub helm_test: Option<String>,
    /// The namespace of the Service or Job. The default is `default`.
    pub namespace: Option<String>,
    /// How long it may take to pass, such as `30s`.
    pub timeout: Option<Timeout>,
}

/// What a check does.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CheckKind<'a> {
    /// Sends a request.
    Http(&'a HttpCheck),
    /// Runs the Job in this file.
    Job(&'a Path),
    /// Runs the test hooks of this deployer.
    HelmTest(&'a str),
}

impl Check {
    /// Its one kind. `None` only for a check that [`Config::parse`] refuses.
    pub fn kind(&self) -> Option<CheckKind<'_>> {
        match (&self.http, &self.job, &self.helm_test) {
            (Some(http), None, None) => Some(CheckKind::Http(http)),
            (None, Some(file), None) => Some(CheckKind::Job(file)),
            (None, None, Some(deployer)) => Some(CheckKind::HelmTest(deployer)),
            _ => None,
        }
    }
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
    /// The status that must come back.
    #[serde(default = "default_status")]
    pub status: u16,
    /// Text that the body must hold.
    pub contains: Option<String>,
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

pub(super) fn check_check(violations: &mut Violations, name: &str, check: &Check, config: &Config) {
    let at = |key| ["checks", name, key];
    violations.check(&["checks", name], check_name(name));
    match check.kind() {
        Some(CheckKind::Http(http)) => check_http(violations, name, http, config),
        Some(CheckKind::Job(file)) => violations.check(&at("job"), check_path(file)),
        Some(CheckKind::HelmTest(deployer)) => {
            let is_chart = config.deployers.get(deployer).is_some_and(|deployer| deployer.helm.is_some());
            let fault = || format!("there is no helm deployer {deployer:?}");
            violations.check(&at("helm_test"), require(is_chart, fault));
        }
        None => {
            let message = "a check needs exactly one of `http`, `job` and `helm_test`";
            violations.require(&["checks", name], false, message);
        }
    }
    if let Some(namespace) = &check.namespace {
        violations.check(&at("namespace"), check_label(namespace));
    }
}

fn check_http(violations: &mut Violations, name: &str, http: &HttpCheck, config: &Config) {
    let at = |key| ["checks", name, "http", key];
    match (&http.service, &http.host) {
        (Some(service), None) => violations.check(&at("service"), check_label(service)),
        (None, Some(host)) => {
            violations.check(&at("host"), check_hostname(host));
            let message = "a `host` is reached through the ingress; set `cluster.ingress` to a port";
            violations.require(&at("host"), config.cluster.ingress.is_some(), message);
            let message = "`port` goes with `service`; a `host` is reached at `cluster.ingress`";
            violations.require(&at("port"), http.port.is_none(), message);
        }
        _ => violations.require(&["checks", name, "http"], false, "give exactly one of `service` and `host`"),
    }
    violations.require(&at("port"), http.port != Some(0), "0 is not a port");
    violations.check(&at("method"), check_method(&http.method));
    violations.check(&at("path"), check_url_path(&http.path));
    for (header, value) in &http.headers {
        violations.check(&["checks", name, "http", "headers", header], check_header(header, value));
    }
    violations.require(&at("status"), (100..=599).contains(&http.status), "this is not an HTTP status");
}
