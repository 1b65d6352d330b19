//! Limits on the memory that a project's files may take in one call, however many they are.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

/// What one call may hold at a time. Clones share it.
#[derive(Clone, Debug)]
pub struct Budget {
    pub files: Limit,
    pub objects: Limit,
    /// The part of the objects that YAML aliases repeat, which a tiny file can make huge.
    pub aliases: Limit,
}

impl Default for Budget {
    fn default() -> Self {
        let limit = |what, mebibytes| Limit { what, mebibytes, used: Arc::default() };
        Self {
            files: limit("the files of this call's deployers", 256),
            objects: limit("the objects of this call's deployers", 768),
            aliases: limit("the values that YAML aliases repeat in this call's files", 48),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Limit {
    what: &'static str,
    mebibytes: usize,
    used: Arc<AtomicUsize>,
}

#[derive(Debug, thiserror::Error)]
#[error("{what} take over {mebibytes} MiB of memory")]
pub struct OverBudget {
    what: &'static str,
    mebibytes: usize,
}

impl Limit {
    pub fn reserve(&self) -> Reservation {
        Reservation { limit: self.clone(), bytes: 0 }
    }
}

/// A part of a limit, which is given back when this is dropped.
#[derive(Debug)]
pub struct Reservation {
    limit: Limit,
    bytes: usize,
}

impl Reservation {
    pub fn grow(&mut self, bytes: usize) -> Result<(), OverBudget> {
        let Limit { what, mebibytes, ref used } = self.limit;
        self.bytes += bytes;
        used.fetch_add(bytes, Ordering::Relaxed);
        if self.is_over() { Err(OverBudget { what, mebibytes }) } else { Ok(()) }
    }

    fn is_over(&self) -> bool {
        self.limit.used.load(Ordering::Relaxed) > self.limit.mebibytes << 20
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.limit.used.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}
