use clap::Subcommand;
use xianyun_mcp::Mcp;

#[derive(Subcommand, Mcp)]
enum Command {
    #[mcp(expose, output = Report)]
    Status,
}

struct Report;

fn main() {}
