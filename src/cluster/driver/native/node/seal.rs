//! What the node's first process does before it starts anything.

use std::convert::Infallible;
use std::fs;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use rustix::mount::{MountPropagationFlags, UnmountFlags, mount_change, unmount};
use rustix::process::{Gid, Uid};

use super::root::{MACHINE_CGROUPS, PROGRAMS, ROOT};
use crate::cluster::driver::native::addresses::NODE_NAME;
use crate::cluster::driver::native::launch::{self, LaunchConfig, RunFile};
use crate::cluster::host_paths::NODE_STATE;
use crate::cluster::machine::cgroup_source::Cgroups;
use crate::cluster::machine::cgroups;
use crate::sys::inheritance;
use crate::sys::namespaces::{self, Namespaces, bind, mount_new};

/// The node's `/tmp` is read-only, like all of its root, since host paths are mounted there.
const TEMPORARY: &str = "/run/tmp";

/// Leaves all of the host behind, and runs xianyun anew from the node's own root. Call it in the stage.
pub fn become_node(dir: &Path, config: &LaunchConfig) -> Result<Infallible> {
    let has_cgroups = config.node.as_ref().context("the plan has no node")?.cgroups != Cgroups::None;
    // Otherwise a signal to its own group would reach the supervisor.
    rustix::process::setsid()?;
    let hierarchies = cgroups::join(dir)?;
    if has_cgroups {
        namespaces::enter(Namespaces::Cgroups)?;
    }
    rustix::thread::set_thread_groups(&[])?;
    rustix::thread::set_thread_gid(Gid::ROOT)?;
    rustix::thread::set_thread_uid(Uid::ROOT)?;
    rustix::system::sethostname(NODE_NAME.as_bytes())?;

    // A locked mount cannot become the root, but a copy of it can.
    let root = Path::new(ROOT);
    bind(root, root)?;
    // The kernel allows these only while the machine's are in sight.
    mount_new("proc", root.join("proc"), "")?;
    mount_new("sysfs", root.join("sys"), "")?;
    if !has_cgroups {
        // The kubelet does not start unless it sees some.
        bind(Path::new(MACHINE_CGROUPS), &root.join("sys/fs/cgroup"))?;
    }
    std::env::set_current_dir(root)?;
    rustix::process::pivot_root(".", ".").context("cannot change the root")?;
    unmount(".", UnmountFlags::DETACH).context("cannot leave the machine's root")?;
    // The kubelet wants that. The supervisor's mounts still arrive, and none goes back.
    mount_change("/", MountPropagationFlags::SHARED | MountPropagationFlags::REC)?;

    mount_new("tmpfs", "/run", "mode=755")?;
    mount_new("tmpfs", "/dev/shm", "")?;
    mount_new("devpts", "/dev/pts", "ptmxmode=666")?;
    fs::create_dir(TEMPORARY)?;
    if has_cgroups {
        cgroups::mount_all(&hierarchies)?;
    }
    inheritance::deny_keyrings().context("cannot close the kernel's keyrings")?;
    inheritance::close_other_files_on_exec()?;

    // Until now, `/proc/1/exe` has led to a file that the node could write.
    let state = Path::new(NODE_STATE);
    let log = launch::open_log(&launch::log_path(state, "node"))?;
    let mut command = Command::new(Path::new(PROGRAMS).join("xianyun"));
    command.args(["cluster-supervisor", "--node", NODE_STATE]).current_dir(RunFile::folder(state));
    command.env_clear().envs([("HOME", NODE_STATE), ("TMPDIR", TEMPORARY)]);
    command.env("PATH", format!("{PROGRAMS}:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"));
    Err(command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log).exec().into())
}
