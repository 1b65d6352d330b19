use clap::{Args, Subcommand};
use xianyun_mcp::Mcp;

#[derive(Subcommand, Mcp)]
#[mcp(expose)]
enum Command {
    #[mcp(expose, fixed = true)]
    Up {
        #[mcp(gated)]
        force: bool,
        #[command(flatten)]
        #[mcp(secret)]
        options: Options,
        #[arg(from_global)]
        #[mcp(exclude)]
        config: Option<String>,
    },
    #[mcp(expose)]
    Down(#[mcp(exclude)] Options),
    #[mcp(expose, read_only)]
    #[command(subcommand)]
    Config(Config),
    #[mcp(exclude, review)]
    Shell,
    #[mcp(expose)]
    #[command(skip)]
    Internal,
}

#[derive(Args, Mcp)]
struct Options {}

#[derive(Subcommand, Mcp)]
enum Config {}

fn main() {}
