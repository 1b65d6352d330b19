use clap::{Args, Parser, Subcommand};
use xianyun_mcp::Mcp;

#[derive(Parser, Mcp)]
#[mcp(root)]
enum Cli {
    #[mcp(expose)]
    Wipe(Wipe),
    #[mcp(expose, read_only)]
    Remote {
        #[command(subcommand)]
        command: Remote,
    },
    #[mcp(exclude)]
    Mcp,
}

#[derive(Args, Mcp)]
#[mcp(gated)]
struct Wipe {}

#[derive(Subcommand, Mcp)]
#[mcp(handlers = Remotes)]
enum Remote {
    #[mcp(exclude)]
    Login {
        #[mcp(secret)]
        token: String,
    },
}

fn main() {}
