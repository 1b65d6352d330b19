//! One argument of a command: how it is spelt on the command line, and its schema.

use std::any::TypeId;
use std::ffi::OsString;
use std::num::NonZero;

use clap::{Arg, ArgAction};
use serde_json::{Value, json};

use super::values;
use crate::shape::Field;

pub(crate) struct Input {
    pub(crate) id: String,
    /// How many subcommands below the root it is declared.
    pub(super) depth: usize,
    pub(super) global: bool,
    pub(super) place: Place,
    pub(super) form: Form,
    pub(super) delimiter: Option<char>,
    pub(super) terminator: Option<String>,
    /// How clap's errors refer to it.
    pub(super) usage: String,
    pub(crate) schema: Value,
    pub(crate) required: bool,
    pub(crate) secret: bool,
    /// Where a secret comes from when a call does not give it.
    pub(crate) secret_variable: Option<OsString>,
    pub(crate) secret_defaults: Vec<Value>,
    pub(crate) fixed: Option<Value>,
}

pub(super) enum Place {
    /// `--long`, or `-s` where there is no long form.
    Named(String),
    Positional {
        index: usize,
        last: bool,
        takes_dashes: bool,
    },
}

#[derive(Clone, Copy)]
pub(super) enum Form {
    /// A switch, and the value that its presence gives the field.
    Flag(bool),
    Count,
    One {
        json: bool,
    },
    /// A list, `per_use` items to each use of the flag, or all of them after one use.
    /// `bare` says that the flag can stand without a value, which an empty list then means.
    Many {
        json: bool,
        per_use: Option<usize>,
        bare: bool,
    },
}

impl Input {
    /// `None` for an argument that only prints help or a version.
    pub(super) fn new(field: &Field, arg: &Arg, depth: usize) -> Option<Self> {
        let json = field.json.is_some() && !field.custom_parser;
        let counts = arg.get_num_args().unwrap_or_default();
        let (fewest, most) = (counts.min_values(), counts.max_values());
        let (form, mut schema) = match arg.get_action() {
            ArgAction::SetTrue => (Form::Flag(true), json!({"type": "boolean"})),
            ArgAction::SetFalse => (Form::Flag(false), json!({"type": "boolean"})),
            ArgAction::Count => (Form::Count, integer(0, u8::MAX)),
            // It takes no value, and stands for its `default_missing_value`.
            ArgAction::Set if most == 0 => (Form::Flag(true), json!({"type": "boolean"})),
            ArgAction::Set | ArgAction::Append if !field.list => {
                (Form::One { json }, item_schema(field, arg))
            }
            action @ (ArgAction::Set | ArgAction::Append) => {
                let mut schema = json!({"type": "array", "items": item_schema(field, arg)});
                let repeats = matches!(action, ArgAction::Append);
                if fewest > 1 {
                    schema["minItems"] = fewest.into();
                }
                if !repeats && most < usize::MAX && arg.get_value_delimiter().is_none() {
                    schema["maxItems"] = most.into();
                }
                let per_use = repeats.then_some(if fewest <= 1 { 1 } else { most });
                (Form::Many { json, per_use, bare: fewest == 0 && !arg.is_positional() }, schema)
            }
            _ => return None,
        };

        if let Some(description) = description(arg) {
            schema["description"] = description.into();
        }
        if let Some(default) = default(arg, &schema, form).filter(|_| !field.secret) {
            schema["default"] = default;
        }
        let mut input = Self {
            id: arg.get_id().to_string(),
            depth,
            global: arg.is_global_set(),
            place: place(arg),
            form,
            delimiter: arg.get_value_delimiter(),
            terminator: arg.get_value_terminator().map(ToString::to_string),
            usage: arg.to_string(),
            schema,
            required: must_be_given(arg),
            secret: field.secret,
            secret_variable: arg.get_env().filter(|_| field.secret).map(ToOwned::to_owned),
            secret_defaults: arg
                .get_default_values()
                .iter()
                .filter(|_| field.secret && most > 0)
                .map(|word| word.to_string_lossy().into())
                .collect(),
            fixed: field.fixed.map(|value| value()),
        };
        if matches!(form, Form::Many { bare: true, .. }) {
            input.note("An empty list gives the option without a value.");
        }
        Some(input)
    }

    /// Adds a sentence to the description.
    pub(super) fn note(&mut self, sentence: &str) {
        self.schema["description"] = match self.schema["description"].as_str() {
            Some(before) => format!("{}. {sentence}", before.trim_end_matches('.')),
            None => sentence.to_owned(),
        }
        .into();
    }
}

/// An argument with a variable may get its value from the server's environment.
pub(super) fn must_be_given(arg: &Arg) -> bool {
    arg.is_required_set() && arg.get_env().is_none()
}

fn place(arg: &Arg) -> Place {
    match (arg.get_long(), arg.get_short()) {
        (Some(long), _) => Place::Named(format!("--{long}")),
        (None, Some(short)) => Place::Named(format!("-{short}")),
        (None, None) => Place::Positional {
            index: arg.get_index().unwrap_or_default(),
            last: arg.is_last_set(),
            takes_dashes: arg.is_allow_hyphen_values_set() || arg.is_allow_negative_numbers_set(),
        },
    }
}

fn item_schema(field: &Field, arg: &Arg) -> Value {
    let typed = match field.json {
        _ if field.custom_parser => None,
        Some(schema) => Some(schema()),
        None => scalar_schema(arg).map(|schema| narrow(schema, field)),
    };
    typed.unwrap_or_else(|| {
        let possible = arg.get_possible_values();
        let names: Vec<_> =
            possible.iter().filter(|value| !value.is_hide_set()).map(|value| value.get_name()).collect();
        if names.is_empty() { json!({"type": "string"}) } else { json!({"type": "string", "enum": names}) }
    })
}

/// The parser's type is the field's, with aliases and generics already resolved.
fn scalar_schema(arg: &Arg) -> Option<Value> {
    let parsed = arg.get_value_parser().type_id();
    macro_rules! integers {
        ($($signed:ty, $unsigned:ty;)*) => {$(
            if parsed == TypeId::of::<$signed>() || parsed == TypeId::of::<NonZero<$signed>>() {
                return Some(integer(<$signed>::MIN, <$signed>::MAX));
            } else if parsed == TypeId::of::<$unsigned>() {
                return Some(integer(0, <$unsigned>::MAX));
            } else if parsed == TypeId::of::<NonZero<$unsigned>>() {
                return Some(integer(1, <$unsigned>::MAX));
            }
        )*};
    }
    // 128-bit integers are left as text, which is the only way that JSON carries them whole.
    integers!(i8, u8; i16, u16; i32, u32; i64, u64; isize, usize;);
    if parsed == TypeId::of::<bool>() {
        Some(json!({"type": "boolean"}))
    } else if parsed == TypeId::of::<f32>() || parsed == TypeId::of::<f64>() {
        Some(json!({"type": "number"}))
    } else {
        None
    }
}

/// Bounds that JavaScript would round, or a client's signed integer overflow on, are left to clap.
fn integer(minimum: impl TryInto<i32>, maximum: impl TryInto<u32>) -> Value {
    let mut schema = json!({"type": "integer"});
    if let Ok(minimum) = minimum.try_into() {
        schema["minimum"] = minimum.into();
    }
    if let Ok(maximum) = maximum.try_into() {
        schema["maximum"] = maximum.into();
    }
    schema
}

/// Tightens an integer's bounds to those of its range check.
fn narrow(mut schema: Value, field: &Field) -> Value {
    let [low, high] = field.range.map(|range| range()).unwrap_or_default();
    for (keyword, bound) in [("minimum", low), ("maximum", high)] {
        if let Some(bound) = bound.and_then(|bound| i32::try_from(bound).ok()) {
            schema[keyword] = bound.into();
        }
    }
    schema
}

fn description(arg: &Arg) -> Option<String> {
    let mut lines: Vec<_> =
        arg.get_long_help().or(arg.get_help()).map(ToString::to_string).into_iter().collect();
    for value in arg.get_possible_values().iter().filter(|value| !value.is_hide_set()) {
        lines.extend(value.get_help().map(|help| format!("{}: {help}", value.get_name())));
    }
    (!lines.is_empty()).then(|| lines.join("\n"))
}

fn default(arg: &Arg, schema: &Value, form: Form) -> Option<Value> {
    if arg.is_hide_default_value_set() {
        return None;
    }
    let words: Vec<_> = arg.get_default_values().iter().map(|word| word.to_str()).collect::<Option<_>>()?;
    let first = *words.first()?;
    let written = match (form, arg.get_value_delimiter()) {
        (Form::Many { .. }, Some(delimiter)) => words.iter().flat_map(|word| word.split(delimiter)).collect(),
        (Form::Many { .. }, None) => words.into(),
        (Form::One { json: true }, _) => serde_json::from_str(first).ok()?,
        _ => first.into(),
    };
    values::accept(&written, schema, "").ok()
}
