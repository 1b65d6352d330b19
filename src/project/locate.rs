//! Which `xianyun.yaml` a call means: the nearest one, or its counterpart in the worktree that the call
//! names or the client works in.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use xianyun_cli_def::config::FILE_NAME;

use super::Project;
use super::checkout::{Checkout, Listed, top_above};
use super::worktree::own_folder;

/// What a call says about where its project is.
#[derive(Clone, Debug, Default)]
pub struct Whereabouts {
    /// Where the call runs, if not in this process's working directory.
    pub directory: Option<PathBuf>,
    /// `--config`.
    pub config: Option<PathBuf>,
    /// `--worktree`.
    pub worktree: Option<String>,
}

impl Whereabouts {
    pub fn load(&self) -> Result<Project> {
        let directory = self.directory()?;
        let file = match &self.config {
            Some(file) => Ok(directory.join(file)),
            None => nearest(&directory),
        };
        let Some(named) = &self.worktree else { return Project::load(&file?) };
        // The branch that adds the project may be the only one that has it.
        let file = file.unwrap_or_else(|_| directory.join(FILE_NAME));
        let project = Project::load(&in_worktree(&file, named, &directory)?)?;
        if let Some(other) = directory.join(named).canonicalize().ok().and_then(|path| project.copy_at(&path))
            && other.starts_with(&project.root)
        {
            bail!("{} is another copy of the project, and no worktree of this repository", other.display());
        }
        Ok(project)
    }

    /// Where `init` writes.
    pub fn new_file(&self) -> Result<PathBuf> {
        let directory = self.directory()?;
        let file = directory.join(self.config.as_deref().unwrap_or(Path::new(FILE_NAME)));
        self.worktree.as_ref().map_or_else(|| Ok(file.clone()), |named| in_worktree(&file, named, &directory))
    }

    fn directory(&self) -> Result<PathBuf> {
        self.directory
            .clone()
            .map_or_else(std::env::current_dir, Ok)
            .context("cannot tell the working directory")
    }
}

impl Project {
    /// The folder of another project of the same name that a caller in `folder` would mean.
    pub fn copy_at(&self, folder: &Path) -> Option<PathBuf> {
        let name = self.file.file_name()?;
        // `folder` may be the top of a checkout that has the project further down.
        let ends = self.file.ancestors().skip(1).filter_map(|start| self.file.strip_prefix(start).ok());
        let files = ends.map(|end| folder.join(end)).chain(folder.ancestors().map(|above| above.join(name)));
        let mut projects = files.filter(|file| file.is_file()).filter_map(|file| Self::load(&file).ok());
        let same = projects.find(|other| other.config.name == self.config.name)?;
        (same.root != self.root).then_some(same.root)
    }
}

/// The search stops at the top of a linked worktree, since the main checkout may lie above it.
fn nearest(start: &Path) -> Result<PathBuf> {
    for folder in start.ancestors() {
        let file = folder.join(FILE_NAME);
        if file.symlink_metadata().is_ok() {
            return Ok(file);
        }
        ensure!(
            !(folder.join(".git").is_file() && Checkout::at(folder).is_ok_and(|it| it.is_linked())),
            "the worktree {} has no {FILE_NAME}; commit it in the main checkout and merge that, or run `xianyun init`",
            folder.display()
        );
    }
    bail!("no {FILE_NAME} in {} or any folder above it; `xianyun init` writes one", start.display())
}

/// The counterpart of `file` in the worktree that has this branch or holds this path.
fn in_worktree(file: &Path, named: &str, directory: &Path) -> Result<PathBuf> {
    let (Some(folder), Some(name)) = (file.parent(), file.file_name()) else {
        bail!("{} is not a file", file.display());
    };
    let root = folder.canonicalize().with_context(|| format!("cannot read {}", file.display()))?;
    let path = directory.join(named).canonicalize().ok().filter(|_| !named.is_empty());
    let Some(checkout) = Checkout::around(&root) else {
        ensure!(
            path.is_some_and(|path| path.starts_with(&root)),
            "{named:?} is no worktree of this project: git finds no repository for {}",
            root.display()
        );
        return Ok(root.join(name));
    };
    let listed = worktrees(&checkout)?;
    let on_branch = Vec::from_iter(listed.iter().filter(|each| each.branch.as_deref() == Some(named)));
    ensure!(on_branch.len() < 2, "several worktrees are on the branch {named}; name one by its path");
    let chosen = on_branch.first().copied().or_else(|| holder(&listed, path.as_ref()?));
    let Some(chosen) = chosen.filter(|chosen| checkout.sibling(&chosen.top).is_some()) else {
        let confirmed = listed.iter().filter(|each| checkout.sibling(&each.top).is_some());
        let lines: String = confirmed.map(|each| format!("\n  {each}")).collect();
        bail!(
            "{named:?} is neither a path in a worktree of this repository nor the branch of one. They are:{lines}"
        );
    };
    let subfolder = root.strip_prefix(&checkout.top)?;
    let folder = own_folder(&chosen.top, subfolder)
        .with_context(|| format!("the worktree {chosen} has no folder {} of its own", subfolder.display()))?;
    Ok(folder.join(name))
}

/// Where a server that runs in `directory` should run for a client that works in `folders`: the same
/// place in the client's worktree. `None` leaves it where it is.
pub fn directory_for_client(directory: &Path, folders: &[PathBuf]) -> Option<PathBuf> {
    let folders = Vec::from_iter(folders.iter().filter_map(|folder| folder.canonicalize().ok()));
    let top = top_above(directory)?;
    if folders.iter().any(|folder| top_above(folder) == Some(top)) || folders.is_empty() {
        return None;
    }
    let checkout = Checkout::around(directory)?;
    let listed = worktrees(&checkout).ok()?;
    let mut holders = folders.iter().filter_map(|folder| holder(&listed, folder));
    let chosen = holders.find(|each| checkout.sibling(&each.top).is_some())?;
    directory.strip_prefix(top).ok()?.ancestors().find_map(|subfolder| own_folder(&chosen.top, subfolder))
}

/// A checkout that its repository does not know has no other worktrees.
fn worktrees(checkout: &Checkout) -> Result<Vec<Listed>> {
    let listed = checkout.listed()?;
    Ok(match checkout.is_among(&listed) {
        true => listed,
        false => vec![Listed { top: checkout.top.clone(), branch: checkout.branch() }],
    })
}

/// The innermost worktree that holds a path.
fn holder<'a>(listed: &'a [Listed], path: &Path) -> Option<&'a Listed> {
    listed.iter().filter(|each| path.starts_with(&each.top)).max_by_key(|each| each.top.components().count())
}

impl std::fmt::Display for Listed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} ({})", self.top.display(), self.branch.as_deref().unwrap_or("detached HEAD"))
    }
}
