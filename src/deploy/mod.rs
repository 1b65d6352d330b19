//! From a deployer's files to objects in the cluster.
//!
//! The files are copied and rendered into objects (`source`), stamped (`stamps`), and compared with
//! the cluster and the `ledger`. That gives the `changes`, which `diff` shows, `risks` searches for
//! what needs a person's yes, and `apply` carries out.

pub mod apply;
pub mod changes;
pub mod declared;
pub mod diff;
mod environment;
pub mod hidden;
pub mod hooks;
pub mod host_paths;
pub mod images;
pub mod inputs;
pub mod ledger;
pub mod leftovers;
pub mod live;
mod losses;
pub mod namespaces;
pub mod ownership;
pub mod plan;
pub mod pod_security;
pub mod rejection;
pub mod removal;
pub mod rerun;
pub mod retry;
pub mod risks;
pub mod safeguard;
mod snapshot;
pub mod source;
pub mod stamps;
pub mod volumes;
pub mod write;

use std::time::Duration;

use xianyun_cli_def::config::Timeout;
use xianyun_cli_def::workloads::Wait;

pub use self::environment::Environment;
pub use self::snapshot::DeployerSnapshot;

pub const ROLLOUT_TIMEOUT: Duration = Duration::from_secs(120);
/// A pod may take its whole grace period to go.
pub const DELETION_TIMEOUT: Duration = Duration::from_secs(120);
const EXTERNAL_CONSEQUENCE: &str = "This changes an external cluster.";

/// The call's own limit, else the file's, else the default.
pub fn time_limit(given: Option<Wait>, configured: Option<Timeout>, default: Duration) -> Duration {
    given.map(|wait| wait.0).or(configured.map(|timeout| timeout.0)).unwrap_or(default)
}
