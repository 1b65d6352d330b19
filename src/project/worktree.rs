//! A project's place in git: its checkout, and what a linked worktree takes from the main checkout.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::Result;
use xianyun_cli_def::reports::Source;

use super::checkout::{Checkout, top_above};
use super::{Project, resolve_in};
use crate::sys::paths;

/// What git has said of a project. It is asked only when a call needs to know.
#[derive(Debug, Default)]
pub struct GitFacts {
    checkout: OnceLock<Option<Checkout>>,
    link: OnceLock<Option<Link>>,
}

/// A linked worktree's tie to its repository, which that repository has confirmed.
#[derive(Debug)]
struct Link {
    /// `None` in a bare repository, and where the main checkout lacks the project's folder.
    main: Option<Checkout>,
    shared_root: PathBuf,
}

impl Link {
    fn of(checkout: &Checkout, root: &Path) -> Option<Self> {
        let listed = checkout.listed().ok().filter(|listed| checkout.is_among(listed))?;
        let subfolder = root.strip_prefix(&checkout.top).ok()?;
        let main = checkout.sibling(&listed.first()?.top).filter(|main| !main.is_linked());
        let main = main.filter(|main| own_folder(&main.top, subfolder).is_some());
        let mut shared_root = main.as_ref().map_or(checkout.common_dir(), |main| &main.top).to_owned();
        shared_root.extend(subfolder);
        Some(Self { main, shared_root })
    }
}

/// A folder of the checkout at `top`, unless it is missing, or a link or another repository is on the way.
pub(super) fn own_folder(top: &Path, subfolder: &Path) -> Option<PathBuf> {
    let real = top.join(subfolder).canonicalize().ok()?;
    (real == top.join(subfolder) && top_above(&real) == Some(top)).then_some(real)
}

impl Project {
    /// `None` without git, and for a project in a folder that git ignores.
    pub fn checkout(&self) -> Option<&Checkout> {
        self.git.checkout.get_or_init(|| Checkout::around(&self.root)).as_ref()
    }

    /// The checkout, if it says that it is a linked worktree. In a main checkout this runs no git.
    pub fn linked_worktree(&self) -> Option<&Checkout> {
        top_above(&self.root).filter(|top| top.join(".git").is_file())?;
        self.checkout().filter(|checkout| checkout.is_linked())
    }

    fn link(&self) -> Option<&Link> {
        self.git.link.get_or_init(|| Link::of(self.linked_worktree()?, &self.root)).as_ref()
    }

    /// Whether it is in a linked worktree, and the repository agrees.
    pub fn is_in_confirmed_worktree(&self) -> bool {
        self.link().is_some()
    }

    /// The key of what a repository's worktrees share: the project's folder in the main checkout.
    /// For a bare repository it names no real folder.
    pub fn shared_root(&self) -> PathBuf {
        self.link().map_or(&self.root, |link| &link.shared_root).clone()
    }

    /// For a linked worktree, the same project in the main checkout.
    pub fn in_main_checkout(&self) -> Option<Result<Self>> {
        let link = self.link().filter(|link| link.main.is_some())?;
        Some(Self::load(&link.shared_root.join(self.file.file_name()?)))
    }

    /// Where to read a file that the project names. As [`Self::resolve`], but a worktree that lacks a
    /// git-ignored file, or links to it, gets the main checkout's.
    pub fn find(&self, path: impl AsRef<Path>) -> Result<PathBuf> {
        let path = path.as_ref();
        match self.resolve(path) {
            Ok(real) if real.exists() => Ok(real),
            own => self.borrowed(path).map_or(own, Ok),
        }
    }

    /// The main checkout's file that [`Self::find`] gives for this path, if any.
    pub fn borrowed(&self, path: &Path) -> Option<PathBuf> {
        let own = self.root.join(path).canonicalize().ok();
        if own.as_ref().is_some_and(|own| own.starts_with(&self.root)) {
            return None;
        }
        let Link { main, shared_root } = self.link()?;
        let (main, real) = (main.as_ref()?, resolve_in(shared_root, &paths::normalize(path)).ok()?);
        // Worktrees may lie in an ignored folder of the main checkout.
        let is_mains = real.is_file() && top_above(&real) == Some(&main.top);
        (is_mains && own.is_none_or(|own| own == real) && main.ignores(&real)).then_some(real)
    }

    /// Which code this is.
    pub fn source(&self) -> Source {
        let checkout = self.checkout();
        let commit = checkout.and_then(Checkout::commit);
        let is_clean = |checkout: &Checkout| {
            commit.as_ref().is_some_and(|commit| matches!(checkout.is_dirty(commit, &self.root), Ok(false)))
        };
        Source {
            folder: self.root.display().to_string(),
            branch: checkout.and_then(Checkout::branch),
            dirty: checkout.map(|checkout| !is_clean(checkout)),
            commit,
        }
    }
}
