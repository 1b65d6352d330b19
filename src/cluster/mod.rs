//! A project's cluster, whichever driver provides it. No code outside this folder knows the drivers.

mod capabilities;
mod checkpoints;
mod consent;
mod driver;
mod handle;
pub mod host_paths;
pub mod kubeconfig;
mod layers;
mod lifecycle;
pub mod machine;
pub mod network;
mod node;
mod operation;
pub mod ports;
mod published;
mod record;
#[cfg(target_os = "linux")]
mod resolver;
mod secondary;
mod site;
mod trust;
#[cfg(target_os = "linux")]
pub mod uplink;
mod usage;
pub mod watcher;

pub use self::capabilities::{BuildsWith, Capabilities};
pub use self::checkpoints::worker as checkpoint_worker;
pub use self::driver::native::{mirror_process, supervisor};
pub use self::driver::suitable_driver;
pub use self::handle::Cluster;
pub use self::layers::Stack;
pub use self::operation::Operation;
