//! Putting a checkpoint in the place of a folder's present state.
//!
//! It is first unpacked beside that state, which reads and checks every block. One rename then
//! decides that it will take over. What follows is only renames, and whoever comes next finishes them.

use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt, lchown, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use indicatif::HumanBytes;
use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, XattrFlags};

use super::layout::{self, Layout, Role};
use super::packs::{self, Damage};
use super::store::{Latest, Store};
use super::tree::{Entry, Image, Kind, Tree};
use super::{fault_point, images};
use crate::sys::{files, parallel};

/// Holds nothing that is needed: a restore that was not decided, or what a finished one replaced.
const UNDECIDED: &str = "restore.partial";
const DECIDED: &str = "restore";
// In either of those:
const NEW: &str = "new";
/// Where the present state goes. It gets the second name once all has.
const LEAVING: &str = "leaving";
const OLD: &str = "old";

/// Whether [`Restore::finish`] has anything to do in this folder.
pub fn is_unfinished(top: &Path) -> bool {
    [DECIDED, UNDECIDED].iter().any(|name| top.join(name).exists())
}

/// The steps of a restore. Only one may be under way in a folder.
pub struct Restore<'a> {
    pub top: &'a Path,
    pub layout: Layout,
}

impl Restore<'_> {
    /// Unpacks a checkpoint, with those of its images that are not `present`. Nothing else is touched.
    /// `hold` keeps an image's shared layers for the node, and gives whether they are all there.
    pub fn prepare(
        &self,
        store: &Store,
        id: &str,
        present: &[Image],
        hold: impl Fn(&[String]) -> Result<bool>,
    ) -> Result<()> {
        let _lock = store.lock()?;
        self.roll_forward()?;
        let record = store.get(id)?;
        let unpacked = store.tree(&record).and_then(|tree| {
            for (image, parts) in &tree.images {
                for stack in parts.stacks.iter().filter(|stack| !stack.is_empty()) {
                    ensure!(hold(stack)?, Damage(format!("a layer of {} is missing", image.name)));
                }
            }
            self.unpack(&tree, &store.folder, present)
        });
        let Err(error) = unpacked.and_then(|()| sync_disk(self.top)) else { return Ok(()) };
        let _ = files::remove(&self.top.join(UNDECIDED));
        let shown = record.label();
        if let Some(Damage(how)) = error.downcast_ref() {
            let _ = store.set_latest(&Latest::default());
            anyhow::bail!("the checkpoint {shown} is damaged, so nothing was changed: {how}");
        }
        Err(error.context(format!("cannot unpack the checkpoint {shown}, so nothing was changed")))
    }

    /// Lets what was prepared take over. Nothing may be running in the folder. `id` is the
    /// checkpoint's, if it is in this folder's own `store`.
    pub fn commit(&self, store: &Store, id: Option<&str>) -> Result<()> {
        let _lock = store.lock()?;
        store.set_latest(&Latest { id: id.map(str::to_owned), log: None })?;
        rename(&self.top.join(UNDECIDED), &self.top.join(DECIDED))?;
        File::open(self.top)?.sync_all()?;
        self.roll_forward()
    }

    /// Completes a restore that was decided, and deletes what any other has left.
    pub fn finish(&self, store: &Store) -> Result<()> {
        let _lock = store.lock()?;
        self.roll_forward()
    }

    fn roll_forward(&self) -> Result<()> {
        let [decided, undecided] = [DECIDED, UNDECIDED].map(|name| self.top.join(name));
        if decided.exists() {
            if decided.join(LEAVING).exists() {
                self.move_out(b"", &decided.join(LEAVING))?;
                rename(&decided.join(LEAVING), &decided.join(OLD))?;
            }
            self.move_in(b"", &decided.join(NEW))?;
            rename(&decided, &undecided)?;
            File::open(self.top)?.sync_all()?;
        }
        fault_point()?;
        files::remove(&undecided)
    }

    pub(super) fn unpack(&self, tree: &Tree, packs: &Path, present: &[Image]) -> Result<()> {
        let (staging, new) = (self.top.join(UNDECIDED), self.top.join(UNDECIDED).join(NEW));
        let lacking = Vec::from_iter(tree.images.iter().filter(|(image, _)| !present.contains(image)));
        let files = Vec::from_iter(tree.entries.iter().filter_map(|entry| match &entry.kind {
            Kind::File(content) => Some((entry, content)),
            _ => None,
        }));
        let blobs = lacking.iter().flat_map(|(_, parts)| &parts.blobs).map(|digest| &tree.blobs[digest]);
        let bytes = files.iter().map(|(_, it)| *it).chain(blobs).map(|it| it.bytes_on_disk()).sum();
        packs::ensure_room(self.top, bytes).with_context(|| format!("it needs {}", HumanBytes(bytes)))?;

        for folder in [&staging, &new, &staging.join(LEAVING)] {
            make_folder(folder)?;
        }
        // These paths are plain: the tree has no entry below a link, and nobody else can enter here.
        let place = |entry: &Entry| path_in(&new, &entry.path);
        for entry in tree.entries.iter().filter(|entry| entry.kind == Kind::Folder) {
            make_folder(&place(entry))?;
        }
        parallel::map(&files, 1, |(entry, content)| content.append_to(&make_file(&place(entry))?, 0, packs))?;
        for entry in &tree.entries {
            match &entry.kind {
                Kind::Folder | Kind::File(_) => {}
                Kind::Symlink(target) => symlink(OsStr::from_bytes(target), place(entry))?,
                Kind::HardLink(first) => fs::hard_link(path_in(&new, first), place(entry))?,
                Kind::Special(device) => make_special(&place(entry), entry.mode, *device)?,
            }
        }
        let restored = new.join(self.layout.restored);
        if restored.parent().is_some_and(Path::is_dir) {
            make_folder(&restored)?;
            self.give_away(&restored, (0, 0))?;
            if !lacking.is_empty() {
                let [archive, stacks] = [Layout::IMAGES, Layout::STACKS].map(|name| restored.join(name));
                let all = Vec::from_iter(lacking.iter().flat_map(|(_, parts)| &parts.stacks));
                serde_json::to_writer(make_file(&stacks)?, &all)?;
                self.give_away(&stacks, (0, 0))?;
                images::write_archive(tree, &lacking, packs, &make_file(&archive)?)?;
                self.give_away(&archive, (0, 0))?;
            }
        }
        // Folders last, since they may forbid writing, or hand an ACL down.
        for entry in tree.entries.iter().rev().filter(|entry| !matches!(entry.kind, Kind::HardLink(_))) {
            let shown = OsStr::from_bytes(&entry.path).display();
            self.set_metadata(&place(entry), entry).with_context(|| format!("cannot restore {shown}"))?;
        }
        for path in children(&new, b"")?.iter().filter(|path| self.layout.role_of(path) == Role::Kept) {
            files::remove(&path_in(&new, path))?;
        }
        Ok(())
    }

    fn give_away(&self, path: &Path, (user, group): (u32, u32)) -> Result<()> {
        if self.layout.has_owners {
            lchown(path, Some(user), Some(group))?;
        }
        Ok(())
    }

    fn set_metadata(&self, path: &Path, entry: &Entry) -> Result<()> {
        // A change of owner clears capabilities and the setuid bit.
        self.give_away(path, entry.owner)?;
        for (name, value) in &entry.attributes {
            rustix::fs::lsetxattr(path, &name[..], value, XattrFlags::empty())?;
        }
        if !matches!(entry.kind, Kind::Symlink(_)) {
            fs::set_permissions(path, Permissions::from_mode(entry.mode & 0o7777))?;
        }
        let time = Timespec { tv_sec: entry.modified.0, tv_nsec: entry.modified.1.into() };
        let times = Timestamps { last_access: time, last_modification: time };
        Ok(rustix::fs::utimensat(CWD, path, &times, AtFlags::SYMLINK_NOFOLLOW)?)
    }

    /// Moves all that a checkpoint replaces from a shared folder to the same place in `leaving`.
    fn move_out(&self, folder: &[u8], leaving: &Path) -> Result<()> {
        fault_point()?;
        fs::create_dir_all(path_in(leaving, folder))?;
        for path in children(self.top, folder)? {
            match self.layout.role_of(&path) {
                Role::Kept => {}
                Role::Shared => self.move_out(&path, leaving)?,
                _ => rename(&path_in(self.top, &path), &path_in(leaving, &path))?,
            }
        }
        Ok(File::open(path_in(self.top, folder))?.sync_all()?)
    }

    fn move_in(&self, folder: &[u8], new: &Path) -> Result<()> {
        for path in children(new, folder)? {
            match self.layout.role_of(&path) {
                Role::Shared if path_in(self.top, &path).exists() => self.move_in(&path, new)?,
                _ => rename(&path_in(new, &path), &path_in(self.top, &path))?,
            }
        }
        Ok(File::open(path_in(self.top, folder))?.sync_all()?)
    }
}

fn path_in(top: &Path, path: &[u8]) -> PathBuf {
    top.join(OsStr::from_bytes(path))
}

fn children(top: &Path, folder: &[u8]) -> Result<Vec<Vec<u8>>> {
    let entries = fs::read_dir(path_in(top, folder))?;
    entries.map(|entry| Ok(layout::join(folder, entry?.file_name().as_bytes()))).collect()
}

fn rename(from: &Path, to: &Path) -> Result<()> {
    fault_point()?;
    fs::rename(from, to).with_context(|| format!("cannot move {}", from.display()))
}

fn make_folder(path: &Path) -> Result<()> {
    fault_point()?;
    Ok(fs::DirBuilder::new().mode(0o700).create(path)?)
}

fn make_file(path: &Path) -> Result<File> {
    fault_point()?;
    Ok(File::options().write(true).create_new(true).mode(0o600).open(path)?)
}

#[cfg(target_os = "linux")]
fn make_special(path: &Path, mode: u32, device: u64) -> Result<()> {
    use rustix::fs::{FileType, Mode};
    Ok(rustix::fs::mknodat(CWD, path, FileType::from_raw_mode(mode), Mode::empty(), device)?)
}

/// Only pods make these, and they need Linux.
#[cfg(not(target_os = "linux"))]
fn make_special(path: &Path, _: u32, _: u64) -> Result<()> {
    anyhow::bail!("{} is a special file", path.display())
}

/// One wait for the whole file system is far shorter than one for each of many files.
fn sync_disk(folder: &Path) -> Result<()> {
    let folder = File::open(folder)?;
    #[cfg(target_os = "linux")]
    rustix::fs::syncfs(&folder)?;
    #[cfg(not(target_os = "linux"))]
    rustix::fs::sync();
    Ok(folder.sync_all()?)
}
