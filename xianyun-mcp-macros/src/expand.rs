//! Writes the `Mcp` impl: the type's shape as constant data, and the code that tells which
//! variant a parsed value is.

use heck::ToKebabCase;
use proc_macro_crate::{FoundCrate, crate_name};
use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{DeriveInput, Ident, Type, parse_quote};

use crate::mcp_attr::McpAttrs;
use crate::model::{Argument, Contents, Item, Variant};
use crate::types;

pub(crate) fn implementation(input: &DeriveInput, item: &Item<'_>) -> TokenStream {
    let library = library();
    let ident = &input.ident;
    let type_name = ident.unraw().to_string();

    let mut generics = input.generics.clone();
    if generics.type_params().next().is_some() {
        for ty in item.nested_types() {
            generics.make_where_clause().predicates.push(parse_quote!(#ty: __mcp::Mcp));
        }
    }
    let (impl_generics, type_generics, where_clause) = generics.split_for_impl();

    let (shape, arms) = match item {
        Item::Struct(mcp, contents) => {
            let marks = optional((!mcp.keys.is_empty()).then(|| marks(mcp)));
            (shape(&type_name, marks, contents, &[]), vec![arm(quote!(Self), None, contents)])
        }
        Item::Enum(variants) => {
            let described: Vec<_> = variants.iter().map(variant).collect();
            let arms = variants.iter().enumerate().map(|(index, Variant { ident, contents, .. })| {
                arm(quote!(Self::#ident), Some(index), contents)
            });
            (shape(&type_name, absent(), &Contents::default(), &described), arms.collect())
        }
    };

    quote! {
        #[allow(deprecated, unreachable_patterns, unused, unused_qualifications)]
        #[allow(clippy::all, clippy::pedantic, clippy::nursery, clippy::restriction)]
        const _: () = {
            use ::#library::__private as __mcp;
            use __mcp::NotJson as _;

            #[automatically_derived]
            #[diagnostic::do_not_recommend]
            impl #impl_generics __mcp::Mcp for #ident #type_generics #where_clause {
                const __SHAPE: &'static __mcp::Shape = &#shape;

                fn __trace(&self, __variants: &mut ::std::vec::Vec<usize>) {
                    match *self {
                        #(#arms)*
                        // A skipped or external variant, which is no tool's.
                        _ => __variants.push(usize::MAX),
                    }
                }
            }
        };
    }
}

/// The name under which the user's crate depends on the library.
fn library() -> Ident {
    match crate_name("xianyun-mcp") {
        Ok(FoundCrate::Name(name)) => Ident::new(&name, Span::call_site()),
        Ok(FoundCrate::Itself) | Err(_) => format_ident!("xianyun_mcp"),
    }
}

fn shape(name: &str, marks: TokenStream, contents: &Contents<'_>, variants: &[TokenStream]) -> TokenStream {
    let fields = contents.arguments.iter().map(field);
    let nested = contents.nested.iter().map(|(_, ty)| member_of(ty, "__SHAPE"));
    quote! {
        __mcp::Shape {
            name: #name,
            marks: #marks,
            fields: &[#(#fields),*],
            nested: &[#(#nested),*],
            variants: &[#(#variants),*],
        }
    }
}

fn variant(variant: &Variant<'_>) -> TokenStream {
    let ident = variant.ident.unraw().to_string();
    let spelling = if variant.clap.has("flatten") {
        quote!(Flattened)
    } else if let Some(name) = variant.clap.explicit_name() {
        quote!(Explicit(|| __mcp::command_name(#name)))
    } else {
        let usual = ident.to_kebab_case();
        quote!(Derived(#usual))
    };
    let marks = marks(&variant.mcp);
    let shape = shape(&ident, absent(), &variant.contents, &[]);
    quote!(__mcp::Variant { spelling: __mcp::Spelling::#spelling, marks: #marks, shape: #shape })
}

fn marks(mcp: &McpAttrs) -> TokenStream {
    // A command whose class is in error is excluded, although that build fails anyway.
    let class = match (mcp.has("exclude"), mcp.has("gated"), mcp.has("expose")) {
        (false, true, _) => quote!(Gated),
        (false, false, true) => quote!(Expose),
        _ => quote!(Exclude),
    };
    let [read_only, idempotent, review, in_process] =
        ["read_only", "idempotent", "review", "in_process"].map(|key| mcp.has(key));
    let name = optional(mcp.name.as_ref());
    let consequence = optional(mcp.consequence.as_ref());
    let timeout = optional(mcp.timeout.map(|timeout| {
        let (seconds, nanos) = (timeout.as_secs(), timeout.subsec_nanos());
        quote!(::std::time::Duration::new(#seconds, #nanos))
    }));
    let output = optional(mcp.output.as_ref().map(|ty| quote!(__mcp::output_schema::<#ty>)));
    quote! {
        __mcp::Marks {
            class: __mcp::Class::#class,
            read_only: #read_only,
            idempotent: #idempotent,
            review: #review,
            in_process: #in_process,
            name: #name,
            consequence: #consequence,
            timeout: #timeout,
            output: #output,
        }
    }
}

fn field(argument: &Argument<'_>) -> TokenStream {
    let id = match argument.clap.explicit_name() {
        Some(id) => quote!(Explicit(|| __mcp::argument_id(#id))),
        None => {
            let ident = argument.ident.unraw().to_string();
            quote!(Derived(#ident))
        }
    };
    let types::Peeled { value, list } = types::peel(argument.ty);
    let custom_parser = argument.clap.has_custom_parser();
    let range = optional(argument.clap.range().map(bounds));
    let secret = argument.mcp.has("secret");
    let fixed = optional(argument.mcp.fixed.as_ref().map(|value| quote!(|| __mcp::fixed(#value))));
    quote! {
        __mcp::Field {
            id: __mcp::Id::#id,
            list: #list,
            custom_parser: #custom_parser,
            range: #range,
            json: __mcp::Probe::<#value>::SCHEMA,
            secret: #secret,
            fixed: #fixed,
        }
    }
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
    let traces = contents.nested.iter().map(|(_, ty)| member_of(ty, "__trace"));
    quote! {
        #path { #(#members: ref #bindings,)* .. } => {
            #(__variants.push(#index);)*
            #(#traces(#bindings, __variants);)*
        }
    }
}

/// Spanned on the type, so that a missing derive is reported there, and only once.
fn member_of(ty: &Type, member: &str) -> TokenStream {
    let member = Ident::new(member, ty.span());
    let bound = quote!(__mcp::Mcp);
    quote_spanned!(ty.span()=> <#ty as #bound>::#member)
}

fn optional(value: Option<impl ToTokens>) -> TokenStream {
    value.map_or_else(absent, |value| quote!(::std::option::Option::Some(#value)))
}

fn absent() -> TokenStream {
    quote!(::std::option::Option::None)
}
