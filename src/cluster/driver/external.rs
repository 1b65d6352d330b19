//! The `external` driver: a context in the user's kubeconfig, once a person has allowed it.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use super::interface::ClusterDriver;
use crate::cluster::capabilities::{BuildsWith, Capabilities};
use crate::cluster::kubeconfig;
use crate::cluster::operation::Operation;
use crate::cluster::record::Record;
use crate::cluster::site::Site;
use crate::k8s::client;
use crate::sys::{files, paths};

pub const NOT_STOPPED: &str =
    "xianyun does not stop an external cluster; `xianyun undeploy` removes what it deployed";

/// A person's leave for one project folder to use one context at one address.
#[derive(Debug, Serialize, Deserialize)]
pub struct Trust {
    pub project: PathBuf,
    pub context: String,
    pub server: String,
    /// Where the context was found. An MCP client rarely passes KUBECONFIG on.
    pub kubeconfigs: Vec<PathBuf>,
    pub confirm_deploys: bool,
}

pub(super) struct External;

#[async_trait]
impl ClusterDriver for External {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            is_disposable: false,
            runs_control_plane: false,
            may_grow: true,
            loads_images: false,
            pulls_through_host: false,
            serves_ingress: false,
            enforces_baseline: false,
            reroutes_quickly: false,
            is_sealed: false,
            saves_checkpoints: false,
            builds_with: BuildsWith::BuildahOrDocker,
        }
    }

    async fn start(&self, site: &Site, _: &mut Record, _: &Operation) -> Result<()> {
        let text = trusted_kubeconfig(site)?;
        let context = context(site)?;
        let client = client::from_text(text.clone()).await?;
        client::version(&client).await.with_context(|| format!("the context {context} does not answer"))?;
        files::write_private(&site.kubeconfig_path(), text)
    }

    async fn stop(&self, _: &Site) -> Result<()> {
        bail!(NOT_STOPPED)
    }

    async fn delete(&self, _: &Site) -> Result<()> {
        Ok(())
    }

    async fn load_image(&self, _: &Site, _: &Path) -> Result<()> {
        bail!("an external cluster has no node of xianyun's to load images on")
    }
}

pub fn context(site: &Site) -> Result<String> {
    let recorded = site.record()?.and_then(|record| record.context);
    recorded.or_else(|| site.wanted.context.clone()).context("this project has no external context")
}

fn trust_path(site: &Site) -> Result<PathBuf> {
    let key = files::digest([site.project.as_os_str().as_encoded_bytes(), context(site)?.as_bytes()]);
    Ok(site.home.join("trust").join(format!("{key}.json")))
}

/// What a person has allowed; an error if nobody has.
pub fn trust(site: &Site) -> Result<Trust> {
    let context = context(site)?;
    files::load(&trust_path(site)?)?.with_context(|| {
        format!(
            "this project may not use the context {context} until a person runs `xianyun trust` in {}",
            site.project.display()
        )
    })
}

/// What [`grant`] would allow.
pub fn propose(site: &Site, confirm_deploys: bool) -> Result<Trust> {
    let context = context(site)?;
    let kubeconfigs = paths::kubeconfigs()?;
    let server = kubeconfig::server(&kubeconfig::extract(&kubeconfigs, &context)?)?;
    Ok(Trust { project: site.project.clone(), context, server, kubeconfigs, confirm_deploys })
}

pub fn grant(site: &Site, trust: &Trust) -> Result<()> {
    files::store(&trust_path(site)?, trust)
}

pub fn revoke(site: &Site) -> Result<()> {
    files::remove(&site.kubeconfig_path())?;
    files::remove(&trust_path(site)?)
}

/// The trusted context as it is now, so that renewed credentials are picked up.
fn trusted_kubeconfig(site: &Site) -> Result<String> {
    let trust = trust(site)?;
    let extracted = kubeconfig::extract(&trust.kubeconfigs, &trust.context)?;
    let server = kubeconfig::server(&extracted)?;
    ensure!(
        server == trust.server,
        "the context {} now leads to {server}, not to {}; a person must run `xianyun trust` again",
        trust.context,
        trust.server
    );
    // Through a Value, whose keys are sorted, so that equal content gives equal text.
    Ok(serde_json::to_value(&extracted)?.to_string())
}

/// Brings xianyun's own copy up to date. Only `up` makes the first one.
pub fn refresh_kubeconfig(site: &Site) -> Result<()> {
    let text = trusted_kubeconfig(site)?;
    let path = site.kubeconfig_path();
    if site.record()?.is_some() && fs::read_to_string(&path).ok().as_ref() != Some(&text) {
        files::write_private(&path, text)?;
    }
    Ok(())
}
