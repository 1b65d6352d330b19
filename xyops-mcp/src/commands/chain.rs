//! What one run of an event sets off: the events that it starts in turn, and those that it deletes.
//!
//! xyOps carries out a `delete` action whatever the key's privileges are. The action can be the event's
//! own, a workflow node, its category's, or belong to an event that it starts.

use std::collections::{BTreeSet, HashMap, HashSet};

use serde_json::{Value, json};

use super::all;
use crate::api::{Api, Call};
use crate::definition::Graph;
use crate::error::{Error, Result};
use crate::text;
use crate::value::{items, truthy, word};

/// A chain that waits this long at some link is a schedule rather than a flood.
const CALM_DELAY_SECONDS: f64 = 60.0;
/// Events that are not in the key's list are asked for one by one.
const MAX_UNLISTED: usize = 20;

/// Follows chains, reading each list from xyOps at most once.
pub struct Chains<'a> {
    api: &'a Api,
    categories: Option<Vec<Value>>,
    channels: Option<Vec<Value>>,
    /// By ID. Null is an event that does not exist.
    events: Option<HashMap<String, Value>>,
    unlisted: usize,
}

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

impl<'a> Chains<'a> {
    pub fn new(api: &'a Api) -> Self {
        Self { api, categories: None, channels: None, events: None, unlisted: 0 }
    }

    /// Each deletion that a run of `event` can lead to, in words for a person.
    pub async fn deletions(&mut self, event: &Value) -> Result<BTreeSet<String>> {
        let mut deletions = BTreeSet::new();
        let mut seen = HashSet::from([word(&event["id"]).to_owned()]);
        let mut next = vec![(event.clone(), String::new())];
        while let Some((owner, route)) = next.pop() {
            for step in self.steps(&owner).await? {
                let route = format!("{route}{}", step.place);
                if word(&step.action["type"]).contains("delete") {
                    let victim = match &step.victim {
                        Some(id) => name(&self.event(id).await?.filter(truthy).unwrap_or(json!({"id": id}))),
                        None if owner["id"] == event["id"] => "this event".into(),
                        None => name(&owner),
                    };
                    deletions.insert(format!("{victim}, by {route}"));
                } else if let Some(id) = self.started_by(&step.action).await? {
                    match self.event(&id).await? {
                        None => drop(
                            deletions.insert(format!("perhaps {id}, which this key cannot read, by {route}")),
                        ),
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
        Ok(deletions)
    }

    /// The steps of `event` that start it again without end, directly or through other events.
    pub async fn endless(&mut self, event: &Value) -> Result<BTreeSet<String>> {
        let mut endless = BTreeSet::new();
        let mut seen = HashSet::new();
        let mut next = vec![(event.clone(), None)];
        while let Some((owner, first)) = next.pop() {
            for step in self.steps(&owner).await?.into_iter().filter(|step| step.is_sure) {
                let Some(id) = self.started_by(&step.action).await? else { continue };
                let first = first.clone().unwrap_or(step.place);
                if event["id"] == id {
                    endless.insert(first);
                } else if seen.insert(id.clone()) {
                    let started = self.event(&id).await?.filter(|started| truthy(&started["enabled"]));
                    next.extend(started.map(|started| (started, Some(first))));
                }
            }
        }
        Ok(endless)
    }

    /// The enabled steps of a run of `event`.
    async fn steps(&mut self, event: &Value) -> Result<Vec<Step>> {
        let mut steps: Vec<_> = items(&event["actions"]).iter().map(|action| Step::of(action, "")).collect();
        steps.extend(self.inherited(&event["category"]).await?);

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
                    let inherited = self.inherited(&data["category"]).await?.into_iter();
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

    /// The actions that a category adds to each of its jobs.
    async fn inherited(&mut self, id: &Value) -> Result<Vec<Step>> {
        if self.categories.is_none() {
            self.categories = Some(all(self.api, Call::GetCategories).await?);
        }
        let category = self.categories.iter().flatten().find(|category| category["id"] == *id);
        let actions = category.map(|category| items(&category["actions"])).unwrap_or_default();
        Ok(actions.iter().map(|action| Step::of(action, &format!(" of category {}", word(id)))).collect())
    }

    /// The ID of the event that `action` starts.
    async fn started_by(&mut self, action: &Value) -> Result<Option<String>> {
        let id = match word(&action["type"]) {
            "run_event" => &action["event_id"],
            "channel" => {
                if self.channels.is_none() {
                    self.channels = Some(all(self.api, Call::GetChannels).await?);
                }
                let channel =
                    self.channels.iter().flatten().find(|channel| channel["id"] == action["channel_id"]);
                channel.map_or(&Value::Null, |channel| &channel["run_event"])
            }
            _ => &Value::Null,
        };
        Ok(Some(word(id).to_owned()).filter(|id| !id.is_empty()))
    }

    /// Null if there is no such event, and `None` if it is hidden from this key.
    async fn event(&mut self, id: &str) -> Result<Option<Value>> {
        let events = match &mut self.events {
            Some(events) => events,
            unread => {
                let events = all::<Value>(self.api, Call::GetEvents).await?.into_iter();
                unread.insert(events.map(|event| (word(&event["id"]).to_owned(), event)).collect())
            }
        };
        if !events.contains_key(id) && self.unlisted < MAX_UNLISTED {
            self.unlisted += 1;
            match self.api.call::<Value>(Call::GetEvent, &json!({"id": id})).await {
                Ok(mut reply) => drop(events.insert(id.to_owned(), reply["event"].take())),
                Err(Error::Refused { code, .. }) if code == "access" => {}
                Err(Error::Refused { code, .. }) if code == "notfound" || code == "api" => {
                    events.insert(id.to_owned(), Value::Null);
                }
                Err(error) => return Err(error),
            }
        }
        Ok(events.get(id).cloned())
    }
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
