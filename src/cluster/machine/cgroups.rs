//! The node's control groups, on v1 and v2. They are the one thing of a node that the kernel
//! does not remove with it.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::cgroup_source::Cgroups;
use crate::sys::namespaces::mount_new;
use crate::sys::{files, random};

pub const ROOT: &str = "/sys/fs/cgroup";
const V2_CONTROLLERS: [&str; 6] = ["cpu", "cpuset", "hugetlb", "io", "memory", "pids"];
const DELEGATED: [&str; 5] = [".", "cgroup.procs", "cgroup.subtree_control", "cgroup.threads", "tasks"];

/// One tree of cgroups, and a place in it.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Hierarchy {
    /// On v1, such as `cpu,cpuacct` or `name=systemd`. The one tree of v2 has none.
    controllers: Option<String>,
    group: PathBuf,
}

#[derive(Serialize, Deserialize)]
struct Groups {
    hierarchies: Vec<Hierarchy>,
}

fn record_path(dir: &Path) -> PathBuf {
    dir.join("cgroups.json")
}

/// Where a node's groups go. On v1 that is below the caller's, whose limits then still hold.
/// On v2 a group with processes cannot hand controllers down, so it is the top.
fn parents() -> Result<Vec<Hierarchy>> {
    if Path::new(ROOT).join("cgroup.controllers").exists() {
        return Ok(vec![Hierarchy { controllers: None, group: ROOT.into() }]);
    }
    Ok(own_v1_groups(&fs::read_to_string("/proc/self/cgroup")?, &fs::read_to_string("/proc/self/mountinfo")?))
}

fn own_v1_groups(memberships: &str, mounts: &str) -> Vec<Hierarchy> {
    let locate = |membership: &str| {
        let (controllers, path) = membership.split_once(':')?.1.split_once(':')?;
        mounts.lines().find_map(|mount| {
            let (place, system) = mount.split_once(" - cgroup ")?;
            let options: Vec<&str> = system.split(' ').nth(1)?.split(',').collect();
            let mut place = place.split(' ').skip(3);
            let (mounted_part, mount_point) = (place.next()?, place.next()?);
            let below = Path::new(path).strip_prefix(mounted_part).ok()?;
            controllers.split(',').all(|controller| options.contains(&controller)).then(|| Hierarchy {
                controllers: Some(controllers.to_owned()),
                group: Path::new(mount_point).join(below),
            })
        })
    };
    memberships.lines().filter_map(locate).collect()
}

pub fn are_usable() -> bool {
    // Only the real top of a v2 tree has no type. The top that a container sees cannot hand
    // controllers down while it holds processes.
    let root = Path::new(ROOT);
    if root.join("cgroup.type").exists()
        && fs::read(root.join("cgroup.procs")).is_ok_and(|list| !list.is_empty())
    {
        return false;
    }
    // Without these the node would get ready, and then fail every pod.
    if let Ok(available) = fs::read_to_string(root.join("cgroup.controllers"))
        && !["cpu", "memory", "pids"]
            .iter()
            .all(|needed| available.split_whitespace().any(|name| name == *needed))
    {
        return false;
    }
    let is_writable =
        |parent: &Hierarchy| rustix::fs::access(&parent.group, rustix::fs::Access::WRITE_OK).is_ok();
    parents().is_ok_and(|parents| !parents.is_empty() && parents.iter().all(is_writable))
}

fn write(group: &Path, file: &str, value: impl AsRef<[u8]>) -> Result<()> {
    let path = group.join(file);
    fs::write(&path, value).with_context(|| format!("cannot write {}", path.display()))
}

/// Lets the children of a v2 group use those of the kubelet's controllers that it has.
fn hand_down_controllers(group: &Path) -> Result<()> {
    let available = fs::read_to_string(group.join("cgroup.controllers"))?;
    for controller in available.split_whitespace().filter(|name| V2_CONTROLLERS.contains(name)) {
        write(group, "cgroup.subtree_control", format!("+{controller}"))?;
    }
    Ok(())
}

/// The scope that systemd started this process in. The process moves down to a leaf, since only a
/// group without processes can hand controllers down.
fn vacate_scope() -> Result<Hierarchy> {
    let membership = fs::read_to_string("/proc/self/cgroup")?;
    let own =
        membership.lines().find_map(|line| line.strip_prefix("0::/")).context("this is not cgroup v2")?;
    let scope = Path::new(ROOT).join(own);
    let leaf = scope.join("supervisor");
    fs::create_dir(&leaf).with_context(|| format!("cannot create {}", leaf.display()))?;
    write(&leaf, "cgroup.procs", "0")?;
    Ok(Hierarchy { controllers: None, group: scope })
}

/// `owner` is this process's id for the node's root.
pub fn create(dir: &Path, from: Cgroups, owner: u32) -> Result<()> {
    let name = format!("xianyun-{:016x}", random());
    let mut hierarchies = match from {
        Cgroups::Own => parents()?,
        Cgroups::Delegated => vec![vacate_scope()?],
        Cgroups::None => Vec::new(),
    };
    for hierarchy in &mut hierarchies {
        hierarchy.group.push(&name);
    }
    // Noted first, so that nothing is ever made that `remove` does not know of.
    let groups = Groups { hierarchies };
    files::store(&record_path(dir), &groups)?;
    for Hierarchy { controllers, group } in &groups.hierarchies {
        let parent = group.parent().context("a cgroup has no parent")?;
        fs::create_dir(group).with_context(|| format!("cannot create {}", group.display()))?;
        // The node may subdivide it, and not change its own limits.
        for file in DELEGATED.map(|name| group.join(name)).iter().filter(|file| file.exists()) {
            std::os::unix::fs::chown(file, Some(owner), Some(owner))?;
        }
        match controllers {
            None => hand_down_controllers(parent)?,
            // A new cpuset is empty, and takes no process.
            Some(list) if list.split(',').any(|controller| controller == "cpuset") => {
                for file in ["cpuset.cpus", "cpuset.mems"] {
                    write(group, file, fs::read(parent.join(file))?)?;
                }
            }
            Some(_) => {}
        }
    }
    Ok(())
}

/// Moves this process into the node's groups.
pub fn join(dir: &Path) -> Result<Vec<Hierarchy>> {
    let groups: Groups = files::load(&record_path(dir))?.context("the node has no cgroups")?;
    for hierarchy in &groups.hierarchies {
        write(&hierarchy.group, "cgroup.procs", "0")?;
    }
    Ok(groups.hierarchies)
}

/// Inside the node's namespaces: mounts its groups as if they were the machine's whole trees.
pub fn mount_all(hierarchies: &[Hierarchy]) -> Result<()> {
    let root = Path::new(ROOT);
    let v1: Vec<&str> = hierarchies.iter().filter_map(|hierarchy| hierarchy.controllers.as_deref()).collect();
    if v1.is_empty() {
        mount_new("cgroup2", root, "")?;
        // The top group must be empty of processes before the kubelet can use its controllers.
        let leaf = root.join("init");
        fs::create_dir(&leaf)?;
        write(&leaf, "cgroup.procs", "0")?;
        return hand_down_controllers(root);
    }
    mount_new("tmpfs", root, "mode=755")?;
    for controllers in v1 {
        let (folder, options) = match controllers.strip_prefix("name=") {
            Some(name) => (name, format!("none,{controllers}")),
            None => (controllers, controllers.to_owned()),
        };
        fs::create_dir(root.join(folder))?;
        mount_new("cgroup", root.join(folder), &options)?;
        for alias in folder.split(',').filter(|&alias| alias != folder) {
            std::os::unix::fs::symlink(folder, root.join(alias))?;
        }
    }
    Ok(())
}

/// Removes the node's groups, waiting for the kernel to end the last of its processes.
pub async fn remove(dir: &Path) -> Result<()> {
    let Some(groups) = files::load_unless_damaged::<Groups>(&record_path(dir))? else { return Ok(()) };
    let deadline = Instant::now() + Duration::from_secs(30);
    for Hierarchy { group, .. } in groups.hierarchies {
        while let Err(error) = remove_tree(&group) {
            if error.kind() == ErrorKind::NotFound && !group.exists() {
                break;
            }
            ensure!(Instant::now() < deadline, "cannot remove the cgroup {}: {error}", group.display());
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }
    files::remove(&record_path(dir))
}

/// A cgroup's files cannot be deleted, and need not be.
fn remove_tree(group: &Path) -> std::io::Result<()> {
    for entry in fs::read_dir(group)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            remove_tree(&entry.path())?;
        }
    }
    fs::remove_dir(group)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_joined_named_and_partly_mounted_v1_trees() {
        let memberships =
            "4:cpu,cpuacct:/user.slice\n3:memory:/docker/abc/job\n2:rdma:/\n1:name=systemd:/a:b\n0::/\n";
        let mounts = "\
30 24 0:26 / /sys/fs/cgroup/unified rw shared:5 - cgroup2 cgroup2 rw
31 24 0:27 / /sys/fs/cgroup/cpu,cpuacct rw shared:6 - cgroup cgroup rw,cpu,cpuacct
32 24 0:28 /docker/abc /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory
33 24 0:29 / /sys/fs/cgroup/systemd rw - cgroup cgroup rw,xattr,name=systemd
";
        let expected = [
            ("cpu,cpuacct", "/sys/fs/cgroup/cpu,cpuacct/user.slice"),
            ("memory", "/sys/fs/cgroup/memory/job"),
            ("name=systemd", "/sys/fs/cgroup/systemd/a:b"),
        ]
        .map(|(controllers, group)| Hierarchy { controllers: Some(controllers.into()), group: group.into() });
        assert_eq!(own_v1_groups(memberships, mounts), expected);
    }
}
