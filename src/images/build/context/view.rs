//! A folder that holds just the files that a step may see.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::{self, OpenOptions, Permissions};
use std::io::{Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt, symlink};
use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::in_parallel;
use super::table::{Digest, Table};
use super::walk::{as_path, folders_above, unless_gone};
use crate::sys::files;

const TYPE: u32 = 0o170_000;
const FOLDER: u32 = 0o040_000;
const REGULAR: u32 = 0o100_000;
const LINK: u32 = 0o120_000;

/// A file, folder or link. In a list, each comes after its folder.
#[derive(Clone, Serialize, Deserialize)]
pub struct File {
    /// In the view.
    pub path: Vec<u8>,
    /// With its type.
    pub mode: u32,
    pub size: u64,
    pub digest: Digest,
    pub origin: Origin,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Origin {
    /// Not a `PathBuf`, which serde takes only as UTF-8.
    Path(OsString),
    Text(String),
}

pub fn is_folder(mode: u32) -> bool {
    mode & TYPE == FOLDER
}

impl File {
    pub fn folder(path: Vec<u8>) -> Self {
        Self {
            path,
            mode: FOLDER | 0o755,
            size: 0,
            digest: Digest::default(),
            origin: Origin::Path(OsString::new()),
        }
    }

    pub fn text(path: Vec<u8>, text: &str) -> Self {
        let (digest, size) = (blake3::hash(text.as_bytes()).into(), text.len() as u64);
        Self { path, mode: REGULAR | 0o644, size, digest, origin: Origin::Text(text.to_owned()) }
    }

    pub fn path(&self) -> &Path {
        as_path(&self.path)
    }

    pub fn is_link(&self) -> bool {
        self.mode & TYPE == LINK
    }

    /// Its row in a table of what a view or a layer holds. A folder's key ends with a slash.
    pub fn row(&self) -> (Vec<u8>, Digest) {
        let mut state = self.digest;
        state.iter_mut().zip(self.mode.to_le_bytes()).for_each(|(byte, mode)| *byte ^= mode);
        ([&self.path[..], if is_folder(self.mode) { b"/" } else { b"" }].concat(), state)
    }

    pub fn is_in(&self, table: &Table) -> bool {
        let (key, state) = self.row();
        table.get(&key) == Some(&state)
    }
}

/// A digest of the files' names, modes and contents.
pub fn digest<'a>(files: impl IntoIterator<Item = &'a File>) -> String {
    let mut bytes = Vec::new();
    for file in files {
        for part in [&file.path[..], &[0], &file.mode.to_le_bytes(), &file.digest] {
            bytes.extend_from_slice(part);
        }
    }
    blake3::hash(&bytes).to_string()
}

/// The files that pass a test, with the folders above them.
pub fn subset<'a>(files: &[&'a File], is_wanted: impl Fn(&File) -> bool) -> Vec<&'a File> {
    let (mut folders, mut subset) = (HashSet::new(), Vec::new());
    for file in files.iter().rev() {
        if is_wanted(file) || is_folder(file.mode) && folders.contains(&*file.path) {
            folders.extend(folders_above(&file.path).next());
            subset.push(*file);
        }
    }
    subset.reverse();
    subset
}

/// Gives the digest of a file's content or a link's target, while it copies that; `None` if it is gone.
pub fn read(path: &Path, mode: u32, copy: Option<&Path>) -> Result<Option<Digest>> {
    if mode & TYPE == LINK {
        let Some(target) = unless_gone(fs::read_link(path), path)? else { return Ok(None) };
        copy.map(|copy| symlink(&target, copy)).transpose()?;
        return Ok(Some(blake3::hash(target.as_os_str().as_bytes()).into()));
    }
    // It may have been replaced since it was listed.
    let opened = OpenOptions::new().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path);
    let Some(mut file) = unless_gone(opened, path)? else { return Ok(None) };
    let mut copy = copy.map(fs::File::create_new).transpose()?;
    let (mut hasher, mut buffer) = (blake3::Hasher::new(), [0; 32 * 1024]);
    while let count @ 1.. =
        file.read(&mut buffer).with_context(|| format!("cannot read {}", path.display()))?
    {
        hasher.update(&buffer[..count]);
        copy.as_mut().map(|copy| copy.write_all(&buffer[..count])).transpose()?;
    }
    if let Some(copy) = copy {
        copy.set_modified(file.metadata()?.modified()?)?;
        copy.set_permissions(Permissions::from_mode(mode & !TYPE))?;
    }
    Ok(Some(hasher.finalize().into()))
}

/// Makes a folder that holds what `before` says hold these files instead. It gives `false` if one of
/// them has changed since it was listed, so that the view is not what its digest says.
pub fn update(view: &Path, before: &Table, files: &[File]) -> Result<bool> {
    let keys: HashSet<Vec<u8>> =
        files.iter().filter(|_| !before.is_empty()).map(|file| file.row().0).collect();
    for gone in before.keys().filter(|key| !keys.contains(*key)) {
        files::remove(&view.join(as_path(gone)))?;
    }
    let changed = files.iter().filter(|file| !file.is_in(before));
    let (folders, others): (Vec<&File>, Vec<&File>) = changed.partition(|file| is_folder(file.mode));
    fs::create_dir_all(view)?;
    in_parallel(&folders, |folder| Ok(fs::create_dir_all(view.join(folder.path()))?))?;
    let are_same = in_parallel(&others, |file| {
        let copy = view.join(file.path());
        if before.contains_key(&file.path) {
            fs::remove_file(&copy)?;
        }
        match &file.origin {
            Origin::Path(path) => Ok(read(path.as_ref(), file.mode, Some(&copy))? == Some(file.digest)),
            Origin::Text(text) => {
                fs::write(&copy, text)?;
                fs::set_permissions(copy, Permissions::from_mode(file.mode & !TYPE))?;
                Ok(true)
            }
        }
    })?;
    // Last, and from the inside, since a folder may be read-only.
    for folder in folders.iter().rev() {
        fs::set_permissions(view.join(folder.path()), Permissions::from_mode(folder.mode & !TYPE))?;
    }
    Ok(are_same.into_iter().all(|is_same| is_same))
}
