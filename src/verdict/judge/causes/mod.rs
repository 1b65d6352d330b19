//! From a symptom to the object that must be edited, with one file for each family of causes.

mod admission;
pub mod calls;
pub mod code;
pub mod container;
pub mod credentials;
mod errno;
pub mod ingress;
pub mod permissions;
pub mod policies;
mod probes;
pub mod routing;
mod runtime;
mod scheduling;
pub mod startup;
mod storage;
#[cfg(test)]
mod tests;

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::Timestamp;
use xianyun_cli_def::workloads::Reason;

use super::{Cause, Scope};
use crate::application::Application;
use crate::application::settings::has_word;
use crate::k8s::object::Id;
use crate::k8s::pod::PodContainer;
use crate::k8s::snapshot::Snapshot;
use crate::rollout::{Problem, Rules};

/// A symptom, and all that is known around it.
#[derive(Clone, Copy)]
pub struct Case<'a> {
    pub app: &'a Application<'a>,
    pub scope: &'a Scope,
    pub workload: &'a Id,
    pub problem: &'a Problem,
    pub logs: &'a [String],
    /// When the run or the request that failed began. What the pod did before that is another matter.
    pub since: Option<Timestamp>,
    pub rules: Rules,
}

impl<'a> Case<'a> {
    fn snapshot(&self) -> &'a Snapshot {
        self.app.snapshot
    }

    fn pod(&self) -> Option<&'a Pod> {
        self.problem.pod.as_deref()
    }

    fn container(&self) -> Option<PodContainer<'a>> {
        self.problem.container()
    }

    /// Whether the log holds a value of the application's own, such as a host's or a user's name.
    fn log_names(&self, value: &str) -> bool {
        self.logs.iter().any(|line| has_word(line, &value.to_lowercase()))
    }

    /// The first cause that a family sees. Those that rest on the hardest facts come first.
    pub fn cause(self) -> Option<Cause> {
        type Family = fn(Case<'_>) -> Option<Cause>;
        let families: &[Family] = match self.problem.reason {
            Reason::Unschedulable => &[storage::cause, scheduling::cause],
            Reason::CannotStart => &[admission::cause, startup::references, startup::container],
            Reason::MissingImage => &[startup::image],
            Reason::OutOfMemory => &[runtime::memory],
            // The node may see a container's first calls before its status says that it runs.
            Reason::Timeout
                if self.container().is_some_and(|it| it.waiting().is_some() && it.exits() == 0) =>
            {
                &[]
            }
            Reason::Timeout => {
                &[calls::miswired, permissions::cause, runtime::lingering_sidecar, calls::suspected]
            }
            Reason::CrashLoop | Reason::NotReady | Reason::JobFailed | Reason::CheckFailed => &[
                startup::container,
                calls::miswired,
                permissions::cause,
                container::cause,
                calls::wrong_scheme,
                runtime::port_clash,
                runtime::unwritable_mount,
                probes::misdirected,
                credentials::cause,
                calls::suspected,
                probes::impatient,
                code::cause,
                probes::failing,
            ],
            _ => &[],
        };
        families.iter().filter_map(|family| family(self)).find(|cause| !self.scope.ignores(&cause.object))
    }
}
