//! The `native` driver: upstream Kubernetes as plain processes under one detached supervisor.
//!
//! `up` writes a [`LaunchConfig`], starts the supervisor and watches the files that it leaves in `run/`.
//! The supervisor does the rest by itself, so an `up` that is cut off loses nothing.

pub mod add_ons;
mod addresses;
pub mod agent_client;
pub mod base_image;
mod components;
mod keeper;
pub mod launch;
mod live;
pub mod needs;
#[cfg(target_os = "linux")]
mod node;
pub mod packages;
mod pki;
mod readiness;
mod strays;
mod supervisor;

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use async_trait::async_trait;
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use xianyun_cli_def::config::{ClusterConfig, Pods};

use self::launch::{LaunchConfig, RunFile};
pub use self::live::stop_mirror;
use self::needs::{Cgroups, NodeTools};
pub use self::supervisor::{remove_as_owner, run_agent, run_cni_plugin, supervise};
use super::{ClusterDriver, Processes};
use crate::cluster::record::{Phase, Record};
use crate::cluster::{Cluster, Operation, ports};
use crate::k8s::client;
use crate::programs;
use crate::session::Session;
use crate::sys::{files, spawn};

const POLL: Duration = Duration::from_millis(50);
const STOP_TIMEOUT: Duration = Duration::from_secs(60);

fn why_no_pods(wanted: Pods) -> Option<String> {
    match wanted {
        Pods::Never => Some("xianyun.yaml says `pods: never`".to_owned()),
        Pods::Auto | Pods::Required => {
            needs::find().err().map(|missing| format!("a node needs {}", needs::explain(&missing)))
        }
    }
}

/// Why the limits of the pods in this cluster have no effect.
pub fn why_no_limits(dir: &Path) -> Option<&'static str> {
    let tools = LaunchConfig::load(dir).ok()?.node?;
    let why = "the node has no cgroups, so memory and CPU limits are not enforced; see `xianyun doctor`";
    (tools.cgroups == Cgroups::None).then_some(why)
}

/// Whether a native cluster has ever been launched in this folder.
pub fn has_run_in(dir: &Path) -> bool {
    RunFile::folder(dir).exists()
}

/// Whether any process of the cluster lives.
fn has_processes(dir: &Path) -> bool {
    files::is_locked(&RunFile::ProcessesLock.path(dir))
}

/// Whether the supervisor lives. It takes its lock before it writes its process id.
pub fn is_supervised(dir: &Path) -> bool {
    has_processes(dir)
        && (supervisor_pid(dir).is_none() || files::is_locked(&RunFile::SupervisorLock.path(dir)))
}

/// Why the cluster last stopped by itself, if it did.
pub fn failure(dir: &Path) -> Option<String> {
    RunFile::Failure.read(dir)
}

fn supervisor_pid(dir: &Path) -> Option<Pid> {
    Pid::from_raw(RunFile::SupervisorPid.read(dir)?.parse().ok()?)
}

pub(super) struct Native;

#[async_trait]
impl ClusterDriver for Native {
    async fn start(&self, cluster: &Cluster, record: &mut Record, operation: &Operation) -> Result<()> {
        let dir = cluster.dir();
        let wanted = &cluster.wanted;
        let why_no_pods = why_no_pods(wanted.pods);
        if let (Pods::Required, Some(why)) = (wanted.pods, &why_no_pods) {
            bail!("xianyun.yaml says `pods: required`, but {why}");
        }
        if let Some(why) = why_no_pods.as_ref().filter(|_| record.was_ready && record.why_no_pods.is_none()) {
            bail!(cluster.needs_recreation(&format!("with a node, and now {why}")));
        }

        let is_live = record.phase != Phase::Stopped && is_supervised(dir) && failure(dir).is_none();
        if !is_live {
            stop(dir).await?;
            if why_no_pods.is_none() {
                ports::ensure_free(wanted.ports.keys().chain(&wanted.ingress))?;
                needs::ensure_tun(cluster.has_network())?;
            }
            record.why_no_pods = why_no_pods;
            cluster.enter(record, Phase::Starting)?;
            launch(cluster, record.why_no_pods.is_none(), operation).await?;
        } else if record.why_no_pods.is_some() && why_no_pods.is_none() {
            let why = "the cluster was started without a node; `xianyun down` and then `xianyun up` add one";
            ensure!(wanted.pods != Pods::Required, why);
            record.why_no_pods = Some(why.to_owned());
        }

        if let Err(error) = wait_until_ready(dir, operation).await {
            stop(dir).await?;
            return Err(error);
        }
        // A cluster that was ready long ago may be stuck now, or have lost its kubeconfig.
        write_kubeconfig(cluster, LaunchConfig::load(dir)?.api_port)?;
        client::version(&client::from_file(&cluster.kubeconfig_path()).await?).await.context(
            "the cluster runs but does not answer; `xianyun down` and then `xianyun up` restart it",
        )?;
        live::follow_config(cluster, operation.session()).await?;
        record.ports = wanted.ports.clone();
        Ok(())
    }

    async fn stop(&self, cluster: &Cluster) -> Result<()> {
        stop(cluster.dir()).await
    }

    async fn delete(&self, _: &Cluster) -> Result<()> {
        Ok(())
    }

    async fn load_image(&self, cluster: &Cluster, archive: &Path) -> Result<()> {
        let (tools, socket) = containerd(cluster.dir())?;
        spawn::output(components::import_image(&tools, &socket).stdin(fs::File::open(archive)?))
            .await
            .map(drop)
    }

    fn has_blob(&self, cluster: &Cluster, sha256: &str) -> bool {
        let blobs = "node/var-lib/containerd/io.containerd.content.v1.content/blobs/sha256";
        cluster.dir().join(blobs).join(sha256).exists()
    }

    async fn remove_images(&self, cluster: &Cluster, names: &[String]) -> Result<()> {
        if names.is_empty() {
            return Ok(());
        }
        let (tools, socket) = containerd(cluster.dir())?;
        spawn::output(components::ctr(&tools, &socket).args(["images", "remove"]).args(names)).await.map(drop)
    }

    async fn follow_config(&self, cluster: &Cluster, session: &Session) -> Result<()> {
        live::follow_config(cluster, session).await
    }

    fn close_network(&self, cluster: &Cluster) -> Result<()> {
        live::close_network(cluster.dir())
    }

    fn processes(&self, cluster: &Cluster) -> Processes {
        if is_supervised(cluster.dir()) {
            Processes::Running
        } else if has_processes(cluster.dir()) {
            Processes::Unsupervised
        } else {
            Processes::Gone
        }
    }

    fn why_no_pods(&self, wanted: &ClusterConfig) -> Option<String> {
        why_no_pods(wanted.pods)
    }
}

/// The port that the supervisor relays to the ingress controller.
pub fn ingress(dir: &Path) -> Option<u16> {
    LaunchConfig::load(dir).ok().filter(|config| config.node.is_some())?.ingress
}

async fn launch(cluster: &Cluster, with_node: bool, operation: &Operation) -> Result<()> {
    let dir = cluster.dir();
    let session = operation.session();
    let node = if with_node { Some(node_tools(session).await?) } else { None };
    let agents = programs::NODE_AGENTS.into_iter().filter(|_| with_node);
    let fetches = programs::CONTROL_PLANE
        .into_iter()
        .chain(agents)
        .map(|program| async move { anyhow::Ok((program.name.to_owned(), program.path(session).await?)) });
    let programs = futures_util::future::try_join_all(fetches).await?.into_iter().collect();

    let ports = cluster.wanted.ports.clone();
    let earlier_port = LaunchConfig::load(dir).ok().map(|config| config.api_port);
    let api_port =
        ports::pick(earlier_port, |port| ports.contains_key(&port) || cluster.wanted.ingress == Some(port))?;
    let is_delegated = node.as_ref().is_some_and(|tools| tools.cgroups == Cgroups::Delegated);
    let config =
        LaunchConfig { programs, api_port, ports, node, has_add_ons: true, network: false, ingress: None };
    live::with_settings(config, cluster, session).await?.store(dir)?;
    pki::ensure(dir)?;
    write_kubeconfig(cluster, api_port)?;

    let run = RunFile::folder(dir);
    files::remove(&run)?;
    files::create_private_dir(&run)?;
    // Every process of the cluster has this locked file as its input, so the lock is free
    // exactly when the last of them is gone.
    let processes_lock = files::lock(&RunFile::ProcessesLock.path(dir)).await?;
    let log = launch::open_log(dir, "supervisor")?;
    let mut supervisor = if is_delegated { in_delegated_scope()? } else { spawn::myself()? };
    supervisor
        .arg("cluster-supervisor")
        .arg(dir)
        .env_clear()
        .envs(is_delegated.then(|| ("XDG_RUNTIME_DIR", needs::runtime_dir())))
        .env("PATH", needs::search_path())
        .env("HOME", dir)
        .current_dir(run)
        .stdin(processes_lock)
        .stdout(log.try_clone()?)
        .stderr(log)
        .kill_on_drop(false)
        .spawn()
        .context("cannot start the cluster's supervisor")?;
    Ok(())
}

async fn node_tools(session: &Session) -> Result<NodeTools> {
    let mut tools = needs::find().ok().context("the node's programs have just gone; see `xianyun doctor`")?;
    tools.containerd_major = needs::check_versions(&tools).await?.0;
    if let (Cgroups::None, Err(missing)) = (tools.cgroups, needs::delegation()) {
        session.progress(format_args!("warning: memory and CPU limits need {}", needs::explain(&[missing])));
    }
    if tools.cni.as_os_str().is_empty() {
        tools.cni = programs::CNI_PTP.path(session).await?.with_file_name("");
    }
    Ok(tools)
}

/// xianyun, in a systemd scope whose cgroups it may subdivide.
fn in_delegated_scope() -> Result<tokio::process::Command> {
    let mut command = spawn::command(needs::on_path("systemd-run").context("systemd-run has just gone")?);
    command.args(["--user", "--scope", "--quiet", "--collect", "--property=Delegate=yes", "--"]);
    command.arg(std::env::current_exe()?);
    Ok(command)
}

/// The node's tools, and its containerd's socket as the host sees it.
fn containerd(dir: &Path) -> Result<(NodeTools, String)> {
    let tools = LaunchConfig::load(dir)?.node.context("the cluster has no node")?;
    let init = RunFile::NodePid.read(dir).context("the node is not running")?;
    Ok((tools, format!("/proc/{init}/root{}", components::CONTAINERD_SOCKET)))
}

/// Deletes a folder that a pod or a build has written in, so that its files may belong to subordinate ids.
pub async fn remove_tree(folder: &Path) -> Result<()> {
    let owned = folder.to_owned();
    match files::blocking(move || files::remove(&owned)).await {
        Err(_) if cfg!(target_os = "linux") && !rustix::process::geteuid().is_root() => {
            spawn::output(spawn::myself()?.args(["cluster-supervisor", "--remove"]).arg(folder))
                .await
                .map(drop)
        }
        other => other,
    }
}

fn write_kubeconfig(cluster: &Cluster, api_port: u16) -> Result<()> {
    files::write_private(&cluster.kubeconfig_path(), pki::kubeconfig(cluster.dir(), pki::ADMIN, api_port)?)
}

/// The supervisor gives up by itself on a stage that takes too long.
async fn wait_until_ready(dir: &Path, operation: &Operation) -> Result<()> {
    let mut told = None;
    loop {
        let is_alive = is_supervised(dir);
        if let Some(failure) = failure(dir) {
            bail!(failure);
        }
        ensure!(is_alive, "the supervisor ended: {}", files::tail(&launch::log_path(dir, "supervisor"), 10));
        if RunFile::Ready.path(dir).exists() {
            return Ok(());
        }
        let stage = RunFile::Stage.read(dir);
        if let Some(new) = stage.as_ref().filter(|_| stage != told) {
            operation.step(new);
        }
        told = stage;
        tokio::time::sleep(POLL).await;
    }
}

/// Ends every process of the cluster, also those that a killed supervisor left.
async fn stop(dir: &Path) -> Result<()> {
    let started = Instant::now();
    let is_traceable = has_processes(dir) && supervisor_pid(dir).is_some();
    while !is_traceable
        && strays::kill_holders(&RunFile::ProcessesLock.path(dir))
        && started.elapsed() < STOP_TIMEOUT
    {
        tokio::time::sleep(POLL).await;
    }
    while has_processes(dir) {
        // The id is safe to use: it cannot be given out again while its group has a member.
        if let Some(pid) = supervisor_pid(dir) {
            let _ = if is_supervised(dir) && started.elapsed() < STOP_TIMEOUT {
                kill_process(pid, Signal::TERM)
            } else {
                kill_process_group(pid, Signal::KILL)
            };
        }
        ensure!(started.elapsed() < 2 * STOP_TIMEOUT, "the cluster's processes do not end, even when killed");
        tokio::time::sleep(POLL).await;
    }
    live::stop_mirror(dir).await?;
    #[cfg(target_os = "linux")]
    node::cgroups::remove(dir).await?;
    Ok(())
}
