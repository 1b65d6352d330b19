//! Shows each mistake with the line that it is on.

use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::{Spanned, UserMessageFormatter};

use super::validate::Violation;

const MAX_VIOLATIONS_SHOWN: usize = 20;
const MAX_CHARS_SHOWN: usize = 300;

pub(super) fn explain_syntax(text: &str, error: &serde_saphyr::Error) -> String {
    let message = error.without_snippet().render_with_formatter(&UserMessageFormatter);
    let Some(location) = error.location() else { return shorten(&message) };
    let suffix = format!(" at line {}, column {}", location.line(), location.column());
    quote(text, location.line(), in_plain_words(&message.replace(&suffix, "")))
}

/// The parser speaks of its events and of Rust's types.
fn in_plain_words(message: &str) -> &str {
    match message {
        "expected sequence start" => "expected a list, like [a, b]",
        "expected mapping start" => "expected keys with values, like {key: value}",
        "expected string scalar" => "expected text; put it in quotes if it holds `: `, `[` or `{`",
        "invalid u16" => "expected a number from 0 to 65535",
        "invalid u32" => "expected a whole number",
        "unexpected end of file" => "the file ends too soon; it needs at least `version: 1` and a `name`",
        other => other,
    }
}

pub(super) fn explain_violations(text: &str, violations: &[Violation]) -> String {
    let outline: Outline = super::fields::from_yaml(text).unwrap_or_default();
    let mut located: Vec<_> =
        violations.iter().map(|violation| (outline.line(&violation.keys), violation)).collect();
    located.sort_by_key(|(line, _)| *line);
    let mut parts: Vec<String> = located
        .iter()
        .take(MAX_VIOLATIONS_SHOWN)
        .map(|(line, violation)| {
            quote(text, *line, &format!("{}: {}", violation.keys.join("."), violation.message))
        })
        .collect();
    if violations.len() > MAX_VIOLATIONS_SHOWN {
        parts.push(format!("and {} more", violations.len() - MAX_VIOLATIONS_SHOWN));
    }
    parts.join("\n")
}

fn quote(text: &str, line: u64, message: &str) -> String {
    let message = format!("line {line}: {}", shorten(message));
    match text.trim_start_matches('\u{feff}').lines().nth(line.saturating_sub(1) as usize) {
        Some(source) => format!("{message}\n  {line} | {}", shorten(source)),
        None => message,
    }
}

fn shorten(text: &str) -> String {
    match text.char_indices().nth(MAX_CHARS_SHOWN) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

/// The keys or list indexes of a YAML node, each with its line and what it holds.
#[derive(Default)]
struct Outline(Vec<(String, u64, Outline)>);

impl Outline {
    /// The line of the last of `keys` that the file spells out.
    fn line(&self, keys: &[String]) -> u64 {
        let (mut node, mut found) = (self, 1);
        for key in keys {
            let Some((_, line, child)) = node.0.iter().find(|(name, ..)| name == key) else { break };
            (node, found) = (child, *line);
        }
        found
    }
}

impl<'de> Deserialize<'de> for Outline {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(OutlineVisitor)
    }
}

struct OutlineVisitor;

macro_rules! visit_scalars {
    ($($method:ident($($kind:ty)?)),*) => {$(
        fn $method<E>(self $(, _: $kind)?) -> Result<Outline, E> {
            Ok(Outline::default())
        }
    )*};
}

impl<'de> Visitor<'de> for OutlineVisitor {
    type Value = Outline;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any YAML")
    }

    visit_scalars!(
        visit_unit(),
        visit_none(),
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64),
        visit_str(&str)
    );

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Outline, A::Error> {
        let mut children = Vec::new();
        while let Some(item) = items.next_element::<Spanned<Outline>>()? {
            children.push((children.len().to_string(), item.referenced.line(), item.value));
        }
        Ok(Outline(children))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Outline, A::Error> {
        let mut children = Vec::new();
        while let Some((key, value)) = entries.next_entry::<Spanned<String>, Outline>()? {
            children.push((key.value, key.referenced.line(), value));
        }
        Ok(Outline(children))
    }
}
