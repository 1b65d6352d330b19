//! Clients of a cluster's API server.

use std::path::Path;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};

/// The last client, with the kubeconfig's text that it was made from. A rebuilt cluster has
/// other keys, so it never gets the old client.
static WARM: Mutex<Option<(String, Client)>> = Mutex::new(None);

pub async fn from_file(kubeconfig: &Path) -> Result<Client> {
    let text = std::fs::read_to_string(kubeconfig)
        .with_context(|| format!("cannot read {}", kubeconfig.display()))?;
    from_text(text).await
}

pub async fn from_text(text: String) -> Result<Client> {
    if let Some((known, client)) = &*WARM.lock().unwrap_or_else(PoisonError::into_inner)
        && *known == text
    {
        return Ok(client.clone());
    }
    // The causes are left out, since they can quote keys and tokens.
    let client = connect(&text).await.ok_or_else(|| {
        anyhow!("the cluster's credentials cannot be used; `xianyun kubectl version` shows why")
    })?;
    *WARM.lock().unwrap_or_else(PoisonError::into_inner) = Some((text, client.clone()));
    Ok(client)
}

async fn connect(text: &str) -> Option<Client> {
    crate::sys::tls::install_provider();
    let kubeconfig = Kubeconfig::from_yaml(text).ok()?;
    let names_proxy =
        kubeconfig.clusters.iter().flat_map(|named| &named.cluster).any(|c| c.proxy_url.is_some());
    let mut config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await.ok()?;
    if !names_proxy {
        // kube would send even loopback traffic to HTTPS_PROXY.
        config.proxy_url = None;
    }
    config.connect_timeout = Some(Duration::from_secs(10));
    // A check may expect a 503, and a caller has a deadline of its own.
    config.default_retry = false;
    Client::try_from(config).ok()
}

/// The version of Kubernetes, which shows that it answers and takes these credentials.
pub async fn version(client: &Client) -> Result<String> {
    let answer = tokio::time::timeout(Duration::from_secs(10), client.apiserver_version()).await;
    match answer.context("no answer in 10 s")? {
        Ok(version) => Ok(version.git_version),
        Err(error) => Err(anyhow!("{}", anyhow::Error::from(error).root_cause())),
    }
}
