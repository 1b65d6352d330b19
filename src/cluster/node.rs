//! What only a node of xianyun's own can do.

use std::io;
use std::net::SocketAddrV4;

use anyhow::Result;
use async_trait::async_trait;
use tokio::net::UnixStream;

use super::driver::native::add_ons::{ingress, storage};
use super::driver::native::agent_client::{self, Request, has_agent};
use super::driver::native::{has_node, live};
use super::handle::Cluster;
use super::host_paths::Approvals;
use crate::k8s::node_network::NodeNetwork;
use crate::k8s::served::Served;
use crate::k8s::traffic::Traffic;

impl Cluster {
    /// The host paths that its node sees. `None` where xianyun has no say in that.
    pub fn host_paths(&self) -> Result<Option<Approvals>> {
        has_node(self.dir()).then(|| Approvals::load(self.dir())).transpose()
    }

    /// Returns once the node has followed the change. Call it with the lock held.
    pub async fn change_host_paths(&self, change: impl FnOnce(&mut Approvals)) -> Result<()> {
        // Deployers run side by side.
        static TURN: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
        let _turn = TURN.lock().await;
        let mut approvals = Approvals::load(self.dir())?;
        change(&mut approvals);
        approvals.store(self.dir())?;
        live::follow_host_paths(self.dir()).await
    }

    /// What the pods have tried since the node started, up to this moment. `None` where it cannot be seen.
    pub async fn traffic(&self) -> Result<Option<Traffic>> {
        match has_agent(self.dir()) {
            true => agent_client::ask(self.dir(), &Request::Traffic).await,
            false => Ok(None),
        }
    }

    /// Whether NetworkPolicies are known to be enforced, and just as [`crate::k8s::network_policy`] says.
    /// Another cluster may enforce them in its own way.
    pub fn enforces_network_policies(&self) -> bool {
        has_agent(self.dir())
    }

    /// Returns once the node's rules reflect the policies, pods and namespaces that the API has now.
    pub async fn network_policies_applied(&self) -> Result<()> {
        match has_agent(self.dir()) {
            true => agent_client::ask(self.dir(), &Request::ApplyPolicies).await,
            false => Ok(()),
        }
    }

    /// Whether [`Self::served_routes`] can tell.
    pub fn reports_routes(&self) -> bool {
        self.own_ingress().is_some() && ingress::is_published(self.dir())
    }

    /// Returns once the ingress has taken up the Ingresses that the API has now, with what it does not serve.
    pub async fn served_routes(&self) -> Result<Option<Served>> {
        match self.reports_routes() {
            true => agent_client::ask(self.dir(), &Request::Routes).await,
            false => Ok(None),
        }
    }

    /// Whether a claim of this class gets a volume within seconds, even if no such StorageClass exists.
    /// A class or a hand-made volume of the project's own that has this name comes first.
    pub fn provides_storage_class(&self, name: &str) -> bool {
        has_agent(self.dir()) && storage::serves_class(name)
    }
}

#[async_trait]
impl NodeNetwork for Cluster {
    /// Connects to a pod's own address from the node, past any policy. `None` where that cannot be done.
    async fn connect(&self, address: SocketAddrV4) -> Option<io::Result<UnixStream>> {
        match has_agent(self.dir()) {
            true => Some(agent_client::connect(self.dir(), address).await),
            false => None,
        }
    }
}
