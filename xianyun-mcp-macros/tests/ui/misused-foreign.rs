use clap::{Args, Subcommand};
use xianyun_mcp::Mcp;

#[derive(Subcommand, Mcp)]
enum Command {
    #[mcp(expose)]
    Build {
        #[mcp(foreign)]
        target: String,
        #[command(flatten)]
        #[mcp(foreign, exclude)]
        features: Features,
        #[command(subcommand)]
        #[mcp(foreign)]
        below: Below,
    },
    #[mcp(expose, foreign)]
    Test,
}

#[derive(Args)]
struct Features {}

#[derive(Subcommand)]
enum Below {}

fn main() {}
