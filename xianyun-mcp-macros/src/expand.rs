//! Writes the `Mcp` impl: the type's shape as constant data, and the code that tells which
//! variant a parsed value is.

use std::collections::HashSet;

use heck::ToKebabCase;
use proc_macro_crate::{FoundCrate, crate_name};
use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{DeriveInput, Ident, Type, parse_quote};

use crate::clap_attr::ClapAttrs;
use crate::mcp_attr::McpAttrs;
use crate::model::{Argument, Contents, Forward, Item, Variant};
use crate::types;

pub(crate) fn implementation(input: &DeriveInput, item: &Item<'_>) -> TokenStream {
    let ident = &input.ident;
    let mut generics = input.generics.clone();
    if generics.type_params().next().is_some() {
        for ty in item.nested_types().map(types::innermost) {
            generics.make_where_clause().predicates.push(parse_quote!(#ty: __mcp::Mcp));
        }
    }
    let (impl_generics, type_generics, where_clause) = generics.split_for_impl();

    let arms: Vec<_> = match &item.contents {
        Some(contents) => vec![arm(quote!(Self), None, contents)],
        None => (item.variants.iter().enumerate())
            .map(|(index, Variant { ident, contents, .. })| arm(quote!(Self::#ident), Some(index), contents))
            .collect(),
    };
    let mut shape = new_shape(ident, &item.clap, item.contents.as_ref());
    if let syn::Data::Struct(data) = &input.data {
        shape.flag("forwards", Forward::of_fields(&data.fields).is_some());
    }
    shape.set("package", quote!(::std::option_env!("CARGO_PKG_NAME")));
    shape.some("command", item.mcp.command.as_ref());
    shape.some("rename_all", item.mcp.rename_all.as_ref().map(|case| quote!(__mcp::Case::#case)));
    shape.some("marks", item.mcp.command_keys().next().map(|_| marks(&item.mcp)));
    shape.list("variants", item.variants.iter().map(|each| variant(each, &item.clap)));
    let shape = shape.into_struct("Shape");
    let values = unmarked_values(item);

    hygienic(quote! {
        use __mcp::Otherwise as _;

        #[automatically_derived]
        #[diagnostic::do_not_recommend]
        impl #impl_generics __mcp::Mcp for #ident #type_generics #where_clause {
            const __SHAPE: &'static __mcp::Shape = &#shape;

            fn __trace(&self, __variants: &mut ::std::vec::Vec<usize>) {
                #(#values)*
                match *self {
                    #(#arms)*
                    // A skipped or excluded external variant, which is no tool's.
                    _ => __variants.push(usize::MAX),
                }
            }
        }
    })
}

/// The checks that need other types' shapes. `cargo check` evaluates a free constant, and so runs them.
pub(crate) fn checks(input: &DeriveInput, item: &Item<'_>) -> TokenStream {
    let ident = &input.ident;
    let shape = quote!(<#ident as __mcp::Mcp>::__SHAPE);
    let checks = [
        ("root", quote!(__mcp::check_root::<{ __mcp::slots(#shape) }>(#shape))),
        ("handlers", quote!(__mcp::check_handlers(#shape))),
    ];
    let checks =
        checks.into_iter().filter(|_| input.generics.params.is_empty()).filter_map(|(key, check)| {
            let fail = quote_spanned!(item.mcp.get(key)?.span()=> ::std::panic!("{}", __mistakes));
            Some(hygienic(quote! {
                let __message = #check;
                if let ::std::option::Option::Some(__mistakes) = __message.text() {
                    #fail
                }
            }))
        });
    checks.collect()
}

/// Keeps generated code apart from the user's names and lints, and gives it the library as `__mcp`.
pub(crate) fn hygienic(code: TokenStream) -> TokenStream {
    let (library, private) = (library(), private_module());
    quote! {
        #[allow(deprecated, long_running_const_eval, unreachable_patterns, unused, unused_qualifications)]
        #[allow(clippy::all, clippy::pedantic, clippy::nursery, clippy::restriction)]
        const _: () = {
            use ::#library::#private as __mcp;
            #code
        };
    }
}

/// Named for this release, as in the library, so that nothing else comes to depend on it.
pub(crate) fn private_module() -> Ident {
    format_ident!("__private_{}", env!("CARGO_PKG_VERSION").replace(['.', '-', '+'], "_"))
}

/// Statements that compile only if no input's type has marks, which nothing would heed.
fn unmarked_values(item: &Item<'_>) -> Vec<TokenStream> {
    let mut seen = HashSet::new();
    let arguments = item.all_contents().flat_map(|contents| &contents.arguments);
    let inputs = arguments.filter(|argument| !argument.mcp.has("exclude") && !argument.mcp.has("fixed"));
    let values = inputs.map(|input| types::peel(input.ty).value).filter(|value| !types::is_standard(value));
    let distinct = values.filter(|value| seen.insert(value.to_token_stream().to_string()));
    distinct
        .map(|value| quote_spanned!(value.span()=> __mcp::unmarked(__mcp::Probe::<#value>::MARKS);))
        .collect()
}

/// The name under which the user's crate depends on the library.
pub(crate) fn library() -> Ident {
    match crate_name("xianyun-mcp") {
        Ok(FoundCrate::Name(name)) => Ident::new(&name, Span::call_site()),
        Ok(FoundCrate::Itself) | Err(_) => format_ident!("xianyun_mcp"),
    }
}

/// The members of a struct that differ from its `EMPTY`. A large CLI compiles faster without the rest.
#[derive(Default)]
struct Members(TokenStream);

impl Members {
    fn set(&mut self, name: &str, value: impl ToTokens) {
        let name = Ident::new(name, Span::call_site());
        self.0.extend(quote!(#name: #value,));
    }

    fn flag(&mut self, name: &str, is_set: bool) {
        if is_set {
            self.set(name, true);
        }
    }

    fn some(&mut self, name: &str, value: Option<impl ToTokens>) {
        if value.is_some() {
            self.set(name, optional(value));
        }
    }

    fn list(&mut self, name: &str, items: impl IntoIterator<Item = impl ToTokens>) {
        let mut items = items.into_iter().peekable();
        if items.peek().is_some() {
            self.set(name, quote!(&[#(#items),*]));
        }
    }

    fn into_struct(self, name: &str) -> TokenStream {
        let (name, members) = (Ident::new(name, Span::call_site()), self.0);
        quote!(__mcp::#name { #members ..__mcp::#name::EMPTY })
    }
}

fn new_shape(ident: &Ident, clap: &ClapAttrs, contents: Option<&Contents<'_>>) -> Members {
    let mut shape = Members::default();
    shape.set("name", ident.unraw().to_string());
    let place = ident.span().unwrap();
    shape.set("place", format!("{}:{}", place.file(), place.line()));
    shape.flag("has_unseen_arguments", clap.adds_arguments());
    if clap.has("subcommand_required") {
        shape.set("needs", quote!(__mcp::Need::Unknown));
    } else if contents.is_some_and(|contents| contents.requires_subcommand) {
        shape.set("needs", quote!(__mcp::Need::Subcommand));
    }
    let Some(contents) = contents else { return shape };
    shape.list("fields", contents.arguments.iter().map(field));
    shape.list("nested", contents.nested.iter().map(|(_, ty)| member_of(ty, "__SHAPE")));
    let flattened = |ty: &&Type, is_foreign: bool| {
        let ty = types::innermost(ty);
        let add = quote!(<#ty as __mcp::Args>::augment_args);
        quote!(__mcp::Flattened { shape: __mcp::Probe::<#ty>::SHAPE, add: #add, is_offered: #is_foreign })
    };
    let foreign = contents.foreign.iter().map(|ty| flattened(ty, true));
    shape.list("flattened", foreign.chain(contents.excluded.iter().map(|ty| flattened(ty, false))));
    shape.list("optional_groups", contents.optional.iter().map(|ty| quote!(<#ty as __mcp::Args>::group_id)));
    shape
}

fn variant(variant: &Variant<'_>, of_the_enum: &ClapAttrs) -> TokenStream {
    let ident = variant.ident.unraw().to_string();
    let spelling = if variant.clap.has("flatten") {
        quote!(Flattened)
    } else if variant.clap.has("external_subcommand") {
        quote!(External)
    } else if let Some(name) = variant.clap.literal_name() {
        quote!(Literal(#name))
    } else if let Some(name) = variant.clap.explicit_name() {
        quote!(Computed(|| __mcp::command_name(#name)))
    } else {
        let usual = ident.to_kebab_case();
        quote!(Derived(#usual))
    };
    let marks = marks(&variant.mcp);
    let mut shape = new_shape(variant.ident, &variant.clap, Some(&variant.contents));
    shape.flag("is_respelt", of_the_enum.has("rename_all") || variant.clap.has("rename_all"));
    shape.flag("forwards", variant.forward.is_some());
    let shape = shape.into_struct("Shape");
    quote!(__mcp::Variant { spelling: __mcp::Spelling::#spelling, marks: #marks, shape: #shape })
}

fn marks(mcp: &McpAttrs) -> TokenStream {
    let mut marks = Members::default();
    // A command whose class is in error is excluded, although that build fails anyway.
    let class = match (mcp.has("exclude"), mcp.has("gated"), mcp.has("expose")) {
        (false, true, _) => quote!(Gated),
        (false, false, true) => quote!(Expose),
        _ => quote!(Exclude),
    };
    marks.set("class", quote!(__mcp::Class::#class));
    for key in ["read_only", "idempotent", "destructive", "open_world", "review", "in_process", "stdin"] {
        marks.flag(key, mcp.has(key));
    }
    marks.some("name", mcp.name.as_ref());
    marks.some("description", mcp.description.as_ref());
    marks.some("consequence", mcp.consequence.as_ref());
    marks.some("produces", mcp.produces.as_ref());
    let timeout = mcp.timeout.map(|timeout| (timeout.as_secs(), timeout.subsec_nanos()));
    marks.some(
        "timeout",
        timeout.map(|(seconds, nanos)| quote!(::std::time::Duration::new(#seconds, #nanos))),
    );
    let output = mcp.output.as_ref().filter(|_| mcp.has("output"));
    marks.some("output", output.map(|ty| quote!(<#ty as __mcp::OutputType>::schema)));
    marks.list("fixed", mcp.fixed_arguments.iter().map(|(id, value)| quote!((#id, || __mcp::fixed(#value)))));
    marks.list("without", &mcp.without);
    marks.some("only", mcp.only.as_ref().map(|ids| quote!(&[#(#ids),*])));
    marks.list("also", mcp.also.iter().map(|(_, further)| self::marks(further)));
    marks.into_struct("Marks")
}

fn field(Argument { ident, ty, clap, mcp }: &Argument<'_>) -> TokenStream {
    let mut field = Members::default();
    let id = match (clap.literal_name(), clap.explicit_name()) {
        (Some(id), _) => quote!(Known(#id)),
        (None, Some(id)) => quote!(Computed(|| __mcp::argument_id(#id))),
        (None, None) => {
            let ident = ident.unraw().to_string();
            quote!(Known(#ident))
        }
    };
    let types::Peeled { value, list } = types::peel(ty);
    field.flag("list", list);
    field.flag("custom_parser", clap.has_custom_parser());
    field.some("range", clap.range().map(bounds));
    field.list("requires", clap.requires());
    if !types::is_standard(value) {
        field.set("json", quote!(__mcp::Probe::<#value>::SCHEMA));
    }
    field.flag("excluded", mcp.has("exclude"));
    field.flag("secret", mcp.has("secret"));
    let kept = mcp.unlogged_after.as_ref().map(ToTokens::to_token_stream);
    field.some("unlogged_after", mcp.has("unlogged").then(|| quote!("")).or(kept));
    field.some("description", mcp.description.as_ref());
    field.some("fixed", mcp.fixed.as_ref().map(|value| quote!(|| __mcp::fixed(#value))));
    if field.0.is_empty() {
        return quote!(__mcp::Field::plain(__mcp::Id::#id));
    }
    field.set("id", quote!(__mcp::Id::#id));
    field.into_struct("Field")
}

fn bounds(range: &syn::ExprRange) -> TokenStream {
    let excess = i128::from(matches!(range.limits, syn::RangeLimits::HalfOpen(_)));
    let low = optional(
        range.start.as_deref().filter(|start| keeps_its_value(start)).map(|start| quote!((#start) as i128)),
    );
    let high = optional(
        range.end.as_deref().filter(|end| keeps_its_value(end)).map(|end| quote!((#end) as i128 - #excess)),
    );
    quote!(|| [#low, #high])
}

/// Away from clap's call, arithmetic such as `1 << 40` would be done in `i32`. Such a bound is left to clap.
fn keeps_its_value(bound: &syn::Expr) -> bool {
    match bound {
        syn::Expr::Lit(_) | syn::Expr::Path(_) | syn::Expr::Cast(_) => true,
        syn::Expr::Unary(negated) => keeps_its_value(&negated.expr),
        _ => false,
    }
}

fn arm(path: TokenStream, index: Option<usize>, contents: &Contents<'_>) -> TokenStream {
    let index = index.into_iter();
    let members = contents.nested.iter().map(|(member, _)| member);
    let bindings: Vec<_> = (0..contents.nested.len()).map(|n| format_ident!("__nested{n}")).collect();
    let traces = contents.nested.iter().zip(&bindings).map(|((_, ty), binding)| {
        let trace = member_of(ty, "__trace");
        match types::inside_option(ty) {
            Some(_) => quote!(if let ::std::option::Option::Some(__present) = #binding { #trace(__present, __variants); }),
            None => quote!(#trace(#binding, __variants);),
        }
    });
    quote! {
        #path { #(#members: ref #bindings,)* .. } => {
            #(__variants.push(#index);)*
            #(#traces)*
        }
    }
}

/// Spanned on the type, so that a missing derive is reported there, and only once.
fn member_of(ty: &Type, member: &str) -> TokenStream {
    let ty = types::innermost(ty);
    let member = Ident::new(member, ty.span());
    let bound = quote!(__mcp::Mcp);
    quote_spanned!(ty.span()=> <#ty as #bound>::#member)
}

fn optional(value: Option<impl ToTokens>) -> TokenStream {
    match value {
        Some(value) => quote!(::std::option::Option::Some(#value)),
        None => quote!(::std::option::Option::None),
    }
}
