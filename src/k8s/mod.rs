//! Kubernetes itself: its API, its objects, and what they say. Nothing here knows which driver
//! provides the cluster, or what a deployer is.

pub mod api;
pub mod client;
pub mod discovery;
pub mod events;
pub mod json;
pub mod location;
pub mod logs;
pub mod object;
pub mod pod;
pub mod reach;
pub mod redact;
pub mod rollout;
pub mod service;
pub mod yaml;

use std::time::Duration;

/// How often the cluster is asked while waiting for it.
pub const POLL: Duration = Duration::from_millis(400);
