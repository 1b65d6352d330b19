//! Reaching the files that a node writes, from the host's side.
//!
//! A pod that takes over the node controls everything in the node's folders, so no link there is followed.

use std::fs::File;
use std::io;
use std::ops::Deref;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileTypeExt;
use std::path::{Component, Path};

use anyhow::Result;
use rustix::fs::{Mode, OFlags};

#[cfg(target_os = "linux")]
use crate::sys::user_namespace::IdMap;

/// Lets this process, which must have only one thread, read, write and chown the files of the node of the
/// cluster in `dir`, with their owners numbered as the node numbers them. It keeps the user's own files
/// too. What it makes for the node it must chown, even to 0.
#[cfg(target_os = "linux")]
pub fn enter(dir: &Path) -> Result<()> {
    if rustix::process::geteuid().is_root() {
        return match super::node_owners::first_id(dir)? {
            0 => Ok(()),
            first => IdMap::Shifted(first).enter(),
        };
    }
    match super::needs::find_for_builds() {
        Ok(tools) => tools.ids.enter(),
        // No node has run, so every file is the user's.
        Err(_) if !dir.join("node").exists() => Ok(()),
        Err(missing) => anyhow::bail!("the node's files need {}", super::needs::explain(&missing)),
    }
}

/// Without a node, every file is the user's.
#[cfg(not(target_os = "linux"))]
pub fn enter(_dir: &Path) -> Result<()> {
    Ok(())
}

/// Opens a regular file below a folder that the node writes in.
pub fn open(folder: &Path, relative: impl AsRef<Path>) -> io::Result<File> {
    // A pipe would block.
    let file = open_below(folder, relative.as_ref(), OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY)?;
    match file.metadata()?.is_file() {
        true => Ok(file),
        false => Err(io::Error::other("it is no regular file")),
    }
}

/// Opens the blob with this digest in the containerd of the cluster in `dir`.
pub fn open_blob(dir: &Path, digest: &str) -> io::Result<File> {
    const BLOBS: &str = "containerd/io.containerd.content.v1.content/blobs";

    let is_plain = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_alphanumeric());
    let parts = digest.split_once(':').filter(|(algorithm, hex)| is_plain(algorithm) && is_plain(hex));
    let (algorithm, hex) = parts.ok_or(io::ErrorKind::NotFound)?;
    open(&dir.join("node/var-lib"), Path::new(BLOBS).join(algorithm).join(hex))
}

/// A socket that the node has made, with a path that leads to this very socket while it is held.
pub struct Socket {
    _file: File,
    path: String,
}

impl Socket {
    pub fn open(folder: &Path, relative: impl AsRef<Path>) -> io::Result<Self> {
        #[cfg(target_os = "linux")]
        let flags = OFlags::PATH;
        #[cfg(not(target_os = "linux"))]
        let flags = OFlags::NONBLOCK;
        let file = open_below(folder, relative.as_ref(), flags)?;
        if !file.metadata()?.file_type().is_socket() {
            return Err(io::Error::other("it is no socket"));
        }
        Ok(Self { path: format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd()), _file: file })
    }
}

impl Deref for Socket {
    type Target = str;

    fn deref(&self) -> &str {
        &self.path
    }
}

fn open_below(folder: &Path, relative: &Path, last: OFlags) -> io::Result<File> {
    let mut file = File::open(folder)?;
    let mut steps = relative.components().peekable();
    while let Some(step) = steps.next() {
        let Component::Normal(name) = step else { return Err(io::ErrorKind::InvalidInput.into()) };
        let flags = if steps.peek().is_some() { OFlags::DIRECTORY } else { last };
        file = rustix::fs::openat(&file, name, flags | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?
            .into();
    }
    Ok(file)
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;
    use std::os::unix::net::{UnixListener, UnixStream};

    use super::*;

    #[test]
    fn no_link_leads_out_of_a_nodes_folder() {
        let top = tempfile::tempdir().unwrap();
        let node = top.path().join("node");
        fs::create_dir_all(node.join("logs")).unwrap();
        for file in ["secret", "node/logs/own"] {
            fs::write(top.path().join(file), "").unwrap();
        }
        symlink("../secret", node.join("file")).unwrap();
        symlink("..", node.join("folder")).unwrap();
        assert!(std::process::Command::new("mkfifo").arg(node.join("pipe")).status().unwrap().success());

        assert!(open(&node, "logs/own").is_ok());
        for path in ["file", "folder/secret", "../secret", "pipe", "logs"] {
            assert!(open(&node, path).is_err(), "{path}");
        }

        let _listeners =
            ["host.sock", "node/own.sock"].map(|it| UnixListener::bind(top.path().join(it)).unwrap());
        symlink("../host.sock", node.join("link.sock")).unwrap();
        assert!(Socket::open(&node, "link.sock").is_err());
        assert!(
            cfg!(not(target_os = "linux"))
                || UnixStream::connect(&*Socket::open(&node, "own.sock").unwrap()).is_ok()
        );
    }
}
