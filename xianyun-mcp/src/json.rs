//! An argument that is a nested object.

use std::ops::{Deref, DerefMut};
use std::str::FromStr;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;

/// An argument that is JSON text on the command line, and a nested input with `T`'s schema over MCP.
///
/// Over MCP a key that `T` does not have is refused, and a `null` member counts as absent. Use
/// [`serde_json::Map`] for an object with any keys.
///
/// ```
/// use clap::Parser;
/// use xianyun_mcp::{Json, Mcp};
///
/// #[derive(Clone, serde::Deserialize, schemars::JsonSchema)]
/// struct Order {
///     item: String,
///     count: Option<u8>,
/// }
///
/// #[derive(Parser, Mcp)]
/// #[mcp(expose)]
/// struct Place {
///     #[arg(long)]
///     order: Json<Order>,
/// }
///
/// let place = Place::parse_from(["place", "--order", r#"{"item": "tea"}"#]);
/// assert_eq!(place.order.item, "tea");
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Json<T>(pub T);

// Without the `JsonSchema` bound, a type that lacks it would quietly become a text input.
impl<T: DeserializeOwned + JsonSchema> FromStr for Json<T> {
    type Err = serde_json::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        serde_json::from_str(text).map(Self)
    }
}

impl<T> Deref for Json<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> DerefMut for Json<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}
