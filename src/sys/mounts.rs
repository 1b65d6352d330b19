//! Copies of mounts, which are prepared apart and then attached in one step.

#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;

use anyhow::{Context, Result};
use rustix::fs::CWD;
use rustix::mount::{MoveMountFlags, OpenTreeFlags, move_mount, open_tree};

/// A file or folder with all that is mounted below it, attached nowhere yet.
pub struct Tree(OwnedFd);

impl Tree {
    /// Later mounts reach neither from the original to the copy, nor back.
    pub fn copy(path: &Path) -> Result<Self> {
        let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
        let copy = || {
            let tree = Self(open_tree(CWD, path, flags | OpenTreeFlags::AT_RECURSIVE)?);
            tree.set(0, libc::MS_PRIVATE, 0).map(|()| tree)
        };
        copy().with_context(|| format!("cannot mount {}", path.display()))
    }

    pub fn read_only(self) -> Result<Self> {
        self.set(libc::MOUNT_ATTR_RDONLY, 0_u64, 0).context("cannot make a mount read-only")?;
        Ok(self)
    }

    /// A device in it can be looked at, and not opened.
    pub fn without_devices(self) -> Result<Self> {
        self.set(libc::MOUNT_ATTR_NODEV, 0_u64, 0).context("cannot close a mount's devices")?;
        Ok(self)
    }

    /// Shows each owner under the same number in this user namespace. Not every file system can.
    pub fn map_ids(&self, namespace: &File) -> io::Result<()> {
        self.set(libc::MOUNT_ATTR_IDMAP, 0_u64, namespace.as_raw_fd() as u64)
    }

    pub fn attach(self, target: &Path) -> Result<()> {
        move_mount(&self.0, "", CWD, target, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)
            .with_context(|| format!("cannot mount over {}", target.display()))
    }

    fn set(&self, attr_set: u64, propagation: impl Into<u64>, userns_fd: u64) -> io::Result<()> {
        let change = libc::mount_attr { attr_set, attr_clr: 0, propagation: propagation.into(), userns_fd };
        let flags = libc::AT_EMPTY_PATH | libc::AT_RECURSIVE;
        // SAFETY: the kernel only reads the path and the struct, which outlive the call, and is told the size.
        let result = unsafe {
            let (tree, size) = (self.0.as_raw_fd(), size_of_val(&change));
            libc::syscall(libc::SYS_mount_setattr, tree, c"".as_ptr(), flags, &raw const change, size)
        };
        if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
    }
}
