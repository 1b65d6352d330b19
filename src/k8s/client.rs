//! Clients of a cluster's API server.

use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use http::{Request, Response, StatusCode};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use jiff::{SignedDuration, Timestamp};
use kube::client::{Body, ConfigExt};
use kube::config::{AuthInfo, KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use secrecy::ExposeSecret;
use tower::{BoxError, ServiceBuilder};

use super::credentials::Credentials;

const UNUSABLE: &str =
    "the cluster's kubeconfig or credentials cannot be used; `xianyun kubectl version` shows why";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long before they expire a plugin's credentials are renewed.
const RENEW_AHEAD: SignedDuration = SignedDuration::from_secs(10);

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
    let client = connect(&text).await?;
    *WARM.lock().unwrap_or_else(PoisonError::into_inner) = Some((text, client.clone()));
    Ok(client)
}

// The causes of errors are left out from here on, since they can quote keys and tokens.
async fn connect(text: &str) -> Result<Client> {
    crate::sys::tls::install_provider();
    let kubeconfig = Kubeconfig::from_yaml(text).ok().context(UNUSABLE)?;
    ensure!(
        kubeconfig
            .clusters
            .iter()
            .flat_map(|named| &named.cluster)
            .all(|cluster| cluster.proxy_url.is_none()),
        "the context has a `proxy-url`, which only `xianyun kubectl` can use"
    );
    let options = KubeConfigOptions::default();
    let config = Config::from_custom_kubeconfig(kubeconfig, &options).await.ok().context(UNUSABLE)?;
    let AuthInfo { exec: Some(_), token: None, token_file: None, .. } = config.auth_info else {
        return build(config);
    };
    let namespace = config.default_namespace.clone();
    let renewing = Arc::new(Renewing { config, current: None.into() });
    // Now, so that a person who types a password is not racing a request's timeout.
    renewing.client().await?;
    Ok(Client::new(tower::service_fn(move |request| renewing.clone().send(request)), namespace))
}

/// A client whose credentials come from a plugin, which runs again when they expire or are refused.
struct Renewing {
    config: Config,
    current: tokio::sync::Mutex<Option<(Client, Option<Timestamp>)>>,
}

impl Renewing {
    async fn client(&self) -> Result<Client> {
        let mut current = self.current.lock().await;
        if let Some((client, expiry)) = &*current
            && expiry.is_none_or(|expiry| Timestamp::now() + RENEW_AHEAD < expiry)
        {
            return Ok(client.clone());
        }
        let mut config = self.config.clone();
        let credentials =
            Credentials::from_plugin(config.auth_info.exec.as_ref().context("no plugin")?).await?;
        let expiry = credentials.expiry()?;
        credentials.apply(&mut config.auth_info);
        Ok(current.insert((build(config)?, expiry)).0.clone())
    }

    /// Tries again after a refusal, since the plugin may have better credentials by now.
    async fn send(self: Arc<Self>, request: Request<Body>) -> Result<Response<Body>, BoxError> {
        let (head, body) = request.into_parts();
        let body = body.collect_bytes().await?;
        let response = self.send_once(Request::from_parts(head.clone(), body.clone().into())).await?;
        match response.status() {
            StatusCode::UNAUTHORIZED => self.send_once(Request::from_parts(head, body.into())).await,
            _ => Ok(response),
        }
    }

    async fn send_once(&self, request: Request<Body>) -> Result<Response<Body>, BoxError> {
        let response = self.client().await?.send(request).await?;
        if response.status() == StatusCode::UNAUTHORIZED {
            *self.current.lock().await = None;
        }
        Ok(response)
    }
}

fn build(config: Config) -> Result<Client> {
    assemble(config).ok().context(UNUSABLE)
}

/// kube's own stack leaves Nagle's algorithm on, which stalls each new connection for 40 ms. This one
/// also uses no proxy, and retries nothing: a check may expect a 503, and a caller has its own deadline.
fn assemble(config: Config) -> Result<Client> {
    let tls = match config.rustls_client_config() {
        Err(kube::Error::RustlsTls(kube::client::RustlsTlsError::InvalidPrivateKey(
            rustls::Error::InvalidCertificate(_),
        ))) => with_unparsed_certificate(config.clone())?,
        other => other?,
    };
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
    let mut https = hyper_rustls::HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http();
    if let Some(name) = config.tls_server_name.clone() {
        https = https.with_server_name_resolver(hyper_rustls::FixedServerNameResolver::new(name.try_into()?));
    }
    let http = hyper_util::client::legacy::Client::builder(TokioExecutor::new())
        .build(https.enable_http1().wrap_connector(tcp));
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .service_fn(move |request: Request<Body>| {
            let (method, uri) = (request.method().clone(), request.uri().clone());
            tracing::debug!("requesting {method} {uri}");
            let response = http.request(request);
            async move {
                let response = response.await?;
                tracing::debug!("{} for {method} {uri}", response.status());
                Ok::<_, BoxError>(response)
            }
        });
    Ok(Client::new(service, config.default_namespace))
}

/// Presents the client certificate as it is. rustls cannot parse those of X.509 version 1, which
/// MicroK8s hands out and API servers accept. The server's certificate is checked as always.
fn with_unparsed_certificate(mut config: Config) -> Result<rustls::ClientConfig> {
    let read = |data: Option<&str>, file: Option<String>| match data {
        Some(data) => anyhow::Ok(BASE64_STANDARD.decode(data)?),
        None => Ok(std::fs::read(file.unwrap_or_default())?),
    };
    let user = &mut config.auth_info;
    let chain = read(user.client_certificate_data.take().as_deref(), user.client_certificate.take())?;
    let key =
        read(user.client_key_data.take().as_ref().map(|key| key.expose_secret()), user.client_key.take())?;
    let identity = CertifiedKey::new(
        CertificateDer::pem_slice_iter(&chain).collect::<Result<_, _>>()?,
        rustls::crypto::ring::sign::any_supported_type(&PrivateKeyDer::from_pem_slice(&key)?)?,
    );
    let mut tls = config.rustls_client_config()?;
    tls.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(identity));
    Ok(tls)
}

/// The version of Kubernetes, which shows that it answers and takes these credentials.
pub async fn version(client: &Client) -> Result<String> {
    let answer = tokio::time::timeout(Duration::from_secs(10), client.apiserver_version()).await;
    match answer.context("no answer in 10 s")? {
        Ok(version) => Ok(version.git_version),
        Err(error) => Err(anyhow!("{}", anyhow::Error::from(error).root_cause())),
    }
}
