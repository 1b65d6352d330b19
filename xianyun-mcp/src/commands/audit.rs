//! `mcp audit`: the audit log as a table, one row a call.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::path::PathBuf;

use clap::{ArgMatches, Command};
use serde_json::json;

use super::print;
use crate::app::App;
use crate::audit::{self, Event, Record};
use crate::{settings, text};

#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    #[error(transparent)]
    Settings(#[from] settings::Error),
    #[error(transparent)]
    NoLocation(#[from] audit::NoLocation),
    #[error("cannot read {}: {source}", .path.display())]
    Unreadable { path: PathBuf, source: io::Error },
    #[error(transparent)]
    Print(#[from] io::Error),
}

pub(super) fn definition(app: &App) -> Command {
    Command::new("audit")
        .about("Show the calls that changed something, or tried to")
        .args(settings::flags(app, false).filter(|flag| flag.get_id() == "audit_log"))
}

pub(super) fn run(app: &App, matches: &ArgMatches) -> Result<(), Error> {
    let path = audit::location(app, &settings::load(app, matches)?)?;
    match File::open(&path) {
        Ok(file) => print(|out| table(BufReader::new(file), out))?,
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            print(|out| writeln!(out, "Nothing is recorded: {} does not exist.", path.display()))?;
        }
        Err(source) => return Err(Error::Unreadable { path, source }),
    }
    Ok(())
}

/// Calls are shown as they ended, so that memory holds only those that have not.
fn table(log: impl BufRead, out: &mut dyn Write) -> io::Result<()> {
    row(out, ["TIME", "CALLER", "CONFIRMATION", "EXIT", "TOOK", "COMMAND"])?;
    let mut unfinished = BTreeMap::new();
    for (index, line) in log.split(b'\n').enumerate() {
        let line = line?;
        let line = String::from_utf8_lossy(&line);
        let line = line.trim_start_matches('\u{feff}').trim();
        match serde_json::from_str::<Record>(line) {
            Ok(record) if record.v == audit::VERSION && record.event == Event::Started => {
                drop(unfinished.insert(record.call.clone(), record))
            }
            Ok(record) if record.v == audit::VERSION => {
                unfinished.remove(&record.call);
                show(out, &record)?;
            }
            Err(_) if line.is_empty() => {}
            _ => writeln!(out, "(line {} is torn, or not a version {} record)", index + 1, audit::VERSION)?,
        }
    }
    let mut unfinished: Vec<_> = unfinished.into_values().collect();
    unfinished.sort_by(|one, other| one.time.cmp(&other.time));
    unfinished.iter().try_for_each(|record| show(out, record))
}

fn show(out: &mut dyn Write, record: &Record) -> io::Result<()> {
    let mut what = record
        .command
        .clone()
        .unwrap_or_else(|| format!("{} {}", record.tool, text::escape(&record.arguments.to_string())));
    if let Some(stdin) = &record.stdin {
        what += &format!("  (with {} bytes on standard input)", stdin.bytes);
    }
    if record.at_terminal {
        what += "  (approved at a terminal)";
    }
    if record.event == Event::Started {
        what += "  (no end recorded: still running, or the server died)";
    } else if let Some(refusal) = &record.refusal {
        what += &format!("  ({})", text::abridge(&text::escape(&refusal.replace('`', "'")), 120));
    }
    let exit_code = record.exit_code.map_or("-".to_owned(), |code| code.to_string());
    let took = record.duration_ms.map_or("-".to_owned(), |ms| format!("{:.1}s", ms as f64 / 1000.0));
    let confirmation = json!(record.confirmation);
    row(
        out,
        [&record.time, &record.caller, confirmation.as_str().unwrap_or_default(), &exit_code, &took, &what],
    )
}

fn row(
    out: &mut dyn Write,
    [time, caller, confirmation, exit_code, took, command]: [&str; 6],
) -> io::Result<()> {
    let row = format!("{time:24}  {caller:10}  {confirmation:12}  {exit_code:>4}  {took:>7}  {command}");
    // Anyone who can write the file could otherwise send the terminal commands.
    writeln!(out, "{}", row.replace(char::is_control, "?"))
}
