//! Turning a deployer's files into objects.

mod files;
pub mod helm;
pub mod kustomize;
pub mod manifests;
mod workspace;

use std::collections::HashSet;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::Command;
use tokio::sync::Semaphore;
use xianyun_cli_def::config::Source;

pub use self::files::{Sources, Unsupported, existing};
pub use self::manifests::objects as manifests;
use super::Environment;
use crate::k8s::json::{self, Fields};
use crate::k8s::object::{MAX_OBJECTS, Object};
use crate::project::namespace_or_default;

const RENDER_TIMEOUT: Duration = Duration::from_secs(60);

/// Whether a helm chart's `lookup` sees the cluster.
#[derive(Clone, Copy, PartialEq)]
pub enum Lookups {
    Live,
    /// As `Live`, for the rendering that is installed. As helm does, it first creates what the
    /// cluster lacks of the chart's `crds` folder.
    Install,
    /// For read-only commands: a template could spell out any Secret.
    Empty,
}

/// A deployer's objects, each in its namespace.
pub async fn render(
    env: &Environment,
    name: &str,
    sources: &Sources,
    lookups: Lookups,
) -> Result<Vec<Object>> {
    let deployer = &env.project.config.deployers[name];
    let namespace = namespace_or_default(&deployer.namespace);
    let objects = match deployer.source() {
        Source::Manifests(_) => manifests(sources)?,
        Source::Kustomize(_) => kustomize::render(env, sources).await?,
        Source::Helm(_) => helm::Release::new(env, name, namespace).render(sources, lookups).await?,
    };
    place(env, objects, namespace).await
}

/// Gives each object its namespace. Of an object that is there twice the last counts, as it does
/// with kubectl and helm.
pub async fn place(env: &Environment, mut objects: Vec<Object>, default: &str) -> Result<Vec<Object>> {
    ensure!(objects.len() <= MAX_OBJECTS, "a deployer may hold {MAX_OBJECTS} objects; split it");
    let definitions = objects.iter().filter(|object| object.id.is_definition());
    let new_global_kinds: Vec<(String, String)> = definitions
        .map(|definition| &definition.body["spec"])
        .filter(|spec| spec["scope"] == "Cluster")
        .map(|spec| (spec["group"].text().to_owned(), spec["names"]["kind"].text().to_owned()))
        .collect();
    for object in &mut objects {
        let (group, kind) = object.id.group_kind();
        let namespaced = match env.api.resource(&object.id).await? {
            Some(resource) => resource.namespaced,
            None => !new_global_kinds.iter().any(|new| new.0 == group && new.1 == kind),
        };
        if !namespaced {
            object.set_namespace("");
        } else if object.id.namespace.is_empty() {
            object.set_namespace(default);
        }
        json::remove(&mut object.body, "/metadata/annotations", |key| key.starts_with("xianyun/"));
        if object.id.group_kind() == ("batch", "Job") && !object.is_helm_hook() {
            // A Job that deleted itself would take its verdict along.
            json::remove(&mut object.body, "/spec", |key| key == "ttlSecondsAfterFinished");
        }
        // helm would delete whatever such a record lists.
        ensure!(
            !(object.id.is_secret() && object.id.name.starts_with("sh.helm.release.")
                || object.id.is_secret() && object.body.label("owner") == "helm"),
            "{}: {} poses as helm's record of a release",
            object.origin,
            object.id
        );
    }
    let mut seen = HashSet::new();
    // A chart may have an object both as a hook and as a part of the release, or as two hooks.
    let mut is_last: Vec<bool> =
        objects.iter().rev().map(|object| object.is_helm_hook() || seen.insert(object.id.key())).collect();
    objects.retain(|_| is_last.pop().unwrap_or(true));
    Ok(objects)
}

/// Runs a renderer in a copy of the sources, within the limits on time and output.
async fn run_tool(command: Command, copy: &Path) -> Result<Vec<u8>> {
    // Each can take hundreds of megabytes, and a call may cover 256 deployers.
    static RENDERERS: Semaphore = Semaphore::const_new(4);
    let _turn = RENDERERS.acquire().await?;
    tokio::time::timeout(RENDER_TIMEOUT, output(command, copy))
        .await
        .map_err(|_| anyhow!("rendering took over {} s", RENDER_TIMEOUT.as_secs()))?
}

/// What a tool prints. Its error names files as the project does.
async fn output(mut command: Command, copy: &Path) -> Result<Vec<u8>> {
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
