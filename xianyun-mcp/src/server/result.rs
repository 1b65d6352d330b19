//! The envelope that every result comes in, and its schema.

use base64::prelude::{BASE64_STANDARD, Engine};
use rmcp::model::{CallToolResult, ContentBlock};
use serde_json::{Map, Value, json};

use super::Stream;
use super::call::{Call, Stop};
use super::execute::{Ending, Finished};
use super::streams::Printed;
use crate::catalog::values;

pub(super) const ABORTED: i32 = 1;

pub(super) fn schema(data: Option<&Value>) -> Map<String, Value> {
    let mut properties = json!({
        "exit_code": {"type": "integer"},
        "stdout": {"type": "string"},
        "stderr": {"type": "string"},
        "truncated": {"type": "boolean"},
    });
    if let Some(data) = data {
        properties["data"] = data.clone();
    }
    let keywords = [
        ("type", json!("object")),
        ("properties", properties),
        ("required", json!(["exit_code", "stdout", "stderr"])),
    ];
    keywords.into_iter().map(|(keyword, value)| (keyword.to_owned(), value)).collect()
}

/// Text alone: one client checks structured content against the schema even on an error.
pub(super) fn refusal(reason: String) -> CallToolResult {
    CallToolResult::error(vec![ContentBlock::text(reason)])
}

pub(super) fn aborted(stderr: String) -> CallToolResult {
    CallToolResult::structured_error(envelope(ABORTED, String::new(), stderr))
}

pub(super) fn of_command(call: &Call<'_>, finished: Finished) -> Result<CallToolResult, Stop> {
    let Finished { ending, exit_code, streams } = finished;
    let (stdout, stderr) = (streams.take(Stream::Stdout), streams.take(Stream::Stderr));
    let (text_limit, data_limit) =
        (call.server.settings.max_output_bytes, call.server.settings.max_result_bytes);
    let mut remark = cut_short(ending, call.tool.marks.read_only);

    let mut data = None;
    if let Some(schema) = &call.tool.data_schema {
        match stdout.within(data_limit) {
            Some(json) => {
                data = serde_json::from_slice(json).ok().and_then(|mut value| {
                    call.redactor().value(&mut value);
                    values::fit_output(&mut value, schema).then_some(value)
                });
                if data.is_none() && exit_code == 0 {
                    remark = Some(
                        "The output is not the JSON that this tool declares, so it is given as text."
                            .to_owned(),
                    );
                }
            }
            None if remark.is_some() => {}
            None => return Err(too_large(data_limit, exit_code)),
        }
    }
    let media = match call.tool.marks.produces {
        Some(media_type) if exit_code == 0 => media(call, &stdout, media_type)?,
        _ => None,
    };

    let is_text = data.is_none() && media.is_none();
    let truncated = stderr.within(text_limit).is_none() || (is_text && stdout.within(text_limit).is_none());
    let stdout = if is_text { stdout.text(text_limit, call.redactor()) } else { String::new() };
    let mut stderr = stderr.text(text_limit, call.redactor());
    if let Some(remark) = remark {
        let gap = if stderr.is_empty() || stderr.ends_with('\n') { "" } else { "\n" };
        stderr = format!("{stderr}{gap}[{remark}]\n");
    }

    let mut envelope = envelope(exit_code, stdout, stderr);
    if let Some(data) = data {
        envelope["data"] = data;
    }
    if truncated {
        envelope["truncated"] = true.into();
    }
    let mut result = if exit_code == 0 {
        CallToolResult::structured(envelope)
    } else {
        CallToolResult::structured_error(envelope)
    };
    result.content.extend(media);
    Ok(result)
}

/// An answer of the server's own, in the same envelope as a command's.
pub(super) fn of_data(data: Value) -> CallToolResult {
    let mut envelope = envelope(0, String::new(), String::new());
    envelope["data"] = data;
    CallToolResult::structured(envelope)
}

/// Standard output as a picture or a sound, which can be neither cut nor redacted.
fn media(call: &Call<'_>, stdout: &Printed, media_type: &str) -> Result<Option<ContentBlock>, Stop> {
    let limit = call.server.settings.max_result_bytes;
    // Base64 writes four bytes for each three.
    let bytes = stdout.within(limit / 4 * 3).ok_or_else(|| too_large(limit, 0))?;
    let as_text = String::from_utf8_lossy(bytes);
    if call.redactor().text(&as_text) != as_text {
        return Err(Stop::Refused(format!(
            "The {media_type} holds a secret, so it is not returned. The command did run, with exit code 0."
        )));
    }
    let encoded = BASE64_STANDARD.encode(bytes);
    Ok((!bytes.is_empty()).then(|| match media_type.starts_with("audio/") {
        true => ContentBlock::audio(encoded, media_type),
        false => ContentBlock::image(encoded, media_type),
    }))
}

fn too_large(limit: usize, exit_code: i32) -> Stop {
    Stop::Refused(format!(
        "The result is larger than {limit} bytes (`max_result_bytes`), so it is not returned. Ask for less. \
         The command did run, with exit code {exit_code}, so the operation may have completed."
    ))
}

fn envelope(exit_code: i32, stdout: String, stderr: String) -> Value {
    [("exit_code", Value::from(exit_code)), ("stdout", stdout.into()), ("stderr", stderr.into())]
        .into_iter()
        .collect()
}

fn cut_short(ending: Ending, read_only: bool) -> Option<String> {
    let how = match ending {
        Ending::Exited(_) => return None,
        Ending::Signalled(signal) => format!("was ended by signal {signal}"),
        Ending::Panicked => "panicked".to_owned(),
        Ending::TimedOut(limit) => format!("timed out after {}", humantime::format_duration(limit)),
        Ending::Cancelled => "was cancelled".to_owned(),
    };
    let doubt =
        if read_only { "" } else { " Its outcome is uncertain: check the state before calling it again." };
    Some(format!("The command {how}, so its output is incomplete.{doubt}"))
}
