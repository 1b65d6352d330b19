//! A plain MCP client and a few helpers, for testing servers through their real executables.
//!
//! The client shares no code with the server, and sends whatever a test tells it to.

mod client;
pub mod http;
pub mod real_clients;
mod reply;
mod support;

pub use crate::client::{Client, Era, accept, decline};
pub use crate::http::HttpServer;
pub use crate::reply::Reply;
pub use crate::support::{PATIENCE, eventually, is_alive, isolate, memory_kib, signal, skip};
