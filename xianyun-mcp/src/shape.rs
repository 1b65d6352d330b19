//! What the derive writes down about a type. Not public API.

#![allow(missing_docs)]

use std::marker::PhantomData;
use std::time::Duration;

use schemars::JsonSchema;
use serde_json::Value;

use crate::Json;
use crate::catalog::schema;

/// A clap type whose commands are all classified for MCP.
///
/// Derive it. The [crate's manual](crate) lists the annotations.
#[diagnostic::on_unimplemented(
    message = "`{Self}` does not derive `Mcp`",
    label = "its commands and arguments are not classified",
    note = "add `Mcp` to its `#[derive(...)]`, or keep it from agents with `#[mcp(exclude)]` where it is used"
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

/// A struct, an enum or the inside of a variant. Excluded fields are left out.
pub struct Shape {
    pub name: &'static str,
    pub marks: Option<Marks>,
    pub fields: &'static [Field],
    pub nested: &'static [&'static Shape],
    pub variants: &'static [Variant],
}

pub struct Variant {
    pub spelling: Spelling,
    pub marks: Marks,
    pub shape: Shape,
}

pub enum Spelling {
    /// The variant's name in clap's usual case, which `rename_all` may have changed.
    Derived(&'static str),
    Explicit(fn() -> String),
    Flattened,
}

/// Ordered by strictness.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Class {
    #[default]
    Expose,
    Gated,
    Exclude,
}

#[derive(Clone, Copy, Default)]
pub struct Marks {
    pub class: Class,
    pub read_only: bool,
    pub idempotent: bool,
    pub review: bool,
    pub in_process: bool,
    pub name: Option<&'static str>,
    pub consequence: Option<&'static str>,
    pub timeout: Option<Duration>,
    pub output: Option<fn() -> Value>,
}

pub struct Field {
    pub id: Id,
    pub list: bool,
    pub custom_parser: bool,
    pub range: Option<fn() -> Bounds>,
    pub json: Option<fn() -> Value>,
    pub secret: bool,
    pub fixed: Option<fn() -> Value>,
}

/// The least and the greatest value that a range check lets through.
pub type Bounds = [Option<i128>; 2];

pub enum Id {
    Derived(&'static str),
    Explicit(fn() -> String),
}

/// Finds [`Json`] behind any alias: the inherent constant wins over [`NotJson`]'s where it exists.
pub struct Probe<T: ?Sized>(PhantomData<T>);

impl<T: JsonSchema> Probe<Json<T>> {
    pub const SCHEMA: Option<fn() -> Value> = Some(schema::of_input::<T>);
}

pub trait NotJson {
    const SCHEMA: Option<fn() -> Value> = None;
}

impl<T: ?Sized> NotJson for Probe<T> {}

pub fn output_schema<T: JsonSchema>() -> Value {
    schema::of_output::<T>()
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
