//! Starting a child that inherits nothing of the user's, beyond what namespaces take away.

#![allow(unsafe_code)]

use std::io;

use libc::{c_long, sock_filter};
use rustix::process::Pid;

/// For each kind of program that the machine runs, its `AUDIT_ARCH` and the number of `add_key`, which
/// `request_key` and `keyctl` follow.
const KEY_CALLS: &[(u32, u32)] = if cfg!(target_arch = "x86_64") {
    &[(0xc000_003e, 248), (0xc000_003e, 0x4000_0000 + 248), (0x4000_0003, 286)]
} else if cfg!(target_arch = "aarch64") {
    &[(0xc000_00b7, 217), (0x4000_0028, 309)]
} else {
    &[]
};

fn check(result: c_long) -> io::Result<()> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// Gives the child's id in the parent, and `None` in the child. Fails unless this is the only thread.
pub fn fork() -> io::Result<Option<Pid>> {
    if std::fs::read_dir("/proc/self/task")?.count() != 1 {
        return Err(io::Error::other("a process with several threads cannot fork"));
    }
    // SAFETY: there is no other thread, so the child finds no lock taken and no change half made.
    let child = unsafe { libc::fork() };
    check(child.into()).map(|()| Pid::from_raw(child))
}

/// The next program gets only the three standard streams, whatever the caller of xianyun had left open.
pub fn close_other_files_on_exec() -> io::Result<()> {
    // SAFETY: with this flag, nothing is closed while this program runs.
    check(unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) })
}

/// The kernel's keyrings go by the user's id, in any namespace. From now on this process and its
/// descendants find a kernel that has none.
pub fn deny_keyrings() -> io::Result<()> {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_LD, BPF_RET, BPF_W};
    let step = |code: u32, k, jt, jf| sock_filter { code: code as u16, jt, jf, k };
    let load = |offset| step(BPF_LD | BPF_W | BPF_ABS, offset, 0, 0);
    let mut filter = Vec::new();
    for &(architecture, first) in KEY_CALLS {
        filter.extend([
            load(4),
            step(BPF_JMP | BPF_JEQ, architecture, 0, 4),
            load(0),
            step(BPF_JMP | BPF_JGE, first, 0, 2),
            step(BPF_JMP | BPF_JGE, first + 3, 1, 0),
            step(BPF_RET, libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32, 0, 0),
        ]);
    }
    filter.push(step(BPF_RET, libc::SECCOMP_RET_ALLOW, 0, 0));
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    let (mode, flags) = (libc::SECCOMP_SET_MODE_FILTER, libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW);
    // SAFETY: the kernel copies the filter, which outlives the call.
    check(unsafe { libc::syscall(libc::SYS_seccomp, mode, flags, &raw const program) })
}
