//! One command's link to whoever called it: a terminal, or the MCP server in this process.

mod impact;
pub mod output;

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Result, bail, ensure};
use xianyun_cli_def::{Cli, Format};
use xianyun_mcp::{Context, NotConfirmed};

pub use self::impact::Impact;
use self::output::Report;
use crate::project::locate::Whereabouts;
use crate::project::{Mistake, Project, THROWAWAY_VARIABLE};

/// Commands print and ask through this alone, so they work the same in and out of process.
#[derive(Clone)]
pub struct Session {
    whereabouts: Whereabouts,
    variables: Vec<String>,
    format: Format,
    is_quiet: bool,
    reviewed: Option<String>,
    call: Option<Context>,
    start: Instant,
}

impl Session {
    /// For a command that has this process to itself.
    pub fn standalone(cli: &Cli) -> Self {
        Self {
            whereabouts: whereabouts(cli, None),
            variables: cli.command.variables().to_vec(),
            format: cli.output,
            is_quiet: false,
            reviewed: xianyun_mcp::reviewed_fingerprint(),
            call: None,
            start: Instant::now(),
        }
    }

    /// For a handler or a review inside the server.
    pub fn in_process(cli: &Cli, call: Context) -> Self {
        Self {
            whereabouts: whereabouts(cli, Some(call.directory().to_owned())),
            variables: cli.command.variables().to_vec(),
            format: cli.output,
            is_quiet: false,
            reviewed: call.fingerprint().map(str::to_owned),
            call: Some(call),
            start: Instant::now(),
        }
    }

    /// Where a project that does not exist yet would have its file.
    pub fn new_project_file(&self) -> Result<PathBuf> {
        self.whereabouts.new_file()
    }

    /// Inside the server, the folders that the client works in.
    pub fn client_folders(&self) -> Option<&[PathBuf]> {
        self.call.as_ref().map(Context::client_folders)
    }

    /// The call's `worktree`, as it is written.
    pub fn worktree(&self) -> Option<&str> {
        self.whereabouts.worktree.as_deref()
    }

    /// Reads the project afresh, and refuses one that differs from what was reviewed.
    pub fn project(&self) -> Result<Project> {
        let project = self.whereabouts.load().and_then(|it| it.with_variables(&self.variables));
        let project = project.map_err(|error| Mistake(format!("{error:#}")))?;
        let project = Project { throwaway: std::env::var(THROWAWAY_VARIABLE).ok(), ..project };
        ensure!(
            self.reviewed.as_ref().is_none_or(|seen| seen.starts_with(&project.fingerprint)),
            "{} or its `env_file` changed after this call was reviewed, so nothing ran; call it again",
            project.file.display()
        );
        Ok(project)
    }

    /// Whether the server has reviewed this call, so that its `--yes` covers only what that review showed.
    pub fn was_reviewed(&self) -> bool {
        self.reviewed.is_some()
    }

    /// Refuses an impact that differs from the one reviewed. Without a review, any will do.
    pub fn check_reviewed(&self, impact: &Impact) -> Result<()> {
        ensure!(
            self.reviewed.as_ref().is_none_or(|seen| *seen == impact.fingerprint()),
            "what this call touches changed after it was reviewed, so nothing ran; call it again"
        );
        Ok(())
    }

    /// The gate of a gated command: asks at the terminal unless `yes`, which the server passes
    /// once it has a person's answer.
    pub fn confirm(&self, consequence: &str, impact: &Impact, yes: bool) -> Result<()> {
        self.check_reviewed(impact)?;
        if yes {
            return Ok(());
        }
        let answer = if self.call.is_none() {
            impact.ask_at_terminal(consequence)
        } else {
            Err(NotConfirmed::NoTerminal)
        };
        if let Err(NotConfirmed::NoTerminal) = answer {
            let remedy = "There is no terminal to ask at, so nothing ran; pass --yes to go ahead";
            bail!(Mistake(format!("{consequence} {remedy}")));
        }
        Ok(answer?)
    }

    /// Whether a person is watching standard error.
    pub fn is_terminal(&self) -> bool {
        self.call.is_none() && io::stderr().is_terminal()
    }

    pub fn is_json(&self) -> bool {
        self.format == Format::Json
    }

    /// For a command that is part of another, and prints no report of its own.
    pub fn quiet(&self) -> Self {
        Self { is_quiet: true, ..self.clone() }
    }

    /// Whether a table should have the columns of `kubectl get -o wide`.
    pub fn is_wide(&self) -> bool {
        self.format == Format::Wide
    }

    /// At a terminal, replaces the last status line. The empty text clears it.
    pub fn status_line(&self, text: &str) {
        if self.is_terminal() {
            let terminal = console::Term::stderr();
            let width = usize::from(terminal.size().1).saturating_sub(1);
            // The cursor goes back to the start, so that whatever is printed next takes its place.
            let _ = write!(
                io::stderr(),
                "\x1b[K{}\r",
                console::truncate_str(&output::one_line(text), width, "…")
            );
        }
    }

    /// Prints a command's one report, as text or JSON.
    pub fn report(&self, report: &impl Report) -> Result<()> {
        let text = match self.format {
            Format::Json => serde_json::to_string(report)?,
            Format::Table | Format::Wide => {
                let text = output::printable(report.render().trim_end());
                let is_watched = self.call.is_none() && io::stdout().is_terminal();
                let text = if is_watched && report.is_timed() {
                    format!("{text}\ntook {:.1}s", self.start.elapsed().as_secs_f32())
                } else {
                    text
                };
                if is_watched && console::colors_enabled() { report.colour(&text) } else { text }
            }
        };
        if text.is_empty() || self.is_quiet { Ok(()) } else { self.print(format!("{text}\n").as_bytes()) }
    }

    /// Passes `report` on if the step after the work went well. If not, it is printed before the error.
    pub fn report_despite<T, R: Report>(&self, afterwards: Result<T>, report: R) -> Result<R> {
        if afterwards.is_err() {
            self.report(&report)?;
        }
        afterwards.map(|_| report)
    }

    /// Says what is going on, in one line of standard error. Agents pay for these: be brief.
    pub fn progress(&self, text: impl Display) {
        self.status_line("");
        match &self.call {
            Some(call) => call.progress(text.to_string()),
            // Nobody listening is no reason to stop half-way through a change.
            None => drop(writeln!(io::stderr(), "{}", output::printable(&text.to_string()))),
        }
    }

    /// A reader that has left, as in `xianyun verify | head`, changes neither the work nor its verdict.
    pub fn print(&self, bytes: &[u8]) -> Result<()> {
        let written = match &self.call {
            Some(call) => call.stdout().write_all(bytes),
            None => io::stdout().write_all(bytes),
        };
        match written {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            other => Ok(other?),
        }
    }
}

fn whereabouts(cli: &Cli, directory: Option<PathBuf>) -> Whereabouts {
    Whereabouts { directory, config: cli.config.clone(), worktree: cli.worktree.clone() }
}

impl xianyun_mcp::Application for Session {
    type Error = anyhow::Error;
}

impl<R: Report> xianyun_mcp::Report<R> for Session {
    fn report(&self, report: R) -> Result<u8> {
        Session::report(self, &report)?;
        Ok(u8::from(report.has_failed()))
    }
}

/// Writes what xianyun and its Kubernetes client do to standard error, for `--verbose`.
pub fn trace_to_stderr() {
    use tracing::Level;
    use tracing_subscriber::prelude::*;

    // kube's own lines can quote bodies, which may hold Secrets.
    let targets = tracing_subscriber::filter::Targets::new()
        .with_target("xianyun", Level::DEBUG)
        .with_default(Level::WARN);
    tracing_subscriber::registry()
        .with(tracing_subscriber::fmt::layer().with_writer(io::stderr))
        .with(targets)
        .init();
}
