//! Takes the real standard input and output for the protocol alone.
//!
//! Afterwards the process's own stdout is its stderr and its stdin is empty, so neither a handler,
//! a library nor a child can write into the protocol or read from it.

use std::fs::File;
use std::io;

use tokio::io::{AsyncRead, AsyncWrite};

pub(super) type Reader = Box<dyn AsyncRead + Send + Unpin>;
pub(super) type Writer = Box<dyn AsyncWrite + Send + Unpin>;

pub(crate) struct Handles {
    input: File,
    output: File,
}

#[cfg(unix)]
impl Handles {
    pub(crate) fn take() -> io::Result<Self> {
        use std::os::fd::AsFd;

        let input = io::stdin().as_fd().try_clone_to_owned()?.into();
        let output = io::stdout().as_fd().try_clone_to_owned()?.into();
        rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
        rustix::stdio::dup2_stdout(io::stderr())?;
        Ok(Self { input, output })
    }

    /// Pipes and sockets, which is what clients give, are polled: a thread each way would double a call's time.
    pub(super) fn into_async(self) -> io::Result<(Reader, Writer)> {
        use std::os::unix::fs::FileTypeExt;

        use tokio::net::unix::pipe::{Receiver, Sender};

        let can_poll = |file: &File| -> io::Result<bool> {
            let kind = file.metadata()?.file_type();
            let can_poll = kind.is_fifo() || kind.is_socket();
            if can_poll {
                rustix::io::ioctl_fionbio(file, true)?;
            }
            Ok(can_poll)
        };
        let reader: Reader = match can_poll(&self.input)? {
            true => Box::new(Receiver::from_file_unchecked(self.input)?),
            false => Box::new(tokio::fs::File::from_std(self.input)),
        };
        let writer: Writer = match can_poll(&self.output)? {
            true => Box::new(Sender::from_file_unchecked(self.output)?),
            false => Box::new(tokio::fs::File::from_std(self.output)),
        };
        Ok((reader, writer))
    }
}

#[cfg(windows)]
impl Handles {
    pub(crate) fn take() -> io::Result<Self> {
        use filedescriptor::{FileDescriptor, StdioDescriptor};

        let redirect = |to: &File, which| -> io::Result<File> {
            let original = FileDescriptor::redirect_stdio(to, which).map_err(io::Error::other)?;
            original.as_file().map_err(io::Error::other)
        };
        let stderr = FileDescriptor::dup(&io::stderr())
            .and_then(|stderr| stderr.as_file())
            .map_err(io::Error::other)?;
        Ok(Self {
            input: redirect(&File::open("NUL")?, StdioDescriptor::Stdin)?,
            output: redirect(&stderr, StdioDescriptor::Stdout)?,
        })
    }

    pub(super) fn into_async(self) -> io::Result<(Reader, Writer)> {
        Ok((
            Box::new(tokio::fs::File::from_std(self.input)),
            Box::new(tokio::fs::File::from_std(self.output)),
        ))
    }
}
