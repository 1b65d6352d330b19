//! A tree of processes, as `/proc` shows it.

use std::collections::{HashMap, HashSet};
use std::fs;

use super::memory::number;

/// The processes below one, as far as they have been looked up.
pub struct Descendants {
    ancestor: i32,
    parents: HashMap<i32, i32>,
}

impl Descendants {
    pub fn of(ancestor: i32) -> Self {
        Self { ancestor, parents: HashMap::new() }
    }

    /// Reads only the processes that are new since the last call.
    pub(super) fn now(&mut self) -> Vec<i32> {
        let known = std::mem::take(&mut self.parents);
        let parent = |pid: i32| known.get(&pid).copied().or_else(|| status(pid)?.1.parse().ok());
        self.parents = numbers_in("/proc").filter_map(|pid| Some((pid, parent(pid)?))).collect();
        let is_below = |pid: &i32| {
            let line = std::iter::successors(Some(pid), |pid| self.parents.get(pid).or(known.get(pid)));
            line.skip(1).take(self.parents.len()).any(|&pid| pid == self.ancestor)
        };
        self.parents.keys().copied().filter(is_below).collect()
    }

    /// The inodes of the files that they can write through memory.
    pub fn mapped_inodes(&mut self) -> HashSet<u64> {
        let mut inodes = HashSet::new();
        for maps in self.now().into_iter().filter_map(|pid| fs::read(format!("/proc/{pid}/maps")).ok()) {
            for line in String::from_utf8_lossy(&maps).lines() {
                let mut fields = line.split(' ').skip(1);
                if matches!(fields.next().map(str::as_bytes), Some([_, b'w', _, b's'])) {
                    inodes.extend(fields.nth(2).and_then(|inode| inode.parse::<u64>().ok()));
                }
            }
        }
        inodes
    }

    /// Their private memory in bytes, with the ancestor's. `None` if that is not to be seen.
    pub fn private_memory(&mut self) -> Option<u64> {
        let of = |pid: i32| number(&fs::read_to_string(format!("/proc/{pid}/status")).ok()?, "RssAnon:");
        Some((of(self.ancestor)? + self.now().into_iter().filter_map(of).sum::<u64>()) << 10)
    }
}

pub(super) fn numbers_in(folder: &str) -> impl Iterator<Item = i32> + use<> {
    fs::read_dir(folder)
        .into_iter()
        .flatten()
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
}

/// A thread's state, and its parent's id.
pub(super) fn status(thread: i32) -> Option<(String, String)> {
    let stat = fs::read(format!("/proc/{thread}/stat")).ok()?;
    // They follow its name, which may hold anything.
    let mut fields = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?.split_whitespace();
    Some((fields.next()?.to_owned(), fields.next()?.to_owned()))
}
