//! What this machine gives to nodes and builds, and what it lacks for them.

pub mod base_image;
pub mod cgroup_source;
#[cfg(target_os = "linux")]
pub mod cgroups;
pub mod docker;
pub mod findings;
pub mod layer_store;
#[cfg(target_os = "linux")]
pub mod layer_unpacker;
pub mod needs;
pub mod node_files;
#[cfg(target_os = "linux")]
pub mod node_owners;
pub mod packages;
pub mod subordinate_files;
