use clap::Subcommand;
use xianyun_mcp::Mcp;

#[derive(Subcommand, Mcp)]
enum Command {
    #[mcp(gated, also(name = "no_class"))]
    Unclassified,
    #[mcp(gated, also(expose))]
    Unnamed,
    #[mcp(gated, also(gated, read_only, name = "both"))]
    Contradictory,
    #[mcp(gated, also(exclude, name = "hidden"))]
    Excluded,
    #[mcp(exclude, also(expose, name = "through"))]
    OfAnExcluded,
    #[mcp(gated, also(expose, name = "outer", also(expose, name = "inner")))]
    Nested,
    #[mcp(gated, also = "preview")]
    NoList,
    #[mcp(gated, name = "twice", also(expose, name = "twice"))]
    SameName,
    #[mcp(expose, stdin, also(expose, name = "group"))]
    #[command(subcommand)]
    Group(Below),
}

#[derive(Subcommand, Mcp)]
enum Below {}

fn main() {}
