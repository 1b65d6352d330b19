//! A child and all that it starts, as a job object.

use std::io;

use process_wrap::tokio::{ChildWrapper, CommandWrap, JobObject};
use tokio::process::Command;

use super::Pipes;
use crate::server::Server;
use crate::server::execute::{Ending, GRACE};

pub(super) struct Group(Box<dyn ChildWrapper>);

impl Group {
    pub(super) fn spawn(command: Command, _: &Server) -> io::Result<(Self, Pipes)> {
        let mut job = CommandWrap::from(command).wrap(JobObject).spawn()?;
        let pipes =
            Pipes { stdin: job.stdin().take(), stdout: job.stdout().take(), stderr: job.stderr().take() };
        Ok((Self(job), pipes))
    }

    /// Waits for the first process alone: what a command leaves running, it left on purpose.
    pub(super) async fn wait(&mut self) -> Ending {
        Ending::Exited(self.0.inner_mut().wait().await.ok().and_then(|status| status.code()).unwrap_or(1))
    }

    /// Windows has no TERM to send first.
    pub(super) async fn end(&mut self) {
        let _ = self.0.start_kill();
        let _ = tokio::time::timeout(GRACE, self.wait()).await;
    }
}
