//! `deploy`: applies deployers in `needs` order, independent ones at once.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::watch;
use xianyun_cli_def::workloads::{
    DeployArgs, DeployReport, DeployState, Deployed, Failure, Reason, VerifyReport, Wait,
};

use super::failures::{checkpoint, coloured, crashes, with_findings};
use super::worktrees;
use crate::cluster::Operation;
use crate::deploy::apply::{self, Applied};
use crate::deploy::hooks::{self, HookKey};
use crate::deploy::images::{self, Prepared};
use crate::deploy::ledger::{Entry, Progress};
use crate::deploy::plan::Plan;
use crate::deploy::risks::{self, Risks};
use crate::deploy::{DeployerSnapshot, Environment, ROLLOUT_TIMEOUT, stamps, time_limit, volumes};
use crate::session::Impact;
use crate::session::output::{self, Report, table, word};
use crate::verdict::history::History;
use crate::verdict::wait::{self, Batch, Goal, Outcome};
use crate::verdict::{self, checks::Checks};

const DEPLOYERS_AT_ONCE: usize = 8;

/// What a call sets out to do. Its risks are those of the deploy and of the checks.
struct Survey {
    plan: Plan,
    checks: Option<Checks>,
}

impl Survey {
    async fn of(env: &Environment, args: &DeployArgs) -> Result<Self> {
        let plan = Plan::survey(env, &args.deployers, args.prune).await?;
        let checks = if args.verify { Some(Checks::survey(env, &[]).await?) } else { None };
        Ok(Self { plan, checks })
    }

    fn impact(&self, env: &Environment) -> Result<Impact> {
        let impact = self.plan.impact(env)?;
        Ok(match &self.checks {
            Some(checks) => impact.and(checks.impact(env)?),
            None => impact,
        })
    }
}

pub async fn review(env: &Environment, args: &DeployArgs) -> Result<Impact> {
    Survey::of(env, args).await?.impact(env)
}

pub async fn command(env: &Environment, args: &DeployArgs) -> Result<DeployReport> {
    let survey = Survey::of(env, args).await?;
    let impact = survey.impact(env)?;
    let Survey { mut plan, mut checks } = survey;
    plan.risks.extend(checks.iter().flat_map(|checks| checks.risks.clone()));
    plan.confirm(env, &impact, args.yes.yes)?;

    let mut report = match hooks::run_for_deploy(env, HookKey::PreDeploy).await? {
        Some(failure) => not_begun(&plan.deployers, failure),
        None => {
            if !env.project.config.hooks.pre_deploy.is_empty() {
                // A hook may write the files. The approved risks still bound what they may hold.
                let now = Survey::of(env, args).await?;
                (plan, checks) = (Plan { risks: plan.risks, ..now.plan }, now.checks);
            }
            deploy(env, &plan, args.timeout, checks.is_some()).await?
        }
    };
    if let Some(checks) = checks.filter(|_| report.failures.is_empty()) {
        let verdict = verify(env, &checks, &plan.risks, args.deployers.is_empty(), args.timeout).await?;
        for deployer in &mut report.deployers {
            if is_at_fault(env, &deployer.name, &verdict.failures)? {
                deployer.state = DeployState::Failed;
            }
        }
        report.verify = Some(VerifyReport { checkpoint: None, ..verdict });
    }
    report.checkpoint = env.safeguard.id();
    Ok(report)
}

/// Whether a failure is the deployer's, or is a check's and lies in one of its objects.
fn is_at_fault(env: &Environment, name: &str, failures: &[Failure]) -> Result<bool> {
    if failures.is_empty() {
        return Ok(false);
    }
    let own = Entry::load(&env.cluster, name)?.unwrap_or_default().objects;
    let is_its = |object: &String| {
        own.iter().any(|id| {
            id.to_string() == *object || id.is_configuration() && id.to_string().starts_with(object)
        })
    };
    Ok(failures.iter().any(|failure| failure.name == name || failure.object.as_ref().is_some_and(is_its)))
}

/// The verdict after a deploy, unless the checks have come to need more than was `approved`.
pub async fn verify(
    env: &Environment,
    checks: &Checks,
    approved: &Risks,
    everything: bool,
    timeout: Option<Wait>,
) -> Result<VerifyReport> {
    if let Some(error) = risks::unapproved(&checks.risks_now(env).await?, approved) {
        let failure = Failure::new("verify", Reason::NotApproved, error.to_string());
        return Ok(VerifyReport { failures: vec![failure], ..VerifyReport::default() });
    }
    if checks.changes_anything() {
        env.safeguard.save("deploy").await?;
    }
    verdict::verify(env, checks, everything, timeout).await
}

pub fn not_begun(deployers: &[DeployerSnapshot], failure: Failure) -> DeployReport {
    let skipped =
        |deployer: &DeployerSnapshot| Deployed { name: deployer.name.clone(), state: DeployState::Skipped };
    DeployReport {
        deployers: deployers.iter().map(skipped).collect(),
        failures: vec![failure],
        ..DeployReport::default()
    }
}

/// Everything after the `pre_deploy` hooks. No hook runs under the lock, so a hook may itself
/// call xianyun. If a verdict `is_verified` next, it takes over the watch of the new pods.
pub async fn deploy(
    env: &Environment,
    plan: &Plan,
    timeout: Option<Wait>,
    is_verified: bool,
) -> Result<DeployReport> {
    let operation = env.cluster.lock(&env.session, "deploy").await?;
    let run = Run {
        env,
        operation: &operation,
        plan,
        applied: watch::Sender::default(),
        timeout,
        is_verified,
        batch: Batch::new(plan.deployers.iter().map(|deployer| deployer.name.clone())),
    };
    let result = run.all(&plan.deployers).await;
    let mut report = match result {
        Ok(report) if !report.failures.is_empty() => {
            operation.fail(output::headline(&report.failures[0]));
            return Ok(report);
        }
        other => operation.finish(other)?,
    };
    report.failures.extend(hooks::run_for_deploy(env, HookKey::PostDeploy).await?);
    if report.failures.is_empty() && !env.project.config.hooks.post_deploy.is_empty() {
        let _lock = env.cluster.hold(&env.session).await?;
        for DeployerSnapshot { name, .. } in &plan.deployers {
            if let Some(mut entry) = Entry::load(&env.cluster, name)? {
                apply::accept_edits(env, &mut entry, |_| true).await?;
                entry.store(&env.cluster, name)?;
            }
        }
    }
    Ok(report)
}

struct Run<'a> {
    env: &'a Environment,
    operation: &'a Operation,
    plan: &'a Plan,
    /// The deployers whose objects have been sent.
    applied: watch::Sender<BTreeSet<String>>,
    timeout: Option<Wait>,
    is_verified: bool,
    batch: Batch,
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
        // The cluster may have been stopped while this waited for the lock.
        self.env.cluster.kubeconfig()?;
        let crashes = History::catch_up(self.env).await?;
        let Prepared { built, unused, failures } = images::prepare(self.env, deployers).await?;
        let mut report = match failures.is_empty() {
            true => self.prune_retired().await?,
            false => DeployReport { failures, ..DeployReport::default() },
        };
        report.built = built;
        report.crashes = crashes;
        if !report.failures.is_empty() {
            self.batch.fail();
        }
        let mut applied = self.applied.subscribe();
        let mut states = BTreeMap::new();
        let mut waiting: Vec<&DeployerSnapshot> = deployers.iter().collect();
        let mut running = FuturesUnordered::new();
        loop {
            // A failure is flagged before it is diagnosed, and others may end in between.
            while running.len() < DEPLOYERS_AT_ONCE && !self.batch.has_failed() {
                let is_due = |deployer: &&DeployerSnapshot| {
                    deployer.config.needs.iter().all(|need| states.contains_key(need))
                        && self.plan.lenders[&deployer.name].is_subset(&applied.borrow())
                };
                let Some(index) = waiting.iter().position(is_due) else { break };
                running.push(self.one(waiting.remove(index)));
            }
            let ending = tokio::select! {
                ending = running.next() => ending,
                _ = applied.changed() => continue,
            };
            let Some(ending) = ending else { break };
            let ending = ending?;
            states.insert(ending.deployer.name.clone(), ending.state);
            report.failures.extend(ending.failures);
            report.notes.extend(ending.notes);
            if !report.failures.is_empty() {
                self.batch.fail();
            }
        }
        for DeployerSnapshot { name, .. } in deployers {
            let state = states.get(name).copied().unwrap_or(DeployState::Skipped);
            report.deployers.push(Deployed { name: name.clone(), state });
        }
        images::hint_at_builds(self.env, unused, &mut report.failures)?;
        report.notes.dedup();
        report.checkpoint = self.env.safeguard.id();
        Ok(report)
    }

    /// Deletes what is left of the deployers that have left xianyun.yaml, if the call prunes.
    async fn prune_retired(&self) -> Result<DeployReport> {
        let mut report = DeployReport::default();
        for retired in self.plan.retired_to_prune(self.env).await? {
            let name = &retired.name;
            let risks = risks::of_pruning(self.env, &retired.leftovers).await?;
            if let Some(error) = risks::unapproved(&risks, &self.plan.risks) {
                report.failures.push(Failure::new(name, Reason::NotApproved, error.to_string()));
                continue;
            }
            self.env.safeguard.save("deploy").await?;
            self.operation.step(format_args!("pruning {name}"));
            retired.prune(self.env).await?;
            let ids: Vec<_> = retired.leftovers.iter().map(|leftover| &leftover.id).collect();
            report
                .notes
                .extend((!ids.is_empty()).then(|| format!("{name}: pruned: {}", output::some_of(&ids))));
        }
        Ok(report)
    }

    async fn one<'a>(&self, deployer: &'a DeployerSnapshot) -> Result<Ending<'a>> {
        let (env, name) = (self.env, deployer.name.as_str());
        let timeout = time_limit(self.timeout, deployer.config.timeout, ROLLOUT_TIMEOUT);
        self.operation.step(format_args!("deploying {name}"));
        let Applied { mut entry, failures, orphans, pruned, started_job } =
            apply::apply(env, deployer, self.plan, timeout).await?;
        let mut ending = Ending { deployer, state: DeployState::Failed, failures, notes: Vec::new() };
        let kept = match &self.plan.declared.unreadable {
            Some(other) => format!("not in its files any more, but kept while {other} cannot be rendered"),
            None => "not in its files any more, but kept until `deploy --prune`".to_owned(),
        };
        for (what, ids) in [("pruned", pruned), (&kept, orphans)] {
            ending
                .notes
                .extend((!ids.is_empty()).then(|| format!("{name}: {what}: {}", output::some_of(&ids))));
        }
        if !ending.failures.is_empty() {
            self.batch.fail();
            return Ok(ending);
        }
        self.batch.applied(name);
        self.applied.send_modify(|applied| applied.extend([name.to_owned()]));

        ending.state = DeployState::Applied;
        let workloads = entry.workloads();
        if let Some(why) = env.cluster.why_no_pods()?.filter(|_| !workloads.is_empty()) {
            ending.notes.push(format!("no rollout was waited for, since pods cannot run here: {why}"));
            volumes::note(env, &mut entry).await?;
            entry.store(&env.cluster, name)?;
            return Ok(ending);
        }
        // What builds on these pods waits until they have shown that they stay up.
        let is_needed = self.plan.deployers.iter().any(|other| other.config.needs.contains(&deployer.name));
        let can_move_on = self.is_verified && !is_needed && env.project.config.hooks.post_deploy.is_empty();
        let goal = if can_move_on { Goal::Ready } else { Goal::Available };
        let outcome = wait::for_deployer(env, name, &entry, timeout, goal, &self.batch).await?;
        volumes::note(env, &mut entry).await?;
        match outcome {
            Outcome::Complete => {
                ending.state = DeployState::Ready;
                if started_job {
                    // As when a Job fills in a Secret that the files leave empty.
                    apply::accept_edits(env, &mut entry, |id| !id.is_workload()).await?;
                }
                stamps::note_awaited(env, &mut entry).await?;
                entry.progress = Progress::RolledOut;
            }
            Outcome::Failed(failures) => (ending.state, ending.failures) = (DeployState::Failed, failures),
            Outcome::Abandoned => {}
        }
        entry.store(&env.cluster, name)?;
        Ok(ending)
    }
}

impl Report for DeployReport {
    fn has_failed(&self) -> bool {
        !self.failures.is_empty() || self.verify.as_ref().is_some_and(Report::has_failed)
    }

    fn render(&self) -> String {
        let rows = self.deployers.iter().map(|deployer| [deployer.name.clone(), word(&deployer.state)]);
        let verdict = self.verify.as_ref().map(Report::render).unwrap_or_default();
        let text = worktrees::heading(self.source.as_ref())
            + &crashes(&self.crashes)
            + &checkpoint(&self.checkpoint)
            + &table(rows);
        with_findings(text, &self.failures, &self.notes) + &verdict
    }

    fn is_timed(&self) -> bool {
        true
    }

    fn colour(&self, text: &str) -> String {
        coloured(text)
    }
}
