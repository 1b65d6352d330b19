//! A project and its running cluster.

use std::collections::BTreeSet;

use anyhow::Result;

use super::safeguard::Safeguard;
use super::{EXTERNAL_CONSEQUENCE, hidden, ledger};
use crate::cluster::Cluster;
use crate::k8s::api::Api;
use crate::project::{Project, namespace_or_default};
use crate::rollout::Rules;
use crate::session::{Impact, Session};

/// A project and its running cluster, for the length of one command.
pub struct Environment {
    pub session: Session,
    pub project: Project,
    pub cluster: Cluster,
    pub api: Api,
    pub safeguard: Safeguard,
}

impl Environment {
    pub async fn open(session: &Session) -> Result<Self> {
        Self::of(session, &session.project()?).await
    }

    pub async fn of(session: &Session, project: &Project) -> Result<Self> {
        Self::on(session, project, Cluster::of(project)?).await
    }

    pub async fn on(session: &Session, project: &Project, cluster: Cluster) -> Result<Self> {
        let mut api = Api::new(cluster.client().await?);
        api.node = Some(std::sync::Arc::new(cluster.clone()));
        hidden::load(project, &cluster, &api)?;
        let safeguard = Safeguard::new(session, project, &cluster);
        Ok(Self { session: session.clone(), project: project.clone(), cluster, api, safeguard })
    }

    /// The namespaces that the project's file names or its deploys have used.
    pub fn namespaces(&self) -> Result<BTreeSet<String>> {
        let config = &self.project.config;
        let named = config.deployers.values().map(|deployer| &deployer.namespace);
        let named = named.chain(config.checks.values().map(|check| &check.namespace));
        let mut namespaces: BTreeSet<String> =
            named.map(|namespace| namespace_or_default(namespace).to_owned()).collect();
        for name in ledger::names(&self.cluster)? {
            let entry = ledger::Entry::load(&self.cluster, &name)?.unwrap_or_default();
            namespaces.extend(entry.objects.into_iter().map(|id| id.namespace));
        }
        namespaces.remove("");
        if namespaces.is_empty() {
            namespaces.insert(namespace_or_default(&None).to_owned());
        }
        Ok(namespaces)
    }

    /// How workloads are judged on this cluster.
    pub fn rules(&self) -> Result<Rules> {
        Ok(Rules {
            now: k8s_openapi::jiff::Timestamp::now(),
            room_may_come: self.cluster.capabilities()?.may_grow,
            runs_pods: self.cluster.why_no_pods()?.is_none(),
            tries_probes: true,
            ..Rules::default()
        })
    }

    /// Makes a change to an external cluster ask, if `trust` said so.
    pub fn ask_if_external(&self, impact: Impact) -> Result<Impact> {
        Ok(match self.cluster.deploys_need_confirmation()? {
            true => impact.ask(EXTERNAL_CONSEQUENCE),
            false => impact,
        })
    }
}
