//! What a type declares.

use syn::ext::IdentExt;
use syn::{Data, DeriveInput, Fields, Ident, Member, Type};

use crate::clap_attr::ClapAttrs;
use crate::errors::Errors;
use crate::keys::Place;
use crate::mcp_attr::McpAttrs;
use crate::{check, types};

/// A struct, which has no variants, or an enum, which has no contents of its own.
pub(crate) struct Item<'a> {
    pub(crate) mcp: McpAttrs,
    pub(crate) contents: Option<Contents<'a>>,
    pub(crate) variants: Vec<Variant<'a>>,
}

/// The fields of a struct or variant that matter to MCP.
#[derive(Default)]
pub(crate) struct Contents<'a> {
    pub(crate) arguments: Vec<Argument<'a>>,
    /// Fields whose types hold more arguments or subcommands.
    pub(crate) nested: Vec<(Member, &'a Type)>,
    /// Flattened types without the derive, whose arguments are taken from clap.
    pub(crate) foreign: Vec<&'a Type>,
}

pub(crate) struct Argument<'a> {
    pub(crate) ident: &'a Ident,
    pub(crate) ty: &'a Type,
    pub(crate) clap: ClapAttrs,
    pub(crate) mcp: McpAttrs,
}

pub(crate) struct Variant<'a> {
    pub(crate) ident: &'a Ident,
    pub(crate) clap: ClapAttrs,
    pub(crate) mcp: McpAttrs,
    pub(crate) contents: Contents<'a>,
}

impl<'a> Item<'a> {
    pub(crate) fn read(input: &'a DeriveInput, errors: &mut Errors) -> Self {
        match &input.data {
            Data::Struct(data) => {
                let mcp = McpAttrs::read(&input.attrs, Place::Struct, errors);
                // Only a root needs a class, and no macro can tell a root from an `Args` type.
                if mcp.command_keys().next().is_some() {
                    check::command(&input.ident, "command", &mcp, errors);
                }
                let contents = Contents::read(&data.fields, mcp.has("exclude"), errors);
                Self { mcp, contents: Some(contents), variants: Vec::new() }
            }
            Data::Enum(data) => {
                let mcp = McpAttrs::read(&input.attrs, Place::Enum, errors);
                let variants: Vec<_> =
                    data.variants.iter().filter_map(|variant| Variant::read(variant, errors)).collect();
                check::unique_names(&variants, errors);
                check::server_command(&mcp, &variants, errors);
                Self { mcp, contents: None, variants }
            }
            Data::Union(data) => {
                errors.at(data.union_token, "`Mcp` is derived on clap's structs and enums, not on a union");
                Self { mcp: McpAttrs::default(), contents: None, variants: Vec::new() }
            }
        }
    }

    pub(crate) fn nested_types(&self) -> impl Iterator<Item = &'a Type> {
        let contents = self.contents.iter().chain(self.variants.iter().map(|variant| &variant.contents));
        contents.flat_map(|contents| &contents.nested).map(|(_, ty)| *ty)
    }
}

impl<'a> Variant<'a> {
    fn read(variant: &'a syn::Variant, errors: &mut Errors) -> Option<Self> {
        let ident = &variant.ident;
        let clap = ClapAttrs::read(&variant.attrs);
        let mcp = McpAttrs::read(&variant.attrs, Place::Variant, errors);
        let offered = mcp.among(&["expose", "gated"]).next();

        if clap.has("skip") {
            if let Some(class) = offered {
                errors.at(class, format!("clap skips `{ident}`, so it cannot be a tool; remove `{class}`"));
            }
            return None;
        }
        if clap.has("external_subcommand") {
            check::external(ident, &mcp, errors);
            return mcp.has("gated").then(|| Self { ident, clap, mcp, contents: Contents::default() });
        }

        check::command(ident, "subcommand", &mcp, errors);
        if offered.is_some() && (clap.has("subcommand") || clap.has("flatten")) {
            check::group(ident, &mcp, errors);
        }
        // Until there is a class, nobody knows whether the nested types need the derive.
        let contents = Contents::read(&variant.fields, offered.is_none() || mcp.has("exclude"), errors);
        Some(Self { ident, clap, mcp, contents })
    }
}

impl<'a> Contents<'a> {
    fn read(fields: &'a Fields, excluded: bool, errors: &mut Errors) -> Self {
        let mut contents = Self::default();
        for (field, member) in fields.iter().zip(fields.members()) {
            let Some(ident) = &field.ident else {
                if McpAttrs::read(&field.attrs, Place::TupleField, errors).has("foreign") {
                    contents.foreign.push(&field.ty);
                } else {
                    contents.nested.push((member, &field.ty));
                }
                continue;
            };
            let argument = Argument {
                ident,
                ty: &field.ty,
                clap: ClapAttrs::read(&field.attrs),
                mcp: McpAttrs::read(&field.attrs, Place::Argument, errors),
            };
            if !excluded {
                contents.add(member, argument, errors);
            }
        }
        if excluded { Self::default() } else { contents }
    }

    fn add(&mut self, member: Member, field: Argument<'a>, errors: &mut Errors) {
        let Argument { ident, ty, clap, mcp } = &field;
        let ident = ident.unraw();
        if clap.has("skip") {
            for mark in mcp.keys.iter().filter(|mark| *mark != "exclude") {
                errors.at(mark, format!("clap skips `{ident}`, so `{mark}` would do nothing"));
            }
            return;
        }
        if clap.has("from_global") {
            for mark in &mcp.keys {
                errors.at(
                    mark,
                    format!("`{ident}` only copies a global argument; put `{mark}` where that is declared"),
                );
            }
            return;
        }
        if let (Some(exclude), true) = (mcp.get("exclude"), mcp.has("fixed")) {
            errors.at(exclude, "`fixed` already hides the argument; remove `exclude`");
            return;
        }
        check::foreign(&field, errors);

        let is_nested = clap.has("flatten") || clap.has("subcommand");
        if let Some(exclude) = mcp.get("exclude") {
            if clap.has("subcommand") && !types::is_optional(ty) {
                errors.at(exclude, "this subcommand is required, so nothing here could run; put `exclude` on the command that holds it");
            } else if !types::is_optional(ty) && !clap.may_be_optional() {
                errors.at(
                    exclude,
                    format!(
                        "`{ident}` is required, so no call could succeed without it\n\
                     give it a default, make it an `Option`, or pass it with `#[mcp(fixed = ...)]`"
                    ),
                );
            }
            // An excluded argument is still described, since `fixed(...)` or an operator may pass it.
            if !is_nested {
                self.arguments.push(field);
            }
        } else if is_nested {
            for mark in mcp.keys.iter().filter(|mark| *mark != "foreign") {
                errors.at(mark, format!("`{mark}` marks one argument; move it to a field of this type"));
            }
            match (mcp.has("foreign"), clap.has("flatten")) {
                (true, true) => self.foreign.push(field.ty),
                (true, false) => {}
                (false, _) => self.nested.push((member, field.ty)),
            }
        } else {
            self.arguments.push(field);
        }
    }
}
