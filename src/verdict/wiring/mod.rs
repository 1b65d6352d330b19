//! Whether the objects lead to each other, with or without checks.

mod callers;
mod references;
mod services;

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::Result;
use k8s_openapi::api::core::v1::{Pod, Service};
use k8s_openapi::api::networking::v1::Ingress;
use xianyun_cli_def::workloads::{Failure, Reason};

use super::causes::Cause;
use super::report::{Finding, Reporter};
use super::{is_ignored, survey};
use crate::deploy::Environment;
use crate::k8s::object::Id;
use crate::k8s::snapshot::{Snapshot, Source};
use crate::rollout::evidence::Evidence;
use crate::rollout::{self, Problem};

const FAILURES_LISTED: usize = 20;
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// An object that a deployer has applied.
pub struct Deployed<'a> {
    pub deployer: &'a str,
    pub id: &'a Id,
    /// How long its pods may take to listen.
    pub timeout: Duration,
}

#[derive(Default)]
pub struct Wiring {
    pub failures: Vec<Failure>,
    pub notes: Vec<String>,
    pub not_checked: Vec<String>,
}

/// What one look at the wiring found.
#[derive(Default)]
struct Look {
    findings: Vec<Finding>,
    notes: Vec<String>,
    not_checked: Vec<String>,
}

impl Look {
    fn fail(&mut self, object: &Deployed<'_>, problem: Problem, cause: Cause) {
        let (name, id) = (object.deployer.to_owned(), object.id.clone());
        self.findings.push(Finding { name, id, problem, evidence: Evidence::default(), cause: Some(cause) });
    }

    fn dangling(&mut self, object: &Deployed<'_>, cause: Cause) {
        self.fail(
            object,
            Problem::new(Reason::Miswired, "it refers to something that does not exist", true),
            cause,
        );
    }
}

/// Looks again while a pod may only be slow to listen.
pub async fn check(env: &Environment, deployed: &[Deployed<'_>]) -> Result<Wiring> {
    let (api, start, mut pause) = (&env.api, Instant::now(), FIRST_PAUSE);
    let judged: Vec<&Deployed<'_>> = deployed.iter().filter(|each| !is_ignored(env, each.id)).collect();
    let namespaces_of = |kinds: &[&str]| -> BTreeSet<&str> {
        judged.iter().filter(|each| kinds.contains(&&*each.id.kind)).map(|each| &*each.id.namespace).collect()
    };
    let routed = namespaces_of(&[&["Service", "Ingress"][..], &references::ROUTES].concat());
    let mut sources: Vec<Source> =
        routed.iter().flat_map(|it| [Source::of::<Service>(it), Source::of::<Pod>(it)]).collect();
    sources.extend(namespaces_of(&["Ingress"]).into_iter().map(Source::of::<Ingress>));
    // Most wiring is sound, which the Services and pods alone show.
    let mut is_thorough = judged.iter().any(|each| rollout::is_cron_job(each.id));
    let mut snapshot = Snapshot::default();
    loop {
        match is_thorough {
            true => survey::everything(api, &mut snapshot, &env.namespaces()?).await?,
            false => snapshot.load(api, &sources).await?,
        }
        let is_service = |each: &&&Deployed<'_>| each.id.group_kind() == ("", "Service");
        let found = judged
            .iter()
            .filter(is_service)
            .filter_map(|each| snapshot.get(&each.id.namespace, &each.id.name));
        let found: Vec<_> = found.cloned().collect();
        survey::endpoints(api, &mut snapshot, &found).await?;
        survey::closed_endpoints(api, &mut snapshot, &found).await?;

        let mut look = Look::default();
        let backends = references::check(env, &snapshot, &judged, &mut look).await?;
        let has_faults = services::check(env, &snapshot, &judged, &backends, start.elapsed(), &mut look)?
            | callers::check(api, &snapshot, &judged, &mut look).await;
        if has_faults && !std::mem::replace(&mut is_thorough, true) {
            continue;
        }
        if !look.findings.is_empty() && look.findings.iter().all(|finding| !finding.problem.certain) {
            tokio::time::sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
            continue;
        }
        let mut wiring = Wiring { failures: Vec::new(), notes: look.notes, not_checked: look.not_checked };
        if !look.findings.is_empty() {
            // A pod that listens on nothing yet is no fault of the wiring.
            look.findings.retain(|it| {
                it.problem.certain || it.cause.as_ref().is_some_and(|cause| cause.object == it.id)
            });
            look.findings.sort_by_key(|finding| !finding.problem.certain);
            let mut reporter = Reporter::new(env, &[]).await?;
            for finding in look.findings.into_iter().take(FAILURES_LISTED) {
                wiring.failures.push(reporter.failure(finding).await?);
            }
        }
        return Ok(wiring);
    }
}
