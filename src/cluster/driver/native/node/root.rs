//! The node's root folder, which holds what the node needs and nothing else.
//!
//! The supervisor builds it in a mount namespace of its own. The node gets it from there, and its later
//! changes too, in a user namespace with fewer rights. So the kernel locks each mount: the node cannot
//! make one writable, or uncover what it hides.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::mount::{MountPropagationFlags, UnmountFlags, mount_change, unmount};

use crate::cluster::driver::native::addresses::{NODE_IP, NODE_NAME};
use crate::cluster::driver::native::launch::{LaunchConfig, RunFile};
use crate::cluster::host_paths::{NODE_STATE, SYSTEM};
use crate::cluster::machine::cgroup_source::Cgroups;
use crate::cluster::machine::cgroups;
use crate::cluster::machine::needs::{self, CNI_PLUGINS};
use crate::sys::files;
use crate::sys::mounts::Tree;
use crate::sys::namespaces::mount_new;

/// In the stage: the root as the node gets it.
pub const ROOT: &str = "root";
/// In the stage: the machine's cgroups, read-only, for a node that has none of its own.
pub const MACHINE_CGROUPS: &str = "cgroups";
/// In the stage: the files of [`ROOT`] without its mounts, and writable.
const FILES: &str = "files";
/// In the node: every program that xianyun has chosen.
pub const PROGRAMS: &str = "/xianyun/bin";

const DEVICES: [&str; 6] = ["full", "null", "random", "tty", "urandom", "zero"];
/// What the components look for on `PATH`.
const HELPERS: [&str; 11] = [
    "containerd-shim-runc-v2",
    "ip6tables",
    "ip6tables-restore",
    "ip6tables-save",
    "iptables",
    "iptables-restore",
    "iptables-save",
    "mount",
    "runc",
    "umount",
    "unpigz",
];

/// The folder in which the supervisor mounts all this.
pub fn stage(dir: &Path) -> PathBuf {
    RunFile::folder(dir).join("stage")
}

pub struct Root {
    stage: PathBuf,
}

impl Root {
    /// `owner` is this process's id for the node's root.
    pub fn build(dir: &Path, config: &LaunchConfig, owner: u32) -> Result<Self> {
        let root = Self { stage: stage(dir) };
        fs::create_dir(&root.stage)?;
        mount_new("tmpfs", &root.stage, "mode=755")?;
        for folder in [ROOT, FILES, MACHINE_CGROUPS] {
            fs::create_dir(root.stage.join(folder))?;
        }
        Tree::copy(&root.stage.join(FILES))?.read_only()?.attach(&root.stage.join(ROOT))?;
        mount_change(root.stage.join(ROOT), MountPropagationFlags::SHARED)?;
        if config.node.as_ref().is_some_and(|tools| tools.cgroups == Cgroups::None) {
            Tree::copy(cgroups::ROOT.as_ref())?.read_only()?.attach(&root.stage.join(MACHINE_CGROUPS))?;
        }
        root.add_system()?;
        root.add_state(dir, owner)?;
        root.add_programs(config)?;
        root.follow(config)?;
        Ok(root)
    }

    fn add_system(&self) -> Result<()> {
        for folder in ["/dev/pts", "/dev/shm", "/proc", "/run", "/sys", "/tmp", "/var", PROGRAMS] {
            fs::create_dir_all(self.file(folder))?;
        }
        let devices = DEVICES.map(|name| Path::new("/dev").join(name));
        for path in SYSTEM.map(PathBuf::from).iter().chain(&devices).filter(|path| path.exists()) {
            self.mount(Tree::copy(path)?.read_only()?, path, path.is_dir())?;
        }
        // The kubelet does not start on btrfs unless it sees the disk.
        let mounts = fs::read_to_string("/proc/self/mountinfo")?;
        let disks = mounts.lines().filter_map(|line| line.split_once(" - btrfs ")?.1.split(' ').next());
        for disk in disks.map(Path::new).filter(|disk| disk.starts_with("/dev") && disk.exists()) {
            if !self.file(disk).exists() {
                self.mount(Tree::copy(disk)?.read_only()?.without_devices()?, disk, false)?;
            }
        }
        for (link, target) in [("/dev/fd", "/proc/self/fd"), ("/dev/ptmx", "pts/ptmx"), ("/var/run", "/run")]
        {
            symlink(target, self.file(link))?;
        }
        for (name, content) in [
            ("group", "root:x:0:\n".to_owned()),
            ("hosts", format!("127.0.0.1 localhost\n::1 localhost\n{NODE_IP} {NODE_NAME}\n")),
            (
                "machine-id",
                format!("{}\n", &files::digest([self.stage.as_os_str().as_encoded_bytes()])[..32]),
            ),
            ("passwd", "root:x:0:0::/:/bin/sh\n".to_owned()),
            ("resolv.conf", format!("nameserver {NODE_IP}\n")),
        ] {
            files::write_below(&self.file("/etc"), name, content)?;
        }
        Ok(())
    }

    /// The folders that the node writes in, and copies of what it must only read.
    fn add_state(&self, dir: &Path, owner: u32) -> Result<()> {
        let state = Path::new(NODE_STATE);
        for (folder, name) in [
            (dir.join("etcd"), state.join("etcd")),
            (dir.join("log"), state.join("log")),
            (RunFile::node_folder(dir), RunFile::folder(state)),
            (dir.join("node/var-lib"), "/var/lib".into()),
            (dir.join("node/var-log"), "/var/log".into()),
        ] {
            files::create_private_dir(&folder)?;
            chown(&folder, Some(owner), Some(owner))?;
            self.mount(Tree::copy(&folder)?, &name, true)?;
        }
        for entry in ["kubeconfig", "pki"].into_iter().flat_map(|name| walkdir::WalkDir::new(dir.join(name)))
        {
            let path = entry?.into_path();
            if path.is_file() {
                files::write_below(&self.file(state), path.strip_prefix(dir)?, fs::read(&path)?)?;
            }
        }
        fs::set_permissions(self.file(state), fs::Permissions::from_mode(0o700))?;
        Ok(chown(self.file(state), Some(owner), Some(owner))?)
    }

    fn add_programs(&self, config: &LaunchConfig) -> Result<()> {
        let tools = config.node.as_ref().context("the cluster has no node")?;
        self.add_program("xianyun", Path::new("/proc/self/exe"))?;
        for plugin in CNI_PLUGINS {
            self.add_program(plugin, &tools.cni.join(plugin))?;
        }
        for name in HELPERS {
            let beside_containerd = Some(tools.containerd.with_file_name(name));
            let shim = beside_containerd.filter(|path| name.starts_with("containerd") && path.exists());
            if let Some(path) = needs::on_path(name).filter(|_| shim.is_none()).or(shim) {
                self.add_program(name, &path)?;
            }
        }
        Ok(())
    }

    /// Gives its path in the node.
    fn add_program(&self, name: &str, path: &Path) -> Result<PathBuf> {
        let name = Path::new(PROGRAMS).join(name);
        if self.file(&name).symlink_metadata().is_ok() {
            return Ok(name);
        }
        let about = path.metadata().with_context(|| format!("cannot find {}", path.display()))?;
        // xianyun's own file may have been replaced, and a program of root's may be root's alone.
        let is_usable = |real: &PathBuf| {
            about.mode() & 0o005 == 0o005 && real.metadata().is_ok_and(|it| it.ino() == about.ino())
        };
        match path.canonicalize().ok().filter(is_usable) {
            // It may look for its libraries beside itself.
            Some(real) if SYSTEM.iter().any(|folder| real.starts_with(folder)) => {
                symlink(real, self.file(&name))?
            }
            Some(real) => self.mount(Tree::copy(&real)?.read_only()?, &name, false)?,
            None => {
                fs::copy(path, self.file(&name))?;
                fs::set_permissions(self.file(&name), fs::Permissions::from_mode(0o755))?;
            }
        }
        Ok(name)
    }

    /// Gives the node the config, and the programs that it names.
    pub fn follow(&self, config: &LaunchConfig) -> Result<()> {
        let mut inside = LaunchConfig { programs: BTreeMap::new(), private: Vec::new(), ..config.clone() };
        for (name, path) in &config.programs {
            inside.programs.insert(name.clone(), self.add_program(name, path)?);
        }
        if let Some(tools) = &mut inside.node {
            tools.cni = PROGRAMS.into();
            for (name, path) in [
                ("busybox", &mut tools.busybox),
                ("containerd", &mut tools.containerd),
                ("ctr", &mut tools.ctr),
                ("ip", &mut tools.ip),
            ] {
                *path = self.add_program(name, path)?;
            }
        }
        let state = self.file(NODE_STATE);
        inside.store(&state)?;
        Ok(fs::set_permissions(LaunchConfig::path(&state), fs::Permissions::from_mode(0o644))?)
    }

    fn below(&self, folder: &str, name: &Path) -> PathBuf {
        self.stage.join(folder).join(name.strip_prefix("/").unwrap_or(name))
    }

    /// Where the node's file of this name is written. Only the supervisor has ever written there.
    fn file(&self, name: impl AsRef<Path>) -> PathBuf {
        self.below(FILES, name.as_ref())
    }

    /// The name must not lie below another mount, where the node could leave a link.
    pub fn mount(&self, tree: Tree, name: &Path, is_folder: bool) -> Result<()> {
        make_mount_point(&self.file(name), is_folder)?;
        tree.attach(&self.below(ROOT, name))
    }

    pub fn unmount(&self, name: &Path) -> Result<()> {
        unmount(self.below(ROOT, name), UnmountFlags::DETACH | UnmountFlags::NOFOLLOW)?;
        // This takes it from the node even if that has mounted something on it. A file of the node's own stays.
        let point = self.file(name);
        if point.is_dir() || point.metadata()?.len() == 0 {
            let _ = files::remove(&point);
        }
        Ok(())
    }

    /// Gives a tree back with the mounts that `add` makes below the path that it is given.
    pub fn amend(&self, tree: Tree, add: impl FnOnce(&Path) -> Result<()>) -> Result<Tree> {
        let place = self.stage.join("amended");
        make_mount_point(&place, true)?;
        tree.attach(&place)?;
        let amended = add(&place).and_then(|()| Tree::copy(&place));
        unmount(&place, UnmountFlags::DETACH)?;
        amended
    }
}

fn make_mount_point(path: &Path, is_folder: bool) -> Result<()> {
    fs::create_dir_all(if is_folder { path } else { path.parent().unwrap_or(path) })?;
    if !path.exists() {
        File::create_new(path)?;
    }
    Ok(())
}
