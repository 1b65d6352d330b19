//! The workshop's commands: one for each thing that a server has to cope with.

use clap::{Args, Parser, Subcommand};
use renamed::{Json, Mcp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Parser, Mcp)]
#[command(name = "workshop", version = "1.2.3")]
pub struct Cli {
    /// Stands for a flag that must never be an agent's to set
    #[arg(long, global = true)]
    #[mcp(exclude)]
    pub config: Option<String>,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand, Mcp)]
pub enum Command {
    #[command(flatten)]
    #[mcp(expose)]
    Child(Job),
    /// The same jobs, run in the server's process
    #[command(subcommand)]
    #[mcp(expose, in_process)]
    Inner(Job),
    /// Stands for a command that agents must not reach
    #[mcp(exclude)]
    Shell,
    /// Put the plan's review to the person at the terminal
    #[mcp(exclude)]
    Ask,
    /// The grandchild that `hang` and `detach` start
    #[mcp(exclude)]
    Linger {
        #[arg(long)]
        noisy: bool,
    },
}

#[derive(Subcommand, Mcp)]
pub enum Job {
    /// Say that all is well
    #[mcp(expose, read_only)]
    Status,
    /// Print, then exit
    #[mcp(expose, read_only)]
    Print(Print),
    /// Print what is given as the typed report
    #[mcp(expose, read_only, output = Report)]
    Report(Print),
    /// Print the environment and standard input
    #[mcp(expose, read_only)]
    Surroundings,
    /// Add a line to the file `marks`
    #[mcp(expose, idempotent)]
    Mark { text: String },
    /// Add a line to the file `marks`, dangerously
    #[mcp(gated, consequence = "Wipes the workshop. This cannot be undone.")]
    Wipe {
        #[arg(default_value = "all")]
        target: String,
        #[arg(long)]
        #[mcp(fixed = true)]
        yes: bool,
    },
    /// Carry out the file `plan`, which needs approval if it says `risky`
    #[mcp(expose, review)]
    Apply {
        #[arg(long)]
        #[mcp(secret)]
        key: Option<String>,
    },
    /// Report progress until the file `release` exists
    #[mcp(expose)]
    Hang(Hang),
    /// As `hang`, with little time
    #[mcp(expose, timeout = "3s")]
    Rush(Hang),
    /// Leave a grandchild behind that holds the pipes
    #[mcp(expose)]
    Detach,
    /// Panic
    #[mcp(expose)]
    Panic,
    /// Leak a secret in every way
    #[mcp(gated)]
    Login {
        #[arg(long)]
        #[mcp(secret)]
        password: String,
        #[arg(long)]
        #[mcp(secret)]
        pin: Option<u16>,
        #[arg(long)]
        #[mcp(secret)]
        extra: Option<Json<Report>>,
        #[arg(long, env = "WORKSHOP_SALT", default_value = "the default CANARY")]
        #[mcp(secret)]
        salt: String,
        #[arg(long)]
        panic: bool,
    },
}

#[derive(Args, Mcp)]
pub struct Print {
    #[arg(long, default_value = "")]
    pub out: String,
    #[arg(long, default_value = "")]
    pub err: String,
    #[arg(long, default_value_t = 1)]
    pub times: u32,
    /// Printed after the rest, on standard error
    #[arg(long, default_value = "")]
    pub last: String,
    /// Also print colours and invalid UTF-8, here and in a grandchild
    #[arg(long)]
    pub noisy: bool,
    #[arg(long, default_value_t = 0)]
    pub code: u8,
}

#[derive(Args, Mcp)]
pub struct Hang {
    /// Start a grandchild that ignores SIGTERM
    #[arg(long)]
    pub stubborn: bool,
    /// Block the thread instead of awaiting
    #[arg(long)]
    pub blocking: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Report {
    pub title: String,
    pub count: Option<u32>,
}
