use clap::Subcommand;
use xianyun_mcp::Mcp;

#[derive(Subcommand, Mcp)]
enum Command {
    #[mcp(expose, read_only)]
    Status,
    /// Delete everything
    Destroy,
    Deploy { name: String },
    #[mcp(idempotent)]
    Up,
}

fn main() {}
