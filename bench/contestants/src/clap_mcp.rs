//! clap-mcp. The variables `IN_PROCESS` and `PARALLEL` choose among its four modes.

#[macro_use]
mod cli;

use clap_mcp::{ClapMcp, ClapMcpConfig, ClapMcpRunOptions};

define_cli! {
    on_type { #[derive(ClapMcp)] #[clap_mcp_output_from = "run"] }
    on_command {}
}

fn main() {
    let config = ClapMcpConfig {
        reinvocation_safe: std::env::var_os("IN_PROCESS").is_some(),
        parallel_safe: std::env::var_os("PARALLEL").is_some(),
        ..ClapMcpConfig::default()
    };
    println!("{}", run(clap_mcp::parse_or_serve_mcp_with(ClapMcpRunOptions::from_config(config))));
}
