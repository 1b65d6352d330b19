//! Where xianyun's own folders and the user's kubeconfig are.

use std::path::PathBuf;

use anyhow::{Context, Result};
use etcetera::BaseStrategy;

/// The folder of cluster state.
pub fn home() -> Result<PathBuf> {
    folder("XIANYUN_HOME", BaseStrategy::data_dir)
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
