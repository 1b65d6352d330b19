use clap::{Args, Parser, Subcommand};
use xianyun_mcp::Mcp;

#[derive(Parser, Mcp)]
enum Cli {
    #[mcp(gated)]
    Cluster(Cluster),
}

#[derive(Args, Mcp)]
struct Cluster {
    #[command(subcommand)]
    command: Option<Node>,
}

#[derive(Subcommand, Mcp)]
enum Node {
    #[command(flatten)]
    More(More),
}

#[derive(Subcommand, Mcp)]
enum More {
    Drain,
}

fn serve() -> Cli {
    xianyun_mcp::parse_or_serve()
}

fn main() {}
