use clap::{Parser, Subcommand};
use xianyun_mcp::Mcp;

#[derive(Parser, Mcp)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand, Mcp)]
enum Command {
    #[mcp(expose)]
    Up,
    #[mcp(exclude)]
    Mcp,
}

fn main() {
    xianyun_mcp::serve_if_asked::<Cli>();
}
