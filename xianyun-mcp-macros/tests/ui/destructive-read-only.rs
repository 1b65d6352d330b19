use clap::Subcommand;
use xianyun_mcp::Mcp;

#[derive(Subcommand, Mcp)]
enum Command {
    #[mcp(expose, read_only, destructive)]
    Destroy,
}

fn main() {}
