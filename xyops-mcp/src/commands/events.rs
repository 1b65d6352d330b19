use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::{all, contains, definition, select};
use crate::Object;
use crate::api::{Api, Call};
use crate::cli::{EventFilter, Paging};
use crate::error::{Error, Result, require};
use crate::input::{EventChanges, EventType, Id, NewEvent, given};
use crate::report::{Choice, Event, EventDetail, EventOptions, EventSummary, Page, Plugin};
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

pub async fn get(api: &Api, id: &Id, fields: &[String]) -> Result<EventDetail> {
    let mut detail: EventDetail = api.call(Call::GetEvent, &json!({"id": id})).await?;
    if !fields.is_empty() {
        detail.warnings = select(&mut detail.event.rest, fields, &["id", "revision"])?;
    }
    Ok(detail)
}

pub async fn options(api: &Api, plugin_id: Option<Id>, page: Paging) -> Result<EventOptions> {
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
    Ok(EventOptions { categories, groups, plugins, plugin })
}

pub async fn create(api: &Api, mut event: NewEvent) -> Result<EventDetail> {
    if let Some(Err(problem)) = event.id.as_deref().map(str::parse::<Id>) {
        return Err(Error::Input(format!("`id`: {problem}")));
    }
    // An ordinary event has no `type` in xyOps.
    event.kind = event.kind.filter(|kind| *kind == EventType::Workflow);
    let needed: &[&str] = match event.kind {
        Some(_) => &["workflow"],
        None => &["plugin", "targets", "algo"],
    };
    definition::prepare(&mut event.rest)?;
    let sent = given(&event);
    let missing = needed.iter().filter(|name| !sent.contains_key(**name));
    let missing = missing.copied().collect::<Vec<_>>().join(", ");
    require(missing.is_empty(), format!("the event lacks {missing}"))?;

    let mut request = json!(sent);
    request["params"] = json!(event.rest.params.unwrap_or_default());
    save(api, Call::CreateEvent, &request, sent).await
}

pub async fn update(api: &Api, id: Id, revision: u32, mut changes: EventChanges) -> Result<EventDetail> {
    definition::prepare(&mut changes.rest)?;
    let sent = given(&changes);
    require(!sent.is_empty(), "`changes` names no field")?;

    let _turn = TURNS[id.0.bytes().map(usize::from).sum::<usize>() % TURNS.len()].lock().await;
    let saved: Value = api.call(Call::GetEvent, &json!({"id": id})).await?;
    let current = Event::deserialize(&saved["event"])
        .map_err(|error| Error::NoAnswer(format!("get_event: unexpected reply: {error}")))?;
    require(
        current.revision == revision,
        format!(
            "revision {revision} is out of date: the event is at revision {}, so read it again",
            current.revision
        ),
    )?;
    // xyOps 1.0.88 exits when a key without admin rights leaves `params` out of an update.
    let saved_params = current.rest.get("params").and_then(Value::as_object).cloned();
    let mut request = json!(sent);
    request["params"] = json!(changes.rest.params.or(saved_params).unwrap_or_default());
    request["id"] = json!(id);
    // As it is saved, which need not be a number.
    request["revision"] = saved["event"].get("revision").cloned().unwrap_or(json!(revision));
    save(api, Call::UpdateEvent, &request, sent).await
}

async fn save(api: &Api, call: Call, request: &Value, mut sent: Object) -> Result<EventDetail> {
    let EventDetail { event, .. } = api.call(call, request).await?;
    sent.remove("id");
    let warnings = not_kept(&sent, &event.rest);
    Ok(EventDetail { event, warnings })
}
