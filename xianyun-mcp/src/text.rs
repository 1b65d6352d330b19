//! Keeps other people's text from being read as anything else.

use std::borrow::Cow;
use std::fmt::Write;
use std::time::Duration;

/// `word` as one word of a shell command, on one line and without backticks.
pub(crate) fn shell_word(word: &str) -> Cow<'_, str> {
    let bare = |c: char| c.is_ascii_alphanumeric() || "-_=+.,:/@%".contains(c);
    if !word.is_empty() && word.chars().all(bare) {
        word.into()
    } else if word.chars().any(|c| c == '\'' || is_deceptive(c)) {
        format!("$'{}'", escape(word).replace('\'', "\\'")).into()
    } else {
        format!("'{word}'").into()
    }
}

/// `text` on one line, with whatever could hide, reorder or end a Markdown code span spelt out.
pub(crate) fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            '\\' => escaped.push_str("\\\\"),
            '\n' => escaped.push_str("\\n"),
            '\t' => escaped.push_str("\\t"),
            _ if is_deceptive(c) => {
                for byte in c.encode_utf8(&mut [0; 4]).bytes() {
                    let _ = write!(escaped, "\\x{byte:02x}");
                }
            }
            _ => escaped.push(c),
        }
    }
    escaped
}

/// As [`escape`], but a terminal has no code spans, so backticks stay.
pub(crate) fn escape_for_terminal(text: &str) -> String {
    text.split('`').map(escape).collect::<Vec<_>>().join("`")
}

fn is_deceptive(c: char) -> bool {
    // Hangul fillers and the empty Braille cell count as printable, and draw nothing.
    const BLANK: [char; 5] = ['\u{115f}', '\u{1160}', '\u{2800}', '\u{3164}', '\u{ffa0}'];
    // Beyond ASCII, `escape_debug` knows the invisible, combining and direction-changing characters.
    c == '`' || c.is_control() || BLANK.contains(&c) || (!c.is_ascii() && c.escape_debug().len() > 1)
}

/// At most `limit` characters of `text`: its start and its end.
pub(crate) fn abridge(text: &str, limit: usize) -> Cow<'_, str> {
    let mut starts = text.char_indices().map(|(start, _)| start);
    match (starts.nth(limit / 2), starts.nth_back(limit / 2)) {
        (Some(head), Some(tail)) => format!("{}…{}", &text[..head], &text[tail..]).into(),
        _ => text.into(),
    }
}

/// Says whether anything was left out.
pub(crate) fn abridge_in_place(text: &mut String, limit: usize) -> bool {
    let Cow::Owned(short) = abridge(text, limit) else { return false };
    *text = short;
    true
}

/// A hint that names the candidate nearest to a mistyped name, or nothing.
pub(crate) fn did_you_mean<'a>(typed: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    let typed = abridge(typed, 80).to_lowercase();
    candidates
        .into_iter()
        .map(|known| (strsim::damerau_levenshtein(&typed, &known.to_lowercase()), known))
        .filter(|(distance, known)| *distance <= known.len().div_ceil(3))
        .min()
        .map_or_else(String::new, |(_, known)| format!(" (did you mean `{known}`?)"))
}

/// `names` as "`a`, `b`".
pub(crate) fn list<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let quoted: Vec<_> = names.into_iter().map(|name| format!("`{name}`")).collect();
    quoted.join(", ")
}

/// An error with its causes, on one line.
pub(crate) fn chain(error: &dyn std::error::Error) -> String {
    let causes: Vec<_> =
        std::iter::successors(Some(error), |error| error.source()).map(ToString::to_string).collect();
    causes.join(": ")
}

pub(crate) fn whole_seconds(time: Duration) -> humantime::FormattedDuration {
    humantime::format_duration(Duration::from_secs(time.as_secs()))
}

pub(crate) fn hex(bytes: &[u8]) -> String {
    bytes.iter().fold(String::new(), |mut text, byte| {
        let _ = write!(text, "{byte:02x}");
        text
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const AWKWARD: &[&str] = &[
        "",
        "plain",
        "a b",
        "it's",
        "$(x)",
        "`x`",
        "a\nb",
        "\\n",
        "\u{202e}gpj",
        "a\u{3164}\u{2800}",
        "\x1b[2Ja",
        "闲云",
        "*",
        "~",
        "!1",
    ];

    #[cfg(unix)]
    #[test]
    fn a_shell_reads_a_word_back_unchanged() {
        for word in AWKWARD {
            let script = format!("printf %s {}", shell_word(word));
            let printed = std::process::Command::new("bash").args(["-c", &script]).output().unwrap();
            assert_eq!(String::from_utf8(printed.stdout).unwrap(), *word, "{script}");
        }
    }

    #[test]
    fn escaped_text_cannot_leave_its_line_or_code_span() {
        for word in AWKWARD {
            for shown in [escape(word), shell_word(word).into_owned()] {
                assert!(
                    !shown.contains(['\n', '`', '\x1b', '\u{202e}', '\u{3164}', '\u{2800}']),
                    "{shown:?}"
                );
            }
        }
    }

    #[test]
    fn abridging_keeps_both_ends() {
        assert_eq!(abridge("闲云野鹤", 10), "闲云野鹤");
        assert_eq!(abridge("闲云0123456789野鹤", 4), "闲云…9野鹤");
    }
}
