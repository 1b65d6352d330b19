//! The store on plain folders, with a stand-in for the cluster.

pub mod faults;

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

#[test]
fn every_kind_of_file_comes_back_as_it_was() {
    let folder = Folder::new();
    let set = |name, attribute, value: &[u8]| {
        rustix::fs::setxattr(folder.file(name), attribute, value, XattrFlags::empty()).unwrap();
    };
    folder.write(folder.file("deep/er/large"), noise(1, 20 * BLOCK_BYTES + 7));
    folder.write(folder.file(OsStr::from_bytes(b"not \xff text\n")), "");
    folder.write(folder.file("program"), "#!/bin/sh");
    fs::hard_link(folder.file("program"), folder.file("deep/same")).unwrap();
    symlink("../nowhere", folder.file("link")).unwrap();
    assert!(Command::new("mkfifo").arg(folder.file("pipe")).status().unwrap().success());
    std::os::unix::net::UnixListener::bind(folder.file("socket")).unwrap();
    File::create(folder.file("sparse")).unwrap().set_len(64 << 20).unwrap();
    overwrite(&folder.file("sparse"), 40 << 20, b"island");
    set("program", "user.note", b"\0binary");
    set("deep", "user.empty", b"");
    if rustix::process::geteuid().is_root() {
        for name in ["program", "link", "deep", "pipe"] {
            lchown(folder.file(name), Some(999), Some(70)).unwrap();
        }
        // CAP_NET_BIND_SERVICE.
        set("program", "security.capability", &[[1, 0, 0, 2], [0, 4, 0, 0], [0; 4], [0; 4], [0; 4]].concat());
    }
    for (name, mode) in [("program", 0o6751), ("deep", 0o3770)] {
        fs::set_permissions(folder.file(name), fs::Permissions::from_mode(mode)).unwrap();
    }
    let (before, saved) = (folder.picture(), folder.save());

    fs::remove_dir_all(folder.file("")).unwrap();
    for later in ["node/volumes/b/x", "node/extra/x", "node/cache/x", "node/kept", "keys"] {
        folder.write(later, "");
    }
    let after = folder.picture();
    let present = folder.restore(&saved.id).unwrap();
    assert_eq!(folder.picture(), before);
    assert!(folder.file("sparse").metadata().unwrap().blocks() * 512 <= 2 * BLOCK_BYTES as u64);
    let left = ["node/cache", "node/kept", "keys"].map(|path| folder.top.join(path).exists());
    assert_eq!(left, [false, true, true]);
    assert_eq!(folder.picture_of(&present.id), after);
}

#[test]
fn no_link_is_followed_in_either_direction() {
    let folder = Folder::new();
    folder.write("outside/file", noise(1, 100_000));
    folder.write(folder.file("swapped/file"), "inside");
    let plain = folder.save();
    let swap = || {
        fs::remove_dir_all(folder.file("swapped")).unwrap();
        symlink(folder.top.join("outside"), folder.file("swapped")).unwrap();
        symlink(folder.top.join("outside/file"), folder.file("file")).unwrap();
    };
    folder.write(folder.file("change"), "");
    let linked = folder.save_with(Idle { last_write: Some(&swap), ..Idle::default() }, Request::default());
    assert!(linked.unwrap().bytes < 10_000);

    folder.restore(&plain.id).unwrap();
    assert_eq!(fs::read(folder.top.join("outside/file")).unwrap(), noise(1, 100_000));
    assert_eq!(fs::read(folder.file("swapped/file")).unwrap(), b"inside");
}

#[test]
fn a_checkpoint_costs_what_changed_inside_a_file_or_among_many() {
    let folder = Folder::new();
    folder.write(folder.file("large"), noise(0, 200 * BLOCK_BYTES));
    (1..5000).for_each(|n| folder.write(folder.file(format!("many/{n}")), noise(n, 10)));
    let_files_settle();
    let first = folder.save();
    overwrite(&folder.file("large"), 100 * BLOCK_BYTES as u64 + 5, b"changed");
    fs::rename(folder.file("large"), folder.file("renamed")).unwrap();
    let second = folder.save();
    assert!(
        first.bytes > 200 * BLOCK_BYTES as u64 && second.bytes < 3 * BLOCK_BYTES as u64,
        "{}",
        second.bytes
    );
    assert_eq!(folder.picture_of(&second.id), folder.picture());
}

#[test]
fn a_checkpoint_is_reused_until_something_changes() {
    let folder = Folder::new();
    folder.write(folder.file("rows"), "one");
    let_files_settle();
    let first = folder.save();
    folder.write("objects/db", "a lease was renewed");
    assert_eq!(folder.save().id, first.id);

    // Neither the size nor the time tells.
    let time = folder.file("rows").metadata().unwrap().modified().unwrap();
    overwrite(&folder.file("rows"), 0, b"two");
    File::open(folder.file("rows")).unwrap().set_modified(time).unwrap();
    let second = folder.save();
    assert_ne!(second.id, first.id);
    assert_eq!(folder.picture_of(&second.id), folder.picture());
}

#[test]
#[allow(unsafe_code)]
fn a_write_through_memory_is_saved() {
    use std::os::fd::AsRawFd;
    let folder = Folder::new();
    folder.write(folder.file("mapped"), "...");
    let file = File::options().read(true).write(true).open(folder.file("mapped")).unwrap();
    let access = libc::PROT_READ | libc::PROT_WRITE;
    // SAFETY: a new mapping, of a file that nothing shortens.
    let memory =
        unsafe { libc::mmap(std::ptr::null_mut(), 3, access, libc::MAP_SHARED, file.as_raw_fd(), 0) };
    assert_ne!(memory, libc::MAP_FAILED);
    // SAFETY: the mapping is never undone.
    let write = |byte| unsafe { memory.cast::<u8>().write_volatile(byte) };
    write(b'1');
    let_files_settle();
    let mapped = HashSet::from([file.metadata().unwrap().ino()]);
    folder.save_with(Idle { mapped, ..Idle::default() }, Request::default()).unwrap();
    write(b'2');
    // By now its writer has gone.
    assert_eq!(folder.picture_of(&folder.save().id), folder.picture());
}

#[test]
fn it_holds_the_instant_of_the_pause() {
    let folder = Folder::new();
    folder.write(folder.file("log"), noise(1, 80 * BLOCK_BYTES));
    folder.write(folder.file("gone"), "");
    let write = || {
        folder.write(folder.file("log"), noise(2, 80 * BLOCK_BYTES));
        fs::rename(folder.file("gone"), folder.file("moved")).unwrap();
    };
    let saved = folder.save_with(Idle { last_write: Some(&write), ..Idle::default() }, Request::default());
    assert_eq!(folder.picture_of(&saved.unwrap().id), folder.picture());
    assert!(folder.store.bytes().unwrap() < 90 * BLOCK_BYTES as u64, "the first copy is freed");
}

#[test]
fn writers_that_neither_pause_nor_rest_give_no_checkpoint() {
    let (folder, count) = (Folder::new(), std::cell::Cell::new(0));
    let write = || folder.write(folder.file("log"), count.replace(count.get() + 1).to_string());
    let error = folder.save_with(Idle { unstoppable: Some(&write), ..Idle::default() }, Request::default());
    assert!(error.unwrap_err().to_string().contains("keep changing"));
    assert_eq!(fs::read_dir(&folder.store.folder).unwrap().count(), 0);
}

#[test]
fn after_200_changes_the_state_before_the_first_is_there_and_the_rest_is_freed() {
    let folder = Folder::new();
    folder.write(folder.file("rows"), noise(0, BLOCK_BYTES));
    let (before, first) = (folder.picture(), folder.save());
    for change in 1..=200 {
        folder.write(folder.file("rows"), noise(change, BLOCK_BYTES));
        folder.save();
    }
    // An hour may have begun meanwhile.
    assert!((11..=12).contains(&folder.store.list().unwrap().len()));
    assert!(folder.store.bytes().unwrap() < 22 * BLOCK_BYTES as u64);
    folder.restore(&first.id).unwrap();
    assert_eq!(folder.picture(), before);
}

#[test]
fn a_full_store_drops_the_oldest_automatic_ones_only_when_allowed() {
    let mut folder = Folder::new();
    folder.store.limit = 42 * BLOCK_BYTES as u64;
    let change = |seed| folder.write(folder.file("rows"), noise(seed, 10 * BLOCK_BYTES));
    let ids = || Vec::from_iter(folder.store.list().unwrap().into_iter().rev().map(|record| record.id));
    change(0);
    folder.save_as("seed").unwrap();
    for seed in 1..=4 {
        change(seed);
        folder.save();
    }
    let full = ids();
    change(5);
    for refused in [folder.save_with(Idle::default(), Request::default()), folder.save_as("more")] {
        assert!(refused.unwrap_err().to_string().contains("limit"));
    }
    assert_eq!(ids(), full);

    let new = folder.save_with(Idle::default(), Request { may_drop: true, ..Request::default() }).unwrap();
    assert_eq!(ids(), [&full[..1], &full[3..], &[new.id]].concat());
}

#[test]
fn deleting_one_frees_only_what_no_other_needs() {
    let folder = Folder::new();
    folder.write(folder.file("rows"), noise(0, 40 * BLOCK_BYTES));
    let first = folder.save_as("first").unwrap();
    assert!(folder.save_as("first").unwrap_err().to_string().contains("already"));
    overwrite(&folder.file("rows"), 10 * BLOCK_BYTES as u64, &noise(1, 20 * BLOCK_BYTES));
    let second = folder.save();
    folder.store.delete(&first.id).unwrap();
    assert!(folder.store.bytes().unwrap() < 42 * BLOCK_BYTES as u64);
    assert_eq!(folder.picture_of(&second.id), folder.picture());
    folder.store.delete(&second.id).unwrap();
    assert_eq!(folder.store.bytes().unwrap(), 0);
}

#[test]
fn damage_is_found_before_the_present_is_touched_and_does_not_spread() {
    let mut random = fastrand::Rng::with_seed(19);
    for round in 0..20 {
        let folder = Folder::new();
        folder.write(folder.file("rows"), noise(round, 3 * BLOCK_BYTES));
        let saved = folder.save_as("seed").unwrap();
        let (pack, record) = (folder.pack(&saved), folder.store.folder.join(format!("{}.json", saved.id)));
        let mut bytes = fs::read(&pack).unwrap();
        let at = random.usize(..bytes.len());
        match round % 5 {
            0 => fs::remove_file(&pack).unwrap(),
            1 => fs::write(&pack, &bytes[..at]).unwrap(),
            2 => fs::write(&record, "{").unwrap(),
            _ => {
                bytes[at] ^= 0xff;
                fs::write(&pack, bytes).unwrap();
            }
        }
        folder.write(folder.file("later"), "");
        let present = folder.picture();
        let error = folder.restore(&saved.id).unwrap_err().to_string();
        assert!(error.contains("is damaged, so nothing was changed"), "{error}");
        assert!(folder.picture() == present && !is_unfinished(&folder.top));
        assert_eq!(folder.picture_of(&folder.save().id), present);
        folder.store.delete(&saved.id).unwrap();
    }
}

#[test]
fn a_restore_does_not_leave_the_present_in_damaged_blocks() {
    let folder = Folder::new();
    let seed = folder.save_as("seed").unwrap();
    folder.write(folder.file("rows"), noise(0, 3 * BLOCK_BYTES));
    overwrite(&folder.pack(&folder.save()), BLOCK_BYTES as u64, b"rot");
    let before = folder.picture();
    let present = folder.restore(&seed.id).unwrap();
    assert_eq!(folder.picture_of(&present.id), before);
}

/// The store in `format_1/` must never be written anew.
#[test]
fn a_store_of_format_1_opens_whole() {
    let old = Folder::at(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src/checkpoints/tests/format_1")).store;
    let record = old.get("seed").unwrap();
    assert_eq!(record.layers, ["sha256:e".to_owned()].into());
    assert_eq!(record.host_paths, ["/srv/data".into()].into());
    let tree = old.tree(&record).unwrap();
    let rows = tree.entries.iter().find(|entry| entry.path.ends_with(b"/rows")).unwrap();
    assert_eq!((rows.owner, &rows.attributes[..]), ((999, 70), &[(b"user.note".into(), b"kept".into())][..]));

    let top = tempfile::tempdir().unwrap();
    let layout = Layout { has_owners: false, ..LAYOUT };
    Restore { top: top.path(), layout }.unpack(&tree, &old.folder, &[]).unwrap();
    let new = Folder::at(&top.path().join("restore.partial/new"));
    let content = fs::read(new.file("link")).unwrap();
    assert_eq!((&content[..5], &content[1 << 20..]), (&b"rows\0"[..], &b"after a hole"[..]));
    assert_eq!(new.file("same").metadata().unwrap().nlink(), 2);
    assert_eq!(new.file("pipe").metadata().unwrap().mode(), 0o010_644);
    let restored = |name| {
        String::from_utf8_lossy(&fs::read(new.top.join(LAYOUT.restored).join(name)).unwrap()).into_owned()
    };
    assert_eq!(restored(Layout::STACKS), r#"[["sha256:e"]]"#);
    assert!(["web:1", "top layer"].iter().all(|part| restored(Layout::IMAGES).contains(part)));
}

#[test]
fn a_newer_format_is_refused_and_left_alone() {
    let folder = Folder::new();
    let saved = folder.save();
    folder.write("checkpoints/abcdef01.json", r#"{"format": 2}"#);
    let errors = [folder.save_as("new").map(drop), folder.store.delete(&saved.id)];
    assert!(
        errors.iter().all(|error| format!("{:#}", error.as_ref().unwrap_err()).contains("upgrade xianyun"))
    );
    assert!(folder.pack(&saved).exists());
}

#[test]
fn folders_past_the_limit_of_depth_are_refused_by_name() {
    let folder = Folder::new();
    fs::create_dir_all(folder.file("d/".repeat(300))).unwrap();
    let error = folder.save_as("deep").unwrap_err().to_string();
    assert!(error.starts_with("node/volumes/a/d/d/") && error.contains("deeper than 256"), "{error}");
}
