//! The audit log's format, and how a record reaches the disk.

use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::app::App;
use crate::files;
use crate::settings::Settings;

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
    Cancelled,
    Invalid,
    Unsupported,
    Unsolicited,
}

pub(crate) fn location(app: &App, settings: &Settings) -> Result<PathBuf, String> {
    let usual = || Some(files::state_folder(&app.name)?.join("audit.jsonl"));
    settings
        .audit_log
        .clone()
        .or_else(usual)
        .ok_or_else(|| "there is no home folder for the audit log; set --audit-log".to_owned())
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
