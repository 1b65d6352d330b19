//! `deploy`: applies deployers in `needs` order, independent ones at once.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use xianyun_cli_def::workloads::{DeployArgs, DeployReport, DeployState, Deployed, Failure, Reason, Wait};

use super::failures::with_findings;
use crate::cluster::Operation;
use crate::deploy::apply::{self, Applied};
use crate::deploy::hooks::{self, HookKey};
use crate::deploy::ledger::Progress;
use crate::deploy::plan::{self, DeployerSnapshot, Plan};
use crate::deploy::risks::Risks;
use crate::deploy::{ROLLOUT_TIMEOUT, Target, time_limit};
use crate::images;
use crate::k8s::rollout::Outcome;
use crate::session::Impact;
use crate::session::output::{self, Report, table, word};

const DEPLOYERS_AT_ONCE: usize = 8;

pub async fn review(target: &Target, args: &DeployArgs) -> Result<Impact> {
    Plan::survey(target, &args.deployers).await?.impact(target)
}

pub async fn command(target: &Target, args: &DeployArgs) -> Result<u8> {
    let mut plan = Plan::survey(target, &args.deployers).await?;
    plan.confirm(target, args.yes.yes)?;

    let report = match run_hooks(target, HookKey::PreDeploy).await {
        Some(failure) => not_begun(&plan.deployers, failure),
        None => {
            if !target.project.config.hooks.pre_deploy.is_empty() {
                // A hook may write the files. The approved risks still bound what they may hold.
                plan.deployers = plan::snapshots(&target.project, &args.deployers)?;
            }
            deploy(target, &plan, args.timeout).await?
        }
    };
    target.session.report(&report)?;
    Ok(u8::from(!report.failures.is_empty()))
}

pub async fn run_hooks(target: &Target, key: HookKey) -> Option<Failure> {
    let error = hooks::run_as_part_of("deploy", &target.session, &target.project, key).await.err()?;
    Some(Failure::new(&key.to_string(), Reason::HookFailed, format!("{error:#}")))
}

pub fn not_begun(deployers: &[DeployerSnapshot], failure: Failure) -> DeployReport {
    let skipped =
        |deployer: &DeployerSnapshot| Deployed { name: deployer.name.clone(), state: DeployState::Skipped };
    DeployReport {
        deployers: deployers.iter().map(skipped).collect(),
        failures: vec![failure],
        notes: Vec::new(),
    }
}

/// Everything after the `pre_deploy` hooks. No hook runs under the lock, so a hook may itself
/// call xianyun.
pub async fn deploy(target: &Target, plan: &Plan, timeout: Option<Wait>) -> Result<DeployReport> {
    let operation = target.cluster.lock(&target.session, "deploy").await?;
    let run = Run {
        target,
        operation: &operation,
        approved: &plan.risks,
        timeout,
        has_failed: AtomicBool::new(false),
    };
    let result = run.all(&plan.deployers).await;
    let mut report = match result {
        Ok(report) if !report.failures.is_empty() => {
            operation.fail(output::headline(&report.failures[0]));
            return Ok(report);
        }
        other => operation.finish(other)?,
    };
    report.failures.extend(run_hooks(target, HookKey::PostDeploy).await);
    Ok(report)
}

struct Run<'a> {
    target: &'a Target,
    operation: &'a Operation,
    approved: &'a Risks,
    timeout: Option<Wait>,
    has_failed: AtomicBool,
}

/// How one deployer ended.
struct Ending<'a> {
    deployer: &'a DeployerSnapshot,
    state: DeployState,
    failures: Vec<Failure>,
    notes: Vec<String>,
}

impl Run<'_> {
    async fn all(&self, deployers: &[DeployerSnapshot]) -> Result<DeployReport> {
        let Target { cluster, project, session, .. } = self.target;
        // The cluster may have been stopped while this waited for the lock.
        cluster.kubeconfig()?;
        images::load::changed_archives(cluster, project, session).await?;

        let mut report = DeployReport::default();
        let mut states = BTreeMap::new();
        let mut waiting: Vec<&DeployerSnapshot> = deployers.iter().collect();
        let mut running = FuturesUnordered::new();
        loop {
            // A failure is flagged before it is diagnosed, and others may end in between.
            while running.len() < DEPLOYERS_AT_ONCE && !self.has_failed.load(Ordering::Relaxed) {
                let is_due = |deployer: &&DeployerSnapshot| {
                    deployer.config.needs.iter().all(|need| states.contains_key(need))
                };
                let Some(index) = waiting.iter().position(is_due) else { break };
                running.push(self.one(waiting.remove(index)));
            }
            let Some(ending) = running.next().await else { break };
            let ending = ending?;
            states.insert(ending.deployer.name.clone(), ending.state);
            report.failures.extend(ending.failures);
            report.notes.extend(ending.notes);
            if !report.failures.is_empty() {
                self.has_failed.store(true, Ordering::Relaxed);
            }
        }
        for DeployerSnapshot { name, .. } in deployers {
            let state = states.get(name).copied().unwrap_or(DeployState::Skipped);
            report.deployers.push(Deployed { name: name.clone(), state });
        }
        report.notes.dedup();
        Ok(report)
    }

    async fn one<'a>(&self, deployer: &'a DeployerSnapshot) -> Result<Ending<'a>> {
        let (target, name) = (self.target, deployer.name.as_str());
        let timeout = time_limit(self.timeout, deployer.config.timeout, ROLLOUT_TIMEOUT);
        self.operation.step(format_args!("deploying {name}"));
        let Applied { mut entry, failures, orphans } =
            apply::apply(target, deployer, self.approved, timeout).await?;
        let mut ending = Ending { deployer, state: DeployState::Failed, failures, notes: Vec::new() };
        if !orphans.is_empty() {
            let orphans = output::some_of(&orphans);
            ending
                .notes
                .push(format!("{name}: not in its files any more, but kept until `undeploy`: {orphans}"));
        }
        if !ending.failures.is_empty() {
            return Ok(ending);
        }

        ending.state = DeployState::Applied;
        let workloads = entry.workloads();
        if let Some(why) = target.cluster.why_no_pods()?.filter(|_| !workloads.is_empty()) {
            ending.notes.push(format!("no rollout was waited for, since pods cannot run here: {why}"));
            return Ok(ending);
        }
        let mut rollout = target.rollout(name, workloads)?;
        rollout.retry_stuck_pods();
        match rollout.wait(timeout, &self.has_failed).await? {
            Outcome::Complete => {
                ending.state = DeployState::Ready;
                entry.progress = Progress::RolledOut;
                entry.store(&target.cluster, name)?;
            }
            Outcome::Failed(failures) => (ending.state, ending.failures) = (DeployState::Failed, failures),
            Outcome::Abandoned => {}
        }
        Ok(ending)
    }
}

impl Report for DeployReport {
    fn render(&self) -> String {
        let rows = self.deployers.iter().map(|deployer| [deployer.name.clone(), word(&deployer.state)]);
        with_findings(table(rows), &self.failures, &self.notes)
    }
}
