use clap::Args;
use xianyun_mcp::Mcp;

#[derive(Args, Mcp)]
struct Deploy {
    #[arg(long)]
    #[mcp(exclude)]
    kubeconfig: String,
    #[arg(long, default_value = "default")]
    #[mcp(exclude)]
    context: String,
    #[arg(long)]
    #[mcp(exclude, fixed = true)]
    yes: bool,
}

fn main() {}
