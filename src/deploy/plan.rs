//! Which deployers a call covers, the files that they are made from, and what is at stake.

use anyhow::{Result, ensure};
use xianyun_cli_def::config::{Config, Deployer};
use xianyun_cli_def::workloads::{Failure, Reason};

use super::risks::{self, Risks};
use super::source::helm::Release;
use super::source::{self, Lookups, Sources};
use super::{Target, hooks};
use crate::cluster::network;
use crate::k8s::api;
use crate::k8s::object::Object;
use crate::k8s::redact::{Redactor, Secrets};
use crate::project::{Project, check_known, namespace_or_default};
use crate::session::Impact;
use crate::sys::files;

const MESSAGE_BYTES: usize = 1500;

/// One deployer, with its files as they were at one moment.
pub struct DeployerSnapshot {
    pub name: String,
    pub config: Deployer,
    /// A fault in the files is the deployer's failure, which its report gives.
    sources: Result<Sources, String>,
}

impl DeployerSnapshot {
    pub fn read(project: &Project, name: &str) -> Self {
        let config = project.config.deployers[name].clone();
        let sources = Sources::read(project, config.source()).map_err(|error| format!("{error:#}"));
        Self { name: name.to_owned(), config, sources }
    }

    pub fn namespace(&self) -> &str {
        namespace_or_default(&self.config.namespace)
    }

    pub fn sources(&self) -> Result<&Sources> {
        self.sources.as_ref().map_err(|fault| anyhow::anyhow!("{fault}"))
    }

    /// Changes whenever what it is made from does.
    pub fn digest(&self) -> String {
        let files = self.sources.as_ref().map_or_else(Clone::clone, Sources::digest);
        files::digest([self.namespace(), &files])
    }

    pub fn release<'a>(&'a self, target: &'a Target) -> Option<Release<'a>> {
        self.config.helm.as_ref().map(|_| Release::new(target, &self.name, self.namespace()))
    }

    pub async fn render(&self, target: &Target, lookups: Lookups) -> Result<Vec<Object>> {
        source::render(target, &self.name, self.sources()?, lookups).await
    }

    /// Covers the Secrets in its files, its objects and their namespaces.
    pub async fn redactor(&self, target: &Target, objects: &[Object]) -> Result<Redactor> {
        let mut secrets = Secrets::default();
        if let Ok(sources) = &self.sources {
            secrets.extend(&sources.secrets);
        }
        for object in objects.iter().filter(|object| object.id.is_secret()) {
            secrets.add_secret(&object.body);
        }
        let namespaces = objects.iter().map(|object| object.id.namespace.clone());
        secrets.add_live(&target.api, namespaces.chain([self.namespace().to_owned()]).collect()).await?;
        secrets.redactor()
    }

    /// An error as a failure that is fit to show.
    pub fn failure(&self, redactor: &Redactor, reason: Reason, error: &anyhow::Error) -> Failure {
        Failure::new(&self.name, reason, redactor.clipped(&format!("{error:#}"), MESSAGE_BYTES))
    }

    async fn risks(&self, target: &Target) -> Result<Risks> {
        // Whatever cannot be rendered now is approved for nothing, and `deploy` says why.
        let Ok(objects) = self.render(target, Lookups::Live).await else { return Ok(Risks::new()) };
        Ok(risks::find(target, &objects, self.release(target).as_ref()).await.unwrap_or_default())
    }
}

/// What a `deploy` sets out to do.
pub struct Plan {
    pub deployers: Vec<DeployerSnapshot>,
    pub risks: Risks,
}

impl Plan {
    pub async fn survey(target: &Target, names: &[String]) -> Result<Self> {
        let deployers = snapshots(&target.project, names)?;
        let risks = api::each(deployers.iter().map(|deployer| deployer.risks(target)).collect()).await?;
        Ok(Self { risks: risks.into_iter().flatten().collect(), deployers })
    }

    pub fn impact(&self, target: &Target) -> Result<Impact> {
        let names: Vec<&str> = self.deployers.iter().map(|deployer| deployer.name.as_str()).collect();
        let impact =
            target.cluster.describe(Impact::new(&target.project))?.detail("Deployers", names.join(", "));
        let impact = self.deployers.iter().fold(impact, |impact, deployer| impact.pin(deployer.digest()));
        let impact = hooks::describe(target.ask_if_external(impact)?, &target.project);
        Ok(risks::describe(target.cluster.ask_for_network(impact), &self.risks))
    }

    /// [`gate`] for a deploy, which also asks for the network and remembers the answer.
    pub fn confirm(&self, target: &Target, yes: bool) -> Result<()> {
        let mut consequences = risks::consequences(&self.risks);
        consequences
            .extend(target.cluster.deploys_need_confirmation()?.then_some(super::EXTERNAL_CONSEQUENCE));
        consequences.extend(target.cluster.network_needs_consent().then_some(network::CONSEQUENCE));
        target.session.confirm(
            &consequences.join(" "),
            &self.impact(target)?,
            yes || consequences.is_empty(),
        )?;
        target.cluster.allow_network()
    }
}

/// The named deployers and what they need, or all of them, each after its needs.
pub fn snapshots(project: &Project, names: &[String]) -> Result<Vec<DeployerSnapshot>> {
    let config = &project.config;
    for name in names {
        check_known("deployer", name, config.deployers.keys())?;
    }
    ensure!(!config.deployers.is_empty(), "{} has no deployers; add one", project.file.display());
    Ok(in_needs_order(config, names).iter().map(|name| DeployerSnapshot::read(project, name)).collect())
}

pub fn in_needs_order(config: &Config, names: &[String]) -> Vec<String> {
    fn visit(config: &Config, name: &String, order: &mut Vec<String>) {
        if !order.contains(name) {
            config.deployers[name].needs.iter().for_each(|need| visit(config, need, order));
            order.push(name.clone());
        }
    }
    let mut order = Vec::new();
    for name in config.deployers.keys().filter(|name| names.is_empty() || names.contains(name)) {
        visit(config, name, &mut order);
    }
    order
}

/// Refuses a call that differs from its review. At a terminal, asks about `risks` and external
/// clusters, but not about hooks: whoever types the command means them to run.
pub fn gate(target: &Target, impact: &Impact, risks: &Risks, changes_cluster: bool, yes: bool) -> Result<()> {
    let is_external = changes_cluster && target.cluster.deploys_need_confirmation()?;
    let mut consequences = risks::consequences(risks);
    consequences.extend(is_external.then_some(super::EXTERNAL_CONSEQUENCE));
    target.session.confirm(&consequences.join(" "), impact, yes || consequences.is_empty())
}
