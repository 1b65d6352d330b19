//! The store of checkpoints: copies of a folder at one instant, which share what they have in common.
//!
//! A checkpoint is a small record that leads to a tree of files, whose contents are blocks in packs.
//! A save writes one pack and then the record, and nothing changes a block that a record leads to.
//! So whatever cuts a change off leaves only whole checkpoints. This layer knows files, and no cluster.

mod images;
mod layout;
mod packs;
mod restore;
mod save;
mod scan;
mod store;
#[cfg(all(test, target_os = "linux"))]
mod tests;
mod thinning;
mod tree;

pub use self::images::ImageSource;
pub use self::layout::{Layout, Role};
pub use self::restore::{Restore, is_unfinished};
pub use self::save::{Request, Source, Writers};
pub use self::store::{LogPosition, Record, Store, check_name};
pub use self::tree::Image;

/// Comes before each change on disk. Tests die or run out of room here.
#[cfg(not(all(test, target_os = "linux")))]
fn fault_point() -> std::io::Result<()> {
    Ok(())
}

#[cfg(all(test, target_os = "linux"))]
use self::tests::faults::fault_point;
