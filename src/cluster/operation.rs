//! The lock that lets one change at a cluster at a time, and the record that outlives it.

use std::fmt::Display;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use xianyun_cli_def::reports::{LastOperation, Outcome};

use super::site::Site;
use crate::session::Session;
use crate::sys::files;

/// `status` repeats the error on every call.
const MAX_ERROR_CHARS: usize = 1000;

#[derive(Clone, Serialize, Deserialize)]
struct Stored {
    project: PathBuf,
    #[serde(flatten)]
    operation: LastOperation,
}

/// A change under way. If it is dropped unfinished, or its process dies, it reads as interrupted.
pub struct Operation {
    session: Session,
    stored: Stored,
    record_path: PathBuf,
    lock_path: PathBuf,
    _lock: File,
}

// These lie outside the cluster's folder, which does not exist for all of `up` and `destroy`.
fn path(site: &Site, extension: &str) -> PathBuf {
    named_path(&site.home, &site.name, extension)
}

fn named_path(home: &Path, name: &str, extension: &str) -> PathBuf {
    home.join("operations").join(format!("{name}.{extension}"))
}

pub(super) fn last(site: &Site) -> Result<Option<LastOperation>> {
    let read = || -> Result<Option<LastOperation>> {
        let stored: Option<Stored> = files::load_unless_damaged(&path(site, "json"))?;
        Ok(stored.filter(|stored| stored.project == site.project).map(|stored| stored.operation))
    };
    let is_running = |last: &LastOperation| last.outcome == Outcome::Running;
    let last = read()?;
    if !last.as_ref().is_some_and(is_running) || files::is_locked(&path(site, "lock")) {
        return Ok(last);
    }
    // It may have finished between the two looks.
    Ok(read()?.map(|last| match is_running(&last) {
        true => LastOperation { outcome: Outcome::Interrupted, ..last },
        false => last,
    }))
}

/// The project folder that last changed the cluster.
pub(super) fn last_project(home: &Path, name: &str) -> Option<PathBuf> {
    Some(files::load::<Stored>(&named_path(home, name, "json")).ok()??.project)
}

/// Waits for other changes to end.
pub(super) async fn lock(site: &Site, session: &Session) -> Result<File> {
    let lock_path = path(site, "lock");
    files::create_private_dir(&site.home.join("operations"))?;
    if files::is_locked(&lock_path) {
        let other = last(site)?.map_or_else(|| "change".to_owned(), |last| last.command);
        session.progress(format_args!("waiting for another {other} of {} to end", site.name));
    }
    files::lock(&lock_path).await
}

/// Call it with the lock held, or a change that was cut off would seem to run again meanwhile.
pub(super) fn note_interruption(site: &Site, session: &Session) -> Result<()> {
    let record_path = path(site, "json");
    if let Some(mut stored) = files::load_unless_damaged::<Stored>(&record_path)?
        && stored.operation.outcome == Outcome::Running
    {
        stored.operation.outcome = Outcome::Interrupted;
        note(session, &record_path, &stored);
    }
    Ok(())
}

impl Operation {
    pub(super) fn begin(site: &Site, session: &Session, command: &str, lock: File) -> Self {
        let lock_path = path(site, "lock");
        let operation = LastOperation {
            command: command.to_owned(),
            started: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
            outcome: Outcome::Running,
            step: None,
            error: None,
        };
        let stored = Stored { project: site.project.clone(), operation };
        let record_path = path(site, "json");
        note(session, &record_path, &stored);
        Self { session: session.clone(), stored, record_path, lock_path, _lock: lock }
    }

    pub fn session(&self) -> &Session {
        &self.session
    }

    /// Says what is being done, now to the caller and later to `status`.
    pub fn step(&self, step: impl Display) {
        self.session.progress(&step);
        self.amend(|operation| operation.step = Some(step.to_string()));
    }

    /// Records how the change ended, frees the lock, and passes the result on.
    pub fn finish<T>(self, result: Result<T>) -> Result<T> {
        match &result {
            Ok(_) => self.amend(|operation| operation.outcome = Outcome::Succeeded),
            Err(error) => self.fail(format!("{error:#}")),
        }
        result
    }

    /// Records that the change failed, and frees the lock.
    pub fn fail(self, why: impl Display) {
        let step = files::load::<Stored>(&self.record_path).ok().flatten().and_then(|s| s.operation.step);
        self.amend(|operation| {
            operation.outcome = Outcome::Failed;
            operation.step = step;
            operation.error = Some(why.to_string().chars().take(MAX_ERROR_CHARS).collect());
        });
    }

    /// Leaves no trace, for a cluster that is gone.
    pub fn forget(self) -> Result<()> {
        files::remove(&self.record_path)?;
        files::remove(&self.lock_path)
    }

    fn amend(&self, change: impl FnOnce(&mut LastOperation)) {
        let mut stored = self.stored.clone();
        change(&mut stored.operation);
        note(&self.session, &self.record_path, &stored);
    }
}

/// The change itself matters more than the note of it: on a full disk, it may be what makes room.
fn note(session: &Session, path: &Path, stored: &Stored) {
    if let Err(error) = files::store_unsynced(path, stored) {
        session.progress(format_args!("warning: {error:#}"));
        // An older note would be taken for this one.
        let _ = files::remove(path);
    }
}
