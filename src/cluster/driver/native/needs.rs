//! What a node needs from this machine.

use std::ffi::OsString;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::sys::paths;

const CNI_FOLDERS: [&str; 3] = ["/opt/cni/bin", "/usr/lib/cni", "/usr/libexec/cni"];
const CNI_PLUGINS: [&str; 4] = ["bridge", "host-local", "loopback", "portmap"];

/// The machine's own programs that a node runs.
#[derive(Debug, Serialize, Deserialize)]
pub struct NodeTools {
    pub containerd: PathBuf,
    pub ctr: PathBuf,
    pub ip: PathBuf,
    pub busybox: PathBuf,
    pub cni: PathBuf,
    /// How containerd stacks an image's layers.
    pub snapshotter: String,
}

/// Something that is missing, and what mends it.
pub struct Requirement {
    pub what: String,
    pub fix: String,
}

/// `PATH`, and the system's folders, which a desktop client's `PATH` often lacks.
pub fn search_path() -> OsString {
    let given = std::env::var_os("PATH").unwrap_or_default();
    let system = ["/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"];
    let folders = std::env::split_paths(&given).filter(|folder| folder.is_absolute());
    std::env::join_paths(folders.chain(system.map(PathBuf::from))).unwrap_or(given.clone())
}

pub fn find() -> Result<NodeTools, Vec<Requirement>> {
    if let Some(what) = missing_privilege() {
        let fix = "where Docker runs, set `cluster: {driver: kind}` in xianyun.yaml".to_owned();
        return Err(vec![Requirement { what: what.to_owned(), fix }]);
    }
    let path = search_path();
    let on_path = |name| which::which_in(name, Some(&path), "/").ok();
    let mut missing = Vec::new();
    let mut need = |found: Option<PathBuf>, what: &str, package: &str| {
        found.unwrap_or_else(|| {
            missing.push(Requirement { what: what.to_owned(), fix: format!("apt-get install {package}") });
            PathBuf::new()
        })
    };
    let cni = CNI_FOLDERS
        .map(PathBuf::from)
        .into_iter()
        .find(|folder| CNI_PLUGINS.iter().all(|plugin| folder.join(plugin).is_file()));
    let tools = NodeTools {
        containerd: need(on_path("containerd"), "containerd", "containerd"),
        ctr: need(on_path("ctr"), "ctr", "containerd"),
        ip: need(on_path("ip"), "ip", "iproute2"),
        busybox: need(
            on_path("busybox").filter(|path| is_static(path)),
            "a static busybox",
            "busybox-static",
        ),
        cni: need(cni, "the CNI plugins", "containernetworking-plugins"),
        snapshotter: snapshotter().to_owned(),
    };
    need(on_path("runc"), "runc", "runc");
    need(on_path("iptables"), "iptables", "iptables");
    if missing.is_empty() { Ok(tools) } else { Err(missing) }
}

/// An overlay cannot be stacked on another, as it would be inside most containers.
fn snapshotter() -> &'static str {
    const OVERLAY_MAGIC: i128 = 0x794c_7630;
    let home = paths::home().unwrap_or_default();
    match home.ancestors().find_map(|folder| rustix::fs::statfs(folder).ok()) {
        Some(system) if i128::from(system.f_type) == OVERLAY_MAGIC => "native",
        _ => "overlayfs",
    }
}

#[cfg(not(target_os = "linux"))]
fn missing_privilege() -> Option<&'static str> {
    Some("Linux")
}

#[cfg(target_os = "linux")]
fn missing_privilege() -> Option<&'static str> {
    use rustix::thread::{CapabilitySet, capabilities};
    let needed = CapabilitySet::SYS_ADMIN | CapabilitySet::NET_ADMIN;
    if !rustix::process::geteuid().is_root() {
        Some("root")
    } else if !capabilities(None).is_ok_and(|sets| sets.effective.contains(needed)) {
        Some("the capabilities SYS_ADMIN and NET_ADMIN")
    } else if !super::node::cgroups::are_usable() {
        Some("cpu, memory and pids cgroups that it may subdivide")
    } else {
        None
    }
}

/// Whether a 64-bit ELF program names no loader, and so runs in an otherwise empty image.
fn is_static(program: &Path) -> bool {
    const PT_INTERP: u32 = 3;
    fn read<const N: usize>(file: &File, offset: u64) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        file.read_exact_at(&mut bytes, offset).ok().map(|()| bytes)
    }
    let check = || {
        let file = File::open(program).ok()?;
        let table = u64::from_ne_bytes(read(&file, 32)?);
        let entry_size = u64::from(u16::from_ne_bytes(read(&file, 54)?));
        let entries = u64::from(u16::from_ne_bytes(read(&file, 56)?));
        let kind = |index| read(&file, table.checked_add(index * entry_size)?).map(u32::from_ne_bytes);
        Some(&read(&file, 0)? == b"\x7fELF\x02" && (0..entries).all(|index| kind(index) != Some(PT_INTERP)))
    };
    check().unwrap_or(false)
}
