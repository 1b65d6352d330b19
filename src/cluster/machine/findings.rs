//! What `doctor` has found so far.

use anyhow::Result;
use xianyun_cli_def::reports::{Finding, Level};

use super::needs::Requirement;

#[derive(Default)]
pub struct Findings {
    pub all: Vec<Finding>,
    pub missing: Vec<Requirement>,
}

impl Findings {
    pub fn add(&mut self, subject: &str, level: Level, detail: impl Into<String>, fix: Option<&str>) {
        let (subject, detail, fix) = (subject.to_owned(), detail.into(), fix.map(str::to_owned));
        self.all.push(Finding { subject, level, detail, fix });
    }

    /// Notes what was found, or the error at the level `if_not`.
    pub fn check(&mut self, subject: &str, found: Result<String>, if_not: Level, fix: &str) {
        match found {
            Ok(detail) => self.add(subject, Level::Ok, detail, None),
            Err(error) => self.add(subject, if_not, format!("{error:#}"), Some(fix)),
        }
    }

    /// Notes what is missing, each as a sentence that starts with `who_needs`.
    pub fn lack(
        &mut self,
        subject: &str,
        level: Level,
        who_needs: &str,
        missing: impl IntoIterator<Item = Requirement>,
    ) {
        for each in missing {
            self.add(subject, level, format!("{who_needs} {}", each.what), Some(&each.fix));
            self.missing.push(each);
        }
    }
}
