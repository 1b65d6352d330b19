//! The questions that this server has left for `mcp approve`.

use std::collections::VecDeque;
use std::io;
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::approvals::Subject;
use super::lock;
use crate::inbox::Posted;

/// Past this the oldest lapses. Each takes a file and a descriptor, and a person has to read them.
const MAX_QUESTIONS: usize = 32;

pub(super) struct Desk {
    folder: Option<PathBuf>,
    lifetime: Duration,
    open: Mutex<VecDeque<Open>>,
}

struct Open {
    caller: String,
    subject: Subject,
    asked: Instant,
    posted: Posted,
}

pub(super) enum Status {
    /// The approval is now used up.
    Approved,
    /// For this much longer.
    Waiting(Duration),
}

impl Desk {
    pub(super) fn new(folder: Option<PathBuf>, lifetime: Duration) -> Self {
        Self { folder, lifetime, open: Mutex::default() }
    }

    /// Takes the yes to this very question if there is one, and otherwise sees that it is posted.
    pub(super) fn ask(&self, caller: &str, subject: Subject, message: &str) -> io::Result<Status> {
        let folder = self.folder.as_ref().ok_or_else(|| io::Error::other("there is no home folder"))?;
        let mut open = lock(&self.open);
        open.retain(|open| open.asked.elapsed() < self.lifetime);
        if let Some(index) = open.iter().position(|open| open.caller == caller && open.subject == subject) {
            // A repeated call must not replace the question that a person is reading.
            if open[index].posted.is_waiting() {
                return Ok(Status::Waiting(self.lifetime.saturating_sub(open[index].asked.elapsed())));
            }
            if open.remove(index).is_some_and(|closed| closed.posted.is_approved()) {
                return Ok(Status::Approved);
            }
        }
        let posted = Posted::new(folder, caller, message, self.lifetime)?;
        open.push_back(Open { caller: caller.to_owned(), subject, asked: Instant::now(), posted });
        if open.len() > MAX_QUESTIONS {
            open.pop_front();
        }
        Ok(Status::Waiting(self.lifetime))
    }

    pub(super) fn withdraw_all(&self) {
        lock(&self.open).clear();
    }
}
