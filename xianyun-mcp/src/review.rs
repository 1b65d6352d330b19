//! What a reviewer says about a call, and how a person at a terminal is asked about it.

use std::io::{self, IsTerminal, Write};

use crate::text;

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
    pub(crate) unchanging: bool,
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
    /// The command gets it from [`reviewed_fingerprint`] or [`Context::fingerprint`](crate::Context::fingerprint),
    /// and must itself compare it with what it loads. For a child it is at most 64 KiB, without a NUL.
    pub fn fingerprint(mut self, fingerprint: impl Into<String>) -> Self {
        self.fingerprint = Some(fingerprint.into());
        self
    }

    /// Says that this call changes nothing, so it does not count toward `max_unconfirmed_changes`.
    ///
    /// The call is still audited, and still confirmed if its tool is gated or the review demands it.
    pub fn unchanging(mut self) -> Self {
        self.unchanging = true;
        self
    }

    /// The reasons given to [`require_confirmation`](Self::require_confirmation), in order.
    pub fn get_reasons(&self) -> &[String] {
        &self.reasons
    }

    /// Each [`detail`](Self::detail), as a label and an unescaped value, in order.
    pub fn get_details(&self) -> &[(String, String)] {
        &self.details
    }

    /// The [`fingerprint`](Self::fingerprint), if there is one.
    pub fn get_fingerprint(&self) -> Option<&str> {
        self.fingerprint.as_deref()
    }

    /// Whether the review demands a person's confirmation.
    pub fn is_confirmation_required(&self) -> bool {
        !self.reasons.is_empty()
    }

    /// Whether the call was said to be [`unchanging`](Self::unchanging).
    pub fn is_unchanging(&self) -> bool {
        self.unchanging
    }

    pub(crate) fn fits_a_variable(&self) -> bool {
        self.get_fingerprint()
            .is_none_or(|fingerprint| fingerprint.len() <= 64 << 10 && !fingerprint.contains('\0'))
    }

    /// Asks the person at the terminal, so that a CLI's own prompt says what an agent's user is told.
    ///
    /// It prints `consequence`, the reasons and the details to standard error, then `Go ahead? [y/N]`, and
    /// reads one line from standard input. It always asks, whether or not there are reasons.
    ///
    /// # Errors
    ///
    /// Unless the answer is `y` or `yes`. If standard input or standard error is not a terminal, nothing is
    /// printed or read.
    pub fn ask_at_terminal(&self, consequence: &str) -> Result<(), NotConfirmed> {
        if !(io::stdin().is_terminal() && io::stderr().is_terminal()) {
            return Err(NotConfirmed::NoTerminal);
        }
        let mut stderr = io::stderr().lock();
        for sentence in std::iter::once(consequence).chain(self.reasons.iter().map(String::as_str)) {
            writeln!(stderr, "{sentence}")?;
        }
        for (label, value) in &self.details {
            writeln!(stderr, "  {}: {}", text::escape_for_terminal(label), text::escape_for_terminal(value))?;
        }
        write!(stderr, "Go ahead? [y/N] ")?;
        drop(stderr);

        let mut answer = String::new();
        io::stdin().read_line(&mut answer)?;
        match answer.trim().to_lowercase().as_str() {
            "y" | "yes" => Ok(()),
            _ => Err(NotConfirmed::Declined),
        }
    }
}

/// Why [`Review::ask_at_terminal`] got no yes.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum NotConfirmed {
    /// Nobody could be asked. A CLI should name its own way to go ahead, such as `--yes`.
    #[error("there is no terminal to ask at")]
    NoTerminal,
    /// The person did not answer yes.
    #[error("aborted at the user's request")]
    Declined,
    /// The terminal could not be written or read.
    #[error("cannot ask at the terminal")]
    Io(#[from] io::Error),
}
