//! What a call would touch. One description serves the question over MCP, the question at a
//! terminal, and the check that what runs is what was reviewed.

use anyhow::{Result, ensure};
use xianyun_mcp::{NotConfirmed, Review};

use crate::project::Project;
use crate::project::checkout::Listed;
use crate::sys::files;

/// What a person should know before a command runs. Keep volatile values out: a command
/// refuses to run when its impact differs from the one that was reviewed.
#[derive(Clone, Debug, Default)]
pub struct Impact {
    project_fingerprint: String,
    reasons: Vec<String>,
    /// Without the reasons, since at a terminal not each of them applies.
    review: Review,
    pins: Vec<String>,
}

impl Impact {
    pub fn new(project: &Project) -> Self {
        let pins = project.checks_from.iter().map(|from| from.commit.id.clone()).collect();
        let impact = Self { project_fingerprint: project.fingerprint.clone(), pins, ..Self::default() };
        match project.linked_worktree() {
            Some(checkout) => {
                let worktree = Listed { top: checkout.top.clone(), branch: checkout.branch() };
                impact.detail("Worktree", worktree.to_string())
            }
            None => impact,
        }
    }

    /// Makes an exposed command ask. The reason is xianyun's own words, never the project's.
    pub fn ask(mut self, reason: impl Into<String>) -> Self {
        self.reasons.push(reason.into());
        self
    }

    /// Adds a line to the question. The label is xianyun's own words; the value is escaped.
    pub fn detail(mut self, label: impl Into<String>, value: impl Into<String>) -> Self {
        self.review = self.review.detail(label, value);
        self
    }

    /// Binds the review to something that the question does not show.
    pub fn pin(mut self, value: impl Into<String>) -> Self {
        self.pins.push(value.into());
        self
    }

    /// Adds what a second command of the same call touches, without saying anything twice.
    pub fn and(mut self, other: Self) -> Self {
        for reason in other.reasons {
            if !self.reasons.contains(&reason) {
                self.reasons.push(reason);
            }
        }
        for detail @ (label, value) in other.review.get_details() {
            if !self.review.get_details().contains(detail) {
                self = self.detail(label, value);
            }
        }
        self.pins.extend(other.pins);
        self
    }

    /// Says that the call changes nothing, so it does not count toward `max_unconfirmed_changes`.
    pub fn unchanging(mut self) -> Self {
        self.review = self.review.unchanging();
        self
    }

    pub(super) fn ask_at_terminal(&self, consequence: &str) -> Result<(), NotConfirmed> {
        self.review.ask_at_terminal(consequence)
    }

    /// For after a wait, such as for the lock: refuses unless `now` is what was confirmed.
    pub fn ensure_same(&self, now: &Self) -> Result<()> {
        ensure!(
            self.fingerprint() == now.fingerprint(),
            "what this command touches changed while it waited, so nothing ran; run it again"
        );
        Ok(())
    }

    /// Starts with the project's fingerprint, so that a changed file is caught on loading.
    pub fn fingerprint(&self) -> String {
        let details = self.review.get_details().iter().flat_map(|(label, value)| [label, value]);
        let rest = files::digest(self.reasons.iter().chain(details).chain(&self.pins));
        format!("{}.{rest}", self.project_fingerprint)
    }
}

impl From<Impact> for Review {
    fn from(impact: Impact) -> Self {
        let fingerprint = impact.fingerprint();
        impact.reasons.into_iter().fold(impact.review.fingerprint(fingerprint), Self::require_confirmation)
    }
}
