//! The `checks` section.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use super::Timeout;
use super::names::{check_label, check_name, check_path, check_url_path};
use super::validate::Faults;

/// Something to verify: exactly one of `http` and `job`.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Check {
    /// A request to a Service.
    pub http: Option<HttpCheck>,
    /// A manifest of a Job that must succeed.
    pub job: Option<PathBuf>,
    /// The namespace of the Service or Job. The default is `default`.
    pub namespace: Option<String>,
    /// How long it may take to pass, such as `30s`.
    pub timeout: Option<Timeout>,
}

/// A GET request to a Service, and what must come back.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HttpCheck {
    /// The Service's name.
    pub service: String,
    /// The Service's port.
    #[serde(default = "default_port")]
    pub port: u16,
    /// The path and query.
    #[serde(default = "default_path")]
    pub path: String,
    /// The status that must come back.
    #[serde(default = "default_status")]
    pub status: u16,
    /// Text that the body must hold.
    pub contains: Option<String>,
}

fn default_port() -> u16 {
    80
}

fn default_path() -> String {
    "/".to_owned()
}

fn default_status() -> u16 {
    200
}

pub(super) fn check_check(faults: &mut Faults, name: &str, check: &Check) {
    faults.check(&["checks", name], check_name(name));
    faults.require(
        &["checks", name],
        check.http.is_some() != check.job.is_some(),
        "a check needs exactly one of `http` and `job`",
    );
    if let Some(http) = &check.http {
        let at = |key| ["checks", name, "http", key];
        faults.check(&at("service"), check_label(&http.service));
        faults.require(&at("port"), http.port != 0, "0 is not a port");
        faults.check(&at("path"), check_url_path(&http.path));
        faults.require(&at("status"), (100..=599).contains(&http.status), "this is not an HTTP status");
    }
    if let Some(job) = &check.job {
        faults.check(&["checks", name, "job"], check_path(job));
    }
    if let Some(namespace) = &check.namespace {
        faults.check(&["checks", name, "namespace"], check_label(namespace));
    }
}
