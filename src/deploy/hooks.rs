//! The `hooks` of `xianyun.yaml`: the one way in which that file runs programs on this machine
//! in answer to a tool call.

use std::io;

use anyhow::{Context, Result, ensure};
pub use xianyun_cli_def::config::HookKey;

use crate::cluster::Cluster;
use crate::project::Project;
use crate::session::{Impact, Session};

/// Makes a call ask if the project has any hook, and quotes them all.
pub fn describe(mut impact: Impact, project: &Project) -> Impact {
    let hooks = &project.config.hooks;
    if !hooks.is_empty() {
        impact = impact.ask("This project has hooks: shell commands that run on your machine, as you.");
    }
    for (key, commands) in hooks.all() {
        for command in commands {
            impact = impact.detail(format!("Hook {key}"), command);
        }
    }
    impact
}

/// [`run`], with a failure recorded as that of `command`. Hooks run without the lock, so that they
/// can call xianyun.
pub async fn run_as_part_of(command: &str, session: &Session, project: &Project, key: HookKey) -> Result<()> {
    match run(session, project, key).await {
        Ok(()) => Ok(()),
        failed => Cluster::ignoring_conflicts(project)?.lock(session, command).await?.finish(failed),
    }
}

/// Runs the hooks under one key, in order, up to the first that fails.
pub async fn run(session: &Session, project: &Project, key: HookKey) -> Result<()> {
    let all = project.config.hooks.all();
    for command in all.iter().filter(|(each, _)| *each == key).flat_map(|(_, commands)| *commands) {
        session.progress(format_args!("{key}: {command}"));
        let mut shell = Cluster::ignoring_conflicts(project)?.command("/bin/sh");
        // Standard output is for the command's report.
        shell.args(["-c", "--", command]).current_dir(&project.root).stdout(io::stderr());
        let status = shell.status().await.context("cannot start /bin/sh")?;
        ensure!(status.success(), "the {key} hook `{command}` failed ({status})");
    }
    Ok(())
}
