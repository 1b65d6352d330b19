//! Finds text on which xyOps's regular expressions would stall it.
//!
//! xyOps has one thread. Several of its patterns, in the search index and where it removes HTML, start
//! over at each character after they fail. These functions estimate the steps that this takes.

use regex_syntax::ParserBuilder;
use regex_syntax::hir::{Hir, HirKind};

/// One word of this length keeps xyOps busy for about a tenth of a second.
const LONGEST_WORD: usize = 8000;
const MAX_STEPS: usize = LONGEST_WORD * LONGEST_WORD;

/// Why `text` would stall xyOps as a ticket, a comment, a query or a part of an event.
pub fn stalls(text: &str) -> Option<String> {
    // The index removes tags first, which joins what is on either side.
    let untagged: String =
        text.split('<').map(|part| part.split_once('>').map_or(part, |(_, after)| after)).collect();
    if word_steps(text).max(word_steps(&untagged)) > MAX_STEPS {
        return Some(format!(
            "has words so long that xyOps would stall: the limit is one of {LONGEST_WORD} characters, or \
             fewer if there are several. Break them into lines"
        ));
    }
    let lowercase = text.to_ascii_lowercase();
    let blocks = ["script", "style", "template", "iframe", "object", "embed"];
    let steps = blocks.iter().map(|name| unclosed(&lowercase, &format!("<{name}"), &format!("</{name}>")));
    let steps = steps
        .chain([("<", ">"), ("<!--", "-->"), ("<?", "?>")].map(|(open, close)| unclosed(text, open, close)));
    if steps.fold(tag_steps(text), usize::saturating_add) > MAX_STEPS {
        return Some("has so much unclosed HTML that xyOps would stall: write `<` as `&lt;`".into());
    }
    unclosed_macros(text)
}

/// Why `text` would stall xyOps where it looks for `{{macros}}`.
pub fn unclosed_macros(text: &str) -> Option<String> {
    let steps = text.lines().map(|line| unclosed(line, "{{", "}}")).fold(0, usize::saturating_add);
    (steps > MAX_STEPS).then(|| "has so many unclosed `{{` that xyOps would stall".into())
}

/// Whether a pattern is like `(a+)+`, which takes exponential time to fail.
///
/// This finds the usual mistake, and not every slow pattern.
pub fn repeats_a_repetition(pattern: &str) -> bool {
    fn is_endless(hir: &Hir) -> bool {
        match hir.kind() {
            HirKind::Repetition(repetition) if repetition.max.is_none() => true,
            HirKind::Concat(parts) => {
                let mut needed = parts.iter().filter(|part| part.properties().minimum_len() != Some(0));
                match (needed.next(), needed.next()) {
                    (None, _) => parts.iter().any(is_endless),
                    (Some(only), other) => other.is_none() && is_endless(only),
                }
            }
            other => other.subs().iter().any(is_endless),
        }
    }
    fn search(hir: &Hir) -> bool {
        matches!(hir.kind(), HirKind::Repetition(outer) if outer.max.is_none() && is_endless(&outer.sub))
            || hir.kind().subs().iter().any(search)
    }
    // What only JavaScript can parse, such as a look-ahead, is left to xyOps.
    ParserBuilder::new().unicode(false).utf8(false).build().parse(pattern).is_ok_and(|hir| search(&hir))
}

/// The start of `text`, for a message.
pub fn abridge(text: &str) -> String {
    text.char_indices().nth(60).map_or_else(|| text.to_owned(), |(end, _)| format!("{}…", &text[..end]))
}

fn word_steps(text: &str) -> usize {
    // The index spells other scripts in ASCII, with a space after each Chinese character. It also
    // decodes entities and drops apostrophes.
    let length = |character: char| match character {
        '\u{3001}' | '\u{3002}' | '\u{4e00}'..='\u{9fff}' => 0,
        _ if character.is_whitespace() => 0,
        _ if !character.is_ascii() => 3,
        _ => usize::from(character.is_ascii_alphanumeric() || "_'&#;".contains(character)),
    };
    let words =
        text.split(|character| length(character) == 0).map(|word| word.chars().map(length).sum::<usize>());
    words.fold(0, |steps, length| steps.saturating_add(length.saturating_mul(length)))
}

/// Each `open` after the last `close` is followed to the end of the text.
fn unclosed(text: &str, open: &str, close: &str) -> usize {
    let tail = text.rsplit(close).next().unwrap_or_default();
    tail.match_indices(open).fold(0, |steps, (at, _)| steps.saturating_add(tail.len() - at))
}

/// After `<name` and no `>`, xyOps tries every way to divide the white space that follows.
fn tag_steps(text: &str) -> usize {
    let mut steps = 0_usize;
    for (at, _) in text.match_indices('<') {
        let tag = text[at + 1..].strip_prefix('/').unwrap_or(&text[at + 1..]);
        if !tag.starts_with(|it: char| it.is_ascii_alphabetic()) {
            continue;
        }
        let rest = tag.trim_start_matches(|it: char| it.is_ascii_alphanumeric() || ":-".contains(it));
        let gap = rest.chars().take_while(|it| it.is_whitespace()).count();
        let (mut each, mut spaces, mut quote, mut is_closed) = (0_usize, 0, None, false);
        for character in rest.chars().take_while(|_| gap > 0) {
            match (quote, character) {
                (None, '<' | '>') => {
                    is_closed = character == '>';
                    break;
                }
                (None, '"' | '\'') => quote = Some(character),
                _ if quote == Some(character) => quote = None,
                _ => {}
            }
            spaces = if character.is_whitespace() { spaces + 1 } else { 0 };
            each = each.saturating_add(1 + spaces);
        }
        steps = steps.saturating_add(each.saturating_mul(if is_closed { 1 } else { gap }));
        if steps > MAX_STEPS {
            break;
        }
    }
    steps
}
