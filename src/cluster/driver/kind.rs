//! The `kind` driver: one node in Docker, through the `kind` and `docker` programs.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use serde_json::json;
use tokio::process::Command;

use super::ClusterDriver;
use crate::cluster::record::{Phase, Record};
use crate::cluster::{Cluster, Operation, ports};
use crate::k8s::client;
use crate::sys::{files, spawn};

const START_TIMEOUT: Duration = Duration::from_secs(180);

fn name(cluster: &Cluster) -> String {
    format!("xianyun-{}", cluster.name)
}

/// With KUBECONFIG set to the cluster's own, kind leaves the user's alone.
fn kind(cluster: &Cluster, words: [&str; 2]) -> Result<Command> {
    let mut command = cluster.command(spawn::find("kind")?);
    command.args(words).arg(format!("--name={}", name(cluster)));
    Ok(command)
}

async fn lines(command: &mut Command) -> Result<Vec<String>> {
    Ok(String::from_utf8(spawn::output(command).await?)?.lines().map(str::to_owned).collect())
}

async fn exists(cluster: &Cluster) -> Result<bool> {
    let clusters = lines(cluster.command(spawn::find("kind")?).args(["get", "clusters"])).await?;
    Ok(clusters.contains(&name(cluster)))
}

/// kind itself can neither stop nor start a cluster.
async fn tell_docker(cluster: &Cluster, verb: &str) -> Result<()> {
    let nodes = lines(&mut kind(cluster, ["get", "nodes"])?).await?;
    if !nodes.is_empty() {
        spawn::output(spawn::command(container_program()?).args([verb, "--"]).args(nodes)).await?;
    }
    Ok(())
}

/// `docker`, or `podman` where kind uses that: when it is told to, or when there is no Docker.
pub fn container_program() -> Result<PathBuf> {
    match std::env::var("KIND_EXPERIMENTAL_PROVIDER").as_deref() {
        Ok(provider @ ("docker" | "podman" | "nerdctl")) => spawn::find(provider),
        _ => spawn::find("docker").or_else(|error| spawn::find("podman").map_err(|_| error)),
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

pub(super) struct Kind;

#[async_trait]
impl ClusterDriver for Kind {
    async fn start(&self, cluster: &Cluster, record: &mut Record, operation: &Operation) -> Result<()> {
        let exists = exists(cluster).await?;
        ensure!(
            !exists || cluster.record()?.is_some(),
            "kind already has a cluster {} that this project did not make; choose another `name`",
            name(cluster)
        );
        if exists && record.was_ready {
            ensure!(record.ports == cluster.wanted.ports, cluster.needs_recreation("with other `ports`"));
            tell_docker(cluster, "start").await?;
        } else {
            if exists {
                operation.step("clearing a half-made kind cluster");
                self.delete(cluster).await?;
            }
            create(cluster, record, operation).await?;
        }
        let kubeconfig = spawn::output(&mut kind(cluster, ["get", "kubeconfig"])?).await?;
        files::write_private(&cluster.kubeconfig_path(), kubeconfig)?;
        let client = client::from_file(&cluster.kubeconfig_path()).await?;
        let deadline = Instant::now() + START_TIMEOUT;
        while let Err(error) = client::version(&client).await {
            ensure!(Instant::now() < deadline, "the kind cluster does not answer: {error}");
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
        Ok(())
    }

    async fn stop(&self, cluster: &Cluster) -> Result<()> {
        tell_docker(cluster, "stop").await
    }

    async fn delete(&self, cluster: &Cluster) -> Result<()> {
        let mut delete = kind(cluster, ["delete", "cluster"])?;
        spawn::output(delete.arg("--kubeconfig").arg(cluster.kubeconfig_path())).await.map(drop)
    }

    async fn load_image(&self, cluster: &Cluster, archive: &Path) -> Result<()> {
        spawn::output(kind(cluster, ["load", "image-archive"])?.arg(archive)).await.map(drop)
    }
}

async fn create(cluster: &Cluster, record: &mut Record, operation: &Operation) -> Result<()> {
    ports::ensure_free(cluster.wanted.ports.keys())?;
    // If the cluster was deleted behind xianyun's back, nothing noted about it holds.
    files::remove(&cluster.dir)?;
    *record = cluster.new_record();
    cluster.enter(record, Phase::Starting)?;
    let mappings: Vec<_> = (record.ports.iter())
        .map(|(host, node)| json!({"listenAddress": "127.0.0.1", "hostPort": host, "containerPort": node}))
        .collect();
    let config = json!({
        "apiVersion": "kind.x-k8s.io/v1alpha4",
        "kind": "Cluster",
        "nodes": [{"role": "control-plane", "extraPortMappings": mappings}],
    });
    let config_path = cluster.dir.join("kind.json");
    files::write_private(&config_path, config.to_string())?;
    operation.step("creating the kind cluster");
    let mut create = kind(cluster, ["create", "cluster"])?;
    create.arg(format!("--wait={}s", START_TIMEOUT.as_secs())).arg("--config").arg(config_path);
    spawn::output(create.arg("--kubeconfig").arg(cluster.kubeconfig_path())).await.map(drop)
}
