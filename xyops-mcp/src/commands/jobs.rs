use serde_json::json;

use super::{definition, keep_only, search, select};
use crate::Object;
use crate::api::{Api, Call};
use crate::cli::{JobOrder, Search};
use crate::error::Result;
use crate::input::{Id, JobInput, given};
use crate::report::{Job, JobDetail, Launch, Page};
use crate::warnings::not_kept;

const ROW_FIELDS: &[&str] = &[
    "id",
    "state",
    "final",
    "event",
    "event_title",
    "category",
    "plugin",
    "server",
    "code",
    "description",
    "completed",
    "elapsed",
];

/// The last two explain a missing `output`: xyOps keeps a large log elsewhere.
const DETAIL_FIELDS: &[&str] = &[
    "event",
    "event_title",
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

pub async fn launch(api: &Api, id: Id, params: Object, input: Option<JobInput>) -> Result<Launch> {
    definition::refuse_overrides(&params)?;
    let request = given(&json!({"id": id, "params": params, "input": input}));
    let mut launch: Launch = api.call(Call::RunEvent, &request.into()).await?;
    launch.warnings = unused_params(api, &launch.id, params).await;
    Ok(launch)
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

pub async fn get(api: &Api, id: Id, fields: &[String]) -> Result<JobDetail> {
    let mut detail: JobDetail = api.call(Call::GetJob, &json!({"id": id})).await?;
    if fields.is_empty() {
        keep_only(&mut detail.job.rest, DETAIL_FIELDS);
    } else {
        detail.warnings = select(&mut detail.job.rest, fields, &["id", "state", "final"])?;
    }
    Ok(detail)
}

pub async fn find(api: &Api, terms: Search, sort_by: JobOrder) -> Result<Page<Job>> {
    let request = json!({"sort_by": sort_by, "select": ROW_FIELDS});
    search(api, Call::SearchJobs, terms, request).await
}
