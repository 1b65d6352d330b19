//! The words and the form that a person is shown.

use std::fmt::Write;

use rmcp::model::{ElicitRequest, ElicitRequestParams};
use serde_json::json;

use super::call::{Call, Stop};
use crate::catalog::Invocation;
use crate::{Review, text};

/// The form's one field, and the question's key in an input-required result.
pub(super) const CONFIRM: &str = "confirm";

pub(super) const BOX: &str = "Run this command";

/// A longer question is refused, never cut: the person must see all that they approve.
const MAX_BYTES: usize = 32 << 10;

/// Some clients render this as Markdown, so each outside value stands in a code span that it cannot end.
pub(super) fn message(
    call: &Call<'_>,
    invocation: &Invocation,
    review: &Review,
    over_limit: bool,
) -> Result<String, Stop> {
    let mut reviewed = review.reasons.iter().chain(review.details.iter().map(|(_, value)| value));
    if reviewed.any(|text| call.redactor().text(text) != call.standing_secrets.text(text)) {
        return Err(cannot_be_shown("would show the value of a secret input. Send another value"));
    }

    let mut message =
        format!("An agent asks to run `{}`.\n\n{}\n\n", call.tool.label, call.tool.consequence());
    for reason in &review.reasons {
        let _ = write!(message, "{}\n\n", call.standing_secrets.text(reason));
    }
    if over_limit {
        message.push_str(
            "You are asked because it has made many changes without approval. A yes lets it go on.\n\n",
        );
    }
    let mut line = |label: &str, escaped: &str| {
        let _ = if escaped.is_empty() {
            writeln!(message, "- {label}: (empty)")
        } else {
            writeln!(message, "- {label}: `{escaped}`")
        };
    };
    for (label, value) in &review.details {
        line(&text::escape(label), &text::escape(&call.standing_secrets.text(value)));
    }
    line("Command", &invocation.for_the_question(&call.server.catalog.program, &call.standing_secrets));
    for (id, value) in &invocation.unwritten {
        line(
            &format!("`{}`, which is not given", text::escape(id)),
            &text::escape(&call.standing_secrets.text(value)),
        );
    }
    if let Some(stdin) = &invocation.stdin {
        line("Standard input", &text::escape(&call.standing_secrets.text(stdin)));
    }
    line("Directory", &text::escape(&call.directory()));
    if message.len() > MAX_BYTES {
        return Err(cannot_be_shown(&format!(
            "would be too long to read (over {} KiB). Split it into smaller calls",
            MAX_BYTES >> 10
        )));
    }
    Ok(message)
}

fn cannot_be_shown(why: &str) -> Stop {
    Stop::Refused(format!(
        "Nothing ran: this call needs a person's approval, and the question {why}, or ask a person to run the \
         command in a terminal."
    ))
}

/// One required boolean, because some clients accept a form without fields unseen.
pub(super) fn form(message: String) -> ElicitRequest {
    let message = format!("{message}\nTo approve, tick \"{BOX}\" (or set it to true), and then accept.\n");
    let schema = json!({
        "type": "object",
        "properties": {CONFIRM: {"type": "boolean", "title": BOX, "default": false}},
        "required": [CONFIRM],
    });
    let requested_schema = serde_json::from_value(schema).expect("the form is an elicitation schema");
    ElicitRequest::new(ElicitRequestParams::FormElicitationParams { meta: None, message, requested_schema })
}
