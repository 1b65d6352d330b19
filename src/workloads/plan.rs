//! Which deployers a call covers, the files that they are made from, and what is at stake.

use anyhow::{Result, ensure};
use xianyun_cli_def::config::{Config, Deployer};
use xianyun_cli_def::workloads::{Failure, Reason};

use super::object::Object;
use super::render::helm::Release;
use super::render::{self, Lookups, Sources};
use super::risks::{self, Risks};
use super::secrets::{Redactor, Secrets};
use super::{Site, api, check_known, hooks, namespace_or_default};
use crate::files;
use crate::project::Project;
use crate::stakes::Stakes;

const MESSAGE_BYTES: usize = 1500;

/// One deployer, with its files as they were at one moment.
pub struct Part {
    pub name: String,
    pub deployer: Deployer,
    /// A fault in the files is the deployer's failure, which its report gives.
    sources: Result<Sources, String>,
}

impl Part {
    pub fn read(project: &Project, name: &str) -> Self {
        let deployer = project.config.deployers[name].clone();
        let sources = Sources::read(project, deployer.source()).map_err(|error| format!("{error:#}"));
        Self { name: name.to_owned(), deployer, sources }
    }

    pub fn namespace(&self) -> &str {
        namespace_or_default(&self.deployer.namespace)
    }

    pub fn sources(&self) -> Result<&Sources> {
        self.sources.as_ref().map_err(|fault| anyhow::anyhow!("{fault}"))
    }

    /// Changes whenever what it is made from does.
    pub fn digest(&self) -> String {
        let files = self.sources.as_ref().map_or_else(Clone::clone, Sources::digest);
        files::digest([self.namespace(), &files])
    }

    pub fn release<'a>(&'a self, site: &'a Site) -> Option<Release<'a>> {
        self.deployer.helm.as_ref().map(|_| Release::new(site, &self.name, self.namespace()))
    }

    pub async fn render(&self, site: &Site, lookups: Lookups) -> Result<Vec<Object>> {
        render::render(site, &self.name, self.sources()?, lookups).await
    }

    /// Covers the Secrets in its files, its objects and their namespaces.
    pub async fn redactor(&self, site: &Site, objects: &[Object]) -> Result<Redactor> {
        let mut secrets = Secrets::default();
        if let Ok(sources) = &self.sources {
            secrets.extend(&sources.secrets);
        }
        for object in objects.iter().filter(|object| object.id.is_secret()) {
            secrets.add_secret(&object.body);
        }
        let namespaces = objects.iter().map(|object| object.id.namespace.clone());
        secrets.add_live(&site.api, namespaces.chain([self.namespace().to_owned()]).collect()).await?;
        secrets.redactor()
    }

    /// An error as a failure that is fit to show.
    pub fn failure(&self, redactor: &Redactor, reason: Reason, error: &anyhow::Error) -> Failure {
        Failure::new(&self.name, reason, redactor.clipped(&format!("{error:#}"), MESSAGE_BYTES))
    }

    async fn risks(&self, site: &Site) -> Result<Risks> {
        // Whatever cannot be rendered now is approved for nothing, and `deploy` says why.
        let Ok(objects) = self.render(site, Lookups::Live).await else { return Ok(Risks::new()) };
        Ok(risks::find(site, &objects, self.release(site).as_ref()).await.unwrap_or_default())
    }
}

/// What a `deploy` sets out to do.
pub struct Plan {
    pub parts: Vec<Part>,
    pub risks: Risks,
}

impl Plan {
    pub async fn survey(site: &Site, names: &[String]) -> Result<Self> {
        let parts = parts(&site.project, names)?;
        let risks = api::each(parts.iter().map(|part| part.risks(site)).collect()).await?;
        Ok(Self { risks: risks.into_iter().flatten().collect(), parts })
    }

    pub fn stakes(&self, site: &Site) -> Result<Stakes> {
        let names: Vec<&str> = self.parts.iter().map(|part| part.name.as_str()).collect();
        let stakes = site.cluster.describe(Stakes::new(&site.project))?.detail("Deployers", names.join(", "));
        let stakes = self.parts.iter().fold(stakes, |stakes, part| stakes.pin(part.digest()));
        let stakes = hooks::describe(site.ask_if_external(stakes)?, &site.project);
        Ok(risks::describe(stakes, &self.risks))
    }
}

/// The named deployers and what they need, or all of them, each after its needs.
pub fn parts(project: &Project, names: &[String]) -> Result<Vec<Part>> {
    let config = &project.config;
    for name in names {
        check_known("deployer", name, config.deployers.keys())?;
    }
    ensure!(!config.deployers.is_empty(), "{} has no deployers; add one", project.file.display());
    Ok(in_needs_order(config, names).iter().map(|name| Part::read(project, name)).collect())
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
pub fn gate(site: &Site, stakes: &Stakes, risks: &Risks, changes_cluster: bool, yes: bool) -> Result<()> {
    let is_external = changes_cluster && site.cluster.deploys_need_confirmation()?;
    let mut consequences = risks::consequences(risks);
    consequences.extend(is_external.then_some(super::EXTERNAL_CONSEQUENCE));
    site.session.confirm(&consequences.join(" "), stakes, yes || consequences.is_empty())
}
