//! Linux namespaces, which the standard library has no way to enter.

#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::mount::{MountFlags, mount, mount_bind_recursive};
use rustix::thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space, unshare_unsafe};

/// What can be made anew.
#[derive(Clone, Copy)]
pub enum Namespaces {
    /// The process must have only one thread.
    User,
    /// An empty network for this thread.
    Network,
    /// This thread's next child is the first of a new process tree. It can start no thread afterwards.
    Processes,
    /// Mounts, the host name and IPC objects. Enter them before any thread starts.
    MountsAndNames,
    /// A view in which this process's cgroups are the top.
    Cgroups,
}

pub fn enter(new: Namespaces) -> io::Result<()> {
    let flags = match new {
        Namespaces::User => UnshareFlags::NEWUSER,
        Namespaces::Network => UnshareFlags::NEWNET,
        Namespaces::Processes => UnshareFlags::NEWPID,
        Namespaces::MountsAndNames => UnshareFlags::NEWNS | UnshareFlags::NEWUTS | UnshareFlags::NEWIPC,
        Namespaces::Cgroups => UnshareFlags::NEWCGROUP,
    };
    // SAFETY: the hazard of `unshare` is the flag FILES, which would part this thread's file
    // descriptors from the others'. No flag here is or implies it.
    Ok(unsafe { unshare_unsafe(flags) }?)
}

/// A network namespace, which lasts at least as long as this handle.
pub struct Network(pub File);

impl Network {
    /// An empty one.
    pub fn create() -> Result<Self> {
        let create = std::thread::spawn(|| {
            enter(Namespaces::Network)?;
            File::open("/proc/thread-self/ns/net").map(Self)
        });
        create
            .join()
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            .context("cannot make a network")
    }

    /// Runs `work` on a thread inside the network. The programs that it starts stay there.
    pub fn within<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        std::thread::scope(|scope| {
            let thread = scope.spawn(|| {
                move_into_link_name_space(self.0.as_fd(), Some(LinkNameSpaceType::Network))?;
                work()
            });
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }
}

pub fn mount_new(kind: &str, target: impl AsRef<Path>, options: &str) -> Result<()> {
    let (target, options) = (target.as_ref(), std::ffi::CString::new(options)?);
    mount(kind, target, kind, MountFlags::empty(), options.as_c_str())
        .with_context(|| format!("cannot mount {kind} on {}", target.display()))
}

/// Recursive, since a user namespace may not uncover what lies under a mount.
pub fn bind(source: &Path, target: &Path) -> Result<()> {
    mount_bind_recursive(source, target).with_context(|| format!("cannot mount over {}", target.display()))
}

/// A path to an open file or folder, which holds even after a mount has covered its own.
pub fn path_of(file: &File) -> PathBuf {
    PathBuf::from(format!("/proc/self/fd/{}", file.as_raw_fd()))
}
