use serde::Deserialize;
use serde_json::{Value, json};

use crate::Object;
use crate::api::{Api, Call};
use crate::error::{Error, Result, require};
use crate::input::{Id, NewTicket, TicketChanges, given};
use crate::report::{Comment, Commented, SavedTicket, Ticket};
use crate::warnings::not_kept;

/// The start of 1980. xyOps takes a smaller `due` as seconds from now.
const EARLIEST_DUE: u64 = 315_532_800;

#[derive(Deserialize)]
struct Reply {
    ticket: Record,
}

#[derive(Deserialize)]
struct Record {
    #[serde(default)]
    body: Value,
    #[serde(default)]
    changes: Vec<Value>,
    #[serde(flatten)]
    summary: Ticket,
}

pub async fn create(api: &Api, ticket: NewTicket) -> Result<SavedTicket> {
    let sent = checked(&TicketChanges { subject: Some(ticket.subject), rest: ticket.rest })?;
    save(api, Call::CreateTicket, &json!(sent), &sent).await
}

pub async fn update(api: &Api, id: Id, changes: TicketChanges) -> Result<SavedTicket> {
    let sent = checked(&changes)?;
    require(!sent.is_empty(), "`changes` names no field")?;
    let mut request = json!(sent);
    request["id"] = json!(id);
    save(api, Call::UpdateTicket, &request, &sent).await
}

pub async fn comment(api: &Api, id: Id, body: String) -> Result<Commented> {
    require(!body.trim().is_empty(), "the comment is blank")?;
    // A `body` beside `change` would replace the ticket's own text.
    let request = json!({"id": id, "change": {"type": "comment", "body": body}});
    let Reply { ticket } = api.call(Call::AddTicketChange, &request).await?;
    let newest = ticket.changes.iter().rfind(|change| change["type"] == "comment");
    let comment = newest
        .and_then(|change| Comment::deserialize(change).ok())
        .ok_or_else(|| Error::Uncertain("the reply from xyOps lacks the new comment".into()))?;
    let warnings = not_kept(&given(&request["change"]), &newest.map(given).unwrap_or_default());
    Ok(Commented { ticket: ticket.summary, comment, warnings })
}

fn checked(fields: &TicketChanges) -> Result<Object> {
    // xyOps would store a blank one, and the ticket would be neither open nor closed.
    for (name, text) in
        [("subject", &fields.subject), ("type", &fields.rest.kind), ("status", &fields.rest.status)]
    {
        require(text.as_ref().is_none_or(|text| !text.trim().is_empty()), format!("the {name} is blank"))?;
    }
    require(
        fields.rest.due.is_none_or(|due| due == 0 || due >= EARLIEST_DUE),
        "`due` must be Unix seconds from 1980 on, or 0 for none",
    )?;
    Ok(given(fields))
}

async fn save(api: &Api, call: Call, request: &Value, sent: &Object) -> Result<SavedTicket> {
    let Reply { ticket } = api.call(call, request).await?;
    let mut kept = given(&ticket.summary);
    kept.insert("body".into(), ticket.body);
    Ok(SavedTicket { warnings: not_kept(sent, &kept), ticket: ticket.summary })
}
