//! This machine: its files, child processes, paths and TLS.

pub mod budget;
#[cfg(target_os = "linux")]
pub mod capture;
pub mod descendants;
pub mod files;
#[cfg(target_os = "linux")]
pub mod inheritance;
pub mod memory;
#[cfg(target_os = "linux")]
pub mod mounts;
#[cfg(target_os = "linux")]
pub mod namespaces;
pub mod parallel;
pub mod paths;
pub mod pause;
pub mod spawn;
pub mod tls;
pub mod watch;

pub mod user_namespace;

use std::hash::{BuildHasher, RandomState};

/// For names and ports, not for keys.
pub fn random() -> u64 {
    RandomState::new().hash_one(())
}
