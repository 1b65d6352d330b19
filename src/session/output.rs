//! How reports look to a person.

use std::fmt::Display;

use serde::Serialize;
use xianyun_cli_def::workloads::Failure;

/// A command's result: JSON for programs, and this text for people.
pub trait Report: Serialize {
    fn render(&self) -> String;

    /// Whether the command exits with 1.
    fn has_failed(&self) -> bool {
        false
    }

    /// Whether a person would like to know how long the command took.
    fn is_timed(&self) -> bool {
        false
    }

    /// Adds colour to the rendered text, once nothing else in it can steer a terminal.
    fn colour(&self, text: &str) -> String {
        text.to_owned()
    }
}

/// Lines of aligned columns. The first row is the heading, if there is one.
pub fn table<R, C>(rows: impl IntoIterator<Item = R>) -> String
where
    R: IntoIterator<Item = C>,
    C: AsRef<str>,
{
    let rows: Vec<Vec<String>> =
        rows.into_iter().map(|row| row.into_iter().map(|cell| one_line(cell.as_ref())).collect()).collect();
    let mut widths = vec![0; rows.iter().map(Vec::len).max().unwrap_or(0)];
    for row in &rows {
        for (width, cell) in widths.iter_mut().zip(row) {
            *width = cell.chars().count().max(*width);
        }
    }
    let mut text = String::new();
    for row in &rows {
        let mut line = String::new();
        for (cell, width) in row.iter().zip(&widths) {
            line.push_str(cell);
            line.extend(std::iter::repeat_n(' ', width + 2 - cell.chars().count()));
        }
        text.push_str(line.trim_end());
        text.push('\n');
    }
    text
}

/// Text that can neither steer a terminal nor start another line.
pub fn one_line(text: &str) -> String {
    escape(text, char::is_control)
}

/// Lines that cannot steer a terminal.
pub fn printable(text: &str) -> String {
    escape(text, |c| c.is_control() && !matches!(c, '\n' | '\t'))
}

fn escape(text: &str, is_unsafe: impl Fn(char) -> bool) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if is_unsafe(c) {
            escaped.extend(c.escape_default());
        } else {
            escaped.push(c);
        }
    }
    escaped
}

/// A unit variant as JSON spells it, with spaces.
pub fn word(variant: &impl Serialize) -> String {
    serde_json::to_value(variant).unwrap_or_default().as_str().unwrap_or_default().replace('_', " ")
}

/// The first few items, and the number of the rest.
pub fn some_of(items: &[impl Display]) -> String {
    const SHOWN: usize = 5;
    let mut shown: Vec<String> = items.iter().take(SHOWN).map(ToString::to_string).collect();
    shown.extend((items.len() > SHOWN).then(|| format!("{} more", items.len() - SHOWN)));
    shown.join(", ")
}

/// A failure without its evidence.
pub fn headline(Failure { name, reason, message, object, .. }: &Failure) -> String {
    let object = object.as_ref().map(|object| format!(" in {object}")).unwrap_or_default();
    format!("{name}: {}{object}: {message}", word(reason))
}

/// At most about `bytes` of a text, saying how much was cut.
pub fn clip(text: &str, bytes: usize) -> String {
    let end = text.floor_char_boundary(bytes);
    match text.len() - end {
        0 => text.to_owned(),
        cut => format!("{}… ({cut} more bytes)", &text[..end]),
    }
}
