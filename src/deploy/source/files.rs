//! A copy of the files that a deployer is made from.
//!
//! kustomize and helm only ever see this copy. It holds nothing from outside the project and no
//! symlink, and it cannot change between being checked and being used.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustix::fs::{Mode, OFlags};
use tempfile::TempDir;
use xianyun_cli_def::config::Source;

use super::kustomize;
use crate::k8s::redact::Secrets;
use crate::project::Project;
use crate::sys::files::{self, scratch, write_below};

pub const MAX_BYTES: usize = 64 * 1024 * 1024;
const MAX_ENTRIES: usize = 20_000;
pub const MAX_DEPTH: usize = 32;

#[derive(Debug, Default)]
pub struct Sources {
    /// By path from the project's folder.
    pub files: BTreeMap<PathBuf, Vec<u8>>,
    /// What the tool is pointed at: the kustomization's folder, or the chart and its values.
    pub entries: Vec<PathBuf>,
    /// Values in the files that a tool's error must not repeat.
    pub secrets: Secrets,
    /// The kustomizations read so far, so that a shared base is read once.
    pub folders: BTreeSet<PathBuf>,
    bytes: usize,
    entries_seen: usize,
}

impl Sources {
    pub fn read(project: &Project, source: Source<'_>) -> Result<Self> {
        let mut sources = Self::default();
        match source {
            Source::Manifests(paths) => {
                for path in paths {
                    let path = relative(project, path)?;
                    sources.add_tree(project, &path, is_manifest_or_folder, 0)?;
                }
            }
            Source::Kustomize(folder) => {
                let folder = relative(project, folder)?;
                kustomize::gather(project, &folder, &mut sources, &mut Vec::new())?;
                sources.entries.push(folder);
            }
            Source::Helm(helm) => {
                for path in std::iter::once(&helm.chart).chain(&helm.values) {
                    let path = relative(project, path)?;
                    sources.add_tree(project, &path, |path| !path.ends_with(".git"), 0)?;
                    sources.entries.push(path);
                }
            }
        }
        Ok(sources)
    }

    pub fn digest(&self) -> String {
        let files = self.files.iter().flat_map(|(path, bytes)| [path.as_os_str().as_encoded_bytes(), bytes]);
        files::digest(files.chain(self.entries.iter().map(|path| path.as_os_str().as_encoded_bytes())))
    }

    /// Reads one file into the copy, and gives its content.
    pub fn add_file(&mut self, project: &Project, path: &Path) -> Result<&[u8]> {
        if !self.files.contains_key(path) {
            let bytes = read_file(&project.resolve(path)?, MAX_BYTES - self.bytes)
                .with_context(|| format!("cannot read {}", path.display()))?;
            self.bytes += bytes.len();
            self.files.insert(path.to_owned(), bytes);
        }
        Ok(&self.files[path])
    }

    fn add_tree(
        &mut self,
        project: &Project,
        path: &Path,
        wanted: fn(&Path) -> bool,
        depth: usize,
    ) -> Result<()> {
        let real = project.resolve(path)?;
        if !real.is_dir() {
            return self.add_file(project, path).map(drop);
        }
        ensure!(depth < MAX_DEPTH, "{} is over {MAX_DEPTH} folders deep", path.display());
        for entry in fs::read_dir(&real).with_context(|| format!("cannot read {}", path.display()))? {
            let entry = entry?;
            self.entries_seen += 1;
            ensure!(self.entries_seen <= MAX_ENTRIES, "its folders hold over {MAX_ENTRIES} files");
            if wanted(&entry.path()) {
                self.add_tree(project, &path.join(entry.file_name()), wanted, depth + 1)?;
            }
        }
        Ok(())
    }

    /// Writes the copy to a private folder.
    pub fn write(&self) -> Result<TempDir> {
        let folder = scratch()?;
        for (path, bytes) in &self.files {
            write_below(folder.path(), path, bytes)?;
        }
        Ok(folder)
    }
}

fn relative(project: &Project, path: &Path) -> Result<PathBuf> {
    Ok(project.resolve(path)?.strip_prefix(&project.root)?.to_owned())
}

fn is_manifest_or_folder(path: &Path) -> bool {
    let is_hidden = path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
    !is_hidden && (path.is_dir() || matches!(extension.to_str(), Some("yaml" | "yml" | "json")))
}

fn read_file(real: &Path, room: usize) -> Result<Vec<u8>> {
    // A named pipe must not block, nor a link that has just replaced the file be followed.
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(real, flags, Mode::empty())?);
    let metadata = file.metadata()?;
    ensure!(metadata.is_file(), "it is not a regular file");
    ensure!(metadata.len() <= room as u64, "a deployer's files may hold {} MiB in all", MAX_BYTES >> 20);
    let mut bytes = Vec::new();
    file.take(room as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}
