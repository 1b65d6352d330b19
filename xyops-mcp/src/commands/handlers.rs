//! The handler of each command, and the review of those that may need a person's confirmation.

use serde_json::{Value, json};
use xianyun_mcp::{Json, Review};

use super::stakes::shown;
use super::{events, jobs, monitoring, tickets};
use crate::Object;
use crate::api::{Api, Call};
use crate::cli::*;
use crate::definition::Part;
use crate::error::Result;
use crate::input::{EventChanges, Id, JobInput, NewEvent, NewTicket, TicketChanges};
use crate::report::*;
use crate::session::Session;

impl Commands for Session {
    async fn list_events(&self, filter: EventFilter) -> Result<Page<EventSummary>> {
        events::list(&self.api, filter).await
    }

    async fn get_event(&self, id: Id, fields: Option<Vec<String>>) -> Result<EventDetail> {
        events::get(&self.api, &id, fields.as_deref()).await
    }

    async fn get_event_options(
        &self,
        plugin_id: Option<Id>,
        describe: Vec<Part>,
        page: Paging,
    ) -> Result<EventOptions> {
        events::options(&self.api, plugin_id, &describe, page).await
    }

    async fn review_create_event(&self, event: &Json<NewEvent>, _: &Consent) -> Result<Review> {
        Ok(events::plan_creation(&self.api, event).await?.stakes.review(&self.api))
    }

    async fn create_event(&self, event: Json<NewEvent>, _: Consent) -> Result<EventDetail> {
        events::plan_creation(&self.api, &event).await?.save(&self.api, self.reviewed.as_deref()).await
    }

    async fn review_update_event(
        &self,
        id: &Id,
        revision: &u32,
        changes: &Json<EventChanges>,
        _: &Consent,
    ) -> Result<Review> {
        Ok(events::plan_update(&self.api, id, *revision, changes).await?.stakes.review(&self.api))
    }

    async fn update_event(
        &self,
        id: Id,
        revision: u32,
        changes: Json<EventChanges>,
        _: Consent,
    ) -> Result<EventDetail> {
        events::update(&self.api, &id, revision, &changes, self.reviewed.as_deref()).await
    }

    async fn review_delete_event(&self, deletion: &Deletion) -> Result<Review> {
        named(&self.api, Call::GetEvent, &deletion.id, "Event", "/event/title").await
    }

    async fn delete_event(&self, deletion: Deletion) -> Result<DeletedEvent> {
        let event = delete(&self.api, Call::DeleteEvent, deletion.id).await?;
        Ok(DeletedEvent { event, historical_jobs_retained: true })
    }

    async fn review_run_event(
        &self,
        id: &Id,
        params: &Option<Json<Object>>,
        input: &Option<Json<JobInput>>,
        _: &Consent,
    ) -> Result<Review> {
        Ok(jobs::plan(&self.api, id, params.as_deref(), input.as_deref()).await?.stakes.review(&self.api))
    }

    async fn run_event(
        &self,
        id: Id,
        params: Option<Json<Object>>,
        input: Option<Json<JobInput>>,
        _: Consent,
    ) -> Result<Launch> {
        let plan = jobs::plan(&self.api, &id, params.as_deref(), input.as_deref()).await?;
        plan.launch(&self.api, self.reviewed.as_deref()).await
    }

    async fn get_job(&self, id: Id, fields: Option<Vec<String>>, output: OutputPaging) -> Result<JobDetail> {
        jobs::get(&self.api, &id, fields.as_deref(), output).await
    }

    async fn search_jobs(&self, search: Search, sort_by: JobOrder) -> Result<Page<Job>> {
        jobs::find(&self.api, search, sort_by).await
    }

    async fn create_ticket(&self, ticket: Json<NewTicket>) -> Result<SavedTicket> {
        tickets::create(&self.api, ticket.0).await
    }

    async fn review_update_ticket(
        &self,
        id: &Id,
        changes: &Json<TicketChanges>,
        _: &Consent,
    ) -> Result<Review> {
        Ok(tickets::plan_update(&self.api, id, changes).await?.stakes.review(&self.api))
    }

    async fn update_ticket(&self, id: Id, changes: Json<TicketChanges>, _: Consent) -> Result<SavedTicket> {
        tickets::plan_update(&self.api, &id, &changes).await?.save(&self.api, self.reviewed.as_deref()).await
    }

    async fn review_delete_ticket(&self, deletion: &Deletion) -> Result<Review> {
        named(&self.api, Call::GetTicket, &deletion.id, "Ticket", "/ticket/subject").await
    }

    async fn delete_ticket(&self, deletion: Deletion) -> Result<Deleted> {
        delete(&self.api, Call::DeleteTicket, deletion.id).await
    }

    async fn comment_ticket(&self, id: Id, body: String) -> Result<Commented> {
        tickets::comment(&self.api, id, body).await
    }

    async fn search_alerts(&self, search: Search, sort_by: CreationOrder) -> Result<Page<Alert>> {
        monitoring::alerts(&self.api, search, sort_by).await
    }

    async fn search_snapshots(
        &self,
        search: Search,
        sort_by: CreationOrder,
        verbose: bool,
    ) -> Result<Page<Snapshot>> {
        monitoring::snapshots(&self.api, search, sort_by, verbose).await
    }

    async fn take_snapshot(&self, target: SnapshotTarget) -> Result<TakenSnapshot> {
        monitoring::take_snapshot(&self.api, target).await
    }

    async fn list_servers(&self, filter: ServerFilter) -> Result<Page<Server>> {
        monitoring::servers(&self.api, filter).await
    }
}

async fn delete(api: &Api, call: Call, id: Id) -> Result<Deleted> {
    let _: Value = api.call(call, &json!({"id": id})).await?;
    Ok(Deleted { id: id.0, deleted: true })
}

/// Names what a command deletes, since a generated ID tells a person nothing.
async fn named(api: &Api, call: Call, id: &Id, label: &str, pointer: &str) -> Result<Review> {
    let reply: Value = api.call(call, &json!({"id": id})).await?;
    let name = reply.pointer(pointer).and_then(Value::as_str).unwrap_or(&id.0);
    Ok(Review::new().detail(label, shown(api, name)).detail("xyOps", api.base_url()))
}
