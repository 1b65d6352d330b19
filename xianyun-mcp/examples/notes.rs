//! A small CLI that keeps notes in `notes.txt`, served over MCP.
//!
//! ```sh
//! cargo run --example notes -- add "buy tea"
//! cargo run --example notes -- mcp tools
//! cargo run --example notes -- mcp install claude-code --print
//! ```

use std::fs::{self, OpenOptions};
use std::io::{self, Write};

use clap::{Parser, Subcommand};
use xianyun_mcp::{BoxError, Mcp, Review};

const FILE: &str = "notes.txt";
const CLEARING: &str = "Deletes every note. This cannot be undone.";

/// Keep notes
#[derive(Parser, Mcp)]
#[command(name = "notes")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand, Mcp)]
enum Command {
    /// Print the notes
    #[mcp(expose, read_only)]
    List,
    /// Add a note
    #[mcp(expose)]
    Add { text: String },
    /// Delete every note
    #[mcp(gated, consequence = CLEARING)]
    #[mcp(also(expose, read_only, name = "clear_preview", fixed(dry_run = true)))]
    Clear {
        /// Only say how many would go
        #[arg(long)]
        dry_run: bool,
        /// Do not ask
        #[arg(long)]
        #[mcp(fixed = true)]
        yes: bool,
    },
}

fn main() -> Result<(), BoxError> {
    xianyun_mcp::serve_if_asked::<Cli>();

    match Cli::parse().command {
        Command::List => print!("{}", read()?),
        Command::Add { text } => {
            writeln!(OpenOptions::new().create(true).append(true).open(FILE)?, "{text}")?
        }
        Command::Clear { dry_run: true, .. } => println!("Notes to delete: {}", read()?.lines().count()),
        Command::Clear { yes, .. } => {
            if !yes {
                Review::new().detail("File", FILE).ask_at_terminal(CLEARING)?;
            }
            fs::write(FILE, "")?;
        }
    }
    Ok(())
}

fn read() -> io::Result<String> {
    match fs::read_to_string(FILE) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(String::new()),
        read => read,
    }
}
