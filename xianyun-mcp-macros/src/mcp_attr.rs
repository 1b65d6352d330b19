//! Parses `#[mcp(...)]`, and rejects keys that are unknown, repeated, malformed or misplaced.

use std::time::Duration;

use syn::ext::IdentExt;
use syn::parse::ParseStream;
use syn::{Attribute, Expr, ExprLit, Ident, Lit, LitStr, Meta, Token, Type};

use crate::errors::Errors;

pub(crate) const CLASSES: &[&str] = &["expose", "gated", "exclude"];
const COMMAND_KEYS: &[&str] = &[
    "expose",
    "gated",
    "exclude",
    "read_only",
    "idempotent",
    "review",
    "in_process",
    "name",
    "consequence",
    "timeout",
    "output",
];
const ARGUMENT_KEYS: &[&str] = &["exclude", "fixed", "secret"];
const MAX_TOOL_NAME: usize = 64;

/// What an attribute stands on.
#[derive(Clone, Copy)]
pub(crate) enum Place {
    Command,
    Argument,
}

impl Place {
    fn keys(self) -> &'static [&'static str] {
        match self {
            Self::Command => COMMAND_KEYS,
            Self::Argument => ARGUMENT_KEYS,
        }
    }
}

/// The well-formed keys on one item, in the order written.
#[derive(Default)]
pub(crate) struct McpAttrs {
    pub(crate) keys: Vec<Ident>,
    pub(crate) name: Option<LitStr>,
    pub(crate) consequence: Option<Expr>,
    pub(crate) timeout: Option<Duration>,
    pub(crate) output: Option<Type>,
    pub(crate) fixed: Option<Expr>,
    /// A mistake was reported here, so a missing class would be follow-on noise.
    pub(crate) faulty: bool,
}

pub(crate) fn attributes(all: &[Attribute]) -> impl Iterator<Item = &Attribute> {
    all.iter().filter(|attribute| attribute.path().is_ident("mcp"))
}

impl McpAttrs {
    pub(crate) fn read(all: &[Attribute], place: Place, errors: &mut Errors) -> Self {
        let mut read = Self::default();
        let errors_before = errors.count();
        for attribute in attributes(all) {
            if !matches!(attribute.meta, Meta::List(_)) {
                let example = place.keys()[0];
                errors.at(attribute, format!("expected keys in parentheses, as in `#[mcp({example})]`"));
                continue;
            }
            let entries = |input: ParseStream| {
                while !input.is_empty() {
                    if let Err(error) = read.entry(input, place) {
                        errors.push(error);
                    }
                    skip_past_comma(input)?;
                }
                Ok(())
            };
            if let Err(error) = attribute.parse_args_with(entries) {
                errors.push(error);
            }
        }
        read.faulty = errors.count() > errors_before;
        read
    }

    pub(crate) fn get(&self, key: &str) -> Option<&Ident> {
        self.keys.iter().find(|written| *written == key)
    }

    pub(crate) fn has(&self, key: &str) -> bool {
        self.get(key).is_some()
    }

    pub(crate) fn among<'a>(&'a self, keys: &'a [&str]) -> impl Iterator<Item = &'a Ident> {
        self.keys.iter().filter(|written| keys.iter().any(|key| *written == key))
    }

    fn entry(&mut self, input: ParseStream, place: Place) -> syn::Result<()> {
        let key = Ident::parse_any(input).map_err(|error| {
            syn::Error::new(error.span(), format!("expected one of {}", list(place.keys())))
        })?;
        let spelling = key.to_string();
        let fail = |message: String| Err(syn::Error::new(key.span(), message));
        if !place.keys().contains(&spelling.as_str()) {
            return fail(foreign_key(&spelling, place));
        }
        if self.has(&spelling) {
            return fail(format!("`{key}` is given twice"));
        }
        match spelling.as_str() {
            "name" => self.name = Some(tool_name(value(input, &key, "\"deploy\"")?)?),
            "consequence" => {
                self.consequence = Some(sentence(value(input, &key, "\"Deletes every order.\"")?)?)
            }
            "timeout" => self.timeout = Some(duration(&value(input, &key, "\"90s\"")?)?),
            "output" => self.output = Some(value(input, &key, "Report")?),
            "fixed" => self.fixed = Some(value(input, &key, "true")?),
            _ if input.peek(Token![=]) || input.peek(syn::token::Paren) => {
                return fail(format!("`{key}` takes no value; write it alone, or leave it out"));
            }
            _ => {}
        }
        self.keys.push(key);
        if input.is_empty() || input.peek(Token![,]) {
            Ok(())
        } else {
            Err(input.error("expected `,` between keys"))
        }
    }
}

fn skip_past_comma(input: ParseStream) -> syn::Result<()> {
    while !input.is_empty() && input.parse::<Option<Token![,]>>()?.is_none() {
        input.parse::<proc_macro2::TokenTree>()?;
    }
    Ok(())
}

fn value<T: syn::parse::Parse>(input: ParseStream, key: &Ident, example: &str) -> syn::Result<T> {
    let usage = |span| syn::Error::new(span, format!("`{key}` needs a value, as in `{key} = {example}`"));
    input.parse::<Token![=]>().map_err(|_| usage(key.span()))?;
    input.parse().map_err(|error| usage(error.span()))
}

fn tool_name(literal: LitStr) -> syn::Result<LitStr> {
    let name = literal.value();
    let stray = name.chars().find(|c| !c.is_ascii_alphanumeric() && !matches!(c, '_' | '-'));
    let message = match stray {
        Some(stray) => format!("a tool name cannot hold {stray:?}; use letters, digits, `_` and `-`"),
        None if (1..=MAX_TOOL_NAME).contains(&name.len()) => return Ok(literal),
        None => format!("a tool name has 1 to {MAX_TOOL_NAME} characters, and this has {}", name.len()),
    };
    Err(syn::Error::new(literal.span(), message))
}

/// A literal, or a constant that the CLI also uses for its own prompt.
fn sentence(text: Expr) -> syn::Result<Expr> {
    if matches!(&text, Expr::Lit(ExprLit { lit: Lit::Str(literal), .. }) if literal.value().trim().is_empty())
    {
        let message = "the consequence is empty; say what the person would lose, or leave it out to use the doc comment";
        return Err(syn::Error::new_spanned(text, message));
    }
    Ok(text)
}

fn duration(literal: &LitStr) -> syn::Result<Duration> {
    humantime::parse_duration(&literal.value()).ok().filter(|duration| !duration.is_zero()).ok_or_else(|| {
        syn::Error::new(literal.span(), "expected a duration above zero, such as \"90s\" or \"20m\"")
    })
}

fn foreign_key(key: &str, place: Place) -> String {
    match place {
        Place::Command if ARGUMENT_KEYS.contains(&key) => {
            return format!("`{key}` marks an argument; move it to one of this command's fields");
        }
        Place::Argument if COMMAND_KEYS.contains(&key) => {
            return format!(
                "`{key}` marks a command; move it to the variant (an argument takes {})",
                list(ARGUMENT_KEYS)
            );
        }
        _ => {}
    }
    let lowercase = key.to_lowercase();
    let nearest =
        place.keys().iter().map(|known| (strsim::damerau_levenshtein(&lowercase, known), known)).min();
    match nearest {
        Some((distance, known)) if distance <= known.len().div_ceil(3) => {
            format!("unknown key `{key}`; did you mean `{known}`?")
        }
        _ => format!("unknown key `{key}`; expected one of {}", list(place.keys())),
    }
}

fn list(keys: &[&str]) -> String {
    format!("`{}`", keys.join("`, `"))
}
