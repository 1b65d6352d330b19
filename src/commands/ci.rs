//! What CI wants of a verdict: whose fault a failure is, JSON for every outcome, JUnit XML, and
//! annotations on GitHub.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestSuite};
use serde::Serialize;
use xianyun_cli_def::workloads::{DeployReport, DeployState, Deployed, Failure, Fault, Reason, VerifyReport};

use super::failures::with_findings;
use crate::deploy::hidden;
use crate::project::{Mistake, Project};
use crate::session::Session;
use crate::session::output::{Report, headline, word};

/// The report of `deploy` or `verify`.
pub trait Verdict: Report {
    /// Its failures, for a last change.
    fn failures(&mut self) -> &mut Vec<Failure>;
    fn blame(&mut self, fault: Option<Fault>);
    fn checks_passed(&self) -> &[String];
    fn deployers(&self) -> &[Deployed];
}

impl Verdict for VerifyReport {
    fn failures(&mut self) -> &mut Vec<Failure> {
        &mut self.failures
    }

    fn blame(&mut self, fault: Option<Fault>) {
        self.fault = fault;
    }

    fn checks_passed(&self) -> &[String] {
        &self.checks_passed
    }

    fn deployers(&self) -> &[Deployed] {
        &[]
    }
}

impl Verdict for DeployReport {
    /// A deploy that fails is not verified.
    fn failures(&mut self) -> &mut Vec<Failure> {
        self.verify.as_mut().map_or(&mut self.failures, Verdict::failures)
    }

    fn blame(&mut self, fault: Option<Fault>) {
        self.fault = fault;
        self.verify.iter_mut().for_each(|verdict| verdict.blame(fault));
    }

    fn checks_passed(&self) -> &[String] {
        self.verify.as_ref().map_or(&[], Verdict::checks_passed)
    }

    fn deployers(&self) -> &[Deployed] {
        &self.deployers
    }
}

/// In place of a report, when the command came to no verdict.
#[derive(Serialize)]
struct NoVerdict {
    passed: bool,
    fault: Fault,
    error: String,
}

/// Does the `work` of `deploy` or `verify`, and tells of its outcome in each of those forms.
pub async fn judged<R: Verdict>(
    session: &Session,
    junit: Option<&Path>,
    work: impl Future<Output = Result<R>>,
) -> Result<R> {
    let project = session.project().ok();
    let mut outcome = work.await;
    let has_failed = outcome.as_ref().map_or(true, Report::has_failed);
    if let Ok(report) = &mut outcome {
        project.iter().for_each(|project| hidden::clear(project, report.failures()));
        let faults = Vec::from_iter(report.failures().iter().map(fault_of));
        report.blame(faults.iter().find(|it| **it == Fault::Application).or(faults.first()).copied());
    }
    if let Some(file) = junit {
        let xml = junit_xml(project.as_ref(), &mut outcome)?;
        let written =
            std::fs::create_dir_all(file.parent().unwrap_or(file)).and_then(|()| std::fs::write(file, xml));
        if let Err(error) = written.with_context(|| format!("cannot write {}", file.display())) {
            // A failure says more, and keeps the exit code from being 0 just as well.
            if has_failed { session.progress(format_args!("error: {error:#}")) } else { outcome = Err(error) }
        }
    }
    // Then it is a tool call, whose result has one shape.
    if session.was_reviewed() {
        return outcome;
    }
    if std::env::var_os("GITHUB_ACTIONS").is_some_and(|it| it == "true") {
        let lines = match &mut outcome {
            Ok(report) => {
                report.failures().iter().map(|failure| annotation(project.as_ref(), failure)).collect()
            }
            Err(error) => format!("::error title=xianyun::{}\n", escaped(&format!("{error:#}"))),
        };
        // The runner reads both streams, and standard output may be JSON.
        let _ = std::io::stderr().write_all(lines.as_bytes());
    }
    if let Some(error) = outcome.as_ref().err().filter(|_| session.is_json()) {
        let report = NoVerdict { passed: false, fault: fault_of_error(error), error: format!("{error:#}") };
        session.print((serde_json::to_string(&report)? + "\n").as_bytes())?;
    }
    outcome
}

fn fault_of(failure: &Failure) -> Fault {
    let is_unreachable = ["cannot reach ", " broke off "].iter().any(|words| failure.message.contains(words));
    match failure.reason {
        Reason::PodsCannotRun => Fault::Machine,
        Reason::ApplyFailed if failure.file.is_none() => Fault::Machine,
        Reason::MissingImage | Reason::BuildFailed if is_unreachable => Fault::Machine,
        _ => Fault::Application,
    }
}

fn fault_of_error(error: &anyhow::Error) -> Fault {
    if error.is::<Mistake>() { Fault::Application } else { Fault::Machine }
}

/// A test case for each deployer and check, and one for the verdict where no other accounts for it.
fn junit_xml(project: Option<&Project>, outcome: &mut Result<impl Verdict>) -> Result<String> {
    let mut skipped = TestCaseStatus::skipped();
    skipped.set_message("it was not run");
    let declared = project.iter().flat_map(|project| project.config.checks.keys());
    let mut cases: BTreeMap<String, TestCaseStatus> =
        declared.map(|name| (name.clone(), skipped.clone())).collect();
    match outcome {
        Ok(report) => {
            for Deployed { name, state } in report.deployers() {
                let status = match state {
                    DeployState::Ready => TestCaseStatus::success(),
                    DeployState::Failed => TestCaseStatus::non_success(NonSuccessKind::Failure),
                    _ => continue,
                };
                // A check may have the same name.
                cases.insert(
                    if cases.contains_key(name) { format!("{name} (deployer)") } else { name.clone() },
                    status,
                );
            }
            cases.extend(report.checks_passed().iter().map(|name| (name.clone(), TestCaseStatus::success())));
            if !report.has_failed() {
                cases.insert("(verdict)".to_owned(), TestCaseStatus::success());
            }
            let failures = &*report.failures();
            for first in failures.iter().rev() {
                let own = Vec::from_iter(failures.iter().filter(|it| it.name == first.name).cloned());
                let mut status = TestCaseStatus::non_success(kind(fault_of(first)));
                status.set_message(&*first.message).set_type(word(&first.reason));
                status.set_description(with_findings(String::new(), &own, &[]).trim());
                cases.insert(first.name.clone(), status);
            }
        }
        Err(error) => {
            let mut status = TestCaseStatus::non_success(kind(fault_of_error(error)));
            status.set_message(format!("{error:#}"));
            cases.insert("(verdict)".to_owned(), status);
        }
    }
    let name = project.map_or("xianyun", |project| &project.config.name);
    let mut suite = TestSuite::new(name);
    for (case, status) in cases {
        let mut case = TestCase::new(case, status);
        case.set_classname(name);
        suite.add_test_case(case);
    }
    Ok(quick_junit::Report::new("xianyun").add_test_suite(suite).to_string()?)
}

fn kind(fault: Fault) -> NonSuccessKind {
    match fault {
        Fault::Application => NonSuccessKind::Failure,
        Fault::Machine => NonSuccessKind::Error,
    }
}

/// A workflow command. GitHub takes its file from the top of the checkout.
fn annotation(project: Option<&Project>, failure: &Failure) -> String {
    let property = |text: &str| escaped(text).replace(':', "%3A").replace(',', "%2C");
    let mut properties =
        format!("title={}", property(&format!("{}: {}", failure.name, word(&failure.reason))));
    if let Some(file) = &failure.file {
        let top = std::env::var_os("GITHUB_WORKSPACE").and_then(|top| PathBuf::from(top).canonicalize().ok());
        let folder = project.zip(top).and_then(|(project, top)| project.root.strip_prefix(top).ok());
        properties +=
            &format!(",file={}", property(&folder.unwrap_or(Path::new("")).join(file).to_string_lossy()));
        properties.extend(failure.line.map(|line| format!(",line={line}")));
    }
    let lines =
        [headline(failure)].into_iter().chain(failure.hint.clone()).chain(failure.logs.iter().cloned());
    format!("::error {properties}::{}\n", escaped(&Vec::from_iter(lines).join("\n")))
}

/// Text that can neither end a workflow command nor steer a terminal.
fn escaped(text: &str) -> String {
    crate::session::output::printable(text).replace('%', "%25").replace('\n', "%0A")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_annotation_is_one_command_whatever_a_pod_has_logged() {
        let failure = Failure {
            file: Some("a,b::c.yaml".to_owned()),
            line: Some(3),
            logs: vec!["100%\r\n::stop-commands::x".to_owned()],
            ..Failure::new("web", Reason::CrashLoop, "it exits")
        };
        assert_eq!(
            annotation(None, &failure),
            "::error title=web%3A crash loop,file=a%2Cb%3A%3Ac.yaml,line=3::web: crash loop: it exits%0A100%25\\r%0A::stop-commands::x\n"
        );
    }

    #[test]
    fn a_deployer_that_is_ready_does_not_pass_the_check_of_its_name() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("xianyun.yaml");
        std::fs::write(&file, "{version: 1, name: shop, checks: {api: {http: {service: api}}}}").unwrap();
        let deployers = [("api", DeployState::Ready), ("db", DeployState::Failed)];
        let deployers = deployers.map(|(name, state)| Deployed { name: name.to_owned(), state }).into();
        let report = DeployReport { deployers, ..DeployReport::default() };
        let xml = junit_xml(Some(&Project::load(&file).unwrap()), &mut Ok(report)).unwrap();
        let case = |name: &str| {
            xml.split("<testcase ").find(|it| it.starts_with(&format!("name=\"{name}\""))).unwrap()
        };
        assert!(case("api").contains("<skipped") && case("db").contains("<failure"), "{xml}");
        assert!(!case("api (deployer)").contains("<skipped"), "{xml}");
    }

    #[test]
    fn a_registry_that_cannot_be_reached_is_the_machines_fault_and_a_wrong_tag_is_not() {
        let fault = |message| fault_of(&Failure::new("web", Reason::MissingImage, message));
        assert_eq!(fault("cannot pull web:1: cannot reach registry.test: timed out"), Fault::Machine);
        assert_eq!(fault("cannot pull web:1: check the name and the tag"), Fault::Application);
    }
}
