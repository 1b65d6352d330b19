//! How failures and notes look to a person.

use std::fmt::Write;

use console::Style;
use xianyun_cli_def::workloads::Failure;

use crate::session::output::{headline, one_line};

pub fn with_findings(mut text: String, failures: &[Failure], notes: &[String]) -> String {
    for failure in failures {
        let _ = writeln!(text, "\n{}", headline(failure));
        let line = failure.line.map(|line| format!(":{line}")).unwrap_or_default();
        let file = failure.file.as_ref().map(|file| format!("{file}{line}"));
        for (label, lines) in [
            ("file", file.as_slice()),
            ("hint", failure.hint.as_slice()),
            ("pod", failure.pod.as_slice()),
            ("event", &failure.events),
            ("log", &failure.logs),
        ] {
            for line in lines {
                let _ = writeln!(text, "  {label}: {}", one_line(&line.replace('\t', "  ")));
            }
        }
    }
    for note in notes {
        let _ = writeln!(text, "note: {note}");
    }
    text
}

/// The lines with which a report begins, if something has crashed since the last pass.
pub fn crashes(crashes: &[String]) -> String {
    crashes.iter().map(|crash| format!("warning: {crash}\n")).collect()
}

/// The line that names the checkpoint which came before a command's changes.
pub fn checkpoint(id: &Option<String>) -> String {
    id.iter().map(|id| format!("checkpoint: {id}\n")).collect()
}

/// Colours what [`with_findings`] and the tables of states wrote.
pub fn coloured(text: &str) -> String {
    let mut is_headline = false;
    let lines = text.lines().map(|line| {
        let starts = |words: &[&str]| words.iter().any(|word| line.starts_with(word));
        let style = match line.rsplit(' ').next().unwrap_or_default() {
            _ if std::mem::replace(&mut is_headline, line.is_empty()) => Style::new().red().bold(),
            _ if starts(&["  file: ", "  hint: "]) => Style::new().cyan(),
            _ if starts(&["note: ", "warning: ", "not checked: "]) => Style::new().yellow(),
            _ if starts(&["  pod: ", "  event: ", "took ", "checkpoint: "]) => Style::new().dim(),
            _ if starts(&["  "]) => Style::new(),
            "ready" | "passed" => Style::new().green(),
            "failed" => Style::new().red(),
            _ => Style::new(),
        };
        style.force_styling(true).apply_to(line).to_string()
    });
    lines.collect::<Vec<_>>().join("\n")
}

pub fn with_more(text: String, more: &Option<String>) -> String {
    with_findings(text, &[], more.as_slice())
}
