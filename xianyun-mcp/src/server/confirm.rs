//! The gate: decides whether a person must be asked, asks, and judges the answer.

use rmcp::model::{InputRequest, InputRequiredResult, InputResponses, ServerRequest};
use rmcp::service::PeerRequestOptions;
use rmcp::{Peer, RoleServer};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::approvals::{Approvals, Question, Subject};
use super::call::{self, Asking, Call, Stop};
use super::call_audit::CallAudit;
use super::question::{self, CONFIRM};
use super::{Caller, Transport, in_process};
use crate::Review;
use crate::audit::Confirmation;
use crate::catalog::Invocation;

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
    Unclear(&'static str),
    CallCancelled,
}

pub(super) async fn confirm(
    call: &Call<'_>,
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

    let message = question::message(call, &invocation, &review, !demanded && answer.is_none())?;
    let command = invocation.for_a_terminal(&call.server.catalog.program, &call.standing_secrets);
    let by_hand = format!("A person can run this in {}:\n{command}", call.server.cwd);

    let verdict = match &call.client.asking {
        Asking::Impossible => {
            audit.set_confirmation(Confirmation::Unsupported);
            return Err(cannot_ask(demanded, &by_hand));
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
        Verdict::No(how) => (how, Err(Stop::Aborted(by_hand))),
        Verdict::CallCancelled => (Confirmation::Cancelled, Err(call::cancelled())),
        Verdict::Unclear(why) => (
            Confirmation::Invalid,
            Err(Stop::Refused(format!("Nothing ran: {why}. Call again to ask anew. {by_hand}"))),
        ),
    };
    audit.set_confirmation(confirmation);
    outcome
}

fn cannot_ask(demanded: bool, by_hand: &str) -> Stop {
    let why = if demanded {
        "this command needs a person's approval, and this client cannot ask for it (it does not support elicitation)."
    } else {
        "the limit on changes without a person's approval has been reached, and this client cannot ask for one \
         (it does not support elicitation). A person can raise the setting `max_unconfirmed_changes`, or restart \
         the server, which resets the count."
    };
    Stop::Refused(format!("Nothing ran: {why} {by_hand}"))
}

fn subject(call: &Call<'_>, invocation: &Invocation, review: &Review) -> Subject {
    let argv: Vec<_> = invocation.argv().collect();
    Sha256::digest(json!([call.tool.name, argv, invocation.stdin.as_deref(), review]).to_string()).into()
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
        (Some("accept"), Some(false)) | (Some("decline"), _) => Verdict::No(Confirmation::Declined),
        (Some("cancel"), _) => Verdict::No(Confirmation::Cancelled),
        (Some("accept"), None) => Verdict::Unclear(
            "the client accepted the form without setting `confirm`, as some do without showing it to anyone",
        ),
        _ => Verdict::Unclear("the client sent no usable answer to the question"),
    }
}
