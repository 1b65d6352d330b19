//! Each deployer's health, for `status`: one look, without waiting.

use anyhow::Result;
use xianyun_cli_def::workloads::{DeployerHealth, Health};

use super::ledger::{Entry, Progress};
use super::rollout::Rollout;
use super::{ROLLOUT_TIMEOUT, Site, text, time_limit};
use crate::cluster::Cluster;
use crate::project::Project;
use crate::session::Session;

pub async fn health(session: &Session, project: &Project, is_running: bool) -> Vec<DeployerHealth> {
    let site = if is_running { Site::of(session, project).await.ok() } else { None };
    let mut looks = Vec::new();
    for name in project.config.deployers.keys() {
        let site = site.as_ref();
        looks.push(async move {
            let found = look(project, site, name).await;
            let (health, detail) =
                found.unwrap_or_else(|error| (Health::Unknown, Some(format!("{error:#}"))));
            DeployerHealth { name: name.clone(), health, detail }
        });
    }
    futures_util::future::join_all(looks).await
}

async fn look(project: &Project, site: Option<&Site>, name: &str) -> Result<(Health, Option<String>)> {
    let cluster = Cluster::as_made(project)?;
    let Some(entry) = Entry::load(&cluster, name)? else { return Ok((Health::NotDeployed, None)) };
    let Some(site) = site else { return Ok((Health::Unknown, None)) };
    let workloads = entry.workloads();
    match &entry.progress {
        Progress::Applying => {
            let detail = "it is being applied, or that was interrupted and `deploy` carries on";
            return Ok((Health::Progressing, Some(detail.to_owned())));
        }
        Progress::Rejected(failure) => return Ok((Health::Failing, Some(text::headline(failure)))),
        _ if !workloads.is_empty() && cluster.why_no_pods()?.is_some() => {
            return Ok((Health::Unknown, Some("applied, but pods cannot run here".to_owned())));
        }
        _ => {}
    }
    let mut rollout = Rollout::new(site, name, workloads)?;
    rollout.jobs_may_be_gone = matches!(entry.progress, Progress::RolledOut);
    let lags = rollout.look().await?;
    let patience = time_limit(None, project.config.deployers[name].timeout, ROLLOUT_TIMEOUT);
    // A finding's own words may hold a secret, and finding that out would slow `status` down.
    Ok(match (lags.iter().find(|lag| lag.finding.certain || lag.waited() > patience), lags.first()) {
        (Some(lag), _) => {
            let detail = format!("{}: {}; `verify` tells more", lag.id, text::word(&lag.finding.reason));
            (Health::Failing, Some(detail))
        }
        (None, Some(lag)) => (Health::Progressing, Some(format!("waiting for {}", lag.id))),
        (None, None) => (Health::Healthy, None),
    })
}
