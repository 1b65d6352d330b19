//! `deploy`: applies deployers in `needs` order, independent ones at once.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use xianyun_cli_def::workloads::{DeployArgs, DeployReport, DeployState, Deployed, Failure, Reason, Wait};

use super::apply::{self, Applied};
use super::ledger::Progress;
use super::plan::{self, Part, Plan};
use super::risks::Risks;
use super::rollout::{Outcome, Rollout};
use super::{ROLLOUT_TIMEOUT, Site, hooks, text, time_limit};
use crate::cluster::Operation;

const DEPLOYERS_AT_ONCE: usize = 8;

pub async fn command(site: &Site, args: &DeployArgs) -> Result<u8> {
    let mut plan = Plan::survey(site, &args.deployers).await?;
    plan::gate(site, &plan.stakes(site)?, &plan.risks, true, args.yes.yes)?;

    let report = match run_hooks(site, "pre_deploy").await {
        Some(failure) => not_begun(&plan.parts, failure),
        None => {
            if !site.project.config.hooks.pre_deploy.is_empty() {
                // A hook may write the files. The approved risks still bound what they may hold.
                plan.parts = plan::parts(&site.project, &args.deployers)?;
            }
            deploy(site, &plan, args.timeout).await?
        }
    };
    site.session.report(&report)?;
    Ok(u8::from(!report.failures.is_empty()))
}

pub async fn run_hooks(site: &Site, key: &str) -> Option<Failure> {
    let error = hooks::run_as_part_of("deploy", &site.session, &site.project, key).await.err()?;
    Some(Failure::new(key, Reason::HookFailed, format!("{error:#}")))
}

pub fn not_begun(parts: &[Part], failure: Failure) -> DeployReport {
    let skipped = |part: &Part| Deployed { name: part.name.clone(), state: DeployState::Skipped };
    DeployReport {
        deployers: parts.iter().map(skipped).collect(),
        failures: vec![failure],
        notes: Vec::new(),
    }
}

/// Everything after the `pre_deploy` hooks. No hook runs under the lock, so a hook may itself
/// call xianyun.
pub async fn deploy(site: &Site, plan: &Plan, timeout: Option<Wait>) -> Result<DeployReport> {
    let operation = site.cluster.lock(&site.session, "deploy").await?;
    let run = Run {
        site,
        operation: &operation,
        approved: &plan.risks,
        timeout,
        has_failed: AtomicBool::new(false),
    };
    let result = run.all(&plan.parts).await;
    let mut report = match result {
        Ok(report) if !report.failures.is_empty() => {
            operation.fail(text::headline(&report.failures[0]));
            return Ok(report);
        }
        other => operation.finish(other)?,
    };
    report.failures.extend(run_hooks(site, "post_deploy").await);
    Ok(report)
}

struct Run<'a> {
    site: &'a Site,
    operation: &'a Operation,
    approved: &'a Risks,
    timeout: Option<Wait>,
    has_failed: AtomicBool,
}

/// How one deployer ended.
struct Ending<'a> {
    part: &'a Part,
    state: DeployState,
    failures: Vec<Failure>,
    notes: Vec<String>,
}

impl Run<'_> {
    async fn all(&self, parts: &[Part]) -> Result<DeployReport> {
        let Site { cluster, project, session, .. } = self.site;
        // The cluster may have been stopped while this waited for the lock.
        cluster.kubeconfig()?;
        cluster.load_images(project, session).await?;

        let mut report = DeployReport::default();
        let mut states = BTreeMap::new();
        let mut waiting: Vec<&Part> = parts.iter().collect();
        let mut running = FuturesUnordered::new();
        loop {
            // A failure is flagged before it is diagnosed, and others may end in between.
            while running.len() < DEPLOYERS_AT_ONCE && !self.has_failed.load(Ordering::Relaxed) {
                let is_due = |part: &&Part| part.deployer.needs.iter().all(|need| states.contains_key(need));
                let Some(index) = waiting.iter().position(is_due) else { break };
                running.push(self.one(waiting.remove(index)));
            }
            let Some(ending) = running.next().await else { break };
            let ending = ending?;
            states.insert(ending.part.name.clone(), ending.state);
            report.failures.extend(ending.failures);
            report.notes.extend(ending.notes);
            if !report.failures.is_empty() {
                self.has_failed.store(true, Ordering::Relaxed);
            }
        }
        for Part { name, .. } in parts {
            let state = states.get(name).copied().unwrap_or(DeployState::Skipped);
            report.deployers.push(Deployed { name: name.clone(), state });
        }
        report.notes.dedup();
        Ok(report)
    }

    async fn one<'a>(&self, part: &'a Part) -> Result<Ending<'a>> {
        let (site, name) = (self.site, part.name.as_str());
        let timeout = time_limit(self.timeout, part.deployer.timeout, ROLLOUT_TIMEOUT);
        self.operation.step(format_args!("deploying {name}"));
        let Applied { mut entry, failures, orphans } =
            apply::apply(site, part, self.approved, timeout).await?;
        let mut ending = Ending { part, state: DeployState::Failed, failures, notes: Vec::new() };
        if !orphans.is_empty() {
            let orphans = text::some_of(&orphans);
            ending
                .notes
                .push(format!("{name}: not in its files any more, but kept until `undeploy`: {orphans}"));
        }
        if !ending.failures.is_empty() {
            return Ok(ending);
        }

        ending.state = DeployState::Applied;
        let workloads = entry.workloads();
        if let Some(why) = site.cluster.why_no_pods()?.filter(|_| !workloads.is_empty()) {
            ending.notes.push(format!("no rollout was waited for, since pods cannot run here: {why}"));
            return Ok(ending);
        }
        let mut rollout = Rollout::new(site, name, workloads)?;
        rollout.retry_stuck_pods();
        match rollout.wait(timeout, &self.has_failed).await? {
            Outcome::Complete => {
                ending.state = DeployState::Ready;
                entry.progress = Progress::RolledOut;
                entry.store(&site.cluster, name)?;
            }
            Outcome::Failed(failures) => (ending.state, ending.failures) = (DeployState::Failed, failures),
            Outcome::Abandoned => {}
        }
        Ok(ending)
    }
}
