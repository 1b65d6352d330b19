//! A git working tree, and the other worktrees of its repository.
//!
//! An agent can write the `.git` of its own folder, and so claim to belong to any repository, or that
//! any folder belongs to its own. A link counts only when git finds it from both of its ends.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::git;

/// The main checkout of a repository, or one of its linked worktrees.
#[derive(Clone, Debug, PartialEq)]
pub struct Checkout {
    pub top: PathBuf,
    git_dir: PathBuf,
    common_dir: PathBuf,
}

/// What a repository says of one of its worktrees, which has not confirmed it.
#[derive(Clone, Debug)]
pub struct Listed {
    pub top: PathBuf,
    pub branch: Option<String>,
}

/// Tells a linked worktree from any other. It outlasts `git worktree move`, but not a removal and
/// a new worktree in the same place.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WorktreeId {
    git_dir: PathBuf,
    made: SystemTime,
}

/// The nearest folder upward that has a `.git`.
pub fn top_above(folder: &Path) -> Option<&Path> {
    folder.ancestors().find(|folder| folder.join(".git").symlink_metadata().is_ok())
}

impl Checkout {
    /// The checkout that has its `.git` in this very folder.
    pub fn at(top: &Path) -> Result<Self> {
        let question = ["rev-parse", "--show-toplevel", "--git-dir", "--git-common-dir"];
        let answer = git::paths(&git::output(git::plumbing(top).args(question))?, b'\n');
        let real = answer.iter().map(|path| top.join(path).canonicalize()).collect::<Result<Vec<_>, _>>()?;
        let Ok([found, git_dir, common_dir]) = <[PathBuf; 3]>::try_from(real) else {
            bail!("git does not say where the repository of {} is", top.display());
        };
        ensure!(found == top, "git takes {} for a part of {}", top.display(), found.display());
        Ok(Self { top: found, git_dir, common_dir })
    }

    /// The checkout that holds a folder. One that git ignores, such as a build's output, is in none.
    pub fn around(folder: &Path) -> Option<Self> {
        let checkout = Self::at(top_above(folder)?).inspect_err(|error| tracing::debug!("{error:#}")).ok()?;
        (checkout.top == folder || !checkout.ignores(folder)).then_some(checkout)
    }

    /// The output of a [plumbing](git::plumbing) command, run in the top folder.
    pub fn git(&self, arguments: &[impl AsRef<OsStr>]) -> Result<Vec<u8>> {
        git::output(git::plumbing(&self.top).args(arguments))
    }

    pub(super) fn line(&self, arguments: &[&str]) -> Option<String> {
        Some(String::from_utf8_lossy(&self.git(arguments).ok()?).trim_end().to_owned())
    }

    /// `None` before the first commit.
    pub fn commit(&self) -> Option<String> {
        self.line(&["rev-parse", "--verify", "--quiet", "HEAD"])
    }

    /// `None` with a detached HEAD.
    pub fn branch(&self) -> Option<String> {
        Some(self.line(&["symbolic-ref", "--quiet", "HEAD"])?.strip_prefix("refs/heads/")?.to_owned())
    }

    /// Whether a folder differs from `commit`, or has untracked files.
    pub fn is_dirty(&self, commit: &str, folder: &Path) -> Result<bool> {
        Ok(!self.changed_files(commit, folder, &[".".into()])?.is_empty())
    }

    /// What differs from `commit` or is untracked, at these paths from `folder`. The answer's are from the top.
    pub fn changed_files(&self, commit: &str, folder: &Path, paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
        git::changed_files([&self.top, &self.git_dir, &self.common_dir], commit, folder, paths)
    }

    /// Whether this absolute path is ignored and not tracked.
    pub fn ignores(&self, path: &Path) -> bool {
        git::output(git::plumbing(&self.top).args(["check-ignore", "--quiet", "--"]).arg(path)).is_ok()
    }

    /// Whether it says that it is a linked worktree.
    pub fn is_linked(&self) -> bool {
        self.git_dir != self.common_dir
    }

    /// The git folder that all worktrees of the repository share.
    pub fn common_dir(&self) -> &Path {
        &self.common_dir
    }

    /// The repository's worktrees, with the main checkout first unless it is bare.
    pub fn listed(&self) -> Result<Vec<Listed>> {
        listed(&self.common_dir)
    }

    /// Whether the repository has this checkout among those that it `listed`.
    pub fn is_among(&self, listed: &[Listed]) -> bool {
        (!self.is_linked() || self.git_dir.parent() == Some(&self.common_dir.join("worktrees")))
            && listed.iter().any(|each| each.top == self.top)
    }

    /// The checkout at `top`, if it says that it belongs to the same repository.
    pub fn sibling(&self, top: &Path) -> Option<Self> {
        Self::at(top).ok().filter(|other| other.common_dir == self.common_dir)
    }

    /// `None` for a main checkout.
    pub fn worktree_id(&self) -> Option<WorktreeId> {
        WorktreeId::of(&self.git_dir).filter(|_| self.is_linked())
    }
}

impl WorktreeId {
    fn of(git_dir: &Path) -> Option<Self> {
        // `git worktree add` writes this file, and nothing writes it again.
        let made = git_dir.join("commondir").metadata().ok()?.modified().ok()?;
        Some(Self { git_dir: git_dir.to_owned(), made })
    }

    /// Whether the repository still has this worktree.
    pub fn is_registered(&self) -> bool {
        Self::of(&self.git_dir).as_ref() == Some(self)
    }

    /// Where the worktree is now.
    pub fn top(&self) -> Option<PathBuf> {
        let mut tops = listed(self.git_dir.parent()?.parent()?).ok()?.into_iter().map(|each| each.top);
        tops.find(|top| Checkout::at(top).is_ok_and(|found| found.worktree_id().as_ref() == Some(self)))
    }
}

fn listed(common_dir: &Path) -> Result<Vec<Listed>> {
    let ask = |question: &[&str]| git::output(git::plumbing(common_dir).arg("--git-dir=.").args(question));
    let mut all: Vec<Listed> = Vec::new();
    for line in ask(&["worktree", "list", "--porcelain"])?.split(|&byte| byte == b'\n') {
        if let Some(top) = line.strip_prefix(b"worktree ") {
            let top = Path::new(OsStr::from_bytes(top));
            all.push(Listed { top: top.canonicalize().unwrap_or_else(|_| top.to_owned()), branch: None });
        } else if let Some(branch) = line.strip_prefix(b"branch refs/heads/") {
            all.last_mut().context("git lists a branch of no worktree")?.branch =
                Some(String::from_utf8_lossy(branch).into_owned());
        } else if line == b"bare" {
            all.pop();
        }
    }
    // For a submodule, git lists its git folder in place of its files.
    if let Some(main) = all.first_mut().filter(|main| main.top == common_dir)
        && let Some(top) = git::paths(&ask(&["rev-parse", "--show-toplevel"])?, b'\n').pop()
    {
        main.top = top;
    }
    all.retain(|each| each.top != common_dir && each.top.is_dir());
    Ok(all)
}
