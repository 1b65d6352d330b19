//! What clusters take of this machine, and whether it has room for one more.

use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;

use anyhow::{Result, bail};
use indicatif::HumanBytes;

use super::driver::native::processes;
use super::handle::Cluster;
use crate::sys::memory;

/// What a cluster needs with no workload of its own.
const LEAST_MEMORY: u64 = 600 << 20;

impl Cluster {
    /// The private memory of its processes and pods. `None` unless it is a running `native` cluster on Linux.
    pub fn memory(&self) -> Option<u64> {
        processes::of(self.dir())?.private_memory()
    }

    /// The disk space of what this user can read in its folder.
    pub fn disk(&self) -> u64 {
        let entries = walkdir::WalkDir::new(self.dir()).into_iter().flatten();
        let mut linked = HashSet::new();
        let files = entries.filter_map(|entry| entry.path().symlink_metadata().ok());
        files.filter(|it| it.nlink() == 1 || linked.insert(it.ino())).map(|it| it.blocks() * 512).sum()
    }

    /// Refuses to start beside other clusters if memory is short. It will grow as large as the smallest
    /// cluster of the same project that runs now.
    pub fn ensure_room(&self) -> Result<()> {
        if !self.capabilities()?.runs_control_plane || self.processes_live()? {
            return Ok(());
        }
        let Some(available) = memory::available() else { return Ok(()) };
        // A cluster that a newer xianyun made is no reason to refuse this one.
        let others = Self::all().unwrap_or_default().into_iter();
        let mut running = Vec::from_iter(others.filter_map(|other| Some((other.memory()?, other))));
        let kin = running.iter().filter(|(_, other)| other.site.shared_root == self.site.shared_root);
        let needed = kin.map(|(memory, _)| *memory).min().unwrap_or(0).max(LEAST_MEMORY);
        if available >= needed || running.is_empty() {
            return Ok(());
        }
        running.sort_by_key(|(memory, _)| std::cmp::Reverse(*memory));
        let line = |(memory, other): &(u64, Self)| {
            format!("\n  {} ({}) in {}", other.name(), HumanBytes(*memory), other.folder().display())
        };
        bail!(
            "the cluster {} needs about {} of memory, and only {} is available. Stop one of these, with `xianyun down` \
             in its folder:{}",
            self.name(),
            HumanBytes(needed),
            HumanBytes(available),
            String::from_iter(running.iter().map(line))
        )
    }
}
