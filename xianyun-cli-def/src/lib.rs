//! What a user of xianyun can type or read: its commands, its config file and its reports.
//!
//! Every command is classified for MCP here, so checking this crate checks that none was missed.

pub mod checkpoints;
mod cli;
pub mod config;
pub mod image_name;
pub mod reports;
pub mod workloads;

pub use cli::{
    Cli, Command, Commands, ConfigCommand, ConfigCommands, Format, PassThrough, Variables, Yes, consequence,
};
