//! Whether workloads are available, and watching until they are.

mod availability;
mod custom;
pub mod evidence;
mod jobs;
pub mod neighbours;
pub mod pods;
mod state;
#[cfg(test)]
mod tests;
mod watch;
#[cfg(test)]
mod watch_tests;
mod workload;

pub use self::availability::{GONE, availability};
pub use self::custom::is_custom;
pub use self::jobs::has_failed;
pub use self::state::{Availability, FailingProbe, ProbeKind, Problem, Rules, Subject};
pub use self::watch::Rollout;
pub use self::workload::Workload;
use crate::k8s::object::Id;

/// The most failures of one kind that a deployer reports in full: more tend to share a cause.
pub const FAILURES_SHOWN: usize = 5;

/// Whether an object can be available or not.
pub fn is_judged(id: &Id) -> bool {
    id.workload_kind().is_some() || custom::is_custom(id)
}

pub fn is_cron_job(id: &Id) -> bool {
    id.group_kind() == ("batch", "CronJob")
}
