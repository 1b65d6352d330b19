//! The verdict on what was last deployed.

mod changed_checks;
pub mod checks;
mod gaps;
pub mod health;
pub mod history;
pub mod judge;
pub mod observe;
mod progress;
pub mod proxies;
pub mod report;
pub mod route;
mod run;
mod stacks;
mod staleness;
pub mod wait;
mod wiring;

use std::sync::Arc;

use anyhow::{Result, ensure};
use xianyun_cli_def::workloads::{Failure, Reason, VerifyReport, Wait};

use self::changed_checks::Standard;
use self::checks::Checks;
use self::history::History;
use self::run::Run;
use crate::deploy::{Environment, images};
use crate::project::Mistake;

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
        Mistake(format!(
            "there is nothing to verify: {} has no deployers and no checks",
            env.project.file.display()
        ))
    );
    // The lock waits out a deploy that is under way, and keeps one from starting. It is taken
    // without a record, so that `status` goes on telling how the last deploy ended.
    let _lock = env.cluster.hold(&env.session).await?;
    env.cluster.kubeconfig()?;

    let standard = Arc::new(Standard::of(env, checks)?);
    let since_base = tokio::task::spawn_blocking({
        let standard = standard.clone();
        move || standard.since_base()
    });
    let mut report = VerifyReport::default();
    let (crashes, deployed) =
        tokio::try_join!(History::catch_up(env), staleness::check(env, everything, &mut report))?;
    report.crashes = crashes;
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
    let mut has_run_checks = false;
    if report.failures.is_empty() {
        if checks.changes_anything() {
            env.safeguard.save("verify").await?;
            report.checkpoint = env.safeguard.id();
        }
        if checks.has_job() {
            images::load_archives(env, "verify").await?;
        }
        let mut run = Run::open(env, &deployed, checks, timeout).await?;
        report.failures = run.failures(&mut report).await?;
        has_run_checks = run.has_run_checks;
        run.conclude(&mut report).await?;
    }
    if !has_run_checks {
        report.notes.extend(checks.names().next().map(|_| "not every check was run".to_owned()));
    }
    report.passed = report.failures.is_empty();
    match since_base.await? {
        Ok(changed) => report.checks_changed = changed,
        Err(why) => report.not_checked.push(format!("whether the checks were changed: {why:#}")),
    }
    standard.since_failure(env, &mut report)?;
    report.notes.extend(
        env.project.checks_from.iter().map(|from| format!("the checks are those of {}", from.commit.short())),
    );
    Ok(report)
}
