use clap::{Args, Parser, Subcommand};
use xianyun_mcp::Mcp;

#[derive(Parser, Mcp)]
enum Cli {
    #[mcp(expose)]
    #[command(subcommand)]
    Config(Config),
    #[mcp(expose)]
    Deploy {
        #[command(flatten)]
        options: Options,
    },
    #[mcp(exclude)]
    #[command(subcommand)]
    Private(Config),
}

#[derive(Subcommand)]
enum Config {
    Reset,
}

#[derive(Args)]
struct Options {}

fn main() {}
