//! `up`.

use std::collections::BTreeMap;

use anyhow::Result;
use k8s_openapi::jiff::Timestamp;
use xianyun_cli_def::reports::{State, UpReport};

use super::checkpoint::await_workloads;
use super::origin::Origin;
use crate::cluster::{Cluster, Operation, network};
use crate::deploy::hooks::{self, HookKey};
use crate::deploy::safeguard::Safeguard;
use crate::deploy::{Environment, host_paths};
use crate::images;
use crate::project::Project;
use crate::session::output::{Report, headline, table};
use crate::session::{Impact, Session};

pub fn review(session: &Session, project: &Project, from: Option<&str>) -> Result<Impact> {
    let cluster = Cluster::ignoring_conflicts(project)?;
    impact(project, &cluster, from, &Safeguard::new(session, project, &cluster))
}

fn impact(project: &Project, cluster: &Cluster, from: Option<&str>, safeguard: &Safeguard) -> Result<Impact> {
    Origin::for_up(cluster, from)?;
    let impact = Impact::new(project).detail("Cluster", cluster.name());
    let impact = hooks::describe(cluster.ask_for_network(impact), project);
    let has_hooks = [HookKey::PreUp, HookKey::PostUp].into_iter().any(|key| hooks::exist(project, key));
    Ok(if has_hooks && has_own_data(cluster)? { safeguard.ask_if_unsaved(impact) } else { impact })
}

fn has_own_data(cluster: &Cluster) -> Result<bool> {
    Ok(cluster.was_ready()? && cluster.conflict()?.is_none())
}

/// If a `deploy_follows`, replacing an archive's image is left to that, whose checkpoint then undoes it.
pub async fn command(
    session: &Session,
    from: Option<&str>,
    yes: bool,
    deploy_follows: bool,
) -> Result<UpReport> {
    let project = session.project()?;
    let cluster = Cluster::ignoring_conflicts(&project)?;
    let (safeguard, has_data) = (Safeguard::new(session, &project, &cluster), has_own_data(&cluster)?);
    let consequences = Vec::from_iter(cluster.network_needs_consent().then_some(network::CONSEQUENCE));
    safeguard.confirm(consequences, &impact(&project, &cluster, from, &safeguard)?, yes)?;
    cluster.allow_network()?;
    let run_hooks = async |key| {
        // A hook can reach the cluster, and change what it holds.
        if has_data && hooks::exist(&project, key) && cluster.recorded_state()? == State::Running {
            safeguard.save("up").await?;
        }
        hooks::run_as_part_of("up", session, &project, key).await
    };
    run_hooks(HookKey::PreUp).await?;
    let origin = || Origin::for_up(&cluster, from);
    let report = start(session, &project, &cluster, origin, (!deploy_follows).then_some(&safeguard)).await?;
    session.report_despite(run_hooks(HookKey::PostUp).await, report)
}

/// All of `up` between its hooks. `origin` is asked once no other `up` can make the cluster first.
/// Without a `safeguard`, no archive's image is replaced.
pub async fn start(
    session: &Session,
    project: &Project,
    cluster: &Cluster,
    origin: impl FnOnce() -> Result<Option<Origin>>,
    safeguard: Option<&Safeguard>,
) -> Result<UpReport> {
    if let Err(error) = Cluster::sweep_throwaways(session).await {
        session.progress(format_args!("warning: {error:#}"));
    }
    let operation = cluster.lock(session, "up").await?;
    let result = async { bring_up(project, cluster, origin()?, safeguard, &operation).await }.await;
    operation.finish(result)
}

async fn bring_up(
    project: &Project,
    cluster: &Cluster,
    origin: Option<Origin>,
    safeguard: Option<&Safeguard>,
    operation: &Operation,
) -> Result<UpReport> {
    cluster.ensure_room()?;
    // One whose processes live has been filled by an `up` that was then cut off.
    let origin = if cluster.processes_live()? { None } else { origin };
    if let Some(Origin { cluster: other, checkpoint }) = &origin {
        cluster.fill_from(other, checkpoint, operation).await?;
    }
    let start = Timestamp::now();
    cluster.start(operation).await?;
    if host_paths::are_inherited(cluster)? {
        host_paths::adopt(&Environment::on(operation.session(), project, cluster.clone()).await?).await?;
    }
    images::mirror::ensure_running(cluster).await?;
    if origin.is_some() {
        cluster.await_fresh_pod_statuses(start).await?;
        let env = Environment::on(operation.session(), project, cluster.clone()).await?;
        // The deploy that follows may mend it.
        if let Some(failure) = await_workloads(&env, operation).await?.first() {
            operation.session().progress(format_args!("warning: in the checkpoint, {}", headline(failure)));
        }
    }
    let images_loaded = load_archives(operation.session(), project, cluster, safeguard).await?;
    let why_no_pods = cluster.why_no_pods()?;
    Ok(UpReport {
        name: cluster.name().to_owned(),
        state: State::Running,
        ports: cluster.ports()?,
        ingress: cluster.ingress()?,
        pods_can_run: why_no_pods.is_none(),
        why_no_pods,
        from: origin.map(|origin| origin.checkpoint.label().to_owned()),
        images_loaded,
    })
}

async fn load_archives(
    session: &Session,
    project: &Project,
    cluster: &Cluster,
    safeguard: Option<&Safeguard>,
) -> Result<Vec<String>> {
    let mut kept = images::load::names_at_stake(cluster, project).await?;
    if let Some(safeguard) = safeguard.filter(|_| !kept.is_empty()) {
        match safeguard.save("up").await {
            Ok(()) => kept.clear(),
            Err(_) => session.progress(
                "warning: no checkpoint could be saved, so the changed archives wait for a `deploy`",
            ),
        }
    }
    images::load::changed_archives(cluster, project, session, &kept).await
}

/// The ports on this machine, for a person to read.
pub fn port_rows(ports: &BTreeMap<u16, u16>, ingress: Option<u16>) -> [(&'static str, Option<String>); 2] {
    let ports =
        Vec::from_iter(ports.iter().map(|(host, node)| format!("127.0.0.1:{host} to node port {node}")));
    [
        ("Ingress", ingress.map(|port| format!("127.0.0.1:{port}"))),
        ("Ports", (!ports.is_empty()).then(|| ports.join(", "))),
    ]
}

impl Report for UpReport {
    fn render(&self) -> String {
        let state = match &self.why_no_pods {
            None => format!("The cluster {} is running.", self.name),
            Some(why) => format!("The cluster {} is running, but pods cannot run: {why}.", self.name),
        };
        let rows =
            port_rows(&self.ports, self.ingress).into_iter().chain([("Checkpoint", self.from.clone())]);
        format!("{state}\n{}", table(rows.filter_map(|(label, it)| Some([label.to_owned(), it?]))))
    }
}
