use clap::{Parser, Subcommand};
use xianyun_mcp::Mcp;

#[derive(Parser, Mcp)]
#[mcp(root)]
enum Cli {
    #[mcp(expose)]
    #[command(subcommand)]
    Config(Config),
    #[mcp(gated, name = "config_show")]
    Reset,
    #[mcp(expose, also(expose, name = "up"))]
    Start,
    #[mcp(expose)]
    Up,
}

#[derive(Subcommand, Mcp)]
enum Config {
    #[mcp(expose)]
    Show,
}

#[derive(Parser, Mcp)]
#[mcp(root, rename_all = "camelCase")]
enum Renamed {
    #[mcp(expose)]
    #[command(subcommand)]
    Config(Config),
    #[mcp(expose)]
    ConfigShow,
}

fn main() {}
