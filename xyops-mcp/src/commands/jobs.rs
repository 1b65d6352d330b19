use std::io::Write;

use reqwest::StatusCode;
use serde_json::{Value, json};

use super::output::{self, Window};
use super::records::Records;
use super::stakes::Stakes;
use super::{chain, code, events, keep_only, search, select};
use crate::api::{Api, Call, check_request};
use crate::cli::{JobOrder, OutputPaging, Search};
use crate::error::{Error, Result};
use crate::input::{Id, JobInput, given};
use crate::report::{Job, JobDetail, Launch, Page};
use crate::value::{truthy, word};
use crate::warnings::not_kept;
use crate::{Object, definition, http};

/// The default `max_result_bytes`, less room for the warnings.
const MAX_RESULT_BYTES: usize = (1 << 20) - 2048;
const PAGE_BYTES: u32 = 1 << 16;

/// The fields that a job can fill with any amount.
const BULKY_FIELDS: &[&str] = &[
    "activity",
    "timelines",
    "procs",
    "conns",
    "input",
    "files",
    "html",
    "table",
    "workflow",
    "workflowData",
];

const ROW_FIELDS: &[&str] = &[
    "id",
    "state",
    "final",
    "event",
    "event_title",
    "title",
    "category",
    "plugin",
    "server",
    "code",
    "description",
    "completed",
    "elapsed",
];

const DETAIL_FIELDS: &[&str] = &[
    "event",
    "event_title",
    "title",
    "server",
    "code",
    "description",
    "started",
    "completed",
    "elapsed",
    "progress",
    "data",
    "output",
    "log_uploaded",
    "log_file_size",
];

/// A run that has been checked, and not yet started.
pub struct Plan {
    request: Value,
    params: Object,
    pub stakes: Stakes,
}

pub async fn plan(api: &Api, id: &Id, params: Option<&Object>, input: Option<&JobInput>) -> Result<Plan> {
    let params = params.cloned().unwrap_or_default();
    let input = json!(input.map(|input| json!({"data": input.data.clone().unwrap_or(json!({}))})));
    let request = given(&json!({"id": id, "params": params, "input": input})).into();
    check_request(&request)?;
    let event = events::read(api, id).await?;
    definition::check_run(&params, &input["data"], &event)?;
    let job = given(&json!({"params": definition::merged(&event["params"], &params), "input": input}));
    let (job, records) = (definition::merged(&event, &job), &mut Records::new(api));
    let mut risks = chain::risks(records, &job, !params.is_empty() || !input.is_null()).await?;
    risks.extend(code::brought(records, &job, &event).await?);
    let stakes = Stakes::of_event(&event, risks);
    Ok(Plan { request, params, stakes })
}

impl Plan {
    pub async fn launch(self, api: &Api, reviewed: Option<&str>) -> Result<Launch> {
        #[derive(serde::Deserialize)]
        struct Reply {
            id: String,
        }

        self.stakes.hold(reviewed)?;
        let Reply { id } = api.call(Call::RunEvent, &self.request).await?;
        Ok(Launch { warnings: unused_params(api, &id, self.params).await, id, started: true })
    }
}

/// The reply to a run is only an ID, so the job is read to see which parameters it got.
async fn unused_params(api: &Api, job: &str, mut params: Object) -> Vec<String> {
    // xyOps fills these in, so they are meant to differ.
    params.retain(|_, value| !value.to_string().contains("{{"));
    if params.is_empty() {
        return Vec::new();
    }
    match api.call::<JobDetail>(Call::GetJob, &json!({"id": job})).await {
        Ok(detail) => not_kept(&given(&json!({"params": params})), &detail.job.rest),
        Err(error) => vec![format!("the job was launched, but its parameters could not be checked: {error}")],
    }
}

/// However much a job has written, the result stays within its limit, so that polling sees the end.
pub async fn get(api: &Api, id: &Id, fields: Option<&[String]>, paging: OutputPaging) -> Result<JobDetail> {
    let mut detail = read(api, id, fields).await?;
    let record = &mut detail.job.rest;
    let is_paged = paging.output_offset.is_some() || paging.output_limit.is_some();
    let wants_output = is_paged || fields.is_none_or(|fields| fields.iter().any(|field| field == "output"));
    // xyOps keeps a log of over 1 MB outside the record.
    let is_uploaded = record.get("log_uploaded").is_some_and(truthy) && !record.contains_key("output");
    let size = record.get("log_file_size").and_then(Value::as_u64).unwrap_or_default();
    if is_uploaded {
        record.insert("output".into(), Value::Null);
    }
    let inline = record.get("output").filter(|_| is_paged).cloned();
    match fields {
        Some(fields) => detail.warnings.extend(select(record, fields, &["id", "state", "final"])?),
        None => keep_only(record, DETAIL_FIELDS),
    }
    if wants_output && !is_uploaded && !is_paged && fits(api, &detail) {
        return Ok(detail);
    }

    let inline = detail.job.rest.remove("output").or(inline).filter(|output| !output.is_null());
    shed_fields(api, &mut detail);
    if !wants_output {
        return Ok(detail);
    }
    let total = inline.as_ref().map_or(size, |output| word(output).len() as u64);
    let offset = paging.output_offset.unwrap_or_default();
    let offset = u64::try_from(offset).unwrap_or(total.saturating_sub(offset.unsigned_abs()));
    let mut limit = u64::from(paging.output_limit.unwrap_or(PAGE_BYTES));
    let mut window = Window::new(api, offset, limit);
    let window = match inline {
        Some(output) => {
            window.write_all(word(&output).as_bytes()).map(|()| window).map_err(|error| error.to_string())
        }
        None if !detail.job.is_final && is_paged => Err("the job has not ended".into()),
        None if !detail.job.is_final => return Ok(detail),
        None if is_uploaded => read_log(api, id, window).await,
        None if is_paged => Ok(window),
        None => return Ok(detail),
    };
    match window {
        // JSON spells a control character in six bytes, so a page can be far larger than its text.
        Ok(window) => loop {
            let (text, page) = window.page(api, limit, total);
            detail.job.rest.insert("output".into(), text.into());
            detail.output_page = Some(page);
            limit /= 2;
            if limit == 0 || fits(api, &detail) {
                break;
            }
        },
        Err(problem) => detail.warnings.push(format!("the output cannot be read now: {problem}")),
    }
    Ok(detail)
}

/// Reads the record, with less of it if the whole is more than a reply may hold.
async fn read(api: &Api, id: &Id, fields: Option<&[String]>) -> Result<JobDetail> {
    let is_wanted = |name: &&str| fields.unwrap_or_default().iter().any(|field| field == name);
    let unwanted: Vec<_> = BULKY_FIELDS.iter().copied().filter(|name| !is_wanted(name)).collect();
    for request in [json!({"id": id}), json!({"id": id, "remove": unwanted})] {
        match api.call(Call::GetJob, &request).await {
            Err(Error::TooLarge(_)) => {}
            outcome => return outcome,
        }
    }
    let remove = [BULKY_FIELDS, &["data", "description", "params", "perf"]].concat();
    let mut detail: JobDetail = api.call(Call::GetJob, &json!({"id": id, "remove": remove})).await?;
    detail
        .warnings
        .push(format!("the job's record is too large to read whole, so {} are left out", remove.join(", ")));
    Ok(detail)
}

async fn read_log(api: &Api, id: &Id, window: Window) -> std::result::Result<Window, String> {
    let response = api.open(Call::GetJobLog, &json!({"id": id})).await.map_err(|error| error.to_string())?;
    if response.status() == StatusCode::NO_CONTENT {
        return Err("xyOps has not stored the log yet, so ask again in a moment, or it has removed it".into());
    }
    output::fill(window, response).await.map_err(|error| http::root_cause(&error))
}

fn fits(api: &Api, detail: &JobDetail) -> bool {
    !api.serves_a_tool() || api.redact(&json!(detail).to_string()).len() <= MAX_RESULT_BYTES
}

/// Drops the largest fields until the rest fit.
fn shed_fields(api: &Api, detail: &mut JobDetail) {
    let mut sizes: Vec<_> =
        detail.job.rest.iter().map(|(name, it)| (it.to_string().len(), name.clone())).collect();
    sizes.sort();
    while !fits(api, detail)
        && let Some((size, name)) = sizes.pop()
    {
        detail.job.rest.remove(&name);
        detail.warnings.push(format!(
            "`{name}` is left out, since its {size} bytes do not fit in this result; `xyops-mcp get-job` prints it"
        ));
    }
}

pub async fn find(api: &Api, terms: Search, sort_by: JobOrder) -> Result<Page<Job>> {
    let request = json!({"sort_by": sort_by, "select": ROW_FIELDS});
    search(api, Call::SearchJobs, terms, request).await
}
