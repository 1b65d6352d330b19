//! Reading YAML as kubectl reads it. Errors give the line but never quote it, since it may belong
//! to a Secret.

use anyhow::{Context, Result, bail};
use serde_json::Value;
use serde_saphyr::{DuplicateKeyPolicy, Error, UserMessageFormatter};

use super::object::MAX_OBJECTS;

/// A noncharacter, which Unicode sets aside for a program's own use.
const NOT_A_NUMBER: &str = "\u{fdd0}";
/// Each costs another reading of the file.
const MAX_HUGE_NUMBERS: usize = 16;

/// The documents of a YAML or JSON file.
pub fn documents(bytes: &[u8]) -> Result<Vec<Value>> {
    read(bytes, DuplicateKeyPolicy::Error)
}

/// Published charts do repeat keys, and helm takes the last.
pub fn rendered_documents(bytes: &[u8]) -> Result<Vec<Value>> {
    read(bytes, DuplicateKeyPolicy::LastWins)
}

fn read(bytes: &[u8], duplicate_keys: DuplicateKeyPolicy) -> Result<Vec<Value>> {
    let text = str::from_utf8(bytes).context("it is not UTF-8 text; save it as UTF-8")?;
    // Files that were joined together each bring their byte-order mark.
    let mut text = text.replace("\n\u{feff}", "\n");
    for marked in 0..=MAX_HUGE_NUMBERS {
        let options = serde_saphyr::options! {
            duplicate_keys: duplicate_keys,
            legacy_octal_numbers: true,
            with_snippet: false,
            budget: serde_saphyr::budget! {
                max_documents: 2 * MAX_OBJECTS,
                max_depth: 100,
                max_nodes: 4_000_000,
                max_events: 8_000_000,
            },
        };
        let mut documents: Vec<Value> = match serde_saphyr::from_str_multiple_with_options(&text, options) {
            Ok(documents) => documents,
            // To kubectl a commit such as 5e12345 is text, being too large for a number, so kustomize
            // prints it without quotes. The parser has no option for that.
            Err(Error::NonFiniteFloat { value, .. }) if value.contains(['e', 'E']) => {
                text = text.replace(&value, &format!("{value}{NOT_A_NUMBER}"));
                continue;
            }
            Err(error) => bail!("{}", error.render_with_formatter(&UserMessageFormatter)),
        };
        documents.retain(|document| !document.is_null());
        return Ok(match marked {
            0 => documents,
            _ => serde_json::from_str(&serde_json::to_string(&documents)?.replace(NOT_A_NUMBER, ""))?,
        });
    }
    bail!("over {MAX_HUGE_NUMBERS} different values, such as 5e12345, look like huge numbers; split it")
}

/// A value as YAML, for people.
pub fn to_string(value: &Value) -> Result<String> {
    Ok(serde_saphyr::to_string(value)?)
}
