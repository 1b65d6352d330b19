//! Finding and loading a project's `xianyun.yaml`.

pub mod checkout;
mod checks_from;
pub mod commit;
mod edits;
pub mod env_file;
mod git;
pub mod locate;
mod variables;
mod worktree;

use std::fs::{self, File};
use std::io::{ErrorKind, Read};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use xianyun_cli_def::config::{Config, MAX_BYTES};

use self::checks_from::ChecksFrom;
pub use self::variables::{Variables, mentions};
use self::worktree::GitFacts;
use crate::sys::budget::Budget;
use crate::sys::{files, paths, random};

/// Leads a hook that calls xianyun to the throwaway cluster that it runs for.
pub const THROWAWAY_VARIABLE: &str = "XIANYUN_THROWAWAY";

/// An error that lies in the project's files or in the call, and not in the machine.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Mistake(pub String);

/// A checked `xianyun.yaml`, as it was when it was read.
#[derive(Clone, Debug)]
pub struct Project {
    /// The file's folder, without symlinks.
    pub root: PathBuf,
    pub file: PathBuf,
    pub config: Config,
    /// The file's text, in which a setting's line is looked for.
    pub text: Arc<str>,
    pub variables: Variables,
    /// A digest of the file's place and bytes, and of the variables from elsewhere.
    pub fingerprint: String,
    /// What its files may take of memory. Each call loads the project anew, and so has its own.
    pub budget: Budget,
    pub git: Arc<GitFacts>,
    /// Gives the project a cluster for this one call, in place of its own. No other call has the same text.
    pub throwaway: Option<String>,
    pub checks_from: Option<ChecksFrom>,
}

impl Project {
    /// Loads this very file. [`locate::Whereabouts`] finds the one that a call means.
    pub fn load(file: &Path) -> Result<Self> {
        let file = std::path::absolute(file)?;
        let text = read(&file).with_context(|| format!("cannot read {}", file.display()))?;
        let (Some(folder), Some(name)) = (file.parent(), file.file_name()) else {
            bail!("{} is not a file", file.display());
        };
        let root = folder.canonicalize()?;
        let file = root.join(name);
        let config =
            Config::parse(&text).map_err(|error| anyhow!("{} is not valid\n{error}", file.display()))?;
        let fingerprint = files::digest([file.as_os_str().as_encoded_bytes(), text.as_bytes()]);
        Ok(Self {
            root,
            file,
            config,
            text: text.into(),
            variables: Variables::default(),
            fingerprint,
            budget: Budget::default(),
            git: Arc::default(),
            throwaway: None,
            checks_from: None,
        }
        .filled_in(Vec::new()))
    }

    /// The same project, with a throwaway cluster in place of its own.
    pub fn for_one_call(&self) -> Self {
        Self { throwaway: Some(format!("{:07x}", random() >> 36)), ..self.clone() }
    }

    /// The real place of a path from the file. It need not exist, but must lie inside the
    /// project's folder after symlinks.
    pub fn resolve(&self, path: impl AsRef<Path>) -> Result<PathBuf> {
        let earlier =
            self.checks_from.iter().map(|from| &from.root).find(|root| path.as_ref().starts_with(root));
        resolve_in(earlier.unwrap_or(&self.root), path.as_ref())
    }
}

fn resolve_in(root: &Path, path: &Path) -> Result<PathBuf> {
    let mut real = root.to_owned();
    for component in path.components() {
        if component == Component::ParentDir {
            real.pop();
            continue;
        }
        real.push(component);
        match fs::symlink_metadata(&real) {
            Ok(entry) if entry.is_symlink() => {
                real = real.canonicalize().with_context(|| format!("{} is a broken link", real.display()))?;
            }
            Err(error) if error.kind() != ErrorKind::NotFound => {
                return Err(error).with_context(|| format!("cannot read {}", real.display()));
            }
            _ => {}
        }
    }
    ensure!(real.starts_with(root), "{} leads outside the project folder {}", path.display(), root.display());
    // A project can hold these, as one in the home folder does.
    for keys in paths::kubeconfigs().into_iter().flatten().chain(paths::home()) {
        ensure!(
            !keys.canonicalize().is_ok_and(|keys| real.starts_with(keys)),
            "{} is a kubeconfig or xianyun's own state, which a project may not use",
            path.display()
        );
    }
    Ok(real)
}

fn read(file: &Path) -> Result<String> {
    // Opening a named pipe would block.
    ensure!(fs::metadata(file)?.is_file(), "it is not a regular file");
    // Errors quote lines, so a link to a kubeconfig or a key would hand those out.
    if let Some(folder) = file.parent() {
        ensure!(
            file.canonicalize()?.starts_with(folder.canonicalize()?),
            "it is a link that leads outside its folder; name the real file with --config"
        );
    }
    let mut bytes = Vec::new();
    File::open(file)?.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() <= MAX_BYTES, "it is larger than {} KiB", MAX_BYTES / 1024);
    files::decode(&bytes)
}

/// The namespace that a deployer or check names, or else the default.
pub fn namespace_or_default(namespace: &Option<String>) -> &str {
    namespace.as_deref().unwrap_or("default")
}

/// Refuses a name that is not among those known, and lists them.
pub fn check_known<'a>(what: &str, name: &str, known: impl Iterator<Item = &'a String>) -> Result<()> {
    let known: Vec<&str> = known.map(String::as_str).collect();
    match known.as_slice() {
        _ if known.contains(&name) => Ok(()),
        [] => bail!(Mistake(format!("there is no {what} {name:?}; xianyun.yaml has none"))),
        _ => bail!(Mistake(format!("there is no {what} {name:?}; choose from {}", known.join(", ")))),
    }
}
