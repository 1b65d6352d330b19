//! Building with Docker, for a cluster that runs in it, or where buildah cannot run.

use std::fs;
use std::path::Path;

use anyhow::{Context as _, Result};
use tokio::process::Command;
use xianyun_cli_def::config::Build;

use super::dockerfile::{Base, BuildError};
use super::inputs::Inputs;
use super::transcript::{Transcript, disk_full};
use crate::cluster::Cluster;
use crate::images::reference::Reference;
use crate::sys::{files, spawn};

fn docker(args: &[&str]) -> Result<Command> {
    let mut command = spawn::command(crate::cluster::machine::docker::container_program()?);
    // An attestation would give each build of the same files another id.
    command.args(args).env("BUILDX_NO_DEFAULT_ATTESTATIONS", "1").env("BUILDKIT_PROGRESS", "plain");
    Ok(command)
}

/// podman would take `shop/web` for `localhost/shop/web`, which no pod asks for.
fn in_full(name: &str) -> Result<String> {
    Ok(name.parse::<Reference>()?.to_string())
}

pub async fn load_base(archive: &Path) -> Result<()> {
    spawn::output(docker(&["load", "--input"])?.arg(archive)).await.map(drop)
}

/// Builds from the bases with these names, and gives the image's id.
pub async fn build(
    cluster: &Cluster,
    build: &Build,
    inputs: &Inputs,
    bases: &[(&Base, String)],
) -> Result<String> {
    let (job, Inputs { context, secrets, .. }) = (files::scratch()?, inputs);
    let (dockerfile, id_file) = (job.path().join("Dockerfile"), job.path().join("id"));
    fs::write(&dockerfile, context.dockerfile.with_bases(bases))?;
    fs::write(dockerfile.with_added_extension("dockerignore"), context.ignored.list.join("\n"))?;
    let mut command = docker(&["build"])?;
    command.arg("--file").arg(dockerfile).arg("--iidfile").arg(&id_file);
    command.args((!cluster.has_network()).then_some("--network=none"));
    command.args(build.target.iter().map(|target| format!("--target={target}")));
    command.args(build.args.iter().map(|(name, value)| format!("--build-arg={name}={value}")));
    for (index, (id, secret)) in secrets.0.iter().enumerate() {
        // Under a name that has no comma.
        let copy = job.path().join(format!("secret{index}"));
        fs::write(&copy, secret)?;
        command.arg(format!("--secret=id={id},src={}", copy.display()));
    }
    command.arg(&context.folder);

    let mut transcript = Transcript::of(command, job.path(), Some(secrets.redactor()?.into())).await?;
    if !transcript.succeeded() {
        // Docker's own error is its last line, and a step that has failed is named there by its exit code.
        if transcript.ran_out_of_space
            && !transcript.lines.back().is_some_and(|line| line.contains("exit code"))
        {
            return Err(disk_full());
        }
        let line = transcript.lines.iter().find_map(|line| line.strip_prefix("Dockerfile:")?.parse().ok());
        let message = transcript.failed_step.or_else(|| transcript.lines.pop_back()).unwrap_or_default();
        return Err(BuildError { line, message, output: transcript.lines.into() }.into());
    }
    let id = fs::read_to_string(id_file)?;
    Ok(files::sha256_of(id.trim()).context("Docker gave no image id")?.to_owned())
}

pub async fn tag(id: &str, name: &str) -> Result<()> {
    spawn::output(&mut docker(&["tag", id, &in_full(name)?])?).await.map(drop)
}

pub async fn push(name: &str) -> Result<()> {
    spawn::output(&mut docker(&["push", "--quiet", &in_full(name)?])?).await.map(drop)
}

pub async fn load_on_node(cluster: &Cluster, name: &str) -> Result<()> {
    let archive =
        tempfile::TempPath::try_from_path(cluster.dir().join(format!("{}.tar", files::digest([name]))))?;
    spawn::output(docker(&["save", "--output"])?.arg(&archive).arg(in_full(name)?)).await?;
    cluster.load_image(&archive).await
}

pub async fn remove(names: &[String]) -> Result<()> {
    let names = names.iter().map(|name| in_full(name)).collect::<Result<Vec<_>>>()?;
    spawn::output(docker(&["rmi"])?.args(names)).await.map(drop)
}
