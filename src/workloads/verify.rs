//! `verify`: the verdict on what was last deployed.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use xianyun_cli_def::workloads::{Failure, Reason, VerifyArgs, VerifyReport, Wait};

use super::checks::Checks;
use super::json::Fields;
use super::ledger::{Entry, Progress};
use super::plan::{self, Part};
use super::rollout::{FAILURES_SHOWN, GONE, Outcome, Rollout};
use super::{ROLLOUT_TIMEOUT, Site, archives, stamps, time_limit};

pub async fn command(site: &Site, args: &VerifyArgs) -> Result<u8> {
    let checks = Checks::survey(site, &args.checks).await?;
    plan::gate(site, &checks.stakes(site)?, &checks.risks, checks.has_job(), args.yes.yes)?;
    let report = verify(site, &checks, args.checks.is_empty(), args.timeout).await?;
    site.session.report(&report)?;
    Ok(u8::from(!report.passed))
}

/// With `everything`, a deployer that was never deployed is a failure.
pub async fn verify(
    site: &Site,
    checks: &Checks,
    everything: bool,
    timeout: Option<Wait>,
) -> Result<VerifyReport> {
    let config = &site.project.config;
    ensure!(
        !config.deployers.is_empty() || !config.checks.is_empty(),
        "there is nothing to verify: {} has no deployers and no checks",
        site.project.file.display()
    );
    // The lock waits out a deploy that is under way, and keeps one from starting. It is taken
    // without a record, so that `status` goes on telling how the last deploy ended.
    let _lock = site.cluster.hold(&site.session).await?;
    site.cluster.kubeconfig()?;

    let mut report = VerifyReport::default();
    let mut deployed = Vec::new();
    let archived = archives::archived_images(&site.project);
    for name in plan::in_needs_order(config, &[]) {
        match Entry::load(&site.cluster, &name)? {
            Some(entry) => {
                match why_not_current(site, &name, &entry, &archived) {
                    Some(failure) => report.failures.push(failure),
                    None => report.failures.extend(changes_in_the_cluster(site, &name, &entry).await?),
                }
                deployed.push((name, entry));
            }
            None if everything => {
                report.failures.push(Failure::new(&name, Reason::NotDeployed, "`deploy` has not applied it"));
            }
            None => {}
        }
    }
    let needs_pods = deployed.iter().find(|(_, entry)| !entry.workloads().is_empty());
    if let Some(name) = needs_pods.map(|(name, _)| name).or(checks.names().next())
        && let Some(why) = site.cluster.why_no_pods()?
    {
        report.failures.push(Failure::new(
            name,
            Reason::PodsCannotRun,
            format!("pods cannot run here: {why}"),
        ));
    }
    if report.failures.is_empty() {
        report.failures = rollouts(site, &deployed, timeout).await?;
    }
    if !report.failures.is_empty() {
        report.notes.extend(checks.names().next().map(|_| "no check was run".to_owned()));
        return Ok(report);
    }

    (report.checks_passed, report.failures) = checks.run(site, timeout).await?;
    if checks.names().next().is_some() {
        // Answering a check may have brought a pod down, which is then the better clue.
        report.failures.splice(0..0, rollouts(site, &deployed, timeout).await?);
    }
    report.passed = report.failures.is_empty();
    Ok(report)
}

/// Why the cluster does not hold what the deployer's files say, so that its pods prove nothing.
fn why_not_current(
    site: &Site,
    name: &str,
    entry: &Entry,
    archived: &BTreeMap<String, String>,
) -> Option<Failure> {
    let changed_image = entry.images.iter().find(|(image, id)| archived.get(*image) != Some(id));
    let outdated = |what: &str| {
        Some(Failure::new(
            name,
            Reason::Outdated,
            format!("{what} changed since the last `deploy`; run it again"),
        ))
    };
    match (&entry.progress, changed_image) {
        (Progress::Applying, _) => {
            Some(Failure::new(name, Reason::NotDeployed, "its last `deploy` was interrupted; run it again"))
        }
        _ if entry.inputs != Part::read(&site.project, name).digest() => outdated("its files have"),
        (Progress::Rejected(failure), _) => Some((**failure).clone()),
        (_, Some((image, _))) => outdated(&format!("the image {image} has")),
        _ => None,
    }
}

/// What its pods rely on and is gone, or has been changed by another deployer.
async fn changes_in_the_cluster(site: &Site, name: &str, entry: &Entry) -> Result<Vec<Failure>> {
    let own = entry.objects.iter().filter(|id| !id.is_workload()).map(|id| (id.clone(), None));
    let borrowed = entry.borrowed.iter().map(|(id, content)| (id.clone(), Some(content)));
    let (ids, contents): (Vec<_>, Vec<_>) = own.chain(borrowed).unzip();
    let live = site.api.get_all(&ids).await?;
    let failures = ids.iter().zip(contents).zip(live).filter_map(|((id, content), live)| {
        let (reason, message) = match (content, live.filter(|live| !live.is_terminating())) {
            (None, None) => (Reason::NotDeployed, GONE),
            (Some(content), live) if live.as_ref().map(stamps::content).as_ref() != Some(content) => (
                Reason::Outdated,
                "it has changed since the pods that use it were deployed; `deploy` restarts them",
            ),
            _ => return None,
        };
        Some(Failure { object: Some(id.to_string()), ..Failure::new(name, reason, message) })
    });
    Ok(failures.take(FAILURES_SHOWN).collect())
}

async fn rollouts(site: &Site, deployed: &[(String, Entry)], timeout: Option<Wait>) -> Result<Vec<Failure>> {
    let has_failed = AtomicBool::new(false);
    let mut waits = Vec::new();
    for (name, entry) in deployed {
        let mut rollout = Rollout::new(site, name, entry.workloads())?;
        rollout.jobs_may_be_gone = matches!(entry.progress, Progress::RolledOut);
        let configured = site.project.config.deployers[name].timeout;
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
