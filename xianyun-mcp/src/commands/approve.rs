//! `mcp approve`: puts to a person at a terminal the questions that a client could not ask.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;

use clap::Command;

use crate::app::App;
use crate::inbox::{self, Waiting};
use crate::text;

#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    #[error(
        "there is no terminal to ask at, so nothing was approved; a person must run this in their own terminal"
    )]
    NoTerminal,
    #[error("there is no home folder, in which a server would leave its questions")]
    NoFolder,
    #[error("cannot use {}: {source}", .path.display())]
    Folder { path: PathBuf, source: io::Error },
    #[error("nothing was approved")]
    Declined,
    #[error(
        "that question has expired or its server has stopped, so nothing was approved; have the agent call again"
    )]
    Closed,
    #[error("cannot ask at the terminal: {0}")]
    Terminal(#[from] io::Error),
}

pub(super) fn definition() -> Command {
    Command::new("approve").about("Approve a call that the agent's client could not ask you about")
}

pub(super) fn run(app: &App) -> Result<(), Error> {
    if !(io::stdin().is_terminal() && io::stderr().is_terminal()) {
        return Err(Error::NoTerminal);
    }
    let folder = inbox::folder(app).ok_or(Error::NoFolder)?;
    let unusable = |source| Error::Folder { path: folder.clone(), source };
    let mut waiting = Waiting::all(&folder).map_err(unusable)?;
    let (mut terminal, count) = (io::stderr(), waiting.len());
    if count == 0 {
        return Ok(writeln!(
            terminal,
            "No question is waiting. If one has expired, have the agent call again."
        )?);
    }
    for (index, Waiting { question, .. }) in waiting.iter().enumerate() {
        if count > 1 {
            writeln!(terminal, "Question {} of {count}", index + 1)?;
        }
        let shown = format!("{}- Caller: `{}`\n", question.message, text::escape(&question.caller));
        writeln!(terminal, "{}", shown.replace(|c: char| c.is_control() && c != '\n', "?"))?;
    }
    match count {
        1 => write!(terminal, "Approve it? [y/N] ")?,
        _ => write!(terminal, "Approve which? [1-{count}, or Enter for none] ")?,
    }

    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    let chosen = match (count, answer.trim().to_lowercase().as_str()) {
        (1, "y" | "yes") => Some(1),
        (1, _) => None,
        (_, number) => number.parse().ok().filter(|number| (1..=count).contains(number)),
    };
    let chosen = waiting.swap_remove(chosen.ok_or(Error::Declined)? - 1);
    let left = chosen.approve().map_err(unusable)?.ok_or(Error::Closed)?;
    let left = text::whole_seconds(left);
    Ok(writeln!(
        terminal,
        "Approved. Tell the agent to make the same call again within {left}. It will run once."
    )?)
}
