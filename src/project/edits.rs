//! Finding the linked worktree that an agent has moved to while its server stayed in the main checkout.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::Result;

use super::checkout::{Checkout, Listed, top_above};
use super::worktree::own_folder;
use super::{Project, git};
use crate::sys::files;

impl Project {
    /// For a project in the main checkout: each linked worktree in which a file at or below one of
    /// `inputs` differs, and was written after the last of them here. The file comes with it.
    pub fn newer_worktrees(&self, inputs: impl FnOnce() -> Vec<PathBuf>) -> Result<Vec<(Listed, PathBuf)>> {
        let Some(top) = top_above(&self.root) else { return Ok(Vec::new()) };
        let has_worktrees = top.join(".git/worktrees").exists();
        if !has_worktrees && top.join(".git").is_dir() {
            return Ok(Vec::new());
        }
        let Some(main) = self.checkout().filter(|checkout| !checkout.is_linked()) else {
            // Where git cannot tell, no worktree must be taken to be older.
            return if has_worktrees { Checkout::at(top).map(|_| Vec::new()) } else { Ok(Vec::new()) };
        };
        let subfolder = self.root.strip_prefix(top)?;
        let mut others = main.listed()?;
        others.retain(|each| each.top != top && main.sibling(&each.top).is_some());
        if others.is_empty() {
            return Ok(Vec::new());
        }

        let inputs = inputs();
        let ours = used_files(&self.root, &inputs)?;
        let tracked = git::output(git::plumbing(&self.root).args(["ls-files", "-z"]))?;
        let tracked = BTreeSet::from_iter(git::paths(&tracked, 0));
        let last_edit = ours.iter().filter_map(|file| written(&self.root.join(file))).max();
        let mut newer = Vec::new();
        for other in others {
            let Some(root) = own_folder(&other.top, subfolder) else { continue };
            let theirs = used_files(&root, &inputs)?;
            let is_newer = |file: &&PathBuf| {
                let (here, there) = (self.root.join(file), root.join(file));
                let changed = written(&there).or_else(|| {
                    // Of a file that was deleted, only its folder tells when. One that git does not
                    // track, or that lies in a submodule, was never there.
                    let was_there = theirs.contains(*file) || tracked.contains(*file);
                    there.ancestors().find_map(written).filter(|_| was_there)
                });
                changed > last_edit && differ(&here, &there)
            };
            newer.extend(theirs.union(&ours).find(is_newer).map(|file| (other, file.clone())));
        }
        Ok(newer)
    }
}

/// The files among `inputs`, and those below them that git does not ignore, from `root`.
fn used_files(root: &Path, inputs: &[PathBuf]) -> Result<BTreeSet<PathBuf>> {
    let listing = ["ls-files", "-z", "--cached", "--others", "--exclude-standard"];
    let mut used = BTreeSet::from_iter(inputs.iter().filter(|path| root.join(path).is_file()).cloned());
    let inputs = BTreeSet::from_iter(inputs.iter().map(PathBuf::as_path));
    let mut checkouts = vec![PathBuf::new()];
    while let Some(folder) = checkouts.pop() {
        for entry in git::paths(&git::output(git::plumbing(&root.join(&folder)).args(listing))?, 0) {
            // git ends the name of an untracked repository, such as a nested worktree, with a slash.
            let is_foreign = entry.as_os_str().as_encoded_bytes().ends_with(b"/");
            let path = folder.join(entry);
            let real = root.join(&path);
            if !real.symlink_metadata().is_ok_and(|about| about.is_dir()) {
                used.extend(path.ancestors().any(|above| inputs.contains(above)).then_some(path.clone()));
            } else if !is_foreign && real.join(".git").exists() {
                checkouts.push(path);
            }
        }
    }
    Ok(used)
}

fn written(path: &Path) -> Option<SystemTime> {
    path.symlink_metadata().ok()?.modified().ok()
}

fn differ(one: &Path, other: &Path) -> bool {
    let content = |path: &Path| match path.is_file() {
        true => (files::sha256(path).ok(), None),
        false => (None, fs::read_link(path).ok()),
    };
    content(one) != content(other)
}
