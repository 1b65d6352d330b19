//! The one way that xianyun starts other programs.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Stdio;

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

/// A command with a scrubbed environment and empty input, which is killed when dropped.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    for (name, _) in std::env::vars_os() {
        if SCRUBBED.iter().any(|start| name.as_encoded_bytes().starts_with(start.as_bytes())) {
            command.env_remove(name);
        }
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
