//! The states that an object can be in, and what they are judged by.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::{Container, Pod, Probe};
use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};
use xianyun_cli_def::workloads::Reason;

use crate::k8s::object::Id;
use crate::k8s::observed::ProbeError;
use crate::k8s::pod::{self, PodContainer};
use crate::k8s::typed::between;

/// What is needed to judge an object, besides the snapshot.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Rules {
    pub now: Timestamp,
    /// Whether the cluster may grow, so that a pod that fits no node now may fit later.
    pub room_may_come: bool,
    /// Whether another deployer may yet bring what a pod lacks.
    pub more_may_come: bool,
    /// Whether the cluster has a node, and so perhaps an operator.
    pub runs_pods: bool,
    /// Whether xianyun tries liveness probes ahead of the kubelet.
    pub tries_probes: bool,
    /// For how long a container must have run, if the deployer says.
    pub stable_for: Option<Duration>,
    /// Whether a container that neither a probe nor a check vouches for gets the long watch.
    pub watches_long: bool,
    /// The container that a check reaches, by its place among the pod's.
    pub checked_container: Option<usize>,
    /// Whether a bare pod is a test or a hook, which proves nothing until it ends.
    pub must_finish: bool,
    /// Whether a Job is known to have succeeded, so that someone may have cleared it away.
    pub may_be_gone: bool,
}

impl Rules {
    /// At this second of the fixtures' time.
    #[cfg(test)]
    pub fn at(second: i64) -> Self {
        Self { now: crate::k8s::fixtures::at(second).parse().unwrap(), ..Self::default() }
    }

    pub fn age(&self, time: Option<Timestamp>) -> Duration {
        time.map_or(Duration::ZERO, |time| between(time, self.now))
    }
}

/// Why an object is not available.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Problem {
    pub reason: Reason,
    /// For the reader. No rule looks into it.
    pub message: String,
    /// What the scheduler, the kubelet or the API server said, in its own words.
    pub said: String,
    pub probe: Option<FailingProbe>,
    pub pod: Option<Arc<Pod>>,
    pub container: Option<String>,
    /// Whether waiting longer is of no use.
    pub certain: bool,
}

impl Problem {
    pub fn new(reason: Reason, message: impl Into<String>, certain: bool) -> Self {
        Self {
            reason,
            message: message.into(),
            said: String::new(),
            probe: None,
            pod: None,
            container: None,
            certain,
        }
    }

    /// One whose message is Kubernetes's own.
    pub fn as_said(reason: Reason, said: &str, certain: bool) -> Self {
        Self { said: said.to_owned(), ..Self::new(reason, said, certain) }
    }

    pub fn container(&self) -> Option<PodContainer<'_>> {
        pod::containers(self.pod.as_ref()?).find(|each| Some(each.name()) == self.container.as_deref())
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FailingProbe {
    pub kind: ProbeKind,
    /// `None` until the kubelet has reported a try.
    pub error: Option<ProbeError>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ProbeKind {
    Startup,
    Readiness,
    Liveness,
}

impl ProbeKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Startup => "startup",
            Self::Readiness => "readiness",
            Self::Liveness => "liveness",
        }
    }

    pub fn of(self, container: &Container) -> Option<&Probe> {
        match self {
            Self::Startup => container.startup_probe.as_ref(),
            Self::Readiness => container.readiness_probe.as_ref(),
            Self::Liveness => container.liveness_probe.as_ref(),
        }
    }
}

#[derive(Clone, Debug)]
pub enum Availability {
    Available,
    /// Nothing speaks against it, and this is why nothing speaks for it.
    Unproven(String),
    /// Its pods are ready, and too young to be believed.
    Settling,
    Unavailable(Problem),
}

impl Availability {
    /// Under way, with nothing wrong to be seen.
    pub(super) fn waiting(progress: &str, pod: Option<&Arc<Pod>>) -> Self {
        Self::Unavailable(Problem { pod: pod.cloned(), ..Problem::new(Reason::Timeout, progress, false) })
    }

    pub fn problem(&self) -> Option<&Problem> {
        match self {
            Self::Unavailable(problem) => Some(problem),
            Self::Available | Self::Unproven(_) | Self::Settling => None,
        }
    }

    pub fn is_final(&self) -> bool {
        matches!(self, Self::Available | Self::Unproven(_))
    }
}

/// An object to wait for.
#[derive(Clone, Serialize, Deserialize)]
pub struct Subject {
    /// The deployer or check that its failures go by.
    pub name: String,
    pub id: Id,
    pub rules: Rules,
}
