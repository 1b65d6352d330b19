use clap::Parser;
use xianyun_mcp::Mcp;

#[derive(Parser, Mcp)]
#[mcp(root)]
enum Cli {
    #[mcp(expose)]
    #[command(flatten)]
    Stock(other_crate::Stock),
    #[mcp(gated, name = "count")]
    Recount,
}

fn main() {}
