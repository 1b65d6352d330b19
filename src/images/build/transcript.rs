//! Reading what a builder prints, in memory that does not grow with it.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use tokio::process::Command;

use crate::k8s::redact::Redactor;
use crate::session::output::clip;
use crate::sys::files;

/// Besides the builder's own last line.
const LINES_KEPT: usize = 30;
const LINE_BYTES: usize = 300;
const ERROR_BYTES: usize = 256 * 1024;

/// The builder was killed, so no step is at fault.
#[derive(Debug, thiserror::Error)]
#[error("the builder was killed by signal {0}, as happens when memory is short; run it again")]
pub struct Killed(pub i32);

/// The end of a builder's output.
#[derive(Default)]
pub struct Transcript {
    status: ExitStatus,
    /// The last lines since buildah began a step.
    pub lines: VecDeque<String>,
    /// What follows buildah's `Error: building at STEP "`: the whole step, and then the cause.
    pub failed_step: Option<String>,
    /// Whether one of those lines says that a disk is full, however long it is.
    pub ran_out_of_space: bool,
    /// Whether the builder's disk was then nearly full. A step may also fill a tmpfs, or only quote the words.
    pub was_disk_low: bool,
    disk: PathBuf,
}

pub fn says_disk_is_full(text: &str) -> bool {
    let text = text.to_lowercase();
    ["no space left on device", "disk quota exceeded", "database or disk is full"]
        .iter()
        .any(|it| text.contains(it))
}

impl Transcript {
    /// Runs a builder to its end. Its input stays open until then, or until this is dropped.
    pub async fn of(mut command: Command, disk: &Path, redactor: Option<Arc<Redactor>>) -> Result<Self> {
        let (reader, writer) = io::pipe()?;
        command.stdin(Stdio::piped()).stdout(writer.try_clone()?).stderr(writer);
        let mut child = command.spawn().context("cannot start the builder")?;
        // It holds the pipe's other end.
        drop(command);
        let input = child.stdin.take();
        let end = async move {
            let status = child.wait().await;
            // That ends whatever a killed builder has left running.
            drop(input);
            status
        };
        let transcript = Self { disk: disk.to_owned(), ..Self::default() };
        let read = files::blocking(move || Self::read(transcript, reader, redactor.as_deref()));
        let (transcript, status) = tokio::try_join!(read, end)?;
        match status.signal().or(status.code().map(|code| code - 128).filter(|signal| *signal > 0)) {
            Some(signal) => Err(Killed(signal).into()),
            None => Ok(Self { status, ..transcript }),
        }
    }

    fn read(mut transcript: Self, output: impl Read, redactor: Option<&Redactor>) -> io::Result<Self> {
        let (mut output, mut bytes) = (BufReader::new(output), Vec::new());
        while output.by_ref().take(64 * 1024).read_until(b'\n', &mut bytes)? > 0 {
            let text = String::from_utf8_lossy(&bytes);
            // A progress bar writes over its line.
            let line = text.trim_end().rsplit('\r').next().unwrap_or_default();
            let line = redactor.map_or(line.to_owned(), |redactor| redactor.text(line));
            tracing::debug!("{line}");
            if let Some((unfinished, rest)) = line.split_once("Error: building at STEP \"") {
                transcript.push(unfinished);
                transcript.failed_step = Some(rest.to_owned());
            } else if let Some(error) = transcript.failed_step.as_mut().filter(|it| it.len() < ERROR_BYTES) {
                *error += &format!("\n{line}");
            } else if begins_a_step(&line) {
                transcript = Self { disk: transcript.disk, ..Self::default() };
            } else {
                transcript.push(&line);
            }
            bytes.clear();
        }
        Ok(transcript)
    }

    fn push(&mut self, line: &str) {
        if says_disk_is_full(line) {
            self.ran_out_of_space = true;
            // Now, since the builder deletes a failed step's files. The step may have deleted some itself.
            self.was_disk_low |= rustix::fs::statvfs(&self.disk).is_ok_and(|disk| {
                disk.f_bavail.saturating_mul(disk.f_frsize) < 1 << 30
                    || disk.f_files > 0 && disk.f_favail < 1000
            });
        }
        self.lines.extend((!line.is_empty()).then(|| clip(line, LINE_BYTES)));
        self.lines.drain(..self.lines.len().saturating_sub(LINES_KEPT + 1));
    }

    pub fn succeeded(&self) -> bool {
        self.status.success()
    }

    /// Its last line, or an error of its last few.
    pub fn into_result(mut self) -> Result<String> {
        if self.succeeded() {
            return Ok(self.lines.pop_back().unwrap_or_default());
        }
        if self.ran_out_of_space {
            return Err(disk_full());
        }
        self.lines.drain(..self.lines.len().saturating_sub(4));
        Err(anyhow!("{}", Vec::from(self.lines).join("\n")))
    }
}

/// Whether the builder or the machine has failed, so that no line of the Dockerfile is to blame.
pub fn is_blameless(error: &anyhow::Error) -> bool {
    error.is::<Killed>() || says_disk_is_full(&format!("{error:#}"))
}

pub fn disk_full() -> anyhow::Error {
    io::Error::from_raw_os_error(libc::ENOSPC).into()
}

/// Whether it is like `STEP 4/7: RUN make`.
fn begins_a_step(line: &str) -> bool {
    let numbers = line.strip_prefix("STEP ").and_then(|rest| rest.split_once(": ")?.0.split_once('/'));
    numbers.is_some_and(|(step, all)| step.parse::<u16>().is_ok() && all.parse::<u16>().is_ok())
}
