//! etcd reserves 64 MB for its log and as much for the next one, which an idle cluster does not reach in
//! days. No flag changes that. The first lets it go on while the disk is full, and the second is given back.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use rustix::fs::{FallocateFlags, fallocate};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};

/// `etcd` is a child of this process. Where the file system cannot do this, the room stays reserved.
pub fn release(data: &Path, etcd: Pid) {
    // Otherwise it could begin the next log between the look and the change.
    let _ = kill_process(etcd, Signal::STOP);
    if waitid(WaitId::Pid(etcd), WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT)
        .is_ok()
    {
        let _ = empty_if_unused(&data.join("member/wal/0.tmp"));
    }
    let _ = kill_process(etcd, Signal::CONT);
}

fn empty_if_unused(path: &Path) -> std::io::Result<()> {
    let file = File::options().read(true).write(true).open(path)?;
    // The length of the first record.
    let mut start = [0; 8];
    file.read_exact_at(&mut start, 0)?;
    if start == [0; 8] {
        fallocate(&file, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, 0, file.metadata()?.len())?;
    }
    Ok(())
}
