//! What provides a cluster.

mod ctr;
pub mod external;
pub mod interface;
mod kind;
pub mod native;

use xianyun_cli_def::config::Driver;

use self::interface::ClusterDriver;
use super::capabilities::Capabilities;
use super::machine::{docker, needs};
use crate::sys::spawn;

pub fn of(driver: Driver) -> &'static dyn ClusterDriver {
    match driver {
        Driver::Native => &native::Native,
        Driver::Kind => &kind::Kind,
        Driver::External => &external::External,
    }
}

impl Capabilities {
    /// For a cluster that need not exist, nor have a project yet.
    pub fn of(driver: Driver) -> Self {
        of(driver).capabilities()
    }
}

/// kind where Docker answers, unless kind is missing and a native node would run as things are.
pub async fn suitable_driver() -> Driver {
    let prefers_kind = spawn::find("kind").is_ok() || needs::find().is_err();
    if prefers_kind && docker::docker_answers().await.is_ok() { Driver::Kind } else { Driver::Native }
}
