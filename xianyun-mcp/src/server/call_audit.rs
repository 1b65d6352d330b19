//! The audit records of one call.

use std::io::{self, Write};
use std::sync::atomic::Ordering;
use std::time::{Instant, SystemTime};

use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

use super::call::{Call, Stop};
use super::{Server, Transport};
use crate::audit::{self, Confirmation, Event, Record};
use crate::catalog::{Invocation, STDIN};
use crate::redact::REDACTED;
use crate::text;

const MAX_REFUSAL: usize = 500;
const MAX_STDIN_CHARS: usize = 4096;

pub(super) struct CallAudit<'a> {
    call: &'a Call<'a>,
    /// `None` for a read-only tool, whose calls are not recorded.
    record: Option<Record>,
    began: Instant,
    has_started: bool,
}

impl<'a> CallAudit<'a> {
    pub(super) fn begin(call: &'a Call<'a>, arguments: &Map<String, Value>) -> Self {
        let server = call.server;
        let mut record = (!call.tool.marks.read_only).then(|| Record {
            v: audit::VERSION,
            time: String::new(),
            call: next_id(server),
            event: Event::Started,
            tool: call.tool.name.clone(),
            arguments: without_secrets(call, arguments),
            command: None,
            cwd: server.cwd.clone(),
            caller: call.client.caller.name.clone(),
            transport: if server.transport == Transport::Stdio { "stdio" } else { "http" }.to_owned(),
            confirmation: Confirmation::NotRequired,
            exit_code: None,
            duration_ms: None,
            refusal: None,
            stdin: None,
            at_terminal: false,
            abridged: false,
        });
        if let Some(record) = record.as_mut().filter(|_| call.tool.marks.stdin)
            && let Some(Value::String(stdin)) = record.arguments.get_mut(STDIN)
        {
            record.abridged = text::abridge_in_place(stdin, MAX_STDIN_CHARS);
        }
        Self { call, record, began: Instant::now(), has_started: false }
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
            record.stdin = (invocation.stdin.as_deref())
                .map(|stdin| audit::Stdin { bytes: stdin.len(), sha256: text::hex(&Sha256::digest(stdin)) });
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
        self.update(|record| record.refusal = Some(text::abridge(reason, MAX_REFUSAL).into_owned()));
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

fn without_secrets(call: &Call<'_>, arguments: &Map<String, Value>) -> Value {
    let has_secrets = call.tool.inputs().any(|input| input.secret);
    let shown = |(name, value): (&String, &Value)| {
        // An unknown key may be a secret's, misspelt.
        let is_secret = match call.tool.inputs().find(|input| input.id == *name) {
            Some(input) => input.secret,
            None => has_secrets && !(call.tool.marks.stdin && name == STDIN),
        };
        (name.clone(), if is_secret { REDACTED.into() } else { value.clone() })
    };
    let mut arguments = Value::Object(arguments.iter().map(shown).collect());
    call.standing_secrets.value(&mut arguments);
    arguments
}
