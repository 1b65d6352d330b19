use clap::Subcommand;
use xianyun_mcp::Mcp;

#[derive(Subcommand, Mcp)]
enum Command {
    #[mcp(exposed)]
    Status,
    #[mcp(expose, readonly, colour = "red")]
    Logs {
        #[mcp(secert)]
        token: String,
    },
}

fn main() {}
