//! The private folder in which helm or kustomize works.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::sys::files::{scratch, write_below};

/// It holds Secrets, so it is deleted however this process ends, even by SIGKILL.
pub struct Workspace {
    folder: TempDir,
    /// Deletes the folder once its input closes.
    cleaner: Child,
}

impl Workspace {
    pub fn new() -> Result<Self> {
        let folder = scratch()?;
        // Not `spawn::command`: this one child has to outlive xianyun and its process group.
        let cleaner = Command::new("/bin/sh")
            .args(["-c", r#"trap '' HUP INT TERM; read -r _; exec rm -rf -- "$0""#])
            .arg(folder.path())
            .current_dir("/")
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .context("cannot start /bin/sh")?;
        Ok(Self { folder, cleaner })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    pub fn write(&self, path: impl AsRef<Path>, bytes: impl AsRef<[u8]>) -> Result<()> {
        write_below(self.path(), path, bytes)
    }
}

impl Drop for Workspace {
    fn drop(&mut self) {
        // Waiting closes its input.
        let _ = self.cleaner.wait();
    }
}
