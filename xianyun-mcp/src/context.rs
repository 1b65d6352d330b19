//! What a handler or reviewer knows of its call.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, io};

use tokio_util::sync::CancellationToken;

use crate::server::{Caller, Place, Stream, Streams};
use crate::settings::Settings;

/// The call that a [handler](crate::Builder::handler) or [reviewer](crate::Builder::reviewer) is serving.
#[derive(Clone)]
pub struct Context {
    pub(crate) caller: Arc<Caller>,
    pub(crate) place: Arc<Place>,
    pub(crate) settings: Arc<Settings>,
    pub(crate) fingerprint: Option<String>,
    pub(crate) stdin: Option<Arc<str>>,
    pub(crate) streams: Arc<Streams>,
    pub(crate) cancel: CancellationToken,
}

impl Context {
    /// Who is calling, as the audit log names them.
    pub fn caller(&self) -> &str {
        &self.caller.name
    }

    /// The caller's own bearer token, with [`pass_bearer_through`](crate::Builder::pass_bearer_through).
    ///
    /// It is then always there on HTTP, and never on stdio. It is redacted from the result.
    pub fn credential(&self) -> Option<&str> {
        self.caller.credential.as_deref()
    }

    /// Where the call runs: the server's working directory, or the one that
    /// [`Builder::directory`](crate::Builder::directory) chose.
    pub fn directory(&self) -> &Path {
        &self.place.directory
    }

    /// With [`Builder::directory`](crate::Builder::directory), the folders that the client works in: its
    /// roots or, if it names none and the server is on stdio, the folder that it started the server in.
    pub fn client_folders(&self) -> &[PathBuf] {
        &self.place.client_folders
    }

    /// The [fingerprint](crate::Review::fingerprint) that this call's review returned.
    pub fn fingerprint(&self) -> Option<&str> {
        self.fingerprint.as_deref()
    }

    /// Whether the server offers read-only tools alone.
    pub fn is_read_only(&self) -> bool {
        self.settings.read_only
    }

    /// The value of a setting added with [`Builder::setting`](crate::Builder::setting), if `T` is its type.
    pub fn setting<T: 'static>(&self, key: &str) -> Option<&T> {
        self.settings.own.get(key)?.downcast_ref()
    }

    /// The call's `stdin` input, for a command marked `stdin`.
    pub fn stdin(&self) -> Option<&str> {
        self.stdin.as_deref()
    }

    /// The result's `stdout`. A command with `output = Type` writes its JSON here.
    pub fn stdout(&self) -> Output {
        Output { streams: self.streams.clone(), stream: Stream::Stdout }
    }

    /// The result's `stderr`. Its lines are also sent as progress.
    pub fn stderr(&self) -> Output {
        Output { streams: self.streams.clone(), stream: Stream::Stderr }
    }

    /// Reports progress without adding to the result.
    pub fn progress(&self, message: impl Into<String>) {
        self.streams.note(message.into());
    }

    /// Whether the call was cancelled, timed out or has ended.
    pub fn is_cancelled(&self) -> bool {
        self.cancel.is_cancelled()
    }

    /// Waits until [`is_cancelled`](Self::is_cancelled).
    pub async fn cancelled(&self) {
        self.cancel.cancelled().await;
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Context").field("caller", &self.caller()).finish_non_exhaustive()
    }
}

/// One of a call's two streams. Writing never blocks or fails; past the limit, the middle is dropped.
#[derive(Clone)]
pub struct Output {
    streams: Arc<Streams>,
    stream: Stream,
}

impl io::Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.streams.write(self.stream, bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl fmt::Debug for Output {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Output").field(&self.stream).finish()
    }
}
