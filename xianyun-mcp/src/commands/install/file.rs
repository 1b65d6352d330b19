//! Reads a client's configuration, and replaces it in one step.

use std::fs;
use std::io::{self, ErrorKind, Write};
use std::path::{self, Path, PathBuf};

use tempfile::NamedTempFile;

use super::Error;
use crate::files;

const BOM: &str = "\u{feff}";

pub(super) struct ConfigFile {
    /// Past any symbolic links, so that one into a dotfiles repository stays a link.
    path: PathBuf,
    /// Empty if there is no file yet.
    original: String,
}

impl ConfigFile {
    pub(super) fn read(path: &Path) -> Result<Self, Error> {
        let read = || {
            // First, since it also finds a loop of links.
            let original = read_if_present(path)?;
            let mut path = path::absolute(path)?;
            while let Ok(target) = path.read_link() {
                path.pop();
                path.push(target);
            }
            Ok(Self { path, original })
        };
        read().map_err(|source| Error::Unreadable { path: path.into(), source })
    }

    pub(super) fn text(&self) -> &str {
        self.original.trim_start_matches(BOM)
    }

    pub(super) fn replace(&self, text: &str) -> Result<(), Error> {
        self.write(text).map_err(|source| Error::Unwritable { path: self.path.clone(), source })
    }

    fn write(&self, text: &str) -> io::Result<()> {
        let folder = self.path.parent().ok_or(ErrorKind::IsADirectory)?;
        fs::create_dir_all(folder)?;
        // For its owner alone unless it had other permissions: these files come to hold tokens.
        let mut new = NamedTempFile::new_in(folder)?;
        if let Ok(old) = fs::metadata(&self.path) {
            if old.permissions().readonly() {
                return Err(io::Error::other("it is read-only; `mcp install --print` shows the entry"));
            }
            #[cfg(unix)]
            {
                use std::os::unix::fs::{MetadataExt, fchown};
                fchown(&new, Some(old.uid()), Some(old.gid()))?;
            }
            new.as_file().set_permissions(old.permissions())?;
        }
        if self.original.starts_with(BOM) {
            new.write_all(BOM.as_bytes())?;
        }
        new.write_all(text.as_bytes())?;
        new.as_file().sync_all()?;
        // A running client saves its own state to the same file.
        if read_if_present(&self.path)? != self.original {
            return Err(io::Error::other("another program has just changed it; try again"));
        }
        new.persist(&self.path)?;
        Ok(())
    }
}

fn read_if_present(path: &Path) -> io::Result<String> {
    match fs::metadata(path) {
        Ok(found) if found.is_file() => files::read_verbatim(path),
        Ok(_) => Err(io::Error::other("it is not a regular file")),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(String::new()),
        Err(error) => Err(error),
    }
}
