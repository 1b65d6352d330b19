//! How much memory is left.

use std::fs;
use std::path::Path;

/// What the machine has left, or less where a cgroup limits this process, as in a container.
pub fn available() -> Option<u64> {
    let machine = number(&fs::read_to_string("/proc/meminfo").ok()?, "MemAvailable:")? << 10;
    let cgroups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let own = cgroups.lines().find_map(|line| line.strip_prefix("0::/")).unwrap_or_default();
    let left = Path::new(own).ancestors().filter_map(|cgroup| {
        let read = |file| fs::read_to_string(Path::new("/sys/fs/cgroup").join(cgroup).join(file)).ok();
        // The page cache counts as used there, but gives way.
        Some(number(&read("memory.max")?, "")?.saturating_sub(number(&read("memory.stat")?, "anon ")?))
    });
    left.chain([machine]).min()
}

/// The number that follows this beginning of a line, as in the files of `/proc`.
pub fn number(text: &str, start: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(start))?.split_whitespace().next()?.parse().ok()
}
