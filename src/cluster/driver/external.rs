//! The `external` driver: a context in the user's kubeconfig, once a person has allowed it.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use super::ClusterDriver;
use crate::cluster::record::Record;
use crate::cluster::{Cluster, Operation, kubeconfig};
use crate::k8s::client;
use crate::sys::{files, paths};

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
    async fn start(&self, cluster: &Cluster, _: &mut Record, _: &Operation) -> Result<()> {
        let text = trusted_kubeconfig(cluster)?;
        let context = context(cluster)?;
        let client = client::from_text(text.clone()).await?;
        client::version(&client).await.with_context(|| format!("the context {context} does not answer"))?;
        files::write_private(&cluster.kubeconfig_path(), text)
    }

    async fn stop(&self, cluster: &Cluster) -> Result<()> {
        cluster.ensure_stoppable()
    }

    async fn delete(&self, _: &Cluster) -> Result<()> {
        Ok(())
    }

    async fn load_image(&self, _: &Cluster, _: &Path) -> Result<()> {
        bail!("an external cluster has no node of xianyun's to load images on")
    }
}

pub(in crate::cluster) fn context(cluster: &Cluster) -> Result<String> {
    let recorded = cluster.record()?.and_then(|record| record.context);
    recorded.or_else(|| cluster.wanted.context.clone()).context("this project has no external context")
}

fn trust_path(cluster: &Cluster) -> Result<PathBuf> {
    let key = files::digest([cluster.project.as_os_str().as_encoded_bytes(), context(cluster)?.as_bytes()]);
    Ok(cluster.home.join("trust").join(format!("{key}.json")))
}

/// What a person has allowed; an error if nobody has.
pub fn trust(cluster: &Cluster) -> Result<Trust> {
    let context = context(cluster)?;
    files::load(&trust_path(cluster)?)?.with_context(|| {
        format!(
            "this project may not use the context {context} until a person runs `xianyun trust` in {}",
            cluster.project.display()
        )
    })
}

/// What [`grant`] would allow.
pub fn propose(cluster: &Cluster, confirm_deploys: bool) -> Result<Trust> {
    let context = context(cluster)?;
    let kubeconfigs = paths::kubeconfigs()?;
    let server = kubeconfig::server(&kubeconfig::extract(&kubeconfigs, &context)?)?;
    Ok(Trust { project: cluster.project.clone(), context, server, kubeconfigs, confirm_deploys })
}

pub fn grant(cluster: &Cluster, trust: &Trust) -> Result<()> {
    files::store(&trust_path(cluster)?, trust)
}

pub fn revoke(cluster: &Cluster) -> Result<()> {
    files::remove(&cluster.kubeconfig_path())?;
    files::remove(&trust_path(cluster)?)
}

/// The trusted context as it is now, so that renewed credentials are picked up.
fn trusted_kubeconfig(cluster: &Cluster) -> Result<String> {
    let trust = trust(cluster)?;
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
pub(in crate::cluster) fn refresh_kubeconfig(cluster: &Cluster) -> Result<()> {
    let text = trusted_kubeconfig(cluster)?;
    let path = cluster.kubeconfig_path();
    if cluster.record()?.is_some() && fs::read_to_string(&path).ok().as_ref() != Some(&text) {
        files::write_private(&path, text)?;
    }
    Ok(())
}
