//! The one way that xianyun starts other programs.

use std::ffi::OsStr;
use std::io::{self, IsTerminal, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result, anyhow, ensure};
use tokio::process::Command;

use super::files;

/// Beginnings of the variables that no other program gets: the server's secrets, and whatever
/// would point a Kubernetes client at some other cluster.
const SCRUBBED: [&str; 7] = [
    xianyun_mcp::FINGERPRINT_VARIABLE,
    "XIANYUN_MCP",
    "KUBECONFIG",
    "KUBERNETES_MASTER",
    "KUBERNETES_SERVICE_",
    "HELM_KUBE",
    "HELM_NAMESPACE",
];

/// What becomes of this process's children when it is killed.
enum Children {
    Untied,
    /// They are in the process group of a watchdog, which the first of them starts.
    Tied(Option<Child>),
}

static CHILDREN: Mutex<Children> = Mutex::new(Children::Untied);

fn children() -> MutexGuard<'static, Children> {
    CHILDREN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// From now on, each [`command`] and whatever it starts is killed if this process is, even by
/// SIGKILL. A program escapes that by taking a process group or session of its own.
pub fn tie_children() {
    let mut children = children();
    if let Children::Untied = *children {
        *children = Children::Tied(None);
    }
}

/// Undoes [`tie_children`] at an orderly end, when all that is left is what a hook has put in
/// the background on purpose.
pub fn release_children() {
    if let Children::Tied(Some(mut watchdog)) = std::mem::replace(&mut *children(), Children::Untied) {
        let _ = watchdog.stdin.take().map(|mut pipe| pipe.write_all(b"\n"));
        let _ = watchdog.wait();
    }
}

/// Kills what is left of the children, for a command that has cut their work short.
pub fn kill_children() {
    if let Children::Tied(Some(mut watchdog)) = std::mem::replace(&mut *children(), Children::Untied) {
        // This closes its pipe first.
        let _ = watchdog.wait();
    }
}

fn watchdog_group() -> Option<i32> {
    let Children::Tied(watchdog) = &mut *children() else { return None };
    if watchdog.is_none() {
        // The kernel closes the pipe however this process ends.
        let mut shell = std::process::Command::new("/bin/sh");
        shell.args(["-c", "read -r line || kill -s KILL 0"]).env_clear().current_dir("/").process_group(0);
        *watchdog = shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().ok();
    }
    watchdog.as_ref()?.id().try_into().ok()
}

/// At a terminal, keeps a program that may ask for a password in this process's group, since no
/// other group may read the terminal. Ctrl-C and a hangup reach it there.
pub fn share_terminal(command: &mut Command) {
    if io::stderr().is_terminal() {
        command.process_group(rustix::process::getpgrp().as_raw_nonzero().get());
    }
}

/// A command with a scrubbed environment and empty input, which is killed when dropped.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    for (name, _) in std::env::vars_os() {
        if SCRUBBED.iter().any(|start| name.as_encoded_bytes().starts_with(start.as_bytes())) {
            command.env_remove(name);
        }
    }
    if let Some(group) = watchdog_group() {
        command.process_group(group);
    }
    command.stdin(Stdio::null()).kill_on_drop(true);
    command
}

/// A [`command`] for this very build of xianyun, even if its file has since been replaced.
pub fn myself() -> Result<Command> {
    let running = Path::new("/proc/self/exe");
    let mut command = if running.exists() { command(running) } else { command(std::env::current_exe()?) };
    command.arg0("xianyun");
    Ok(command)
}

/// Starts a program whose timers may each fire up to 20 ms late, so that an idle machine wakes once for
/// many of them. What it starts inherits this.
pub fn with_loose_timers(command: &mut std::process::Command) -> io::Result<Child> {
    #[cfg(target_os = "linux")]
    rustix::thread::set_current_timer_slack(std::num::NonZero::new(20_000_000))?;
    let child = command.spawn();
    #[cfg(target_os = "linux")]
    rustix::thread::set_current_timer_slack(None)?;
    child
}

/// Finds a program on `PATH`; the error says where it looked.
pub fn find(program: &str) -> Result<PathBuf> {
    which::which_global(program).map_err(|_| {
        let path = std::env::var_os("PATH").unwrap_or_default();
        anyhow!("cannot find the program `{program}`; looked in PATH, which is {path:?}")
    })
}

/// Runs a command to its end and gives its output. The error holds its last words.
pub async fn output(command: &mut Command) -> Result<Vec<u8>> {
    let program = Path::new(command.as_std().get_program()).to_owned();
    tracing::debug!(program = %program.display(), "running");
    let output = command.output().await.with_context(|| format!("cannot run {}", program.display()))?;
    ensure!(
        output.status.success(),
        "{} failed ({}): {}",
        program.file_name().unwrap_or_default().display(),
        output.status,
        files::last_lines(&output.stderr, 20)
    );
    Ok(output.stdout)
}
