use clap::Subcommand;
use xianyun_mcp::Mcp;

#[derive(Subcommand, Mcp)]
enum Command {
    #[mcp(expose, produces = "png")]
    NoMediaType,
    #[mcp(expose, produces = "text/html")]
    NoPicture,
    #[mcp(expose, output = String, produces = "image/png")]
    Both,
    #[mcp(expose, stdin = true)]
    Valued,
    #[mcp(expose, description = " ")]
    Blank {
        #[mcp(stdin)]
        text: String,
    },
}

fn main() {}
