//! Reading what a builder prints, in memory that does not grow with it.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Read};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tokio::process::Command;

use crate::session::output::clip;
use crate::sys::files;

/// Besides the builder's own last line.
const LINES_KEPT: usize = 30;
const LINE_BYTES: usize = 300;
const TIMEOUT: Duration = Duration::from_secs(45 * 60);

/// The end of a builder's output.
#[derive(Default)]
pub struct Transcript {
    pub succeeded: bool,
    /// The last step that buildah began: its stage, its number there, and its keyword.
    pub step: Option<(usize, usize, String)>,
    /// The last lines since then.
    pub lines: VecDeque<String>,
}

impl Transcript {
    /// Runs a builder to its end. Its input stays open until then, or until this is dropped.
    pub async fn of(mut command: Command) -> Result<Self> {
        let (reader, writer) = io::pipe()?;
        command.stdin(Stdio::piped()).stdout(writer.try_clone()?).stderr(writer);
        let mut child = command.spawn().context("cannot start the builder")?;
        // It holds the pipe's other end.
        drop(command);
        let _input = child.stdin.take();
        let run = async {
            let transcript = files::blocking(|| Self::read(reader)).await?;
            anyhow::Ok(Self { succeeded: child.wait().await?.success(), ..transcript })
        };
        tokio::time::timeout(TIMEOUT, run)
            .await
            .map_err(|_| anyhow!("it took over {} minutes", TIMEOUT.as_secs() / 60))?
    }

    fn read(output: impl Read) -> io::Result<Self> {
        let (mut transcript, mut output, mut bytes) = (Self::default(), BufReader::new(output), Vec::new());
        while output.by_ref().take(64 * 1024).read_until(b'\n', &mut bytes)? > 0 {
            let text = String::from_utf8_lossy(&bytes);
            // A progress bar writes over its line.
            let line = text.trim_end().rsplit('\r').next().unwrap_or_default();
            tracing::debug!("{line}");
            if let Some(step) = step_in(line) {
                transcript = Self { step: Some(step), ..Self::default() };
            } else if let Some((unfinished, rest)) = line.split_once("Error: building at STEP \"") {
                // buildah's last line quotes the whole step, and ends with the cause.
                transcript.push(unfinished);
                transcript.push(rest.split_once("\": ").map_or(rest, |(_, cause)| cause));
            } else {
                transcript.push(line);
            }
            bytes.clear();
        }
        Ok(transcript)
    }

    fn push(&mut self, line: &str) {
        self.lines.extend((!line.is_empty()).then(|| clip(line, LINE_BYTES)));
        self.lines.drain(..self.lines.len().saturating_sub(LINES_KEPT + 1));
    }

    /// Its last line, or an error of its last few.
    pub fn into_result(mut self) -> Result<String> {
        if self.succeeded {
            return Ok(self.lines.pop_back().unwrap_or_default());
        }
        self.lines.drain(..self.lines.len().saturating_sub(4));
        Err(anyhow!("{}", Vec::from(self.lines).join("\n")))
    }
}

/// Reads `[2/3] STEP 4/7: RUN make`, whose first part a Dockerfile of one stage lacks.
fn step_in(line: &str) -> Option<(usize, usize, String)> {
    let (stage, rest) = line.split_once("STEP ")?;
    let stage =
        if stage.is_empty() { 1 } else { stage.strip_prefix('[')?.split_once('/')?.0.parse().ok()? };
    let (numbers, instruction) = rest.split_once(": ")?;
    Some((stage, numbers.split('/').next()?.parse().ok()?, instruction.split(' ').next()?.to_owned()))
}
