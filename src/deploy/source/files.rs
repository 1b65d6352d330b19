//! A copy of the files that a deployer is made from.
//!
//! kustomize and helm only ever see this copy. It holds nothing from outside the project and no
//! symlink, and it cannot change between being checked and being used.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{Mode, OFlags};

use super::helm::ChartSource;
use crate::k8s::redact::Secrets;
use crate::k8s::yaml::Node;
use crate::project::Project;
use crate::sys::budget::{Budget, Reservation};
use crate::sys::{files, paths};

pub const MAX_BYTES: usize = 64 * 1024 * 1024;
pub const MAX_ENTRIES: usize = 20_000;
pub const MAX_DEPTH: usize = 32;

/// A way of naming files that xianyun does not have. No hook can make up for it, as one can for a
/// file that is missing.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unsupported(pub String);

#[derive(Debug)]
pub struct Sources {
    /// By path from the project's folder.
    pub files: BTreeMap<PathBuf, Vec<u8>>,
    /// Those files as they are written, for which the copy holds something else.
    pub(super) rewritten: BTreeMap<PathBuf, Vec<u8>>,
    /// What the tool is pointed at: the kustomization's folder, or a local chart and the values.
    pub entries: Vec<PathBuf>,
    /// Plain manifests, in the order in which they are applied.
    pub(super) manifests: Vec<PathBuf>,
    pub(super) chart: Option<ChartSource>,
    /// Values in the files that a tool's error must not repeat.
    pub secrets: Secrets,
    /// The kustomizations read so far, so that a shared base is read once.
    pub(super) folders: BTreeSet<PathBuf>,
    pub(super) budget: Budget,
    /// What the aliases in its files become when kustomize reads them.
    pub(super) expanded: Vec<Reservation>,
    reservation: Reservation,
    bytes: usize,
    entries_seen: usize,
}

impl Sources {
    pub fn new(project: &Project) -> Self {
        Self {
            files: BTreeMap::new(),
            rewritten: BTreeMap::new(),
            entries: Vec::new(),
            manifests: Vec::new(),
            chart: None,
            secrets: Secrets::default(),
            folders: BTreeSet::new(),
            budget: project.budget.clone(),
            expanded: Vec::new(),
            reservation: project.budget.files.reserve(),
            bytes: 0,
            entries_seen: 0,
        }
    }

    pub fn digest(&self) -> String {
        let files = self.files.iter().flat_map(|(path, bytes)| [path.as_os_str().as_encoded_bytes(), bytes]);
        let entries = self.entries.iter().map(|path| path.as_os_str().as_encoded_bytes());
        let settings = self.chart.as_ref().map(ChartSource::settings).unwrap_or_default();
        files::digest(files.chain(entries).chain(settings.iter().map(String::as_bytes)))
    }

    /// Reads one file into the copy, and gives its content.
    pub(super) fn add_file(&mut self, project: &Project, path: &Path) -> Result<&[u8]> {
        if !self.files.contains_key(path) {
            let bytes = read_file(&project.find(path)?, MAX_BYTES - self.bytes)
                .with_context(|| format!("cannot read {}", path.display()))?;
            self.bytes += bytes.len();
            self.reservation.grow(bytes.len())?;
            self.files.insert(path.to_owned(), bytes);
        }
        Ok(&self.files[path])
    }

    /// Reads a file, or what is `wanted` of a folder, and gives the files in order. `wanted` also
    /// learns whether a path is a folder.
    pub fn add_tree(
        &mut self,
        project: &Project,
        root: &Path,
        wanted: &dyn Fn(&Path, bool) -> bool,
    ) -> Result<Vec<PathBuf>> {
        let (mut pending, mut added) = (vec![(root.to_owned(), 0)], Vec::new());
        while let Some((path, depth)) = pending.pop() {
            if !project.root.join(&path).is_dir() {
                self.add_file(project, &path)?;
                added.push(path);
                continue;
            }
            ensure!(depth < MAX_DEPTH, "{} is over {MAX_DEPTH} folders deep", path.display());
            let entries = self.list(project, &path)?.into_iter().rev();
            let entries = entries.filter(|entry| wanted(entry, project.root.join(entry).is_dir()));
            pending.extend(entries.map(|entry| (entry, depth + 1)));
        }
        Ok(added)
    }

    /// What a folder holds, by name.
    pub(super) fn list(&mut self, project: &Project, folder: &Path) -> Result<Vec<PathBuf>> {
        let entries = fs::read_dir(project.resolve(folder)?);
        let mut paths = Vec::new();
        for entry in entries.with_context(|| format!("cannot read {}", folder.display()))? {
            self.entries_seen += 1;
            ensure!(self.entries_seen <= MAX_ENTRIES, "its folders hold over {MAX_ENTRIES} files");
            paths.push(folder.join(entry?.file_name()));
        }
        paths.sort();
        Ok(paths)
    }
}

/// A setting of xianyun.yaml, or else the nearest one above it that is written.
pub fn setting(project: &Project, path: &[&str]) -> Node {
    let name = project.file.file_name().unwrap_or_default().to_string_lossy();
    let earlier = project.checks_from.as_ref().filter(|_| path.first() == Some(&"checks"));
    let file = Node::file(&name, 1, earlier.map_or(&project.text, |from| &from.text));
    let top = file.documents().pop().unwrap_or(file);
    (0..=path.len()).rev().find_map(|length| top.at(&path[..length])).unwrap_or(&top).clone()
}

/// The real path, from the project's folder.
pub(super) fn relative(project: &Project, path: &Path) -> Result<PathBuf> {
    Ok(project.resolve(path)?.strip_prefix(&project.root)?.to_owned())
}

/// The real path of a file or folder that must be there, and that is named in full.
pub fn existing(project: &Project, path: &Path) -> Result<PathBuf> {
    if project.borrowed(path).is_some() {
        return Ok(paths::normalize(path));
    }
    let real = relative(project, path)?;
    if !project.root.join(&real).exists() {
        check_form(path)?;
        if path.to_string_lossy().contains(['*', '?']) {
            bail!(Unsupported(format!("{}: only `manifests` and `exclude` take globs", path.display())));
        }
        bail!("{} does not exist", path.display());
    }
    Ok(real)
}

/// For a path that names no file: refuses what a shell or another tool would have read into it.
pub(super) fn check_form(path: &Path) -> Result<(), Unsupported> {
    let text = path.to_string_lossy();
    let why = match &*text {
        _ if text.contains("://") || text.starts_with("github.com/") => {
            "a URL is not supported; copy the files into the project, or list their repository under `repositories`"
        }
        _ if text.contains('$') || text.contains("{{") => "variables and templates are not supported",
        _ if text.contains('{') => "`{a,b}` is not supported; list each path",
        _ if text.contains('\\') => "`\\` is not supported; separate folders with `/`",
        _ if text.starts_with('~') => "`~` is not supported; paths lie in the project",
        _ if text.starts_with('!') => "`!` is not supported; use `exclude`",
        _ => return Ok(()),
    };
    Err(Unsupported(format!("{text}: {why}")))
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
