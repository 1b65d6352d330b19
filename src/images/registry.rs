//! A client of one repository in an image registry, with the user's Docker credentials.

use std::error::Error;
use std::io;
use std::path::{Path, PathBuf};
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

/// Names a registry that is asked before an image's own.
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
    /// For a mirror: the registry that it is asked about.
    mirrored: Option<String>,
    /// The Authorization header that was last accepted, and whether it was asked for a push.
    authorization: Mutex<Option<(String, bool)>>,
    /// Why Docker's login could not be had, where there should be one.
    login_fault: OnceCell<String>,
}

impl Repository {
    /// The image's place in a mirror, if one is given.
    pub fn in_mirror(image: &Reference, mirror: &str) -> Option<Self> {
        let address = mirror.split_once("://").map_or(mirror, |(_, rest)| rest).trim_matches('/');
        let full = format!("{address}/{}", image.repository);
        let (host, path) = full.split_once('/').filter(|_| !address.is_empty())?;
        let scheme = ["http", "https"].into_iter().find(|scheme| mirror.starts_with(&format!("{scheme}://")));
        Some(Self {
            host: host.to_owned(),
            path: path.to_owned(),
            scheme: OnceCell::new_with(scheme),
            mirrored: Some(image.registry.clone()),
            ..Self::of(image)
        })
    }

    /// With a login that stands in for Docker's.
    pub fn logged_in(self, login: Option<Login>) -> Self {
        Self { login, ..self }
    }

    pub fn of(image: &Reference) -> Self {
        Self {
            host: image.registry.clone(),
            path: image.repository.clone(),
            client: OnceCell::new(),
            scheme: OnceCell::new(),
            login: None,
            mirrored: None,
            authorization: Mutex::default(),
            login_fault: OnceCell::new(),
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
        let invalid = || format!("{url} is not a registry's address; check {MIRROR_VARIABLE}");
        let mut url: Url = url.parse().with_context(invalid)?;
        if let Some(registry) = &self.mirrored {
            url.query_pairs_mut().append_pair("ns", registry);
        }
        Ok(url)
    }

    /// Logs in when challenged.
    async fn send(
        &self,
        method: Method,
        url: Url,
        complete: impl Fn(RequestBuilder) -> Result<RequestBuilder>,
    ) -> Result<Response> {
        let (client, is_push, mut has_logged_in) = (self.client().await?, !method.is_safe(), false);
        let is_own_host = url.authority() == self.url("").await?.authority();
        loop {
            // To a token that may only pull, some registries answer 403, and not with a challenge.
            let authorization = self.authorization.lock().await.clone();
            let authorization = authorization.filter(|(_, may_push)| is_own_host && (*may_push || !is_push));
            tracing::debug!("{method} {}{}", url.authority(), url.path());
            let request = || {
                let request = complete(client.request(method.clone(), url.clone()))?;
                Ok(authorization
                    .iter()
                    .fold(request, |request, (value, _)| request.header(AUTHORIZATION, value)))
            };
            let response = self.send_patiently(request).await?;
            if response.status().is_success() {
                return Ok(response);
            } else if response.status() != StatusCode::UNAUTHORIZED
                || std::mem::replace(&mut has_logged_in, true)
            {
                return Err(self.refusal(response).await.into());
            }
            let challenge = response.headers().get(WWW_AUTHENTICATE).and_then(|it| it.to_str().ok());
            let granted = self.log_in(challenge.unwrap_or_default(), is_push).await?;
            *self.authorization.lock().await = granted.map(|value| (value, is_push));
        }
    }

    /// Tries again after a fault that may pass, and gives the last answer.
    async fn send_patiently(&self, request: impl Fn() -> Result<RequestBuilder>) -> Result<Response> {
        let mut tries = 0;
        loop {
            let answer = request()?.send().await;
            tries += 1;
            let may_pass = match &answer {
                Ok(response) => {
                    response.status() == StatusCode::TOO_MANY_REQUESTS || response.status().is_server_error()
                }
                Err(error) => was_broken_off(error),
            };
            let asked =
                answer.iter().find_map(|it| it.headers().get(RETRY_AFTER)?.to_str().ok()?.parse().ok());
            let pause = asked.map_or(tries * Duration::from_millis(500), Duration::from_secs);
            if !may_pass || tries == TRIES || pause > LONGEST_PAUSE {
                return answer.map_err(|error| unreachable(&self.host, error));
            }
            tokio::time::sleep(pause).await;
        }
    }

    /// The Authorization header that answers a challenge.
    async fn log_in(&self, challenge: &str, for_push: bool) -> Result<Option<String>> {
        let credential = match &self.login {
            Some((user, password)) => {
                Some(DockerCredential::UsernamePassword(user.clone(), password.clone()))
            }
            None => {
                let server = if self.host == DOCKER_HUB { "https://index.docker.io/v1/" } else { &self.host }
                    .to_owned();
                // A public image needs none, so this fault is told only if the registry refuses.
                files::blocking(move || dockers_login(&server)).await.unwrap_or_else(|fault| {
                    let _ = self.login_fault.set(fault);
                    None
                })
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
        let scope = format!("repository:{}:{}", self.path, if for_push { "pull,push" } else { "pull" });
        let mut fields = vec![("scope", parameter(challenge, "scope").unwrap_or(&scope))];
        fields.extend((for_push && fields[0].1 != scope).then_some(("scope", &*scope)));
        fields.extend(parameter(challenge, "service").map(|service| ("service", service)));
        let client = self.client().await?;
        let request = || {
            Ok(match &credential {
                None => client.get(realm.clone()).query(&fields),
                Some(DockerCredential::UsernamePassword(user, password)) => {
                    client.get(realm.clone()).query(&fields).basic_auth(user, Some(password))
                }
                Some(DockerCredential::IdentityToken(token)) => {
                    let grant =
                        [("grant_type", "refresh_token"), ("client_id", "xianyun"), ("refresh_token", token)];
                    client.post(realm.clone()).form(&[&fields[..], &grant].concat())
                }
            })
        };
        let response = self.send_patiently(request).await?;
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
            401 | 403 => match self.login_fault.get() {
                Some(fault) => format!("it wants a login, and {fault}"),
                None => format!(
                    "the image is private or does not exist; check its name, or run `docker login {host}`"
                ),
            },
            404 => "it has no such image; check the name and the tag".to_owned(),
            429 => format!("it limits requests; wait, run `docker login {host}`, or set {MIRROR_VARIABLE}"),
            _ => "try again later".to_owned(),
        };
        Refusal { status, message: format!("{host} answered {status}{said}: {advice}") }
    }

    /// The answer whose body is the manifest.
    pub async fn manifest(&self, version: &str) -> Result<Response> {
        let url = self.url(&format!("manifests/{version}")).await?;
        self.send(Method::GET, url, |request| Ok(request.header(ACCEPT, MANIFEST_TYPES.join(", ")))).await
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

/// What `docker login` has stored for a server, or why that cannot be read.
fn dockers_login(server: &str) -> Result<Option<DockerCredential>, String> {
    use docker_credential::CredentialRetrievalError as Fault;
    let folder = std::env::var_os("DOCKER_CONFIG").map(PathBuf::from);
    let Some(folder) = folder.or_else(|| Some(std::env::home_dir()?.join(".docker"))) else {
        return Ok(None);
    };
    let path = folder.join("config.json");
    let Ok(config) = std::fs::read(&path) else { return Ok(None) };
    let what = match docker_credential::get_credential_from_reader(&*config, server) {
        Ok(credential) => return Ok(Some(credential)),
        Err(Fault::NoCredentialConfigured) => return Ok(None),
        Err(Fault::HelperFailure { stdout, .. }) if stdout.contains("credentials not found") => {
            return Ok(None);
        }
        Err(Fault::HelperCommunicationError) => "cannot be run; install it, or take it out of that file",
        // What it printed may hold a secret.
        Err(Fault::HelperFailure { .. } | Fault::MalformedHelperResponse) => {
            "failed; run it by hand to see why"
        }
        Err(_) => return Err(format!("{} cannot be read", path.display())),
    };
    let config: Value = serde_json::from_slice(&config).unwrap_or_default();
    let helper = config["credHelpers"][server].as_str().or(config["credsStore"].as_str()).unwrap_or_default();
    Err(format!("docker-credential-{helper}, which {} names, {what}", path.display()))
}

/// A server that is unknown, closed or silent will be so at the next try too.
fn was_broken_off(error: &reqwest::Error) -> bool {
    let mut causes = std::iter::successors(error.source(), |&cause| cause.source());
    let is_reset = |cause: &io::Error| {
        matches!(cause.kind(), io::ErrorKind::ConnectionReset | io::ErrorKind::UnexpectedEof)
    };
    !error.is_timeout() && (!error.is_connect() || causes.any(|it| it.downcast_ref().is_some_and(is_reset)))
}

/// Leaves out the URL, which after a redirect may hold a signature.
fn unreachable(host: &str, error: reqwest::Error) -> anyhow::Error {
    anyhow!("cannot reach {host}: {}", anyhow::Error::from(error.without_url()).root_cause())
}

pub(super) async fn document(mut response: Response) -> Result<Vec<u8>> {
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::images::scripted::{Answer, Registry};

    fn challenge() -> Answer {
        Some((401, "WWW-Authenticate: Bearer realm=\"SELF/token\"\r\n".to_owned(), ""))
    }

    /// It does not read the user's own logins.
    fn repository(registry: &Registry) -> Repository {
        Repository::of(&registry.image()).logged_in(Some(("me".to_owned(), "secret".to_owned())))
    }

    #[tokio::test]
    async fn a_closed_connection_and_a_token_servers_fault_are_tried_again() {
        let registry = Registry::start(|_, before| match before {
            0 => None,
            1 => challenge(),
            2 => Some((503, String::new(), "")),
            _ => Some((200, String::new(), r#"{"token": "t"}"#)),
        });
        let registry = registry.await;
        repository(&registry).manifest("1").await.unwrap();
        assert_eq!(registry.requests(), 5);
    }

    #[tokio::test]
    async fn a_push_does_not_use_the_token_of_a_pull() {
        let registry = Registry::start(|head, _| match head.split(' ').next()? {
            _ if head.contains("/token") && head.contains("push") => {
                Some((200, String::new(), r#"{"token": "push"}"#))
            }
            _ if head.contains("/token") => Some((200, String::new(), r#"{"token": "pull"}"#)),
            _ if !head.contains("Bearer") => challenge(),
            "PUT" if head.contains("Bearer pull") => Some((403, String::new(), "")),
            _ => Some((200, String::new(), "")),
        });
        let repository = repository(&registry.await);
        assert!(repository.has_blob("sha256:0").await);
        repository.push_manifest("1", b"").await.unwrap();
    }
}
