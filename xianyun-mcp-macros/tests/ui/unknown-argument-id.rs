use clap::Parser;
use xianyun_mcp::Mcp;

#[derive(Parser, Mcp)]
#[mcp(root)]
enum Cli {
    #[mcp(gated, also(expose, name = "preview", fixed(dryrun = true)))]
    Prune {
        #[arg(long)]
        dry_run: bool,
    },
    #[mcp(expose, without(werehouse))]
    #[command(subcommand)]
    Stock(other_crate::Stock),
    #[mcp(expose, only(kind))]
    List {
        #[arg(long, id = "type")]
        kind: Option<String>,
    },
}

fn main() {}
