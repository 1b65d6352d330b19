//! What the commands return. Most are read straight from a xyOps reply, whose other fields are
//! dropped, or kept untyped where a type has a `rest`.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Number, Value};

use crate::Object;
use crate::cli::Paging;
use crate::input::EventType;

#[derive(Serialize, JsonSchema)]
pub struct Page<T> {
    pub rows: Vec<T>,
    /// How many rows match, on all pages.
    pub total: usize,
    pub offset: u32,
    pub limit: u32,
}

impl<T> Page<T> {
    /// Pages a list that xyOps only gives whole. Sorting keeps the pages stable.
    pub fn cut(mut rows: Vec<T>, Paging { offset, limit }: Paging, id: fn(&T) -> &str) -> Self {
        rows.sort_by(|a, b| id(a).cmp(id(b)));
        let total = rows.len();
        let rows = rows.into_iter().skip(offset as usize).take(limit as usize);
        Self { rows: rows.collect(), total, offset, limit }
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct EventSummary {
    pub id: String,
    pub title: String,
    #[serde(rename = "type", default, deserialize_with = "event_type")]
    pub kind: EventType,
    #[serde(default, deserialize_with = "truth")]
    pub enabled: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub category: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plugin: Option<String>,
    #[serde(default = "first_revision", deserialize_with = "revision")]
    pub revision: u32,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct EventDetail {
    pub event: Event,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Event {
    pub id: String,
    #[serde(default = "first_revision", deserialize_with = "revision")]
    pub revision: u32,
    #[serde(flatten)]
    pub rest: Object,
}

#[derive(Serialize, JsonSchema)]
pub struct EventOptions {
    pub categories: Page<Choice>,
    pub groups: Page<Choice>,
    pub plugins: Page<Choice>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plugin: Option<Plugin>,
    /// By the part that `describe` named.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(with = "Option<Object>")]
    pub definitions: BTreeMap<String, Definitions>,
}

/// What the fields of one part of an event must be.
#[derive(Serialize)]
pub struct Definitions {
    /// The fields that every kind has.
    pub common: BTreeMap<String, String>,
    pub kinds: BTreeMap<&'static str, KindDetail>,
}

#[derive(Serialize)]
pub struct KindDetail {
    pub about: String,
    pub fields: BTreeMap<String, String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Choice {
    pub id: String,
    pub title: String,
    /// Groups have no such switch.
    #[serde(default = "always", deserialize_with = "truth")]
    pub enabled: bool,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Plugin {
    pub id: String,
    pub title: String,
    #[serde(rename = "type")]
    pub kind: String,
    #[serde(default)]
    pub params: Vec<Object>,
}

#[derive(Serialize, JsonSchema)]
pub struct Deleted {
    pub id: String,
    pub deleted: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct DeletedEvent {
    #[serde(flatten)]
    pub event: Deleted,
    pub historical_jobs_retained: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct Launch {
    /// The job's ID.
    pub id: String,
    pub started: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

/// The reply also has a `token` that opens the job's log to anyone, which this leaves behind.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct JobDetail {
    pub job: Job,
    /// Set when `job.output` is one page of the output.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output_page: Option<OutputPage>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

/// In bytes of UTF-8.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct OutputPage {
    pub offset: u64,
    /// The `output_offset` of the next page, if there is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_offset: Option<u64>,
    pub total: u64,
}

/// A job sets its own `code`, `description` and `data`, to values of any type, so they are in `rest`.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Job {
    pub id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<String>,
    #[serde(rename = "final", default, deserialize_with = "truth")]
    pub is_final: bool,
    #[serde(flatten)]
    pub rest: Object,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Ticket {
    pub id: String,
    pub num: u64,
    pub subject: String,
    pub status: String,
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    pub kind: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub category: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub server: Option<String>,
    #[serde(default)]
    pub assignees: Vec<String>,
    #[serde(default)]
    pub cc: Vec<String>,
    #[serde(default)]
    pub notify: Vec<String>,
    #[serde(default)]
    pub tags: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub due: Option<Number>,
    pub created: Number,
    pub modified: Number,
}

#[derive(Serialize, JsonSchema)]
pub struct SavedTicket {
    pub ticket: Ticket,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Commented {
    pub ticket: Ticket,
    pub comment: Comment,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Comment {
    pub id: String,
    #[serde(rename = "type")]
    pub kind: String,
    pub body: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub username: Option<String>,
    pub date: Number,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Alert {
    pub id: String,
    /// The ID of the alert's definition.
    pub alert: String,
    pub server: String,
    #[serde(default, deserialize_with = "truth")]
    pub active: bool,
    pub date: Number,
    #[serde(flatten)]
    pub rest: Object,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Snapshot {
    pub id: String,
    #[serde(rename = "type")]
    pub kind: String,
    pub date: Number,
    #[serde(flatten)]
    pub rest: Object,
}

#[derive(Serialize, JsonSchema)]
pub struct TakenSnapshot {
    pub id: String,
    #[serde(rename = "type")]
    pub kind: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub server: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Server {
    pub id: String,
    pub hostname: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub title: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ip: Option<String>,
    #[serde(default, deserialize_with = "truth")]
    pub enabled: bool,
    #[serde(default)]
    pub groups: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub created: Option<Number>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub modified: Option<Number>,
    #[serde(default)]
    pub info: Object,
}

/// xyOps writes a switch as a boolean or as 0 or 1.
fn truth<'de, D: Deserializer<'de>>(input: D) -> Result<bool, D::Error> {
    let value = Value::deserialize(input)?;
    Ok(value == true || value.as_f64().is_some_and(|number| number != 0.0))
}

/// xyOps stores any `type`, and gives meaning to one.
fn event_type<'de, D: Deserializer<'de>>(input: D) -> Result<EventType, D::Error> {
    Ok(match Value::deserialize(input)?.as_str() {
        Some("workflow") => EventType::Workflow,
        _ => EventType::Event,
    })
}

/// An imported event can lack a revision, and xyOps then accepts any.
fn first_revision() -> u32 {
    1
}

/// Updating such an event leaves it with the text `+1`.
fn revision<'de, D: Deserializer<'de>>(input: D) -> Result<u32, D::Error> {
    Ok(u32::deserialize(Value::deserialize(input)?).unwrap_or(0).max(first_revision()))
}

fn always() -> bool {
    true
}
