//! A `kind create cluster`, which outlives the command so that an `up` that is cut off loses nothing.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::Command;

use crate::cluster::site::Site;
use crate::sys::files;

pub const START_TIMEOUT: Duration = Duration::from_secs(180);
pub const POLL: Duration = Duration::from_millis(200);

/// The creation whose files are in this folder.
pub struct Creation<'a>(pub &'a Path);

impl Creation<'_> {
    fn file(&self, extension: &str) -> PathBuf {
        self.0.join("create").with_extension(extension)
    }

    pub async fn begin(&self, site: &Site, kind: &Command) -> Result<()> {
        let (kind, log) = (kind.as_std(), File::create(self.file("log"))?);
        let mut shell = site.command("/bin/sh");
        shell.args(["-c", r#"echo $$ >"$0.pid" && "$@" && : >"$0.done""#]).arg(self.file(""));
        shell.arg(kind.get_program()).args(kind.get_args());
        // The lock is free exactly when kind has ended.
        shell.stdin(files::lock(&self.file("lock")).await?).stdout(log.try_clone()?).stderr(log);
        shell.process_group(0).kill_on_drop(false).spawn().context("cannot start kind").map(drop)
    }

    pub fn is_running(&self) -> bool {
        files::is_locked(&self.file("lock"))
    }

    pub fn has_succeeded(&self) -> bool {
        self.file("done").exists()
    }

    pub async fn finish(&self) -> Result<()> {
        while self.is_running() {
            tokio::time::sleep(POLL).await;
        }
        ensure!(self.has_succeeded(), "kind failed: {}", files::tail(&self.file("log"), 20));
        Ok(())
    }

    pub async fn abort(&self) -> Result<()> {
        let deadline = Instant::now() + START_TIMEOUT;
        while self.is_running() {
            let pid = fs::read_to_string(self.file("pid")).unwrap_or_default();
            if let Some(group) = pid.trim().parse().ok().and_then(Pid::from_raw) {
                let _ = kill_process_group(group, Signal::KILL);
            }
            ensure!(Instant::now() < deadline, "kind does not end, even when killed");
            tokio::time::sleep(POLL).await;
        }
        Ok(())
    }
}
