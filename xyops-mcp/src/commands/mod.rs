//! What the commands do, the same at a terminal and as tools.

mod definition;
mod events;
mod jobs;
mod monitoring;
mod tickets;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::Object;
use crate::api::{Api, Call};
use crate::cli::{Command, Paging, Search};
use crate::error::{Result, require};
use crate::input::Id;
use crate::report::{Deleted, Page};

/// Runs a command and returns its report, without the key.
pub async fn run(api: &Api, command: Command) -> Result<Value> {
    let report = match command {
        Command::ListEvents(filter) => json!(events::list(api, filter).await?),
        Command::GetEvent { id, fields } => json!(events::get(api, &id, &fields).await?),
        Command::GetEventOptions { plugin_id, page } => {
            json!(events::options(api, plugin_id, page).await?)
        }
        Command::CreateEvent { event } => json!(events::create(api, event.0).await?),
        Command::UpdateEvent { id, revision, changes } => {
            json!(events::update(api, id, revision, changes.0).await?)
        }
        Command::DeleteEvent(deletion) => json!(delete(api, Call::DeleteEvent, deletion.id).await?),
        Command::RunEvent { id, params, input } => {
            let params = params.map(|params| params.0).unwrap_or_default();
            json!(jobs::launch(api, id, params, input.map(|input| input.0)).await?)
        }
        Command::GetJob { id, fields } => json!(jobs::get(api, id, &fields).await?),
        Command::SearchJobs { search, sort_by } => json!(jobs::find(api, search, sort_by).await?),
        Command::CreateTicket { ticket } => json!(tickets::create(api, ticket.0).await?),
        Command::UpdateTicket { id, changes } => json!(tickets::update(api, id, changes.0).await?),
        Command::DeleteTicket(deletion) => json!(delete(api, Call::DeleteTicket, deletion.id).await?),
        Command::CommentTicket { id, body } => json!(tickets::comment(api, id, body).await?),
        Command::SearchAlerts { search, sort_by } => {
            json!(monitoring::alerts(api, search, sort_by).await?)
        }
        Command::SearchSnapshots { search, sort_by, verbose } => {
            json!(monitoring::snapshots(api, search, sort_by, verbose).await?)
        }
        Command::TakeSnapshot(target) => json!(monitoring::take_snapshot(api, target).await?),
        Command::ListServers(filter) => json!(monitoring::servers(api, filter).await?),
    };
    Ok(api.redact_all(report))
}

/// Names what a command would delete, since a generated ID tells a person nothing.
pub async fn at_stake(api: &Api, command: &Command) -> Result<Vec<(&'static str, String)>> {
    let (call, id, label, pointer) = match command {
        Command::DeleteEvent(deletion) => (Call::GetEvent, &deletion.id, "Event", "/event/title"),
        Command::DeleteTicket(deletion) => (Call::GetTicket, &deletion.id, "Ticket", "/ticket/subject"),
        _ => return Ok(Vec::new()),
    };
    let reply: Value = api.call(call, &json!({"id": id})).await?;
    let name = reply.pointer(pointer).and_then(Value::as_str).unwrap_or(&id.0);
    let name = api.redact(name).chars().take(200).collect();
    Ok(vec![(label, name), ("xyOps", api.base_url().to_owned())])
}

async fn delete(api: &Api, call: Call, id: Id) -> Result<Deleted> {
    let _: Value = api.call(call, &json!({"id": id})).await?;
    Ok(Deleted { id: id.0, deleted: true })
}

#[derive(Deserialize)]
struct Rows<T> {
    rows: Vec<T>,
    list: Total,
}

#[derive(Deserialize)]
struct Total {
    length: usize,
}

/// A whole list. It is asked for bare, since `get_events` takes even `limit` as a filter.
async fn all<T: DeserializeOwned>(api: &Api, call: Call) -> Result<Vec<T>> {
    Ok(api.call::<Rows<T>>(call, &json!({})).await?.rows)
}

/// One page of a search. `request` holds what is particular to it.
async fn search<T: DeserializeOwned>(
    api: &Api,
    call: Call,
    search: Search,
    mut request: Value,
) -> Result<Page<T>> {
    require(search.sort_dir != 0, "`sort_dir` must be -1 or 1")?;
    let Paging { offset, limit } = api.cap(search.page);
    let query = search.query.trim();
    request["query"] = json!(if query.is_empty() { "*" } else { query });
    request["sort_dir"] = json!(search.sort_dir);
    request["offset"] = json!(offset);
    request["limit"] = json!(limit);
    let Rows { rows, list } = api.call(call, &request).await?;
    Ok(Page { rows, total: list.length, offset, limit })
}

/// Keeps the `fields` that a caller chose, and warns of those that are neither there nor `always` given.
fn select(record: &mut Object, fields: &[String], always: &[&str]) -> Result<Vec<String>> {
    require(fields.iter().all(|field| !field.trim().is_empty()), "`fields` holds a blank name")?;
    let absent: Vec<_> = fields
        .iter()
        .filter(|field| !record.contains_key(*field) && !always.contains(&field.as_str()))
        .collect();
    let warning = (!absent.is_empty()).then(|| {
        format!(
            "there is no field {}; the others are {}",
            json!(absent),
            json!(record.keys().collect::<Vec<_>>())
        )
    });
    keep_only(record, fields);
    Ok(warning.into_iter().collect())
}

fn keep_only(record: &mut Object, fields: &[impl AsRef<str>]) {
    let mut whole = std::mem::take(record);
    record.extend(fields.iter().filter_map(|field| whole.remove_entry(field.as_ref())));
}

/// Whether `text` contains `part`, in any case. No `part` is no filter.
fn contains(text: &str, part: Option<&str>) -> bool {
    part.is_none_or(|part| text.to_lowercase().contains(&part.to_lowercase()))
}
