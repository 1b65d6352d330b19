//! From a symptom to the object that must be edited. Each family is a function of a snapshot and of
//! log lines, and asks the cluster nothing.

pub mod addresses;
pub mod admission;
pub mod code;
mod credentials;
pub mod ingress;
pub mod probes;
pub mod routing;
mod runtime;
mod scheduling;
mod settings;
pub mod startup;
mod storage;
#[cfg(test)]
mod tests;

use k8s_openapi::api::core::v1::Pod;
use xianyun_cli_def::workloads::Reason;

use crate::k8s::kinds::WorkloadKind;
use crate::k8s::object::Id;
use crate::k8s::pod::{self, PodContainer};
use crate::k8s::snapshot::Snapshot;
use crate::rollout::{Problem, Rules};
use crate::session::output::some_of;

/// What to edit, and how.
#[derive(Clone, Debug, PartialEq)]
pub struct Cause {
    pub object: Id,
    /// A JSON pointer into the object.
    pub field: String,
    /// One sentence, with the values on both sides.
    pub hint: String,
    /// Whether waiting cannot help.
    pub certain: bool,
}

impl Cause {
    pub fn new(object: Id, field: impl Into<String>, hint: impl Into<String>) -> Self {
        Self { object, field: field.into(), hint: hint.into(), certain: false }
    }

    /// About a field below the spec of a workload's pods.
    pub fn in_pod(workload: &Id, field: &str, hint: impl Into<String>) -> Self {
        Self::new(workload.clone(), format!("{}{field}", pod_spec_pointer(workload)), hint)
    }

    pub fn certain_if(self, certain: bool) -> Self {
        Self { certain, ..self }
    }
}

pub fn pod_spec_pointer(workload: &Id) -> &'static str {
    workload.workload_kind().unwrap_or(WorkloadKind::Deployment).pod_spec()
}

/// A symptom, and all that is known around it.
#[derive(Clone, Copy)]
pub struct Case<'a> {
    pub snapshot: &'a Snapshot,
    pub workload: &'a Id,
    pub problem: &'a Problem,
    pub logs: &'a [String],
    pub rules: Rules,
}

impl<'a> Case<'a> {
    fn pod(&self) -> Option<&'a Pod> {
        self.problem.pod.as_deref()
    }

    fn container(&self) -> Option<PodContainer<'a>> {
        pod::containers(self.pod()?).find(|each| Some(each.name()) == self.problem.container.as_deref())
    }

    /// The last log line that holds one of these lower-case phrases.
    fn logged(&self, phrases: &[&str]) -> Option<&'a str> {
        let holds = |line: &&String| phrases.iter().any(|phrase| line.to_lowercase().contains(phrase));
        self.logs.iter().rfind(holds).map(String::as_str)
    }

    /// The first cause that a family sees.
    pub fn cause(self) -> Option<Cause> {
        type Family = fn(Case<'_>) -> Option<Cause>;
        let families: &[Family] = match self.problem.reason {
            Reason::Unschedulable => &[storage::cause, scheduling::cause],
            Reason::CannotStart => &[admission::cause, startup::references, startup::container],
            Reason::MissingImage => &[startup::image],
            Reason::OutOfMemory => &[runtime::memory],
            Reason::CrashLoop | Reason::NotReady | Reason::JobFailed | Reason::CheckFailed => &[
                startup::container,
                runtime::port_clash,
                runtime::unwritable_mount,
                probes::misdirected,
                credentials::cause,
                addresses::cause,
                probes::failing,
            ],
            _ => &[],
        };
        families.iter().find_map(|family| family(self))
    }
}

/// `Deployment api`, for a sentence in which the namespace is plain.
fn short(id: &Id) -> String {
    format!("{} {}", id.kind, id.name)
}

/// The name that `wrong` is probably a slip for.
fn nearest<'a>(wrong: &str, names: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let distances = names.into_iter().map(|name| (strsim::damerau_levenshtein(wrong, name), name));
    distances.filter(|(distance, name)| *distance <= (name.len() / 3).clamp(1, 3)).min().map(|(_, name)| name)
}

/// What there is, in place of a name that there is not.
pub fn alternatives<'a>(wrong: &str, names: impl IntoIterator<Item = &'a str>) -> String {
    let names: Vec<&str> = names.into_iter().collect();
    match nearest(wrong, names.iter().copied()) {
        Some(near) => format!("did you mean {near}?"),
        None if names.is_empty() => "there is none".to_owned(),
        None => format!("there is only {}", some_of(&names)),
    }
}
