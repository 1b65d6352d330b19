//! Measures xianyun-mcp beside its peers. README.md gives the method.

mod build;
mod client;
mod ordinary;
mod peers;
mod report;
mod scale;
mod status;

use anyhow::{Result, ensure};
use clap::{Parser, Subcommand};

use crate::client::Protocol;

/// Measures xianyun-mcp; with no command, beside brontes, clap-mcp and bare rmcp
#[derive(Parser)]
struct Cli {
    #[command(flatten)]
    options: Options,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(clap::Args)]
struct Options {
    /// How often the contestants take turns
    #[arg(long, global = true, default_value_t = 20, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// The protocol revision that every server is spoken to in
    #[arg(long, global = true, value_enum, default_value = "2026-07-28")]
    protocol: Protocol,
}

#[derive(Subcommand)]
enum Command {
    /// Derive time, start-up and an ordinary run of generated CLIs with 50 and 500 commands
    Scale,
    /// `status` over MCP against kubectl, on a temporary cluster
    Status {
        /// A release build of xianyun
        xianyun: std::path::PathBuf,
    },
}

fn main() -> Result<()> {
    let Cli { options, command } = Cli::parse();
    ensure!(!cfg!(debug_assertions), "run with --release: a slow client hides the servers' differences");
    match command {
        None => peers::run(&options),
        Some(Command::Scale) => scale::run(&options),
        Some(Command::Status { xianyun }) => status::run(&options, &xianyun),
    }
}
