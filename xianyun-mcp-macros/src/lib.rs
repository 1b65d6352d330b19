//! The `Mcp` derive. Depend on `xianyun-mcp`, which re-exports and documents it.

mod check;
mod clap_attr;
mod errors;
mod expand;
mod handlers;
mod keys;
mod mcp_attr;
mod model;
mod types;

use proc_macro::TokenStream;
use syn::{DeriveInput, parse_macro_input};

/// Classifies the commands and arguments of a clap type for MCP, and writes the trait of their handlers.
#[proc_macro_derive(Mcp, attributes(mcp))]
pub fn derive_mcp(input: TokenStream) -> TokenStream {
    let input = parse_macro_input!(input as DeriveInput);
    let mut errors = errors::Errors::default();
    let item = model::Item::read(&input, &mut errors);
    // The impl stands beside the errors, so that no user of the type reports it missing.
    let mut output = expand::implementation(&input, &item);
    output.extend(handlers::implementation(&input, &item, &mut errors));
    // A mistake can leave the shape incomplete, and checking that would only add noise.
    if errors.count() == 0 {
        output.extend(expand::checks(&input, &item));
    }
    output.extend(errors.into_tokens());
    output.into()
}
