//! A child and all that it starts, as a process group.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group, test_kill_process_group};
use tokio::process::{Child, Command};

use super::Pipes;
use super::watchdog::Watchdog;
use crate::server::Server;
use crate::server::execute::{Ending, GRACE};

pub(super) const POLL: Duration = Duration::from_millis(10);

pub(super) struct Group<'a> {
    leader: Child,
    id: Pid,
    watchdog: &'a Watchdog,
}

impl Drop for Group<'_> {
    fn drop(&mut self) {
        self.watchdog.release(self.id);
    }
}

impl<'a> Group<'a> {
    pub(super) fn spawn(mut command: Command, server: &'a Server) -> io::Result<(Self, Pipes)> {
        let watchdog = &server.watchdog;
        watchdog.start(|| {
            let mut myself = super::myself(server);
            myself.args(server.catalog.program.server_words());
            myself
        })?;
        let mut leader = command.process_group(0).kill_on_drop(true).spawn()?;
        let id =
            leader.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)).expect("a new child has an id");
        watchdog.watch(id);
        let pipes =
            Pipes { stdin: leader.stdin.take(), stdout: leader.stdout.take(), stderr: leader.stderr.take() };
        Ok((Self { leader, id, watchdog }, pipes))
    }

    /// Waits for the leader alone: what a command leaves running, it left on purpose.
    pub(super) async fn wait(&mut self) -> Ending {
        let status = self.leader.wait().await.ok();
        match status.and_then(|status| status.signal()) {
            Some(signal) => Ending::Signalled(signal),
            None => Ending::Exited(status.and_then(|status| status.code()).unwrap_or(1)),
        }
    }

    /// TERM, then KILL for whatever is left after the grace.
    pub(super) async fn end(&mut self) {
        let _ = kill_process_group(self.id, Signal::TERM);
        let emptied = async {
            let _ = self.leader.wait().await;
            while test_kill_process_group(self.id).is_ok() {
                tokio::time::sleep(POLL).await;
            }
        };
        if tokio::time::timeout(GRACE, emptied).await.is_err() {
            let _ = kill_process_group(self.id, Signal::KILL);
            // Also by its own id, in case the leader moved to another group.
            let _ = tokio::time::timeout(GRACE, self.leader.kill()).await;
        }
    }
}
