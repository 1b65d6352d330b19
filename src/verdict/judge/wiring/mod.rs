//! Whether the objects lead to each other and their settings can work, with or without checks.

mod annotations;
mod calls;
mod references;
mod routes;
mod services;
mod settings;
#[cfg(test)]
mod tests;

use xianyun_cli_def::workloads::Reason;

use super::{Cause, Deployed, Finding, Findings, Scope};
use crate::application::Application;
use crate::k8s::object::Id;
use crate::rollout::Problem;
use crate::rollout::evidence::Evidence;

/// The rules of wiring add their findings to this.
struct Wiring<'a> {
    app: &'a Application<'a>,
    scope: &'a Scope,
    /// Those that are not ignored.
    deployed: Vec<&'a Deployed>,
    findings: Findings,
}

pub fn judge(app: &Application<'_>, scope: &Scope) -> Findings {
    let deployed = scope.deployed.iter().filter(|each| !scope.ignores(&each.id)).collect();
    let mut wiring = Wiring { app, scope, deployed, findings: Findings::default() };
    references::check(&mut wiring);
    routes::check(&mut wiring);
    services::check(&mut wiring);
    calls::check(&mut wiring);
    settings::check(&mut wiring);
    wiring.findings
}

impl<'a> Wiring<'a> {
    fn of_kind(&self, group: &str, kind: &str) -> Vec<&'a Deployed> {
        self.deployed.iter().copied().filter(|each| each.id.group_kind() == (group, kind)).collect()
    }

    /// Two symptoms of one cause give one failure.
    fn fail(&mut self, object: &Deployed, problem: Problem, cause: Cause) {
        let is_known = |other: &Finding| {
            other.cause.as_ref().is_some_and(|it| (&it.object, &it.spot) == (&cause.object, &cause.spot))
        };
        if !self.findings.failures.iter().any(is_known) {
            let (name, id) = (object.deployer.clone(), object.id.clone());
            self.findings.failures.push(Finding {
                name,
                id,
                problem,
                evidence: Evidence::default(),
                cause: Some(cause),
            });
        }
    }

    fn dangling(&mut self, object: &Deployed, cause: Cause) {
        self.fail(
            object,
            Problem::new(Reason::Miswired, "it refers to something that does not exist", true),
            cause,
        );
    }

    fn note(&mut self, subject: &Id, cause: Cause, remark: &str) {
        let note = cause.into_note(subject, remark);
        if self.findings.notes.iter().all(|other| other.text != note.text) {
            self.findings.notes.push(note);
        }
    }
}
