//! How failures and notes look to a person.

use std::fmt::Write;

use xianyun_cli_def::workloads::Failure;

use crate::session::output::headline;

pub fn with_findings(mut text: String, failures: &[Failure], notes: &[String]) -> String {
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

pub fn with_more(text: String, more: &Option<String>) -> String {
    with_findings(text, &[], more.as_slice())
}
