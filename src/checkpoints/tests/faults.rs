//! A kill or a full disk at each step of a save, a restore and the thinning.

use std::os::unix::process::ExitStatusExt;
use std::sync::atomic::{AtomicI64, Ordering};

use super::*;

const KILL: &str = "kill";
const FULL_DISK: &str = "full";
/// The folder, the work, the fault, and the steps before it, a line each.
const VARIABLE: &str = "XIANYUN_TEST_FAULT";

/// Only the process that a test here starts ever lowers it.
static STEPS_LEFT: AtomicI64 = AtomicI64::new(i64::MAX);

pub fn fault_point() -> std::io::Result<()> {
    if STEPS_LEFT.fetch_sub(1, Ordering::Relaxed) > 0 {
        return Ok(());
    }
    if std::env::var(VARIABLE).unwrap().lines().any(|line| line == KILL) {
        rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::KILL)?;
    }
    Err(rustix::io::Errno::NOSPC.into())
}

/// Does the work, if this is the process that is to meet the fault.
fn suffer_if_asked() {
    let Ok(task) = std::env::var(VARIABLE) else { return };
    let [top, work, _, steps] = Vec::from_iter(task.lines())[..] else { panic!("{task}") };
    let folder = Folder::at(Path::new(top));
    STEPS_LEFT.store(steps.parse().unwrap(), Ordering::Relaxed);
    let result = match work {
        "save" => folder.save_with(Idle::default(), Request::default()).map(drop),
        "restore" => folder.restore("seed").map(drop),
        _ => folder.store.delete("seed"),
    };
    let has_met_it = STEPS_LEFT.load(Ordering::Relaxed) < 0;
    assert!(has_met_it || result.is_ok(), "{result:?}");
    std::process::exit(i32::from(has_met_it));
}

/// Changes some blocks of one file, and which other files there are.
fn change(folder: &Folder, random: &mut fastrand::Rng) {
    overwrite(&folder.file("rows"), random.u64(..3) * BLOCK_BYTES as u64, &noise(random.u64(..), 100));
    folder.write("objects/db", noise(random.u64(..), 100));
    match folder.top.join("node/extra").exists() {
        true => fs::remove_dir_all(folder.top.join("node/extra")).unwrap(),
        false => folder.write("node/extra/file", noise(random.u64(..), 100)),
    }
}

/// Has the work meet each fault at each of its steps, on copies of a folder with so many checkpoints.
fn at_every_step(work: &str, automatic: usize, fewest_steps: usize) {
    suffer_if_asked();
    let (mut random, original) = (fastrand::Rng::with_seed(19), Folder::new());
    original.write(original.file("rows"), noise(0, 3 * BLOCK_BYTES));
    let seed = original.picture();
    let mut pictures = BTreeMap::from([(original.save_as("seed").unwrap().id, seed.clone())]);
    for _ in 0..automatic {
        change(&original, &mut random);
        pictures.insert(original.save().id, original.picture());
    }
    change(&original, &mut random);
    let (present, before) = (original.picture(), original.store.list().unwrap());

    for fault in [KILL, FULL_DISK] {
        for step in 0.. {
            let guard = tempfile::tempdir().unwrap();
            let folder = Folder::at(guard.path());
            assert!(
                Command::new("cp").arg("-aT").args([&original.top, &folder.top]).status().unwrap().success()
            );
            let ended = Command::new(std::env::current_exe().unwrap())
                .args(["--exact", std::thread::current().name().unwrap()])
                .env(VARIABLE, format!("{}\n{work}\n{fault}\n{step}", folder.top.display()))
                .output()
                .unwrap();
            let is_done = ended.status.success();
            let expected = if fault == KILL { (None, Some(9)) } else { (Some(1), None) };
            assert!(is_done || (ended.status.code(), ended.status.signal()) == expected, "{ended:?}");

            folder.restorer().finish(&folder.store).unwrap();
            let (now, all) = (folder.picture(), folder.store.list().unwrap());
            let is_restored = work == "restore" && now == seed;
            assert!(is_restored || now == present && !(is_done && work == "restore"), "{fault} at {step}");
            assert!(!is_restored || all.len() > before.len(), "the present was not saved");
            let is_listed = |record: &Record| all.iter().any(|it| it.id == record.id);
            assert!(before.iter().filter(|it| it.name.is_none()).take(9).all(is_listed));
            for record in &all {
                assert_eq!(&folder.picture_of(&record.id), pictures.get(&record.id).unwrap_or(&present));
            }
            assert_eq!(folder.picture_of(&folder.save_as("next").unwrap().id), now, "{fault} at {step}");
            if is_done {
                assert!(step >= fewest_steps, "{step}");
                break;
            }
        }
    }
}

#[test]
fn a_save_and_its_thinning_that_are_cut_off_leave_only_whole_checkpoints() {
    // The next save drops the eighth, and so frees their blocks.
    at_every_step("save", 18, 25);
}

#[test]
fn a_restore_that_is_cut_off_leaves_the_old_state_or_the_new() {
    at_every_step("restore", 2, 25);
}

#[test]
fn a_deletion_that_is_cut_off_harms_no_other_checkpoint() {
    at_every_step("delete", 3, 5);
}
