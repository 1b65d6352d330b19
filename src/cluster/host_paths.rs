//! The paths of this machine that a person has let a native node see, and who holds each approval.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::sys::files;

/// Where the node sees what it has of its cluster's folder.
pub const NODE_STATE: &str = "/xianyun";

/// What the node has of the machine, read-only: programs, and the data that they need.
pub const SYSTEM: [&str; 28] = [
    "/bin",
    "/etc/alternatives",
    "/etc/ca-certificates",
    "/etc/ld.so.cache",
    "/etc/localtime",
    "/etc/os-release",
    "/etc/pki/ca-trust",
    "/etc/pki/tls/certs",
    "/etc/protocols",
    "/etc/services",
    "/etc/ssl/certs",
    "/gnu/store",
    "/lib",
    "/lib64",
    "/nix/store",
    "/sbin",
    "/usr/bin",
    "/usr/lib",
    "/usr/lib64",
    "/usr/libexec",
    "/usr/local/bin",
    "/usr/local/lib",
    "/usr/local/lib64",
    "/usr/local/libexec",
    "/usr/local/sbin",
    "/usr/sbin",
    "/usr/share/ca-certificates",
    "/usr/share/zoneinfo",
];

/// What it has in place of the machine's.
const OWN: [&str; 9] =
    [NODE_STATE, "/dev/pts", "/dev/shm", "/proc", "/run", "/sys", "/var/lib", "/var/log", "/var/run"];

const UNKNOWN: &str = "host-paths.unknown";

/// Whether a volume at this path means the node's own files, so that nothing is mounted there.
pub fn is_nodes_own(path: &Path) -> bool {
    SYSTEM.iter().chain(&OWN).any(|own| path.starts_with(own) || Path::new(own).starts_with(path))
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HostPath {
    /// Where its links led when it was approved. A link that comes later is not followed.
    pub real: PathBuf,
    pub if_missing: IfMissing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum IfMissing {
    Wait,
    MakeFolder,
    MakeFile,
}

/// By the name that pods use.
pub type HostPaths = BTreeMap<PathBuf, HostPath>;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Approvals {
    /// A release whose node saw every path made the cluster, and what its pods use is yet to be noted.
    /// That is a file of its own, so that no checkpoint brings it back.
    #[serde(skip)]
    pub are_unknown: bool,
    /// By the name of a deployer's or check's entry in the ledger.
    pub holders: BTreeMap<String, HostPaths>,
}

impl Approvals {
    fn path(dir: &Path) -> PathBuf {
        dir.join("host-paths.json")
    }

    /// A damaged record approves nothing, so the next deploy asks again.
    pub fn load(dir: &Path) -> Result<Self> {
        let stored = files::load_unless_damaged(&Self::path(dir))?.unwrap_or_default();
        Ok(Self { are_unknown: dir.join(UNKNOWN).exists(), ..stored })
    }

    pub fn store(&self, dir: &Path) -> Result<()> {
        files::store(&Self::path(dir), self)?;
        let mark = dir.join(UNKNOWN);
        if self.are_unknown { files::write_private(&mark, "") } else { files::remove(&mark) }
    }

    /// What the node may see of the machine, under whichever names.
    pub fn real_paths(self) -> BTreeSet<PathBuf> {
        self.holders.into_values().flatten().map(|(_, path)| path.real).collect()
    }

    /// What is to be mounted. A path below another comes with that one.
    pub fn outermost(self) -> HostPaths {
        let mut mounts = HostPaths::new();
        for (name, path) in HostPaths::from_iter(self.holders.into_values().flatten()) {
            if !is_nodes_own(&name) && !name.ancestors().any(|above| mounts.contains_key(above)) {
                mounts.insert(name, path);
            }
        }
        mounts
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_is_mounted_over_the_nodes_own_files_or_inside_another_host_path() {
        let names =
            ["/", "/var", "/var/lib/x", "/usr/lib/modules", "/srv/a", "/srv/a/b", "/srv/ab", "/dev/fuse"];
        let approved =
            |name: &str| (name.into(), HostPath { real: name.into(), if_missing: IfMissing::Wait });
        let holders = names.map(|name| (name.to_owned(), HostPaths::from([approved(name)]))).into();
        let mounts = Approvals { are_unknown: false, holders }.outermost();
        assert_eq!(Vec::from_iter(mounts.into_keys()), ["/dev/fuse", "/srv/a", "/srv/ab"].map(PathBuf::from));
    }
}
