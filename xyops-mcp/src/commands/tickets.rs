use serde::Deserialize;
use serde_json::{Value, json};

use super::overwrites::overwritten;
use super::stakes::Stakes;
use super::{refuse, refuse_stalls};
use crate::api::{Api, Call, check_request};
use crate::definition::LAST_TIME;
use crate::error::{Error, Result, require};
use crate::input::{Id, NewTicket, TicketChanges, given};
use crate::report::{Comment, Commented, SavedTicket, Ticket};
use crate::value::{items, word};
use crate::warnings::not_kept;
use crate::{Object, verbatim};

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

/// Changes that have been checked, and not yet sent.
pub struct Update {
    id: Id,
    sent: Object,
    pub stakes: Stakes,
}

pub async fn plan_update(api: &Api, id: &Id, changes: &TicketChanges) -> Result<Update> {
    let sent = checked(changes)?;
    require(!sent.is_empty(), "`changes` names no field")?;
    for (name, value) in &sent {
        refuse(name, verbatim::read_as_an_edit(word(value)))?;
    }
    check_request(&json!(sent))?;
    let saved = &api.call::<Value>(Call::GetTicket, &json!({"id": id})).await?["ticket"];
    let stakes = Stakes::of_ticket(saved).overwriting(api, overwritten(saved, &sent));
    Ok(Update { id: id.clone(), sent, stakes })
}

impl Update {
    pub async fn save(self, api: &Api, reviewed: Option<&str>) -> Result<SavedTicket> {
        self.stakes.hold(reviewed)?;
        let mut request = json!(self.sent);
        request["id"] = json!(self.id);
        save(api, Call::UpdateTicket, &request, &self.sent).await
    }
}

pub async fn comment(api: &Api, id: Id, body: String) -> Result<Commented> {
    require(!body.trim().is_empty(), "the comment is blank")?;
    refuse_stalls("body", &body)?;
    refuse("body", verbatim::cut_from_markdown(&body))?;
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
        fields.rest.due.is_none_or(|due| due == 0 || (EARLIEST_DUE..=LAST_TIME as u64).contains(&due)),
        "`due` must be Unix seconds from 1980 on, or 0 for none; milliseconds are too many",
    )?;
    for (name, id) in [("category", &fields.rest.category), ("server", &fields.rest.server)] {
        if let Some(Err(problem)) = id.as_deref().filter(|id| !id.is_empty()).map(str::parse::<Id>) {
            return Err(Error::Input(format!("`{name}` must be an ID, or empty for none: {problem}")));
        }
    }
    let sent = given(fields);
    for (name, value) in &sent {
        // The index joins the names in a list, and what lies between their letters, into long words.
        let names: Vec<_> = items(value)
            .iter()
            .map(|name| word(name).replace(|it: char| !it.is_alphanumeric(), "_"))
            .collect();
        refuse_stalls(name, &(names.join(" ") + word(value)))?;
    }
    refuse("subject", fields.subject.as_deref().and_then(verbatim::cut_from_plain_text))?;
    refuse("body", fields.rest.body.as_deref().and_then(verbatim::cut_from_markdown))?;
    Ok(sent)
}

async fn save(api: &Api, call: Call, request: &Value, sent: &Object) -> Result<SavedTicket> {
    let Reply { ticket } = api.call(call, request).await?;
    let mut kept = given(&ticket.summary);
    kept.insert("body".into(), ticket.body);
    Ok(SavedTicket { warnings: not_kept(sent, &kept), ticket: ticket.summary })
}
