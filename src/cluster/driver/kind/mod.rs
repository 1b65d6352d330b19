//! The `kind` driver: one node in Docker, through the `kind` and `docker` programs.

mod creation;
mod readiness;

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use serde_json::json;
use tokio::process::Command;

use self::creation::Creation;
use super::ClusterDriver;
use crate::cluster::record::{Phase, Record};
use crate::cluster::{Cluster, Operation, ports};
use crate::k8s::client;
use crate::programs::Version;
use crate::sys::{files, spawn};

const START_TIMEOUT: Duration = Duration::from_secs(180);
const POLL: Duration = Duration::from_millis(200);
/// The version of Kubernetes that the `native` driver runs.
const NODE_IMAGE: &str =
    "kindest/node:v1.34.3@sha256:08497ee19eace7b4b5348db5c6a1591d7752b164530a36f855cb0f2bdcbadd48";
/// The release of kind that the image was made for. An older one is left to choose its own.
pub const PINNED_FROM: Version = Version(0, 31);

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

/// containerd's own client on the node, with these arguments after `images`.
async fn node_images(cluster: &Cluster, args: &[&str]) -> Result<Command> {
    let nodes = lines(&mut kind(cluster, ["get", "nodes"])?).await?;
    let mut command = spawn::command(container_program()?);
    command.args(["exec", "--interactive", nodes.first().context("the kind cluster has no node")?]);
    command.args(["ctr", "--namespace=k8s.io", "images"]).args(args);
    Ok(command)
}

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
        let creation = Creation(cluster.dir());
        let was_running = record.phase == Phase::Ready && answers(cluster).await;
        let is_new = !(exists && record.was_ready);
        let can_carry_on = !record.was_ready
            && record.phase == Phase::Starting
            && record.ports == cluster.wanted.ports
            && (creation.is_running() || (exists && creation.has_succeeded()));
        if !is_new {
            ensure!(record.ports == cluster.wanted.ports, cluster.needs_recreation("with other `ports`"));
            tell_docker(cluster, "start").await?;
        } else {
            if !can_carry_on {
                if exists || creation.is_running() {
                    operation.step("clearing a half-made kind cluster");
                    self.delete(cluster).await?;
                }
                create(cluster, record).await?;
            }
            operation.step("creating the kind cluster");
            creation.finish().await?;
        }
        let kubeconfig = spawn::output(&mut kind(cluster, ["get", "kubeconfig"])?).await?;
        files::write_private(&cluster.kubeconfig_path(), kubeconfig)?;
        let client = client::from_file(&cluster.kubeconfig_path()).await?;
        let mut old_leases = (is_new || was_running).then(BTreeMap::new);
        let deadline = Instant::now() + START_TIMEOUT;
        loop {
            let ready =
                tokio::time::timeout(Duration::from_secs(10), readiness::check(&client, &mut old_leases))
                    .await;
            let Err(error) = ready.context("no answer in 10 s").flatten() else { return Ok(()) };
            ensure!(Instant::now() < deadline, "the kind cluster is not ready: {}", error.root_cause());
            tokio::time::sleep(POLL).await;
        }
    }

    async fn stop(&self, cluster: &Cluster) -> Result<()> {
        Creation(cluster.dir()).abort().await?;
        tell_docker(cluster, "stop").await
    }

    async fn delete(&self, cluster: &Cluster) -> Result<()> {
        Creation(cluster.dir()).abort().await?;
        let mut delete = kind(cluster, ["delete", "cluster"])?;
        spawn::output(delete.arg("--kubeconfig").arg(cluster.kubeconfig_path())).await.map(drop)
    }

    async fn load_image(&self, cluster: &Cluster, archive: &Path) -> Result<()> {
        let Err(error) = spawn::output(kind(cluster, ["load", "image-archive"])?.arg(archive)).await else {
            return Ok(());
        };
        // kind imports every platform that an archive lists, and `docker save` lists some that it
        // leaves out. By itself, ctr imports only the node's.
        let mut import = node_images(cluster, &["import", "--digests", "-"]).await?;
        spawn::output(import.stdin(File::open(archive)?)).await.map(drop).or(Err(error))
    }

    async fn remove_images(&self, cluster: &Cluster, names: &[String]) -> Result<()> {
        if names.is_empty() {
            return Ok(());
        }
        spawn::output(node_images(cluster, &["remove"]).await?.args(names)).await.map(drop)
    }
}

async fn answers(cluster: &Cluster) -> bool {
    async { client::version(&client::from_file(&cluster.kubeconfig_path()).await?).await }.await.is_ok()
}

async fn create(cluster: &Cluster, record: &mut Record) -> Result<()> {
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
    let mut create = kind(cluster, ["create", "cluster"])?;
    create.arg(format!("--wait={}s", START_TIMEOUT.as_secs())).arg("--config").arg(config_path);
    create.arg("--kubeconfig").arg(cluster.kubeconfig_path());
    if Version::at_least(&spawn::find("kind")?, PINNED_FROM).await.is_ok() {
        create.arg(format!("--image={NODE_IMAGE}"));
    }
    Creation(cluster.dir()).begin(cluster, &create).await
}
