use clap::Subcommand;
use xianyun_mcp::Mcp;

#[derive(Subcommand, Mcp)]
enum Command {
    #[mcp(expose, name = "config.print")]
    Print,
    #[mcp(expose, name = "a_name_that_goes_on_and_on_until_it_is_longer_than_clients_can_take")]
    Long,
    #[mcp(expose, name = "stop")]
    Pause,
    #[mcp(gated, name = "stop")]
    Destroy,
}

fn main() {}
