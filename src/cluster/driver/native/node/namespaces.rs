//! The only `unsafe` in xianyun. The standard library has no way to enter a namespace.

#![allow(unsafe_code)]

use std::io;

use rustix::thread::{UnshareFlags, unshare_unsafe};

/// Gives this thread an empty network, and makes its next child the first of a new process tree.
/// The thread can start no other thread afterwards.
pub fn enter_network_and_pids() -> io::Result<()> {
    // SAFETY: the hazard of `unshare` is the flag FILES, which would part this thread's file
    // descriptors from the others'. Neither flag here is or implies it.
    Ok(unsafe { unshare_unsafe(UnshareFlags::NEWNET | UnshareFlags::NEWPID) }?)
}

/// Gives this process its own mounts, host name, IPC objects and view of cgroups. Call it
/// before any thread starts.
pub fn enter_the_rest() -> io::Result<()> {
    let flags = UnshareFlags::NEWNS | UnshareFlags::NEWUTS | UnshareFlags::NEWIPC | UnshareFlags::NEWCGROUP;
    // SAFETY: as above, no flag here is or implies FILES.
    Ok(unsafe { unshare_unsafe(flags) }?)
}
