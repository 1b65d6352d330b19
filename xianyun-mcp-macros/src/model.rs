//! What a type declares, and the rules that span several attributes.

use std::collections::HashMap;

use syn::ext::IdentExt;
use syn::{Attribute, Data, DeriveInput, Fields, Ident, Member, Type};

use crate::clap_attr::ClapAttrs;
use crate::errors::Errors;
use crate::mcp_attr::{self, CLASSES, McpAttrs, Place};
use crate::types;

const CHOICES: &str = "add one of these above it:
  #[mcp(expose)]   an agent may run it (add `read_only` if it changes nothing)
  #[mcp(gated)]    an agent may run it once a person confirms
  #[mcp(exclude)]  an agent can neither see nor run it";

/// Options that describe one tool, and so mean nothing on a group of subcommands.
const TOOL_OPTIONS: &[&str] = &["read_only", "idempotent", "name", "output"];

pub(crate) enum Item<'a> {
    Struct(Box<McpAttrs>, Contents<'a>),
    Enum(Vec<Variant<'a>>),
}

/// The fields of a struct or variant that matter to MCP.
#[derive(Default)]
pub(crate) struct Contents<'a> {
    pub(crate) arguments: Vec<Argument<'a>>,
    /// Fields whose types hold more arguments or subcommands.
    pub(crate) nested: Vec<(Member, &'a Type)>,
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
                let mcp = McpAttrs::read(&input.attrs, Place::Command, errors);
                // Only a root needs a class, and no macro can tell a root from an `Args` type.
                if !mcp.keys.is_empty() {
                    check_class(&input.ident, "command", &mcp, errors);
                }
                let contents = Contents::read(&data.fields, mcp.has("exclude"), errors);
                Self::Struct(Box::new(mcp), contents)
            }
            Data::Enum(data) => {
                forbid(
                    &input.attrs,
                    "`#[mcp]` goes on each variant, not on the enum, so that a new one cannot go unreviewed",
                    errors,
                );
                let variants: Vec<_> =
                    data.variants.iter().filter_map(|variant| Variant::read(variant, errors)).collect();
                check_unique_names(&variants, errors);
                Self::Enum(variants)
            }
            Data::Union(data) => {
                errors.at(data.union_token, "`Mcp` is derived on clap's structs and enums, not on a union");
                Self::Enum(Vec::new())
            }
        }
    }

    pub(crate) fn nested_types(&self) -> Vec<&'a Type> {
        let contents = match self {
            Self::Struct(_, contents) => vec![contents],
            Self::Enum(variants) => variants.iter().map(|variant| &variant.contents).collect(),
        };
        contents.iter().flat_map(|contents| &contents.nested).map(|(_, ty)| *ty).collect()
    }
}

impl<'a> Variant<'a> {
    fn read(variant: &'a syn::Variant, errors: &mut Errors) -> Option<Self> {
        let ident = &variant.ident;
        let clap = ClapAttrs::read(&variant.attrs);
        let mcp = McpAttrs::read(&variant.attrs, Place::Command, errors);
        let offered = mcp.among(&["expose", "gated"]).next();

        if clap.has("skip") {
            if let Some(class) = offered {
                errors.at(class, format!("clap skips `{ident}`, so it cannot be a tool; remove `{class}`"));
            }
            return None;
        }
        if clap.has("external_subcommand") {
            let message = format!(
                "`{ident}` takes any command line, which nobody can review; mark it `#[mcp(exclude)]`"
            );
            match offered {
                Some(class) => errors.at(class, message),
                None if !mcp.has("exclude") && !mcp.faulty => errors.at(ident, message),
                None => {}
            }
            return None;
        }

        check_class(ident, "subcommand", &mcp, errors);
        if offered.is_some() && (clap.has("subcommand") || clap.has("flatten")) {
            for option in mcp.among(TOOL_OPTIONS) {
                errors.at(
                    option,
                    format!(
                        "`{ident}` only groups subcommands; put `{option}` on each one that it applies to"
                    ),
                );
            }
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
                forbid(
                    &field.attrs,
                    "`#[mcp]` goes on the variant, or on the fields of the type that it holds",
                    errors,
                );
                contents.nested.push((member, &field.ty));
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
            for mark in mcp.among(&["fixed", "secret"]) {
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
        } else if clap.has("flatten") || clap.has("subcommand") {
            for mark in &mcp.keys {
                errors.at(mark, format!("`{mark}` marks one argument; move it to a field of this type"));
            }
            self.nested.push((member, field.ty));
        } else {
            self.arguments.push(field);
        }
    }
}

fn check_class(ident: &Ident, noun: &str, mcp: &McpAttrs, errors: &mut Errors) {
    let mut classes = mcp.among(CLASSES);
    let Some(class) = classes.next() else {
        if !mcp.faulty {
            errors.at(ident, format!("{noun} `{ident}` is not classified for MCP\n{CHOICES}"));
        }
        return;
    };
    if let Some(second) = classes.next() {
        errors.at(second, format!("`{ident}` is both `{class}` and `{second}`; keep one"));
    } else if class == "exclude" {
        for option in mcp.keys.iter().filter(|key| *key != class) {
            errors.at(option, format!("`{option}` does nothing on an excluded command; remove it"));
        }
    } else if let (true, Some(read_only)) = (class == "gated", mcp.get("read_only")) {
        errors.at(read_only, "a `gated` command is taken to destroy state, so it cannot be `read_only`\nremove `read_only`, or use `expose`");
    }
}

fn check_unique_names(variants: &[Variant<'_>], errors: &mut Errors) {
    let mut owners = HashMap::new();
    for variant in variants {
        let Some(name) = &variant.mcp.name else { continue };
        if let Some(first) = owners.insert(name.value(), variant.ident) {
            errors.at(
                name,
                format!("`{first}` and `{}` both have the tool name {:?}", variant.ident, name.value()),
            );
        }
    }
}

fn forbid(attributes: &[Attribute], message: &str, errors: &mut Errors) {
    for attribute in mcp_attr::attributes(attributes) {
        errors.at(attribute, message);
    }
}
