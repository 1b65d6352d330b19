//! `destroy`.

use anyhow::Result;
use xianyun_cli_def::consequence;
use xianyun_cli_def::reports::{State, StopReport};

use crate::cluster::Cluster;
use crate::deploy::removal::Remains;
use crate::project::Project;
use crate::session::{Impact, Session};

pub async fn review(session: &Session, project: &Project, cluster: &Cluster) -> Result<(Impact, Remains)> {
    let impact = cluster.describe(Impact::new(project))?;
    let remains = Remains::find(session, project, cluster).await?;
    let impact = match cluster.capabilities()?.is_disposable {
        false => remains.describe(impact),
        true => impact.detail("State folder", cluster.dir().display().to_string()),
    };
    Ok((impact, remains))
}

pub async fn command(session: &Session, yes: bool) -> Result<StopReport> {
    let project = session.project()?;
    let cluster = Cluster::ignoring_conflicts(&project)?;
    let (impact, _) = review(session, &project, &cluster).await?;
    session.confirm(consequence::DESTROY, &impact, yes)?;
    let operation = cluster.lock(session, "destroy").await?;
    let changed = cluster.dir().exists();
    let result = async {
        let (now, remains) = review(session, &project, &cluster).await?;
        impact.ensure_same(&now)?;
        remains.remove(&operation).await?;
        cluster.delete().await
    };
    match result.await {
        Ok(()) => operation.forget()?,
        failed => operation.finish(failed)?,
    }
    Ok(StopReport { name: cluster.name().to_owned(), state: State::Absent, changed })
}
