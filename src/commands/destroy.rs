//! `destroy`.

use anyhow::Result;
use xianyun_cli_def::config::Driver;
use xianyun_cli_def::consequence;
use xianyun_cli_def::reports::{State, StopReport};

use crate::cluster::Cluster;
use crate::deploy::removal::Leftovers;
use crate::project::Project;
use crate::session::{Impact, Session};

pub async fn review(session: &Session, project: &Project, cluster: &Cluster) -> Result<(Impact, Leftovers)> {
    let impact = cluster.describe(Impact::new(project))?;
    let leftovers = Leftovers::find(session, project, cluster).await?;
    let impact = match cluster.driver()? {
        Driver::External => leftovers.describe(impact),
        Driver::Native | Driver::Kind => impact.detail("State folder", cluster.dir().display().to_string()),
    };
    Ok((impact, leftovers))
}

pub async fn command(session: &Session, yes: bool) -> Result<()> {
    let project = session.project()?;
    let cluster = Cluster::ignoring_conflicts(&project)?;
    let (impact, _) = review(session, &project, &cluster).await?;
    session.confirm(consequence::DESTROY, &impact, yes)?;
    let operation = cluster.lock(session, "destroy").await?;
    let changed = cluster.dir().exists();
    let result = async {
        let (now, leftovers) = review(session, &project, &cluster).await?;
        impact.ensure_same(&now)?;
        leftovers.remove(&operation).await?;
        cluster.delete().await
    };
    match result.await {
        Ok(()) => operation.forget()?,
        failed => operation.finish(failed)?,
    }
    session.report(&StopReport { name: cluster.name().to_owned(), state: State::Absent, changed })
}
