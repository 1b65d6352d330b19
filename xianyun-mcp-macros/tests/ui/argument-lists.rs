use clap::Subcommand;
use xianyun_mcp::Mcp;

#[derive(Subcommand, Mcp)]
enum Command {
    #[mcp(expose, fixed(force))]
    NoValue,
    #[mcp(expose, without = "force")]
    NoList,
    #[mcp(expose, only(1))]
    NoId,
    #[mcp(expose, only(name), without(force))]
    Both,
    #[mcp(expose, fixed(force = true), without(force))]
    NamedTwice,
    #[mcp(expose)]
    OnAField {
        #[mcp(without(force))]
        name: String,
    },
}

fn main() {}
