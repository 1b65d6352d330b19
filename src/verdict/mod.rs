//! The verdict on what was last deployed.

pub mod checks;
pub mod health;
mod route;
mod staleness;

use std::sync::atomic::AtomicBool;

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use xianyun_cli_def::workloads::{Failure, Reason, VerifyReport, Wait};

use self::checks::Checks;
use crate::deploy::ledger::{Entry, Progress};
use crate::deploy::{ROLLOUT_TIMEOUT, Target, time_limit};
use crate::k8s::rollout::Outcome;

/// With `everything`, a deployer that was never deployed is a failure.
pub async fn verify(
    target: &Target,
    checks: &Checks,
    everything: bool,
    timeout: Option<Wait>,
) -> Result<VerifyReport> {
    let config = &target.project.config;
    ensure!(
        !config.deployers.is_empty() || !config.checks.is_empty(),
        "there is nothing to verify: {} has no deployers and no checks",
        target.project.file.display()
    );
    // The lock waits out a deploy that is under way, and keeps one from starting. It is taken
    // without a record, so that `status` goes on telling how the last deploy ended.
    let _lock = target.cluster.hold(&target.session).await?;
    target.cluster.kubeconfig()?;

    let mut report = VerifyReport::default();
    let deployed = staleness::check(target, everything, &mut report).await?;
    let needs_pods = deployed.iter().find(|(_, entry)| !entry.workloads().is_empty());
    if let Some(name) = needs_pods.map(|(name, _)| name).or(checks.names().next())
        && let Some(why) = target.cluster.why_no_pods()?
    {
        report.failures.push(Failure::new(
            name,
            Reason::PodsCannotRun,
            format!("pods cannot run here: {why}"),
        ));
    }
    if report.failures.is_empty() {
        report.failures = rollouts(target, &deployed, timeout).await?;
    }
    if !report.failures.is_empty() {
        report.notes.extend(checks.names().next().map(|_| "no check was run".to_owned()));
        return Ok(report);
    }

    (report.checks_passed, report.failures) = checks.run(target, timeout).await?;
    if checks.names().next().is_some() {
        // Answering a check may have brought a pod down, which is then the better clue.
        report.failures.splice(0..0, rollouts(target, &deployed, timeout).await?);
    }
    report.passed = report.failures.is_empty();
    Ok(report)
}

async fn rollouts(
    target: &Target,
    deployed: &[(String, Entry)],
    timeout: Option<Wait>,
) -> Result<Vec<Failure>> {
    let has_failed = AtomicBool::new(false);
    let mut waits = Vec::new();
    for (name, entry) in deployed {
        let mut rollout = target.rollout(name, entry.workloads())?;
        rollout.jobs_may_be_gone = matches!(entry.progress, Progress::RolledOut);
        let configured = target.project.config.deployers[name].timeout;
        waits.push(rollout.wait(time_limit(timeout, configured, ROLLOUT_TIMEOUT), &has_failed));
    }
    let mut failures = Vec::new();
    for outcome in try_join_all(waits).await? {
        if let Outcome::Failed(found) = outcome {
            failures.extend(found);
        }
    }
    Ok(failures)
}
