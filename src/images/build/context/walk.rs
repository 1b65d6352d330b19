//! Finding the files of a context, without following a link out of it.

use std::collections::{HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::fs::{self, Metadata};
use std::hash::Hash;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, ensure};

use super::patterns::{self, Decider, Patterns};
use super::view::is_folder;
use super::{Context, clean, in_parallel};

const MAX_ENTRIES: usize = 1_000_000;
const MAX_LINKS: usize = 40;

/// What changes whenever a file does. No program can set a file's `ctime`, unlike its date.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Stamp {
    pub inode: u64,
    pub size: u64,
    pub changed: Duration,
    modified: Duration,
}

impl Stamp {
    pub fn of(about: &Metadata) -> Self {
        let time = |seconds: i64, nanos: i64| Duration::new(seconds.unsigned_abs(), nanos as u32);
        let (changed, modified) =
            (time(about.ctime(), about.ctime_nsec()), time(about.mtime(), about.mtime_nsec()));
        Self { inode: about.ino(), size: about.len(), changed, modified }
    }

    pub fn bytes(&self) -> [[u8; 8]; 4] {
        [self.inode, self.size, self.changed.as_nanos() as u64, self.modified.as_nanos() as u64]
            .map(u64::to_le_bytes)
    }
}

pub struct Entry {
    /// From the folder that was walked.
    pub path: Vec<u8>,
    /// With the file's type.
    pub mode: u32,
    /// A folder has none, since its own times change with its ignored files too.
    pub stamp: Stamp,
}

impl Entry {
    pub fn new(path: Vec<u8>, about: &Metadata) -> Self {
        Self {
            path,
            mode: about.mode(),
            stamp: if about.is_dir() { Stamp::default() } else { Stamp::of(about) },
        }
    }
}

pub fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

pub fn joined(folder: &[u8], name: &[u8]) -> Vec<u8> {
    if folder.is_empty() || name.is_empty() { [folder, name].concat() } else { [folder, name].join(&b'/') }
}

/// The folders above a path.
pub fn folders_above(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    (0..path.len()).rev().filter(|&at| path[at] == b'/').map(|at| &path[..at])
}

/// A file that is deleted while the context is read was simply not there.
pub fn unless_gone<T>(result: io::Result<T>, path: &Path) -> Result<Option<T>> {
    match result {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        other => other.map(Some).with_context(|| format!("cannot read {}", path.display())),
    }
}

/// Work that is done once, by the first thread that asks for it.
pub struct Once<K, V>(Mutex<HashMap<K, Slot<V>>>);

type Slot<V> = Arc<OnceLock<Result<Arc<V>>>>;

impl<K, V> Default for Once<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Hash + Eq, V> Once<K, V> {
    pub fn get(&self, key: K, make: impl FnOnce() -> Result<V>) -> Result<Arc<V>> {
        let slot = self.0.lock().unwrap_or_else(PoisonError::into_inner).entry(key).or_default().clone();
        slot.get_or_init(|| make().map(Arc::new)).as_ref().cloned().map_err(|error| anyhow!("{error:#}"))
    }
}

/// The folders that one command has read, by their whole paths. Each entry has only its name.
pub type Folders = Once<Vec<u8>, Vec<Entry>>;

fn read_folder(folder: &Path) -> Result<Vec<Entry>> {
    let mut entries = Vec::new();
    for entry in unless_gone(fs::read_dir(folder), folder)?.into_iter().flatten() {
        let entry = entry?;
        let about = unless_gone(entry.metadata(), folder)?
            .filter(|it| it.is_dir() || it.is_file() || it.is_symlink());
        entries.extend(about.map(|about| Entry::new(entry.file_name().into_vec(), &about)));
        ensure!(entries.len() <= MAX_ENTRIES, "{} holds over {MAX_ENTRIES} files", folder.display());
    }
    entries.sort_unstable_by(|a, b| a.path.cmp(&b.path));
    Ok(entries)
}

/// A folder that has yet to be read, with what the ignore file and the step's own patterns say of it.
struct Pending(Vec<u8>, Decider, Decider);

impl Context {
    /// All below a folder of the context that neither the ignore file nor `excluded` leaves out, in a fixed order.
    pub(super) fn walk(&self, root: &Path, excluded: &Patterns, folders: &Folders) -> Result<Vec<Entry>> {
        let (top, count) = (self.folder.join(root), AtomicUsize::new(0));
        let visit = |Pending(folder, ignorer, excluder): &Pending| {
            let real = joined(top.as_os_str().as_bytes(), folder);
            let (mut found, mut in_context) = (Vec::new(), joined(root.as_os_str().as_bytes(), folder));
            in_context.extend((!in_context.is_empty()).then_some(b'/'));
            let length = in_context.len();
            for entry in folders.get(real.clone(), || read_folder(as_path(&real)))?.iter() {
                in_context.truncate(length);
                in_context.extend_from_slice(&entry.path);
                let path = joined(folder, &entry.path);
                let ignorer = self.ignored.decider_below(*ignorer, &in_context);
                let excluder = excluded.decider_below(*excluder, &path);
                let is_kept = !self.ignored.excludes(ignorer) && !excluded.excludes(excluder);
                let is_entered = is_folder(entry.mode)
                    && self.ignored.may_keep(ignorer, &in_context)
                    && excluded.may_keep(excluder, &path);
                if is_kept || is_entered {
                    let pending = is_entered.then(|| Pending(path.clone(), ignorer, excluder));
                    found.push((Entry { path, ..*entry }, is_kept, pending));
                }
            }
            let total = count.fetch_add(found.len(), Ordering::Relaxed) + found.len();
            ensure!(total <= MAX_ENTRIES, "its context holds over {MAX_ENTRIES} files; add to .dockerignore");
            Ok(found)
        };
        let (mut entries, mut passed) = (Vec::new(), Vec::new());
        let mut level = vec![Pending(Vec::new(), self.ignored.decider(root), None)];
        while !level.is_empty() {
            for (entry, is_kept, pending) in
                in_parallel(&std::mem::take(&mut level), visit)?.into_iter().flatten()
            {
                level.extend(pending);
                if is_kept { &mut entries } else { &mut passed }.push(entry);
            }
        }
        // A folder that is left out is there all the same if something in it is kept.
        if !passed.is_empty() {
            let needed: HashSet<&[u8]> =
                entries.iter().flat_map(|entry| folders_above(&entry.path)).collect();
            passed.retain(|folder| needed.contains(&*folder.path));
            entries.append(&mut passed);
        }
        Ok(entries)
    }

    /// Where a path leads if the context is the root of all links; `None` if to nothing, or to an ignored file.
    pub(super) fn follow(&self, path: &Path) -> Result<Option<(PathBuf, Metadata)>> {
        let steps = |path: &Path| -> Vec<OsString> {
            let named =
                path.components().filter(|it| matches!(it, Component::Normal(_) | Component::ParentDir));
            named.rev().map(|step| step.as_os_str().to_owned()).collect()
        };
        let (mut real, mut rest, mut links) = (PathBuf::new(), steps(path), 0);
        while let Some(step) = rest.pop() {
            real = clean(&real.join(step));
            let whole = self.folder.join(&real);
            let Some(about) = unless_gone(whole.symlink_metadata(), &whole)? else { return Ok(None) };
            if !about.is_dir() && self.is_ignored(&real) {
                return Ok(None);
            }
            if about.is_symlink() {
                links += 1;
                ensure!(links <= MAX_LINKS, "the links of {} lead in a circle", path.display());
                let target = fs::read_link(whole)?;
                rest.extend(steps(&target));
                real = real.parent().filter(|_| target.is_relative()).map(Path::to_owned).unwrap_or_default();
            }
        }
        let about = self.folder.join(&real).symlink_metadata()?;
        Ok((about.is_dir() || about.is_file()).then_some((real, about)))
    }

    /// The paths that a source with wildcards stands for, sorted.
    pub(super) fn matches(&self, source: &Path) -> Result<Vec<PathBuf>> {
        let mut found = vec![PathBuf::new()];
        for step in source {
            let (is_match, mut next) = (patterns::name_matcher(&step.to_string_lossy())?, Vec::new());
            for path in found {
                let Some((real, _)) = self.follow(&path)? else { continue };
                let real = self.folder.join(real);
                for entry in unless_gone(fs::read_dir(&real), &real)?.into_iter().flatten() {
                    next.extend(
                        Some(entry?.file_name()).filter(|name| is_match(name)).map(|it| path.join(it)),
                    );
                }
            }
            ensure!(next.len() <= MAX_ENTRIES, "{} matches over {MAX_ENTRIES} files", source.display());
            found = next;
        }
        found.sort();
        Ok(found)
    }
}
