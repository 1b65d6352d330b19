//! How the workload reports look to a person.

use std::fmt::{Display, Write};

use anyhow::Result;
use serde::Serialize;
use serde_json::Value;
use xianyun_cli_def::workloads::{
    DeployReport, DeployerHealth, DiffReport, EventsReport, Failure, GetReport, LogsReport, UndeployReport,
    UpdateReport, VerifyReport,
};

use crate::output::{Report, table};

/// A unit variant as JSON spells it, with spaces.
pub fn word(variant: &impl Serialize) -> String {
    serde_json::to_value(variant).unwrap_or_default().as_str().unwrap_or_default().replace('_', " ")
}

pub fn yaml(value: &Value) -> Result<String> {
    Ok(serde_saphyr::to_string(value)?)
}

/// The first few items, and the number of the rest.
pub fn some_of(items: &[impl Display]) -> String {
    const SHOWN: usize = 5;
    let mut shown: Vec<String> = items.iter().take(SHOWN).map(ToString::to_string).collect();
    shown.extend((items.len() > SHOWN).then(|| format!("{} more", items.len() - SHOWN)));
    shown.join(", ")
}

/// A failure without its evidence.
pub fn headline(Failure { name, reason, message, object, .. }: &Failure) -> String {
    let object = object.as_ref().map(|object| format!(" in {object}")).unwrap_or_default();
    format!("{name}: {}{object}: {message}", word(reason))
}

fn with_findings(mut text: String, failures: &[Failure], notes: &[String]) -> String {
    for failure in failures {
        let _ = writeln!(text, "\n{}", headline(failure));
        for (label, lines) in
            [("pod", failure.pod.as_slice()), ("event", &failure.events), ("log", &failure.logs)]
        {
            for line in lines {
                let _ = writeln!(text, "  {label}: {line}");
            }
        }
    }
    for note in notes {
        let _ = writeln!(text, "note: {note}");
    }
    text
}

fn with_more(text: String, more: &Option<String>) -> String {
    with_findings(text, &[], more.as_slice())
}

pub fn health_table(deployers: &[DeployerHealth]) -> String {
    let row = |each: &DeployerHealth| {
        [each.name.clone(), word(&each.health), each.detail.clone().unwrap_or_default()]
    };
    table(deployers.iter().map(row))
}

impl Report for DeployReport {
    fn render(&self) -> String {
        let rows = self.deployers.iter().map(|deployer| [deployer.name.clone(), word(&deployer.state)]);
        with_findings(table(rows), &self.failures, &self.notes)
    }
}

impl Report for VerifyReport {
    fn render(&self) -> String {
        let mut text = table(self.checks_passed.iter().map(|name| [name, "passed"]));
        text += if self.passed { "verify passed\n" } else { "verify failed\n" };
        with_findings(text, &self.failures, &self.notes)
    }
}

impl Report for DiffReport {
    fn render(&self) -> String {
        let mut text = String::new();
        for change in &self.changes {
            let _ = writeln!(text, "{}: {} {}", change.deployer, word(&change.action), change.object);
            text += change.diff.as_deref().unwrap_or_default();
        }
        for error in &self.errors {
            let _ = writeln!(text, "error: {error}");
        }
        if text.is_empty() { "no changes".to_owned() } else { with_more(text, &self.more) }
    }
}

impl Report for GetReport {
    fn render(&self) -> String {
        let mut text = match (&self.yaml, &self.columns, &self.rows) {
            (Some(yaml), ..) => format!("{}\n", yaml.trim_end()),
            (_, Some(columns), Some(rows)) if !rows.is_empty() => {
                let heading: Vec<String> = columns.iter().map(|column| column.to_uppercase()).collect();
                table(std::iter::once(&heading).chain(rows))
            }
            _ => "none found\n".to_owned(),
        };
        if let Some(cursor) = &self.cursor {
            let _ = writeln!(text, "cursor: {cursor}");
        }
        with_more(text, &self.more)
    }
}

impl Report for EventsReport {
    fn render(&self) -> String {
        if self.events.is_empty() {
            return "no events".to_owned();
        }
        let heading = ["AGE", "TYPE", "OBJECT", "REASON", "MESSAGE"];
        let rows = self.events.iter().map(|e| [&*e.age, &e.severity, &e.object, &e.reason, &e.message]);
        with_more(table(std::iter::once(heading).chain(rows)), &self.more)
    }
}

impl Report for LogsReport {
    fn render(&self) -> String {
        with_more(self.text.clone(), &self.more)
    }
}

impl Report for UndeployReport {
    fn render(&self) -> String {
        with_findings(format!("objects deleted: {}\n", self.deleted), &[], &self.notes)
    }
}

impl Report for UpdateReport {
    fn render(&self) -> String {
        table(
            self.repositories
                .iter()
                .map(|each| [each.name.clone(), word(&each.outcome), each.detail.clone()]),
        )
    }
}
