//! Container images, from where they are made or kept to the cluster's node.
//!
//! Pulled images go from a `registry` to the `store` that all projects share, and the node reads
//! that through the `mirror`. Built images and the project's archives are loaded on the node. The large
//! layers of pulled and built images are unpacked once, for all nodes to `share`.

pub mod archive;
pub mod build;
pub mod load;
pub mod mirror;
mod oci;
pub mod pull;
pub mod reference;
mod registry;
#[cfg(test)]
mod scripted;
pub mod share;
mod source;
mod store;
