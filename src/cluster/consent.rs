//! Whether a project may use the network. `xianyun.yaml` asks for it, and a person allows it, once
//! for a project and its linked worktrees. The answer is kept in the state folder, where no edit can reach it.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::site::Site;
use crate::sys::files;

/// The address at which a node or a build with a route out reaches the host's DNS server.
pub const RESOLVER: &str = "10.243.0.3";

#[derive(Serialize, Deserialize)]
struct Consent {
    project: PathBuf,
}

fn path(site: &Site, project: &Path) -> PathBuf {
    let key = files::digest([project.as_os_str().as_encoded_bytes()]);
    site.home.join("trust").join(format!("network-{key}.json"))
}

/// A release that knew no worktrees kept a worktree's answer under its own folder.
fn paths(site: &Site) -> [PathBuf; 2] {
    [&site.shared_root, &site.project].map(|project| path(site, project))
}

pub fn has_network(site: &Site) -> bool {
    site.wanted.network && paths(site).iter().any(|path| matches!(files::load::<Consent>(path), Ok(Some(_))))
}

pub fn allow_network(site: &Site) -> Result<()> {
    files::store(&path(site, &site.shared_root), &Consent { project: site.shared_root.clone() })
}

pub fn revoke_network(site: &Site) -> Result<()> {
    paths(site).iter().try_for_each(|path| files::remove(path))
}
