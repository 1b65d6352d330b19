//! What a reviewer says about a call.

/// The variable in which a child process gets its review's fingerprint.
///
/// Remove it from the environment of programs that the command starts in turn.
pub const FINGERPRINT_VARIABLE: &str = "MCP_REVIEW_FINGERPRINT";

/// In a command run as a tool, the [fingerprint](Review::fingerprint) that its review returned.
///
/// The command should refuse to go on if what it loads has another. This is `None` at a terminal.
pub fn reviewed_fingerprint() -> Option<String> {
    std::env::var(FINGERPRINT_VARIABLE).ok()
}

/// A reviewer's verdict on one call.
///
/// An approval holds only while the review comes out the same, so leave out what changes by itself,
/// such as the time.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[must_use]
pub struct Review {
    pub(crate) reasons: Vec<String>,
    pub(crate) details: Vec<(String, String)>,
    pub(crate) fingerprint: Option<String>,
}

impl Review {
    /// A review that asks for nothing. A gated command is still confirmed.
    pub fn new() -> Self {
        Self::default()
    }

    /// Demands a person's confirmation, and tells them why.
    ///
    /// `reason` is shown as it is. Text that an agent could have written belongs in a [`detail`](Self::detail).
    pub fn require_confirmation(mut self, reason: impl Into<String>) -> Self {
        self.reasons.push(reason.into());
        self
    }

    /// Adds a line to the question. `value` is escaped, so that it cannot pose as the server's words.
    pub fn detail(mut self, label: impl Into<String>, value: impl Into<String>) -> Self {
        self.details.push((label.into(), value.into()));
        self
    }

    /// Identifies what was looked at, such as the hash of a config file.
    ///
    /// The command gets it from [`reviewed_fingerprint`] or [`Context::fingerprint`](crate::Context::fingerprint).
    pub fn fingerprint(mut self, fingerprint: impl Into<String>) -> Self {
        self.fingerprint = Some(fingerprint.into());
        self
    }
}
