//! Ending a cluster's processes when the files that would lead to them are damaged or gone.

use std::fs;
use std::path::Path;

use rustix::process::{Pid, Signal, kill_process};

use crate::sys::paths;

/// Kills each process whose standard input is the lock at this path, and gives whether there was
/// one. Only a cluster's own processes have its lock there.
pub fn kill_holders(lock: &Path) -> bool {
    let lock = paths::real(lock);
    let mut deleted = lock.clone().into_os_string();
    deleted.push(" (deleted)");
    let mut has_found = false;
    for process in fs::read_dir("/proc").into_iter().flatten().flatten() {
        let pid = process.file_name().to_str().and_then(|name| Pid::from_raw(name.parse().ok()?));
        if let Some(pid) = pid
            && fs::read_link(process.path().join("fd/0")).is_ok_and(|input| input == lock || input == deleted)
        {
            has_found |= kill_process(pid, Signal::KILL).is_ok();
        }
    }
    has_found
}
