//! Whether a project may use the network. `xianyun.yaml` asks for it, and a person allows it, once
//! for each project folder. The answer is kept in the state folder, where no edit can reach it.

use std::path::PathBuf;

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

fn path(site: &Site) -> PathBuf {
    let key = files::digest([site.project.as_os_str().as_encoded_bytes()]);
    site.home.join("trust").join(format!("network-{key}.json"))
}

pub fn has_network(site: &Site) -> bool {
    site.wanted.network && matches!(files::load::<Consent>(&path(site)), Ok(Some(_)))
}

pub fn allow_network(site: &Site) -> Result<()> {
    files::store(&path(site), &Consent { project: site.project.clone() })
}

pub fn revoke_network(site: &Site) -> Result<()> {
    files::remove(&path(site))
}
