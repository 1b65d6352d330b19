//! The parser follows YAML 1.2. This rewrites the few forms that kubectl's older parser reads
//! otherwise, without moving any line.

use std::borrow::Cow;

use serde_saphyr::granit_parser::{ErrorKind, Parser, ScanError, Span, StrInput, options};

/// Stand-ins for a `-` or `:` that is text to kubectl. Unicode sets them aside for a program's own use.
const HIDDEN: [(char, char); 2] = [('-', '\u{fdd0}'), (':', '\u{fdd1}')];

/// Each repair costs another reading of the document.
const MAX_REPAIRED_BYTES: usize = 16 << 20;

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

    /// Rewrites `"a"#comment` and the escape `\'`. Gives whether there was any.
    pub fn repair(&mut self) -> bool {
        let mut has_changed = false;
        for _ in 0..=MAX_REPAIRED_BYTES / self.text.len().max(1) {
            let Some(error) = self.parser().find_map(Result::err) else { break };
            if self.repair_at(&error).is_none() {
                break;
            }
            has_changed = true;
        }
        has_changed
    }

    fn repair_at(&mut self, error: &ScanError) -> Option<()> {
        let at = self.text.char_indices().nth(error.marker().index())?.0;
        match error.kind() {
            ErrorKind::CommentNotSeparated => {
                let hash = at + self.text[at..].find('#')?;
                self.text.to_mut().insert(hash, ' ');
            }
            ErrorKind::UnknownQuotedScalarEscape => {
                let mut chars = self.text[at..].char_indices().skip(1);
                let backslash = loop {
                    match chars.next()? {
                        (_, '"') => return None,
                        (index, '\\') if chars.next()?.1 == '\'' => break at + index,
                        _ => {}
                    }
                };
                self.text.to_mut().remove(backslash);
            }
            _ => return None,
        }
        Some(())
    }
}
