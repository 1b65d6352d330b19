//! This machine: its files, child processes, paths and TLS.

pub mod budget;
pub mod files;
pub mod paths;
pub mod spawn;
pub mod tls;
pub mod watch;
