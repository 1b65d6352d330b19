//! What a node saw its pods try: connections, lookups and requests to the API. Counts and times only.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::pod;
use super::typed::Typed;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Traffic {
    pub connections: Vec<Connection>,
    pub lookups: Vec<Lookup>,
    pub denials: Vec<Denial>,
    /// The uid of the pod that each `from` stands for. A pod that has ended may still show an
    /// address that another has since been given.
    #[serde(default)]
    pub pods: BTreeMap<Ipv4Addr, String>,
    /// A limit was hit or packets were lost lately, so something may be missing.
    pub is_incomplete: bool,
}

/// How often one thing was tried, and how that went.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attempts {
    pub total: u64,
    /// The failures since the last success.
    pub failed_in_a_row: u32,
    pub first: Timestamp,
    /// The start of the latest attempt.
    pub last: Timestamp,
    pub last_success: Option<Timestamp>,
    /// The start of the first of the failures since the last success.
    pub failing_since: Option<Timestamp>,
}

/// A pod's TCP connections to one address and port. One attempt is one `connect()`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Connection {
    /// The pod.
    pub from: Ipv4Addr,
    /// As the pod dialled it: a Service's address, a pod's, or one outside the cluster.
    pub to: Ipv4Addr,
    pub port: u16,
    pub attempts: Attempts,
    /// Why the latest attempt that failed did so.
    pub failure: Option<ConnectError>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ConnectError {
    /// Nothing listens there, the Service lacks the port, or it has no endpoints.
    Refused,
    Unreachable,
    /// Also what a NetworkPolicy's drop looks like.
    NoAnswer,
}

/// A pod's lookups of one name. One attempt is all the tries over search domains and record types.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lookup {
    /// The pod.
    pub from: Ipv4Addr,
    /// As the program asked for it: in lower case, and without a search domain.
    pub name: String,
    /// What the latest lookup that succeeded gave.
    pub addresses: Vec<Ipv4Addr>,
    pub attempts: Attempts,
    /// The latest lookup that failed got no answer at all, as when a NetworkPolicy drops DNS.
    #[serde(default)]
    pub is_unanswered: bool,
}

/// Requests of a ServiceAccount that the API server answered with 403.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Denial {
    /// The ServiceAccount's.
    pub namespace: String,
    pub service_account: String,
    /// The pod that the token was made for.
    pub pod: Option<String>,
    pub verb: String,
    pub group: String,
    /// With `/subresource`, if there is one.
    pub resource: String,
    pub name: Option<String>,
    /// The namespace that the request was for.
    pub in_namespace: Option<String>,
    pub attempts: Attempts,
}

impl Denial {
    /// Whether this pod made the requests. With a token that names no pod, any that has the account may have.
    pub fn is_for(&self, pod: &Pod) -> bool {
        let is_its = match &self.pod {
            Some(name) => name == pod.name(),
            None => pod::spec(pod).service_account_name.as_ref() == Some(&self.service_account),
        };
        is_its && self.namespace == pod.namespace() && Some(self.attempts.last) >= pod.created()
    }
}
