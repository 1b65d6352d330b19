//! Docker, or the program that stands in for it.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};

use crate::sys::spawn;

/// The program that kind uses: the one that it is told to, or else the first of these that is there.
pub fn container_program() -> Result<PathBuf> {
    match std::env::var("KIND_EXPERIMENTAL_PROVIDER").as_deref() {
        Ok(provider @ ("docker" | "podman" | "nerdctl")) => spawn::find(provider),
        _ => spawn::find("docker")
            .or_else(|error| spawn::find("nerdctl").or_else(|_| spawn::find("podman")).or(Err(error))),
    }
}

pub async fn docker_answers() -> Result<()> {
    let mut command = spawn::command(container_program()?);
    let answer = spawn::output(command.args(["ps", "--quiet"]));
    tokio::time::timeout(Duration::from_secs(10), answer)
        .await
        .context("Docker gave no answer in 10 s")??;
    Ok(())
}
