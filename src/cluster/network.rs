//! Asking a person whether a project may use the network.

use anyhow::{Result, ensure};

use super::consent;
pub use super::consent::RESOLVER;
use super::handle::Cluster;
use crate::session::Impact;

/// What the question says.
pub const CONSEQUENCE: &str = "This lets the project, in all its git worktrees, use the network from now on: it pulls images and \
    charts with your credentials, and its pods and builds can reach other machines.";

impl Cluster {
    /// Whether `xianyun.yaml` asks for the network, and a person has allowed it.
    pub fn has_network(&self) -> bool {
        consent::has_network(&self.site)
    }

    /// Whether `xianyun.yaml` asks for the network, and nobody has allowed it yet.
    pub fn network_needs_consent(&self) -> bool {
        self.site.wanted.network && !self.has_network()
    }

    /// Refuses `what`, such as "pulling postgres:17", unless the project may use the network.
    pub fn require_network(&self, what: &str) -> Result<()> {
        ensure!(
            self.site.wanted.network,
            "{what} needs the network; set `cluster: {{network: true}}` in xianyun.yaml"
        );
        ensure!(
            self.has_network(),
            "{what} needs the network, which nobody has allowed yet; `up` or `deploy` asks"
        );
        Ok(())
    }

    /// Makes a call ask, if nobody has allowed the network yet.
    pub fn ask_for_network(&self, impact: Impact) -> Impact {
        match self.network_needs_consent() {
            true => {
                impact.ask(CONSEQUENCE).detail("Network for", self.site.shared_root.display().to_string())
            }
            false => impact,
        }
    }

    /// Remembers the yes. Call it only once an impact from [`Self::ask_for_network`] is confirmed.
    pub fn allow_network(&self) -> Result<()> {
        if self.network_needs_consent() {
            consent::allow_network(&self.site)?;
        }
        Ok(())
    }

    /// Forgets the yes. The running nodes of all its worktrees lose their route out at once.
    pub fn revoke_network(&self) -> Result<()> {
        consent::revoke_network(&self.site)?;
        for other in Self::all()?.iter().filter(|other| other.name() != self.name()) {
            if other.site.shared_root == self.site.shared_root {
                other.provider()?.close_network(&other.site)?;
            }
        }
        self.provider()?.close_network(&self.site)
    }
}
