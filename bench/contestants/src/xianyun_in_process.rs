//! xianyun-mcp with an in-process handler.

#[macro_use]
mod cli;

use std::io::Write;

define_cli! {
    on_type { #[derive(xianyun_mcp::Mcp)] }
    on_command { #[mcp(expose, read_only, in_process)] }
}

fn main() {
    let builder = xianyun_mcp::Builder::new().handler(|cli, cx| async move {
        writeln!(cx.stdout(), "{}", run(cli))?;
        Ok(0)
    });
    println!("{}", run(builder.parse_or_serve()));
}
