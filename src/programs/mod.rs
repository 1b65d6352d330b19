//! The programs that xianyun runs, each pinned by version and SHA-256.

mod fetch;
pub mod git;
mod pins;
mod version;

use std::path::PathBuf;

use anyhow::{Context, Result};

pub use self::pins::*;
pub use self::version::Version;
use crate::session::Session;
use crate::sys::{paths, spawn};

/// The conda platform that the pins are for; `None` where xianyun has no pins.
const PLATFORM: Option<&str> =
    if cfg!(all(target_os = "linux", target_arch = "x86_64")) { Some("linux-64") } else { None };

/// A conda-forge package.
#[derive(Debug)]
struct Package {
    name: &'static str,
    version: &'static str,
    /// The archive's name after the version.
    build: &'static str,
    sha256: &'static str,
    bytes: u64,
    /// Where its programs lie in it.
    folder: &'static str,
}

/// An executable in a pinned package.
#[derive(Debug)]
pub struct Program {
    pub name: &'static str,
    package: &'static Package,
}

pub const CONTROL_PLANE: [&Program; 4] = [&ETCD, &API_SERVER, &CONTROLLER_MANAGER, &SCHEDULER];
pub const NODE_AGENTS: [&Program; 3] = [&KUBELET, &PROXY, &COREDNS];
pub const CLIENTS: [&Program; 4] = [&KUBECTL, &HELM, &STERN, &K9S];

pub fn all() -> impl Iterator<Item = &'static Program> {
    CONTROL_PLANE.into_iter().chain(NODE_AGENTS).chain([&TRAEFIK, &PASTA, &BUILDAH]).chain(CLIENTS)
}

/// Whether xianyun can fetch programs for this machine.
pub fn can_fetch() -> bool {
    PLATFORM.is_some()
}

impl Package {
    fn archive_name(&self) -> String {
        format!("{}-{}-{}", self.name, self.version, self.build)
    }

    /// Where it is unpacked. The folder appears in one step, so if it is there it is whole.
    fn folder(&self) -> Result<PathBuf> {
        Ok(paths::cache()?.join("programs").join(format!("{}-{}", self.name, self.version)))
    }
}

impl Program {
    pub fn version(&self) -> &'static str {
        self.package.version
    }

    /// The executable, if it is at hand without fetching.
    pub fn at_hand(&self) -> Result<Option<PathBuf>> {
        let cached = self.cached()?;
        Ok(match PLATFORM {
            _ if cached.is_file() => Some(cached),
            Some(_) => None,
            None => spawn::find(self.name).ok(),
        })
    }

    /// The executable, which is fetched into the cache when first needed.
    pub async fn path(&self, session: &Session) -> Result<PathBuf> {
        if let Some(path) = self.at_hand()? {
            return Ok(path);
        }
        let Some(platform) = PLATFORM else {
            return spawn::find(self.name).with_context(|| {
                format!(
                    "xianyun cannot fetch programs for this platform; install {} {}",
                    self.name,
                    self.version()
                )
            });
        };
        fetch::install(self, platform, session).await?;
        self.cached()
    }

    fn cached(&self) -> Result<PathBuf> {
        Ok(self.package.folder()?.join(self.package.folder).join(self.name))
    }
}
