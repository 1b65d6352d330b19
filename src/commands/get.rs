//! `get`: a page of the cluster's own table for a kind, or one object.

use std::fmt::Write;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use xianyun_cli_def::workloads::{GetArgs, GetReport, KindTable};

use super::failures::with_more;
use super::scope::{self, RESULT_BYTES};
use crate::deploy::{Environment, stamps};
use crate::k8s::api::{self, Resource, Selector, status_of};
use crate::k8s::json::{self, Fields};
use crate::k8s::redact::{self, Redactor};
use crate::k8s::{discovery, yaml};
use crate::session::output::{self, Report, table};

const TABLE: &str = "application/json;as=Table;g=meta.k8s.io;v=v1";
const CELL_BYTES: usize = 200;

pub async fn command(env: &Environment, args: &GetArgs) -> Result<GetReport> {
    let (kind, name) = match (args.kind.split_once('/'), &args.name) {
        (Some((kind, name)), None) => (kind, Some(name)),
        _ => (args.kind.as_str(), args.name.as_deref()),
    };
    match (&discovery::find_all(&env.api, kind).await?[..], name) {
        ([resource], Some(name)) => one(env, resource, &namespaces(env, resource, args)?, name, args).await,
        ([resource], None) => page(env, resource, args, RESULT_BYTES).await,
        (_, Some(_)) => bail!("with a name, give one kind"),
        (resources, None) => tables(env, resources, args).await,
    }
}

fn namespaces(env: &Environment, resource: &Resource, args: &GetArgs) -> Result<Vec<String>> {
    if resource.namespaced { scope::covered(env, &args.scope) } else { Ok(vec![String::new()]) }
}

/// The first page of each kind that has any objects.
async fn tables(env: &Environment, resources: &[Resource], args: &GetArgs) -> Result<GetReport> {
    ensure!(args.cursor.is_none(), "a cursor goes with one kind");
    let share = RESULT_BYTES / resources.len();
    let pages =
        api::each(resources.iter().map(|resource| page(env, resource, args, share)).collect()).await?;
    let (mut report, mut cut_short) = (GetReport::default(), Vec::new());
    for (resource, page) in resources.iter().zip(pages) {
        cut_short.extend(page.cursor.map(|_| &resource.plural));
        if let Some((columns, rows)) = page.columns.zip(page.rows).filter(|(_, rows)| !rows.is_empty()) {
            report.tables.push(KindTable { kind: resource.kind.clone(), columns, rows });
        }
    }
    report.more = (!cut_short.is_empty())
        .then(|| format!("there may be more {}; ask for one kind at a time", output::some_of(&cut_short)));
    Ok(report)
}

async fn one(
    env: &Environment,
    resource: &Resource,
    namespaces: &[String],
    name: &str,
    args: &GetArgs,
) -> Result<GetReport> {
    ensure!(
        args.selector.is_none() && args.cursor.is_none(),
        "a selector or cursor goes with a list, not a name"
    );
    ensure!(!(args.scope.all_namespaces && resource.namespaced), "with a name, give one namespace or none");
    let mut found = Vec::new();
    for namespace in namespaces {
        found.extend(env.api.read(&resource.path_of(namespace, name)?).await?);
    }
    let kind = &resource.kind;
    let mut object = match found.len() {
        1 => found.remove(0),
        0 if resource.namespaced => {
            bail!("there is no {kind} {name:?} in the namespace {}", namespaces.join(" or "))
        }
        0 => bail!("there is no {kind} {name:?}"),
        _ => {
            let places: Vec<&str> = found.iter().map(Fields::namespace).collect();
            bail!("there is a {kind} {name:?} in each of {}; give the namespace", places.join(", "))
        }
    };
    redact::drop_bookkeeping(&mut object);
    redact::hide_values(&mut object, None);
    // No value can be found in the base64 of a whole file, such as a `.env` among a check's `files`.
    if let Some(Value::Object(files)) = object.get_mut("binaryData") {
        files.values_mut().for_each(|content| *content = redact::HIDDEN.into());
    }
    json::remove(&mut object, "/spec/template/metadata/annotations", |key| key == stamps::INPUTS);
    let namespace = object.namespace().to_owned();
    Redactor::for_namespaces(&env.api, [namespace].into()).await?.object(&mut object);

    let field = args.field.as_deref().unwrap_or_default();
    let part = object
        .pointer(field)
        .with_context(|| format!("it has no field {field:?}; write one as /spec/replicas"))?;
    let yaml = yaml::to_string(part)?;
    let more = (yaml.len() > RESULT_BYTES).then(|| match part {
        Value::Object(fields) => {
            let largest = fields.iter().max_by_key(|(_, value)| value.to_string().len());
            let key = largest.map(|(key, _)| key.replace('~', "~0").replace('/', "~1"));
            format!("cut short; ask for a part with field, such as {field}/{}", key.unwrap_or_default())
        }
        Value::Array(_) => format!("cut short; ask for an item with field, such as {field}/0"),
        _ => "cut short; `xianyun kubectl get` at a terminal shows all of it".to_owned(),
    });
    Ok(GetReport { yaml: Some(output::clip(&yaml, RESULT_BYTES)), more, ..GetReport::default() })
}

/// A cursor is a namespace and the cluster's own token for the place in it.
async fn page(
    env: &Environment,
    resource: &Resource,
    args: &GetArgs,
    most_bytes: usize,
) -> Result<GetReport> {
    let namespaces = namespaces(env, resource, args)?;
    ensure!(args.field.is_none(), "a field goes with a name");
    let (mut index, mut token) = match &args.cursor {
        None => (0, String::new()),
        Some(cursor) => cursor
            .split_once('/')
            .and_then(|(at, token)| Some((namespaces.iter().position(|each| each == at)?, token.to_owned())))
            .context("the cursor is not from a list with these inputs")?,
    };
    let shows_namespace = resource.namespaced && (namespaces.len() > 1 || args.scope.all_namespaces);
    let (mut columns, mut rows) = (Vec::new(), Vec::new());
    let (mut bytes, mut room, mut remaining) = (0, usize::from(args.limit), None);
    while index < namespaces.len() && room > 0 {
        let selector = Selector::Labels(args.selector.as_deref().unwrap_or_default());
        let mut params = api::list_params(&[selector]).limit(u32::try_from(room)?);
        params.continue_token = (!token.is_empty()).then(|| token.clone());
        let table = match env.api.read_as(resource.requests(&namespaces[index])?.list(&params)?, TABLE).await
        {
            Err(error) if status_of(&error) == Some(410) => {
                bail!("the cursor has expired; start again without it")
            }
            other => other?.unwrap_or_default(),
        };
        let (heading, found) = rows_of(env, &table, shows_namespace).await?;
        let size: usize = found.iter().flatten().map(|cell| cell.len() + 3).sum();
        if bytes + size > most_bytes && !rows.is_empty() {
            break;
        } else if size > most_bytes && room > 1 {
            // Only the cluster can give a token for the middle of a page.
            room = (found.len().min(room) * most_bytes * 9 / (size * 10)).max(1);
            continue;
        }
        bytes += size;
        room = room.saturating_sub(found.len());
        columns = heading;
        rows.extend(found);
        table["metadata"]["continue"].text().clone_into(&mut token);
        remaining = table["metadata"]["remainingItemCount"].as_i64();
        index += usize::from(token.is_empty());
    }
    let cursor = namespaces.get(index).map(|namespace| format!("{namespace}/{token}"));
    let more = cursor.as_ref().map(|_| {
        let count = remaining.map_or_else(|| "there may be".to_owned(), |count| format!("at least {count}"));
        format!("{count} more; repeat with this cursor, or narrow with a selector")
    });
    Ok(GetReport { columns: Some(columns), rows: Some(rows), cursor, more, ..GetReport::default() })
}

/// The columns that kubectl shows, and their rows.
async fn rows_of(
    env: &Environment,
    table: &Value,
    shows_namespace: bool,
) -> Result<(Vec<String>, Vec<Vec<String>>)> {
    let mut shown: Vec<(usize, &Value)> = table["columnDefinitions"].list().iter().enumerate().collect();
    shown.retain(|(_, column)| column["priority"].count() == 0 || env.session.is_wide());
    let mut columns = Vec::from_iter(shows_namespace.then(|| "Namespace".to_owned()));
    columns.extend(shown.iter().map(|(_, column)| column["name"].text().to_owned()));

    let namespaces = table["rows"].list().iter().map(|row| row["object"].namespace().to_owned()).collect();
    let redactor = Redactor::for_namespaces(&env.api, namespaces).await?;
    let mut rows = Vec::new();
    for row in table["rows"].list() {
        let mut cells = Vec::from_iter(shows_namespace.then(|| row["object"].namespace().to_owned()));
        cells.extend(shown.iter().map(|(index, column)| match &row["cells"][index] {
            Value::String(name) if column["format"] == "name" => name.clone(),
            Value::String(text) => redactor.clipped(text, CELL_BYTES),
            Value::Null => String::new(),
            other => redactor.clipped(&other.to_string(), CELL_BYTES),
        }));
        rows.push(cells);
    }
    Ok((columns, rows))
}

impl Report for GetReport {
    fn render(&self) -> String {
        let mut text = match (&self.yaml, &self.columns, &self.rows) {
            (Some(yaml), ..) => format!("{}\n", yaml.trim_end()),
            (_, Some(columns), Some(rows)) if !rows.is_empty() => {
                let heading: Vec<String> = columns.iter().map(|column| column.to_uppercase()).collect();
                table(std::iter::once(&heading).chain(rows))
            }
            _ if !self.tables.is_empty() => {
                let one = |KindTable { kind, columns, rows }: &KindTable| {
                    let name = columns.iter().position(|column| column == "Name");
                    let mut rows = rows.clone();
                    for cell in rows.iter_mut().filter_map(|row| row.get_mut(name?)) {
                        *cell = format!("{}/{cell}", kind.to_lowercase());
                    }
                    table(
                        std::iter::once(columns.iter().map(|column| column.to_uppercase()).collect())
                            .chain(rows),
                    )
                };
                self.tables.iter().map(one).collect::<Vec<_>>().join("\n")
            }
            _ => "none found\n".to_owned(),
        };
        if let Some(cursor) = &self.cursor {
            let _ = writeln!(text, "cursor: {cursor}");
        }
        with_more(text, &self.more)
    }
}
