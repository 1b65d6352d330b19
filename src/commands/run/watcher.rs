//! Telling when the files that `run` deploys have changed.
//!
//! The operating system says when to look, and the files' content says whether anything changed.
//! While nothing is saved, nothing is read.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::Result;
use tokio::sync::Notify;

use crate::deploy::{DeployerSnapshot, inputs};
use crate::images::build::Builds;
use crate::project::Project;
use crate::sys::files;
use crate::sys::watch::Watch;

/// How long files must be at rest, since an editor or a checkout writes several in a row.
const QUIET: Duration = Duration::from_millis(150);
/// For a system that cannot watch, or has no watches left.
const POLL: Duration = Duration::from_millis(500);

/// Hashes of everything that is watched.
#[derive(Clone, Copy, PartialEq)]
pub struct State {
    /// xianyun.yaml and the `--watch` paths, which hooks read.
    pub sources: u64,
    /// What is built and deployed, which hooks may write.
    deployed: u64,
}

pub struct Watcher {
    config: PathBuf,
    /// The `--watch` paths.
    extra: Vec<PathBuf>,
    watched: Mutex<Watched>,
    touched: Arc<Notify>,
}

/// The files and folders that the last state was made from.
#[derive(Default)]
struct Watched {
    inputs: Vec<PathBuf>,
    watch: Option<Watch>,
}

impl Watcher {
    pub fn new(project: &Project, extra: &[PathBuf]) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            config: project.file.clone(),
            extra: extra.iter().map(|path| path.canonicalize()).collect::<Result<_, _>>()?,
            watched: Mutex::default(),
            touched: Arc::default(),
        }))
    }

    fn watched(&self) -> MutexGuard<'_, Watched> {
        self.watched.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The files as they are now. From here on, any change to them is noticed.
    pub async fn state(self: &Arc<Self>) -> State {
        let this = Arc::clone(self);
        files::blocking(move || {
            let mut inputs = this.watched().inputs.clone();
            loop {
                // Watching comes first, so that no change falls between the two.
                let watch = Watch::new(&inputs, &this.touched).ok();
                let (state, read) = this.read();
                if read == inputs {
                    *this.watched() = Watched { inputs, watch };
                    return state;
                }
                inputs = read;
            }
        })
        .await
    }

    /// Waits for a change, and then until the files are at rest.
    pub async fn changed_from(self: &Arc<Self>, seen: State) {
        let mut last = seen;
        loop {
            let is_watching = self.watched().watch.is_some();
            if is_watching && last == seen {
                self.touched.notified().await;
            }
            tokio::time::sleep(if is_watching { QUIET } else { POLL }).await;
            let state = self.state().await;
            if state != seen && state == last {
                return;
            }
            last = state;
        }
    }

    /// The state, and the files and folders that it is made from.
    fn read(&self) -> (State, Vec<PathBuf>) {
        let mut inputs = [&self.extra[..], std::slice::from_ref(&self.config)].concat();
        let mut hasher = DefaultHasher::new();
        inputs.iter().for_each(|path| hash_times(path, &mut hasher));
        let sources = std::mem::take(&mut hasher).finish();
        inputs.extend(self.config.canonicalize());
        if let Ok(project) = Project::load(&self.config) {
            for path in hash_deployed(&project, &mut hasher) {
                // A link and what it leads to can each change.
                inputs.extend(project.find(&path).into_iter().chain([project.root.join(path)]));
            }
        }
        inputs.sort();
        inputs.dedup_by(|inner, outer| inner.starts_with(outer));
        (State { sources, deployed: hasher.finish() }, inputs)
    }
}

/// Hashes what is built and deployed, and gives the files and folders that hold it.
fn hash_deployed(project: &Project, hasher: &mut DefaultHasher) -> Vec<PathBuf> {
    let config = &project.config;
    let deployers = Vec::from_iter(config.deployers.keys().map(|name| DeployerSnapshot::read(project, name)));
    for deployer in &deployers {
        deployer.digest().hash(hasher);
    }
    for name in config.builds.keys() {
        Builds::digest_of_files(project, name).hash(hasher);
    }
    let of_checks = config.checks.values().flat_map(|check| check.files());
    for path in of_checks.chain(&config.env_file).chain(&config.cluster.images) {
        hash_times(&project.root.join(path), hasher);
    }
    inputs::with(project, &deployers)
}

fn hash_times(path: &Path, hasher: &mut DefaultHasher) {
    let Ok(entries) = fs::read_dir(path) else {
        return (path, path.metadata().ok().map(|file| (file.len(), file.mtime(), file.mtime_nsec())))
            .hash(hasher);
    };
    // Hidden entries are mostly .git and editors' swap files; links to folders could loop.
    let mut paths: Vec<PathBuf> = entries
        .flatten()
        .filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."))
        .map(|entry| entry.path())
        .filter(|path| !(path.is_symlink() && path.is_dir()))
        .collect();
    paths.sort();
    paths.iter().for_each(|path| hash_times(path, hasher));
}
