//! Kubernetes itself: its API, its objects, and what they say. Nothing here knows which driver
//! provides the cluster, or what a deployer is.

pub mod api;
pub mod client;
mod credentials;
pub mod discovery;
pub mod events;
pub mod evidence;
#[cfg(test)]
pub mod fixtures;
pub mod json;
pub mod location;
pub mod logs;
pub mod object;
pub mod observe;
pub mod pod;
pub mod reach;
pub mod redact;
mod retry;
pub mod rollout;
#[cfg(test)]
mod scripted;
pub mod service;
pub mod snapshot;
#[allow(dead_code)]
pub mod traffic;
pub mod typed;
mod watch;
pub mod yaml;

use std::time::Duration;

/// How often the cluster is asked while waiting for it.
pub const POLL: Duration = Duration::from_millis(400);
