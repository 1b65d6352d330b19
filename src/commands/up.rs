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

pub fn review(project: &Project, from: Option<&str>) -> Result<Impact> {
    let cluster = Cluster::ignoring_conflicts(project)?;
    Origin::for_up(&cluster, from)?;
    let impact = Impact::new(project).detail("Cluster", cluster.name());
    Ok(hooks::describe(cluster.ask_for_network(impact), project))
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
    session.confirm(
        network::CONSEQUENCE,
        &review(&project, from)?,
        yes || !cluster.network_needs_consent(),
    )?;
    cluster.allow_network()?;
    hooks::run_as_part_of("up", session, &project, HookKey::PreUp).await?;
    let report =
        start(session, &project, &cluster, || Origin::for_up(&cluster, from), deploy_follows).await?;
    session.report_despite(hooks::run_as_part_of("up", session, &project, HookKey::PostUp).await, report)
}

/// All of `up` between its hooks. `origin` is asked once no other `up` can make the cluster first.
pub async fn start(
    session: &Session,
    project: &Project,
    cluster: &Cluster,
    origin: impl FnOnce() -> Result<Option<Origin>>,
    deploy_follows: bool,
) -> Result<UpReport> {
    if let Err(error) = Cluster::sweep_throwaways(session).await {
        session.progress(format_args!("warning: {error:#}"));
    }
    let operation = cluster.lock(session, "up").await?;
    let result = async { bring_up(project, cluster, origin()?, deploy_follows, &operation).await }.await;
    operation.finish(result)
}

async fn bring_up(
    project: &Project,
    cluster: &Cluster,
    origin: Option<Origin>,
    deploy_follows: bool,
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
    let images_loaded = load_archives(operation.session(), project, cluster, deploy_follows).await?;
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
    deploy_follows: bool,
) -> Result<Vec<String>> {
    if images::load::would_replace(cluster, project)? {
        if deploy_follows {
            return Ok(Vec::new());
        } else if Safeguard::new(session, project, cluster).save("up").await.is_err() {
            session.progress(
                "warning: no checkpoint could be saved, so the changed archives wait for a `deploy`",
            );
            return Ok(Vec::new());
        }
    }
    images::load::changed_archives(cluster, project, session).await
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
