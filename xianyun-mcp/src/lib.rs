#![doc = include_str!("../README.md")]
#![cfg_attr(target_os = "linux", forbid(unsafe_code))]

// Lets the derive name this crate the same way in its own tests.
extern crate self as xianyun_mcp;

mod app;
mod audit;
mod builder;
mod catalog;
mod commands;
mod context;
mod dispatch;
mod environment;
mod exit;
mod files;
#[cfg(feature = "http")]
mod http;
mod inbox;
mod json;
mod program;
mod redact;
mod review;
mod server;
mod settings;
mod shape;
mod stdio;
mod text;

/// The version of `schemars` whose `JsonSchema` is needed by [`Json`] and `output = Type`.
pub use schemars;
pub use xianyun_mcp_macros::Mcp;

pub use crate::app::BoxError;
pub use crate::builder::{Builder, assert_valid, parse_or_serve, serve_if_asked};
pub use crate::context::{Context, Output};
pub use crate::dispatch::{Application, Dispatch, Pending, Report};
pub use crate::exit::Exit;
pub use crate::files::config_files;
pub use crate::json::Json;
pub use crate::review::{FINGERPRINT_VARIABLE, NotConfirmed, Review, reviewed_fingerprint};
pub use crate::shape::Mcp;

/// For the derive's code alone, which is released in step with this crate. Rename it with each version.
#[doc(hidden)]
pub mod __private_0_1_0 {
    pub use crate::dispatch::private::*;
    pub use crate::shape::*;
    pub use crate::{Application, Dispatch, Pending, Report, Review};
}
