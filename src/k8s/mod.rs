//! Kubernetes itself: its API, its objects, and what they say. Nothing here knows which driver
//! provides the cluster, or what a deployer is.

pub mod api;
pub mod client;
mod credentials;
pub mod discovery;
pub mod events;
#[cfg(test)]
pub mod fixtures;
pub mod ingress;
pub mod json;
pub mod kinds;
pub mod location;
pub mod logs;
pub mod manifest;
pub mod network_policy;
#[cfg(test)]
mod network_policy_tests;
pub mod node_network;
pub mod object;
pub mod observed;
pub mod pod;
pub mod probe;
pub mod reach;
pub mod redact;
mod resource;
mod retry;
#[cfg(test)]
pub mod scripted;
mod secret_parts;
pub mod served;
pub mod service;
pub mod snapshot;
pub mod traffic;
pub mod typed;
pub mod watch;
pub mod yaml;

use std::time::Duration;

/// How often the cluster is asked while waiting for it.
pub const POLL: Duration = Duration::from_millis(400);
