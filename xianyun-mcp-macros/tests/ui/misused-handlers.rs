use clap::{Args, Parser, Subcommand};
use xianyun_mcp::Mcp;

#[derive(Parser, Mcp)]
#[mcp(handlers)]
enum Unnamed {
    #[mcp(expose)]
    Up,
}

#[derive(Parser, Mcp)]
#[mcp(handlers = Clashes)]
enum Clash {
    #[mcp(expose, review)]
    Order,
    #[mcp(expose)]
    ReviewOrder,
}

#[derive(Parser, Mcp)]
#[mcp(handlers = Previews)]
enum Preview {
    #[mcp(gated, output = u32, also(expose, name = "preview", output = String))]
    Prune,
}

#[derive(Parser, Mcp)]
#[mcp(handlers = Commands)]
enum Hidden {
    #[mcp(expose)]
    Remote(Remote),
}

#[derive(Args, Mcp)]
struct Remote {
    #[command(subcommand)]
    command: RemoteCommand,
}

#[derive(Subcommand, Mcp)]
enum RemoteCommand {
    #[mcp(expose, review)]
    Remove,
}

fn main() {}
