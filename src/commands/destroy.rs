//! `destroy`.

use anyhow::{Context, Result, ensure};
use xianyun_cli_def::consequence;
use xianyun_cli_def::reports::{State, StopReport};

use crate::cluster::Cluster;
use crate::deploy::removal::Remains;
use crate::project::Project;
use crate::session::output::some_of;
use crate::session::{Impact, Session};

/// The cluster to delete: the project's, or any of this user's by its name.
pub struct Target {
    project: Option<Project>,
    cluster: Cluster,
}

impl Target {
    pub fn find(session: &Session, name: Option<&str>) -> Result<Self> {
        let Some(name) = name else {
            let project = session.project()?;
            return Ok(Self { cluster: Cluster::ignoring_conflicts(&project)?, project: Some(project) });
        };
        let cluster = Cluster::named(name)?
            .with_context(|| format!("there is no cluster {name}; `xianyun clusters` lists them"))?;
        ensure!(
            cluster.capabilities()?.is_disposable || cluster.is_abandoned(),
            "{name} is an external cluster, so only its project can delete what it deployed; run `xianyun destroy` in {}",
            cluster.folder().display()
        );
        Ok(Self { project: None, cluster })
    }
}

pub async fn review(session: &Session, Target { project, cluster }: &Target) -> Result<(Impact, Remains)> {
    let impact = cluster.describe(project.as_ref().map(Impact::new).unwrap_or_default())?;
    let remains = Remains::find(session, project.as_ref(), cluster).await?;
    let impact = match cluster.capabilities()?.is_disposable {
        false => remains.describe(impact),
        true => impact.detail("State folder", cluster.dir().display().to_string()),
    };
    // A store that cannot be read is no reason to keep a cluster.
    let checkpoints = cluster.checkpoints().and_then(|store| store.list()).unwrap_or_default();
    let names = Vec::from_iter(checkpoints.iter().filter_map(|checkpoint| checkpoint.name.as_ref()));
    let impact = match (checkpoints.len(), names.is_empty()) {
        (0, _) => impact,
        (count, true) => impact.detail("Checkpoints", count.to_string()),
        (count, false) => impact.detail("Checkpoints", format!("{count}, among them {}", some_of(&names))),
    };
    Ok((impact, remains))
}

pub async fn command(session: &Session, name: Option<&str>, yes: bool) -> Result<StopReport> {
    let target = Target::find(session, name)?;
    let cluster = &target.cluster;
    let (impact, _) = review(session, &target).await?;
    session.confirm(consequence::DESTROY, &impact, yes)?;
    let operation = cluster.lock(session, "destroy").await?;
    let changed = cluster.dir().exists();
    let result = async {
        let (now, remains) = review(session, &target).await?;
        impact.ensure_same(&now)?;
        remains.remove(&operation).await?;
        cluster.delete().await?;
        crate::images::build::release_caches().await
    };
    match result.await {
        Ok(()) => operation.forget()?,
        failed => operation.finish(failed)?,
    }
    Ok(StopReport { name: cluster.name().to_owned(), state: State::Absent, changed })
}
