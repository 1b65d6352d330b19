//! Whether a project may use the network. `xianyun.yaml` asks for it, and a person allows it, once
//! for each project folder. The answer is kept in the state folder, where no edit can reach it.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::Cluster;
use crate::session::Impact;
use crate::sys::files;

/// What the question says.
pub const CONSEQUENCE: &str = "This lets the project use the network from now on: it pulls images and \
    charts with your credentials, and its pods and builds can reach other machines.";

/// The address at which a node or a build with a route out reaches the host's DNS server.
pub const RESOLVER: &str = "10.243.0.3";

#[derive(Serialize, Deserialize)]
struct Consent {
    project: PathBuf,
}

impl Cluster {
    fn consent_path(&self) -> PathBuf {
        let key = files::digest([self.project.as_os_str().as_encoded_bytes()]);
        self.home.join("trust").join(format!("network-{key}.json"))
    }

    /// Whether `xianyun.yaml` asks for the network, and a person has allowed it.
    pub fn has_network(&self) -> bool {
        self.wanted.network && matches!(files::load::<Consent>(&self.consent_path()), Ok(Some(_)))
    }

    /// Whether `xianyun.yaml` asks for the network, and nobody has allowed it yet.
    pub fn network_needs_consent(&self) -> bool {
        self.wanted.network && !self.has_network()
    }

    /// Refuses `what`, such as "pulling postgres:17", unless the project may use the network.
    pub fn require_network(&self, what: &str) -> Result<()> {
        ensure!(
            self.wanted.network,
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
            true => impact.ask(CONSEQUENCE).detail("Network for", self.project.display().to_string()),
            false => impact,
        }
    }

    /// Remembers the yes. Call it only once an impact from [`Self::ask_for_network`] is confirmed.
    pub fn allow_network(&self) -> Result<()> {
        if self.network_needs_consent() {
            files::store(&self.consent_path(), &Consent { project: self.project.clone() })?;
        }
        Ok(())
    }

    /// Forgets the yes. A running node loses its route out at once.
    pub fn revoke_network(&self) -> Result<()> {
        files::remove(&self.consent_path())?;
        super::driver::of(self.driver()?).close_network(self)
    }
}
