//! The programs that xianyun runs, each pinned by version and SHA-256.

mod fetch;
pub mod git;

use std::path::PathBuf;

use anyhow::{Context, Result};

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
}

/// An executable in a pinned package.
#[derive(Debug)]
pub struct Program {
    pub name: &'static str,
    package: &'static Package,
}

// Later versions refuse cgroup v1 by default, and then drop containerd 1.x.
const KUBERNETES: &str = "1.34.3";

const SERVER: Package = Package {
    name: "kubernetes-server",
    version: KUBERNETES,
    build: "h6950dcc_0.conda",
    sha256: "631a0431adb3dde7c9599b4dc0f8b8b2c53d2c7bb3b1dc558f66adef0024c907",
    bytes: 62_080_794,
};

const NODE: Package = Package {
    name: "kubernetes-node",
    version: KUBERNETES,
    build: "h6950dcc_0.conda",
    sha256: "d1f62e267993e810823d9feecd9937b0295115d285a703e345630a9df4131c16",
    bytes: 41_702_021,
};

pub const API_SERVER: Program = Program { name: "kube-apiserver", package: &SERVER };
pub const CONTROLLER_MANAGER: Program = Program { name: "kube-controller-manager", package: &SERVER };
pub const SCHEDULER: Program = Program { name: "kube-scheduler", package: &SERVER };
pub const KUBELET: Program = Program { name: "kubelet", package: &NODE };
pub const PROXY: Program = Program { name: "kube-proxy", package: &NODE };

pub const ETCD: Program = Program {
    name: "etcd",
    package: &Package {
        name: "etcd",
        version: "3.4.16",
        build: "ha8f183a_0.tar.bz2",
        sha256: "0ecaf7feef2caa0eb0d9f7fb5054c40a54d269167020ec870f8697617361e8a4",
        bytes: 23_939_076,
    },
};

pub const COREDNS: Program = Program {
    name: "coredns",
    package: &Package {
        name: "coredns",
        version: "1.8.4",
        build: "ha8f183a_0.tar.bz2",
        sha256: "c08a38880c25d4e5ac2be81f308530d3be55a25b7ee6cbeea67552a449273c7e",
        bytes: 13_820_267,
    },
};

pub const KUBECTL: Program = Program {
    name: "kubectl",
    package: &Package {
        name: "kubernetes-client",
        version: KUBERNETES,
        build: "h6950dcc_0.conda",
        sha256: "1d64241b9bc5bd6513094543b98e19ce80918b9df392cee6e001aebaafadcc8e",
        bytes: 26_335_888,
    },
};

pub const HELM: Program = Program {
    name: "helm",
    package: &Package {
        name: "kubernetes-helm",
        version: "4.2.0",
        build: "h519d9b9_0.conda",
        sha256: "3ffe57d53a8e727ac8c896efad0c2cd334bda2aa9d79332a0b63beccbbff693b",
        bytes: 14_583_884,
    },
};

pub const STERN: Program = Program {
    name: "stern",
    package: &Package {
        name: "stern",
        version: "1.34.0",
        build: "ha8f183a_0.conda",
        sha256: "c20ffb7019c42c0fee785e88f9c81c6686e8c7a97dd513a6bb20cb03bcedf63a",
        bytes: 23_845_866,
    },
};

pub const K9S: Program = Program {
    name: "k9s",
    package: &Package {
        name: "k9s",
        version: "0.50.18",
        build: "h643be8f_0.conda",
        sha256: "95264c486e4519328c30d8761446f0cb3e12ed197e3373f2ccbfc2206955327a",
        bytes: 70_061_306,
    },
};

pub const CONTROL_PLANE: [&Program; 4] = [&ETCD, &API_SERVER, &CONTROLLER_MANAGER, &SCHEDULER];
pub const NODE_AGENTS: [&Program; 3] = [&KUBELET, &PROXY, &COREDNS];
pub const CLIENTS: [&Program; 4] = [&KUBECTL, &HELM, &STERN, &K9S];

pub fn all() -> impl Iterator<Item = &'static Program> {
    CONTROL_PLANE.into_iter().chain(NODE_AGENTS).chain(CLIENTS)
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
        Ok(self.package.folder()?.join("bin").join(self.name))
    }
}
