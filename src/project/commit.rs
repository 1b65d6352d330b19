//! The project as one of its commits has it.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use tempfile::TempDir;

use super::checkout::Checkout;
use super::{Mistake, Project, git};
use crate::sys::files;
use crate::sys::paths::normalize;

/// The most that is taken out of a commit at once.
const MAX_BYTES: usize = 256 << 20;
/// As many as Linux follows.
const MAX_LINKS: usize = 40;
/// Where `origin` names no default branch.
const USUAL_BRANCHES: [&str; 3] = ["main", "master", "trunk"];

#[derive(Clone, Debug)]
pub struct Commit {
    pub id: String,
    checkout: Checkout,
    /// The project's folder.
    root: PathBuf,
}

/// A file in a commit.
struct Blob {
    mode: u32,
    id: String,
    size: usize,
    path: PathBuf,
}

impl Blob {
    fn is_link(&self) -> bool {
        self.mode & 0o170_000 == 0o120_000
    }
}

fn is_inside(path: &Path) -> bool {
    path.components().all(|step| matches!(step, Component::Normal(_)))
}

impl Project {
    /// The commit that a branch, a tag or an id names.
    pub fn commit(&self, name: &str) -> Result<Commit> {
        let checkout = self.checkout().with_context(|| format!("{} is not in git", self.root.display()))?;
        let id = checkout.line(&[
            "rev-parse",
            "--verify",
            "--quiet",
            "--end-of-options",
            &format!("{name}^{{commit}}"),
        ]);
        let id = id.filter(|id| id.bytes().all(|byte| byte.is_ascii_hexdigit()));
        let id = id.with_context(|| Mistake(format!("git knows no commit {name:?}; fetch it first")))?;
        Ok(Commit { id, checkout: checkout.clone(), root: self.root.clone() })
    }

    /// Where this checkout's change began: the merge base with the default branch, which is `HEAD` on that
    /// branch. `None` with no commit, and an error if a shallow clone hides it.
    pub fn base(&self) -> Result<Option<Commit>> {
        let Some((checkout, head)) = self.checkout().and_then(|it| Some((it, it.commit()?))) else {
            return Ok(None);
        };
        let named = checkout.line(&["symbolic-ref", "--quiet", "refs/remotes/origin/HEAD"]);
        let named = named.as_deref().and_then(|name| name.strip_prefix("refs/remotes/origin/"));
        let mut id = head;
        for branch in named.into_iter().chain(USUAL_BRANCHES) {
            let both = [format!("refs/heads/{branch}"), format!("refs/remotes/origin/{branch}")];
            let tips = checkout.line(&["for-each-ref", "--format=%(objectname)", &both[0], &both[1]]);
            let tips = Vec::from_iter(tips.iter().flat_map(|tips| tips.lines()));
            if tips.is_empty() {
                continue;
            } else if !tips.contains(&&*id) {
                let found = checkout.line(&[&["merge-base", &id], &tips[..]].concat());
                id = found.with_context(|| format!("git finds no merge base with {branch}"))?;
            }
            break;
        }
        Ok(Some(Commit { id, checkout: checkout.clone(), root: self.root.clone() }))
    }
}

impl Commit {
    pub fn short(&self) -> &str {
        self.id.get(..7).unwrap_or(&self.id)
    }

    /// The text of the file that has this name in the project's folder, if there is one.
    pub fn text(&self, name: &OsStr) -> Result<Option<String>> {
        let Some(blob) = self.blobs(&[name.into()])?.pop() else { return Ok(None) };
        Ok(Some(files::decode(&self.checkout.git(&["cat-file", "blob", &blob.id])?)?))
    }

    /// The files at or below these paths that differ now, or are new and not ignored.
    pub fn changed_files(&self, paths: &[PathBuf]) -> Result<BTreeSet<PathBuf>> {
        let changed = self.checkout.changed_files(&self.id, &self.root, paths)?.into_iter();
        let from_root =
            |path: PathBuf| Some(self.checkout.top.join(path).strip_prefix(&self.root).ok()?.to_owned());
        Ok(changed.filter_map(from_root).collect())
    }

    /// A folder that stands for the project's, with the files at or below these paths, and those that their
    /// links lead to.
    pub fn extract(&self, paths: &[PathBuf]) -> Result<TempDir> {
        let (folder, blobs) = (files::scratch()?, self.blobs_and_targets(paths)?);
        // With every folder in place first, no link can lead a later file elsewhere.
        for blob in &blobs {
            fs::create_dir_all(folder.path().join(blob.path.parent().unwrap_or(&blob.path)))?;
        }
        self.read(&blobs, |blob, content| {
            let path = folder.path().join(&blob.path);
            if blob.is_link() {
                return Ok(symlink(OsStr::from_bytes(content), &path)?);
            }
            std::io::Write::write_all(&mut File::create_new(&path)?, content)?;
            Ok(fs::set_permissions(&path, fs::Permissions::from_mode(blob.mode & 0o755))?)
        })?;
        Ok(folder)
    }

    fn read(&self, blobs: &[Blob], mut each: impl FnMut(&Blob, &[u8]) -> Result<()>) -> Result<()> {
        let list = files::scratch()?;
        files::write_below(
            list.path(),
            "ids",
            String::from_iter(blobs.iter().map(|blob| format!("{}\n", blob.id))),
        )?;
        let mut batch = git::plumbing(&self.root);
        let contents =
            git::output(batch.args(["cat-file", "--batch="]).stdin(File::open(list.path().join("ids"))?))?;
        let mut start = 0;
        for blob in blobs {
            // Each stands between two line breaks.
            each(
                blob,
                contents.get(start + 1..start + 1 + blob.size).context("git lacks a file of that commit")?,
            )?;
            start += blob.size + 2;
        }
        Ok(())
    }

    fn blobs_and_targets(&self, paths: &[PathBuf]) -> Result<Vec<Blob>> {
        let mut paths = Vec::from_iter(paths.iter().map(|path| normalize(path)));
        for _ in 0..MAX_LINKS {
            let (links, mut blobs): (Vec<_>, Vec<_>) =
                self.blobs(&paths)?.into_iter().partition(Blob::is_link);
            let count = paths.len();
            self.read(&links, |link, target| {
                let target = normalize(&link.path.with_file_name("").join(OsStr::from_bytes(target)));
                if is_inside(&target) && !paths.iter().any(|path| target.starts_with(path)) {
                    paths.push(target);
                }
                Ok(())
            })?;
            if paths.len() == count {
                blobs.extend(links);
                return Ok(blobs);
            }
        }
        bail!("at {}, over {MAX_LINKS} links lead from one to the next", self.short())
    }

    fn blobs(&self, paths: &[PathBuf]) -> Result<Vec<Blob>> {
        if paths.is_empty() {
            return Ok(Vec::new());
        }
        let mut command = git::plumbing(&self.root);
        command.args(["--literal-pathspecs", "ls-tree", "-r", "-l", "-z", &self.id, "--"]);
        let listing =
            git::output(command.args(paths.iter().map(|path| Path::new(".").join(normalize(path)))))?;
        let blob = |entry: &[u8]| {
            let tab = entry.iter().position(|&byte| byte == b'\t')?;
            let (about, path) =
                (str::from_utf8(&entry[..tab]).ok()?, Path::new(OsStr::from_bytes(&entry[tab + 1..])));
            let [mode, "blob", id, size] = about.split_whitespace().collect::<Vec<_>>()[..] else {
                return None;
            };
            let (mode, size) = (u32::from_str_radix(mode, 8).ok()?, size.parse().ok()?);
            is_inside(path).then(|| Blob { mode, id: id.to_owned(), size, path: path.to_owned() })
        };
        let blobs: Vec<Blob> = listing.split(|&byte| byte == 0).filter_map(blob).collect();
        let bytes = blobs.iter().fold(0_usize, |sum, blob| sum.saturating_add(blob.size));
        ensure!(bytes <= MAX_BYTES, "those files of {} hold over {} MiB", self.short(), MAX_BYTES >> 20);
        Ok(blobs)
    }
}
