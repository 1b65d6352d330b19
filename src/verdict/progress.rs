//! Saying what is being waited for, and why.

use std::time::{Duration, Instant};

use xianyun_cli_def::workloads::Reason;

use crate::k8s::object::Id;
use crate::k8s::pod;
use crate::k8s::snapshot::Snapshot;
use crate::rollout::{Availability, Rollout, Workload};
use crate::session::Session;
use crate::session::output::word;

/// Where each line stays, as in an agent's context, one comes at most this often.
const INTERVAL: Duration = Duration::from_secs(15);
const NAMED: usize = 3;

pub struct Status<'a> {
    session: &'a Session,
    start: Instant,
    last: (Instant, String),
}

impl<'a> Status<'a> {
    pub fn new(session: &'a Session) -> Self {
        Self { session, start: Instant::now(), last: (Instant::now(), String::new()) }
    }

    pub fn show(&mut self, rollout: &Rollout<'_>, states: &[Availability]) {
        let mut pending: Vec<_> =
            rollout.subjects.iter().zip(states).filter(|(_, it)| !it.is_final()).collect();
        pending.sort_by_key(|(_, availability)| availability.problem().is_none());
        let named = pending
            .iter()
            .take(NAMED)
            .map(|(subject, availability)| describe(rollout.snapshot(), &subject.id, availability));
        let rest = (pending.len() > NAMED).then(|| format!("{} more", pending.len() - NAMED));
        let text = named.chain(rest).collect::<Vec<_>>().join("; ");
        if self.session.is_terminal() {
            self.session.status_line(&format!("[{}s] {text}", self.start.elapsed().as_secs()));
        } else if self.last.0.elapsed() >= INTERVAL && self.last.1 != text {
            self.session.progress(format_args!("waiting for {text}"));
            self.last = (Instant::now(), text);
        }
    }
}

impl Drop for Status<'_> {
    fn drop(&mut self) {
        self.session.status_line("");
    }
}

/// Such as `api: 0/1 ready, restarted twice`. It holds no text of the cluster's, so no secret.
pub fn describe(snapshot: &Snapshot, id: &Id, availability: &Availability) -> String {
    let workload = Workload::find(snapshot, id);
    let mut parts = vec![match &workload {
        Some(_) if id.kind == "Job" => {
            if availability.is_final() { "finished" } else { "not finished" }.to_owned()
        }
        Some(workload) => format!("{}/{} ready", workload.ready(), workload.wanted),
        None => id.kind.clone(),
    }];
    let restarts = workload.iter().flat_map(|workload| &workload.pods).map(|pod| pod::restarts(pod)).sum();
    parts.extend((restarts > 0).then(|| format!("restarted {}", pod::times(restarts))));
    parts.extend(match availability {
        Availability::Settling => Some("settling".to_owned()),
        Availability::Unavailable(problem) if problem.reason == Reason::NotReady && workload.is_some() => {
            Some("failing a probe".to_owned())
        }
        Availability::Unavailable(problem) if problem.reason != Reason::Timeout => {
            Some(word(&problem.reason))
        }
        Availability::Unavailable(_) | Availability::Available | Availability::Unproven(_) => None,
    });
    format!("{}: {}", id.name, parts.join(", "))
}
