//! Runs a command for a person: asks before anything is lost, and prints lists as tables.

use std::io::{self, Write};
use std::process::ExitCode;

use serde_json::Value;
use xianyun_mcp::{BoxError, Dispatch, NotConfirmed, Review};

use crate::api::Api;
use crate::cli::{Cli, Command, Consent};
use crate::session::{Reader, Session};

pub fn run(cli: Cli) -> ExitCode {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let outcome = runtime.map_err(BoxError::from).and_then(|runtime| runtime.block_on(execute(cli)));
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {}", printable(&error.to_string()));
            ExitCode::FAILURE
        }
    }
}

async fn execute(cli: Cli) -> Result<(), BoxError> {
    let reader = Reader::Person(columns(&cli.command).filter(|_| !cli.json));
    let mut session = Session { api: Api::new(None)?, reviewed: None, reader };
    let has_consent = consent(&cli.command).is_some_and(|consent| consent.yes);
    let review = match cli.review(&session).filter(|_| !has_consent) {
        Some(review) => Some(review.await?),
        None => None,
    };
    if let Some(review) = review {
        let consequence = match cli.command {
            Command::DeleteEvent(_) | Command::DeleteTicket(_) => {
                Some("This deletes what is named below, and cannot be undone.")
            }
            _ => review.is_confirmation_required().then_some("This needs your confirmation."),
        };
        match consequence.map(|consequence| review.ask_at_terminal(consequence)) {
            Some(Err(NotConfirmed::NoTerminal)) => return Err(no_terminal(&review).into()),
            outcome => outcome.transpose()?,
        };
        session.reviewed = review.get_fingerprint().map(str::to_owned);
    }
    cli.run(&session).await?;
    Ok(())
}

pub fn print(report: &Value, columns: Option<&[&str]>) -> io::Result<()> {
    let text = match columns {
        Some(columns) => table(report, columns),
        None => format!("{report:#}\n"),
    };
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => return Err(error),
        _ => {}
    }
    for warning in report["warnings"].as_array().into_iter().flatten() {
        eprintln!("warning: {}", cell(warning));
    }
    let shown = report["rows"].as_array().map_or(0, Vec::len);
    if columns.is_some() && report["total"] != shown {
        eprintln!("{shown} of {} rows; --offset and --limit show others", report["total"]);
    }
    Ok(())
}

fn consent(command: &Command) -> Option<&Consent> {
    match command {
        Command::DeleteEvent(deletion) | Command::DeleteTicket(deletion) => Some(&deletion.consent),
        Command::CreateEvent { consent, .. }
        | Command::UpdateEvent { consent, .. }
        | Command::UpdateTicket { consent, .. }
        | Command::RunEvent { consent, .. } => Some(consent),
        _ => None,
    }
}

fn no_terminal(review: &Review) -> String {
    let details: Vec<_> =
        review.get_details().iter().map(|(label, value)| format!("{label}: {value}")).collect();
    format!("there is no terminal to ask at: pass --yes to go ahead ({})", details.join("; "))
}

fn columns(command: &Command) -> Option<&'static [&'static str]> {
    Some(match command {
        Command::ListEvents(_) => &["id", "type", "category", "enabled", "revision", "title"],
        Command::ListServers(_) => &["id", "hostname", "ip", "enabled", "groups"],
        Command::SearchJobs { .. } => &["id", "event", "completed", "code", "description"],
        Command::SearchAlerts { .. } => &["id", "alert", "server", "date", "active", "message"],
        Command::SearchSnapshots { verbose: false, .. } => {
            &["id", "type", "source", "date", "server", "groups"]
        }
        _ => return None,
    })
}

fn table(page: &Value, columns: &[&str]) -> String {
    let mut lines = vec![columns.iter().map(|name| name.to_uppercase()).collect::<Vec<_>>()];
    for row in page["rows"].as_array().into_iter().flatten() {
        let cells = columns.iter().map(|&name| match name {
            "date" | "completed" => time(&row[name]).unwrap_or_default(),
            _ => cell(&row[name]),
        });
        lines.push(cells.collect());
    }
    let widths: Vec<usize> = (0..columns.len())
        .map(|column| lines.iter().map(|line| line[column].chars().count()).max().unwrap_or(0))
        .collect();
    let mut text = String::new();
    for line in &lines {
        let cells = line.iter().zip(&widths);
        let line: String =
            cells.map(|(cell, width)| cell.clone() + &" ".repeat(width + 2 - cell.chars().count())).collect();
        text += line.trim_end();
        text.push('\n');
    }
    text
}

fn time(seconds: &Value) -> Option<String> {
    let time = jiff::Timestamp::from_second(seconds.as_f64()? as i64).ok()?;
    Some(time.to_string())
}

fn cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => printable(text),
        Value::Array(items) => items.iter().map(cell).collect::<Vec<_>>().join(","),
        other => printable(&other.to_string()),
    }
}

/// Others write titles and messages, which must not move the cursor or start a line.
fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}
