//! The store on plain folders, with a stand-in for the cluster.

mod contents;
pub mod faults;
mod keeping;

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt, lchown, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use rustix::fs::XattrFlags;

use super::packs::BLOCK_BYTES;
use super::*;

fn role(path: &[&[u8]]) -> Role {
    match path {
        [b"objects"] | [b"node", b"volumes" | b"extra"] => Role::Saved,
        [b"node"] => Role::Shared,
        [b"node", b"restored" | b"cache"] => Role::Dropped,
        _ => Role::Kept,
    }
}

const LAYOUT: Layout =
    Layout { role, objects: "objects", volumes: "node/volumes", restored: "node/restored", has_owners: true };

/// A cluster whose objects never change, and whose writers do this just before they are paused.
#[derive(Default)]
struct Idle<'a> {
    last_write: Option<&'a dyn Fn()>,
    /// Called before each walk, if the writers cannot be paused.
    unstoppable: Option<&'a dyn Fn()>,
    mapped: HashSet<u64>,
}

impl ImageSource for Idle<'_> {
    fn open_blob(&self, _: &str) -> std::io::Result<File> {
        Err(std::io::ErrorKind::NotFound.into())
    }

    fn count_shared(&self, _: &[String]) -> Result<usize> {
        Ok(0)
    }
}

impl Source for Idle<'_> {
    fn log_end(&mut self, since: Option<&LogPosition>) -> Option<(LogPosition, bool)> {
        Some((LogPosition { file: String::new(), offset: 0 }, since.is_some()))
    }

    fn images(&mut self) -> Result<Option<Vec<Image>>> {
        Ok(None)
    }

    fn writers(&mut self) -> Result<Writers> {
        self.unstoppable.inspect(|write| write());
        Ok(Writers { mapped: self.mapped.clone(), are_all_paused: false })
    }

    fn pause(&mut self) -> Result<Writers> {
        self.last_write.inspect(|write| write());
        Ok(Writers { mapped: self.mapped.clone(), are_all_paused: self.unstoppable.is_none() })
    }

    fn resume(&mut self) -> Result<()> {
        Ok(())
    }
}

/// Each path with all that a restore brings back of it.
type Picture = BTreeMap<PathBuf, String>;

struct Folder {
    top: PathBuf,
    store: Store,
    _guard: Option<tempfile::TempDir>,
}

impl Folder {
    fn new() -> Self {
        let guard = tempfile::tempdir().unwrap();
        let folder = Self::at(guard.path());
        folder.write("objects/db", "objects");
        fs::create_dir_all(folder.top.join("node/volumes/a")).unwrap();
        Self { _guard: Some(guard), ..folder }
    }

    fn at(top: &Path) -> Self {
        Self { top: top.to_owned(), store: Store::of(top).unwrap(), _guard: None }
    }

    /// A path in the volume `a`.
    fn file(&self, name: impl AsRef<Path>) -> PathBuf {
        self.top.join("node/volumes/a").join(name)
    }

    fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) {
        crate::sys::files::write_below(&self.top, path, content).unwrap();
    }

    fn save_with(&self, mut source: Idle<'_>, request: Request) -> Result<Record> {
        self.store.save(&self.top, LAYOUT, &mut source, &request)
    }

    fn save(&self) -> Record {
        self.save_with(Idle::default(), Request::default()).unwrap()
    }

    fn save_as(&self, name: &str) -> Result<Record> {
        self.save_with(Idle::default(), Request { name: Some(name.to_owned()), ..Request::default() })
    }

    fn restorer(&self) -> Restore<'_> {
        Restore { top: &self.top, layout: LAYOUT }
    }

    /// The steps that the command takes. Gives the checkpoint of the state before.
    fn restore(&self, wanted: &str) -> Result<Record> {
        let id = self.store.get(wanted)?.id;
        self.restorer().prepare(&self.store, &id, &[], |_| Ok(true))?;
        let request = Request { replacement: Some(id.clone()), ..Request::default() };
        let present = self.save_with(Idle::default(), request)?;
        self.restorer().commit(&self.store, Some(&id)).map(|()| present)
    }

    fn picture(&self) -> Picture {
        let (mut picture, mut first_names) = (Picture::new(), BTreeMap::new());
        let parts = ["objects", "node/volumes", "node/extra"].map(|part| self.top.join(part));
        for entry in parts.iter().filter(|part| part.exists()).flat_map(walkdir::WalkDir::new) {
            let path = entry.unwrap().path().to_owned();
            picture.insert(path.strip_prefix(&self.top).unwrap().to_owned(), String::new());
        }
        for (name, text) in &mut picture {
            let path = self.top.join(name);
            let about = path.symlink_metadata().unwrap();
            let mut list = [0; 1024];
            let length = rustix::fs::llistxattr(&path, &mut list[..]).unwrap();
            let attributes =
                list[..length].split(|&byte| byte == 0).filter(|name| !name.is_empty()).map(|name| {
                    let mut value = [0; 1024];
                    let length = rustix::fs::lgetxattr(&path, name, &mut value[..]).unwrap();
                    (name.to_vec(), value[..length].to_vec())
                });
            *text = format!(
                "{:o} {}:{} {:?} {:?} {:?} {:?} {:?}",
                about.mode(),
                about.uid(),
                about.gid(),
                (!about.is_dir()).then(|| about.modified().unwrap()),
                first_names.entry(about.ino()).or_insert(name),
                fs::read_link(&path).ok(),
                about.is_file().then(|| blake3::hash(&fs::read(&path).unwrap())),
                BTreeMap::from_iter(attributes),
            );
        }
        picture
    }

    /// What a checkpoint holds. It is only unpacked, which spares the waits for the disk.
    fn picture_of(&self, id: &str) -> Picture {
        let guard = tempfile::tempdir().unwrap();
        let other = Self::at(guard.path());
        let tree = self.store.tree(&self.store.get(id).unwrap()).unwrap();
        other.restorer().unpack(&tree, &self.store.folder, &[]).unwrap();
        Self::at(&guard.path().join("restore.partial/new")).picture()
    }

    fn pack(&self, record: &Record) -> PathBuf {
        self.store.folder.join(format!("{}.pack", record.number))
    }
}

fn noise(seed: u64, bytes: usize) -> Vec<u8> {
    let mut data = vec![0; bytes];
    blake3::Hasher::new().update(&seed.to_le_bytes()).finalize_xof().fill(&mut data);
    data
}

fn overwrite(path: &Path, offset: u64, data: &[u8]) {
    File::options().write(true).open(path).unwrap().write_all_at(data, offset).unwrap();
}

fn let_files_settle() {
    std::thread::sleep(std::time::Duration::from_millis(600));
}
