use clap::Subcommand;
use xianyun_mcp::Mcp;

#[derive(Subcommand, Mcp)]
enum Offered {
    #[mcp(expose)]
    #[command(external_subcommand)]
    Plugin(Vec<String>),
}

#[derive(Subcommand, Mcp)]
enum Unmarked {
    #[command(external_subcommand)]
    Plugin(Vec<String>),
}

#[derive(Subcommand, Mcp)]
enum Further {
    #[mcp(gated, also(expose, name = "unasked"))]
    #[command(external_subcommand)]
    Plugin(Vec<String>),
}

fn main() {}
