//! The generated code must not trip an adopter's lints, or clash with their names.

#![forbid(unsafe_code)]
#![deny(warnings, rust_2018_idioms, clippy::pedantic)]
#![allow(dead_code)]

use clap::{Args, Parser, Subcommand};
use xianyun_mcp::Mcp;

struct Vec;
struct Shape;
const LIMIT: i64 = 9;

#[derive(Parser, Mcp)]
struct Cli {
    #[command(flatten)]
    shared: Option<Shared>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Args, Mcp)]
struct Shared {
    #[arg(long, value_parser = -1..LIMIT)]
    level: Option<i64>,
}

#[derive(Subcommand, Mcp)]
enum Command {
    #[mcp(gated, timeout = "1m 30s")]
    Only,
}

#[test]
fn it_compiles_and_is_valid() {
    xianyun_mcp::assert_valid::<Cli>();
}
