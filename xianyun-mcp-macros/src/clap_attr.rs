//! Reads the few clap attributes that give a type its shape.
//!
//! Everything else is asked of the built `Command` at run time, and mistakes are clap's to report.

use proc_macro2::TokenStream;
use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream};
use syn::punctuated::Punctuated;
use syn::{Attribute, Expr, ExprLit, Ident, Lit, LitStr, Token, parenthesized, token};

const NAMESPACES: &[&str] = &["arg", "command", "clap", "structopt"];

/// Keys that cannot make an argument optional. With any other key, only clap can tell.
const KEEP_REQUIRED: &[&str] = &[
    "alias",
    "help",
    "hide",
    "id",
    "index",
    "long",
    "long_help",
    "name",
    "short",
    "value_enum",
    "value_hint",
    "value_name",
    "value_parser",
    "visible_alias",
];

pub(crate) struct ClapAttrs(Vec<Entry>);

/// `key`, `key = value` or `key(value)`.
struct Entry {
    key: Ident,
    value: Option<Expr>,
}

impl Parse for Entry {
    fn parse(input: ParseStream) -> syn::Result<Self> {
        let key = Ident::parse_any(input)?;
        let value = if input.parse::<Option<Token![=]>>()?.is_some() {
            Some(input.parse()?)
        } else if input.peek(token::Paren) {
            let arguments;
            parenthesized!(arguments in input);
            syn::parse2(arguments.parse::<TokenStream>()?).ok()
        } else {
            None
        };
        Ok(Self { key, value })
    }
}

impl ClapAttrs {
    pub(crate) fn read(attributes: &[Attribute]) -> Self {
        let entries = attributes
            .iter()
            .filter(|attribute| NAMESPACES.iter().any(|name| attribute.path().is_ident(name)))
            .filter_map(|attribute| {
                attribute.parse_args_with(Punctuated::<Entry, Token![,]>::parse_terminated).ok()
            })
            .flatten();
        Self(entries.collect())
    }

    pub(crate) fn has(&self, key: &str) -> bool {
        self.0.iter().any(|entry| entry.key == key)
    }

    fn value(&self, key: &str) -> Option<&Expr> {
        self.0.iter().rfind(|entry| entry.key == key)?.value.as_ref()
    }

    /// The id of an argument, or the name of a command, where it is not derived.
    pub(crate) fn explicit_name(&self) -> Option<&Expr> {
        self.value("id").or_else(|| self.value("name"))
    }

    pub(crate) fn literal_name(&self) -> Option<&LitStr> {
        literal(self.explicit_name()?)
    }

    /// The ids that `requires` and `requires_all` give as literals. clap has no getter for them.
    pub(crate) fn requires(&self) -> Vec<&LitStr> {
        let entries = self.0.iter().filter(|entry| entry.key == "requires" || entry.key == "requires_all");
        let mut ids = Vec::new();
        for value in entries.filter_map(|entry| entry.value.as_ref()) {
            match if let Expr::Reference(borrowed) = value { &*borrowed.expr } else { value } {
                Expr::Array(list) => ids.extend(list.elems.iter().filter_map(literal)),
                one => ids.extend(literal(one)),
            }
        }
        ids
    }

    /// Whether the text on the command line may differ from the type's usual form.
    pub(crate) fn has_custom_parser(&self) -> bool {
        self.value("value_parser").is_some_and(|parser| !is_stock_parser(parser))
    }

    /// The range of `value_parser = 1..9` or `value_parser = ....range(1..9)`.
    pub(crate) fn range(&self) -> Option<&syn::ExprRange> {
        let checked = match self.value("value_parser")? {
            Expr::MethodCall(call) if call.method == "range" => call.args.first()?,
            other => other,
        };
        if let Expr::Range(range) = checked { Some(range) } else { None }
    }

    /// Whether the command may get arguments or subcommands that no field accounts for.
    pub(crate) fn adds_arguments(&self) -> bool {
        ["arg", "args", "mut_arg", "mut_args", "defer", "subcommands"].iter().any(|key| self.has(key))
    }

    pub(crate) fn may_be_optional(&self) -> bool {
        self.0.iter().any(|entry| !KEEP_REQUIRED.iter().any(|key| entry.key == key))
    }
}

fn literal(expression: &Expr) -> Option<&LitStr> {
    if let Expr::Lit(ExprLit { lit: Lit::Str(text), .. }) = expression { Some(text) } else { None }
}

/// Recognises `value_parser!(T)` and the ways to write a range check.
fn is_stock_parser(parser: &Expr) -> bool {
    let mentions = |path: &syn::Path, names: &[&str]| {
        path.segments.iter().any(|segment| names.iter().any(|name| segment.ident == name))
    };
    match parser {
        Expr::Range(_) => true,
        Expr::Paren(inner) => is_stock_parser(&inner.expr),
        Expr::Group(inner) => is_stock_parser(&inner.expr),
        Expr::Macro(call) => mentions(&call.mac.path, &["value_parser"]),
        Expr::MethodCall(call) => call.method == "range" && is_stock_parser(&call.receiver),
        Expr::Call(call) => matches!(&*call.func, Expr::Path(function)
            if mentions(&function.path, &["RangedI64ValueParser", "RangedU64ValueParser"])),
        _ => false,
    }
}
