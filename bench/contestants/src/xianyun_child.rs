//! xianyun-mcp with a child process for each call. This is also the executable that is run directly.

#[macro_use]
mod cli;

define_cli! {
    on_type { #[derive(xianyun_mcp::Mcp)] }
    on_command { #[mcp(expose, read_only)] }
}

fn main() {
    println!("{}", run(xianyun_mcp::parse_or_serve()));
}
