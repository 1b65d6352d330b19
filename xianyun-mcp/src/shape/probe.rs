//! Asks a type what it implements. An inherent constant wins over [`Otherwise`]'s where its bounds hold.

use std::marker::PhantomData;

use schemars::JsonSchema;

use super::{Make, Mcp, Shape};
use crate::Json;
use crate::catalog::schema;

pub struct Probe<T: ?Sized>(PhantomData<T>);

impl<T: JsonSchema> Probe<Json<T>> {
    pub const SCHEMA: Option<Make> = Some(schema::of_input::<T>);
}

impl<T: Mcp> Probe<T> {
    pub const SHAPE: Option<&'static Shape> = Some(T::__SHAPE);
    pub const MARKS: PhantomData<T> = PhantomData;
}

impl<T: Mcp> Probe<Json<T>> {
    pub const MARKS: PhantomData<T> = PhantomData;
}

pub trait Otherwise {
    const SCHEMA: Option<Make> = None;
    const SHAPE: Option<&'static Shape> = None;
    const MARKS: PhantomData<()> = PhantomData;
}

impl<T: ?Sized> Otherwise for Probe<T> {}

#[diagnostic::on_unimplemented(
    message = "`{Self}` is an argument's value here, where its `#[mcp(...)]` marks have no effect",
    label = "an agent could send any value of this type",
    note = "to give each value a class, make them subcommands with `#[command(subcommand)]`",
    note = "otherwise remove `Mcp` and the marks from `{Self}`, and mark the command or this field"
)]
pub trait Unmarked {}

#[diagnostic::do_not_recommend]
impl Unmarked for () {}

pub fn unmarked<T: Unmarked>(_: PhantomData<T>) {}
