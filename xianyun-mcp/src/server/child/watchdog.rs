//! A process that outlives a killed server for just long enough to end the server's commands.
//!
//! It is told of each process group over a pipe, which the kernel closes however the server ends.

use std::collections::HashSet;
use std::io::{self, BufRead, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;
use std::time::Instant;

use rustix::process::{Pid, Signal, kill_process_group, test_kill_process_group};

use super::group::POLL;
use crate::server::execute::GRACE;
use crate::server::lock;

/// The hidden subcommand of `mcp` that it runs as.
pub(crate) const COMMAND: &str = "watchdog";

/// The server's end. The process starts with the first command that needs it.
#[derive(Default)]
pub(in crate::server) struct Watchdog(Mutex<Option<Child>>);

impl Watchdog {
    /// Starts it unless it is running. `myself` runs the server's own `mcp` subcommand.
    pub(super) fn start(&self, myself: impl FnOnce() -> Command) -> io::Result<()> {
        let mut process = lock(&self.0);
        if !process.as_mut().is_some_and(|process| matches!(process.try_wait(), Ok(None))) {
            let mut command = myself();
            command.arg(COMMAND).process_group(0).stdin(Stdio::piped());
            *process = Some(command.stdout(Stdio::null()).stderr(Stdio::null()).spawn()?);
        }
        Ok(())
    }

    pub(super) fn watch(&self, group: Pid) {
        self.tell('+', group);
    }

    pub(super) fn release(&self, group: Pid) {
        self.tell('-', group);
    }

    fn tell(&self, sign: char, group: Pid) {
        if let Some(pipe) = lock(&self.0).as_mut().and_then(|process| process.stdin.as_mut()) {
            let _ = pipe.write_all(format!("{sign}{}\n", group.as_raw_nonzero()).as_bytes());
        }
    }
}

/// The watchdog's own end: TERM for each group that is left when the pipe closes, then KILL.
pub(crate) fn run() {
    let mut groups = HashSet::new();
    for line in io::stdin().lock().lines().map_while(Result::ok) {
        // To `kill`, the group 1 would mean every process.
        let group = |id: &str| id.parse().ok().filter(|id| *id > 1).and_then(Pid::from_raw);
        groups.extend(line.strip_prefix('+').and_then(group));
        if let Some(ended) = line.strip_prefix('-').and_then(group) {
            groups.remove(&ended);
        }
    }
    groups.retain(|group| kill_process_group(*group, Signal::TERM).is_ok());
    let told = Instant::now();
    while !groups.is_empty() && told.elapsed() < GRACE {
        std::thread::sleep(POLL);
        groups.retain(|group| test_kill_process_group(*group).is_ok());
    }
    for group in groups {
        let _ = kill_process_group(group, Signal::KILL);
    }
}
