//! Becoming root of a user namespace, which has no right on the machine that its user lacks.

use std::fs;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// Images expect ids up to that of `nobody`.
pub const IDS_NEEDED: u32 = 65535;

/// The ids of a namespace, in which this user is root.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum IdMap {
    /// Root keeps every id as it is.
    Root,
    /// For root: the ids from this one up, and after them root's own.
    Shifted(u32),
    /// The first and the number of the user's subordinate ids, and the programs that may map them.
    Subordinate { uids: (u32, u32), gids: (u32, u32), newuidmap: PathBuf, newgidmap: PathBuf },
}

/// This user's login name, or else their number.
pub fn user_name() -> String {
    let uid = rustix::process::geteuid().as_raw().to_string();
    let passwd = fs::read_to_string("/etc/passwd").unwrap_or_default();
    let entry = passwd.lines().find(|line| line.split(':').nth(2) == Some(&uid));
    // A user from a directory service is not in the file.
    let name = entry.and_then(|line| line.split(':').next()).map(str::to_owned);
    name.or_else(|| std::env::var("USER").ok()).unwrap_or(uid)
}

/// The lines of /etc/subuid or /etc/subgid: each owner, first id and count.
pub fn subordinate_ranges(file: &str) -> Vec<(String, u32, u32)> {
    let parse = |line: &str| {
        let mut fields = line.trim().split(':');
        Some((fields.next()?.to_owned(), fields.next()?.parse().ok()?, fields.next()?.parse().ok()?))
    };
    fs::read_to_string(file).unwrap_or_default().lines().filter_map(parse).collect()
}

/// This user's largest range in such a file, if it is large enough.
pub fn own_range(file: &str) -> Option<(u32, u32)> {
    let names = [user_name(), rustix::process::geteuid().as_raw().to_string()];
    let own = subordinate_ranges(file).into_iter().filter(|(owner, ..)| names.contains(owner));
    own.map(|(_, first, count)| (first, count))
        .max_by_key(|range| range.1)
        .filter(|range| range.1 >= IDS_NEEDED)
}

/// A `uid_map` or `gid_map` that keeps each of this process's ids.
#[cfg(target_os = "linux")]
pub fn same_ids(file: &str) -> std::io::Result<String> {
    // With every id mapped, runc would take this for the machine's own namespace.
    let ranges = fs::read_to_string(format!("/proc/self/{file}"))?.replace("4294967295", "4294967294");
    let ranges = ranges.lines().map(|line| Vec::from_iter(line.split_whitespace()));
    Ok(String::from_iter(ranges.map(|range| format!("{0} {0} {1}\n", range[0], range[2]))))
}

/// A map of all the ids from `first` up.
#[cfg(target_os = "linux")]
pub fn shifted_ids(first: u32) -> String {
    format!("0 {first} {}\n", u32::MAX - first)
}

#[cfg(target_os = "linux")]
impl IdMap {
    /// Makes this process, which must have only one thread, root of a new user namespace.
    pub fn enter(&self) -> anyhow::Result<()> {
        use std::io::Write;
        use std::process::{Command, Stdio};

        use anyhow::{Context, ensure};

        use super::namespaces::{self, Namespaces};

        const WRITE_MAPS: &str =
            r#"read -r p && printf %s "$1" >/proc/$p/uid_map && printf %s "$2" >/proc/$p/gid_map"#;
        // Only a process outside the namespace may map more than one id, so one is started first.
        let mut mapper = Command::new("/bin/sh");
        match self {
            Self::Root => mapper.args(["-c", WRITE_MAPS, "sh", &same_ids("uid_map")?, &same_ids("gid_map")?]),
            Self::Shifted(first) => {
                let map = format!("{}{first} 0 1\n", shifted_ids(*first));
                mapper.args(["-c", WRITE_MAPS, "sh", &map, &map])
            }
            Self::Subordinate { uids, gids, newuidmap, newgidmap } => {
                let (uid, gid) = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
                let ranges = |own, (first, count): &(u32, u32)| format!("0 {own} 1 1 {first} {count}");
                let script =
                    format!(r#"read -r p && "$1" $p {} && "$2" $p {}"#, ranges(uid, uids), ranges(gid, gids));
                mapper.args(["-c", &script, "sh"]).args([newuidmap, newgidmap])
            }
        };
        let mut mapper = mapper.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        namespaces::enter(Namespaces::User).context("cannot make a user namespace; see `xianyun doctor`")?;
        writeln!(mapper.stdin.take().context("no pipe")?, "{}", std::process::id())?;
        let output = mapper.wait_with_output()?;
        ensure!(
            output.status.success(),
            "cannot map the user namespace's ids: {}",
            String::from_utf8_lossy(&output.stderr).trim()
        );
        Ok(())
    }
}
