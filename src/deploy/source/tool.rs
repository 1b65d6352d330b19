//! Running helm or kustomize.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::Command;
use tokio::sync::Semaphore;

use super::files;

const RENDER_TIMEOUT: Duration = Duration::from_secs(60);

/// Runs a renderer in a copy of the sources, within the limits on time and output.
pub async fn run(command: Command, copy: &Path) -> Result<Vec<u8>> {
    // Each can take hundreds of megabytes, and a call may cover 256 deployers.
    static RENDERERS: Semaphore = Semaphore::const_new(4);
    let _turn = RENDERERS.acquire().await?;
    tokio::time::timeout(RENDER_TIMEOUT, output(command, copy))
        .await
        .map_err(|_| anyhow!("rendering took over {} s", RENDER_TIMEOUT.as_secs()))?
}

/// What a tool prints. Its error names files as the project does.
pub async fn output(mut command: Command, copy: &Path) -> Result<Vec<u8>> {
    async fn read(stream: Option<impl AsyncRead + Unpin>) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        let limit = files::MAX_BYTES;
        stream.context("no pipe")?.take(limit as u64 + 1).read_to_end(&mut bytes).await?;
        ensure!(bytes.len() <= limit, "it renders to over {} MiB", limit >> 20);
        Ok(bytes)
    }
    command.current_dir(copy).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().context("cannot start the renderer")?;
    let (stdout, stderr) = tokio::try_join!(read(child.stdout.take()), read(child.stderr.take()))?;
    let status = child.wait().await?;
    if status.success() {
        return Ok(stdout);
    }
    let text = String::from_utf8_lossy(&stderr).replace(&format!("{}/", copy.display()), "");
    let is_noise =
        |line: &str| ["level=", "# Warning", "Use --debug"].iter().any(|start| line.starts_with(start));
    let lines: Vec<&str> = text.lines().filter(|line| !line.is_empty() && !is_noise(line)).collect();
    ensure!(!lines.is_empty(), "it ended with {status}");
    bail!("{}", lines.join("\n").trim_start_matches("Error: ").trim_start_matches("error: "))
}
