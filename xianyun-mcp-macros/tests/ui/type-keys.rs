use clap::Parser;
use xianyun_mcp::Mcp;

#[derive(Parser, Mcp)]
#[mcp(command = "agent")]
enum Clash {
    #[mcp(exclude)]
    Agent,
}

#[derive(Parser, Mcp)]
#[mcp(command = "my agent", rename_all = "snake")]
enum Malformed {
    #[mcp(expose, command = "agent", rename_all = "snake_case")]
    Up,
}

fn main() {}
