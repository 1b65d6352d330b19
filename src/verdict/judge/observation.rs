//! All that a judgement goes by. It can be saved as a file, and judged again without a cluster.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::k8s::object::Id;
use crate::k8s::reach::Response;
use crate::k8s::snapshot::Snapshot;
use crate::rollout::evidence::Evidence;
use crate::rollout::{Problem, Rules, Subject};

/// How much of an answer is searched for a cause.
const BODY_BYTES: usize = 64 * 1024;

/// What each pod has logged lately, by its uid.
pub type Logs = BTreeMap<String, Vec<String>>;

#[derive(Serialize, Deserialize)]
pub struct Observation {
    pub scope: Scope,
    pub symptom: Symptom,
    pub snapshot: Snapshot,
}

/// What is to be explained.
#[derive(Serialize, Deserialize)]
pub enum Symptom {
    /// Every workload is ready, so only the wiring is judged.
    None,
    Unavailable(Vec<Unavailable>),
    Request(Box<Exchange>),
    /// What pods logged while nothing seemed wrong.
    Logs(Logs),
}

#[derive(Serialize, Deserialize)]
pub struct Unavailable {
    pub subject: Subject,
    pub problem: Problem,
    pub evidence: Evidence,
}

/// What the project and its cluster add to the snapshot.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Scope {
    pub rules: Rules,
    /// The objects whose wiring is judged.
    pub deployed: Vec<Deployed>,
    /// How long their wiring has been waited for.
    pub waited: Duration,
    /// As `Kind/name`.
    pub ignored: Vec<String>,
    /// Each check that asks a Service, with the Service and the port.
    pub checked: Vec<(String, Id, u16)>,
    pub has_ingress: bool,
    /// Whether pods can reach anything outside the cluster.
    pub has_route_out: bool,
    /// Whether the process that pulls for the node has ended.
    pub has_lost_mirror: bool,
    /// The storage classes whose claims xianyun's own provisioner is about to serve.
    pub provided_classes: Vec<String>,
    /// For each image that the project builds, the project's files behind the paths that logs name.
    pub sources: BTreeMap<String, BTreeMap<String, String>>,
}

impl Scope {
    /// Whether a deployer's `ignore` names it.
    pub fn ignores(&self, id: &Id) -> bool {
        let mut named = self.ignored.iter().filter_map(|object| object.split_once('/'));
        named.any(|(kind, name)| kind.eq_ignore_ascii_case(&id.kind) && name == id.name)
    }
}

/// An object that a deployer has applied.
#[derive(Clone, Serialize, Deserialize)]
pub struct Deployed {
    pub deployer: String,
    /// The deployer's namespace.
    pub home: String,
    pub id: Id,
    /// How long its pods may take to listen.
    pub timeout: Duration,
}

/// Where a request enters the application.
#[derive(Clone, Serialize, Deserialize)]
pub enum Entrance {
    Service { id: Id, port: u16 },
    Ingress { host: String, port: u16 },
}

/// A request that got the wrong answer, or none.
#[derive(Clone, Serialize, Deserialize)]
pub struct Exchange {
    /// The check's.
    pub name: String,
    pub entrance: Entrance,
    pub path: String,
    pub sent: Timestamp,
    /// The uid of the pod that it went to, where that is known.
    pub pod: Option<String>,
    /// For the reader. No rule looks into it.
    pub message: String,
    /// `None` if there was no answer.
    pub status: Option<u16>,
    /// The answer's `Server` and `Via` headers.
    pub server: String,
    pub body: String,
    /// The text that the body lacks, if all else was right.
    pub wanted: Option<String>,
    /// From when it was sent. No other check ran in that time.
    pub logs: Logs,
}

impl Exchange {
    /// One that has had no answer so far.
    pub fn new(name: &str, entrance: &Entrance, path: &str, sent: Timestamp) -> Self {
        let (pod, message, status, server, body, wanted, logs) = Default::default();
        let (name, entrance, path) = (name.to_owned(), entrance.clone(), path.to_owned());
        Self { name, entrance, path, sent, pod, message, status, server, body, wanted, logs }
    }

    pub fn answered(&mut self, response: &Response) {
        let names =
            ["server", "via"].into_iter().filter_map(|name| response.headers.get(name)?.to_str().ok());
        (self.status, self.server) = (Some(response.status), Vec::from_iter(names).join(" "));
        self.body =
            String::from_utf8_lossy(&response.body[..response.body.len().min(BODY_BYTES)]).into_owned();
    }
}
