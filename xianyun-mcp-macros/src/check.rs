//! The rules that span several keys, fields or variants.

use std::collections::{HashMap, HashSet};

use heck::ToKebabCase;
use syn::Ident;
use syn::ext::IdentExt;

use crate::errors::Errors;
use crate::keys::CLASSES;
use crate::mcp_attr::McpAttrs;
use crate::model::{Argument, Variant};

const CHOICES: &str = "add one of these above it:
  #[mcp(expose)]   an agent may run it (add `read_only` if it changes nothing)
  #[mcp(gated)]    an agent may run it once a person confirms
  #[mcp(exclude)]  an agent can neither see nor run it";

/// Options that describe one tool, and so mean nothing on a group of subcommands.
const TOOL_OPTIONS: &[&str] = &[
    "read_only",
    "idempotent",
    "destructive",
    "open_world",
    "name",
    "description",
    "output",
    "produces",
    "stdin",
    "also",
];

pub(crate) fn command(ident: &Ident, noun: &str, mcp: &McpAttrs, errors: &mut Errors) {
    if mcp.among(CLASSES).next().is_none() && !mcp.faulty {
        errors.at(ident, format!("{noun} `{ident}` is not classified for MCP\n{CHOICES}"));
    }
    tool(ident, mcp, errors);
    for (also, further) in mcp.also.iter().filter(|(_, further)| !further.faulty && !mcp.has("exclude")) {
        // Taking the variant's class would hide which tools need no approval.
        if further.among(CLASSES).next().is_none() {
            errors.at(also, "this further tool is not classified; start it with `expose` or `gated`");
        }
        if further.name.is_none() {
            errors.at(also, "a further tool needs a name of its own; add `name = \"...\"`");
        }
        tool(ident, further, errors);
    }
}

fn tool(ident: &Ident, mcp: &McpAttrs, errors: &mut Errors) {
    let mut classes = mcp.among(CLASSES);
    let Some(class) = classes.next() else { return };
    if let Some(second) = classes.next() {
        return errors.at(second, format!("`{ident}` is both `{class}` and `{second}`; keep one"));
    }
    if class == "exclude" {
        for option in mcp.command_keys().filter(|key| *key != class) {
            errors.at(option, format!("`{option}` does nothing on an excluded command; remove it"));
        }
        return;
    }
    if let (true, Some(read_only)) = (class == "gated", mcp.get("read_only")) {
        errors.at(read_only, "a `gated` command is taken to destroy state, so it cannot be `read_only`\nremove `read_only`, or use `expose`");
    }
    if let (true, Some(destructive)) = (mcp.has("read_only"), mcp.get("destructive")) {
        errors.at(
            destructive,
            "a `read_only` command changes nothing, so it cannot be `destructive`; keep one",
        );
    }
    if let (true, Some(produces)) = (mcp.has("output"), mcp.get("produces")) {
        errors.at(
            produces,
            "standard output is either JSON (`output`) or a file's content (`produces`); keep one",
        );
    }
    if let (true, Some(without)) = (mcp.has("only"), mcp.get("without")) {
        errors.at(without, "`only` already leaves out every other argument; remove `without`");
    }
    let fixed = mcp.fixed_arguments.iter().map(|(id, _)| id);
    let mut seen = HashSet::new();
    for id in fixed.chain(&mcp.without).chain(mcp.only.iter().flatten()) {
        if !seen.insert(id.value()) {
            errors.at(id, format!("`{}` is named twice among `fixed`, `without` and `only`", id.value()));
        }
    }
}

pub(crate) fn group(ident: &Ident, mcp: &McpAttrs, errors: &mut Errors) {
    for option in mcp.among(TOOL_OPTIONS) {
        let message =
            format!("`{ident}` only groups subcommands; put `{option}` on each one that it applies to");
        errors.at(option, message);
    }
}

/// No mark can narrow what an external subcommand runs, so a person has to see each call.
pub(crate) fn external(ident: &Ident, mcp: &McpAttrs, errors: &mut Errors) {
    let message = format!(
        "`{ident}` takes any command line, so a person must see each one; mark it `#[mcp(gated)]` or `#[mcp(exclude)]`"
    );
    if let Some(expose) = mcp.get("expose") {
        errors.at(expose, message);
    } else if mcp.has("gated") {
        tool(ident, mcp, errors);
        for (also, _) in &mcp.also {
            errors.at(also, format!("`{ident}` takes any command line, so it can have no further tool"));
        }
    } else if !mcp.has("exclude") && !mcp.faulty {
        errors.at(ident, message);
    }
}

pub(crate) fn foreign(field: &Argument<'_>, errors: &mut Errors) {
    let Some(foreign) = field.mcp.get("foreign") else { return };
    if field.clap.has("subcommand") {
        errors.at(
            foreign,
            "subcommands must each be classified, so they cannot be `foreign`; derive `Mcp` on the type",
        );
    } else if !field.clap.has("flatten") {
        errors.at(
            foreign,
            "`foreign` goes on a field with `#[command(flatten)]`; a single argument needs no mark",
        );
    } else if field.mcp.has("exclude") {
        errors.at(foreign, "`exclude` leaves out the arguments that `foreign` would offer; keep one");
    }
}

pub(crate) fn excluded_fields(ident: &Ident, fields: &syn::Fields, errors: &mut Errors) {
    for mark in fields.iter().flat_map(|field| &field.attrs).filter(|mark| mark.path().is_ident("mcp")) {
        errors
            .at(mark, format!("`{ident}` is excluded, so a mark on its arguments has no effect; remove it"));
    }
}

pub(crate) fn unique_names(variants: &[Variant<'_>], errors: &mut Errors) {
    let mut owners = HashMap::new();
    for Variant { ident, mcp, .. } in variants {
        for name in mcp.name.iter().chain(mcp.also.iter().flat_map(|(_, further)| &further.name)) {
            match owners.insert(name.value(), ident) {
                Some(first) if first == ident => {
                    errors.at(name, format!("`{ident}` has two tools named {:?}", name.value()));
                }
                Some(first) => {
                    errors.at(
                        name,
                        format!("`{first}` and `{ident}` both have the tool name {:?}", name.value()),
                    );
                }
                None => {}
            }
        }
    }
}

/// Only `command` tells the macro that an enum is the root. The library's entry points check the rest.
pub(crate) fn server_command(root: &McpAttrs, variants: &[Variant<'_>], errors: &mut Errors) {
    let Some(command) = &root.command else { return };
    for Variant { ident, clap, .. } in variants {
        let name = match clap.explicit_name() {
            _ if clap.has("flatten") || clap.has("external_subcommand") => None,
            Some(_) => clap.literal_name().map(syn::LitStr::value),
            None => Some(ident.unraw().to_string().to_kebab_case()),
        };
        if name == Some(command.value()) {
            errors.at(
                command,
                format!("`{ident}` is already the subcommand {:?}; choose another name", command.value()),
            );
        }
    }
}
