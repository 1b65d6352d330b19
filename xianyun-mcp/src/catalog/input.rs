//! One argument of a command: how it is spelt on the command line, and its schema.

use std::any::TypeId;
use std::num::NonZero;

use clap::{Arg, ArgAction};
use serde_json::{Value, json};

use super::arguments::Declared;
use super::{BadInput, values};
use crate::shape::Field;

/// The input that holds an external subcommand's words.
pub(super) const EXTERNAL: &str = "command";

pub(crate) struct Input {
    pub(crate) id: String,
    /// How many subcommands below the root it is declared.
    pub(super) depth: usize,
    pub(super) global: bool,
    /// It has a global's id, so clap gives its value to every command on the path.
    pub(super) shared: bool,
    pub(super) place: Place,
    pub(super) form: Form,
    pub(super) delimiter: Option<char>,
    pub(super) terminator: Option<String>,
    /// How clap's errors refer to it.
    pub(super) usage: String,
    pub(crate) schema: Value,
    pub(crate) required: bool,
    /// A call needs it or one of its alternatives, so even a brief list shows it.
    pub(crate) essential: bool,
    pub(crate) secret: bool,
    /// The audit log leaves out what follows this in a value, which is all of it if this is empty.
    pub(crate) unlogged_after: Option<&'static str>,
    /// Its value is shown to a person, but neither to an agent nor in the audit log.
    pub(super) is_private: bool,
    pub(crate) foreign: bool,
    /// It has a `description` for agents, which stands in place of all its help.
    pub(super) is_described: bool,
    pub(super) fixed: Option<(Value, Source)>,
    /// The sentences that follow its help, short or long.
    pub(super) notes: Vec<String>,
}

/// Who fixed an argument.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Source {
    /// `fixed = value`
    Field,
    /// `fixed(id = value)`
    Command,
    /// The setting `set`.
    Setting,
}

pub(super) enum Place {
    /// `--long`, or `-s` where there is no long form.
    Named(String),
    Positional {
        index: usize,
        last: bool,
        takes_dashes: bool,
    },
    /// The words of an external subcommand, which end the line.
    External,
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
    pub(super) fn new(declared: &Declared<'_>) -> Self {
        let Declared { arg, ref field, depth, foreign } = *declared;
        let json = field.json.is_some() && !field.custom_parser;
        let counts = arg.get_num_args().unwrap_or_default();
        let (fewest, most) = (counts.min_values(), counts.max_values());
        let (form, mut schema) = match arg.get_action() {
            ArgAction::SetTrue => (Form::Flag(true), json!({"type": "boolean"})),
            ArgAction::SetFalse => (Form::Flag(false), json!({"type": "boolean"})),
            ArgAction::Count => (Form::Count, integer(0, u8::MAX)),
            // It takes no value, and stands for its `default_missing_value`.
            ArgAction::Set if most == 0 => (Form::Flag(true), json!({"type": "boolean"})),
            _ if !field.list => (Form::One { json }, item_schema(field, arg)),
            action => {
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
        };

        if let Some(description) = field.description.map(str::to_owned).or_else(|| short_help(arg)) {
            schema["description"] = description.into();
        }
        if let Some(default) = default(arg, &schema, form).filter(|_| !field.secret) {
            schema["default"] = default;
        }
        let mut input = Self {
            id: arg.get_id().to_string(),
            depth,
            global: arg.is_global_set(),
            shared: arg.is_global_set(),
            place: place(arg),
            form,
            delimiter: arg.get_value_delimiter(),
            terminator: arg.get_value_terminator().map(ToString::to_string),
            usage: arg.to_string(),
            schema,
            required: must_be_given(arg),
            essential: false,
            secret: field.secret,
            unlogged_after: field.unlogged_after,
            is_private: false,
            foreign,
            is_described: field.description.is_some(),
            fixed: None,
            notes: Vec::new(),
        };
        if matches!(form, Form::Many { bare: true, .. }) {
            input.note("An empty list gives the option without a value.");
        }
        input
    }

    /// Where the part of a value starts that the audit log leaves out.
    pub(crate) fn unlogged_from(&self, text: &str) -> Option<usize> {
        self.unlogged_after.and_then(|mark| Some(text.find(mark)? + mark.len()))
    }

    pub(super) fn external(depth: usize, required: bool) -> Self {
        let description = "The command to run and its arguments, one word an item. No shell reads them.";
        let mut schema = json!({"type": "array", "items": {"type": "string"}, "description": description});
        if required {
            schema["minItems"] = 1.into();
        }
        Self {
            id: EXTERNAL.to_owned(),
            depth,
            global: false,
            shared: false,
            place: Place::External,
            form: Form::Many { json: false, per_use: None, bare: false },
            delimiter: None,
            terminator: None,
            usage: String::new(),
            schema,
            required,
            essential: true,
            secret: false,
            unlogged_after: None,
            is_private: false,
            foreign: false,
            is_described: true,
            fixed: None,
            notes: Vec::new(),
        }
    }

    pub(super) fn is_external(&self) -> bool {
        matches!(self.place, Place::External)
    }

    pub(crate) fn fixed_value(&self) -> Option<&Value> {
        self.fixed.as_ref().map(|(value, _)| value)
    }

    /// Whether it is fixed to a value that shows on the command line, unlike a switch that is off.
    pub(super) fn is_always_passed(&self) -> bool {
        self.fixed_value().is_some_and(|value| match self.form {
            Form::Flag(when_present) => *value == when_present,
            Form::Count => *value != 0,
            Form::One { .. } | Form::Many { bare: true, .. } => true,
            Form::Many { .. } => *value != json!([]),
        })
    }

    /// An operator writes a value as on the command line, so text is left for clap to judge.
    pub(super) fn read_pin(&self, pin: &Value) -> Result<Value, BadInput> {
        let word = json!({"type": "string"});
        let as_word = |value: &Value| match value {
            Value::Bool(switch) => Ok(switch.to_string().into()),
            _ => values::accept(value, &word, &self.id),
        };
        match self.form {
            Form::One { json: false } => as_word(pin),
            Form::Many { json: false, .. } => {
                let decoded = pin.as_str().and_then(|text| serde_json::from_str::<Vec<Value>>(text).ok());
                match (decoded.as_ref().or(pin.as_array()), pin.as_str().zip(self.delimiter)) {
                    (Some(items), _) => items.iter().map(as_word).collect(),
                    (None, Some((text, delimiter))) => Ok(text.split(delimiter).collect()),
                    (None, None) => Ok(json!([as_word(pin)?])),
                }
            }
            _ => values::accept(pin, &self.schema, &self.id),
        }
    }

    /// Adds a sentence to the description.
    pub(super) fn note(&mut self, sentence: &str) {
        self.schema["description"] =
            append(self.schema["description"].as_str().unwrap_or_default(), sentence).into();
        self.notes.push(sentence.to_owned());
    }
}

/// What clap alone can tell about an argument whose field the derive has not seen.
pub(super) fn infer_field(arg: &Arg) -> Field {
    let takes_several = arg.get_num_args().is_some_and(|counts| counts.max_values() > 1);
    Field { list: takes_several || matches!(arg.get_action(), ArgAction::Append), ..Field::EMPTY }
}

pub(super) fn append(text: &str, sentence: &str) -> String {
    if text.is_empty() { sentence.to_owned() } else { format!("{}. {sentence}", text.trim_end_matches('.')) }
}

pub(super) fn first_paragraph(text: &str) -> &str {
    text.trim().split("\n\n").next().unwrap_or_default()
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

fn short_help(arg: &Arg) -> Option<String> {
    let long = || arg.get_long_help().map(|help| first_paragraph(&help.to_string()).to_owned());
    with_value_help(arg.get_help().map(ToString::to_string).or_else(long), arg, first_paragraph)
}

pub(super) fn long_help(arg: &Arg) -> Option<String> {
    with_value_help(arg.get_long_help().or(arg.get_help()).map(ToString::to_string), arg, str::trim)
}

fn with_value_help(help: Option<String>, arg: &Arg, part: fn(&str) -> &str) -> Option<String> {
    let mut lines: Vec<_> = help.into_iter().collect();
    for value in arg.get_possible_values().iter().filter(|value| !value.is_hide_set()) {
        lines.extend(
            value.get_help().map(|help| format!("{}: {}", value.get_name(), part(&help.to_string()))),
        );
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
