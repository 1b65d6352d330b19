//! What a checkpoint holds, and of which instant.

use super::*;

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
fn folders_past_the_limit_of_depth_are_refused_by_name() {
    let folder = Folder::new();
    fs::create_dir_all(folder.file("d/".repeat(300))).unwrap();
    let error = folder.save_as("deep").unwrap_err().to_string();
    assert!(error.starts_with("node/volumes/a/d/d/") && error.contains("deeper than 256"), "{error}");
}
