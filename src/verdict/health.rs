//! Each deployer's health, for `status`: one look, without waiting.

use anyhow::Result;
use xianyun_cli_def::workloads::{DeployerHealth, Health};

use crate::cluster::Cluster;
use crate::deploy::ledger::{Entry, Progress};
use crate::deploy::{ROLLOUT_TIMEOUT, Target, time_limit};
use crate::project::Project;
use crate::session::{Session, output};

pub async fn health(session: &Session, project: &Project, is_running: bool) -> Vec<DeployerHealth> {
    let target = if is_running { Target::of(session, project).await.ok() } else { None };
    let mut looks = Vec::new();
    for name in project.config.deployers.keys() {
        let target = target.as_ref();
        looks.push(async move {
            let found = look(project, target, name).await;
            let (health, detail) =
                found.unwrap_or_else(|error| (Health::Unknown, Some(format!("{error:#}"))));
            DeployerHealth { name: name.clone(), health, detail }
        });
    }
    futures_util::future::join_all(looks).await
}

async fn look(project: &Project, target: Option<&Target>, name: &str) -> Result<(Health, Option<String>)> {
    let cluster = Cluster::ignoring_conflicts(project)?;
    let Some(entry) = Entry::load(&cluster, name)? else { return Ok((Health::NotDeployed, None)) };
    let Some(target) = target else { return Ok((Health::Unknown, None)) };
    let workloads = entry.workloads();
    match &entry.progress {
        Progress::Applying => {
            let detail = "it is being applied, or that was interrupted and `deploy` carries on";
            return Ok((Health::Progressing, Some(detail.to_owned())));
        }
        Progress::Rejected(failure) => return Ok((Health::Failing, Some(output::headline(failure)))),
        _ if !workloads.is_empty() && cluster.why_no_pods()?.is_some() => {
            return Ok((Health::Unknown, Some("applied, but pods cannot run here".to_owned())));
        }
        _ => {}
    }
    let mut rollout = target.rollout(name, workloads)?;
    rollout.jobs_may_be_gone = matches!(entry.progress, Progress::RolledOut);
    let unready = rollout.check().await?;
    let patience = time_limit(None, project.config.deployers[name].timeout, ROLLOUT_TIMEOUT);
    // A finding's own words may hold a secret, and finding that out would slow `status` down.
    Ok(
        match (unready.iter().find(|each| each.problem.certain || each.waited() > patience), unready.first())
        {
            (Some(each), _) => {
                let detail =
                    format!("{}: {}; `verify` tells more", each.id, output::word(&each.problem.reason));
                (Health::Failing, Some(detail))
            }
            (None, Some(each)) => (Health::Progressing, Some(format!("waiting for {}", each.id))),
            (None, None) => (Health::Healthy, None),
        },
    )
}
