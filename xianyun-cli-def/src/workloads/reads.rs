//! What `get`, `events` and `logs` answer.

use schemars::JsonSchema;
use serde::Serialize;

/// The result of `get`: a page of rows, or one object.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct GetReport {
    /// The headings of the rows.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub columns: Option<Vec<String>>,
    /// One row for each object.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rows: Option<Vec<Vec<String>>>,
    /// For several kinds: a table for each, in place of `columns` and `rows`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<serde_json::Map<String, serde_json::Value>>")]
    pub tables: Vec<KindTable>,
    /// The object that was named.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub yaml: Option<String>,
    /// Where the next page starts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cursor: Option<String>,
    /// How to get what was left out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub more: Option<String>,
}

/// The objects of one kind, in the result of `get`.
#[derive(Clone, Debug, Serialize)]
pub struct KindTable {
    /// The kind.
    pub kind: String,
    /// The headings of the rows.
    pub columns: Vec<String>,
    /// One row for each object.
    pub rows: Vec<Vec<String>>,
}

/// The result of `events`.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct EventsReport {
    /// Newest first.
    pub events: Vec<Event>,
    /// How to get what was left out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub more: Option<String>,
}

/// Something that the cluster noted.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Event {
    /// How long ago it was last seen, and how often if more than once: `12s (x3)`.
    pub age: String,
    /// `Normal` or `Warning`.
    #[serde(rename = "type")]
    pub severity: String,
    /// What it is about, as `Kind namespace/name`.
    pub object: String,
    /// Kubernetes' word for it.
    pub reason: String,
    /// What happened.
    pub message: String,
}

/// The result of `logs`.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct LogsReport {
    /// The pod that was read.
    pub pod: String,
    /// The container that was read.
    pub container: String,
    /// The lines, oldest first.
    pub text: String,
    /// How to get what was left out: earlier lines, other pods and containers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub more: Option<String>,
}
