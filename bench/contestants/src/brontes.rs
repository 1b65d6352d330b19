//! brontes, which always runs a child process.

#[macro_use]
mod cli;

use clap::{CommandFactory, FromArgMatches};

define_cli! {
    on_type {}
    on_command {}
}

// Its README has `#[tokio::main]`, under which each child would start a runtime that it never uses.
fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut command = Cli::command().subcommand(brontes::command(None));
    let matches = command.get_matches_mut();
    match matches.subcommand() {
        Some(("mcp", matches)) => {
            let command = Cli::command().subcommand(brontes::command(None));
            tokio::runtime::Runtime::new()?.block_on(brontes::handle(matches, &command, None))?;
        }
        _ => println!("{}", run(Cli::from_arg_matches(&matches)?)),
    }
    Ok(())
}
