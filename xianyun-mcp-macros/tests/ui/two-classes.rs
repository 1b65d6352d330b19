use clap::Subcommand;
use xianyun_mcp::Mcp;

#[derive(Subcommand, Mcp)]
enum Command {
    #[mcp(expose, gated)]
    Destroy,
    #[mcp(gated)]
    #[mcp(exclude)]
    Shell,
    #[mcp(expose, expose)]
    Status,
}

fn main() {}
