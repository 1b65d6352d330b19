//! What one run of an event sets off: the events that it starts in turn, and what they all destroy.
//!
//! xyOps carries out a `delete` or `store` action whatever the key's privileges are. The action can be the
//! event's own, a workflow node, its category's, a universal one, or belong to an event that it starts.

use std::collections::{BTreeSet, HashSet};

use serde_json::{Value, json};

use super::code;
use super::records::Records;
use super::stakes::{Harm, Risks};
use crate::api::Call;
use crate::definition::Graph;
use crate::error::Result;
use crate::text;
use crate::value::{items, truthy, word};

/// A chain that waits this long at some link is a schedule rather than a flood.
const CALM_DELAY_SECONDS: f64 = 60.0;

/// An action or an event node of some event, its owner.
struct Step {
    /// An event node is given as the `run_event` action that it amounts to.
    action: Value,
    /// Where it is defined, and when it fires.
    place: String,
    /// The event that a `delete` here removes, if not the owner.
    victim: Option<String>,
    /// Whether every run whose jobs succeed takes it.
    is_sure: bool,
}

/// Each harm that a run of `event` can lead to. `gives_values` says that the call gives the run input or
/// parameters.
pub async fn risks(records: &mut Records<'_>, event: &Value, gives_values: bool) -> Result<Risks> {
    let mut risks = Risks::new();
    if records.universal_actions().await.is_null() {
        risks.insert((
            Harm::Deletion,
            "perhaps this event, by a universal action: /api/app/config cannot be read".into(),
        ));
    }
    let mut seen = HashSet::from([word(&event["id"]).to_owned()]);
    let mut next = vec![(event.clone(), String::new())];
    while let Some((owner, route)) = next.pop() {
        let whose = if route.is_empty() { String::new() } else { format!(" of {}", name(&owner)) };
        let in_code = code::stored(records, &owner, gives_values).await?;
        risks.extend(in_code.into_iter().map(|(harm, what)| (harm, what + &whose)));
        for step in steps(records, &owner).await? {
            let route = format!("{route}{}", step.place);
            if word(&step.action["type"]).contains("delete") {
                let victim = match &step.victim {
                    Some(id) => name(&records.event(id).await?.filter(truthy).unwrap_or(json!({"id": id}))),
                    None if owner["id"] == event["id"] => "this event".into(),
                    None => name(&owner),
                };
                risks.insert((Harm::Deletion, format!("{victim}, by {route}")));
            } else if step.action["type"] == "store" {
                let (what, bucket) =
                    (word(&step.action["bucket_sync"]).replace('_', " "), word(&step.action["bucket_id"]));
                risks.insert((Harm::Store, format!("the {what} of the bucket {bucket}, by {route}")));
            } else if let Some(id) = started_by(records, &step.action).await? {
                match records.event(&id).await? {
                    None => {
                        risks.insert((
                            Harm::Deletion,
                            format!("perhaps {id}, which this key cannot read, by {route}"),
                        ));
                    }
                    Some(started) if started.is_object() && seen.insert(id.clone()) => {
                        // The first link is enough to find the rest, and keeps a long chain's question short.
                        let first = route.split(" starts ").next().unwrap_or_default();
                        next.push((started, format!("{first} starts {id}, which has ")));
                    }
                    Some(_) => {}
                }
            }
        }
    }
    Ok(risks)
}

/// The steps of `event` that start it again without end, directly or through other events.
pub async fn endless(records: &mut Records<'_>, event: &Value) -> Result<BTreeSet<String>> {
    let mut endless = BTreeSet::new();
    let mut seen = HashSet::new();
    let mut next = vec![(event.clone(), None)];
    while let Some((owner, first)) = next.pop() {
        for step in steps(records, &owner).await?.into_iter().filter(|step| step.is_sure) {
            let Some(id) = started_by(records, &step.action).await? else { continue };
            let first = first.clone().unwrap_or(step.place);
            if event["id"] == id {
                endless.insert(first);
            } else if seen.insert(id.clone()) {
                let started = records.event(&id).await?.filter(|started| truthy(&started["enabled"]));
                next.extend(started.map(|started| (started, Some(first))));
            }
        }
    }
    Ok(endless)
}

/// The enabled steps of a run of `event`.
async fn steps(records: &mut Records<'_>, event: &Value) -> Result<Vec<Step>> {
    let mut steps: Vec<_> = items(&event["actions"]).iter().map(|action| Step::of(action, "")).collect();
    steps.extend(inherited(records, event).await?);

    let graph = Graph::new(&event["workflow"]);
    let sure: HashSet<_> = graph.sure_nodes().map(|node| word(&node["id"])).collect();
    for (at, node) in graph.nodes.iter().enumerate() {
        let (id, data) = (word(&node["id"]), &node["data"]);
        let step = |action, detail: &str, victim| Step {
            is_sure: sure.contains(id) && !truthy(&data["replay"]) && is_prompt(&action),
            action,
            place: format!("workflow node {id}{detail}"),
            victim,
        };
        match graph.role(at) {
            "event" => {
                steps.push(step(
                    json!({"type": "run_event", "enabled": true, "event_id": data["event"]}),
                    "",
                    None,
                ));
            }
            "job" => {
                // A job node's fields become the job's, and this one is what the action sets.
                steps.push(step(json!({"type": "delete", "enabled": data["delete_event"]}), "", None));
                let inherited = inherited(records, data).await?.into_iter();
                steps.extend(inherited.map(|it| Step { is_sure: it.is_sure && sure.contains(id), ..it }));
            }
            "action" => {
                let wires: Vec<_> = graph.wires.iter().filter(|wire| wire.dest == at).collect();
                if wires.is_empty() {
                    steps.push(step(data.clone(), "", None));
                }
                for wire in wires {
                    let source = &graph.nodes[wire.source];
                    // Wired to an event node, it becomes an action of that event's job.
                    let is_lent = source["type"] == "event" && wire.condition != "continue";
                    let victim = is_lent.then(|| word(&source["data"]["event"]).to_owned());
                    let detail = format!(" after {} {}", word(&source["id"]), wire.condition);
                    steps.push(step(data.clone(), detail.trim_end(), victim));
                }
            }
            _ => {}
        }
    }
    steps.retain(|step| truthy(&step.action["enabled"]));
    Ok(steps)
}

/// The actions that its category and xyOps's configuration add to the job of an event or a job node.
async fn inherited(records: &mut Records<'_>, job: &Value) -> Result<Vec<Step>> {
    let category = records.find(Call::GetCategories, &job["category"]).await?;
    let holder = format!(" of category {}", word(&job["category"]));
    let mut steps: Vec<_> =
        items(&category["actions"]).iter().map(|action| Step::of(action, &holder)).collect();
    let universal =
        &records.universal_actions().await[if job["type"] == "workflow" { "workflow" } else { "default" }];
    steps.extend(items(universal).iter().map(|action| Step::of(action, " of xyOps's configuration")));
    Ok(steps)
}

/// The ID of the event that `action` starts.
async fn started_by(records: &mut Records<'_>, action: &Value) -> Result<Option<String>> {
    let id = match word(&action["type"]) {
        "run_event" => action["event_id"].clone(),
        "channel" => records.find(Call::GetChannels, &action["channel_id"]).await?["run_event"].clone(),
        _ => Value::Null,
    };
    Ok(Some(word(&id).to_owned()).filter(|id| !id.is_empty()))
}

impl Step {
    fn of(action: &Value, holder: &str) -> Self {
        let condition = word(&action["condition"]);
        Self {
            place: format!("the {} action{holder} on {condition}", word(&action["type"])),
            is_sure: matches!(condition, "start" | "complete" | "success") && is_prompt(action),
            action: action.clone(),
            victim: None,
        }
    }
}

fn is_prompt(action: &Value) -> bool {
    action["start_delay"].as_f64().is_none_or(|delay| delay < CALM_DELAY_SECONDS)
}

fn name(event: &Value) -> String {
    match word(&event["title"]) {
        "" => word(&event["id"]).to_owned(),
        title => format!("{} ({})", text::abridge(title), word(&event["id"])),
    }
}
