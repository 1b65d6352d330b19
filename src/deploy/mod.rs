//! From a deployer's files to objects in the cluster.
//!
//! The files are copied and rendered into objects (`source`), searched for what needs a person's
//! yes (`risks`), stamped (`stamps`), noted in the `ledger`, and applied. `changes` takes the same
//! steps with a dry run.

pub mod apply;
pub mod changes;
pub mod hooks;
pub mod ledger;
pub mod plan;
pub mod removal;
pub mod risks;
pub mod source;
pub mod stamps;
mod target;

use std::time::Duration;

use xianyun_cli_def::config::Timeout;
use xianyun_cli_def::workloads::Wait;

pub use self::target::Target;

pub const ROLLOUT_TIMEOUT: Duration = Duration::from_secs(120);
const EXTERNAL_CONSEQUENCE: &str = "This changes an external cluster.";

/// The call's own limit, else the file's, else the default.
pub fn time_limit(given: Option<Wait>, configured: Option<Timeout>, default: Duration) -> Duration {
    given.map(|wait| wait.0).or(configured.map(|timeout| timeout.0)).unwrap_or(default)
}
