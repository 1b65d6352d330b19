//! `up`.

use anyhow::Result;
use xianyun_cli_def::reports::{State, UpReport};

use crate::cluster::{Cluster, Operation, network};
use crate::deploy::hooks::{self, HookKey};
use crate::images;
use crate::project::Project;
use crate::session::output::Report;
use crate::session::{Impact, Session};

pub fn review(project: &Project) -> Result<Impact> {
    let impact = Impact::new(project).detail("Cluster", &project.config.name);
    Ok(hooks::describe(Cluster::ignoring_conflicts(project)?.ask_for_network(impact), project))
}

pub async fn command(session: &Session, yes: bool) -> Result<UpReport> {
    let project = session.project()?;
    let cluster = Cluster::ignoring_conflicts(&project)?;
    session.confirm(network::CONSEQUENCE, &review(&project)?, yes || !cluster.network_needs_consent())?;
    cluster.allow_network()?;
    hooks::run_as_part_of("up", session, &project, HookKey::PreUp).await?;
    let operation = cluster.lock(session, "up").await?;
    let result = bring_up(&project, &cluster, &operation).await;
    let report = operation.finish(result)?;
    session.report_despite(hooks::run_as_part_of("up", session, &project, HookKey::PostUp).await, report)
}

async fn bring_up(project: &Project, cluster: &Cluster, operation: &Operation) -> Result<UpReport> {
    cluster.start(operation).await?;
    images::mirror::ensure_running(cluster).await?;
    let images_loaded = images::load::changed_archives(cluster, project, operation.session()).await?;
    let why_no_pods = cluster.why_no_pods()?;
    Ok(UpReport {
        name: cluster.name().to_owned(),
        state: State::Running,
        pods_can_run: why_no_pods.is_none(),
        why_no_pods,
        images_loaded,
    })
}

impl Report for UpReport {
    fn render(&self) -> String {
        match &self.why_no_pods {
            None => format!("The cluster {} is running.", self.name),
            Some(why) => format!("The cluster {} is running, but pods cannot run: {why}.", self.name),
        }
    }
}
