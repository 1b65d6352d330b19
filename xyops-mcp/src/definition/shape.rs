//! The language in which [`kinds`](super::kinds) describes xyOps's definitions.
//!
//! One description serves both to check a definition and to tell an agent what is expected.

use std::collections::BTreeMap;

use crate::input::RESERVED_NAMES;

/// The end of the year 9999. A time in milliseconds lies beyond it.
pub const LAST_TIME: i64 = 253_402_300_799;
const MAX_LINE_BYTES: usize = 4096;
const MAX_NAME_BYTES: usize = 256;

/// What a value must be.
#[derive(Clone, Copy)]
pub enum Shape {
    Any,
    Switch,
    Text(&'static Pattern),
    Choice(&'static [&'static str]),
    Integer(i64, i64),
    Number(i64, i64),
    /// A day of the month, counted from either end.
    Day,
    /// Unix seconds, or a delay such as `3 days`.
    Due,
    /// The items' shape, and their least and greatest number.
    List(&'static Shape, usize, usize),
    /// An object or a list, with any content.
    Collection,
    /// Values for the parameters that a plugin or an event defines.
    Params,
    /// Parameters that xyOps itself puts in the environment of a process.
    Environment,
    Record(&'static [Field]),
    /// An object of one of the family's kinds.
    OneOf(&'static Family),
}

/// A set of strings.
pub struct Pattern {
    pub expected: &'static str,
    pub accepts: fn(&str) -> bool,
}

#[derive(Clone, Copy)]
pub struct Field {
    pub name: &'static str,
    pub shape: Shape,
    pub need: Need,
    pub note: &'static str,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Need {
    Required,
    Optional,
    /// xyOps's manual calls it optional and its code takes it for granted, so an empty one is added.
    Supplied,
}

/// Objects that one field tells apart, such as triggers by `type`.
pub struct Family {
    pub noun: &'static str,
    pub tag: &'static str,
    pub common: &'static [Field],
    pub kinds: &'static [Kind],
}

pub struct Kind {
    pub name: &'static str,
    pub about: &'static str,
    /// In groups, which kinds can share.
    pub fields: &'static [&'static [Field]],
    /// At least one of these must be set, and be neither empty, false nor 0.
    pub any_of: &'static [&'static str],
}

pub const fn required(name: &'static str, shape: Shape) -> Field {
    Field { name, shape, need: Need::Required, note: "" }
}

pub const fn optional(name: &'static str, shape: Shape) -> Field {
    Field { need: Need::Optional, ..required(name, shape) }
}

pub const fn supplied(name: &'static str, shape: Shape) -> Field {
    Field { need: Need::Supplied, ..required(name, shape) }
}

pub const fn kind(name: &'static str, about: &'static str, fields: &'static [&'static [Field]]) -> Kind {
    Kind { name, about, fields, any_of: &[] }
}

impl Field {
    pub const fn note(self, note: &'static str) -> Self {
        Self { note, ..self }
    }

    pub fn expected(&self) -> String {
        match self.note {
            "" => self.shape.expected(),
            note => format!("{} ({note})", self.shape.expected()),
        }
    }
}

impl Kind {
    pub const fn any_of(self, any_of: &'static [&'static str]) -> Self {
        Self { any_of, ..self }
    }

    pub fn fields(&self) -> impl Iterator<Item = &'static Field> + use<> {
        self.fields.iter().copied().flatten()
    }
}

impl Family {
    pub fn kind(&self, name: &str) -> Option<&'static Kind> {
        self.kinds.iter().find(|kind| kind.name == name)
    }

    pub fn names(&self) -> String {
        self.kinds.iter().map(|kind| kind.name).collect::<Vec<_>>().join(", ")
    }
}

impl Shape {
    /// Completes the sentence "it must be …".
    pub fn expected(&self) -> String {
        match *self {
            Self::Any => "any value".into(),
            Self::Switch => "true or false".into(),
            Self::Text(pattern) => pattern.expected.into(),
            Self::Choice(names) => format!("one of {}", names.join(", ")),
            Self::Integer(least, LAST_TIME) => format!("a time in Unix seconds, {least} to {LAST_TIME}"),
            Self::Integer(least, most) => format!("a whole number from {least} to {most}"),
            Self::Number(least, most) => format!("a number from {least} to {most}"),
            Self::Day => "a whole number from 1 to 31, or from -1 (the last day) to -7".into(),
            Self::Due => "a time in Unix seconds, or a delay such as \"3 days\"".into(),
            Self::List(item, 0, most) => format!("a list of up to {most}, each {}", item.expected()),
            Self::List(item, least, most) => format!("a list of {least} to {most}, each {}", item.expected()),
            Self::Collection => "an object or a list".into(),
            Self::Params | Self::Environment => "an object".into(),
            Self::Record([]) => "an empty object".into(),
            Self::Record(fields) => {
                format!("an object with {}", fields.iter().map(|it| it.name).collect::<Vec<_>>().join(", "))
            }
            Self::OneOf(family) => format!("an object that defines one {}", family.noun),
        }
    }
}

/// What each field must be, by name. The fields of a nested record are named by their path.
pub fn describe<'a>(fields: impl IntoIterator<Item = &'a Field>) -> BTreeMap<String, String> {
    let mut described = BTreeMap::new();
    for field in fields {
        let need = if field.need == Need::Required { "required: " } else { "" };
        described.insert(field.name.to_owned(), format!("{need}{}", field.expected()));
        let (inner, step) = match field.shape {
            Shape::Record(inner) => (inner, "."),
            Shape::List(Shape::Record(inner), ..) => (*inner, "[]."),
            _ => continue,
        };
        let nested = describe(inner).into_iter();
        described.extend(nested.map(|(name, text)| (format!("{}{step}{name}", field.name), text)));
    }
    described
}

/// Whether `text` is short, safe as a JavaScript key, and made of letters, digits, `_` and `others`.
pub fn is_name(text: &str, others: &str) -> bool {
    (1..=MAX_NAME_BYTES).contains(&text.len())
        && text.chars().all(|it| it.is_ascii_alphanumeric() || it == '_' || others.contains(it))
        && !RESERVED_NAMES.contains(&text)
}

pub fn is_line(text: &str) -> bool {
    text.len() <= MAX_LINE_BYTES
}
