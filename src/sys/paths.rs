//! Where xianyun's own folders and the user's kubeconfig are.

use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail};
use etcetera::BaseStrategy;
use rustix::fs::{Access, access};

use super::user_namespace::user_name;

/// The folder of cluster state.
pub fn home() -> Result<PathBuf> {
    folder("XIANYUN_HOME", BaseStrategy::data_dir)
}

/// Refuses a state folder that another user has made, or made a part of, as happens under sudo.
pub fn ensure_own_state(home: &Path) -> Result<()> {
    for folder in ["", "clusters", "operations", "trust"].map(|part| home.join(part)) {
        let Ok(owner) = folder.metadata().map(|about| about.uid()) else { continue };
        if owner != rustix::process::geteuid().as_raw()
            && access(&folder, Access::READ_OK | Access::WRITE_OK | Access::EXEC_OK).is_err()
        {
            let owner = if owner == 0 { "root".to_owned() } else { format!("the user {owner}") };
            // A cluster's volumes would not survive the change of owner.
            bail!(
                "{} belongs to {owner}; set XIANYUN_HOME to a folder of your own, or destroy its \
                 clusters as {owner} and then run `sudo chown -R {}: {}`",
                folder.components().as_path().display(),
                user_name(),
                shlex::try_quote(&home.to_string_lossy())?
            );
        }
    }
    Ok(())
}

/// The folder of fetched programs.
pub fn cache() -> Result<PathBuf> {
    folder("XIANYUN_CACHE", BaseStrategy::cache_dir)
}

fn folder(variable: &str, default: fn(&etcetera::base_strategy::Xdg) -> PathBuf) -> Result<PathBuf> {
    if let Some(given) = std::env::var_os(variable).filter(|given| !given.is_empty()) {
        return Ok(std::path::absolute(given)?);
    }
    let base = etcetera::base_strategy::Xdg::new()
        .with_context(|| format!("there is no home folder; set {variable}"))?;
    Ok(default(&base).join("xianyun"))
}

/// The files that kubectl would read, strongest first. There is at least one.
pub fn kubeconfigs() -> Result<Vec<PathBuf>> {
    let listed = std::env::var_os("KUBECONFIG").unwrap_or_default();
    let mut paths: Vec<PathBuf> =
        std::env::split_paths(&listed).filter_map(|path| std::path::absolute(path).ok()).collect();
    if paths.is_empty() {
        paths.push(etcetera::home_dir()?.join(".kube").join("config"));
    }
    Ok(paths)
}

/// Without `.` and `..`.
pub fn normalize(path: &Path) -> PathBuf {
    let mut normal = PathBuf::new();
    for component in path.components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir if normal.file_name().is_some() => drop(normal.pop()),
            other => normal.push(other),
        }
    }
    normal
}

/// A path without symlinks, whose last steps need not exist.
pub fn real(path: &Path) -> PathBuf {
    let resolve = |start: &Path| {
        let mut real = start.canonicalize().ok()?;
        real.extend(path.strip_prefix(start).ok()?);
        Some(real)
    };
    path.ancestors().find_map(resolve).unwrap_or_else(|| path.to_owned())
}

/// The folders whose content xianyun runs or trusts.
pub fn private() -> Result<[PathBuf; 2]> {
    Ok([real(&home()?), real(&cache()?)])
}
