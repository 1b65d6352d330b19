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
    pub(crate) clap: ClapAttrs,
    pub(crate) mcp: McpAttrs,
    pub(crate) contents: Option<Contents<'a>>,
    pub(crate) variants: Vec<Variant<'a>>,
    /// Variants that clap skips, and an excluded external subcommand. They only have handlers.
    pub(crate) unlisted: Vec<Variant<'a>>,
}

/// The fields of a struct or variant that matter to MCP.
#[derive(Default)]
pub(crate) struct Contents<'a> {
    pub(crate) arguments: Vec<Argument<'a>>,
    /// Fields whose types hold more arguments or subcommands.
    pub(crate) nested: Vec<(Member, &'a Type)>,
    /// Flattened types without the derive, whose arguments are taken from clap.
    pub(crate) foreign: Vec<&'a Type>,
    /// Flattened types whose arguments are no inputs.
    pub(crate) excluded: Vec<&'a Type>,
    /// Flattened types in an `Option`.
    pub(crate) optional: Vec<&'a Type>,
    pub(crate) requires_subcommand: bool,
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
    pub(crate) fields: &'a Fields,
    pub(crate) forward: Option<Forward<'a>>,
}

/// The field that holds a command's subcommands, and so leads to their handlers.
#[derive(Clone, Copy)]
pub(crate) struct Forward<'a> {
    pub(crate) index: usize,
    pub(crate) ty: &'a Type,
    /// clap's attribute on the variant says that it is nothing but a group.
    pub(crate) is_group: bool,
}

impl<'a> Forward<'a> {
    pub(crate) fn of_fields(fields: &'a Fields) -> Option<Self> {
        let (index, field) = fields.iter().enumerate().find(|(_, field)| {
            // Mistakes in these marks are reported where the field is read.
            let mcp = McpAttrs::read(&field.attrs, Place::Argument, &mut Errors::default());
            mcp.has("handlers") || (ClapAttrs::read(&field.attrs).has("subcommand") && !mcp.has("exclude"))
        })?;
        Some(Self { index, ty: &field.ty, is_group: false })
    }

    pub(crate) fn is_optional(self) -> bool {
        types::inside_option(self.ty).is_some()
    }
}

impl<'a> Item<'a> {
    pub(crate) fn read(input: &'a DeriveInput, errors: &mut Errors) -> Self {
        let place = if matches!(input.data, Data::Struct(_)) { Place::Struct } else { Place::Enum };
        let (clap, mcp) = (ClapAttrs::read(&input.attrs), McpAttrs::read(&input.attrs, place, errors));
        if let (Some(root), false) = (mcp.get("root"), input.generics.params.is_empty()) {
            errors.at(root, "a generic type cannot be checked at compile time; remove `root`, and call `assert_valid` in a test");
        }
        let mut item = Self { clap, mcp, contents: None, variants: Vec::new(), unlisted: Vec::new() };
        match &input.data {
            Data::Struct(data) => {
                // Only a root needs a class, and without `root` no macro can tell one from an `Args` type.
                if item.mcp.command_keys().next().is_some() {
                    check::command(&input.ident, "command", &item.mcp, errors);
                }
                item.contents = Some(Contents::read(&data.fields, item.mcp.has("exclude"), errors));
            }
            Data::Enum(data) => {
                let has_handlers = item.mcp.has("handlers");
                let variants =
                    data.variants.iter().map(|variant| Variant::read(variant, has_handlers, errors));
                (item.variants, item.unlisted) = variants.partition(Variant::is_listed);
                check::unique_names(&item.variants, errors);
                check::server_command(&item.mcp, &item.variants, errors);
            }
            Data::Union(data) => {
                errors.at(data.union_token, "`Mcp` is derived on clap's structs and enums, not on a union");
            }
        }
        item
    }

    pub(crate) fn all_contents(&self) -> impl Iterator<Item = &Contents<'a>> {
        self.contents.iter().chain(self.variants.iter().map(|variant| &variant.contents))
    }

    pub(crate) fn nested_types(&self) -> impl Iterator<Item = &'a Type> {
        self.all_contents().flat_map(|contents| &contents.nested).map(|(_, ty)| *ty)
    }
}

impl<'a> Variant<'a> {
    fn read(variant: &'a syn::Variant, has_handlers: bool, errors: &mut Errors) -> Self {
        let (ident, fields) = (&variant.ident, &variant.fields);
        let clap = ClapAttrs::read(&variant.attrs);
        let mut mcp = McpAttrs::read(&variant.attrs, Place::Variant, errors);
        if has_handlers && mcp.has("exclude") {
            // There it only gives the handler's return type, which needs no schema.
            mcp.keys.retain(|key| key != "output");
            check::excluded_fields(ident, fields, errors);
        }
        let offered = mcp.among(&["expose", "gated"]).next();
        let is_group = clap.has("subcommand") || clap.has("flatten");
        let mut contents = Contents::default();

        if clap.has("skip") {
            if let Some(class) = offered {
                errors.at(class, format!("clap skips `{ident}`, so it cannot be a tool; remove `{class}`"));
            }
        } else if clap.has("external_subcommand") {
            check::external(ident, &mcp, errors);
        } else {
            check::command(ident, "subcommand", &mcp, errors);
            if offered.is_some() && is_group {
                check::group(ident, &mcp, errors);
            }
            // Until there is a class, nobody knows whether the nested types need the derive.
            contents = Contents::read(fields, offered.is_none() || mcp.has("exclude"), errors);
            contents.requires_subcommand |= clap.has("subcommand");
        }
        let forward = match fields {
            _ if mcp.has("exclude") || clap.has("skip") => None,
            Fields::Unnamed(only) if is_group || mcp.has("handlers") => {
                only.unnamed.first().map(|field| Forward { index: 0, ty: &field.ty, is_group })
            }
            _ => Forward::of_fields(fields),
        };
        if let (Some(key), false) = (mcp.get("handlers"), has_handlers && forward.is_some()) {
            errors.at(key, "on a variant, `handlers` forwards to the subcommands of the type that it holds\nit needs `handlers` on the enum, and a variant that is not excluded");
        }
        Self { ident, clap, mcp, contents, fields, forward }
    }

    fn is_listed(&self) -> bool {
        !self.clap.has("skip") && (!self.clap.has("external_subcommand") || self.mcp.has("gated"))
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
        if let (Some(key), false) = (mcp.get("handlers"), clap.has("flatten") && mcp.keys.len() == 1) {
            errors.at(
                key,
                "on a field, `handlers` stands alone, and forwards to the subcommands of a flattened type",
            );
        }
        self.optional.extend(types::inside_option(field.ty).filter(|_| clap.has("flatten")));
        self.requires_subcommand |= clap.has("subcommand") && types::inside_option(ty).is_none();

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
            for mark in
                mcp.among(&["secret", "unlogged", "unlogged_after", "description"]).filter(|_| is_nested)
            {
                errors.at(mark, format!("`{mark}` marks one argument; move it to a field of this type"));
            }
            // An excluded argument is still described, since `fixed(...)` or an operator may pass it.
            if clap.has("flatten") {
                self.excluded.push(field.ty);
            } else if !is_nested {
                self.arguments.push(field);
            }
        } else if is_nested {
            for mark in mcp.keys.iter().filter(|mark| *mark != "foreign" && *mark != "handlers") {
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
