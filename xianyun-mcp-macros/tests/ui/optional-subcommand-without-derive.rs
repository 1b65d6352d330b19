use clap::{Parser, Subcommand};
use xianyun_mcp::Mcp;

#[derive(Parser, Mcp)]
struct Cli {
    #[command(subcommand)]
    command: Option<Box<Command>>,
}

#[derive(Subcommand)]
enum Command {
    Up,
}

fn main() {}
