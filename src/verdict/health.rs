//! Each deployer's health, for `status`: one look, without waiting.

use anyhow::Result;
use xianyun_cli_def::workloads::{DeployerHealth, Health, Reason};

use super::{progress, wait};
use crate::cluster::Cluster;
use crate::deploy::ledger::{Entry, Progress};
use crate::deploy::{Environment, ROLLOUT_TIMEOUT, time_limit};
use crate::k8s::pod;
use crate::project::Project;
use crate::rollout::{Availability, Rollout, Subject, Workload};
use crate::session::{Session, output};

pub async fn health(session: &Session, project: &Project, is_running: bool) -> Vec<DeployerHealth> {
    let env = if is_running { Environment::of(session, project).await.ok() } else { None };
    let mut looks = Vec::new();
    for name in project.config.deployers.keys() {
        let env = env.as_ref();
        looks.push(async move {
            let found = look(project, env, name).await;
            let (health, detail) =
                found.unwrap_or_else(|error| (Health::Unknown, Some(format!("{error:#}"))));
            DeployerHealth { name: name.clone(), health, detail }
        });
    }
    futures_util::future::join_all(looks).await
}

async fn look(project: &Project, env: Option<&Environment>, name: &str) -> Result<(Health, Option<String>)> {
    let cluster = Cluster::ignoring_conflicts(project)?;
    let Some(entry) = Entry::load(&cluster, name)? else { return Ok((Health::NotDeployed, None)) };
    let Some(env) = env else { return Ok((Health::Unknown, None)) };
    match &entry.progress {
        Progress::Applying => {
            let detail = "it is being applied, or that was interrupted and `deploy` carries on";
            return Ok((Health::Progressing, Some(detail.to_owned())));
        }
        Progress::Rejected(failure) => return Ok((Health::Failing, Some(output::headline(failure)))),
        _ if !entry.workloads().is_empty() && cluster.why_no_pods()?.is_some() => {
            return Ok((Health::Unknown, Some("applied, but pods cannot run here".to_owned())));
        }
        _ => {}
    }
    let mut subjects = wait::subjects(env, name, &entry)?;
    // `status` only reads, so it goes by the kubelet's own probes.
    subjects.iter_mut().for_each(|subject| subject.rules.tries_probes = false);
    let mut rollout = Rollout::open(&env.api, subjects).await?;
    let states = rollout.look().await?;
    let (snapshot, all) = (rollout.snapshot(), || rollout.subjects.iter().zip(&states));
    let patience = time_limit(None, project.config.deployers[name].timeout, ROLLOUT_TIMEOUT);
    let is_failing = |(subject, availability): &(&Subject, &Availability)| {
        availability.problem().is_some_and(|problem| {
            let is_stuck = problem.pod.as_ref().is_some_and(|pod| {
                let since =
                    pod::since(pod, "Ready", "False").or_else(|| pod::since(pod, "PodScheduled", "False"));
                subject.rules.age(since) > patience
                    || problem.reason == Reason::CrashLoop && pod::restarts(pod) > 1
            });
            problem.certain || is_stuck
        })
    };
    let has_restarted = |(subject, _): &(&Subject, &Availability)| {
        let workload = Workload::find(snapshot, &subject.id).filter(|_| subject.id.kind != "Job");
        workload.is_some_and(|workload| workload.pods.iter().any(|pod| pod::restarts(pod) > 0))
    };
    // A problem's own words may hold a secret, and finding that out would slow `status` down.
    let describe = |(subject, availability): (&Subject, &Availability)| {
        progress::describe(snapshot, &subject.id, availability)
    };
    Ok(match (all().find(is_failing), all().find(|(_, availability)| !availability.is_final())) {
        (Some(failing), _) => (Health::Failing, Some(format!("{}; `verify` tells more", describe(failing)))),
        (None, Some(pending)) => (Health::Progressing, Some(format!("waiting for {}", describe(pending)))),
        (None, None) => (Health::Healthy, all().find(has_restarted).map(describe)),
    })
}
