//! Takes a field's type apart the way clap does: by its spelling, not by what it resolves to.

use syn::{GenericArgument, PathArguments, PathSegment, Type};

/// The type of one value of a field, and how many the field holds.
pub(crate) struct Peeled<'a> {
    pub(crate) value: &'a Type,
    pub(crate) list: bool,
}

pub(crate) fn peel(field: &Type) -> Peeled<'_> {
    let present = wrapped(field, "Option").unwrap_or(field);
    // `Option<Option<T>>` is a flag with no value or one, so it is a list too.
    match wrapped(present, "Vec").or_else(|| wrapped(present, "Option")) {
        Some(value) => Peeled { value, list: true },
        None => Peeled { value: present, list: false },
    }
}

/// What an `Option` holds, if the type is one.
pub(crate) fn inside_option(field: &Type) -> Option<&Type> {
    wrapped(field, "Option")
}

/// The type of a flattened or subcommand field that needs the derive, so that an error names that one.
pub(crate) fn innermost(field: &Type) -> &Type {
    let present = inside_option(field).unwrap_or(field);
    wrapped(present, "Box").unwrap_or(present)
}

/// Whether clap lets a field of this type be left out, with no attribute saying so.
pub(crate) fn is_optional(field: &Type) -> bool {
    matches!(field, Type::Tuple(unit) if unit.elems.is_empty())
        || only_segment(field)
            .is_some_and(|segment| ["Option", "Vec", "bool"].iter().any(|name| segment.ident == name))
}

/// Whether it is one of std's types, which need no probe. A large CLI compiles faster for that.
pub(crate) fn is_standard(value: &Type) -> bool {
    const NAMES: &[&str] =
        &["String", "PathBuf", "bool", "u8", "u16", "u32", "u64", "usize", "i32", "i64", "f64"];
    only_segment(value).is_some_and(|segment| NAMES.contains(&segment.ident.to_string().as_str()))
}

fn wrapped<'a>(outer: &'a Type, wrapper: &str) -> Option<&'a Type> {
    let segment = only_segment(outer).filter(|segment| segment.ident == wrapper)?;
    let PathArguments::AngleBracketed(generics) = &segment.arguments else {
        return None;
    };
    match generics.args.first()? {
        GenericArgument::Type(inner) => Some(inner),
        _ => None,
    }
}

fn only_segment(ty: &Type) -> Option<&PathSegment> {
    match ty {
        Type::Group(group) => only_segment(&group.elem),
        Type::Path(path) if path.qself.is_none() && path.path.segments.len() == 1 => {
            path.path.segments.first()
        }
        _ => None,
    }
}
