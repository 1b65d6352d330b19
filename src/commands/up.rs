//! `up`.

use std::collections::BTreeMap;

use anyhow::Result;
use xianyun_cli_def::reports::{State, UpReport};

use crate::cluster::{Cluster, Operation, network};
use crate::deploy::hooks::{self, HookKey};
use crate::deploy::{Environment, host_paths};
use crate::images;
use crate::project::Project;
use crate::session::output::{Report, table};
use crate::session::{Impact, Session};

pub fn review(project: &Project) -> Result<Impact> {
    let cluster = Cluster::ignoring_conflicts(project)?;
    let impact = Impact::new(project).detail("Cluster", cluster.name());
    Ok(hooks::describe(cluster.ask_for_network(impact), project))
}

pub async fn command(session: &Session, yes: bool) -> Result<UpReport> {
    let project = session.project()?;
    let cluster = Cluster::ignoring_conflicts(&project)?;
    session.confirm(network::CONSEQUENCE, &review(&project)?, yes || !cluster.network_needs_consent())?;
    cluster.allow_network()?;
    hooks::run_as_part_of("up", session, &project, HookKey::PreUp).await?;
    let report = start(session, &project, &cluster).await?;
    session.report_despite(hooks::run_as_part_of("up", session, &project, HookKey::PostUp).await, report)
}

/// All of `up` between its hooks.
pub async fn start(session: &Session, project: &Project, cluster: &Cluster) -> Result<UpReport> {
    if let Err(error) = Cluster::sweep_throwaways(session).await {
        session.progress(format_args!("warning: {error:#}"));
    }
    let operation = cluster.lock(session, "up").await?;
    let result = bring_up(project, cluster, &operation).await;
    operation.finish(result)
}

async fn bring_up(project: &Project, cluster: &Cluster, operation: &Operation) -> Result<UpReport> {
    cluster.ensure_room()?;
    cluster.start(operation).await?;
    if host_paths::are_inherited(cluster)? {
        host_paths::adopt(&Environment::on(operation.session(), project, cluster.clone()).await?).await?;
    }
    images::mirror::ensure_running(cluster).await?;
    let images_loaded = images::load::changed_archives(cluster, project, operation.session()).await?;
    let why_no_pods = cluster.why_no_pods()?;
    Ok(UpReport {
        name: cluster.name().to_owned(),
        state: State::Running,
        ports: cluster.ports()?,
        ingress: cluster.ingress()?,
        pods_can_run: why_no_pods.is_none(),
        why_no_pods,
        images_loaded,
    })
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
        let rows = port_rows(&self.ports, self.ingress);
        format!(
            "{state}\n{}",
            table(rows.into_iter().filter_map(|(label, it)| Some([label.to_owned(), it?])))
        )
    }
}
