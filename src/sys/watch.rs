//! Being told when files change, by inotify. Other systems have no [`Watch`].

pub use self::system::Watch;

#[cfg(target_os = "linux")]
mod system {
    use std::collections::HashMap;
    use std::ffi::OsStr;
    use std::mem::MaybeUninit;
    use std::os::fd::OwnedFd;
    use std::os::unix::ffi::OsStrExt;
    use std::path::{Path, PathBuf};
    use std::sync::{Mutex, PoisonError};
    use std::{fs, io};

    use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
    use rustix::io::Errno;
    use tokio::io::unix::AsyncFd;

    pub struct Watch {
        inotify: AsyncFd<OwnedFd>,
        watched: Mutex<Watched>,
    }

    #[derive(Default)]
    struct Watched {
        paths: Vec<PathBuf>,
        /// By watch descriptor.
        folders: HashMap<i32, PathBuf>,
    }

    impl Watch {
        #[allow(unsafe_code)]
        pub fn new() -> io::Result<Self> {
            let descriptor = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
            // SAFETY: the `AsyncFd` owns the descriptor, which thus stays open for as long as it lives.
            let inotify = unsafe { AsyncFd::register(descriptor) }?;
            Ok(Self { inotify, watched: Mutex::default() })
        }

        /// Watches these absolute paths, which need not exist, and all that is now below them.
        /// Gives whether that covers more than before, so that an earlier change may have been missed.
        pub fn set(&self, paths: &[PathBuf]) -> io::Result<bool> {
            let mut folders = HashMap::new();
            for path in paths {
                // An editor saves by putting a new file in the old one's place, and git does so with folders.
                for folder in path.ancestors().skip(1) {
                    self.add(folder, &mut folders)?;
                }
                let mut pending = vec![path.clone()];
                while let Some(folder) = pending.pop() {
                    self.add(&folder, &mut folders)?;
                    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
                    let inner = entries.filter(|entry| entry.file_type().is_ok_and(|it| it.is_dir()));
                    pending
                        .extend(inner.filter(|entry| entry.file_name() != ".git").map(|entry| entry.path()));
                }
            }
            let mut watched = self.watched.lock().unwrap_or_else(PoisonError::into_inner);
            let has_grown =
                watched.paths != paths || folders.keys().any(|key| !watched.folders.contains_key(key));
            *watched = Watched { paths: paths.to_vec(), folders };
            Ok(has_grown)
        }

        fn add(&self, folder: &Path, folders: &mut HashMap<i32, PathBuf>) -> io::Result<()> {
            let changes = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MODIFY | WatchFlags::MOVE;
            match inotify::add_watch(
                &self.inotify,
                folder,
                changes | WatchFlags::ATTRIB | WatchFlags::ONLYDIR,
            ) {
                Ok(descriptor) => drop(folders.insert(descriptor, folder.to_owned())),
                Err(Errno::NOENT | Errno::NOTDIR | Errno::ACCESS) => {}
                Err(error) => return Err(error.into()),
            }
            Ok(())
        }

        /// Waits until something has happened to a watched path.
        pub async fn changed(&self) -> io::Result<()> {
            loop {
                let mut ready = self.inotify.readable().await?;
                let is_touched = self.drain()?;
                ready.clear_ready();
                if is_touched {
                    return Ok(());
                }
            }
        }

        fn drain(&self) -> io::Result<bool> {
            let watched = self.watched.lock().unwrap_or_else(PoisonError::into_inner);
            let mut buffer = [MaybeUninit::uninit(); 4096];
            let mut events = inotify::Reader::new(&self.inotify, &mut buffer);
            let mut is_touched = false;
            loop {
                let event = match events.next() {
                    Err(Errno::AGAIN) => return Ok(is_touched),
                    other => other?,
                };
                is_touched |= match (watched.folders.get(&event.wd()), event.file_name()) {
                    (Some(folder), Some(name)) => {
                        let path = folder.join(OsStr::from_bytes(name.to_bytes()));
                        watched.paths.iter().any(|each| path.starts_with(each) || each.starts_with(&path))
                    }
                    (Some(_), None) => false,
                    // The queue has overflowed, or `set` is under way.
                    (None, _) => true,
                };
            }
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    use std::io;
    use std::path::PathBuf;

    pub enum Watch {}

    impl Watch {
        pub fn new() -> io::Result<Self> {
            Err(io::ErrorKind::Unsupported.into())
        }

        pub fn set(&self, _: &[PathBuf]) -> io::Result<bool> {
            match *self {}
        }

        pub async fn changed(&self) -> io::Result<()> {
            match *self {}
        }
    }
}
