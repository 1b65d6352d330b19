//! Pausing a tree of processes, in a way that cannot outlast this one.
//!
//! The pause is ptrace's. Unlike SIGSTOP it is not seen by parents, unlike a freezer it needs no
//! cgroup, and unlike either the kernel ends it with the thread that asked for it.

#![allow(unsafe_code)]

use std::collections::HashSet;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::descendants::{Descendants, numbers_in, status};

const LONGEST: Duration = Duration::from_secs(30);
/// Each round stops what was started during the one before.
const MAX_ROUNDS: usize = 20;

/// It ends when this is dropped.
pub struct Pause {
    pub is_whole: bool,
    pub mapped_inodes: HashSet<u64>,
    end: Sender<()>,
    /// Gives whether it was told to end.
    tracer: JoinHandle<bool>,
}

impl Pause {
    pub fn begin(mut processes: Descendants) -> Result<Self> {
        let ((end, ended), (tell, told)) = (mpsc::channel(), mpsc::channel());
        let tracer = std::thread::Builder::new().spawn(move || {
            let _ = tell.send((stop(&mut processes), processes.mapped_inodes()));
            ended.recv_timeout(LONGEST) != Err(RecvTimeoutError::Timeout)
        })?;
        let (is_whole, mapped_inodes) = told.recv()?;
        Ok(Self { is_whole: is_whole && cfg!(target_os = "linux"), mapped_inodes, end, tracer })
    }

    /// Fails if the pause has ended already.
    pub fn end(self) -> Result<()> {
        drop(self.end);
        let has_lasted = self.tracer.join().unwrap_or(false);
        ensure!(has_lasted, "the pods would have to be paused for more than {} s", LONGEST.as_secs());
        Ok(())
    }
}

/// Gives whether every thread is stopped, or will be before it runs any code of its own.
fn stop(processes: &mut Descendants) -> bool {
    let (mut seen, mut is_whole) = (HashSet::new(), true);
    for _ in 0..MAX_ROUNDS {
        let threads = processes.now().into_iter().flat_map(|pid| numbers_in(&format!("/proc/{pid}/task")));
        let new = Vec::from_iter(threads.filter(|&thread| seen.insert(thread)));
        if new.is_empty() {
            return is_whole;
        }
        for thread in new {
            is_whole &= interrupt(thread) || status(thread).is_none_or(|(state, _)| "ZX".contains(&state));
        }
    }
    false
}

/// The thread is never waited for, so a signal that it meets is still delivered afterwards.
#[cfg(target_os = "linux")]
fn interrupt(thread: i32) -> bool {
    let nothing = std::ptr::null_mut::<libc::c_void>();
    // SAFETY: neither request reads or writes memory, of this process or of the other.
    [libc::PTRACE_SEIZE, libc::PTRACE_INTERRUPT]
        .into_iter()
        .all(|request| unsafe { libc::ptrace(request, thread, nothing, nothing) } == 0)
}

#[cfg(not(target_os = "linux"))]
fn interrupt(_: i32) -> bool {
    false
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::os::unix::process::CommandExt;
    use std::process::Command;

    use rustix::process::{Pid, Signal, kill_process_group};
    use testbed::eventually;

    use super::*;

    #[test]
    fn writers_that_keep_forking_stand_still_until_the_pause_is_dropped() {
        let folder = tempfile::tempdir().unwrap();
        let script = "for n in 1 2 3; do (while :; do /bin/echo x >>log; done) & done; wait";
        let mut shell = Command::new("sh");
        let mut shell = shell.args(["-c", script]).current_dir(&folder).process_group(0).spawn().unwrap();
        let size = || folder.path().join("log").metadata().map_or(0, |about| about.len());
        let mut moved = Vec::new();
        for _ in 0..5 {
            let before = size();
            eventually("they write", || size() > before + 20);
            let mut processes = Descendants::of(shell.id() as i32);
            let pause = Pause::begin(Descendants::of(shell.id() as i32)).unwrap();
            eventually("their calls have ended", || {
                processes.now().into_iter().filter_map(status).all(|(state, _)| "tDZ".contains(&state))
            });
            let before = size();
            std::thread::sleep(Duration::from_millis(50));
            // Each may have been in the middle of one write.
            moved.push(!pause.is_whole || size() > before + 6);
        }
        kill_process_group(Pid::from_child(&shell), Signal::KILL).unwrap();
        shell.wait().unwrap();
        assert_eq!(moved, [false; 5]);
    }
}
