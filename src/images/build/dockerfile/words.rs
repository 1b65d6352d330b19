//! Quotes, escapes and variables, as Docker reads them in an instruction's arguments.

use std::collections::BTreeMap;
use std::iter::Peekable;
use std::str::Chars;

use anyhow::{Context, Result, bail, ensure};
use regex::{NoExpand, Regex};

/// So that variables made of variables cannot grow without end.
const MAX_ADDED_BYTES: usize = 128 * 1024;
const MAX_DEPTH: usize = 32;

pub type Variables = BTreeMap<String, String>;

/// Splits at the spaces that are neither quoted nor escaped. The words keep their quotes.
pub fn split(text: &str, escape: char) -> Vec<&str> {
    let (mut quote, mut is_escaped) = (None, false);
    let words = text.split(|c: char| {
        match quote {
            _ if std::mem::take(&mut is_escaped) => return false,
            _ if c == escape && quote != Some('\'') => is_escaped = true,
            None if c == '"' || c == '\'' => quote = Some(c),
            Some(open) if c == open => quote = None,
            _ => {}
        }
        quote.is_none() && c.is_whitespace()
    });
    words.filter(|word| !word.is_empty()).collect()
}

/// Takes off quotes and escapes, and leaves variables as they are.
pub fn unquote(word: &str, escape: char) -> String {
    let (mut plain, mut quote, mut rest) = (String::new(), None, word.chars());
    while let Some(c) = rest.next() {
        match quote {
            _ if c == escape => plain.extend(rest.next()),
            None if c == '"' || c == '\'' => quote = Some(c),
            Some(open) if c == open => quote = None,
            _ => plain.push(c),
        }
    }
    plain
}

/// The variables at one place in a Dockerfile.
#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub variables: &'a Variables,
    pub escape: char,
    /// Whether a base image that has not been read may set more of them.
    pub is_partial: bool,
}

impl Scope<'_> {
    pub fn expand(self, word: &str) -> Result<String> {
        self.read(word, true).with_context(|| format!("cannot expand {}", super::clip(word, 100)))
    }

    /// In a here-document, quotes are plain characters.
    pub fn expand_document(self, text: &str) -> Result<String> {
        Self { escape: '\\', ..self }.read(text, false).context("cannot expand the here-document")
    }

    fn read(self, text: &str, has_quotes: bool) -> Result<String> {
        Reader { scope: self, rest: text.chars().peekable(), has_quotes, depth: 0, added: 0 }
            .until(None, false)
    }
}

struct Reader<'a> {
    scope: Scope<'a>,
    rest: Peekable<Chars<'a>>,
    has_quotes: bool,
    depth: usize,
    added: usize,
}

impl Reader<'_> {
    fn until(&mut self, end: Option<char>, keeps_escapes: bool) -> Result<String> {
        let mut text = String::new();
        loop {
            match self.rest.next() {
                next if next == end => return Ok(text),
                None => bail!("a {} is missing", end.unwrap_or_default()),
                Some('$') => text += &self.variable()?,
                Some(quote @ ('\'' | '"')) if self.has_quotes => text += &self.quoted(quote)?,
                Some(c) if c == self.scope.escape => {
                    text.extend(keeps_escapes.then_some(c));
                    text.extend(self.rest.next());
                }
                Some(c) => text.push(c),
            }
        }
    }

    fn quoted(&mut self, quote: char) -> Result<String> {
        let (mut text, escape) = (String::new(), self.scope.escape);
        loop {
            match self.rest.next().with_context(|| format!("a closing {quote} is missing"))? {
                c if c == quote => return Ok(text),
                '$' if quote == '"' => text += &self.variable()?,
                c if c == escape && quote == '"' => {
                    text.push(self.rest.next_if(|next| ['"', '$', escape].contains(next)).unwrap_or(c));
                }
                c => text.push(c),
            }
        }
    }

    fn name(&mut self) -> String {
        let is_number = self.rest.peek().is_some_and(char::is_ascii_digit);
        if let Some(special) = self.rest.next_if(|c| "@*#?-$!".contains(*c)) {
            return special.into();
        }
        let belongs =
            |c: &char| if is_number { c.is_ascii_digit() } else { c.is_alphanumeric() || *c == '_' };
        std::iter::from_fn(|| self.rest.next_if(belongs)).collect()
    }

    /// What follows a `$`.
    fn variable(&mut self) -> Result<String> {
        self.depth += 1;
        ensure!(self.depth <= MAX_DEPTH, "its variables are nested over {MAX_DEPTH} deep");
        let has_braces = self.rest.next_if_eq(&'{').is_some();
        let name = self.name();
        let value = match self.scope.variables.get(&name) {
            _ if name.is_empty() && has_braces => bail!("a variable's name is missing"),
            _ if name.is_empty() => "$".to_owned(),
            value if has_braces => self.modified(&name, value.map(String::as_str))?,
            value => value.cloned().unwrap_or_default(),
        };
        self.depth -= 1;
        self.added += value.len();
        ensure!(self.added <= MAX_ADDED_BYTES, "its variables come to over {} KiB", MAX_ADDED_BYTES / 1024);
        Ok(value)
    }

    /// What follows `${NAME`.
    fn modified(&mut self, name: &str, value: Option<&str>) -> Result<String> {
        let has_colon = self.rest.next_if_eq(&':').is_some();
        let (set, text) = (value.filter(|value| !has_colon || !value.is_empty()), value.unwrap_or_default());
        let sign = self.rest.next().context("a } is missing")?;
        Ok(match sign {
            '-' | '+' | '?' => match (sign, set, self.until(Some('}'), false)?) {
                ('-', None, word) | ('+', Some(_), word) => word,
                ('?', None, word) if !self.scope.is_partial => {
                    bail!("{name}: {}", if word.is_empty() { "it needs a value" } else { &word })
                }
                _ => text.to_owned(),
            },
            '}' if !has_colon => text.to_owned(),
            '#' | '%' if !has_colon => {
                let is_longest = self.rest.next_if_eq(&sign).is_some();
                let pattern = regex_of(&self.until(Some('}'), true)?, is_longest);
                let kept = match (sign, is_longest) {
                    ('#', _) => format!("(?s)^{pattern}(.*)$"),
                    (_, true) => format!("(?s)^(.*?){pattern}$"),
                    (_, false) => format!("(?s)^(.*){pattern}$"),
                };
                Regex::new(&kept)?.replace(text, "$1").into_owned()
            }
            '/' if !has_colon => {
                let limit = if self.rest.next_if_eq(&'/').is_some() { 0 } else { 1 };
                let pattern = Regex::new(&regex_of(&self.until(Some('/'), true)?, true))?;
                let new = self.until(Some('}'), true)?;
                let most = if limit == 0 { pattern.find_iter(text).count() } else { 1 };
                ensure!(most * new.len() <= MAX_ADDED_BYTES, "its replacements are too long");
                pattern.replacen(text, limit, NoExpand(&new)).into_owned()
            }
            _ => bail!("Docker has no modifier {}{sign}", if has_colon { ":" } else { "" }),
        })
    }
}

fn regex_of(pattern: &str, is_greedy: bool) -> String {
    let (mut regex, mut rest) = (String::new(), pattern.chars());
    while let Some(c) = rest.next() {
        match c {
            '*' => regex += if is_greedy { ".*" } else { ".*?" },
            '?' => regex.push('.'),
            '\\' => regex += &regex::escape(&rest.next().unwrap_or(c).to_string()),
            c => regex += &regex::escape(&c.to_string()),
        }
    }
    regex
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with<T>(work: impl FnOnce(Scope) -> T) -> T {
        let variables =
            [("V", "1.22.3"), ("PATH", "a/b/c"), ("EMPTY", "")].map(|(a, b)| (a.into(), b.into()));
        work(Scope { variables: &variables.into(), escape: '\\', is_partial: false })
    }

    #[test]
    fn each_form_of_variable_gives_what_docker_gives() {
        for (word, value) in [
            ("$V-${V}x$NONE$", "1.22.3-1.22.3x$"),
            ("${EMPTY:-a} ${EMPTY-a} ${NONE-a}", "a  a"),
            ("${EMPTY:+a} ${EMPTY+a} ${NONE+a}", " a "),
            ("${NONE:-${EMPTY:-$V}} ${V:+${PATH}/}", "1.22.3 a/b/c/"),
            ("${V%.*} ${V%%.*} ${V#*.} ${V##*.} ${V%x}", "1.22 1 22.3 3 1.22.3"),
            (r"${V/./-} ${V//./} ${PATH//\//_} ${V/2?/x}", "1-22.3 1223 a_b_c 1.x.3"),
            (r#"'$V' "$V \$V \a" \$V a\ b"#, r"$V 1.22.3 $V \a $V a b"),
        ] {
            assert_eq!(with(|scope| scope.expand(word)).unwrap(), value, "{word}");
        }
    }

    #[test]
    fn a_broken_variable_is_refused_with_the_cause() {
        let deep = "${A:-".repeat(100_000);
        for (word, cause) in [
            ("${V", "} is missing"),
            ("${V:1}", "modifier :1"),
            ("${NONE:?set it}", "set it"),
            (&deep, "nested"),
        ] {
            let error = format!("{:#}", with(|scope| scope.expand(word)).unwrap_err());
            assert!(error.contains(cause), "{error}");
        }
    }

    #[test]
    fn a_here_document_keeps_its_quotes_and_loses_its_escapes() {
        assert_eq!(with(|scope| scope.expand_document(r#"it's "$V" \$V"#)).unwrap(), r#"it's "1.22.3" $V"#);
    }
}
