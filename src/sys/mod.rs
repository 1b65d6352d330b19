//! This machine: its files, child processes, paths and TLS.

pub mod budget;
#[cfg(target_os = "linux")]
pub mod capture;
pub mod files;
#[cfg(target_os = "linux")]
pub mod namespaces;
pub mod paths;
pub mod spawn;
pub mod tls;
pub mod watch;

pub mod user_namespace;
