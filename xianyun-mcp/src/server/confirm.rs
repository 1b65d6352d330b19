//! The gate: decides whether a person must be asked, asks, and judges the answer.

use std::io;
use std::time::Duration;

use rmcp::model::{InputRequest, InputRequiredResult, InputResponses, ServerRequest};
use rmcp::service::PeerRequestOptions;
use rmcp::{Peer, RoleServer};
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

use super::approvals::{Approvals, Question, Subject};
use super::call::{self, Asking, Call, Stop};
use super::call_audit::CallAudit;
use super::desk::Status;
use super::question::{self, BOX, CONFIRM};
use super::{Caller, Transport, in_process};
use crate::audit::Confirmation;
use crate::catalog::Invocation;
use crate::redact::REDACTED;
use crate::{Review, text};

/// A command that may run. Only [`confirm`] makes one, and the executor takes nothing else.
pub(super) struct Cleared {
    invocation: Invocation,
    fingerprint: Option<String>,
}

impl Cleared {
    pub(super) fn into_parts(self) -> (Invocation, Option<String>) {
        (self.invocation, self.fingerprint)
    }
}

/// What a call carries when it is, or claims to be, the retry after a question.
pub(super) struct Answer {
    /// `None` where it answers nothing that is open.
    question: Option<Question>,
    reply: Value,
}

impl Answer {
    /// Closes the question that it answers.
    pub(super) fn take(
        approvals: &Approvals,
        caller: &Caller,
        state: Option<String>,
        responses: Option<InputResponses>,
    ) -> Option<Self> {
        let reply = responses.and_then(|mut responses| responses.remove(CONFIRM));
        (state.is_some() || reply.is_some()).then(|| Self {
            question: state.and_then(|state| approvals.close(&caller.name, &state)),
            reply: reply.unwrap_or_default(),
        })
    }
}

enum Verdict {
    Yes,
    /// The person's own no, or their closing of the dialog.
    No(Confirmation),
    /// A no, or a yes from someone who missed the box.
    Unticked,
    Unclear(&'static str),
    CallCancelled,
}

pub(super) async fn confirm(
    call: &Call<'_>,
    arguments: &Map<String, Value>,
    invocation: Invocation,
    review: Review,
    answer: Option<Answer>,
    audit: &mut CallAudit<'_>,
) -> Result<Cleared, Stop> {
    let (approvals, caller) = (&call.server.approvals, call.client.caller.name.as_str());
    let demanded = call.tool.is_gated() || !review.reasons.is_empty();
    // A call that carries an answer is always judged by it: a no must stand even if nothing
    // would ask now, and a used approval must not run a second time.
    if !demanded
        && answer.is_none()
        && (call.tool.marks.read_only || review.unchanging || approvals.allow_unconfirmed_change(caller))
    {
        return Ok(Cleared { invocation, fingerprint: review.fingerprint });
    }

    let invocation = call.settle(arguments, invocation)?;
    audit.set_command(&invocation);
    let message = question::message(call, &invocation, &review, !demanded && answer.is_none())?;
    let command = invocation.for_a_terminal(&call.server.catalog.program, &call.standing_secrets);
    let blanks =
        if command.contains(REDACTED) { ", with the real value for each one that is redacted" } else { "" };
    let by_hand = format!("A person can run this in {}{blanks}:\n{command}", call.directory());

    let verdict = match &call.client.asking {
        Asking::Impossible => {
            audit.set_confirmation(Confirmation::Unsupported);
            let (desk, caller) = (call.server.desk.clone(), caller.to_owned());
            let subject = subject(call, &invocation, &review);
            let asked = tokio::task::spawn_blocking(move || desk.ask(&caller, subject, &message)).await;
            match asked.unwrap_or_else(|panic| Err(panic.into())) {
                Ok(Status::Approved) => audit.set_approved_at_terminal(),
                Ok(Status::Waiting(left)) => return Err(cannot_ask(call, demanded, Ok(left), &by_hand)),
                Err(error) => return Err(cannot_ask(call, demanded, Err(error), &by_hand)),
            }
            Verdict::Yes
        }
        Asking::InResult => {
            let subject = subject(call, &invocation, &review);
            match answer {
                Some(Answer { question: Some(question), reply }) if question.subject == subject => {
                    if question.cancelled { Verdict::CallCancelled } else { judge(&reply) }
                }
                answer => {
                    audit.set_confirmation(if answer.is_some() {
                        Confirmation::Unsolicited
                    } else {
                        Confirmation::Asked
                    });
                    return Err(ask_in_result(call, subject, message));
                }
            }
        }
        Asking::DuringCall(peer) => {
            audit.asked().await?;
            let verdict = ask_during_call(call, peer, message).await;
            audit.set_confirmation(Confirmation::Invalid);
            // A retry is reviewed anew by itself; here the minutes that the person took need it too.
            match verdict {
                Verdict::Yes if in_process::review(call, &invocation).await? != review => {
                    Verdict::Unclear("what the question described has changed since it was asked")
                }
                verdict => verdict,
            }
        }
    };

    let (confirmation, outcome) = match verdict {
        Verdict::Yes => {
            approvals.reset_changes(caller);
            (Confirmation::Accepted, Ok(Cleared { invocation, fingerprint: review.fingerprint }))
        }
        Verdict::No(how) => {
            let told = format!(
                "aborted at the user's request\nNothing ran. Do not call it again unless you are asked to. \
                 Some clients decline without showing the question. {by_hand}\n"
            );
            (how, Err(Stop::Aborted(told)))
        }
        Verdict::Unticked => {
            let told = format!(
                "not approved: the form was accepted, but \"{BOX}\" was not ticked\nNothing ran. Tell the person so. \
                 If they meant yes, call again; they must tick the box before they accept. {by_hand}\n"
            );
            (Confirmation::Unticked, Err(Stop::Aborted(told)))
        }
        Verdict::CallCancelled => (Confirmation::Cancelled, Err(call::cancelled())),
        Verdict::Unclear(why) => (
            Confirmation::Invalid,
            Err(Stop::Refused(format!("Nothing ran: {why}. Call again to ask anew. {by_hand}"))),
        ),
    };
    audit.set_confirmation(confirmation);
    outcome
}

/// `posted` is how long the question waits for `mcp approve`.
fn cannot_ask(call: &Call<'_>, demanded: bool, posted: io::Result<Duration>, by_hand: &str) -> Stop {
    let why = if demanded {
        "this command needs a person's approval, and this client cannot ask for it"
    } else {
        "the limit on changes without a person's approval (`max_unconfirmed_changes`) has been reached, and this \
         client cannot ask for one"
    };
    let approve = call.server.catalog.program.typed_server() + " approve";
    let way = match posted {
        Ok(left) => format!(
            "Ask a person to run `{approve}` in their own terminal, where the server runs, and then make this same \
             call again. Both must happen within {}. Do not run it yourself.",
            text::whole_seconds(left)
        ),
        Err(error) => format!("The question could not be left for `{approve}`: {error}."),
    };
    Stop::Refused(format!(
        "Nothing ran: {why} (it does not support elicitation). {way}\nThere is another way. {by_hand}"
    ))
}

fn subject(call: &Call<'_>, invocation: &Invocation, review: &Review) -> Subject {
    let Invocation { stdin, variables, unwritten, .. } = invocation;
    let argv: Vec<_> = invocation.argv().collect();
    Sha256::digest(
        json!([call.tool.name, call.directory(), argv, variables, unwritten, stdin.as_deref(), review])
            .to_string(),
    )
    .into()
}

fn ask_in_result(call: &Call<'_>, subject: Subject, message: String) -> Stop {
    // Over HTTP request ids are not unique, and a cancellation is a closed connection.
    let request_id = (call.server.transport == Transport::Stdio).then(|| call.client.request_id.clone());
    let state = call.server.approvals.open(&call.client.caller.name, subject, request_id);
    let requests = [(CONFIRM.to_owned(), InputRequest::Elicitation(question::form(message)))];
    Stop::Asked(Box::new(InputRequiredResult::new(Some(requests.into()), Some(state))))
}

async fn ask_during_call(call: &Call<'_>, peer: &Peer<RoleServer>, message: String) -> Verdict {
    const NO_ANSWER: &str = "the client gave no answer to the question";
    let request = ServerRequest::ElicitRequest(question::form(message));
    let Ok(mut pending) = peer.send_cancellable_request(request, PeerRequestOptions::no_options()).await
    else {
        return Verdict::Unclear(NO_ANSWER);
    };
    let verdict = tokio::select! {
        biased;
        () = call.client.cancel.cancelled() => Verdict::CallCancelled,
        () = tokio::time::sleep(call.server.settings.question_timeout) => Verdict::Unclear("the question was not answered in time"),
        reply = &mut pending.rx => return match reply {
            Ok(Ok(reply)) => judge(&json!(reply)),
            Ok(Err(_)) => Verdict::Unclear("the client replied to the question with an error"),
            Err(_) => Verdict::Unclear(NO_ANSWER),
        },
    };
    // Tells the client to close its dialog. Not awaited: the client may have stopped reading.
    tokio::spawn(pending.cancel(Some("the call has ended".into())));
    verdict
}

fn judge(reply: &Value) -> Verdict {
    match (reply["action"].as_str(), reply["content"][CONFIRM].as_bool()) {
        (Some("accept"), Some(true)) => Verdict::Yes,
        (Some("accept"), Some(false)) => Verdict::Unticked,
        (Some("decline"), _) => Verdict::No(Confirmation::Declined),
        (Some("cancel"), _) => Verdict::No(Confirmation::Cancelled),
        (Some("accept"), None) => Verdict::Unclear(
            "the client accepted the form without setting `confirm`, as some do without showing it to anyone",
        ),
        _ => Verdict::Unclear("the client sent no usable answer to the question"),
    }
}
