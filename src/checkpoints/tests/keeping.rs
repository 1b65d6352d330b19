//! How long checkpoints are kept, and what damage or another format does to them.

use super::*;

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
