//! One walk over a folder, which stores the files that have changed since the last.
//!
//! Pods write there meanwhile, and are not trusted. So each step opens one name in a folder that is
//! already open, and follows no link.

use std::collections::{HashMap, HashSet};
use std::ffi::{CStr, OsStr};
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags, Stat};
use rustix::io::Errno;

use super::layout::{self, Layout, Role};
use super::packs::Writer;
use super::tree::{Content, Entry, Kind, Stamp};

const MAX_ENTRIES: usize = 1_000_000;
const MAX_DEPTH: usize = 256;
/// With the state folder's own path, it must stay below the kernel's 4,096.
const MAX_PATH_BYTES: usize = 3000;
/// A file's time is set when a write begins, and by a coarse clock.
const SETTLING: Duration = Duration::from_millis(500);
/// For file systems whose times are whole seconds.
const COARSE_SETTLING: Duration = Duration::from_secs(2);
/// A smaller file is read sooner than it is cloned.
const WORTH_A_CLONE: u64 = 4 << 20;
const MAX_CLONES: usize = 256;

/// When a file whose stamp is unchanged is read again.
#[derive(Clone, Copy)]
pub enum Reread<'a> {
    /// If it had not settled, or has one of these inodes. A write to a mapped page changes no stamp.
    Unsettled(&'a HashSet<u64>),
    /// Its writers have been paused since it was read.
    Never,
}

pub struct Scanner<'a> {
    top: &'a Path,
    layout: Layout,
    pack: &'a Writer,
    /// While this is set, large files are cloned there if the file system can, and are read later.
    pub clones_in: Option<&'a Path>,
    clones: HashMap<Stamp, File>,
    /// By the last walk.
    pub bytes_read: u64,
}

struct Walk<'a, 'b> {
    scanner: &'b mut Scanner<'a>,
    earlier: HashMap<u64, &'b Entry>,
    reread: Reread<'b>,
    began: SystemTime,
    entries: Vec<Entry>,
    /// The first path of each file that has several, by device and inode.
    linked: HashMap<(u64, u64), Vec<u8>>,
}

impl<'a> Scanner<'a> {
    pub fn new(top: &'a Path, layout: Layout, pack: &'a Writer) -> Self {
        Self { top, layout, pack, clones_in: None, clones: HashMap::new(), bytes_read: 0 }
    }

    /// `began` is a time before the mapped inodes were looked up.
    pub fn scan(&mut self, earlier: &[Entry], reread: Reread<'_>, began: SystemTime) -> Result<Vec<Entry>> {
        let files = earlier.iter().filter(|entry| matches!(entry.kind, Kind::File(_)));
        let (earlier, top) = (files.map(|entry| (entry.stamp.inode, entry)).collect(), File::open(self.top)?);
        self.bytes_read = 0;
        let mut walk =
            Walk { scanner: self, earlier, reread, began, entries: Vec::new(), linked: HashMap::new() };
        walk.folder(&top, b"", Role::Shared, 0)?;
        Ok(walk.entries)
    }

    /// Gives their content to the entries whose files were cloned.
    pub fn read_clones(self, entries: &mut [Entry]) -> Result<()> {
        for entry in entries {
            if let (Kind::File(content), Some(clone)) = (&mut entry.kind, self.clones.get(&entry.stamp)) {
                *content = Content::store(clone, entry.stamp.size, self.pack)?;
            }
        }
        Ok(())
    }

    fn content(&mut self, file: &File, stamp: Stamp) -> Result<Content> {
        let is_worth_it = stamp.size >= WORTH_A_CLONE && self.clones.len() < MAX_CLONES;
        if let Some(folder) = self.clones_in.filter(|_| is_worth_it) {
            match reflink(file, folder) {
                Some(clone) => {
                    self.clones.insert(stamp, clone);
                    return Ok(Content::default());
                }
                None => self.clones_in = None,
            }
        }
        let content = Content::store(file, stamp.size, self.pack)?;
        self.bytes_read += content.bytes_on_disk();
        Ok(content)
    }
}

/// A nameless copy that shares the file's blocks.
#[cfg(target_os = "linux")]
fn reflink(file: &File, folder: &Path) -> Option<File> {
    tempfile::tempfile_in(folder).ok().filter(|clone| rustix::fs::ioctl_ficlone(clone, file).is_ok())
}

#[cfg(not(target_os = "linux"))]
fn reflink(_: &File, _: &Path) -> Option<File> {
    None
}

impl Walk<'_, '_> {
    fn folder(&mut self, folder: &File, path: &[u8], role: Role, depth: usize) -> Result<()> {
        let mut names = Vec::new();
        for entry in Dir::read_from(folder)? {
            names.push(entry?.file_name().to_owned());
            ensure!(
                self.entries.len() + names.len() <= MAX_ENTRIES,
                "there are more than {MAX_ENTRIES} files"
            );
        }
        names.retain(|name| !matches!(name.to_bytes(), b"." | b".."));
        names.sort_unstable();
        names.dedup();
        for name in names {
            let path = layout::join(path, name.to_bytes());
            let role = if role == Role::Saved { role } else { self.scanner.layout.role_of(&path) };
            if matches!(role, Role::Dropped | Role::Kept) {
                continue;
            }
            let shown = || OsStr::from_bytes(&path[..path.len().min(200)]).display();
            ensure!(
                depth < MAX_DEPTH && path.len() <= MAX_PATH_BYTES,
                "{} is deeper than {MAX_DEPTH} folders, or longer than {MAX_PATH_BYTES} bytes",
                shown()
            );
            match self.entry(folder, &name, &path) {
                Ok(Some(inner)) => self.folder(&inner, &path, role, depth + 1)?,
                Ok(None) => {}
                // It was deleted or replaced just now, which its folder's stamp shows.
                Err(error) if matches!(error.downcast_ref(), Some(&(Errno::NOENT | Errno::LOOP))) => {}
                Err(error) => return Err(error).with_context(|| format!("cannot save {}", shown())),
            }
        }
        Ok(())
    }

    /// Notes what has this name, and gives it if it is a folder.
    fn entry(&mut self, folder: &File, name: &CStr, path: &[u8]) -> Result<Option<File>> {
        let about = rustix::fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW)?;
        let (kind, mut entry) = (FileType::from_raw_mode(about.st_mode), self.describe(path, &about));
        let link = (kind != FileType::Directory && about.st_nlink > 1).then(|| identity(&about));
        let mut inner = None;
        if let Some(first) = link.and_then(|link| self.linked.get(&link)) {
            entry.kind = Kind::HardLink(first.clone());
        } else if let Some(earlier) = self.unchanged(entry.stamp).filter(|_| kind == FileType::RegularFile) {
            entry = Entry { path: entry.path, ..earlier.clone() };
        } else if matches!(kind, FileType::RegularFile | FileType::Directory) {
            let flags =
                OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
            let file = File::from(rustix::fs::openat(folder, name, flags, Mode::empty())?);
            let opened = rustix::fs::fstat(&file)?;
            if FileType::from_raw_mode(opened.st_mode) != kind {
                return Ok(None);
            }
            entry = Entry { attributes: attributes(&file)?, ..self.describe(path, &opened) };
            match kind {
                FileType::Directory => (entry.kind, inner) = (Kind::Folder, Some(file)),
                _ => entry.kind = Kind::File(self.scanner.content(&file, entry.stamp)?),
            }
        } else if kind == FileType::Symlink {
            entry.kind = Kind::Symlink(rustix::fs::readlinkat(folder, name, Vec::new())?.into_bytes());
        }
        if let Some(link) = link {
            self.linked.entry(link).or_insert_with(|| path.to_vec());
        }
        self.entries.push(entry);
        Ok(inner)
    }

    fn unchanged(&self, stamp: Stamp) -> Option<&Entry> {
        let earlier = self.earlier.get(&stamp.inode).copied().filter(|earlier| earlier.stamp == stamp)?;
        match self.reread {
            Reread::Unsettled(mapped) if !earlier.is_settled || mapped.contains(&stamp.inode) => None,
            _ => Some(earlier),
        }
    }

    #[allow(clippy::unnecessary_cast, reason = "the types differ between systems")]
    fn describe(&self, path: &[u8], about: &Stat) -> Entry {
        let changed = (about.st_ctime as i64, about.st_ctime_nsec as u32);
        let stamp = Stamp { inode: about.st_ino as u64, changed, size: about.st_size as u64 };
        let settling = if changed.1 == 0 { COARSE_SETTLING } else { SETTLING };
        let settles = UNIX_EPOCH + Duration::new(changed.0.max(0) as u64, changed.1) + settling;
        Entry {
            path: path.to_vec(),
            mode: about.st_mode as u32,
            owner: if self.scanner.layout.has_owners { (about.st_uid, about.st_gid) } else { (0, 0) },
            modified: (about.st_mtime as i64, about.st_mtime_nsec as u32),
            attributes: Vec::new(),
            kind: Kind::Special(about.st_rdev as u64),
            stamp,
            is_settled: settles < self.began
                && matches!(self.reread, Reread::Unsettled(mapped) if !mapped.contains(&stamp.inode)),
        }
    }
}

#[allow(clippy::unnecessary_cast, reason = "the types differ between systems")]
fn identity(about: &Stat) -> (u64, u64) {
    (about.st_dev as u64, about.st_ino as u64)
}

/// The extended attributes, which hold ACLs and capabilities too.
fn attributes(file: &File) -> Result<Vec<(Vec<u8>, Vec<u8>)>> {
    /// The kernel's limit for the list, and for each value.
    const MAX_BYTES: usize = 64 * 1024;
    if matches!(rustix::fs::flistxattr_query(file), Ok(0) | Err(Errno::NOTSUP)) {
        return Ok(Vec::new());
    }
    let (mut names, mut value, mut found) = (vec![0; MAX_BYTES], vec![0; MAX_BYTES], Vec::new());
    let length = rustix::fs::flistxattr(file, &mut names[..])?;
    // A label is the machine's own affair.
    let is_wanted = |name: &&[u8]| !name.is_empty() && *name != b"security.selinux";
    for name in names[..length].split(|&byte| byte == 0).filter(is_wanted) {
        match rustix::fs::fgetxattr(file, name, &mut value[..]) {
            Ok(length) => found.push((name.to_vec(), value[..length].to_vec())),
            Err(Errno::NODATA) => {}
            Err(error) => return Err(error.into()),
        }
    }
    found.sort();
    Ok(found)
}
