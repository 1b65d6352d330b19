//! The folder through which a question that no client could ask reaches `mcp approve`, and a yes comes back.
//!
//! A question is the file `ID.asked`, and a yes renames it to `ID.yes`. What a yes allows is known to the
//! server's memory alone. The server holds a lock on each of its files, so one without a lock is litter.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::app::App;
use crate::server::random;
use crate::{files, text};

const VERSION: u32 = 1;
const ASKED: &str = "asked";
const APPROVED: &str = "yes";

#[derive(Serialize, Deserialize)]
pub(crate) struct Question {
    v: u32,
    pub(crate) caller: String,
    pub(crate) message: String,
    pub(crate) expires: SystemTime,
}

pub(crate) fn folder(app: &App) -> Option<PathBuf> {
    Some(files::state_folder(&app.name)?.join("approvals"))
}

/// A server's open question. Dropping it withdraws the question, and any yes to it.
pub(crate) struct Posted {
    path: PathBuf,
    _lock: File,
}

impl Posted {
    pub(crate) fn new(folder: &Path, caller: &str, message: &str, lifetime: Duration) -> io::Result<Self> {
        let (caller, message) = (caller.to_owned(), message.to_owned());
        let question = Question { v: VERSION, caller, message, expires: SystemTime::now() + lifetime };
        // It gets its name once it is whole and locked.
        let draft = folder.join(text::hex(&random::<16>()));
        let mut file = files::open_private(&draft)?;
        let path = draft.with_extension(ASKED);
        let posted = (file.write_all(&serde_json::to_vec(&question)?))
            .and_then(|()| file.lock_shared())
            .and_then(|()| fs::rename(&draft, &path));
        posted.map(|()| Self { path, _lock: file }).inspect_err(|_| drop(fs::remove_file(&draft)))
    }

    pub(crate) fn is_approved(&self) -> bool {
        self.path.with_extension(APPROVED).exists()
    }

    /// False once it is approved, or its file was deleted.
    pub(crate) fn is_waiting(&self) -> bool {
        self.path.exists()
    }
}

impl Drop for Posted {
    fn drop(&mut self) {
        // In this order, so that a yes given in between is removed too.
        let _ = fs::remove_file(&self.path);
        let _ = fs::remove_file(self.path.with_extension(APPROVED));
    }
}

/// A question as `mcp approve` found it.
pub(crate) struct Waiting {
    path: PathBuf,
    pub(crate) question: Question,
}

impl Waiting {
    /// Oldest first. Also clears away what killed servers have left.
    pub(crate) fn all(folder: &Path) -> io::Result<Vec<Self>> {
        let entries = match fs::read_dir(folder) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries?,
        };
        let mut waiting = Vec::new();
        for entry in entries {
            let path = entry?.path();
            let is = |kind: &str| path.extension().is_some_and(|extension| extension == kind);
            if (is(ASKED) || is(APPROVED)) && is_abandoned(&path) {
                let _ = fs::remove_file(&path);
            } else if is(ASKED) {
                // Its server may withdraw it at any moment.
                let question = files::read_text(&path).ok().and_then(|json| serde_json::from_str(&json).ok());
                let is_open =
                    |question: &Question| question.v == VERSION && question.expires > SystemTime::now();
                waiting.extend(question.filter(is_open).map(|question| Self { path, question }));
            }
        }
        waiting.sort_by_key(|waiting| waiting.question.expires);
        Ok(waiting)
    }

    /// Says yes, and gives the time that is left to use it. `None` if the question has closed meanwhile.
    pub(crate) fn approve(self) -> io::Result<Option<Duration>> {
        let left = self.question.expires.duration_since(SystemTime::now()).ok();
        if left.is_none() || is_abandoned(&self.path) {
            return Ok(None);
        }
        match fs::rename(&self.path, self.path.with_extension(APPROVED)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            renamed => renamed.map(|()| left),
        }
    }
}

fn is_abandoned(path: &Path) -> bool {
    File::open(path).is_ok_and(|file| file.try_lock().is_ok())
}
