//! Finding the line of a program that holds an address which it used, or a text which it wrote.

use crate::application::settings::{has_word, is_comment};

/// Only the start of a longer text is looked for.
const WORDS_SOUGHT: usize = 24;
/// A shorter part of a text could stand anywhere.
const SHORTEST_PART: usize = 12;

#[derive(Clone, Debug, PartialEq)]
pub enum Literal {
    Host(String),
    Port {
        host: String,
        port: u16,
    },
    /// Some of it may have been filled in when the program ran.
    Text(String),
}

impl Literal {
    /// The line that holds it best. A text that two lines hold as well as each other has none.
    pub fn best<'a, T>(&self, lines: impl IntoIterator<Item = (T, &'a str)>) -> Option<T> {
        let (mut best, mut top, mut is_tied) = (None, 0, false);
        let parts = self.parts();
        for (place, line) in lines.into_iter().filter(|(_, line)| !is_comment(line)) {
            let score = match self {
                Self::Host(host) => host_score(line, host),
                Self::Port { host, port } if has_word(line, &port.to_string()) => 4 + host_score(line, host),
                Self::Port { host, .. } => host_score(line, host),
                Self::Text(_) => parts.iter().find(|part| line.contains(*part)).map_or(0, String::len),
            };
            if score > top {
                (best, top, is_tied) = (Some(place), score, false);
            } else if score == top {
                is_tied = true;
            }
        }
        best.filter(|_| !(is_tied && matches!(self, Self::Text(_))))
    }

    /// A text, and each run of its words that is long enough to tell, the longest first.
    fn parts(&self) -> Vec<String> {
        let Self::Text(text) = self else { return Vec::new() };
        let words: Vec<&str> = text.split_whitespace().take(WORDS_SOUGHT).collect();
        let runs = (2..words.len()).flat_map(|length| words.windows(length)).map(|run| run.join(" "));
        let whole = Some(words.join(" ")).filter(|whole| whole.len() > 3);
        let mut parts: Vec<String> = runs.filter(|run| run.len() >= SHORTEST_PART).chain(whole).collect();
        parts.sort_by_key(|part| std::cmp::Reverse(part.len()));
        parts
    }
}

fn host_score(line: &str, host: &str) -> usize {
    if !line.contains(host) || !has_word(line, host) {
        return 0;
    }
    let has_port =
        line.split(&format!("{host}:")).skip(1).any(|rest| rest.starts_with(|c: char| c.is_ascii_digit()));
    if has_port || ["//", "@"].iter().any(|before| line.contains(&format!("{before}{host}"))) {
        3
    } else if ['"', '\''].iter().any(|quote| line.contains(&format!("{quote}{host}{quote}"))) {
        2
    } else {
        // A plain word may as well be a variable's name.
        usize::from(host.contains(['-', '.']))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line_of(literal: Literal, source: &str) -> Option<usize> {
        literal.best((1..).zip(source.lines()))
    }

    #[test]
    fn an_address_is_told_from_a_variable_or_a_comment_of_the_same_name() {
        let source =
            "// was http://stock:81\nconst stock = 1;\nlog('stock');\nget('http://stock:81/');\nlisten(81)";
        assert_eq!(line_of(Literal::Host("stock".into()), source), Some(4));
        assert_eq!(line_of(Literal::Port { host: "stock".into(), port: 81 }, source), Some(4));
        assert_eq!(line_of(Literal::Host("till".into()), source), None);
    }

    #[test]
    fn a_text_is_found_by_the_part_that_was_not_filled_in() {
        let source = "print('no such order')\nlog(f'no price for the item {item}')";
        assert_eq!(line_of(Literal::Text("12:00 ERROR no price for the item mug".into()), source), Some(2));
    }

    #[test]
    fn a_text_that_stands_twice_points_nowhere() {
        assert_eq!(line_of(Literal::Text("Wellcome".into()), "a = 'Wellcome'\nb = 'Wellcome'"), None);
    }
}
