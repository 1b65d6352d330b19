//! What the derive writes down about a type. Not public API.

#![allow(missing_docs)]

mod check;
mod message;
mod probe;

use std::time::Duration;

pub use clap::Args;
use clap::Command;
use schemars::JsonSchema;
use serde_json::Value;

pub use self::check::{check_handlers, check_root, slots};
pub use self::probe::{Otherwise, Probe, unmarked};
use crate::catalog::schema;

/// A clap type whose commands are all classified for MCP.
///
/// Derive it. The [crate's manual](crate) lists the annotations.
#[diagnostic::on_unimplemented(
    message = "`{Self}` does not derive `Mcp`",
    label = "its commands and arguments are not classified",
    note = "add `Mcp` to its `#[derive(...)]`, or keep it from agents with `#[mcp(exclude)]` where it is used",
    note = "if it is another crate's `Args` type, `#[mcp(foreign)]` on the field offers its arguments"
)]
pub trait Mcp {
    #[doc(hidden)]
    const __SHAPE: &'static Shape;

    /// Appends the index of each variant that this value is, outermost first.
    #[doc(hidden)]
    fn __trace(&self, variants: &mut Vec<usize>);
}

#[diagnostic::do_not_recommend]
impl<T: Mcp> Mcp for Box<T> {
    const __SHAPE: &'static Shape = T::__SHAPE;

    fn __trace(&self, variants: &mut Vec<usize>) {
        T::__trace(self, variants);
    }
}

#[diagnostic::do_not_recommend]
impl<T: Mcp> Mcp for Option<T> {
    const __SHAPE: &'static Shape = T::__SHAPE;

    fn __trace(&self, variants: &mut Vec<usize>) {
        if let Some(present) = self {
            present.__trace(variants);
        }
    }
}

/// A struct, an enum or the inside of a variant. Excluded subcommands' types are left out.
pub struct Shape {
    pub name: &'static str,
    /// Its file and line.
    pub place: &'static str,
    /// The package that defines it, whose name clap gives a command that has none.
    pub package: Option<&'static str>,
    pub command: Option<&'static str>,
    pub rename_all: Option<Case>,
    pub marks: Option<Marks>,
    pub fields: &'static [Field],
    pub flattened: &'static [Flattened],
    pub nested: &'static [&'static Shape],
    pub variants: &'static [Variant],
    /// The groups whose presence decides whether a flattened `Option` is `Some`.
    pub optional_groups: &'static [fn() -> Option<clap::Id>],
    pub needs: Need,
    /// An attribute of clap's gives it arguments that no field accounts for.
    pub has_unseen_arguments: bool,
    /// clap's `rename_all` applies to its name.
    pub is_respelt: bool,
    /// Its dispatch goes on to its subcommands' handlers.
    pub forwards: bool,
}

/// A flattened type that is `foreign` or excluded, and so need not have the derive.
pub struct Flattened {
    /// If it has the derive all the same, its fields' marks hold.
    pub shape: Option<&'static Shape>,
    /// Adds its arguments to a command.
    pub add: fn(Command) -> Command,
    pub is_offered: bool,
}

/// What must follow a command. Of several types that make up one command, the last in this order decides.
#[derive(Clone, Copy)]
pub enum Need {
    Nothing,
    Subcommand,
    /// An attribute tells clap.
    Unknown,
}

impl Shape {
    pub const EMPTY: Self = Self {
        name: "",
        place: "",
        package: None,
        command: None,
        rename_all: None,
        marks: None,
        fields: &[],
        flattened: &[],
        nested: &[],
        variants: &[],
        optional_groups: &[],
        needs: Need::Nothing,
        has_unseen_arguments: false,
        is_respelt: false,
        forwards: false,
    };

    /// The subcommand that holds the server, if this is the root.
    pub(crate) const fn server_command(&self) -> &'static str {
        match self.command {
            Some(name) => name,
            None => "mcp",
        }
    }

    /// Whether a subcommand has this name, as far as can be told without running clap.
    pub(crate) const fn has_subcommand(&self, name: &str) -> bool {
        let (mut nested, mut variants) = (self.nested, self.variants);
        while let [shape, rest @ ..] = nested {
            if shape.has_subcommand(name) {
                return true;
            }
            nested = rest;
        }
        while let [variant, rest @ ..] = variants {
            match variant.spelling {
                Spelling::Derived(spelt) | Spelling::Literal(spelt) if is_same(spelt, name) => return true,
                Spelling::Flattened if variant.shape.has_subcommand(name) => return true,
                _ => variants = rest,
            }
        }
        false
    }
}

/// `==`, which is not yet `const`.
const fn is_same(left: &str, right: &str) -> bool {
    let (mut left, mut right) = (left.as_bytes(), right.as_bytes());
    while let ([one, ones @ ..], [other, others @ ..]) = (left, right) {
        if *one != *other {
            return false;
        }
        (left, right) = (ones, others);
    }
    left.is_empty() && right.is_empty()
}

pub struct Variant {
    pub spelling: Spelling,
    pub marks: Marks,
    pub shape: Shape,
}

pub enum Spelling {
    /// The variant's name in clap's usual case, which clap's `rename_all` may have changed.
    Derived(&'static str),
    Literal(&'static str),
    Computed(fn() -> String),
    Flattened,
    External,
}

#[derive(Clone, Copy)]
pub enum Case {
    Snake,
    Kebab,
    Camel,
    Pascal,
    ScreamingSnake,
}

/// Ordered by strictness.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Class {
    Expose,
    Gated,
    Exclude,
}

/// Gives a fixed value, or a schema.
pub type Make = fn() -> Value;

#[derive(Clone, Copy)]
pub struct Marks {
    pub class: Class,
    pub read_only: bool,
    pub idempotent: bool,
    pub destructive: bool,
    pub open_world: bool,
    pub review: bool,
    pub in_process: bool,
    pub stdin: bool,
    pub name: Option<&'static str>,
    pub description: Option<&'static str>,
    pub consequence: Option<&'static str>,
    pub timeout: Option<Duration>,
    pub output: Option<Make>,
    pub produces: Option<&'static str>,
    pub fixed: &'static [(&'static str, Make)],
    pub without: &'static [&'static str],
    pub only: Option<&'static [&'static str]>,
    pub also: &'static [Marks],
}

impl Marks {
    pub const EMPTY: Self = Self {
        class: Class::Expose,
        read_only: false,
        idempotent: false,
        destructive: false,
        open_world: false,
        review: false,
        in_process: false,
        stdin: false,
        name: None,
        description: None,
        consequence: None,
        timeout: None,
        output: None,
        produces: None,
        fixed: &[],
        without: &[],
        only: None,
        also: &[],
    };
}

#[derive(Clone, Copy)]
pub struct Field {
    pub id: Id,
    pub list: bool,
    pub custom_parser: bool,
    pub range: Option<fn() -> Bounds>,
    pub requires: &'static [&'static str],
    pub json: Option<Make>,
    pub excluded: bool,
    pub secret: bool,
    pub unlogged_after: Option<&'static str>,
    pub description: Option<&'static str>,
    pub fixed: Option<Make>,
}

impl Field {
    pub const EMPTY: Self = Self {
        id: Id::Known(""),
        list: false,
        custom_parser: false,
        range: None,
        requires: &[],
        json: None,
        excluded: false,
        secret: false,
        unlogged_after: None,
        description: None,
        fixed: None,
    };

    /// Most fields are like this, and a call compiles faster than a struct.
    pub const fn plain(id: Id) -> Self {
        Self { id, ..Self::EMPTY }
    }
}

/// The least and the greatest value that a range check lets through.
pub type Bounds = [Option<i128>; 2];

#[derive(Clone, Copy)]
pub enum Id {
    Known(&'static str),
    Computed(fn() -> String),
}

#[diagnostic::on_unimplemented(
    message = "`{Self}` has no JSON schema, which `output` needs",
    label = "a tool's result is described by this type's schema",
    note = "add `schemars::JsonSchema` to its `#[derive(...)]`, with `schemars = \"1\"` among the dependencies"
)]
pub trait OutputType {
    fn schema() -> Value;
}

#[diagnostic::do_not_recommend]
impl<T: JsonSchema> OutputType for T {
    fn schema() -> Value {
        schema::of_output::<T>()
    }
}

pub fn command_name(name: impl Into<clap::builder::Str>) -> String {
    name.into().to_string()
}

pub fn argument_id(id: impl Into<clap::Id>) -> String {
    id.into().to_string()
}

pub fn fixed(value: impl Into<Value>) -> Value {
    value.into()
}
