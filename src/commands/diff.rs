//! `diff`.

use std::fmt::Write;

use anyhow::Result;
use xianyun_cli_def::workloads::{DiffArgs, DiffReport};

use super::failures::with_more;
use super::worktrees;
use crate::deploy::{Environment, diff};
use crate::session::output::{Report, word};

pub async fn command(env: &Environment, args: &DiffArgs) -> Result<DiffReport> {
    diff::report(env, args).await
}

impl Report for DiffReport {
    fn has_failed(&self) -> bool {
        !self.errors.is_empty()
    }

    fn render(&self) -> String {
        let mut text = String::new();
        for change in &self.changes {
            let _ = writeln!(text, "{}: {} {}", change.deployer, word(&change.action), change.object);
            text += change.diff.as_deref().unwrap_or_default();
        }
        for error in &self.errors {
            let _ = writeln!(text, "error: {error}");
        }
        let text = if text.is_empty() { "no changes".to_owned() } else { with_more(text, &self.more) };
        worktrees::heading(self.source.as_ref()) + &text
    }
}
