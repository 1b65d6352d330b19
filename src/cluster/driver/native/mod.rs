//! The `native` driver: upstream Kubernetes as plain processes under one detached supervisor.
//!
//! `up` writes a [`LaunchConfig`], starts the supervisor and watches the files that it leaves in `run/`.
//! The supervisor does the rest by itself, so an `up` that is cut off loses nothing.

pub mod add_ons;
mod addresses;
pub mod agent_client;
mod components;
mod iptables;
mod keeper;
mod launch;
pub mod live;
mod migration;
pub mod mirror_process;
#[cfg(target_os = "linux")]
mod node;
mod pki;
pub mod processes;
mod readiness;
pub mod snapshots;
#[cfg(target_os = "linux")]
mod spare_log;
mod strays;
pub mod supervisor;

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use async_trait::async_trait;
use xianyun_cli_def::config::{ClusterConfig, Pods};
use xianyun_cli_def::reports::Level;

use self::launch::{LaunchConfig, RunFile};
use self::processes::{POLL, failure, has_processes, is_supervised, stop};
use super::ctr;
use super::interface::{ClusterDriver, Processes};
use crate::checkpoints::Image;
use crate::cluster::capabilities::{BuildsWith, Capabilities};
use crate::cluster::machine::cgroup_source::Cgroups;
use crate::cluster::machine::findings::Findings;
use crate::cluster::machine::needs::{self, NodeTools, why_no_pods};
use crate::cluster::machine::node_files::{self, Socket};
use crate::cluster::machine::subordinate_files::remove_tree;
use crate::cluster::operation::Operation;
use crate::cluster::record::{Phase, Record};
use crate::cluster::site::Site;
use crate::cluster::{consent, ports};
use crate::k8s::client;
use crate::programs;
use crate::session::Session;
use crate::sys::{files, paths, spawn};

/// Why the limits of the pods in this cluster have no effect.
pub fn why_no_limits(dir: &Path) -> Option<&'static str> {
    let tools = LaunchConfig::load(dir).ok()?.node?;
    let why = "the node has no cgroups, so memory and CPU limits are not enforced; see `xianyun doctor`";
    (tools.cgroups == Cgroups::None).then_some(why)
}

pub(super) struct Native;

#[async_trait]
impl ClusterDriver for Native {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            is_disposable: true,
            runs_control_plane: true,
            may_grow: false,
            loads_images: true,
            pulls_through_host: true,
            serves_ingress: true,
            enforces_baseline: true,
            reroutes_quickly: true,
            is_sealed: true,
            saves_checkpoints: true,
            builds_with: BuildsWith::Buildah,
        }
    }

    async fn examine_machine(&self, wanted: &ClusterConfig, findings: &mut Findings) {
        let level = match wanted.pods {
            Pods::Never => return,
            Pods::Auto => Level::Warning,
            Pods::Required => Level::Error,
        };
        let lacks_cgroups = match needs::find() {
            Ok(tools) => {
                let fit = needs::check_versions(&tools).await;
                let fit = fit.map(|containerd| format!("pods can run, on containerd {containerd}"));
                findings.check("node", fit, Level::Error, "upgrade it, or put a later one first on PATH");
                tools.cgroups == Cgroups::None
            }
            Err(missing) => {
                findings.lack("node", level, "pods need", missing);
                cfg!(target_os = "linux") && !rustix::process::geteuid().is_root()
            }
        };
        if lacks_cgroups {
            findings.lack("limits", Level::Warning, "memory and CPU limits need", needs::delegation().err());
        }
    }

    fn migrate(&self, site: &Site) -> Result<()> {
        migration::run(site.dir())
    }

    async fn start(&self, site: &Site, record: &mut Record, operation: &Operation) -> Result<()> {
        let dir = site.dir();
        let wanted = &site.wanted;
        let why_no_pods = why_no_pods(wanted.pods);
        if let (Pods::Required, Some(why)) = (wanted.pods, &why_no_pods) {
            bail!("xianyun.yaml says `pods: required`, but {why}");
        }
        if let Some(why) = why_no_pods.as_ref().filter(|_| record.was_ready && record.why_no_pods.is_none()) {
            bail!(site.needs_recreation(&format!("with a node, and now {why}")));
        }

        let is_live = record.phase != Phase::Stopped && is_supervised(dir) && failure(dir).is_none();
        if !is_live {
            stop(dir).await?;
            if why_no_pods.is_none() {
                ports::ensure_free(wanted.ports.keys().chain(&wanted.ingress))?;
                needs::ensure_tun(consent::has_network(site))?;
            }
            record.why_no_pods = why_no_pods;
            site.enter(record, Phase::Starting)?;
            launch(site, record.why_no_pods.is_none(), operation).await?;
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
        write_kubeconfig(site, LaunchConfig::load(dir)?.api_port)?;
        client::version(&client::from_file(&site.kubeconfig_path()).await?).await.context(
            "the cluster runs but does not answer; `xianyun down` and then `xianyun up` restart it",
        )?;
        live::follow_config(site, operation.session()).await?;
        record.ports = wanted.ports.clone();
        Ok(())
    }

    async fn stop(&self, site: &Site) -> Result<()> {
        stop(site.dir()).await
    }

    async fn delete(&self, _: &Site) -> Result<()> {
        Ok(())
    }

    async fn load_image(&self, site: &Site, archive: &Path) -> Result<()> {
        let (tools, socket) = containerd(site.dir())?;
        spawn::output(components::import_image(&tools, &socket).stdin(fs::File::open(archive)?))
            .await
            .map(drop)
    }

    fn has_blob(&self, site: &Site, digest: &str) -> bool {
        node_files::open_blob(site.dir(), digest).is_ok()
    }

    async fn remove_images(&self, site: &Site, names: &[String]) -> Result<()> {
        if names.is_empty() {
            return Ok(());
        }
        let (tools, socket) = containerd(site.dir())?;
        let images = list_images(site.dir()).await?;
        let names = ctr::names_to_remove(&images, names);
        if !names.is_empty() {
            let remove = ["images", "remove", "--sync"];
            spawn::output(components::ctr(&tools, &socket).args(remove).args(names)).await?;
        }
        Ok(())
    }

    async fn follow_config(&self, site: &Site, session: &Session) -> Result<()> {
        live::follow_config(site, session).await
    }

    fn close_network(&self, site: &Site) -> Result<()> {
        live::close_network(site.dir())
    }

    fn processes(&self, site: &Site) -> Processes {
        if is_supervised(site.dir()) {
            Processes::Running
        } else if has_processes(site.dir()) {
            Processes::Unsupervised
        } else {
            Processes::Gone
        }
    }

    fn why_no_pods(&self, wanted: &ClusterConfig) -> Option<String> {
        why_no_pods(wanted.pods)
    }
}

pub fn has_node(dir: &Path) -> bool {
    LaunchConfig::load(dir).is_ok_and(|config| config.node.is_some())
}

/// Whether the node was last started by a release that let it see the machine's files.
pub fn has_open_node(dir: &Path) -> bool {
    RunFile::NodePid.path(dir).exists() && !RunFile::node_folder(dir).exists()
}

/// Whether the node can use shared layers. Only an overlay stacks them without a copy.
pub fn shares_layers(dir: &Path) -> bool {
    let tools = LaunchConfig::load(dir).ok().and_then(|config| config.node);
    tools.is_some_and(|tools| tools.snapshotter == "overlayfs") && RunFile::node_folder(dir).exists()
}

/// The port that the supervisor relays to the ingress controller.
pub fn ingress(dir: &Path) -> Option<u16> {
    LaunchConfig::load(dir).ok().filter(|config| config.node.is_some())?.ingress
}

/// The running node's images.
pub async fn list_images(dir: &Path) -> Result<Vec<Image>> {
    ensure!(is_supervised(dir), "the node is not running");
    let (tools, socket) = containerd(dir)?;
    Ok(ctr::images(&spawn::output(components::ctr(&tools, &socket).args(["images", "list"])).await?))
}

async fn launch(site: &Site, with_node: bool, operation: &Operation) -> Result<()> {
    let dir = site.dir();
    let session = operation.session();
    let node = if with_node { Some(node_tools(session).await?) } else { None };
    let agents = programs::NODE_AGENTS.into_iter().filter(|_| with_node);
    let fetches = programs::CONTROL_PLANE
        .into_iter()
        .chain(agents)
        .map(|program| async move { anyhow::Ok((program.name.to_owned(), program.path(session).await?)) });
    let programs = futures_util::future::try_join_all(fetches).await?.into_iter().collect();

    let ports = site.wanted.ports.clone();
    let earlier_port = LaunchConfig::load(dir).ok().map(|config| config.api_port);
    let api_port =
        ports::pick(earlier_port, |port| ports.contains_key(&port) || site.wanted.ingress == Some(port))?;
    let is_delegated = node.as_ref().is_some_and(|tools| tools.cgroups == Cgroups::Delegated);
    let private = paths::private()?.into();
    let config = LaunchConfig { programs, api_port, ports, node, network: false, ingress: None, private };
    live::with_settings(config, site, session).await?.store(dir)?;
    pki::ensure(dir)?;
    write_kubeconfig(site, api_port)?;

    let run = RunFile::folder(dir);
    remove_tree(&run).await?;
    files::create_private_dir(&if with_node { RunFile::node_folder(dir) } else { run.clone() })?;
    // Every process of the cluster has this locked file as its input, or ends with the node's guard, which
    // has. So the lock is free when the last of them is gone.
    let processes_lock = files::lock(&RunFile::ProcessesLock.path(dir)).await?;
    let log = launch::open_log(&RunFile::SupervisorLog.path(dir))?;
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
pub fn containerd(dir: &Path) -> Result<(NodeTools, Socket)> {
    let tools = LaunchConfig::load(dir)?.node.context("the cluster has no node")?;
    let guard = RunFile::NodePid.read(dir).context("the node is not running")?;
    let socket = Socket::open(format!("/proc/{guard}/root").as_ref(), &components::CONTAINERD_SOCKET[1..]);
    Ok((tools, socket.context("cannot reach the node's containerd")?))
}

fn write_kubeconfig(site: &Site, api_port: u16) -> Result<()> {
    files::write_private(&site.kubeconfig_path(), pki::kubeconfig(site.dir(), pki::ADMIN, api_port)?)
}

/// The supervisor gives up by itself on a stage that takes too long.
async fn wait_until_ready(dir: &Path, operation: &Operation) -> Result<()> {
    let mut told = None;
    loop {
        let is_alive = is_supervised(dir);
        if let Some(failure) = failure(dir) {
            bail!(failure);
        }
        ensure!(is_alive, "the supervisor ended: {}", files::tail(&RunFile::SupervisorLog.path(dir), 10));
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
