//! Removes known secrets from whatever leaves the server.

use std::borrow::Cow;
use std::collections::BTreeSet;

use serde_json::Value;

pub(crate) const REDACTED: &str = "[redacted]";

/// A line of a longer secret is hidden alone too, unless it is so short that it could be any text.
const MIN_FRAGMENT: usize = 8;

/// Each secret costs a pass over all output, so a call's arguments may hold only this many.
pub(crate) const MAX_FROM_ARGUMENTS: usize = 256;

#[derive(Clone, Default)]
pub(crate) struct Redactor {
    secrets: BTreeSet<String>,
    /// How many secret values and lines a call's arguments hold.
    from_arguments: usize,
}

impl Redactor {
    /// Hides `secret`, also as JSON and `{:?}` would print it.
    pub(crate) fn add(&mut self, secret: &str) {
        let unquoted = |quoted: String| quoted[1..quoted.len() - 1].to_owned();
        let spellings =
            [secret.to_owned(), unquoted(Value::from(secret).to_string()), unquoted(format!("{secret:?}"))];
        let lines = secret.lines().filter(|line| line.len() >= MIN_FRAGMENT).map(str::to_owned);
        self.secrets.extend(spellings.into_iter().chain(lines).filter(|form| !form.is_empty()));
    }

    /// Hides every string and number in `value`, and what a string holds if it is JSON itself.
    pub(crate) fn add_value(&mut self, value: &Value) {
        match value {
            Value::String(text) => {
                self.add_argument(text);
                if let Ok(nested @ (Value::Array(_) | Value::Object(_))) = serde_json::from_str(text) {
                    self.add_value(&nested);
                }
            }
            Value::Number(number) => self.add_argument(&number.to_string()),
            Value::Array(items) => items.iter().for_each(|item| self.add_value(item)),
            Value::Object(members) => members.values().for_each(|member| self.add_value(member)),
            Value::Null | Value::Bool(_) => {}
        }
    }

    fn add_argument(&mut self, secret: &str) {
        self.from_arguments += secret.lines().count();
        if !self.is_overfull() {
            self.add(secret);
        }
    }

    /// Whether a secret was left out, in which case the call must not run.
    pub(crate) fn is_overfull(&self) -> bool {
        self.from_arguments > MAX_FROM_ARGUMENTS
    }

    /// How much of a secret a cut through it can leave behind.
    pub(crate) fn longest(&self) -> usize {
        self.secrets.iter().map(String::len).max().unwrap_or_default()
    }

    pub(crate) fn text<'a>(&self, text: &'a str) -> Cow<'a, str> {
        // All are found in the original, so that overlapping secrets leave no remainder.
        let mut hidden = Vec::new();
        for secret in self.secrets.iter().filter(|secret| secret.len() <= text.len()) {
            for (start, _) in text.match_indices(secret.as_str()) {
                hidden.resize(text.len(), false);
                hidden[start..start + secret.len()].fill(true);
            }
        }
        if hidden.is_empty() {
            return text.into();
        }
        let (mut redacted, mut start) = (String::new(), 0);
        for run in hidden.chunk_by(|one, next| one == next) {
            redacted.push_str(if run[0] { REDACTED } else { &text[start..start + run.len()] });
            start += run.len();
        }
        redacted.into()
    }

    pub(crate) fn value(&self, value: &mut Value) {
        if self.secrets.is_empty() {
            return;
        }
        match value {
            Value::String(text) => {
                if let Cow::Owned(redacted) = self.text(text) {
                    *text = redacted;
                }
            }
            Value::Number(number) if self.secrets.contains(&number.to_string()) => *value = REDACTED.into(),
            Value::Array(items) => items.iter_mut().for_each(|item| self.value(item)),
            Value::Object(members) => {
                for (name, mut member) in std::mem::take(members) {
                    self.value(&mut member);
                    members.insert(self.text(&name).into_owned(), member);
                }
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overlapping_and_escaped_secrets_leave_nothing() {
        let mut redactor = Redactor::default();
        for secret in ["abcd", "cdef", "x\"y", ""] {
            redactor.add(secret);
        }
        assert_eq!(redactor.text("abcdef 1 x\\\"y 2"), "[redacted] 1 [redacted] 2");
    }
}
