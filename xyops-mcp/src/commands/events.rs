use clap::ValueEnum;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::overwrites::overwritten;
use super::records::Records;
use super::stakes::Stakes;
use super::{all, chain, code, contains, select};
use crate::Object;
use crate::api::{Api, Call, check_request};
use crate::cli::{EventFilter, Paging};
use crate::definition::{self, Part};
use crate::error::{Error, Result, require};
use crate::input::{EventChanges, EventType, Id, NewEvent, given};
use crate::report::{Choice, Event, EventDetail, EventOptions, EventSummary, Page, Plugin};
use crate::value::{items, truthy};
use crate::warnings::not_kept;

/// xyOps lets two simultaneous updates of one revision both succeed, so ours take turns by event.
static TURNS: [Mutex<()>; 64] = [const { Mutex::const_new(()) }; 64];

pub async fn list(api: &Api, filter: EventFilter) -> Result<Page<EventSummary>> {
    let mut events: Vec<EventSummary> = all(api, Call::GetEvents).await?;
    let category = filter.category.map(|id| id.0);
    events.retain(|event| {
        contains(&event.title, filter.title.as_deref())
            && (category.is_none() || event.category == category)
            && filter.kind.is_none_or(|kind| event.kind == kind)
            && filter.enabled.is_none_or(|enabled| event.enabled == enabled)
    });
    Ok(Page::cut(events, api.cap(filter.page), |event| &event.id))
}

pub async fn get(api: &Api, id: &Id, fields: Option<&[String]>) -> Result<EventDetail> {
    let mut detail: EventDetail = api.call(Call::GetEvent, &json!({"id": id})).await?;
    if let Some(fields) = fields {
        detail.warnings = select(&mut detail.event.rest, fields, &["id", "revision"])?;
    }
    Ok(detail)
}

pub async fn options(api: &Api, plugin_id: Option<Id>, parts: &[Part], page: Paging) -> Result<EventOptions> {
    #[derive(Deserialize)]
    struct AnyPlugin {
        #[serde(rename = "type")]
        kind: String,
        #[serde(flatten)]
        choice: Choice,
    }
    #[derive(Deserialize)]
    struct Reply {
        plugin: Plugin,
    }

    let cut = |choices| Page::<Choice>::cut(choices, api.cap(page), |choice| &choice.id);
    let categories = cut(all(api, Call::GetCategories).await?);
    let groups = cut(all(api, Call::GetGroups).await?);
    let plugins = all::<AnyPlugin>(api, Call::GetPlugins).await?.into_iter();
    let plugins = plugins.filter(|plugin| plugin.kind == "event");
    let plugins = cut(plugins.map(|plugin| plugin.choice).collect());
    let plugin = match plugin_id {
        Some(id) => Some(api.call::<Reply>(Call::GetPlugin, &json!({"id": id})).await?.plugin),
        None => None,
    };
    let name = |part: &Part| Some(part.to_possible_value()?.get_name().to_owned());
    let definitions =
        parts.iter().filter_map(|part| Some((name(part)?, definition::describe(*part)))).collect();
    Ok(EventOptions { categories, groups, plugins, plugin, definitions })
}

/// The event as it is stored.
pub async fn read(api: &Api, id: &Id) -> Result<Value> {
    let mut reply: Value = api.call(Call::GetEvent, &json!({"id": id})).await?;
    Ok(reply["event"].take())
}

/// A definition that has been checked, and not yet sent.
pub struct Plan {
    call: Call,
    /// The fields that the caller set.
    sent: Object,
    /// What xyOps needs beside them.
    added: Value,
    warnings: Vec<String>,
    pub stakes: Stakes,
}

pub async fn plan_creation(api: &Api, event: &NewEvent) -> Result<Plan> {
    if let Some(Err(problem)) = event.id.as_deref().map(str::parse::<Id>) {
        return Err(Error::Input(format!("`id`: {problem}")));
    }
    let mut sent = given(event);
    let needed: &[&str] = if event.kind == Some(EventType::Workflow) {
        &["workflow"]
    } else {
        // An ordinary event has no `type` in xyOps.
        sent.remove("type");
        &["plugin", "targets", "algo"]
    };
    let warnings = definition::prepare(&mut sent, &Value::Null)?;
    let missing = needed.iter().filter(|name| !sent.contains_key(**name));
    let missing = missing.copied().collect::<Vec<_>>().join(", ");
    require(missing.is_empty(), format!("the event lacks {missing}"))?;
    let stakes = weigh(api, &sent, &Value::Null).await?;
    Ok(Plan { call: Call::CreateEvent, sent, added: json!({"params": {}}), warnings, stakes })
}

pub async fn plan_update(api: &Api, id: &Id, revision: u32, changes: &EventChanges) -> Result<Plan> {
    let mut sent = given(changes);
    require(!sent.is_empty(), "`changes` names no field")?;
    let saved = read(api, id).await?;
    let current = Event::deserialize(&saved)
        .map_err(|error| Error::NoAnswer(format!("get_event: unexpected reply: {error}")))?;
    require(
        current.revision == revision,
        format!(
            "revision {revision} is out of date: the event is at revision {}, so read it again",
            current.revision
        ),
    )?;
    let warnings = definition::prepare(&mut sent, &saved)?;
    let stakes = weigh(api, &sent, &saved).await?;
    let added = json!({
        "id": id,
        // xyOps 1.0.88 exits when a key without admin rights leaves `params` out of an update.
        "params": saved["params"].as_object().cloned().unwrap_or_default(),
        // As it is saved, which need not be a number.
        "revision": saved.get("revision").cloned().unwrap_or(json!(revision)),
    });
    Ok(Plan { call: Call::UpdateEvent, sent, added, warnings, stakes })
}

pub async fn update(
    api: &Api,
    id: &Id,
    revision: u32,
    changes: &EventChanges,
    reviewed: Option<&str>,
) -> Result<EventDetail> {
    let _turn = TURNS[id.0.bytes().map(usize::from).sum::<usize>() % TURNS.len()].lock().await;
    plan_update(api, id, revision, changes).await?.save(api, reviewed).await
}

impl Plan {
    pub async fn save(self, api: &Api, reviewed: Option<&str>) -> Result<EventDetail> {
        let Self { call, mut sent, added, mut warnings, stakes } = self;
        stakes.hold(reviewed)?;
        let mut outcome = api.call(call, &definition::merged(&added, &sent)).await;
        // xyOps says only "Unknown type", where a warning lists the known ones.
        if let Err(Error::Refused { code, advice, .. }) = &mut outcome
            && code == "api"
        {
            advice.extend(warnings.iter().map(|warning| format!(". {warning}")));
        }
        let EventDetail { event, .. } = outcome?;
        sent.remove("id");
        warnings.extend(not_kept(&sent, &event.rest));
        Ok(EventDetail { event, warnings })
    }
}

/// Checks what depends on xyOps's other records, and finds the harm that `sent` can do.
async fn weigh(api: &Api, sent: &Object, saved: &Value) -> Result<Stakes> {
    check_request(&json!(sent))?;
    let event = definition::merged(saved, sent);
    let records = &mut Records::new(api);
    let mut changes = sent.iter().filter(|(name, value)| saved[name] != **value);
    if changes.clone().any(|(name, _)| name == "plugin" || name == "fields") {
        check_plugin(records, &event).await?;
    }

    let mut endless = chain::endless(records, &event).await?;
    let mut risks = chain::risks(records, &event, true).await?;
    if saved.is_object() {
        endless = &endless - &chain::endless(records, saved).await?;
        // A risk that is there already counts only if the call can make it fire.
        if !changes.any(|(name, value)| can_set_off(name, value, &saved[name])) {
            risks = &risks - &chain::risks(records, saved, true).await?;
        }
    }
    if let Some(step) = endless.first() {
        return Err(Error::Input(format!(
            "{step} starts this event again, in a cycle that never ends while its jobs succeed: \
             use a schedule, or a `start_delay` of 60 seconds or more"
        )));
    }
    risks.extend(code::brought(records, &event, saved).await?);
    Ok(Stakes::of_event(&event, risks).overwriting(api, overwritten(saved, sent)))
}

/// Whether a change to this field can decide if a job runs, or how it ends.
fn can_set_off(name: &str, value: &Value, saved: &Value) -> bool {
    let mut added = items(value).iter().filter(|entry| !items(saved).contains(entry));
    match name {
        "title" | "notes" | "icon" => false,
        "enabled" => truthy(value) && !truthy(saved),
        "triggers" => added.any(|trigger| truthy(&trigger["enabled"])) || lost_a_restriction(value, saved),
        "actions" => added.any(|action| action["type"] == "tag" || action["type"] == "fetch"),
        _ => true,
    }
}

/// Whether a trigger that held scheduled runs back, such as a blackout, is gone or changed.
fn lost_a_restriction(triggers: &Value, saved: &Value) -> bool {
    let restricts =
        |trigger: &&Value| ["range", "blackout", "nth", "plugin"].iter().any(|kind| trigger["type"] == *kind);
    items(saved).iter().filter(restricts).any(|trigger| !items(triggers).contains(trigger))
}

/// xyOps exits when an event has fields and its plugin has no list of parameters, as a monitor has none.
async fn check_plugin(records: &mut Records<'_>, event: &Value) -> Result<()> {
    if items(&event["fields"]).is_empty() {
        return Ok(());
    }
    let plugin = records.find(Call::GetPlugins, &event["plugin"]).await?;
    require(
        plugin.is_null() || plugin["params"].is_array(),
        "`plugin` has no list of parameters, so the event cannot have `fields`: choose one that get_event_options lists",
    )
}
