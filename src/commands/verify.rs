//! `verify`.

use anyhow::Result;
use xianyun_cli_def::workloads::{VerifyArgs, VerifyReport};

use super::failures::{coloured, with_findings};
use crate::deploy::{Target, plan};
use crate::session::Impact;
use crate::session::output::{Report, table};
use crate::verdict::checks::Checks;
use crate::verdict::verify;

pub async fn review(target: &Target, args: &VerifyArgs) -> Result<Impact> {
    Checks::survey(target, &args.checks).await?.impact(target)
}

pub async fn command(target: &Target, args: &VerifyArgs) -> Result<u8> {
    let checks = Checks::survey(target, &args.checks).await?;
    plan::gate(target, &checks.impact(target)?, &checks.risks, checks.changes_anything(), args.yes.yes)?;
    let report = verify(target, &checks, args.checks.is_empty(), args.timeout).await?;
    target.session.report(&report)?;
    Ok(u8::from(!report.passed))
}

impl Report for VerifyReport {
    fn render(&self) -> String {
        let mut text = table(self.checks_passed.iter().map(|name| [name, "passed"]));
        text += if self.passed { "verify passed\n" } else { "verify failed\n" };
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
