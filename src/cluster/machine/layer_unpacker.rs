//! Unpacks a layer's archive into a folder that an overlay in a user namespace can use as it is.
//!
//! containerd unpacks onto the layers below, so it can follow their links and take their folders' modes. An
//! archive that leans on any of that is refused here, and left to containerd. That rule also keeps every
//! path inside the folder: a file is made only in a folder that this very archive has made.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io::{self, BufReader, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, lchown, symlink};
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{AtFlags, CWD, FileType, Mode, Timespec, Timestamps, XattrFlags, lsetxattr, mknodat};
use tar::{Entry, EntryType};

use super::node_files;

/// Begins the name of an entry that deletes a file of the layers below.
const WHITEOUT: &[u8] = b".wh.";
/// Follows that in the entry which hides all that the layers below have in its folder.
const OPAQUE: &[u8] = b".wh..opq";

/// Unpacks the standard input, with the owners that the node of the cluster in `dir` has. The process must
/// have only one thread.
pub fn run(dir: &Path, to: &Path) -> Result<u8> {
    node_files::enter(dir)?;
    let mut input = BufReader::with_capacity(64 * 1024, io::stdin());
    unpack(&mut input, to)?;
    // The padding is part of what is digested.
    io::copy(&mut input, &mut io::sink())?;
    rustix::fs::syncfs(File::open(to)?)?;
    Ok(0)
}

fn unpack(archive: impl Read, to: &Path) -> Result<()> {
    fs::create_dir(to)?;
    lchown(to, Some(0), Some(0))?;
    fs::set_permissions(to, Permissions::from_mode(0o755))?;
    let mut layer = Layer { top: to, folders: HashMap::from([(to.to_owned(), 0)]) };
    for entry in tar::Archive::new(archive).entries()? {
        let mut entry = entry?;
        layer.add(&mut entry).with_context(|| entry.path_bytes().escape_ascii().to_string())?;
    }
    layer.folders.iter().try_for_each(|(folder, seconds)| set_time(folder, *seconds))
}

struct Layer<'a> {
    top: &'a Path,
    /// Each with its time, which is set once all is in it.
    folders: HashMap<PathBuf, u64>,
}

impl Layer<'_> {
    /// Where the archive's file of this name goes.
    fn place(&self, name: &Path) -> Result<PathBuf> {
        ensure!(name.components().all(|step| step != Component::ParentDir), "it leads upwards");
        let mut path = self.top.to_owned();
        path.extend(name.components().filter(|step| matches!(step, Component::Normal(_))));
        let is_in_own_folder = path.parent().is_some_and(|folder| self.folders.contains_key(folder));
        ensure!(is_in_own_folder || path == self.top, "its folder is not in this layer");
        Ok(path)
    }

    fn add(&mut self, entry: &mut Entry<'_, impl Read>) -> Result<()> {
        let header = entry.header().clone();
        if header.entry_type() == EntryType::XGlobalHeader {
            return Ok(());
        }
        let path = self.place(&entry.path()?)?;
        if path == self.top {
            return Ok(());
        }
        if let Some(hidden) = path.file_name().and_then(|name| name.as_bytes().strip_prefix(WHITEOUT)) {
            return self.hide(&path, hidden);
        }
        let attributes = attributes(entry)?;
        let target = || anyhow::Ok(entry.link_name()?.context("it has no target")?.into_owned());
        match header.entry_type() {
            EntryType::Directory => {
                if self.folders.insert(path.clone(), header.mtime()?).is_none() {
                    fs::create_dir(&path)?;
                }
            }
            EntryType::Regular => drop(io::copy(entry, &mut File::create_new(&path)?)?),
            EntryType::Symlink => symlink(target()?, &path)?,
            EntryType::Link => return Ok(fs::hard_link(self.place(&target()?)?, &path)?),
            EntryType::Fifo => mknodat(CWD, &path, FileType::Fifo, Mode::empty(), 0)?,
            // containerd too leaves these out in a user namespace.
            EntryType::Char | EntryType::Block => return Ok(()),
            other => bail!("it is of the type {other:?}"),
        }
        // A change of owner clears capabilities and the setuid bit.
        lchown(&path, Some(nodes_id(header.uid()?)?), Some(nodes_id(header.gid()?)?))?;
        for (name, value) in attributes {
            lsetxattr(&path, name, &value, XattrFlags::empty())?;
        }
        if header.entry_type() != EntryType::Symlink {
            fs::set_permissions(&path, Permissions::from_mode(header.mode()? & 0o7777))?;
        }
        set_time(&path, header.mtime()?)
    }

    /// Turns OCI's marks for what is deleted into the overlay's.
    fn hide(&self, entry: &Path, hidden: &[u8]) -> Result<()> {
        let folder = entry.parent().unwrap_or(self.top);
        if hidden == OPAQUE {
            ensure!(folder != self.top, "an overlay cannot hide all that is below it");
            return Ok(lsetxattr(folder, "user.overlay.opaque", b"y", XattrFlags::empty())?);
        }
        let path = folder.join(OsStr::from_bytes(hidden));
        Ok(mknodat(CWD, &path, FileType::CharacterDevice, Mode::empty(), 0)?)
    }
}

/// No node has the upper half of the ids, which here begins with the machine's root.
fn nodes_id(id: u64) -> Result<u32> {
    Ok(i32::try_from(id).context("no node has its owner")?.cast_unsigned())
}

fn attributes(entry: &mut Entry<'_, impl Read>) -> Result<Vec<(String, Vec<u8>)>> {
    let mut attributes = Vec::new();
    for extension in entry.pax_extensions()?.into_iter().flatten() {
        let extension = extension?;
        let key = extension.key()?;
        ensure!(!key.starts_with("GNU.sparse.") && !key.contains(".overlay."), "it has {key}");
        if let Some(name) = key.strip_prefix("SCHILY.xattr.") {
            attributes.push((name.to_owned(), extension.value_bytes().to_vec()));
        }
    }
    Ok(attributes)
}

fn set_time(path: &Path, seconds: u64) -> Result<()> {
    let time = Timespec { tv_sec: seconds.try_into()?, tv_nsec: 0 };
    let times = Timestamps { last_access: time, last_modification: time };
    Ok(rustix::fs::utimensat(CWD, path, &times, AtFlags::SYMLINK_NOFOLLOW)?)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{FileTypeExt, MetadataExt};

    use super::*;

    /// Unpacks entries of a type, a name, and a link's target or a file's content, into `layer`.
    fn unpacked(entries: &[(EntryType, &str, &str)]) -> Option<(tempfile::TempDir, Result<()>)> {
        if !rustix::process::geteuid().is_root() {
            testbed::skip("only root can give files away");
            return None;
        }
        let mut archive = tar::Builder::new(Vec::new());
        for (kind, name, text) in entries {
            let mut header = tar::Header::new_ustar();
            header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
            header.set_entry_type(*kind);
            header.set_mode(0o4750);
            header.set_uid(999);
            header.set_gid(70);
            header.set_mtime(0);
            let is_link = matches!(kind, EntryType::Link | EntryType::Symlink);
            let (content, target) = if is_link { ("", *text) } else { (*text, "") };
            header.as_old_mut().linkname[..target.len()].copy_from_slice(target.as_bytes());
            header.set_size(content.len() as u64);
            header.set_cksum();
            archive.append(&header, content.as_bytes()).unwrap();
        }
        let top = tempfile::tempdir().unwrap();
        fs::write(top.path().join("outside"), "the host's").unwrap();
        let result = unpack(&archive.into_inner().unwrap()[..], &top.path().join("layer"));
        Some((top, result))
    }

    #[test]
    fn files_keep_their_owners_modes_times_and_links_and_deletions_become_the_overlays() {
        let Some((top, result)) = unpacked(&[
            (EntryType::Directory, "./", ""),
            (EntryType::Directory, "./bin/", ""),
            (EntryType::XHeader, "pax", "30 SCHILY.xattr.user.note=yes\n"),
            (EntryType::Regular, "./bin/ping", "program"),
            (EntryType::Link, "/bin/same", "bin/ping"),
            (EntryType::Symlink, "bin/link", "/etc/passwd"),
            (EntryType::Regular, "bin/.wh..wh..opq", ""),
            (EntryType::Regular, ".wh.gone", ""),
        ]) else {
            return;
        };
        result.unwrap();
        let path = |name| top.path().join("layer").join(name);
        let about = |name| path(name).symlink_metadata().unwrap();
        let state = |name| (about(name).uid(), about(name).gid(), about(name).mode(), about(name).mtime());
        assert_eq!(
            ["", "bin", "bin/ping", "bin/link"].map(state),
            [(0, 0, 0o40755, 0), (999, 70, 0o44750, 0), (999, 70, 0o104750, 0), (999, 70, 0o120777, 0)]
        );
        assert_eq!(fs::read_to_string(path("bin/same")).unwrap(), "program");
        assert_eq!(about("bin/same").ino(), about("bin/ping").ino());
        assert!(about("gone").file_type().is_char_device() && about("gone").rdev() == 0);
        let attribute = |name, key| {
            let mut value = [0; 16];
            let length = rustix::fs::lgetxattr(path(name), key, &mut value[..]).unwrap();
            value[..length].to_vec()
        };
        assert_eq!(attribute("bin", "user.overlay.opaque"), b"y");
        assert_eq!(attribute("bin/ping", "user.note"), b"yes");
    }

    #[test]
    fn an_archive_that_needs_what_it_did_not_make_is_refused_and_reaches_nothing_outside() {
        let up = (EntryType::Symlink, "up", "..");
        for entries in [
            &[(EntryType::Regular, "lib/file", "")][..],
            &[(EntryType::Link, "same", "of-a-lower-layer")],
            &[(EntryType::Regular, "../outside", "")],
            &[(EntryType::Link, "same", "../outside")],
            &[up, (EntryType::Regular, "up/planted", "")],
            &[up, (EntryType::Link, "same", "up/outside")],
            &[up, (EntryType::Directory, "up", ""), (EntryType::Regular, "up/planted", "")],
            &[(EntryType::Symlink, "file", "../outside"), (EntryType::Regular, "file", "")],
            &[(EntryType::Regular, ".wh...", "")],
            &[
                (EntryType::XHeader, "pax", "40 SCHILY.xattr.user.overlay.redirect=/\n"),
                (EntryType::Directory, "a", ""),
            ],
        ] {
            let Some((top, result)) = unpacked(entries) else { return };
            assert!(result.is_err(), "{entries:?}");
            let outside = top.path().join("outside");
            assert_eq!(fs::read_to_string(&outside).unwrap(), "the host's");
            assert_eq!(outside.metadata().map(|it| (it.uid(), it.nlink())).unwrap(), (0, 1));
            assert_eq!(fs::read_dir(top.path()).unwrap().count(), 2);
        }
    }
}
