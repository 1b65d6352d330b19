//! What the commands do, the same at a terminal and as tools.

mod chain;
mod code;
mod events;
mod handlers;
mod jobs;
mod monitoring;
mod output;
mod overwrites;
mod query;
mod records;
mod stakes;
mod tickets;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::api::{Api, Call};
use crate::cli::{Paging, Search};
use crate::error::{Error, Result, require};
use crate::report::Page;
use crate::{Object, text};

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
    refuse(name, text::stalls(text))
}

/// Refuses the input `name` if it has a `problem`.
fn refuse(name: &str, problem: Option<String>) -> Result<()> {
    problem.map_or(Ok(()), |problem| Err(Error::Input(format!("`{name}` {problem}"))))
}

/// Whether `text` contains `part`, in any case. No `part` is no filter.
fn contains(text: &str, part: Option<&str>) -> bool {
    part.is_none_or(|part| text.to_lowercase().contains(&part.to_lowercase()))
}
