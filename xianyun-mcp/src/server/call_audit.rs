//! The audit records of one call.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::sync::atomic::Ordering;
use std::time::{Instant, SystemTime};

use serde_json::{Map, Value};

use super::call::{Call, Stop};
use super::{Server, Transport};
use crate::audit::{self, Confirmation, Event, Fingerprint, Record};
use crate::catalog::{Input, Invocation, STDIN};
use crate::redact::{REDACTED, Redactor};
use crate::text;

const MAX_REFUSAL: usize = 500;
const MAX_STDIN_CHARS: usize = 4096;

pub(super) struct CallAudit<'a> {
    call: &'a Call<'a>,
    /// `None` for a read-only tool, whose calls are not recorded.
    record: Option<Record>,
    /// Hides the values that are left out, should a refusal quote one.
    unlogged: Redactor,
    began: Instant,
    has_started: bool,
}

impl<'a> CallAudit<'a> {
    pub(super) fn begin(call: &'a Call<'a>, arguments: &Map<String, Value>) -> Self {
        let (server, mut unlogged) = (call.server, Redactor::default());
        let mut record = (!call.tool.marks.read_only).then(|| Record {
            v: audit::VERSION,
            time: String::new(),
            call: next_id(server),
            event: Event::Started,
            tool: call.tool.name.clone(),
            arguments: as_logged(call, arguments, &mut unlogged),
            command: None,
            cwd: call.directory(),
            caller: call.client.caller.name.clone(),
            transport: if server.transport == Transport::Stdio { "stdio" } else { "http" }.to_owned(),
            confirmation: Confirmation::NotRequired,
            exit_code: None,
            duration_ms: None,
            refusal: None,
            stdin: None,
            unlogged: fingerprints(call, arguments),
            at_terminal: false,
            abridged: false,
        });
        if let Some(record) = record.as_mut().filter(|_| call.tool.marks.stdin)
            && let Some(Value::String(stdin)) = record.arguments.get_mut(STDIN)
        {
            record.abridged = text::abridge_in_place(stdin, MAX_STDIN_CHARS);
        }
        Self { call, record, unlogged, began: Instant::now(), has_started: false }
    }

    fn update(&mut self, change: impl FnOnce(&mut Record)) {
        if let Some(record) = &mut self.record {
            change(record);
        }
    }

    pub(super) fn set_command(&mut self, invocation: &Invocation) {
        let call = self.call;
        self.update(|record| {
            record.command =
                Some(invocation.for_the_log(&call.server.catalog.program, &call.standing_secrets));
            record.stdin = invocation.stdin.as_deref().map(Fingerprint::of);
        });
    }

    pub(super) fn set_confirmation(&mut self, confirmation: Confirmation) {
        self.update(|record| record.confirmation = confirmation);
    }

    pub(super) fn set_approved_at_terminal(&mut self) {
        self.update(|record| record.at_terminal = true);
    }

    pub(super) fn set_exit_code(&mut self, exit_code: i32) {
        self.update(|record| record.exit_code = Some(exit_code));
    }

    pub(super) fn set_refusal(&mut self, reason: &str) {
        let reason = self.unlogged.text(reason);
        self.update(|record| record.refusal = Some(text::abridge(&reason, MAX_REFUSAL).into_owned()));
    }

    /// Records a question put during the call as a call of its own, which on 2026-07-28 it is.
    /// A server killed while the person thinks then still leaves a trace.
    pub(super) async fn asked(&self) -> Result<(), Stop> {
        let Some(record) = self.record.clone() else { return Ok(()) };
        let question =
            Record { call: next_id(self.call.server), confirmation: Confirmation::Asked, ..record };
        self.write(question, Event::Finished).await.map_err(|error| self.unwritable(&error))
    }

    pub(super) async fn started(&mut self) -> Result<(), Stop> {
        self.has_started = true;
        let Some(record) = self.record.clone() else { return Ok(()) };
        self.write(record, Event::Started).await.map_err(|error| self.unwritable(&error))
    }

    pub(super) async fn finished(mut self) {
        let Some(record) = self.record.take() else { return };
        if let Err(error) = self.write(record, Event::Finished).await {
            let _ = writeln!(
                io::stderr(),
                "warning: cannot write the audit log {}: {error}",
                self.call.server.audit_log.display()
            );
        }
    }

    async fn write(&self, mut record: Record, event: Event) -> io::Result<()> {
        // Calls that run nothing cost an agent nothing, and must not fill the disk.
        if !self.has_started || record.refusal.is_some() {
            record.abridge();
        }
        record.event = event;
        record.time = humantime::format_rfc3339_millis(SystemTime::now()).to_string();
        record.duration_ms = (event == Event::Finished).then(|| self.began.elapsed().as_millis() as u64);
        let path = self.call.server.audit_log.clone();
        tokio::task::spawn_blocking(move || audit::append(&path, &record)).await?
    }

    fn unwritable(&self, error: &io::Error) -> Stop {
        Stop::Refused(format!(
            "Nothing ran, because the audit log {} cannot be written: {error}. Ask a person to fix that, or to set `audit_log`.",
            self.call.server.audit_log.display()
        ))
    }
}

fn next_id(server: &Server) -> String {
    format!("{}-{}", server.run_id, server.serial.fetch_add(1, Ordering::Relaxed))
}

fn as_logged(call: &Call<'_>, arguments: &Map<String, Value>, unlogged: &mut Redactor) -> Value {
    let has_secrets = call.tool.inputs().any(|input| input.secret || input.unlogged_after.is_some());
    let shown = |(name, value): (&String, &Value)| {
        let value = match call.tool.inputs().find(|input| input.id == *name) {
            Some(input) if input.secret => REDACTED.into(),
            Some(input) if input.unlogged_after.is_some() => cut(input, value, unlogged),
            // An unknown key may be a secret's, misspelt.
            None if has_secrets && !(call.tool.marks.stdin && name == STDIN) => REDACTED.into(),
            _ => value.clone(),
        };
        (name.clone(), value)
    };
    let mut arguments = Value::Object(arguments.iter().map(shown).collect());
    call.standing_secrets.value(&mut arguments);
    arguments
}

/// A value without its unlogged part, which is added to `unlogged`.
fn cut(input: &Input, value: &Value, unlogged: &mut Redactor) -> Value {
    let (kept, rest) = match value {
        Value::Null => return Value::Null,
        Value::Array(items) => return items.iter().map(|item| cut(input, item, unlogged)).collect(),
        Value::String(text) => match input.unlogged_from(text) {
            Some(start) => (&text[..start], &text[start..].into()),
            None => return value.clone(),
        },
        _ => ("", value),
    };
    unlogged.add_value(rest);
    format!("{kept}{REDACTED}").into()
}

/// Those of the texts that are left out whole.
fn fingerprints(call: &Call<'_>, arguments: &Map<String, Value>) -> BTreeMap<String, Fingerprint> {
    let unlogged = call.tool.inputs().filter(|input| input.unlogged_after == Some("") && !input.secret);
    unlogged
        .filter_map(|input| Some((input.id.clone(), Fingerprint::of(arguments.get(&input.id)?.as_str()?))))
        .collect()
}
