//! What the `xianyun` commands do. The commands themselves are declared in `xianyun-cli-def`.

mod application;
mod checkpoints;
mod cluster;
mod commands;
mod deploy;
mod images;
mod k8s;
mod programs;
mod project;
mod rollout;
mod session;
mod sys;
mod verdict;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use xianyun_cli_def::{Cli, Command};
use xianyun_mcp::Dispatch;

use crate::cluster::machine::subordinate_files;
use crate::cluster::supervisor;
use crate::commands::server;
use crate::session::{Session, output};

/// What an executable does when it is given no arguments.
#[derive(Clone, Copy, Debug)]
pub enum WithoutArguments {
    /// Prints its help.
    ShowsHelp,
    /// Serves MCP on stdio.
    Serves,
}

/// Runs the command on this process's command line, or serves MCP.
pub fn main(without_arguments: WithoutArguments) -> ExitCode {
    let cli = match (commands::pass_through::protect(std::env::args_os()), without_arguments) {
        (Some(arguments), _) => Cli::parse_from(arguments),
        (None, WithoutArguments::ShowsHelp) => server::builder().parse_or_serve(),
        (None, WithoutArguments::Serves) => server::builder().serve_without_arguments().parse_or_serve(),
    };
    match run(cli) {
        Ok(code) => ExitCode::from(code),
        Err(error) => {
            let _ = writeln!(io::stderr(), "error: {}", output::printable(&format!("{error:#}")));
            ExitCode::FAILURE
        }
    }
}

fn run(cli: Cli) -> Result<u8> {
    if cli.verbose {
        session::trace_to_stderr();
    }
    // The node and a build enter their namespaces first, which only a process of one thread can do.
    if let Command::ClusterSupervisor { dir, node, agent, cni, restore_rules, remove } = &cli.command {
        if let Some(arguments) = restore_rules {
            return supervisor::restore_rules(arguments);
        }
        return match () {
            () if *remove => subordinate_files::remove_as_owner(dir),
            () if *agent => supervisor::run_agent(dir),
            () if *cni => supervisor::run_cni_plugin(dir),
            () => supervisor::supervise(dir, *node),
        };
    }
    if let Command::CheckpointWorker { dir } = &cli.command {
        return cluster::checkpoint_worker::run(dir);
    }
    #[cfg(target_os = "linux")]
    if let Command::LayerUnpacker { dir, to } = &cli.command {
        return cluster::machine::layer_unpacker::run(dir, to);
    }
    if let Command::ImageBuilder { job } = &cli.command {
        return images::build::sandbox::run(job);
    }
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    let session = Session::standalone(&cli);
    let result = runtime.block_on(async {
        sys::spawn::tie_children();
        cli.run(&session).await
    });
    runtime.shutdown_background();
    sys::spawn::release_children();
    result
}
