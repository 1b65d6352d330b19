//! Judging: a pure function from an [`Observation`] to [`Findings`]. Nothing in this folder asks the
//! cluster, reads a file or looks at the clock, so a rule's test needs only a recording.
//!
//! Facts make a cause certain. A log only ranks the causes that the facts allow, and locates them.

pub mod causes;
mod finding;
mod graph;
pub mod literal;
pub mod names;
mod observation;
#[cfg(test)]
mod recordings;
mod request;
#[cfg(test)]
mod request_tests;
#[cfg(test)]
mod scene;
mod wiring;

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Pod;
use xianyun_cli_def::workloads::Reason;

use self::causes::{Case, code};
pub use self::finding::{Cause, Finding, Findings, Note, Spot};
pub use self::graph::graph;
pub use self::observation::{Deployed, Entrance, Exchange, Logs, Observation, Scope, Symptom, Unavailable};
use super::stacks;
use crate::application::Application;
use crate::k8s::typed::Typed;

/// The most stacks that are noted.
const STACKS_NOTED: usize = 5;

pub fn judge(observation: &Observation) -> Findings {
    let (app, scope) = (&Application::observed(&observation.snapshot), &observation.scope);
    match &observation.symptom {
        Symptom::None => wiring::judge(app, scope),
        Symptom::Unavailable(all) => {
            Findings { failures: unavailable(app, scope, all), ..Findings::default() }
        }
        Symptom::Request(exchange) => {
            Findings { failures: vec![request::judge(app, scope, exchange)], ..Findings::default() }
        }
        Symptom::Logs(logs) => Findings { notes: logged_stacks(app, scope, logs), ..Findings::default() },
    }
}

/// A finding for each. One whose pod calls another of them comes later, since that is the better clue.
fn unavailable(app: &Application<'_>, scope: &Scope, all: &[Unavailable]) -> Vec<Finding> {
    let finding = |Unavailable { subject, problem, evidence }: &Unavailable| {
        let last_run = problem.container().and_then(|container| container.last_exit()?.started_at.as_ref());
        let since = last_run.map(|time| time.0).filter(|_| problem.reason != Reason::NotReady);
        let case = Case {
            app,
            scope,
            workload: &subject.id,
            problem,
            logs: &evidence.logs,
            since,
            rules: subject.rules,
        };
        let (cause, mut problem) = (case.cause(), problem.clone());
        if problem.reason == Reason::Timeout && cause.as_ref().is_some_and(|cause| cause.certain) {
            problem.reason = Reason::Miswired;
        }
        Finding {
            name: subject.name.clone(),
            id: subject.id.clone(),
            problem,
            evidence: evidence.clone(),
            cause,
        }
    };
    let mut findings: Vec<Finding> = all.iter().map(finding).collect();
    findings.sort_by_cached_key(|Finding { id, problem, .. }| {
        let runs = matches!(
            problem.reason,
            Reason::CrashLoop | Reason::NotReady | Reason::JobFailed | Reason::Timeout
        );
        let calls = problem.pod.iter().filter(|_| runs).flat_map(|pod| app.calls_from(pod));
        let mut called =
            calls.flat_map(|call| call.callees(app.snapshot)).map(|pod| app.snapshot.workload_of(pod));
        called.any(|callee| callee != *id && all.iter().any(|other| other.subject.id == callee))
    });
    findings
}

/// One note for each distinct stack trace.
fn logged_stacks(app: &Application<'_>, scope: &Scope, logs: &Logs) -> Vec<Note> {
    let mut notes = BTreeMap::new();
    for pod in app.snapshot.everywhere::<Pod>() {
        let workload = app.snapshot.workload_of(pod);
        let lines = logs.get(pod.uid()).filter(|_| !scope.ignores(&workload));
        for stack in lines.into_iter().flat_map(|lines| stacks::find(lines)).filter(|stack| stack.is_trace) {
            let about = stack.frames.iter().find_map(|frame| code::locate(app, scope, pod, frame));
            let text = format!("{workload} logged a stack trace: {}", stack.summary);
            // One error may be logged by the project's code, and again by its server.
            let note = notes.entry(text.clone()).or_insert(Note { text, about: None });
            note.about = note.about.take().or(about);
        }
    }
    notes.into_values().take(STACKS_NOTED).collect()
}
