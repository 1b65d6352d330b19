//! Checks an event before it is sent.
//!
//! xyOps stores most of a definition unseen and uses it later, where an exception ends its process, so
//! what a call adds or changes has to fit the model in [`kinds`]. What is stored already passes as it is.

mod check;
mod kinds;
mod macros;
mod shape;
mod workflow;

use std::collections::BTreeMap;
use std::fmt::Display;

use clap::ValueEnum;
use serde_json::{Value, json};

pub use self::shape::LAST_TIME;
pub use self::workflow::Graph;
use crate::error::{Error, Result};
use crate::report::{Definitions, KindDetail};
use crate::value::{items, word};
use crate::{Object, verbatim};

const MAX_FINDINGS: usize = 10;

/// The parts of an event that come in kinds.
#[derive(Clone, Copy, ValueEnum)]
pub enum Part {
    Triggers,
    Limits,
    Actions,
    Fields,
    Nodes,
    Controllers,
    Connections,
}

/// What is wrong with an input, and what is doubtful.
#[derive(Default)]
struct Findings {
    problems: Vec<String>,
    warnings: Vec<String>,
}

impl Findings {
    fn refuse(&mut self, path: &str, problem: impl Display) {
        if self.problems.len() < MAX_FINDINGS {
            self.problems.push(format!("`{path}` {problem}"));
        }
    }

    fn warn(&mut self, path: &str, doubt: impl Display) {
        if self.warnings.len() < MAX_FINDINGS {
            self.warnings.push(format!("`{path}` {doubt}"));
        }
    }

    fn conclude(self) -> Result<Vec<String>> {
        if self.problems.is_empty() { Ok(self.warnings) } else { Err(Error::Input(self.problems.join(". "))) }
    }
}

/// Checks the fields that a call sets, adds what xyOps takes for granted, and returns warnings.
///
/// `saved` is the stored event, or null for a new one.
pub fn prepare(sent: &mut Object, saved: &Value) -> Result<Vec<String>> {
    let mut findings = Findings::default();
    let changed: Vec<_> = (kinds::EVENT.iter())
        .filter(|field| sent.get(field.name).is_some_and(|value| *value != saved[field.name]))
        .collect();
    findings.record(sent, &changed, &[saved], "");
    // The rest relies on the shapes.
    if !findings.problems.is_empty() {
        return findings.conclude();
    }

    let event = merged(saved, sent);
    let is_changed = |name| changed.iter().any(|field| field.name == name);
    if let Some(problem) =
        verbatim::cut_from_plain_text(word(&event["notes"])).filter(|_| is_changed("notes"))
    {
        findings.refuse("notes", problem);
    }
    if is_changed("workflow") {
        findings.connections(&event["workflow"], &saved["workflow"]);
        if event["type"] != "workflow" {
            findings.refuse("workflow", "is ignored unless the event was created with the `type` workflow");
        }
    }
    if event["type"] == "workflow" && (is_changed("workflow") || is_changed("triggers")) {
        findings.entry_points(&event);
    }
    let stored = launches(saved);
    for (path, params, data) in launches(&event) {
        if !stored.iter().any(|(_, old_params, old_data)| (old_params, *old_data) == (&params, data)) {
            findings.macros(&params, data, &path);
        }
    }
    let nodes = sent.get_mut("workflow").and_then(|workflow| workflow["nodes"].as_array_mut());
    nodes.into_iter().flatten().for_each(supply_params);
    findings.conclude()
}

/// Checks what a run lays over the `saved` event.
pub fn check_run(params: &Object, data: &Value, saved: &Value) -> Result<()> {
    let mut findings = Findings::default();
    findings.params(params, &[], "params");
    findings.macros(&merged(&defaults(saved), params), data, "params");
    findings.conclude().map(drop)
}

/// `base` with each of `changes` in place of its own member, as xyOps applies an update.
pub fn merged(base: &Value, changes: &Object) -> Value {
    let members = base.as_object().into_iter().flatten().chain(changes);
    members.map(|(name, member)| (name.clone(), member.clone())).collect()
}

/// The fields of each kind of `part`.
pub fn describe(part: Part) -> Definitions {
    let family = match part {
        Part::Triggers => &kinds::TRIGGERS,
        Part::Limits => &kinds::LIMITS,
        Part::Actions => &kinds::ACTIONS,
        Part::Fields => &kinds::FIELDS,
        Part::Nodes => &kinds::NODES,
        Part::Controllers => &kinds::CONTROLLERS,
        Part::Connections => {
            return Definitions { common: shape::describe(kinds::CONNECTION), kinds: BTreeMap::new() };
        }
    };
    let mut common = shape::describe(family.common);
    common.insert(family.tag.into(), "required: the name of the kind".into());
    let kinds = family.kinds.iter().map(|kind| {
        let about = match kind.any_of {
            [] => kind.about.to_owned(),
            names => format!("{} It must set {}.", kind.about, names.join(" or ")),
        };
        (kind.name, KindDetail { about, fields: shape::describe(kind.fields()) })
    });
    Definitions { common, kinds: kinds.collect() }
}

/// The parameters of a run that sets none.
fn defaults(event: &Value) -> Value {
    let fields = items(&event["fields"]).iter().map(|field| (word(&field["id"]), field["value"].clone()));
    merged(&fields.collect(), event["params"].as_object().unwrap_or(&Object::new()))
}

/// Each set of parameters with which the event starts jobs: its path, its values and the input data.
fn launches(event: &Value) -> Vec<(String, Value, &Value)> {
    let own = defaults(event);
    let mut launches = vec![("params".to_owned(), own.clone(), &Value::Null)];
    for (index, trigger) in items(&event["triggers"]).iter().enumerate() {
        if trigger["params"].is_object() || !trigger["data"].is_null() {
            let params = merged(&own, trigger["params"].as_object().unwrap_or(&Object::new()));
            launches.push((format!("triggers[{index}].params"), params, &trigger["data"]));
        }
    }
    for (index, action) in items(&event["actions"]).iter().enumerate() {
        launches.push((format!("actions[{index}].params"), action["params"].clone(), &Value::Null));
    }
    for (index, node) in items(&event["workflow"]["nodes"]).iter().enumerate() {
        launches.push((
            format!("workflow.nodes[{index}].data.params"),
            node["data"]["params"].clone(),
            &Value::Null,
        ));
    }
    launches
}

/// xyOps reads these nodes' `params` whenever the event is saved, so even a stored node needs them.
fn supply_params(node: &mut Value) {
    let runs_a_plugin = node["type"] == "action" && node["data"]["type"] == "plugin";
    if (node["type"] == "event" || node["type"] == "job" || runs_a_plugin)
        && node["data"].is_object()
        && node["data"]["params"].is_null()
    {
        node["data"]["params"] = json!({});
    }
}
