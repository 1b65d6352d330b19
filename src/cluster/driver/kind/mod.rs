//! The `kind` driver: one node in Docker, through the `kind` and `docker` programs.

mod creation;
mod readiness;

use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use serde_json::json;
use tokio::process::Command;
use xianyun_cli_def::config::ClusterConfig;
use xianyun_cli_def::reports::Level;

use self::creation::{Creation, POLL, START_TIMEOUT};
use super::ctr;
use super::interface::ClusterDriver;
use crate::cluster::capabilities::{BuildsWith, Capabilities};
use crate::cluster::machine::docker::{container_program, docker_answers};
use crate::cluster::machine::findings::Findings;
use crate::cluster::operation::Operation;
use crate::cluster::ports;
use crate::cluster::record::{Phase, Record};
use crate::cluster::site::Site;
use crate::k8s::client;
use crate::programs::Version;
use crate::sys::{files, spawn};

/// The version of Kubernetes that the `native` driver runs.
const NODE_IMAGE: &str =
    "kindest/node:v1.34.3@sha256:08497ee19eace7b4b5348db5c6a1591d7752b164530a36f855cb0f2bdcbadd48";
/// The release of kind that the image was made for. An older one is left to choose its own.
const PINNED_FROM: Version = Version(0, 31);

/// With KUBECONFIG set to the cluster's own, kind leaves the user's alone.
fn kind(site: &Site, words: [&str; 2]) -> Result<Command> {
    let mut command = site.command(spawn::find("kind")?);
    command.args(words).arg(format!("--name={}", site.outside_name()));
    Ok(command)
}

async fn lines(command: &mut Command) -> Result<Vec<String>> {
    Ok(String::from_utf8(spawn::output(command).await?)?.lines().map(str::to_owned).collect())
}

async fn exists(site: &Site) -> Result<bool> {
    let clusters = lines(site.command(spawn::find("kind")?).args(["get", "clusters"])).await?;
    Ok(clusters.contains(&site.outside_name()))
}

/// kind itself can neither stop nor start a cluster.
async fn tell_docker(site: &Site, verb: &str) -> Result<()> {
    let nodes = lines(&mut kind(site, ["get", "nodes"])?).await?;
    if !nodes.is_empty() {
        spawn::output(spawn::command(container_program()?).args([verb, "--"]).args(nodes)).await?;
    }
    Ok(())
}

/// containerd's own client on the node, with these arguments after `images`.
async fn node_images(site: &Site, args: &[&str]) -> Result<Command> {
    let nodes = lines(&mut kind(site, ["get", "nodes"])?).await?;
    let mut command = spawn::command(container_program()?);
    command.args(["exec", "--interactive", nodes.first().context("the kind cluster has no node")?]);
    command.args(["ctr", "--namespace=k8s.io", "images"]).args(args);
    Ok(command)
}

pub(super) struct Kind;

#[async_trait]
impl ClusterDriver for Kind {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            is_disposable: true,
            runs_control_plane: false,
            may_grow: false,
            loads_images: true,
            pulls_through_host: false,
            serves_ingress: false,
            enforces_baseline: false,
            reroutes_quickly: false,
            is_sealed: false,
            saves_checkpoints: false,
            builds_with: BuildsWith::Docker,
        }
    }

    async fn examine_machine(&self, _: &ClusterConfig, findings: &mut Findings) {
        let install = "go install sigs.k8s.io/kind@latest";
        match spawn::find("kind") {
            Ok(path) => {
                let version = Version::at_least(&path, PINNED_FROM).await;
                let version = version.context("kind will choose the version of Kubernetes itself");
                let found = version.map(|version| format!("{} is version {version}", path.display()));
                findings.check("kind", found, Level::Warning, install);
            }
            Err(error) => findings.check("kind", Err(error), Level::Error, install),
        }
        let docker = docker_answers().await.map(|()| "answers".to_owned());
        findings.check("docker", docker, Level::Error, "start Docker");
    }

    async fn start(&self, site: &Site, record: &mut Record, operation: &Operation) -> Result<()> {
        let exists = exists(site).await?;
        ensure!(
            !exists || site.record()?.is_some(),
            "kind already has a cluster {} that this project did not make; choose another `name`",
            site.outside_name()
        );
        let creation = Creation(site.dir());
        let was_running = record.phase == Phase::Ready && answers(site).await;
        let is_new = !(exists && record.was_ready);
        let can_carry_on = !record.was_ready
            && record.phase == Phase::Starting
            && record.ports == site.wanted.ports
            && (creation.is_running() || (exists && creation.has_succeeded()));
        if !is_new {
            ensure!(record.ports == site.wanted.ports, site.needs_recreation("with other `ports`"));
            tell_docker(site, "start").await?;
        } else {
            if !can_carry_on {
                if exists || creation.is_running() {
                    operation.step("clearing a half-made kind cluster");
                    self.delete(site).await?;
                }
                create(site, record).await?;
            }
            operation.step("creating the kind cluster");
            creation.finish().await?;
        }
        let kubeconfig = spawn::output(&mut kind(site, ["get", "kubeconfig"])?).await?;
        files::write_private(&site.kubeconfig_path(), kubeconfig)?;
        let client = client::from_file(&site.kubeconfig_path()).await?;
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

    async fn stop(&self, site: &Site) -> Result<()> {
        Creation(site.dir()).abort().await?;
        tell_docker(site, "stop").await
    }

    async fn delete(&self, site: &Site) -> Result<()> {
        Creation(site.dir()).abort().await?;
        let mut delete = kind(site, ["delete", "cluster"])?;
        spawn::output(delete.arg("--kubeconfig").arg(site.kubeconfig_path())).await.map(drop)
    }

    async fn load_image(&self, site: &Site, archive: &Path) -> Result<()> {
        let Err(error) = spawn::output(kind(site, ["load", "image-archive"])?.arg(archive)).await else {
            return Ok(());
        };
        // kind imports every platform that an archive lists, and `docker save` lists some that it
        // leaves out. By itself, ctr imports only the node's.
        let mut import = node_images(site, &["import", "--digests", "-"]).await?;
        spawn::output(import.stdin(File::open(archive)?)).await.map(drop).or(Err(error))
    }

    async fn remove_images(&self, site: &Site, names: &[String]) -> Result<()> {
        if names.is_empty() {
            return Ok(());
        }
        let images = ctr::images(&spawn::output(&mut node_images(site, &["list"]).await?).await?);
        let names = ctr::names_to_remove(&images, names);
        if !names.is_empty() {
            spawn::output(node_images(site, &["remove"]).await?.args(names)).await?;
        }
        Ok(())
    }
}

async fn answers(site: &Site) -> bool {
    async { client::version(&client::from_file(&site.kubeconfig_path()).await?).await }.await.is_ok()
}

async fn create(site: &Site, record: &mut Record) -> Result<()> {
    ports::ensure_free(site.wanted.ports.keys())?;
    // If the cluster was deleted behind xianyun's back, nothing noted about it holds.
    files::remove(&site.dir)?;
    *record = site.new_record();
    site.enter(record, Phase::Starting)?;
    let mappings: Vec<_> = (record.ports.iter())
        .map(|(host, node)| json!({"listenAddress": "127.0.0.1", "hostPort": host, "containerPort": node}))
        .collect();
    let config = json!({
        "apiVersion": "kind.x-k8s.io/v1alpha4",
        "kind": "Cluster",
        "nodes": [{"role": "control-plane", "extraPortMappings": mappings}],
    });
    let config_path = site.dir.join("kind.json");
    files::write_private(&config_path, config.to_string())?;
    let mut create = kind(site, ["create", "cluster"])?;
    create.arg(format!("--wait={}s", START_TIMEOUT.as_secs())).arg("--config").arg(config_path);
    create.arg("--kubeconfig").arg(site.kubeconfig_path());
    if Version::at_least(&spawn::find("kind")?, PINNED_FROM).await.is_ok() {
        create.arg(format!("--image={NODE_IMAGE}"));
    }
    Creation(site.dir()).begin(site, &create).await
}
