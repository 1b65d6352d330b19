//! The audit log's format, and how a record reaches the disk.

use std::collections::BTreeMap;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::app::App;
use crate::settings::Settings;
use crate::{files, text};

pub(crate) const VERSION: u32 = 1;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Record {
    pub(crate) v: u32,
    pub(crate) time: String,
    /// Shared by the `started` and `finished` records of one call.
    pub(crate) call: String,
    pub(crate) event: Event,
    pub(crate) tool: String,
    pub(crate) arguments: Value,
    /// `None` where the arguments made no command line.
    pub(crate) command: Option<String>,
    pub(crate) cwd: String,
    pub(crate) caller: String,
    pub(crate) transport: String,
    pub(crate) confirmation: Confirmation,
    pub(crate) exit_code: Option<i32>,
    pub(crate) duration_ms: Option<u64>,
    /// Why nothing ran, as the agent was told.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) refusal: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) stdin: Option<Fingerprint>,
    /// By input.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) unlogged: BTreeMap<String, Fingerprint>,
    /// Whether the yes came through `mcp approve`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) at_terminal: bool,
    /// Whether part of `arguments` or `command` was left out.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) abridged: bool,
}

/// Identifies a text that `arguments` holds in part, or not at all.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Fingerprint {
    pub(crate) bytes: usize,
    pub(crate) sha256: String,
}

impl Fingerprint {
    pub(crate) fn of(text: &str) -> Self {
        Self { bytes: text.len(), sha256: text::hex(&Sha256::digest(text)) }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("there is no home folder for the audit log; set --audit-log")]
pub(crate) struct NoLocation;

impl Record {
    /// Keeps the record small, however large the call was.
    pub(crate) fn abridge(&mut self) {
        const ARGUMENT_BYTES: usize = 2048;
        const VALUE_CHARS: usize = 200;
        const COMMAND_CHARS: usize = 1024;

        if let Some(command) = &mut self.command {
            self.abridged |= text::abridge_in_place(command, COMMAND_CHARS);
        }
        if self.arguments.to_string().len() <= ARGUMENT_BYTES {
            return;
        }
        let Value::Object(arguments) = self.arguments.take() else { return };
        let shortened = arguments.into_iter().map(|(name, value)| {
            let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            let short = text::abridge(&text, VALUE_CHARS);
            let value = if short == text { value } else { short.into() };
            (text::abridge(&name, 80).into_owned(), value)
        });
        let mut used = 0;
        let fitting = shortened.take_while(|member| {
            used += serde_json::json!(member).to_string().len();
            used <= ARGUMENT_BYTES
        });
        (self.arguments, self.abridged) = (fitting.collect(), true);
    }
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Event {
    Started,
    Finished,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Confirmation {
    NotRequired,
    Asked,
    Accepted,
    Declined,
    Unticked,
    Cancelled,
    Invalid,
    Unsupported,
    Unsolicited,
}

pub(crate) fn location(app: &App, settings: &Settings) -> Result<PathBuf, NoLocation> {
    let usual = || Some(files::state_folder(&app.name)?.join("audit.jsonl"));
    settings.audit_log.clone().or_else(usual).ok_or(NoLocation)
}

/// Appends one line. The file is opened anew each time, so that it can be rotated under a server.
pub(crate) fn append(path: &Path, record: &Record) -> io::Result<()> {
    let mut line = serde_json::to_vec(record)?;
    line.push(b'\n');

    let mut file = files::open_private(path)?;
    // Other servers share the file, and must not write between the look at its end and the append.
    file.lock()?;
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a regular file, so a record cannot be flushed to disk"));
    }
    let is_new = metadata.len() == 0;
    if !is_new {
        let mut last = [0];
        file.seek(SeekFrom::End(-1))?;
        file.read_exact(&mut last)?;
        if last != *b"\n" {
            line.insert(0, b'\n');
        }
    }
    file.write_all(&line)?;
    file.unlock()?;

    if record.event == Event::Started {
        file.sync_data()?;
    }
    // A new file is on disk only once its folder's entry for it is.
    if let Some(folder) = path.parent().filter(|_| is_new && cfg!(unix)) {
        std::fs::File::open(folder)?.sync_all()?;
    }
    Ok(())
}
