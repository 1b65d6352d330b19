//! Container images, from where they are made or kept to the cluster's node.

pub mod archive;
pub mod load;
