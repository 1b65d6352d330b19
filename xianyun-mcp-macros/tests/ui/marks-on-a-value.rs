use clap::{Parser, ValueEnum};
use xianyun_mcp::Mcp;

#[derive(Parser, Mcp)]
enum Cli {
    #[mcp(expose)]
    Service { action: Option<Action> },
}

#[derive(Clone, ValueEnum, Mcp)]
enum Action {
    #[mcp(expose)]
    Start,
    #[mcp(gated)]
    Destroy,
}

fn main() {}
