//! What the API does not say about pods, and xianyun found out by asking them or the node.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::sync::LazyLock;

use k8s_openapi::api::core::v1::Pod;
use serde::{Deserialize, Serialize};

use super::pod::PodContainer;
use super::served::Served;
use super::traffic::Traffic;
use super::typed::Typed;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Observed {
    /// By uid.
    pods: BTreeMap<String, PodFacts>,
    /// `None` where the node cannot be watched. It holds only the denials that still stand.
    pub traffic: Option<Traffic>,
    /// `None` where the ingress controller cannot be asked, or was not.
    #[serde(default)]
    pub served: Option<Served>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct PodFacts {
    pub dials: BTreeMap<u16, Dial>,
    pub sockets: Option<Sockets>,
    /// By container: the restart count of the run that was probed, and how its liveness probe went.
    pub liveness: BTreeMap<String, (i32, Outcome)>,
    /// How the probe that the pod is failing went when xianyun tried it.
    pub failing_probe: Option<Outcome>,
    /// The ports on which a failing HTTP probe passes with the other scheme.
    pub other_scheme: BTreeSet<u16>,
    /// The ports that another pod calls with `https`, and that answer in plain HTTP.
    pub plain_http: BTreeSet<u16>,
}

/// Whether a pod's address takes connections on a port.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Dial {
    Open,
    Refused,
    /// The API server may not or cannot reach the pod.
    Unknown(String),
}

/// The ports on which a pod listens.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sockets {
    pub tcp: BTreeSet<u16>,
    /// TCP ports that only the pod itself can reach.
    pub loopback: BTreeSet<u16>,
    pub udp: BTreeSet<u16>,
    /// Those that have a connection open to one of its `tcp` ports.
    pub clients: BTreeSet<Ipv4Addr>,
}

/// How a probe went.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    Passed,
    Failed(ProbeError),
    /// It cannot be tried from here.
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum ProbeError {
    #[error("its port refuses connections")]
    Refused,
    #[error("it gets status {0}")]
    Status(u16),
    #[error("it gets no answer in time")]
    TimedOut,
    #[error("its port speaks HTTP, and not HTTPS")]
    NotHttps,
    /// The container has no such program, or may not run it.
    #[error("its command cannot be run: {0}")]
    CannotRun(String),
    #[error("its command exits with code {code}{}{output}", if output.is_empty() { "" } else { ": " })]
    Exit { code: i32, output: String },
    #[error("{0}")]
    Other(String),
}

impl ProbeError {
    /// From the kubelet's `Unhealthy` event.
    pub fn from_event(message: &str) -> Self {
        let status = message.split_once("statuscode: ").and_then(|(_, rest)| rest.get(..3)?.parse().ok());
        let has = |signs: &[&str]| signs.iter().any(|sign| message.contains(sign));
        match (status, unrunnable_program(message)) {
            (Some(status), _) => Self::Status(status),
            (_, Some((_, why))) => Self::CannotRun(why.to_owned()),
            _ if has(&["connect: connection refused"]) => Self::Refused,
            _ if has(&["HTTP response to HTTPS client"]) => Self::NotHttps,
            _ if has(&["deadline exceeded", "i/o timeout", "Client.Timeout", "timed out after"]) => {
                Self::TimedOut
            }
            _ => Self::Other(message.to_owned()),
        }
    }
}

/// The program that the container runtime could not start, and why, from the runtime's error.
pub fn unrunnable_program(error: &str) -> Option<(&str, &str)> {
    let (program, why) = error.split_once("exec: \"")?.1.split_once("\": ")?;
    Some((program, why.trim_end_matches(": unknown")))
}

impl Observed {
    pub fn of(&self, pod: &Pod) -> &PodFacts {
        static NONE: LazyLock<PodFacts> = LazyLock::new(PodFacts::default);
        self.pods.get(pod.uid()).unwrap_or(&NONE)
    }

    pub fn of_mut(&mut self, uid: &str) -> &mut PodFacts {
        self.pods.entry(uid.to_owned()).or_default()
    }

    /// How the liveness probe of a container's present run went.
    pub fn liveness(&self, pod: &Pod, container: PodContainer<'_>) -> Option<&Outcome> {
        let (restarts, outcome) = self.of(pod).liveness.get(container.name())?;
        (*restarts == container.status.restart_count).then_some(outcome)
    }

    pub fn refuses(&self, pod: &Pod, port: u16) -> bool {
        self.of(pod).dials.get(&port) == Some(&Dial::Refused)
    }

    /// The TCP ports on which a pod is known to take connections.
    pub fn open_ports(&self, pod: &Pod) -> Vec<u16> {
        let PodFacts { dials, sockets, .. } = self.of(pod);
        let dialled = dials.iter().filter(|(_, dial)| **dial == Dial::Open).map(|(port, _)| port);
        let ports: BTreeSet<&u16> = dialled.chain(sockets.iter().flat_map(|it| &it.tcp)).collect();
        ports.into_iter().copied().collect()
    }

    pub fn listens_on_loopback_alone(&self, pod: &Pod, port: u16) -> bool {
        self.of(pod).sockets.as_ref().is_some_and(|sockets| sockets.loopback.contains(&port))
    }

    pub fn has_unreachable_pods(&self) -> bool {
        self.pods.values().flat_map(|facts| facts.dials.values()).any(|dial| matches!(dial, Dial::Unknown(_)))
    }
}
