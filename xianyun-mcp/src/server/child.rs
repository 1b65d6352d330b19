//! Runs a command as a child process: this same executable, in a process group of its own.

use std::io;
use std::path::PathBuf;
use std::pin::pin;
use std::process::Stdio;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::{ChildStderr, ChildStdin, ChildStdout, Command};

use self::group::Group;
use super::call::{self, Call, Stop};
use super::execute::{self, Ending};
use super::{Server, Stream, Streams};
use crate::FINGERPRINT_VARIABLE;
use crate::catalog::Invocation;

#[cfg_attr(unix, path = "child/unix.rs")]
#[cfg_attr(windows, path = "child/windows.rs")]
mod group;
#[cfg(unix)]
pub(crate) mod watchdog;

/// How long the pipes are still read after the command has ended, if a grandchild holds them open.
const LAST_OUTPUT: Duration = Duration::from_millis(100);

const FIRST_READ: usize = 1 << 10;
const LARGEST_READ: usize = 64 << 10;

struct Pipes {
    stdin: Option<ChildStdin>,
    stdout: Option<ChildStdout>,
    stderr: Option<ChildStderr>,
}

/// The build whose commands were listed, which is the only one that may run them.
pub(super) struct Executable {
    path: PathBuf,
    /// Where `path` can come to name another file: its size and time when the server started.
    identity: Option<(u64, std::time::SystemTime)>,
}

impl Executable {
    pub(super) fn current() -> io::Result<Self> {
        if cfg!(target_os = "linux") {
            return Ok(Self { path: "/proc/self/exe".into(), identity: None });
        }
        let path = std::env::current_exe()?.canonicalize()?;
        Ok(Self { identity: Some(identify(&path)?), path })
    }

    fn was_replaced(&self) -> bool {
        self.identity.is_some_and(|identity| identify(&self.path).ok() != Some(identity))
    }
}

fn identify(path: &std::path::Path) -> io::Result<(u64, std::time::SystemTime)> {
    let metadata = path.metadata()?;
    Ok((metadata.len(), metadata.modified()?))
}

pub(super) async fn run(
    call: &Call<'_>,
    invocation: &Invocation,
    fingerprint: Option<String>,
    streams: &Streams,
) -> Result<Ending, Stop> {
    let executable = &call.server.executable;
    if executable.was_replaced() {
        return Err(Stop::Refused("Nothing ran: the executable was replaced after this server started. Ask a person to restart the server.".into()));
    }
    let program = &call.server.catalog.program;
    // Again, since a file may have appeared while the call waited.
    invocation.check_argument_files(program).map_err(call::bad_arguments)?;
    let mut command = Command::from(myself(call.server));
    command.args(program.leading_word()).args(invocation.argv());
    if call.client.place.directory != call.server.cwd {
        command.current_dir(&call.client.place.directory);
    }
    command.stdin(if invocation.stdin.is_some() { Stdio::piped() } else { Stdio::null() });
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    command.envs(invocation.variables.iter().map(|variable| (&variable.name, &variable.value)));
    if let Some(fingerprint) = fingerprint {
        command.env(FINGERPRINT_VARIABLE, fingerprint);
    }

    let (mut group, Pipes { stdin, stdout, stderr }) =
        Group::spawn(command, call.server).map_err(|error| {
            let advice = match error.kind() {
                io::ErrorKind::ArgumentListTooLong => "Send shorter values.",
                _ => "Try again, and tell a person if it goes on.",
            };
            Stop::Refused(format!("Nothing ran: the command could not be started ({error}). {advice}"))
        })?;

    let mut output = pin!(async {
        let fed = feed(stdin, invocation.stdin.as_deref());
        tokio::join!(fed, copy(stdout, streams, Stream::Stdout), copy(stderr, streams, Stream::Stderr))
    });
    let mut ending = pin!(async {
        tokio::select! {
            biased;
            ending = group.wait() => ending,
            ending = execute::interruption(call) => {
                group.end().await;
                ending
            }
        }
    });
    tokio::select! {
        biased;
        ending = &mut ending => {
            let _ = tokio::time::timeout(LAST_OUTPUT, output).await;
            Ok(ending)
        }
        _ = &mut output => Ok(ending.await),
    }
}

/// This executable, as the server itself was started.
fn myself(server: &Server) -> std::process::Command {
    let mut command = std::process::Command::new(&server.executable.path);
    command.env_clear().envs(server.child_environment.iter().copied());
    #[cfg(unix)]
    std::os::unix::process::CommandExt::arg0(&mut command, &server.catalog.program.arg0);
    command
}

/// A command need not read all of its input, so a closed pipe is no error.
async fn feed(pipe: Option<ChildStdin>, text: Option<&str>) {
    if let Some((mut pipe, text)) = pipe.zip(text) {
        let _ = pipe.write_all(text.as_bytes()).await;
    }
}

async fn copy(pipe: Option<impl AsyncRead + Unpin>, streams: &Streams, stream: Stream) {
    let Some(mut pipe) = pipe else { return };
    let mut buffer = Vec::with_capacity(FIRST_READ);
    while let Ok(1..) = pipe.read_buf(&mut buffer).await {
        streams.write(stream, &buffer);
        let was_full = buffer.len() == buffer.capacity();
        buffer.clear();
        if was_full {
            buffer.reserve_exact(LARGEST_READ);
        }
    }
}
