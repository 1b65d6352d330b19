//! What looks like the mistakes in `ui/`, and is none.

use clap::{Args, Parser, Subcommand};
use xianyun_mcp::Mcp;

#[derive(Parser, Mcp)]
#[mcp(rename_all = "camelCase")]
enum Cli {
    #[mcp(expose)]
    #[command(subcommand)]
    Config(Config),
    #[mcp(expose, without(r#type, "dry-run"))]
    Build(#[mcp(foreign)] Box<Features>),
}

#[derive(Subcommand, Mcp)]
enum Config {
    /// Not at the root, so no clash
    #[mcp(expose)]
    Mcp,
}

#[derive(Args)]
struct Features {
    #[arg(long)]
    r#type: Option<String>,
    #[arg(long, id = "dry-run")]
    dry_run: bool,
}

fn main() {
    xianyun_mcp::serve_if_asked::<Cli>();
    xianyun_mcp::assert_valid::<Cli>();
}
