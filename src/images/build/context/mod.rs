//! What a build is made from: its Dockerfile, its secrets, and the files of its context that are not ignored.

pub mod listing;
pub mod mode;
mod patterns;
pub mod table;
#[cfg(test)]
mod tests;
pub mod view;
mod walk;

use std::fs;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use xianyun_cli_def::config::Build;

pub use self::patterns::{Patterns, has_wildcards};
use super::dockerfile::{Dockerfile, Plan};
use super::secrets;
use crate::project::Project;
use crate::sys::{files, parallel, paths};

const MAX_TEXT_BYTES: u64 = 1024 * 1024;

pub struct Context {
    pub folder: PathBuf,
    pub dockerfile: Dockerfile,
    /// As far as it is known before the base images have been read.
    pub outline: Plan,
    /// What its ignore file leaves out, and the files of the project's build secrets.
    pub ignored: Patterns,
}

impl Context {
    pub fn read(project: &Project, build: &Build) -> Result<Self> {
        let folder = project.resolve(&build.context)?;
        ensure!(folder.is_dir(), "its context {} is not a folder", build.context.display());
        let file = build.dockerfile();
        let text =
            read_text(project, &file)?.with_context(|| format!("{} does not exist", file.display()))?;
        let dockerfile = Dockerfile::parse(&text, build.target.as_deref(), &build.args)?;
        let outline = dockerfile.plan(|_| None)?;

        let ignore_files = [
            file.with_added_extension("dockerignore"),
            build.context.join(".dockerignore"),
            build.context.join(".containerignore"),
        ];
        let text = ignore_files.iter().find_map(|file| read_text(project, file).transpose()).transpose()?;
        let text = text.unwrap_or_default();
        let lines = text.lines().filter(|line| !line.starts_with('#')).map(str::to_owned);
        let secrets = secrets::files_of(project);
        let hidden =
            secrets.iter().filter_map(|file| Some(patterns::literal(file.strip_prefix(&folder).ok()?)));
        let ignored = Patterns::new(lines.chain(hidden)).context("its .dockerignore cannot be read")?;
        let context = Self { folder, dockerfile, outline, ignored };

        for private in paths::kubeconfigs().into_iter().flatten().chain(paths::home()) {
            let real = private.canonicalize().unwrap_or_default();
            ensure!(
                !real.strip_prefix(&context.folder).is_ok_and(|inside| !context.is_ignored(inside)),
                "its context holds {}, which a build may not read; add that to .dockerignore",
                private.display()
            );
        }
        Ok(context)
    }

    pub fn is_ignored(&self, path: &Path) -> bool {
        self.ignored.excludes(self.ignored.decider(path))
    }
}

/// A path from a root that it cannot leave, with no `.` or `..`.
pub fn clean(path: &Path) -> PathBuf {
    let mut clean = PathBuf::new();
    for component in path.components() {
        match component {
            Component::Normal(name) => clean.push(name),
            Component::ParentDir => drop(clean.pop()),
            _ => {}
        }
    }
    clean
}

/// A text file of the project, with Unix's line ends; `None` if there is none.
fn read_text(project: &Project, path: &Path) -> Result<Option<String>> {
    let real = project.resolve(path)?;
    let Ok(about) = real.metadata() else { return Ok(None) };
    ensure!(
        about.is_file() && about.len() <= MAX_TEXT_BYTES,
        "{} must be a file of at most 1 MiB",
        path.display()
    );
    let text = files::decode(&fs::read(real)?).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(Some(text.replace("\r\n", "\n").replace('\r', "\n")))
}

/// Most files are small, so a thread takes many at a time.
fn in_parallel<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> Result<R> + Sync) -> Result<Vec<R>> {
    parallel::map(items, 32, work)
}
