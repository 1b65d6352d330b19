//! `restart`: replaces a workload's pods by deleting them, which leaves the workload as its files
//! have it. A Job is made anew.

use anyhow::{Result, bail, ensure};
use xianyun_cli_def::workloads::{RestartArgs, RestartReport};

use super::failures::{checkpoint, coloured, with_findings};
use crate::deploy::ledger::Entry;
use crate::deploy::rerun::Rerun;
use crate::deploy::risks::{self, Risks};
use crate::deploy::{Environment, ROLLOUT_TIMEOUT, plan, time_limit};
use crate::k8s::object::Id;
use crate::k8s::typed::Typed;
use crate::k8s::{discovery, pod};
use crate::rollout::{GONE, Rules, Subject, Workload};
use crate::session::Impact;
use crate::session::output::{Report, some_of};
use crate::verdict::judge::names::alternatives;
use crate::verdict::wait::{Batch, Goal, Waiter};

pub async fn review(env: &Environment, args: &RestartArgs) -> Result<Impact> {
    Target::find(env, args).await?.impact(env)
}

struct Target {
    deployer: String,
    id: Id,
    rerun: Option<Rerun>,
}

impl Target {
    async fn find(env: &Environment, args: &RestartArgs) -> Result<Self> {
        let (deployer, id) = find(env, args).await?;
        let rerun = if id.runs_once() { Some(Rerun::survey(env, &deployer, &id).await?) } else { None };
        Ok(Self { deployer, id, rerun })
    }

    fn risks(&self) -> Risks {
        self.rerun.as_ref().map(|rerun| rerun.risks.clone()).unwrap_or_default()
    }

    fn impact(&self, env: &Environment) -> Result<Impact> {
        let what = if self.rerun.is_some() { "Runs again" } else { "Restarts the pods of" };
        let impact = env.cluster.describe(Impact::new(&env.project))?.detail(what, self.id.to_string());
        Ok(risks::describe(env.safeguard.ask_if_unsaved(env.ask_if_external(impact)?), &self.risks()))
    }
}

pub async fn command(env: &Environment, args: &RestartArgs) -> Result<RestartReport> {
    let target = Target::find(env, args).await?;
    plan::gate(env, &target.impact(env)?, &target.risks(), true, args.yes.yes)?;
    let Target { deployer: name, id, rerun } = target;
    if let Some(why) = env.cluster.why_no_pods()? {
        bail!("there is nothing to restart, since pods cannot run here: {why}");
    }
    let _lock = env.cluster.hold(&env.session).await?;
    let deployer = &env.project.config.deployers[&name];
    let rules = Rules { stable_for: deployer.stable_for.map(|time| time.0), ..env.rules()? };
    let limits = [(name.clone(), time_limit(args.timeout, deployer.timeout, ROLLOUT_TIMEOUT))];
    env.safeguard.save("restart").await?;
    let mut report = RestartReport {
        workload: id.to_string(),
        checkpoint: env.safeguard.id(),
        ..RestartReport::default()
    };
    if let Some(rerun) = &rerun {
        rerun.start(env).await?;
    }
    let mut waiter = Waiter::open(env, vec![Subject { name, id: id.clone(), rules }], limits.into()).await?;
    if rerun.is_some() {
        let failures = waiter.until(Goal::Available, &Batch::default()).await?.failures();
        return Ok(RestartReport { restarted: 1, failures, ..report });
    }
    let Some(workload) = Workload::find(waiter.rollout.snapshot(), &id) else { bail!("{id}: {GONE}") };
    ensure!(workload.wanted > 0, "{id} has no pods to restart");

    // Those that serve go one at a time, so that one new pod that fails leaves the others.
    let all = workload.pods.iter().chain(&workload.old_pods).map(|pod| (*pod).clone());
    let (serving, stuck): (Vec<_>, Vec<_>) = all.partition(|pod| pod::is_serving(pod));
    let has_old_pods = !workload.old_pods.is_empty();
    let batches = match has_old_pods {
        true => vec![[stuck, serving].concat()],
        false => std::iter::once(stuck).chain(serving.into_iter().map(|pod| vec![pod])).collect(),
    };
    let last = batches.len() - 1;
    for (index, batch) in
        batches.iter().enumerate().filter(|(index, batch)| !batch.is_empty() || *index == last)
    {
        for pod in batch {
            env.api.delete(&pod.id(), pod.uid()).await?;
            report.restarted += 1;
        }
        waiter.resume().await?;
        let goal = if index == last { Goal::Available } else { Goal::Ready };
        report.failures = waiter.until(goal, &Batch::default()).await?.failures();
        if !report.failures.is_empty() {
            break;
        }
    }
    Ok(report)
}

/// The workload and its deployer. Only what the project has deployed can be named.
async fn find(env: &Environment, args: &RestartArgs) -> Result<(String, Id)> {
    let (kind, name) = match args.workload.split_once('/') {
        Some((kind, name)) => (Some(discovery::find(&env.api, kind).await?.kind), name),
        None => (None, &*args.workload),
    };
    let mut all = Vec::new();
    for deployer in env.project.config.deployers.keys() {
        let entry = Entry::load(&env.cluster, deployer)?.unwrap_or_default();
        all.extend(entry.objects.into_iter().filter(Id::is_workload).map(|id| (deployer.clone(), id)));
    }
    let is_meant = |id: &Id| {
        id.name == name
            && kind.as_ref().is_none_or(|kind| *kind == id.kind)
            && args.namespace.as_ref().is_none_or(|namespace| *namespace == id.namespace)
    };
    match all.iter().filter(|(_, id)| is_meant(id)).collect::<Vec<_>>()[..] {
        [found] => Ok(found.clone()),
        [] => {
            let others =
                alternatives(name, all.iter().map(|(_, id)| &*id.name).filter(|other| *other != name));
            bail!("the project has deployed no workload {:?}; {others}", args.workload)
        }
        ref several => {
            let ids: Vec<&Id> = several.iter().map(|(_, id)| id).collect();
            bail!("{name:?} could be {}; give the namespace, or KIND/NAME", some_of(&ids))
        }
    }
}

impl Report for RestartReport {
    fn has_failed(&self) -> bool {
        !self.failures.is_empty()
    }

    fn render(&self) -> String {
        let state = if self.failures.is_empty() { "ready" } else { "failed" };
        with_findings(
            format!(
                "{}{}: {} restarted, {state}\n",
                checkpoint(&self.checkpoint),
                self.workload,
                self.restarted
            ),
            &self.failures,
            &[],
        )
    }

    fn is_timed(&self) -> bool {
        true
    }

    fn colour(&self, text: &str) -> String {
        coloured(text)
    }
}
