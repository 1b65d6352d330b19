//! The nested inputs. Requests are built from these fields alone, because xyOps acts on others too:
//! an `id` in a new ticket overwrites that ticket, and `test` runs a disabled event.

use std::str::FromStr;

use clap::ValueEnum;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Object;

/// Names that every JavaScript object answers to, which makes them unsafe as keys and IDs in xyOps.
pub const RESERVED_NAMES: [&str; 4] = ["__proto__", "prototype", "constructor", "toString"];

#[derive(Clone, Serialize)]
pub struct Id(pub String);

impl FromStr for Id {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let allowed = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_');
        if text.is_empty() || !text.bytes().all(allowed) {
            Err("a xyOps ID is made of a-z, 0-9 and _")
        } else if RESERVED_NAMES.contains(&text) {
            Err("that name is reserved")
        } else {
            Ok(Self(text.to_owned()))
        }
    }
}

#[derive(Clone, Copy, Default, PartialEq, ValueEnum, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum EventType {
    #[default]
    Event,
    Workflow,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewEvent {
    /// Made of a-z, 0-9 and _; generated when left out
    pub id: Option<String>,
    #[serde(rename = "type")]
    pub kind: Option<EventType>,
    pub title: String,
    pub enabled: bool,
    /// A category ID
    pub category: String,
    #[serde(flatten)]
    pub rest: EventFields,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct EventChanges {
    pub title: Option<String>,
    pub enabled: Option<bool>,
    /// A category ID
    pub category: Option<String>,
    #[serde(flatten)]
    pub rest: EventFields,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct EventFields {
    /// A plugin ID
    pub plugin: Option<String>,
    /// IDs of the groups or servers to run on
    pub targets: Option<Vec<String>>,
    /// How to pick a server: random, round_robin, least_cpu, least_mem and others
    pub algo: Option<String>,
    /// An expression that narrows the targets
    pub expression: Option<String>,
    /// The plugin's parameters
    pub params: Option<Object>,
    /// Parameters that a run can set, each with id, type (text, textarea, code, json, checkbox, select
    /// and others), title and a default value
    pub fields: Option<Vec<Object>>,
    /// Such as `{"type":"schedule","enabled":true,"hours":[3],"minutes":[0]}`. Other types: manual, interval,
    /// single, startup, magic, keyboard, catchup, nth, range, blackout, delay, precision, quiet, plugin
    pub triggers: Option<Vec<Object>>,
    /// Such as `{"type":"time","enabled":true,"duration":60,"abort":true}`. Other types: log, mem, cpu, job,
    /// queue, retry, file, day, tag
    pub limits: Option<Vec<Object>>,
    /// Such as `{"type":"email","enabled":true,"condition":"error","email":"a@example.com"}`. Other types:
    /// web_hook, run_event, channel, snapshot, ticket, plugin, suspend, store, fetch, tag, label, disable, delete
    pub actions: Option<Vec<Object>>,
    /// Tag IDs
    pub tags: Option<Vec<String>>,
    pub notes: Option<String>,
    pub icon: Option<String>,
    pub workflow: Option<Workflow>,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Workflow {
    /// Each with id, type, x, y and data. A trigger node has no data, and the id of one of the triggers. A job
    /// node's data has plugin, category, targets, algo and params. Other types: event, controller, action,
    /// limit, note
    pub nodes: Vec<Object>,
    /// Each with id, source, dest and, after an event or job node, a condition such as success
    pub connections: Vec<Object>,
    /// The ID of the node to start from
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start: Option<String>,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct JobInput {
    /// Any value, which is passed to the job and filled into {{data.name}} in its parameters
    pub data: Option<serde_json::Value>,
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewTicket {
    pub subject: String,
    #[serde(flatten)]
    pub rest: TicketFields,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TicketChanges {
    pub subject: Option<String>,
    #[serde(flatten)]
    pub rest: TicketFields,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct TicketFields {
    /// Markdown
    pub body: Option<String>,
    /// issue, feature, release, change, maintenance, question, other, or a custom type
    #[serde(rename = "type")]
    pub kind: Option<String>,
    /// draft, open, closed, or a custom status
    pub status: Option<String>,
    /// A category ID, or empty for none
    pub category: Option<String>,
    /// A server ID, or empty for none
    pub server: Option<String>,
    /// User names
    pub assignees: Option<Vec<String>>,
    /// User names
    pub cc: Option<Vec<String>>,
    /// Mail addresses
    pub notify: Option<Vec<String>>,
    /// Tag IDs
    pub tags: Option<Vec<String>>,
    /// Unix seconds from 1980 on, or 0 for none
    pub due: Option<u64>,
}

/// The members of `value` that are set. A null sent to xyOps would overwrite the saved field.
pub fn given(value: &impl Serialize) -> Object {
    let mut members = match serde_json::json!(value) {
        serde_json::Value::Object(members) => members,
        _ => Object::new(),
    };
    members.retain(|_, member| !member.is_null());
    members
}
