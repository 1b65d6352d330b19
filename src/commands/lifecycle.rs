//! `up`, `down` and `destroy`.

use anyhow::Result;
use xianyun_cli_def::config::Driver;
use xianyun_cli_def::consequence;
use xianyun_cli_def::reports::{State, StopReport, UpReport};

use crate::cluster::{Cluster, Operation};
use crate::output::Report;
use crate::project::Project;
use crate::session::Session;
use crate::stakes::Stakes;
use crate::workloads::{Leftovers, hooks};

pub fn up_stakes(project: &Project) -> Result<Stakes> {
    Ok(hooks::describe(Stakes::new(project).detail("Cluster", &project.config.name), project))
}

pub async fn up(session: &Session) -> Result<()> {
    let project = session.project()?;
    session.check_reviewed(&up_stakes(&project)?)?;
    let cluster = Cluster::as_made(&project)?;
    hooks::run_as_part_of("up", session, &project, "pre_up").await?;
    let operation = cluster.lock(session, "up").await?;
    let result = bring_up(&project, &cluster, &operation).await;
    session.report(&operation.finish(result)?)?;
    hooks::run_as_part_of("up", session, &project, "post_up").await
}

async fn bring_up(project: &Project, cluster: &Cluster, operation: &Operation) -> Result<UpReport> {
    cluster.start(operation).await?;
    let images_loaded = cluster.load_images(project, operation.session()).await?;
    let why_no_pods = cluster.why_no_pods()?;
    Ok(UpReport {
        name: cluster.name().to_owned(),
        state: State::Running,
        pods_can_run: why_no_pods.is_none(),
        why_no_pods,
        images_loaded,
    })
}

pub fn down_stakes(project: &Project, cluster: &Cluster) -> Result<Stakes> {
    cluster.ensure_stoppable()?;
    cluster.describe(Stakes::new(project))
}

pub async fn down(session: &Session, yes: bool) -> Result<()> {
    let project = session.project()?;
    let cluster = Cluster::as_made(&project)?;
    let stakes = down_stakes(&project, &cluster)?;
    session.confirm(consequence::DOWN, &stakes, yes)?;
    let operation = cluster.lock(session, "down").await?;
    let result = async {
        stakes.ensure_same(&down_stakes(&project, &cluster)?)?;
        let before = cluster.recorded_state()?;
        cluster.stop().await?;
        let state = cluster.recorded_state()?;
        Ok(StopReport { name: cluster.name().to_owned(), state, changed: state != before })
    };
    let result = result.await;
    session.report(&operation.finish(result)?)
}

pub async fn destroy_stakes(
    session: &Session,
    project: &Project,
    cluster: &Cluster,
) -> Result<(Stakes, Leftovers)> {
    let stakes = cluster.describe(Stakes::new(project))?;
    let leftovers = Leftovers::find(session, project, cluster).await?;
    let stakes = match cluster.driver()? {
        Driver::External => leftovers.describe(stakes),
        Driver::Native | Driver::Kind => stakes.detail("State folder", cluster.dir().display().to_string()),
    };
    Ok((stakes, leftovers))
}

pub async fn destroy(session: &Session, yes: bool) -> Result<()> {
    let project = session.project()?;
    let cluster = Cluster::as_made(&project)?;
    let (stakes, _) = destroy_stakes(session, &project, &cluster).await?;
    session.confirm(consequence::DESTROY, &stakes, yes)?;
    let operation = cluster.lock(session, "destroy").await?;
    let changed = cluster.dir().exists();
    let result = async {
        let (now, leftovers) = destroy_stakes(session, &project, &cluster).await?;
        stakes.ensure_same(&now)?;
        leftovers.remove(&operation).await?;
        cluster.delete().await
    };
    match result.await {
        Ok(()) => operation.forget()?,
        failed => operation.finish(failed)?,
    }
    session.report(&StopReport { name: cluster.name().to_owned(), state: State::Absent, changed })
}

impl Report for UpReport {
    fn render(&self) -> String {
        match &self.why_no_pods {
            None => format!("The cluster {} is running.", self.name),
            Some(why) => format!("The cluster {} is running, but pods cannot run: {why}.", self.name),
        }
    }
}

impl Report for StopReport {
    fn render(&self) -> String {
        match (self.state, self.changed) {
            (State::Absent, true) => format!("The cluster {} is destroyed.", self.name),
            (State::Absent, false) => format!("There is no cluster {}.", self.name),
            (state, true) => format!("The cluster {} is {state}.", self.name),
            (state, false) => format!("The cluster {} was already {state}.", self.name),
        }
    }
}
