//! `verify`.

use anyhow::Result;
use xianyun_cli_def::workloads::{VerifyArgs, VerifyReport};

use super::failures::{checkpoint, coloured, crashes, with_findings};
use super::{throwaway, worktrees};
use crate::deploy::{Environment, plan};
use crate::project::Project;
use crate::session::output::{Report, table};
use crate::session::{Impact, Session};
use crate::verdict::checks::Checks;
use crate::verdict::verify;

pub async fn review(session: &Session, project: &Project, args: &VerifyArgs) -> Result<Impact> {
    let project = &*project.with_checks_from(args.checks_from.as_deref())?;
    if args.fresh || args.from.is_some() {
        return Ok(throwaway::review(session, project, args).await?.0);
    }
    let env = &Environment::of(session, project).await?;
    Checks::survey(env, &args.checks).await?.impact(env)
}

pub async fn command(session: &Session, project: &Project, args: &VerifyArgs) -> Result<VerifyReport> {
    let project = &*project.with_checks_from(args.checks_from.as_deref())?;
    if args.fresh || args.from.is_some() {
        return throwaway::command(session, project, args).await;
    }
    let env = &Environment::of(session, project).await?;
    let checks = Checks::survey(env, &args.checks).await?;
    plan::gate(env, &checks.impact(env)?, &checks.risks, checks.changes_anything(), args.yes.yes)?;
    verify(env, &checks, args.checks.is_empty(), args.timeout).await
}

impl Report for VerifyReport {
    fn has_failed(&self) -> bool {
        !self.passed
    }

    fn render(&self) -> String {
        let passed = self.checks_passed.iter().map(|name| [name, "passed"]);
        let skipped = self.checks_skipped.iter().map(|name| [name, "skipped"]);
        let mut text = worktrees::heading(self.source.as_ref())
            + &crashes(&self.crashes)
            + &checkpoint(&self.checkpoint)
            + &table(passed.chain(skipped));
        text.extend(
            self.watched_seconds
                .map(|seconds| format!("the youngest container has run for about {seconds} s\n")),
        );
        text += if self.passed { "verify passed\n" } else { "verify failed\n" };
        text.extend(self.checks_changed.iter().map(|change| format!("check changed: {change}\n")));
        text.extend(self.not_checked.iter().map(|gap| format!("not checked: {gap}\n")));
        with_findings(text, &self.failures, &self.notes)
    }

    fn is_timed(&self) -> bool {
        true
    }

    fn colour(&self, text: &str) -> String {
        coloured(text)
    }
}
