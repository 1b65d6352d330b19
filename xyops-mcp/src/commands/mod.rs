//! What the commands do, the same at a terminal and as tools.

mod chain;
mod events;
mod jobs;
mod monitoring;
mod output;
mod query;
mod review;
mod tickets;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

pub use self::review::review;
use crate::api::{Api, Call};
use crate::cli::{Command, Paging, Search};
use crate::error::{Error, Result, require};
use crate::input::Id;
use crate::report::{Deleted, DeletedEvent, Page};
use crate::{Object, text};

/// Runs a command and returns its report, without the key.
///
/// `reviewed` is the fingerprint of its [`review()`], if it had one.
pub async fn run(api: &Api, command: Command, reviewed: Option<&str>) -> Result<Value> {
    let report = match command {
        Command::ListEvents(filter) => json!(events::list(api, filter).await?),
        Command::GetEvent { id, fields } => json!(events::get(api, &id, fields.as_deref()).await?),
        Command::GetEventOptions { plugin_id, describe, page } => {
            json!(events::options(api, plugin_id, &describe, page).await?)
        }
        Command::CreateEvent { event, .. } => {
            json!(events::plan_creation(api, &event).await?.save(api, reviewed).await?)
        }
        Command::UpdateEvent { id, revision, changes, .. } => {
            json!(events::update(api, &id, revision, &changes, reviewed).await?)
        }
        Command::DeleteEvent(deletion) => json!(DeletedEvent {
            event: delete(api, Call::DeleteEvent, deletion.id).await?,
            historical_jobs_retained: true,
        }),
        Command::RunEvent { id, params, input, .. } => {
            json!(
                jobs::plan(api, &id, params.as_deref(), input.as_deref())
                    .await?
                    .launch(api, reviewed)
                    .await?
            )
        }
        Command::GetJob { id, fields, output } => {
            json!(jobs::get(api, &id, fields.as_deref(), output).await?)
        }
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
    query::check(query)?;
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

fn refuse_stalls(name: &str, text: &str) -> Result<()> {
    text::stalls(text).map_or(Ok(()), |problem| Err(Error::Input(format!("`{name}` {problem}"))))
}

/// Whether `text` contains `part`, in any case. No `part` is no filter.
fn contains(text: &str, part: Option<&str>) -> bool {
    part.is_none_or(|part| text.to_lowercase().contains(&part.to_lowercase()))
}
