//! Who owns the files of a node that root runs. That node's ids are shifted, so that its root is not the
//! machine's. Files from before are given their new owners once, in a way that can be cut off and resumed.

use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, lchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::fs::{XattrFlags, lgetxattr, lgetxattr_query, lremovexattr, lsetxattr};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use crate::cluster::site::NODE_FOLDERS;
use crate::sys::files;

const CAPABILITIES: &str = "security.capability";
const ACLS: [&str; 2] = ["system.posix_acl_access", "system.posix_acl_default"];
/// Marks a folder of an image's layer that hides the same folder of the layers below.
const OPAQUE: &str = "trusted.overlay.opaque";
/// The same, for an overlay in a user namespace.
const USERS_OPAQUE: &str = "user.overlay.opaque";

#[derive(Serialize, Deserialize)]
struct Owners {
    /// The machine's id for the node's root.
    first_id: u32,
    /// While the shift is under way: what a change of owner takes from a file.
    unfinished: Option<Vec<Privileges>>,
}

#[derive(Serialize, Deserialize)]
struct Privileges {
    /// From the cluster's folder. Bytes, since a pod can choose any name.
    path: Vec<u8>,
    mode: u32,
    capabilities: Option<Vec<u8>>,
}

fn record_path(dir: &Path) -> PathBuf {
    dir.join("owners.json")
}

/// This process's id for the root of a node that it starts. Only the machine's own root shifts it: to the
/// upper half of all ids, where no user is, and which leaves room for every id that a pod may ask for.
pub fn root_of_node() -> Result<u32> {
    let is_machines =
        fs::read_to_string("/proc/self/uid_map")?.split_whitespace().eq(["0", "0", "4294967295"]);
    Ok(if is_machines { 1 << 31 } else { 0 })
}

/// The id that the node's root has in the cluster's files. This finishes a shift that was cut off.
pub fn first_id(dir: &Path) -> Result<u32> {
    let Some(Owners { first_id, unfinished }) = files::load_unless_damaged(&record_path(dir))? else {
        return Ok(0);
    };
    if let Some(privileges) = unfinished {
        finish(dir, first_id, &privileges).context("cannot give the node's files their new owners")?;
    }
    Ok(first_id)
}

/// Adds `first` to each id in the files of a stopped node, unless that has been done.
pub fn shift(dir: &Path, first: u32) -> Result<()> {
    if first_id(dir)? == 0 && first != 0 {
        begin(dir, first)?;
        first_id(dir)?;
    }
    Ok(())
}

fn begin(dir: &Path, first_id: u32) -> Result<()> {
    let mut noted = Vec::new();
    each_file(dir, |path, about| {
        let capabilities = attribute(path, CAPABILITIES)?;
        if !about.is_symlink() && (about.mode() & 0o6000 != 0 || capabilities.is_some()) {
            let path = path.strip_prefix(dir)?.as_os_str().as_bytes().to_vec();
            noted.push(Privileges { path, mode: about.mode(), capabilities });
        }
        Ok(())
    })?;
    files::store(&record_path(dir), &Owners { first_id, unfinished: Some(noted) })?;
    Ok(File::open(dir)?.sync_all()?)
}

/// Every step can be repeated, since no id is both an old and a new one.
fn finish(dir: &Path, first_id: u32, privileges: &[Privileges]) -> Result<()> {
    let shifted = |id: u32| if id < first_id { id.saturating_add(first_id) } else { id };
    each_file(dir, |path, about| {
        lchown(path, Some(shifted(about.uid())), Some(shifted(about.gid())))?;
        for name in ACLS {
            let Some(mut acl) = attribute(path, name)? else { continue };
            // After the version, each entry is a tag, rights and an id, which is -1 where it has none.
            for [_, _, _, _, id @ ..] in acl[4..].as_chunks_mut::<8>().0 {
                *id = shifted(u32::from_le_bytes(*id)).to_le_bytes();
            }
            lsetxattr(path, name, &acl, XattrFlags::empty())?;
        }
        if let Some(value) = attribute(path, OPAQUE)?.filter(|_| about.is_dir()) {
            lsetxattr(path, USERS_OPAQUE, &value, XattrFlags::empty())?;
            lremovexattr(path, OPAQUE)?;
        }
        Ok(())
    })?;
    for Privileges { path, mode, capabilities } in privileges {
        let path = dir.join(OsStr::from_bytes(path));
        // A person may have deleted it since.
        if path.symlink_metadata().is_ok_and(|about| !about.is_symlink()) {
            fs::set_permissions(&path, Permissions::from_mode(*mode))?;
            if let Some(value) = capabilities {
                lsetxattr(&path, CAPABILITIES, value, XattrFlags::empty())?;
            }
        }
    }
    if dir.join("etcd").exists() {
        rustix::fs::syncfs(File::open(dir)?)?;
    }
    files::store(&record_path(dir), &Owners { first_id, unfinished: None })
}

fn each_file(dir: &Path, mut visit: impl FnMut(&Path, &fs::Metadata) -> Result<()>) -> Result<()> {
    for folder in NODE_FOLDERS.map(|folder| dir.join(folder)).iter().filter(|folder| folder.exists()) {
        for entry in walkdir::WalkDir::new(folder) {
            let entry = entry?;
            visit(entry.path(), &entry.path().symlink_metadata()?)
                .with_context(|| entry.path().display().to_string())?;
        }
    }
    Ok(())
}

fn attribute(path: &Path, name: &str) -> Result<Option<Vec<u8>>> {
    let mut value = match lgetxattr_query(path, name) {
        Err(Errno::NODATA | Errno::NOTSUP) => return Ok(None),
        length => vec![0; length?],
    };
    lgetxattr(path, name, &mut value[..])?;
    Ok(Some(value))
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIRST: u32 = 1 << 31;
    /// CAP_NET_RAW, as `ping` has it.
    const NET_RAW: [u8; 20] = [1, 0, 0, 2, 0, 32, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];

    /// One that lets this user read.
    fn acl(user: u32) -> Vec<u8> {
        let entries = [(1, u32::MAX), (2, user), (4, u32::MAX), (16, u32::MAX), (32, u32::MAX)];
        let entries = entries.map(|(tag, id)| [[tag, 0, 4, 0], id.to_le_bytes()].concat());
        [&[2, 0, 0, 0], &entries.concat()[..]].concat()
    }

    #[test]
    fn a_shift_that_was_cut_off_loses_nothing() {
        if !rustix::process::geteuid().is_root() {
            return testbed::skip("only root can give files away");
        }
        let top = tempfile::tempdir().unwrap();
        let (dir, layer) = (top.path(), top.path().join("node/var-lib/layer"));
        let [ping, table, outside] = [layer.join("ping"), layer.join("table"), dir.join("kubeconfig")];
        fs::create_dir_all(&layer).unwrap();
        for file in [&ping, &table, &outside] {
            fs::write(file, "").unwrap();
        }
        std::os::unix::fs::symlink(&outside, layer.join("link")).unwrap();
        fs::hard_link(&table, layer.join("same")).unwrap();
        lchown(&table, Some(999), Some(70)).unwrap();
        fs::set_permissions(&ping, Permissions::from_mode(0o4755)).unwrap();
        for (path, name, value) in
            [(&ping, CAPABILITIES, &NET_RAW[..]), (&table, ACLS[0], &acl(5)), (&layer, OPAQUE, b"y")]
        {
            lsetxattr(path, name, value, XattrFlags::empty()).unwrap();
        }

        // It ends just after the step that takes the program's privileges.
        begin(dir, FIRST).unwrap();
        lchown(&ping, Some(FIRST), Some(FIRST)).unwrap();
        assert_eq!(attribute(&ping, CAPABILITIES).unwrap(), None);
        shift(dir, FIRST).unwrap();

        let about = |path: &Path| path.metadata().map(|it| (it.uid(), it.gid(), it.mode() & 0o7000)).unwrap();
        assert_eq!(
            [&ping, &table].map(|it| about(it)),
            [(FIRST, FIRST, 0o4000), (FIRST + 999, FIRST + 70, 0)]
        );
        assert_eq!(about(&outside), (0, 0, 0));
        assert_eq!(attribute(&ping, CAPABILITIES).unwrap().unwrap(), NET_RAW);
        assert_eq!(attribute(&table, ACLS[0]).unwrap().unwrap(), acl(FIRST + 5));
        assert_eq!(attribute(&layer, USERS_OPAQUE).unwrap().unwrap(), b"y");
    }
}
