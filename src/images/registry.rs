//! A client of one repository in an image registry, with the user's Docker credentials.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use docker_credential::DockerCredential;
use reqwest::header::{
    ACCEPT, AUTHORIZATION, CONTENT_LENGTH, CONTENT_TYPE, LOCATION, RETRY_AFTER, WWW_AUTHENTICATE,
};
use reqwest::{Method, RequestBuilder, Response, StatusCode, Url};
use serde_json::Value;
use tokio::sync::{Mutex, OnceCell};

use super::oci::{self, Descriptor};
use super::reference::{DOCKER_HUB, Reference, is_loopback};
use crate::session::output::clip;
use crate::sys::{files, tls};

/// Names a registry that is asked in place of an image's own.
pub const MIRROR_VARIABLE: &str = "XIANYUN_REGISTRY_MIRROR";
/// How often a request that may pass is made.
pub const TRIES: u32 = 3;
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// The most that a manifest, a token or an error may hold.
const MAX_DOCUMENT_BYTES: usize = 4 * 1024 * 1024;
const MANIFEST_TYPES: [&str; 4] = [
    oci::INDEX,
    oci::MANIFEST,
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
];

/// A registry's answer to a request that it would not carry out.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub status: StatusCode,
    message: String,
}

/// A user's name and password.
pub type Login = (String, String);

pub struct Repository {
    /// The registry that is asked, as `host` or `host:port`.
    pub host: String,
    path: String,
    client: OnceCell<reqwest::Client>,
    scheme: OnceCell<&'static str>,
    login: Option<Login>,
    /// The Authorization header that was last accepted.
    authorization: Mutex<Option<String>>,
}

impl Repository {
    /// The image's own repository, or its place in the mirror. `login` stands in for Docker's.
    pub fn for_pulls(image: &Reference, login: Option<Login>) -> Self {
        let mirror = std::env::var(MIRROR_VARIABLE).unwrap_or_default();
        let address = mirror.split_once("://").map_or(&*mirror, |(_, rest)| rest).trim_matches('/');
        if address.is_empty() || is_loopback(&image.registry) {
            return Self { login, ..Self::of(image) };
        }
        let full = format!("{address}/{}", image.repository);
        let (host, path) = full.split_once('/').unwrap_or_default();
        let scheme = ["http", "https"].into_iter().find(|scheme| mirror.starts_with(&format!("{scheme}://")));
        Self {
            host: host.to_owned(),
            path: path.to_owned(),
            scheme: OnceCell::new_with(scheme),
            login,
            ..Self::of(image)
        }
    }

    pub fn of(image: &Reference) -> Self {
        Self {
            host: image.registry.clone(),
            path: image.repository.clone(),
            client: OnceCell::new(),
            scheme: OnceCell::new(),
            login: None,
            authorization: Mutex::default(),
        }
    }

    /// Made on first use, since reading the system's certificates takes longer than a cached pull.
    async fn client(&self) -> Result<&reqwest::Client> {
        let make = async || {
            tls::install_provider();
            let builder = reqwest::Client::builder()
                .user_agent(concat!("xianyun/", env!("CARGO_PKG_VERSION")))
                .connect_timeout(Duration::from_secs(20))
                .read_timeout(Duration::from_secs(120));
            if is_loopback(&self.host) { builder.no_proxy() } else { builder }.build()
        };
        Ok(self.client.get_or_try_init(make).await?)
    }

    async fn url(&self, rest: &str) -> Result<Url> {
        let host = if self.host == DOCKER_HUB { "registry-1.docker.io" } else { &self.host };
        let client = self.client().await?;
        let find_scheme = async || {
            let is_plain = is_loopback(host) && {
                let probe = client.get(format!("http://{host}/v2/")).send().await;
                // This is what a server that wants TLS answers, if it answers.
                probe.is_ok_and(|answer| answer.status() != StatusCode::BAD_REQUEST)
            };
            if is_plain { "http" } else { "https" }
        };
        let scheme = self.scheme.get_or_init(find_scheme).await;
        let url = format!("{scheme}://{host}/v2/{}/{rest}", self.path);
        url.parse().with_context(|| format!("{url} is not a registry's address; check {MIRROR_VARIABLE}"))
    }

    /// Logs in when challenged, and tries again after a fault that may pass.
    async fn send(
        &self,
        method: Method,
        url: Url,
        complete: impl Fn(RequestBuilder) -> Result<RequestBuilder>,
    ) -> Result<Response> {
        let (mut tries, mut has_logged_in) = (0, false);
        let is_own_host = url.authority() == self.url("").await?.authority();
        loop {
            let mut request = complete(self.client().await?.request(method.clone(), url.clone()))?;
            if let Some(authorization) = self.authorization.lock().await.as_ref().filter(|_| is_own_host) {
                request = request.header(AUTHORIZATION, authorization);
            }
            tracing::debug!("{method} {}{}", url.authority(), url.path());
            let response = request.send().await.map_err(|error| unreachable(&self.host, error))?;
            let status = response.status();
            let header = |name| response.headers().get(name)?.to_str().ok();
            if status.is_success() {
                return Ok(response);
            }
            if status == StatusCode::UNAUTHORIZED && !std::mem::replace(&mut has_logged_in, true) {
                *self.authorization.lock().await =
                    self.log_in(header(WWW_AUTHENTICATE).unwrap_or_default()).await?;
                continue;
            }
            tries += 1;
            let asked = header(RETRY_AFTER).and_then(|seconds| seconds.parse().ok()).map(Duration::from_secs);
            let pause = asked.unwrap_or(tries * Duration::from_millis(500));
            let may_pass = status == StatusCode::TOO_MANY_REQUESTS || status.is_server_error();
            if !may_pass || tries == TRIES || pause > LONGEST_PAUSE {
                return Err(self.refusal(response).await.into());
            }
            tokio::time::sleep(pause).await;
        }
    }

    /// The Authorization header that answers a challenge.
    async fn log_in(&self, challenge: &str) -> Result<Option<String>> {
        let credential = match &self.login {
            Some((user, password)) => {
                Some(DockerCredential::UsernamePassword(user.clone(), password.clone()))
            }
            None => {
                let server = if self.host == DOCKER_HUB { "https://index.docker.io/v1/" } else { &self.host }
                    .to_owned();
                files::blocking(move || docker_credential::get_credential(&server).ok()).await
            }
        };
        let Some(realm) =
            parameter(challenge, "realm").filter(|_| challenge.to_lowercase().starts_with("bearer"))
        else {
            use base64::prelude::{BASE64_STANDARD, Engine};
            let Some(DockerCredential::UsernamePassword(user, password)) = credential else {
                return Ok(None);
            };
            return Ok(Some(format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")))));
        };
        let realm: Url = realm.parse().context("the registry names no token server")?;
        ensure!(
            realm.scheme() == "https" || self.scheme.get() == Some(&"http"),
            "{} wants a login without TLS, at {realm}",
            self.host
        );
        let pull = format!("repository:{}:pull", self.path);
        let mut fields = vec![("scope", parameter(challenge, "scope").unwrap_or(&pull))];
        fields.extend(parameter(challenge, "service").map(|service| ("service", service)));
        let client = self.client().await?;
        let request = match &credential {
            None => client.get(realm).query(&fields),
            Some(DockerCredential::UsernamePassword(user, password)) => {
                client.get(realm).query(&fields).basic_auth(user, Some(password))
            }
            Some(DockerCredential::IdentityToken(token)) => {
                fields.extend([
                    ("grant_type", "refresh_token"),
                    ("client_id", "xianyun"),
                    ("refresh_token", token),
                ]);
                client.post(realm).form(&fields)
            }
        };
        let response = request.send().await.map_err(|error| unreachable(&self.host, error))?;
        if !response.status().is_success() {
            bail!(self.refusal(response).await);
        }
        let answer: Value = serde_json::from_slice(&document(response).await?).unwrap_or_default();
        Ok(answer["token"]
            .as_str()
            .or(answer["access_token"].as_str())
            .map(|token| format!("Bearer {token}")))
    }

    async fn refusal(&self, response: Response) -> Refusal {
        let (status, host) = (response.status(), &self.host);
        // Only a registry's own form of error is quoted: any other server may be at that address.
        let body: Value =
            serde_json::from_slice(&document(response).await.unwrap_or_default()).unwrap_or_default();
        let said = body["errors"][0]["message"]
            .as_str()
            .map(|text| format!(" ({})", clip(text, 200)))
            .unwrap_or_default();
        let advice = match status.as_u16() {
            401 | 403 => format!(
                "the image is private or does not exist; check its name, or run `docker login {host}`"
            ),
            404 => "it has no such image; check the name and the tag".to_owned(),
            429 => format!("it limits requests; wait, run `docker login {host}`, or set {MIRROR_VARIABLE}"),
            _ => "try again later".to_owned(),
        };
        Refusal { status, message: format!("{host} answered {status}{said}: {advice}") }
    }

    pub async fn manifest(&self, version: &str) -> Result<Vec<u8>> {
        let url = self.url(&format!("manifests/{version}")).await?;
        document(
            self.send(Method::GET, url, |request| Ok(request.header(ACCEPT, MANIFEST_TYPES.join(", "))))
                .await?,
        )
        .await
    }

    /// The answer whose body is the blob.
    pub async fn blob(&self, digest: &str) -> Result<Response> {
        self.send(Method::GET, self.url(&format!("blobs/{digest}")).await?, Ok).await
    }

    pub async fn has_blob(&self, digest: &str) -> bool {
        let Ok(url) = self.url(&format!("blobs/{digest}")).await else { return false };
        self.send(Method::HEAD, url, Ok).await.is_ok()
    }

    pub async fn push_blob(&self, blob: &Descriptor, file: &Path) -> Result<()> {
        let start = self.url("blobs/uploads/").await?;
        let opened =
            self.send(Method::POST, start.clone(), |request| Ok(request.header(CONTENT_LENGTH, 0))).await?;
        let mut url =
            start.join(opened.headers().get(LOCATION).context("the registry opened no upload")?.to_str()?)?;
        url.query_pairs_mut().append_pair("digest", &blob.digest);
        let with_content = |request: RequestBuilder| {
            let request =
                request.header(CONTENT_TYPE, "application/octet-stream").header(CONTENT_LENGTH, blob.size);
            Ok(request.body(tokio::fs::File::from_std(std::fs::File::open(file)?)))
        };
        self.send(Method::PUT, url, with_content).await.map(drop)
    }

    pub async fn push_manifest(&self, tag: &str, manifest: &[u8]) -> Result<()> {
        let with_content =
            |request: RequestBuilder| Ok(request.header(CONTENT_TYPE, oci::MANIFEST).body(manifest.to_vec()));
        self.send(Method::PUT, self.url(&format!("manifests/{tag}")).await?, with_content).await.map(drop)
    }
}

/// Leaves out the URL, which after a redirect may hold a signature.
fn unreachable(host: &str, error: reqwest::Error) -> anyhow::Error {
    anyhow!("cannot reach {host}: {}", anyhow::Error::from(error.without_url()).root_cause())
}

async fn document(mut response: Response) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(reqwest::Error::without_url)? {
        bytes.extend(chunk);
        ensure!(
            bytes.len() <= MAX_DOCUMENT_BYTES,
            "the registry's answer is over {} MiB",
            MAX_DOCUMENT_BYTES >> 20
        );
    }
    Ok(bytes)
}

/// A quoted parameter of a WWW-Authenticate header.
fn parameter<'a>(challenge: &'a str, name: &str) -> Option<&'a str> {
    challenge.split_once(&format!("{name}=\""))?.1.split('"').next()
}
