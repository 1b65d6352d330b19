//! Judging the wiring, and again whenever the node has seen a new failure.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::Result;
use xianyun_cli_def::workloads::Failure;

use super::judge::{Deployed, Findings, Note};
use super::observe;
use super::report::Reporter;
use crate::deploy::Environment;
use crate::k8s::snapshot::Snapshot;
use crate::k8s::traffic::Traffic;

const FAILURES_LISTED: usize = 20;
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// How often the node is asked for its traffic while something is waited for.
pub const TRAFFIC_INTERVAL: Duration = Duration::from_millis(250);

/// Each pod that is failing at something, by its uid or its name, with what that is and as much of the
/// count as a rule tells apart.
pub type FailedTries = BTreeSet<(String, String)>;

pub fn failed_tries(traffic: &Traffic, is_judged: impl Fn(&str) -> bool) -> FailedTries {
    let connections =
        traffic.connections.iter().map(|it| (it.from, format!("{}:{}", it.to, it.port), &it.attempts));
    let lookups = traffic.lookups.iter().map(|it| (it.from, it.name.clone(), &it.attempts));
    let calls = connections.chain(lookups).filter_map(|(from, to, attempts)| {
        let uid = traffic.pods.get(&from).filter(|uid| attempts.failed_in_a_row > 0 && is_judged(uid))?;
        Some((uid.clone(), format!("{to} {}", attempts.failed_in_a_row.min(3))))
    });
    let denials = traffic.denials.iter().map(|it| {
        (
            it.pod.clone().unwrap_or_default(),
            format!("{} {} {}", it.verb, it.resource, it.attempts.total.min(2)),
        )
    });
    calls.chain(denials).collect()
}

pub struct Wiring<'a> {
    env: &'a Environment,
    deployed: Vec<Deployed>,
    /// The failed tries that the last judgement knew of.
    known: FailedTries,
    /// These three are those of the last judgement.
    pub snapshot: Snapshot,
    pub notes: Vec<Note>,
    pub not_checked: Vec<String>,
}

impl<'a> Wiring<'a> {
    pub fn new(env: &'a Environment, deployed: Vec<Deployed>) -> Self {
        let (known, snapshot, notes, not_checked) = Default::default();
        Self { env, deployed, known, snapshot, notes, not_checked }
    }

    /// Looks again while a pod may only be slow to listen.
    pub async fn check(&mut self) -> Result<Vec<Failure>> {
        let (env, start, mut pause, mut is_thorough) = (self.env, Instant::now(), FIRST_PAUSE, false);
        loop {
            let tries = self.failed_tries().await?;
            let observation = observe::wiring(env, &self.deployed, start.elapsed(), is_thorough).await?;
            let Findings { mut failures, notes, not_checked } = observe::judged(env, &observation).await?;
            let is_sound = failures.is_empty() && notes.is_empty() && tries.is_empty();
            if !is_sound && !std::mem::replace(&mut is_thorough, true) {
                continue;
            } else if !failures.is_empty() && failures.iter().all(|finding| !finding.problem.certain) {
                tokio::time::sleep(pause).await;
                pause = LONGEST_PAUSE.min(pause * 2);
                continue;
            }
            // A pod that listens on nothing yet is no fault of the wiring.
            failures.retain(|it| {
                it.problem.certain || it.cause.as_ref().is_some_and(|cause| cause.object == it.id)
            });
            failures.sort_by_key(|finding| !finding.problem.certain);
            failures.truncate(FAILURES_LISTED);
            let failures = Reporter::failures(env, &[], failures).await?;
            (self.known, self.snapshot, self.notes, self.not_checked) =
                (tries, observation.snapshot, notes, not_checked);
            return Ok(failures);
        }
    }

    /// Judges again if a pod has failed at something new, or no longer fails at something.
    pub async fn catch_up(&mut self) -> Result<Vec<Failure>> {
        if self.failed_tries().await? == self.known { Ok(Vec::new()) } else { self.check().await }
    }

    /// Returns only once the wiring fails.
    pub async fn until_failure(&mut self) -> Result<Vec<Failure>> {
        loop {
            tokio::time::sleep(TRAFFIC_INTERVAL).await;
            let failures = self.catch_up().await?;
            if !failures.is_empty() {
                return Ok(failures);
            }
        }
    }

    async fn failed_tries(&self) -> Result<FailedTries> {
        Ok(self
            .env
            .cluster
            .traffic()
            .await?
            .map(|traffic| failed_tries(&traffic, |_| true))
            .unwrap_or_default())
    }
}
