use clap::Subcommand;
use xianyun_mcp::Mcp;

#[derive(Subcommand, Mcp)]
enum Command {
    #[mcp(gated, read_only)]
    Destroy,
}

fn main() {}
