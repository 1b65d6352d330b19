//! What a node and a build need from this machine.

use std::ffi::OsString;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::bail;
use serde::{Deserialize, Serialize};
use xianyun_cli_def::config::Pods;

use super::cgroup_source::Cgroups;
use super::packages::{self, Package};
use crate::programs::Version;
use crate::sys::paths;
use crate::sys::user_namespace::{self, IDS_NEEDED, IdMap};

const CNI_FOLDERS: [&str; 3] = ["/opt/cni/bin", "/usr/lib/cni", "/usr/libexec/cni"];
pub const CNI_PLUGINS: [&str; 4] = ["host-local", "loopback", "portmap", "ptp"];
const USE_KIND: &str = "where Docker runs, set `cluster: {driver: kind}` in xianyun.yaml";

/// The machine's own programs that a node runs, and how it runs them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NodeTools {
    pub containerd: PathBuf,
    pub ctr: PathBuf,
    pub ip: PathBuf,
    pub busybox: PathBuf,
    /// Empty while the pinned plugins are yet to be fetched, for a machine that has none.
    pub cni: PathBuf,
    /// How containerd stacks an image's layers.
    pub snapshotter: String,
    /// The major version of containerd. It is 0 until `up` has asked.
    pub containerd_major: u32,
    /// For an ordinary user, the user namespace that the supervisor runs in.
    pub ids: Option<IdMap>,
    pub cgroups: Cgroups,
}

/// The machine's own programs that a build runs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BuildTools {
    pub runc: PathBuf,
    pub ip: PathBuf,
    pub ids: IdMap,
}

/// Something that is missing, and what fixes it.
pub struct Requirement {
    pub what: String,
    pub fix: String,
    /// Whether the fix is a shell command, and not advice.
    pub is_command: bool,
    /// What the fix installs, if it does nothing else.
    pub packages: Vec<Package>,
}

impl Requirement {
    fn new(what: impl Into<String>, command: impl Into<String>) -> Self {
        Self { is_command: true, ..Self::advice(what, command) }
    }

    fn advice(what: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { what: what.into(), fix: fix.into(), is_command: false, packages: Vec::new() }
    }

    pub fn install(what: impl Into<String>, packages: Vec<Package>) -> Self {
        let command = packages::install_command(&packages);
        Self { packages, ..Self::new(what, command) }
    }
}

/// One shell command for all of these that a command can fix.
pub fn one_command(missing: &[Requirement]) -> Option<String> {
    let packages = Vec::from_iter(missing.iter().flat_map(|each| each.packages.iter().copied()));
    let mut steps = Vec::from_iter((!packages.is_empty()).then(|| packages::install_command(&packages)));
    for each in missing.iter().filter(|each| each.is_command && each.packages.is_empty()) {
        if !steps.contains(&each.fix) {
            steps.push(each.fix.clone());
        }
    }
    (!steps.is_empty()).then(|| steps.join(" && "))
}

/// What is missing and its fix, as the end of a sentence.
pub fn explain(missing: &[Requirement]) -> String {
    let what = Vec::from_iter(missing.iter().map(|each| each.what.as_str())).join(", ");
    let fixes = Vec::from_iter(missing.iter().map(|each| each.fix.as_str())).join(" && ");
    format!("{what} (fix: {fixes}); see `xianyun doctor`")
}

/// `PATH`, and the system's folders, which a desktop client's `PATH` often lacks.
pub fn search_path() -> OsString {
    let given = std::env::var_os("PATH").unwrap_or_default();
    let system = ["/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"];
    let folders = std::env::split_paths(&given).filter(|folder| folder.is_absolute());
    std::env::join_paths(folders.chain(system.map(PathBuf::from))).unwrap_or(given.clone())
}

pub fn on_path(program: &str) -> Option<PathBuf> {
    which::which_in(program, Some(search_path()), "/").ok()
}

/// Gathers all that is missing, so that one command can fix it.
#[derive(Default)]
struct Survey {
    packages: Vec<(&'static str, Package)>,
    obstacles: Vec<Requirement>,
}

impl Survey {
    fn found(&mut self, found: Option<PathBuf>, what: &'static str, package: Package) -> PathBuf {
        self.packages.extend(found.is_none().then_some((what, package)));
        found.unwrap_or_default()
    }

    fn program(&mut self, name: &'static str, package: Package) -> PathBuf {
        self.found(on_path(name), name, package)
    }

    fn ids(&mut self) -> IdMap {
        if rustix::process::geteuid().is_root() {
            return IdMap::Root;
        }
        self.obstacles.extend(user_namespace_obstacle());
        let mut range = |file: &str, flag: &str| {
            user_namespace::own_range(file).unwrap_or_else(|| {
                let ends = user_namespace::subordinate_ranges(file)
                    .into_iter()
                    .map(|(_, first, count)| first.saturating_add(count));
                let first = ends.max().unwrap_or(0).max(100_000);
                let (last, user) = (first.saturating_add(IDS_NEEDED), user_namespace::user_name());
                let fix = format!("sudo usermod {flag} {first}-{last} {user}");
                self.obstacles.push(Requirement::new(format!("subordinate ids in {file}"), fix));
                (0, 0)
            })
        };
        let (uids, gids) = (range("/etc/subuid", "--add-subuids"), range("/etc/subgid", "--add-subgids"));
        let newuidmap = self.program("newuidmap", packages::UIDMAP);
        IdMap::Subordinate { uids, gids, newuidmap, newgidmap: self.program("newgidmap", packages::UIDMAP) }
    }

    fn finish<T>(mut self, found: T) -> Result<T, Vec<Requirement>> {
        if !self.packages.is_empty() {
            let (names, packages): (Vec<_>, Vec<_>) = self.packages.into_iter().unzip();
            self.obstacles.insert(0, Requirement::install(names.join(", "), packages));
        }
        if self.obstacles.is_empty() { Ok(found) } else { Err(self.obstacles) }
    }
}

pub fn find() -> Result<NodeTools, Vec<Requirement>> {
    if let Some(what) = missing_privilege() {
        return Err(vec![Requirement::advice(what, USE_KIND)]);
    }
    let mut survey = Survey::default();
    let mut cni = CNI_FOLDERS.into_iter().map(PathBuf::from);
    let cni = cni.find(|folder| CNI_PLUGINS.iter().all(|plugin| folder.join(plugin).is_file()));
    let ids = Some(survey.ids()).filter(|ids| *ids != IdMap::Root);
    if ids.is_none() {
        survey.obstacles.extend(forbidden_by("user.max_user_namespaces", "15000"));
    }
    let tools = NodeTools {
        containerd: survey.program("containerd", packages::CONTAINERD),
        ctr: survey.program("ctr", packages::CONTAINERD),
        ip: survey.program("ip", packages::IPROUTE),
        busybox: survey.found(static_busybox(), "a static busybox", packages::BUSYBOX),
        cni: match crate::programs::can_fetch() {
            true => cni.unwrap_or_default(),
            false => survey.found(cni, "the CNI plugins", packages::CNI),
        },
        snapshotter: snapshotter().to_owned(),
        containerd_major: 0,
        cgroups: match (&ids, delegation()) {
            (None, _) => Cgroups::Own,
            (Some(_), Ok(())) => Cgroups::Delegated,
            (Some(_), Err(_)) => Cgroups::None,
        },
        ids,
    };
    survey.program("runc", packages::RUNC);
    survey.program("iptables", packages::IPTABLES);
    survey.finish(tools)
}

/// Why a new node could not be started.
pub fn why_no_pods(wanted: Pods) -> Option<String> {
    match wanted {
        Pods::Never => Some("xianyun.yaml says `pods: never`".to_owned()),
        Pods::Auto | Pods::Required => {
            find().err().map(|missing| format!("a node needs {}", explain(&missing)))
        }
    }
}

pub fn find_for_builds() -> Result<BuildTools, Vec<Requirement>> {
    if !cfg!(target_os = "linux") {
        return Err(vec![Requirement::advice("Linux", USE_KIND)]);
    }
    let mut survey = Survey::default();
    let (runc, ip) = (survey.program("runc", packages::RUNC), survey.program("ip", packages::IPROUTE));
    let tools = BuildTools { runc, ip, ids: survey.ids() };
    survey.finish(tools)
}

/// Refuses a containerd or a runc that the kubelet cannot work with, and gives containerd's version.
pub async fn check_versions(tools: &NodeTools) -> anyhow::Result<Version> {
    let runc = on_path("runc").unwrap_or_default();
    let (containerd, _) = tokio::try_join!(
        Version::at_least(&tools.containerd, Version(1, 6)),
        Version::at_least(&runc, Version(1, 1))
    )?;
    Ok(containerd)
}

pub fn static_busybox() -> Option<PathBuf> {
    on_path("busybox").filter(|path| is_static(path))
}

/// What a route out lacks.
pub fn tun_obstacle() -> Option<Requirement> {
    let access = rustix::fs::Access::READ_OK | rustix::fs::Access::WRITE_OK;
    let fix = format!("{}sh -c 'modprobe tun; chmod 666 /dev/net/tun'", packages::sudo());
    rustix::fs::access("/dev/net/tun", access).err().map(|_| Requirement::new("access to /dev/net/tun", fix))
}

pub fn ensure_tun(has_network: bool) -> anyhow::Result<()> {
    match tun_obstacle().filter(|_| has_network) {
        Some(obstacle) => bail!("`network: true` needs {}", explain(&[obstacle])),
        None => Ok(()),
    }
}

fn setting(path: &str) -> String {
    fs::read_to_string(path).unwrap_or_default().trim().to_owned()
}

fn forbidden_by(name: &str, value: &str) -> Option<Requirement> {
    let fix =
        format!("echo {name}={value} | sudo tee /etc/sysctl.d/90-{name}.conf && sudo sysctl {name}={value}");
    let is_off = setting(&format!("/proc/sys/{}", name.replace('.', "/"))) == "0";
    is_off.then(|| Requirement::new(format!("user namespaces, which {name} forbids"), fix))
}

fn user_namespace_obstacle() -> Option<Requirement> {
    let forbidden = forbidden_by("user.max_user_namespaces", "15000");
    if let Some(obstacle) = forbidden.or_else(|| forbidden_by("kernel.unprivileged_userns_clone", "1")) {
        return Some(obstacle);
    }
    // Ubuntu lets a program make one only if its AppArmor profile says so.
    if setting("/proc/sys/kernel/apparmor_restrict_unprivileged_userns") != "1"
        || setting("/proc/self/attr/current").contains('(')
    {
        return None;
    }
    let executable = std::env::current_exe().ok()?;
    let profile = format!(
        r#"abi <abi/4.0>, profile xianyun "{}/xianyun{{,-mcp}}" flags=(unconfined) {{ userns, }}"#,
        executable.parent()?.display()
    );
    let file = "/etc/apparmor.d/xianyun";
    let fix = format!(
        "echo {} | sudo tee {file} && sudo apparmor_parser -r {file}",
        shlex::try_quote(&profile).ok()?
    );
    Some(Requirement::new("user namespaces, which AppArmor restricts", fix))
}

/// Whether systemd would hand this ordinary user the cgroups that enforce limits.
pub fn delegation() -> Result<(), Requirement> {
    if !Path::new("/sys/fs/cgroup/cgroup.controllers").exists() {
        return Err(Requirement::advice("cgroup v2", "boot with systemd.unified_cgroup_hierarchy=1"));
    }
    let uid = rustix::process::geteuid().as_raw();
    if on_path("systemd-run").is_none() || !Path::new("/run/systemd/system").exists() {
        return Err(Requirement::advice("systemd", USE_KIND));
    }
    if !runtime_dir().join("systemd/private").exists() {
        let fix = format!("sudo loginctl enable-linger {}", user_namespace::user_name());
        return Err(Requirement::new("a systemd user session", fix));
    }
    // systemd-run asks for a scope over this bus.
    if !runtime_dir().join("bus").exists() {
        let install = packages::install_command(&[packages::USER_BUS]);
        let start = "systemctl --user daemon-reload && systemctl --user start dbus.socket";
        return Err(Requirement::new("the user's D-Bus", format!("{install} && {start}")));
    }
    let given =
        setting(&format!("/sys/fs/cgroup/user.slice/user-{uid}.slice/user@{uid}.service/cgroup.controllers"));
    if ["cpu", "memory", "pids"].iter().all(|needed| given.split(' ').any(|name| name == *needed)) {
        return Ok(());
    }
    let folder = "/etc/systemd/system/user@.service.d";
    let fix = format!(
        r"sudo mkdir -p {folder} && printf '[Service]\nDelegate=cpu memory pids\n' | sudo tee {folder}/delegate.conf && sudo systemctl daemon-reload"
    );
    Err(Requirement::new("delegation of the cpu, memory and pids cgroups", fix))
}

/// Where systemd keeps this user's sockets. An MCP client rarely passes XDG_RUNTIME_DIR on.
pub fn runtime_dir() -> PathBuf {
    format!("/run/user/{}", rustix::process::geteuid().as_raw()).into()
}

/// An overlay cannot be stacked on another, as it would be inside most containers.
pub fn snapshotter() -> &'static str {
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

/// Root's supervisor enters no user namespace, so it needs the capabilities itself.
#[cfg(target_os = "linux")]
fn missing_privilege() -> Option<&'static str> {
    use rustix::thread::{CapabilitySet, capabilities};
    let needed = CapabilitySet::SYS_ADMIN | CapabilitySet::NET_ADMIN;
    let release = rustix::system::uname().release().to_string_lossy().into_owned();
    let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map(|it| it.parse().unwrap_or(0_u32));
    // For `mount_setattr`.
    if (numbers.next(), numbers.next()) < (Some(5), Some(12)) {
        Some("Linux 5.12 or later")
    } else if !rustix::process::geteuid().is_root() {
        None
    } else if !capabilities(None).is_ok_and(|sets| sets.effective.contains(needed)) {
        Some("the capabilities SYS_ADMIN and NET_ADMIN")
    } else if !super::cgroups::are_usable() {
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
