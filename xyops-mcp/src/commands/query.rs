//! The search queries that xyOps does not survive. Its own parser judges the rest.

use super::refuse_stalls;
use crate::error::{Result, require};

/// The fields that xyOps indexes as numbers.
const TIME_FIELDS: [&str; 3] = ["date", "start", "end"];

pub fn check(query: &str) -> Result<()> {
    refuse_stalls("query", query)?;
    if query.starts_with('(') && query.ends_with(')') {
        let plain = query.replace(r"\\", "_").replace(r#"\""#, "_");
        let mut strings = plain.split('"').skip(1).step_by(2);
        return require(!strings.any(str::is_empty), "`query` must not compare with an empty string");
    }
    // A term without a field takes that of the term before it.
    let mut field = "";
    let query = query.split(':').map(str::trim).collect::<Vec<_>>().join(":");
    for term in query.split_whitespace() {
        let is_word = |name: &str| name.chars().all(|it| it.is_ascii_alphanumeric() || it == '_');
        let value;
        (field, value) = term.split_once(':').filter(|(name, _)| is_word(name)).unwrap_or((field, term));
        require(
            !(TIME_FIELDS.contains(&field) && value.trim_start_matches(['+', '-']).starts_with('"')),
            format!("`query` must not have quotes around a value of `{field}`: write {field}:>=2026-01-31"),
        )?;
    }
    Ok(())
}
