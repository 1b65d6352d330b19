//! Measures xianyun-mcp beside its peers. README.md gives the method.

mod build;
mod builds;
mod checkpoints;
mod checks;
mod client;
mod derive;
mod disk;
mod objects;
mod ordinary;
mod peers;
mod project;
mod report;
mod repository;
mod scale;
mod status;
mod traffic;
mod verdict;
mod worktrees;

use anyhow::{Result, ensure};
use clap::{Parser, Subcommand};

use crate::client::Protocol;

/// Measures xianyun-mcp; with no command, beside brontes, clap-mcp and bare rmcp
#[derive(Parser)]
struct Cli {
    #[command(flatten)]
    options: Options,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(clap::Args)]
struct Options {
    /// How often the contestants take turns
    #[arg(long, global = true, default_value_t = 20, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// The protocol revision that every server is spoken to in
    #[arg(long, global = true, value_enum, default_value = "2026-07-28")]
    protocol: Protocol,
}

#[derive(Subcommand)]
enum Command {
    /// A source edit on examples/notes, against a hook that builds an archive; then peak memory
    Builds {
        /// A release build of xianyun
        xianyun: std::path::PathBuf,
        /// The folder that scripts/install-test-images has filled
        test_images: std::path::PathBuf,
    },
    /// What ten steps add to their requests, and a `run` check to its command, on a temporary cluster
    Checks {
        /// A release build of xianyun
        xianyun: std::path::PathBuf,
    },
    /// A source edit and no edit among 30,000 files, against examples/notes, `git status` and Tilt
    Repository {
        /// A release build of xianyun
        xianyun: std::path::PathBuf,
        /// The folder that scripts/install-test-images has filled
        test_images: std::path::PathBuf,
        /// The tilt executable; with it, the run takes several minutes more
        tilt: Option<std::path::PathBuf>,
    },
    /// A first build of 50,000 files, against bare buildah
    FirstBuild {
        /// A release build of xianyun
        xianyun: std::path::PathBuf,
        /// The folder that scripts/install-test-images has filled
        test_images: std::path::PathBuf,
    },
    /// What checkpoints cost in time, pause and disk, with 1 GB in the Postgres of examples/notes
    Checkpoints {
        /// A release build of xianyun
        xianyun: std::path::PathBuf,
        /// The folder that scripts/install-test-images has filled
        test_images: std::path::PathBuf,
    },
    /// The peak memory of saving and restoring 10 GB of volumes; it needs 21 GB of disk
    CheckpointMemory {
        /// A release build of xianyun
        xianyun: std::path::PathBuf,
    },
    /// The processor time that the derive adds to `cargo check`, with 50 and 500 commands
    Derive,
    /// The size of the state folder after 30 and after 100 source edits
    Disk {
        /// A build of xianyun
        xianyun: std::path::PathBuf,
    },
    /// Start-up and an ordinary run of generated CLIs with 50 and 500 commands
    Scale {
        /// How far the generated CLIs are optimised; 0 builds them far sooner. The libraries always are
        #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(..=3))]
        opt_level: u8,
    },
    /// `status` over MCP against kubectl, on a temporary cluster
    Status {
        /// A release build of xianyun
        xianyun: std::path::PathBuf,
    },
    /// From a manifest edit to its verdict, against bare kubectl and Tilt, on a temporary cluster
    Verdict {
        /// A release build of xianyun
        xianyun: std::path::PathBuf,
        /// The tilt executable
        tilt: std::path::PathBuf,
    },
    /// The processor time of deploying 1,000 and 10,000 objects, on a temporary cluster
    Objects {
        /// A release build of xianyun
        xianyun: std::path::PathBuf,
    },
    /// The processor time and memory of watching 1,000 connections a second between two pods
    Traffic {
        /// A build of xianyun
        xianyun: std::path::PathBuf,
    },
    /// The time to a new git worktree's first pass on examples/notes, and what its cluster takes
    Worktrees {
        /// A release build of xianyun
        xianyun: std::path::PathBuf,
        /// The folder that scripts/install-test-images has filled
        test_images: std::path::PathBuf,
    },
    #[command(hide = true, subcommand)]
    TrafficLoad(traffic::Load),
}

fn main() -> Result<()> {
    let Cli { options, command } = Cli::parse();
    let times_a_client = !matches!(
        command,
        Some(
            Command::Checkpoints { .. }
                | Command::CheckpointMemory { .. }
                | Command::Derive
                | Command::Disk { .. }
                | Command::Traffic { .. }
                | Command::TrafficLoad(_)
        )
    );
    ensure!(
        !(times_a_client && cfg!(debug_assertions)),
        "run with --release: a slow client hides the servers' differences"
    );
    match command {
        None => peers::run(&options),
        Some(Command::Builds { xianyun, test_images }) => builds::run(&options, &xianyun, &test_images),
        Some(Command::Checks { xianyun }) => checks::run(&options, &xianyun),
        Some(Command::Repository { xianyun, test_images, tilt }) => {
            repository::run(&options, &xianyun, &test_images, tilt.as_deref())
        }
        Some(Command::FirstBuild { xianyun, test_images }) => {
            repository::first_build(&options, &xianyun, &test_images)
        }
        Some(Command::Checkpoints { xianyun, test_images }) => {
            checkpoints::run(&options, &xianyun, &test_images)
        }
        Some(Command::CheckpointMemory { xianyun }) => checkpoints::memory(&xianyun),
        Some(Command::Derive) => derive::run(&options),
        Some(Command::Disk { xianyun }) => disk::run(&xianyun),
        Some(Command::Scale { opt_level }) => scale::run(&options, opt_level),
        Some(Command::Status { xianyun }) => status::run(&options, &xianyun),
        Some(Command::Verdict { xianyun, tilt }) => verdict::run(&options, &xianyun, &tilt),
        Some(Command::Objects { xianyun }) => objects::run(&options, &xianyun),
        Some(Command::Traffic { xianyun }) => traffic::run(&options, &xianyun),
        Some(Command::Worktrees { xianyun, test_images }) => worktrees::run(&xianyun, &test_images),
        Some(Command::TrafficLoad(end)) => traffic::load(&end),
    }
}
