//! The parser follows YAML 1.2. This keeps as text the two signs in a list that are text to
//! kubectl's older parser, without moving any line.

use std::borrow::Cow;

use serde_saphyr::granit_parser::{Parser, Span, StrInput, options};

/// Stand-ins for a `-` or `:` that is text to kubectl. Unicode sets them aside for a program's own use.
const HIDDEN: [(char, char); 2] = [('-', '\u{fdd0}'), (':', '\u{fdd1}')];

pub struct Text<'a> {
    text: Cow<'a, str>,
    has_stand_ins: bool,
}

impl<'a> Text<'a> {
    /// Hides the signs in `[tar, xf, -]` and `[--listen, localhost:]`.
    pub fn new(written: &'a str) -> Self {
        let mut this = Self { text: written.into(), has_stand_ins: false };
        if written.contains(HIDDEN.map(|pair| pair.1)) {
            return this;
        }
        let (mut text, mut copied) = (String::new(), 0);
        for (end, _) in written.match_indices([',', ']', '}']) {
            let hidden = match written.as_bytes()[..end] {
                [.., b'[' | b'{' | b',' | b' ' | b'\t' | b'\n', b'-'] => HIDDEN[0].1,
                [.., before, b':'] if !b"\"' ]}".contains(&before) => HIDDEN[1].1,
                _ => continue,
            };
            text += &written[copied..end - 1];
            text.push(hidden);
            copied = end;
        }
        if copied > 0 {
            this = Self { text: (text + &written[copied..]).into(), has_stand_ins: true };
        }
        this
    }

    pub fn parser(&self) -> Parser<'_, StrInput<'_>> {
        Parser::new_from_str_with_options(&self.text, options! { emit_comments: false })
    }

    /// The part of the text that a parser's event stands for.
    pub fn slice(&self, span: &Span) -> &str {
        span.slice(&self.text).unwrap_or_default()
    }

    /// A scalar as it was written.
    pub fn reveal(&self, scalar: Cow<'_, str>) -> String {
        let reveal =
            |text: String, (sign, hidden): (char, char)| match self.has_stand_ins && text.contains(hidden) {
                true => text.replace(hidden, sign.encode_utf8(&mut [0; 4])),
                false => text,
            };
        HIDDEN.into_iter().fold(scalar.into_owned(), reveal)
    }
}
