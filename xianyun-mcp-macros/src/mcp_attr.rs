//! Parses `#[mcp(...)]`, and rejects keys that are unknown, repeated, malformed or misplaced.

use std::time::Duration;

use syn::ext::IdentExt;
use syn::parse::{ParseStream, Parser};
use syn::punctuated::Punctuated;
use syn::{Attribute, Expr, ExprLit, Ident, Lit, LitStr, Meta, Token, Type, parenthesized, token};

use crate::errors::Errors;
use crate::keys::{self, Place};

const MAX_TOOL_NAME: usize = 64;

/// What `rename_all` takes, and the library's name for each.
const CASES: &[(&str, &str)] = &[
    ("snake_case", "Snake"),
    ("kebab-case", "Kebab"),
    ("camelCase", "Camel"),
    ("PascalCase", "Pascal"),
    ("SCREAMING_SNAKE_CASE", "ScreamingSnake"),
];

/// The well-formed keys on one item, in the order written.
#[derive(Default)]
pub(crate) struct McpAttrs {
    pub(crate) keys: Vec<Ident>,
    pub(crate) name: Option<LitStr>,
    pub(crate) description: Option<Expr>,
    pub(crate) unlogged_after: Option<LitStr>,
    pub(crate) consequence: Option<Expr>,
    pub(crate) timeout: Option<Duration>,
    pub(crate) output: Option<Type>,
    pub(crate) produces: Option<LitStr>,
    /// `fixed = value`, on an argument.
    pub(crate) fixed: Option<Expr>,
    /// `fixed(id = value)`, on a command.
    pub(crate) fixed_arguments: Vec<(LitStr, Expr)>,
    pub(crate) without: Vec<LitStr>,
    pub(crate) only: Option<Vec<LitStr>>,
    /// Each `also`, with what it holds.
    pub(crate) also: Vec<(Ident, McpAttrs)>,
    pub(crate) command: Option<LitStr>,
    pub(crate) rename_all: Option<Ident>,
    /// The trait's name in `handlers = Name`.
    pub(crate) handlers: Option<Ident>,
    /// A mistake was reported here, so a missing class would be follow-on noise.
    pub(crate) faulty: bool,
}

impl McpAttrs {
    pub(crate) fn read(all: &[Attribute], place: Place, errors: &mut Errors) -> Self {
        let mut read = Self::default();
        let errors_before = errors.count();
        for attribute in all.iter().filter(|attribute| attribute.path().is_ident("mcp")) {
            if !matches!(attribute.meta, Meta::List(_)) {
                let example = place.keys()[0];
                errors.at(attribute, format!("expected keys in parentheses, as in `#[mcp({example})]`"));
            } else if let Err(error) =
                attribute.parse_args_with(|input: ParseStream| read.entries(input, place, errors))
            {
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

    /// The keys that describe a command, which only a class makes complete.
    pub(crate) fn command_keys(&self) -> impl Iterator<Item = &Ident> {
        self.keys.iter().filter(|written| !keys::TYPE_KEYS.iter().any(|key| *written == key))
    }

    fn entries(&mut self, input: ParseStream, place: Place, errors: &mut Errors) -> syn::Result<()> {
        while !input.is_empty() {
            if let Err(error) = self.entry(input, place, errors) {
                errors.push(error);
            }
            skip_past_comma(input)?;
        }
        Ok(())
    }

    fn entry(&mut self, input: ParseStream, place: Place, errors: &mut Errors) -> syn::Result<()> {
        let key = Ident::parse_any(input).map_err(|error| {
            syn::Error::new(error.span(), format!("expected one of {}", keys::list(&place.keys())))
        })?;
        let spelling = key.to_string();
        let fail = |message: String| Err(syn::Error::new(key.span(), message));
        if !place.keys().contains(&spelling.as_str()) {
            return fail(place.refuse(&spelling));
        }
        if self.has(&spelling) && key != "also" {
            return fail(format!("`{key}` is given twice"));
        }
        match spelling.as_str() {
            "name" => self.name = Some(name("a tool name", value(input, &key, "\"deploy\"")?)?),
            "command" => self.command = Some(subcommand_name(value(input, &key, "\"agent\"")?)?),
            "rename_all" => self.rename_all = Some(case(&value(input, &key, "\"snake_case\"")?)?),
            "handlers" if input.peek(Token![=]) && matches!(place, Place::Struct | Place::Enum) => {
                self.handlers = Some(value(input, &key, "Commands")?);
            }
            "description" => {
                let text = value(input, &key, "\"Lists the orders.\"")?;
                self.description = Some(sentence(text, &key, "say what an agent should know")?);
            }
            "consequence" => {
                let text = value(input, &key, "\"Deletes every order.\"")?;
                self.consequence = Some(sentence(text, &key, "say what the person would lose")?);
            }
            "unlogged_after" => self.unlogged_after = Some(value(input, &key, "\"?\"")?),
            "timeout" => self.timeout = Some(duration(&value(input, &key, "\"90s\"")?)?),
            "output" => self.output = Some(value(input, &key, "Report")?),
            "produces" => self.produces = Some(media_type(value(input, &key, "\"image/png\"")?)?),
            "fixed" if place == Place::Argument => self.fixed = Some(value(input, &key, "true")?),
            "fixed" => self.fixed_arguments = items(input, &key, "dry_run = true", assignment)?,
            "without" => self.without = items(input, &key, "force, config", argument_id)?,
            "only" => self.only = Some(items(input, &key, "files, quiet", argument_id)?),
            "also" if input.peek(token::Paren) => {
                let inside;
                parenthesized!(inside in input);
                let (mut further, errors_before) = (Self::default(), errors.count());
                further.entries(&inside, Place::Also, errors)?;
                further.faulty = errors.count() > errors_before;
                self.also.push((key.clone(), further));
            }
            "also" => {
                return fail("`also` takes a tool's marks, as in `also(expose, name = \"preview\")`".into());
            }
            _ if input.peek(Token![=]) || input.peek(token::Paren) => {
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

/// The list in `key(a, b)`.
fn items<T>(
    input: ParseStream,
    key: &Ident,
    example: &str,
    item: fn(ParseStream) -> syn::Result<T>,
) -> syn::Result<Vec<T>> {
    let usage = |span| {
        syn::Error::new(span, format!("on a command, `{key}` names arguments, as in `{key}({example})`"))
    };
    if !input.peek(token::Paren) {
        return Err(usage(key.span()));
    }
    let inside;
    parenthesized!(inside in input);
    // Taken whole first, so that what follows a mistake is not reported as a second one.
    let tokens = inside.parse::<proc_macro2::TokenStream>()?;
    let list = |input: ParseStream| Punctuated::<T, Token![,]>::parse_terminated_with(input, item);
    Ok(list.parse2(tokens).map_err(|error| usage(error.span()))?.into_iter().collect())
}

/// A field's name, or in quotes an id that is no identifier.
fn argument_id(input: ParseStream) -> syn::Result<LitStr> {
    if input.peek(LitStr) {
        return input.parse();
    }
    let ident = Ident::parse_any(input)?;
    Ok(LitStr::new(&ident.unraw().to_string(), ident.span()))
}

fn assignment(input: ParseStream) -> syn::Result<(LitStr, Expr)> {
    let id = argument_id(input)?;
    input.parse::<Token![=]>().map_err(|error| syn::Error::new(id.span(), error))?;
    Ok((id, input.parse()?))
}

fn name(noun: &str, literal: LitStr) -> syn::Result<LitStr> {
    let name = literal.value();
    let stray = name.chars().find(|c| !c.is_ascii_alphanumeric() && !matches!(c, '_' | '-'));
    let message = match stray {
        Some(stray) => format!("{noun} cannot hold {stray:?}; use letters, digits, `_` and `-`"),
        None if (1..=MAX_TOOL_NAME).contains(&name.len()) => return Ok(literal),
        None => format!("{noun} has 1 to {MAX_TOOL_NAME} characters, and this has {}", name.len()),
    };
    Err(syn::Error::new(literal.span(), message))
}

fn subcommand_name(literal: LitStr) -> syn::Result<LitStr> {
    if literal.value().starts_with('-') || literal.value() == "help" {
        return Err(syn::Error::new(literal.span(), "clap would not read this as the server's subcommand"));
    }
    name("the subcommand's name", literal)
}

fn case(literal: &LitStr) -> syn::Result<Ident> {
    let found = CASES.iter().find(|(written, _)| *written == literal.value());
    found.map(|(_, variant)| Ident::new(variant, literal.span())).ok_or_else(|| {
        let known: Vec<_> = CASES.iter().map(|(written, _)| *written).collect();
        syn::Error::new(literal.span(), format!("expected one of {}", keys::list(&known)))
    })
}

fn media_type(literal: LitStr) -> syn::Result<LitStr> {
    let is_subtype =
        |name: &str| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c));
    match literal.value().split_once('/') {
        Some(("image" | "audio", subtype)) if is_subtype(subtype) => Ok(literal),
        _ => Err(syn::Error::new(
            literal.span(),
            "expected the type of a picture or a sound, such as \"image/png\" or \"audio/wav\"",
        )),
    }
}

/// A literal, or a constant that the CLI also uses itself.
fn sentence(text: Expr, key: &Ident, advice: &str) -> syn::Result<Expr> {
    if matches!(&text, Expr::Lit(ExprLit { lit: Lit::Str(literal), .. }) if literal.value().trim().is_empty())
    {
        let message = format!("the {key} is empty; {advice}, or leave it out to use the doc comment");
        return Err(syn::Error::new_spanned(text, message));
    }
    Ok(text)
}

fn duration(literal: &LitStr) -> syn::Result<Duration> {
    humantime::parse_duration(&literal.value()).ok().filter(|duration| !duration.is_zero()).ok_or_else(|| {
        syn::Error::new(literal.span(), "expected a duration above zero, such as \"90s\" or \"20m\"")
    })
}
