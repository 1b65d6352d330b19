//! `update`: clones or fast-forwards `repositories`.

use anyhow::{Result, ensure};
use xianyun_cli_def::workloads::CheckoutOutcome::Failed;
use xianyun_cli_def::workloads::{Checkout, UpdateReport};

use crate::deploy::hooks::{self, HookKey};
use crate::programs::git;
use crate::project::Project;
use crate::session::output::{self, Report, table, word};
use crate::session::{Impact, Session};

pub fn review(project: &Project) -> Impact {
    hooks::describe(Impact::new(project).detail("Project", project.root.display().to_string()), project)
}

pub async fn command(session: &Session) -> Result<UpdateReport> {
    let project = session.project()?;
    session.check_reviewed(&review(&project))?;
    let repositories = &project.config.repositories;
    ensure!(!repositories.is_empty(), "{} has no repositories; add one", project.file.display());

    let mut report = UpdateReport::default();
    for (name, repository) in repositories {
        let (outcome, detail) = git::update(&project, name, repository)
            .await
            .unwrap_or_else(|error| (Failed, output::clip(&format!("{error:#}"), 1000)));
        report.repositories.push(Checkout { name: name.clone(), outcome, detail });
    }
    if report.has_failed() {
        return Ok(report);
    }
    session.report_despite(hooks::run(session, &project, HookKey::PostUpdate).await, report)
}

impl Report for UpdateReport {
    fn has_failed(&self) -> bool {
        self.repositories.iter().any(|checkout| checkout.outcome == Failed)
    }

    fn render(&self) -> String {
        table(
            self.repositories
                .iter()
                .map(|each| [each.name.clone(), word(&each.outcome), each.detail.clone()]),
        )
    }
}
