//! Finds text that xyOps 1.0.88 would not store as it was written.

use std::sync::LazyLock;

use regex::Regex;

use crate::text::abridge;

/// Why xyOps would change a ticket's subject or an event's notes: it cuts from each `<` to the next `>`.
pub fn cut_from_plain_text(text: &str) -> Option<String> {
    let start = text.find('<')?;
    let length = text[start..].find('>')?;
    Some(explain_cut(&text[start..=start + length]))
}

/// Why xyOps would change a ticket's body or a comment: it cuts what a browser takes for HTML, also from code.
pub fn cut_from_markdown(text: &str) -> Option<String> {
    static HTML: LazyLock<Regex> = LazyLock::new(|| {
        let blocks = ["script", "style", "template", "iframe", "object", "embed"]
            .map(|name| format!(r"(?is)<\s*{name}(?-u:\b)[^>]*>.*?<\s*/\s*{name}\s*>"));
        let others = [
            r"<![^>]*>",
            r"<\?[^>]*\?>",
            r#"</?[A-Za-z][A-Za-z0-9:-]*(\s+("[^"]*"|'[^']*'|[^'"<>])*)?\s*/?>"#,
        ];
        let patterns = blocks.iter().map(String::as_str).chain(others).map(|pattern| format!("({pattern})"));
        // In JavaScript a byte-order mark is white space.
        let pattern = Vec::from_iter(patterns).join("|").replace(r"\s", r"[\s\x{FEFF}]");
        Regex::new(&pattern).expect("the pattern is valid")
    });
    HTML.find(text).map(|found| explain_cut(found.as_str()))
}

fn explain_cut(part: &str) -> String {
    format!("holds `{}`, which xyOps would cut out as HTML: write `<` as `&lt;`, or reword it", abridge(part))
}

/// Why xyOps would change a field of a ticket in an update: it reads `+word` and `-word` as edits to a list.
pub fn read_as_an_edit(text: &str) -> Option<String> {
    let rest = text.strip_prefix(['+', '-'])?;
    rest.starts_with(|it: char| it.is_ascii_alphanumeric() || it == '_').then(|| {
        format!(
            "starts with `{}`, which xyOps would take for an edit of the old text: put a space or a word first",
            &text[..2]
        )
    })
}
