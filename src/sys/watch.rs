//! Being told when files change.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, ensure};
use notify::{Config, ErrorKind, Event, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use tokio::sync::Notify;

/// Watches until it is dropped.
pub struct Watch {
    _watcher: RecommendedWatcher,
}

impl Watch {
    /// Tells `touched` when something happens at or below these absolute paths, which need not exist.
    /// After that they may be other files and folders, so make a new one.
    pub fn new(paths: &[PathBuf], touched: &Arc<Notify>) -> Result<Self> {
        // macOS can only watch whole trees, so the folders above would bring every change on the disk.
        ensure!(cfg!(target_os = "linux"), "files are watched only on Linux");
        let (wanted, touched) = (paths.to_vec(), Arc::clone(touched));
        let matters = move |path: &PathBuf| {
            wanted.iter().any(|each| match path.strip_prefix(each) {
                Ok(inner) => !inner.iter().any(|step| step == ".git"),
                Err(_) => each.starts_with(path),
            })
        };
        let tell = move |event: notify::Result<Event>| {
            if event.ok().is_none_or(|event| event.need_rescan() || event.paths.iter().any(&matters)) {
                touched.notify_one();
            }
        };
        let config = Config::default().with_follow_symlinks(false).with_event_kinds(EventKindMask::CORE);
        let mut watcher = RecommendedWatcher::new(tell, config)?;
        // An editor saves by putting a new file in the old one's place, and git does so with folders.
        let above = BTreeSet::from_iter(paths.iter().flat_map(|path| path.ancestors().skip(1)));
        for folder in above {
            match watcher.watch(folder, RecursiveMode::NonRecursive) {
                Err(error) if matches!(error.kind, ErrorKind::MaxFilesWatch) => return Err(error.into()),
                // It is missing, or not this user's to read.
                _ => {}
            }
        }
        for folder in paths.iter().filter(|path| path.is_dir()) {
            watcher.watch(folder, RecursiveMode::Recursive)?;
        }
        Ok(Self { _watcher: watcher })
    }
}
