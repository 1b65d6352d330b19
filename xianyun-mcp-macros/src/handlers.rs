//! Writes what `#[mcp(handlers)]` asks for: a trait with a method for each command, and the code that calls it.

use std::collections::{HashMap, HashSet};

use heck::ToSnakeCase;
use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::{DeriveInput, Fields, Ident, Type, parse_quote};

use crate::errors::Errors;
use crate::mcp_attr::McpAttrs;
use crate::model::{Forward, Item};
use crate::{expand, types};

/// A variant, or a struct, which is handled like an enum of one variant.
struct Command<'a> {
    ident: &'a Ident,
    /// How a pattern names it.
    path: TokenStream,
    fields: &'a Fields,
    mcp: &'a McpAttrs,
    forward: Option<Forward<'a>>,
}

impl Command<'_> {
    fn is_reviewed(&self) -> bool {
        self.mcp.has("review") || self.mcp.also.iter().any(|(_, further)| further.has("review"))
    }

    fn has_handler(&self) -> bool {
        self.forward.is_none_or(|forward| forward.is_optional())
    }

    fn handler(&self) -> String {
        let name = self.ident.unraw().to_string().to_snake_case();
        if ["self", "super", "crate"].contains(&name.as_str()) { name + "_" } else { name }
    }

    fn review(&self) -> String {
        format!("review_{}", self.ident.unraw().to_string().to_snake_case())
    }

    /// Spanned on the variant, which is where rustc then points for a missing method.
    fn method(&self, name: &str) -> Ident {
        Ident::new_raw(name, self.ident.span())
    }

    /// The positions of the fields that its own handler takes.
    fn own_fields(&self) -> impl Iterator<Item = usize> {
        (0..self.fields.len()).filter(|index| self.forward.is_none_or(|forward| forward.index != *index))
    }

    fn parameter(&self, index: usize) -> (Ident, &Type) {
        let field = self.fields.iter().nth(index).expect("the index is a field's");
        let unnamed = || if index == 0 { format_ident!("args") } else { format_ident!("args{index}") };
        (field.ident.clone().unwrap_or_else(unnamed), &field.ty)
    }

    fn pattern(&self) -> TokenStream {
        let (path, members, bindings) = (&self.path, self.fields.members(), (0..).map(binding));
        let fields = members.zip(bindings).map(|(member, binding)| quote!(#member: #binding));
        quote!(#path { #(#fields),* })
    }
}

fn binding(index: usize) -> Ident {
    format_ident!("__field{index}")
}

pub(crate) fn implementation(input: &DeriveInput, item: &Item<'_>, errors: &mut Errors) -> TokenStream {
    let Some(key) = item.mcp.get("handlers") else { return TokenStream::new() };
    let commands: Vec<_> = match &input.data {
        syn::Data::Struct(data) => {
            let (ident, fields, mcp) = (&input.ident, &data.fields, &item.mcp);
            vec![Command { ident, path: quote!(Self), fields, mcp, forward: Forward::of_fields(fields) }]
        }
        _ => (item.variants.iter().chain(&item.unlisted))
            .map(|variant| {
                let (ident, fields, mcp) = (variant.ident, variant.fields, &variant.mcp);
                Command { ident, path: quote!(Self::#ident), fields, mcp, forward: variant.forward }
            })
            .collect(),
    };
    let errors_before = errors.count();
    let methods = method_names(&commands, errors);
    if item.mcp.handlers.is_none() && !methods.is_empty() {
        let ident = &input.ident;
        errors.at(
            key,
            format!("`{ident}` has commands of its own, so name their trait, as in `handlers = Commands`"),
        );
    }
    if errors.count() > errors_before {
        return TokenStream::new();
    }
    commands.iter().for_each(|command| check_output(command, errors));
    let definition = item.mcp.handlers.as_ref().map(|name| definition(input, name, &commands, &methods));
    let dispatch = dispatch(input, item.mcp.handlers.as_ref(), &commands);
    quote!(#definition #dispatch)
}

fn method_names(commands: &[Command<'_>], errors: &mut Errors) -> HashSet<String> {
    let mut owners = HashMap::new();
    for command in commands {
        let handler = command.has_handler().then(|| command.handler());
        for name in handler.into_iter().chain(command.is_reviewed().then(|| command.review())) {
            if let Some(first) = owners.insert(name.clone(), command.ident) {
                let message = format!(
                    "`{first}` and `{}` both need the method `{name}`; rename one, and keep its spelling with `#[command(name = \"...\")]`",
                    command.ident
                );
                errors.at(command.ident, message);
            }
        }
    }
    owners.into_keys().collect()
}

/// A tool may promise no result type but the one that its handler returns.
fn check_output(command: &Command<'_>, errors: &mut Errors) {
    let ident = command.ident;
    let spelt = |mcp: &McpAttrs| mcp.output.to_token_stream().to_string();
    for (_, further) in command.mcp.also.iter().filter(|(_, further)| spelt(further) != spelt(command.mcp)) {
        if let Some(output) = &further.output {
            let message = format!("this tool runs the handler of `{ident}`, so give both the same `output`");
            errors.at(output, message);
        }
    }
    if let (false, Some(output), Some(_)) = (
        command.has_handler(),
        command.mcp.get("output"),
        command.forward.filter(|forward| !forward.is_group),
    ) {
        errors.at(
            output,
            format!("`{ident}` has no handler of its own; put `output` on each of its subcommands"),
        );
    }
}

fn definition(
    input: &DeriveInput,
    name: &Ident,
    commands: &[Command<'_>],
    taken: &HashSet<String>,
) -> TokenStream {
    let (library, private) = (expand::library(), expand::private_module());
    // Leaving out the lifetime of `self` spares rustc a check whose time grows with the square of the methods.
    let types = input.generics.type_params().map(|parameter| &parameter.ident);
    let captured: Vec<_> =
        types.chain(input.generics.const_params().map(|parameter| &parameter.ident)).collect();
    let methods = commands.iter().map(|command| {
        let (ident, span) = (command.ident.unraw(), command.ident.span());
        let future = |output: TokenStream| {
            quote_spanned! {span=>
                impl ::std::future::Future<Output = ::std::result::Result<#output, Self::Error>> + ::std::marker::Send
            }
        };
        let handler = command.has_handler().then(|| {
            let (method, doc) = (command.method(&command.handler()), format!("Runs `{ident}`."));
            let parameters = command.own_fields().map(|index| command.parameter(index));
            let parameters = parameters.map(|(name, ty)| quote!(#name: #ty));
            let output = future(command.mcp.output.as_ref().map_or(quote!(()), ToTokens::to_token_stream));
            quote_spanned!(span=> #[doc = #doc] fn #method(&self, #(#parameters),*) -> #output;)
        });
        let method = command.method(&command.review());
        let parameters = (0..command.fields.len()).map(|index| command.parameter(index));
        let review = if command.is_reviewed() {
            let doc = format!("Says what a call of `{ident}` would do, and whether a person must be asked.");
            let parameters = parameters.map(|(name, ty)| quote!(#name: &#ty));
            let output = future(quote!(::#library::Review));
            Some(quote_spanned!(span=> #[doc = #doc] fn #method(&self, #(#parameters),*) -> #output;))
        } else {
            // No review can have this signature. It is here so that rustc says which mark is missing.
            let parameters = parameters.map(|(_, ty)| quote!(_: &#ty));
            (!taken.contains(&command.review()) && !command.mcp.has("exclude")).then(|| {
                quote_spanned! {span=>
                    #[doc(hidden)]
                    fn #method(&self, #(#parameters),*) -> impl ::#library::#private::Unreviewed + use<Self, #(#captured),*> {}
                }
            })
        };
        quote!(#handler #review)
    });
    let DeriveInput { vis, ident, generics, .. } = input;
    let where_clause = &generics.where_clause;
    let doc = format!("What each command of [`{}`] does.", ident.unraw());
    let missing = format!("`{{Self}}` has no handlers for `{}`", ident.unraw());
    let advice = format!("write `impl {} for {{Self}}`", name.unraw());
    quote! {
        #[doc = #doc]
        #[diagnostic::on_unimplemented(message = #missing, label = #advice)]
        #[allow(dead_code, unused_qualifications, clippy::all, clippy::pedantic, clippy::nursery, clippy::restriction)]
        #vis trait #name #generics: ::#library::Application #where_clause {
            #(#methods)*
        }
    }
}

/// Each arm boxes its own future. One `async` block over all the commands would compile far more slowly.
fn dispatch(input: &DeriveInput, name: Option<&Ident>, commands: &[Command<'_>]) -> TokenStream {
    let (ident, (_, type_generics, _)) = (&input.ident, input.generics.split_for_impl());
    let handlers = name.map_or(quote!(__mcp::Application), |name| quote!(#name #type_generics));
    let mut generics = input.generics.clone();
    generics.params.push(parse_quote!(__A: #handlers));
    let (mut bounds, mut seen) = (Vec::new(), HashSet::new());
    for command in commands {
        let report = command.mcp.output.as_ref().filter(|_| command.has_handler());
        let report = report.map(|output| quote!(__A: __mcp::Report<#output>));
        let child = command.forward.map(|forward| types::innermost(forward.ty));
        let needed = report.into_iter().chain(child.map(|child| quote!(#child: __mcp::Dispatch<__A>)));
        bounds.extend(needed.filter(|bound| seen.insert(bound.to_string())));
    }
    let (impl_generics, _, where_clause) = generics.split_for_impl();
    let own_bounds = where_clause.iter().flat_map(|clause| &clause.predicates);

    let call = |method: String, fields: Vec<usize>| {
        let (method, fields) = (Ident::new_raw(&method, Span::call_site()), fields.into_iter().map(binding));
        quote!(<__A as #handlers>::#method(__app, #(#fields),*))
    };
    let runs = commands.iter().map(|command| {
        let own = call(command.handler(), command.own_fields().collect());
        let own = match &command.mcp.output {
            Some(output) => quote!(__mcp::reported::<__A, #output>(__app, #own)),
            None => quote!(__mcp::unreported(#own)),
        };
        let body = match command.forward.map(|forward| (binding(forward.index), forward.is_optional())) {
            None => own,
            Some((child, false)) => quote!(__mcp::Dispatch::<__A>::run(#child, __app)),
            Some((child, true)) => quote! {
                match #child {
                    ::std::option::Option::Some(__child) => __mcp::Dispatch::<__A>::run(__child, __app),
                    ::std::option::Option::None => #own,
                }
            },
        };
        let pattern = command.pattern();
        quote!(#pattern => #body,)
    });
    let reviews = commands.iter().filter_map(|command| {
        let own = command.is_reviewed().then(|| {
            let own = call(command.review(), (0..command.fields.len()).collect());
            quote!(__mcp::reviewed(#own))
        });
        let of_child = command.forward.map(|forward| {
            let child = binding(forward.index);
            let child = if forward.is_optional() {
                quote!(#child.as_ref())
            } else {
                quote!(::std::option::Option::Some(#child))
            };
            quote!(#child.and_then(|__child| __mcp::Dispatch::<__A>::review(__child, __app)))
        });
        let body = match (of_child, own) {
            (Some(of_child), Some(own)) => quote!(#of_child.or_else(|| #own)),
            (of_child, own) => of_child.or(own)?,
        };
        let pattern = command.pattern();
        Some(quote!(#pattern => #body,))
    });
    expand::hygienic(quote! {
        #[automatically_derived]
        impl #impl_generics __mcp::Dispatch<__A> for #ident #type_generics where #(#own_bounds,)* #(#bounds,)* {
            fn run<'__a>(self, __app: &'__a __A) -> __mcp::Pending<'__a, ::std::primitive::u8, __A::Error>
            where
                Self: '__a,
            {
                match self { #(#runs)* }
            }

            fn review<'__a>(
                &'__a self,
                __app: &'__a __A,
            ) -> ::std::option::Option<__mcp::Pending<'__a, __mcp::Review, __A::Error>> {
                match self {
                    #(#reviews)*
                    _ => ::std::option::Option::None,
                }
            }
        }
    })
}
