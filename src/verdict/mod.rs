//! The verdict on what was last deployed.

pub mod causes;
pub mod checks;
mod gaps;
pub mod health;
mod progress;
pub mod proxies;
pub mod report;
pub mod route;
pub mod stacks;
mod staleness;
mod survey;
pub mod trail;
pub mod wait;
mod wiring;

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use xianyun_cli_def::workloads::{Failure, Reason, VerifyReport, Wait};

use self::checks::Checks;
use self::wait::{Batch, Goal, Outcome, Waiter};
use self::wiring::Deployed;
use crate::deploy::ledger::Entry;
use crate::deploy::{Environment, ROLLOUT_TIMEOUT, time_limit};
use crate::k8s::object::Id;
use crate::rollout::Availability;

/// A check that passed while the pods were settling is run again if they took longer than this.
const EARLY_PASS_HOLDS: Duration = Duration::from_secs(2);

/// With `everything`, a deployer that was never deployed is a failure.
pub async fn verify(
    env: &Environment,
    checks: &Checks,
    everything: bool,
    timeout: Option<Wait>,
) -> Result<VerifyReport> {
    let config = &env.project.config;
    ensure!(
        !config.deployers.is_empty() || !config.checks.is_empty(),
        "there is nothing to verify: {} has no deployers and no checks",
        env.project.file.display()
    );
    // The lock waits out a deploy that is under way, and keeps one from starting. It is taken
    // without a record, so that `status` goes on telling how the last deploy ended.
    let _lock = env.cluster.hold(&env.session).await?;
    env.cluster.kubeconfig()?;

    let mut report = VerifyReport::default();
    let deployed = staleness::check(env, everything, &mut report).await?;
    let needs_pods = deployed.iter().find(|(_, entry)| !entry.workloads().is_empty());
    if let Some(name) = needs_pods.map(|(name, _)| name).or(checks.names().next())
        && let Some(why) = env.cluster.why_no_pods()?
    {
        report.failures.push(Failure::new(
            name,
            Reason::PodsCannotRun,
            format!("pods cannot run here: {why}"),
        ));
    }
    let checks_ran =
        report.failures.is_empty() && judge(env, &deployed, checks, timeout, &mut report).await?;
    if !checks_ran {
        report.notes.extend(checks.names().next().map(|_| "no check was run".to_owned()));
    }
    report.passed = report.failures.is_empty();
    Ok(report)
}

/// Judges the workloads, the wiring and then the checks. Says whether it got as far as the checks.
async fn judge(
    env: &Environment,
    deployed: &[(String, Entry)],
    checks: &Checks,
    timeout: Option<Wait>,
    report: &mut VerifyReport,
) -> Result<bool> {
    let limit = |name: &str| time_limit(timeout, env.project.config.deployers[name].timeout, ROLLOUT_TIMEOUT);
    let (mut subjects, mut objects) = (Vec::new(), Vec::new());
    for (name, entry) in deployed {
        subjects.extend(wait::subjects(env, name, entry)?);
        objects.extend(entry.objects.iter().map(|id| Deployed { deployer: name, id, timeout: limit(name) }));
    }
    let limits = deployed.iter().map(|(name, _)| (name.clone(), limit(name))).collect();
    let (mut waiter, alone) = (Waiter::open(env, subjects, limits).await?, &Batch::default());
    report.failures = waiter.until(Goal::Ready, alone).await?.failures();
    if !report.failures.is_empty() {
        return Ok(false);
    }

    // The wiring and the first try of each read take up the time in which the pods settle.
    let wiring = match waiter.while_ready(wiring::check(env, &objects)).await? {
        Ok(wiring) => wiring?,
        Err(failures) => wiring::Wiring { failures, ..wiring::Wiring::default() },
    };
    report.notes.extend(wiring.notes);
    report.failures = wiring.failures;
    if !report.failures.is_empty() {
        return Ok(false);
    }
    let is_settling = waiter.states.iter().any(|availability| matches!(availability, Availability::Settling));
    let (tried_at, mut passed) =
        (Instant::now(), if is_settling { checks.passing_now(env).await? } else { Vec::new() });
    if let Outcome::Failed(failures) = waiter.until(Goal::Available, alone).await? {
        report.failures = failures;
        return Ok(false);
    }
    if tried_at.elapsed() > EARLY_PASS_HOLDS {
        passed.clear();
    }

    (report.checks_passed, report.failures) = checks.run(env, timeout, &passed).await?;
    if checks.names().count() > passed.len() {
        // Answering a check may have brought a pod down, which is then the better clue.
        waiter.resume().await?;
        report.failures.splice(0..0, waiter.until(Goal::Available, alone).await?.failures());
    }
    if report.failures.is_empty() {
        let ids: Vec<&Id> = objects.iter().map(|object| object.id).collect();
        report.not_checked = [gaps::not_checked(env, checks, &ids, &waiter)?, wiring.not_checked].concat();
    }
    Ok(true)
}

/// Whether a deployer's `ignore` names it.
fn is_ignored(env: &Environment, id: &Id) -> bool {
    let mut named = env.project.config.deployers.values().flat_map(|deployer| &deployer.ignore);
    named.any(|object| {
        object
            .split_once('/')
            .is_some_and(|(kind, name)| kind.eq_ignore_ascii_case(&id.kind) && name == id.name)
    })
}
