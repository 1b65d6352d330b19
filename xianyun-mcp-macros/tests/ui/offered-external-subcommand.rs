use clap::Subcommand;
use xianyun_mcp::Mcp;

#[derive(Subcommand, Mcp)]
enum Offered {
    #[mcp(gated)]
    #[command(external_subcommand)]
    Plugin(Vec<String>),
}

#[derive(Subcommand, Mcp)]
enum Unmarked {
    #[command(external_subcommand)]
    Plugin(Vec<String>),
}

fn main() {}
