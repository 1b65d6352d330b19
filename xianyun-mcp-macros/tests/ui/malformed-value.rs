use clap::Subcommand;
use xianyun_mcp::Mcp;

#[derive(Subcommand, Mcp)]
enum Command {
    #[mcp]
    Bare,
    #[mcp(expose, read_only = false)]
    Status,
    #[mcp(expose, timeout = 90)]
    Up,
    #[mcp(expose, timeout = "soon", output)]
    Deploy,
    #[mcp(gated, consequence = "")]
    Destroy,
    #[mcp(expose read_only)]
    Logs,
}

fn main() {}
