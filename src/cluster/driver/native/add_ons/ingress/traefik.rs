//! traefik's command line, and its API.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::SystemTime;

use anyhow::{Result, ensure};
use http::{Method, Request};
use http_body_util::{BodyExt, Full};
use hyper::body::Bytes;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use serde::Deserialize;
use serde_json::{Value, json};

use super::gateway_api::GatewayApi;
use crate::application::ingresses::Dialect;
use crate::cluster::driver::native::addresses::{
    INGRESS_API_PORT, INGRESS_PORT, INGRESS_TLS_PORT, NODE_IP, UNREACHED_PORT,
};
use crate::cluster::driver::native::launch::RunFile;
use crate::cluster::driver::native::pki;
use crate::sys::files;

/// The entry points, two of them named as in traefik's chart.
pub const PLAIN: &str = "web";
pub const SECURE: &str = "websecure";
pub const UNREACHED: &str = "unreached";
/// The provider of the routers that the agent publishes.
pub const PUBLISHED: &str = "rest";
pub const GATEWAYS: &str = "kubernetesgateway";

pub fn provider(dialect: Dialect) -> &'static str {
    if dialect == Dialect::Nginx { "kubernetesingressnginx" } else { "kubernetes" }
}

/// Whether this node has started a traefik whose routes its agent publishes.
pub fn is_published(dir: &Path) -> bool {
    started_at(dir).is_some()
}

/// Each start writes its token anew.
pub fn started_at(dir: &Path) -> Option<SystemTime> {
    RunFile::IngressToken.path(dir).symlink_metadata().ok()?.modified().ok()
}

/// Writes traefik's files, and gives its arguments.
pub fn arguments(dir: &Path, api_port: u16, token: &str, gateway_api: &GatewayApi) -> Result<Vec<String>> {
    // Without a certificate, traefik spends some 300 ms on an RSA key before each change of its routes.
    let made = rcgen::generate_simple_self_signed(["localhost".to_owned()])?;
    let certificate = json!({"certFile": made.cert.pem(), "keyFile": made.signing_key.serialize_pem()});
    let tls = json!({"tls": {"stores": {"default": {"defaultCertificate": certificate}}}});
    let tls_file = RunFile::folder(dir).join("ingress.yaml");
    files::write_private(&tls_file, tls.to_string())?;
    RunFile::IngressToken.write(dir, token)?;

    let mut all = vec![
        "global.checknewversion=false".to_owned(),
        "global.sendanonymoususage=false".to_owned(),
        "log.format=json".to_owned(),
        "log.level=WARN".to_owned(),
        "api.insecure=true".to_owned(),
        "api.dashboard=false".to_owned(),
        "providers.rest.insecure=true".to_owned(),
        // By default a change waits 2 s, while requests go to pods that are gone.
        "providers.providersthrottleduration=10ms".to_owned(),
        // A pod that is gone does not refuse a connection, and the default wait is 30 s.
        "serverstransport.forwardingtimeouts.dialtimeout=2s".to_owned(),
        format!("providers.file.filename={}", tls_file.display()),
        "providers.file.watch=false".to_owned(),
        format!("entrypoints.{UNREACHED}.asdefault=true"),
    ];
    for (name, address) in [
        (PLAIN, format!("{NODE_IP}:{INGRESS_PORT}")),
        (SECURE, format!("{NODE_IP}:{INGRESS_TLS_PORT}")),
        (UNREACHED, format!("127.0.0.1:{UNREACHED_PORT}")),
        ("traefik", format!("127.0.0.1:{INGRESS_API_PORT}")),
    ] {
        all.push(format!("entrypoints.{name}.address={address}"));
        all.push(format!("entrypoints.{name}.transport.lifecycle.gracetimeout=1ms"));
    }
    let api_server = format!("https://{NODE_IP}:{api_port}");
    let mut provide = |name: &str, endpoint: &str, options: &[&str]| {
        let access = [
            format!("endpoint={endpoint}"),
            format!("token={}", RunFile::IngressToken.path(dir).display()),
            format!("certauthfilepath={}", pki::path(dir, pki::AUTHORITY).display()),
        ];
        let options = access.iter().map(String::as_str).chain(options.iter().copied());
        all.extend(options.map(|option| format!("providers.{name}.{option}")));
    };
    provide(
        "kubernetesingress",
        &api_server,
        &[
            &format!("ingressendpoint.ip={NODE_IP}"),
            "allowemptyservices=true",
            "allowexternalnameservices=true",
            "strictprefixmatching=true",
        ],
    );
    provide(
        "kubernetesingressnginx",
        &api_server,
        &[
            &format!("publishstatusaddress={NODE_IP}"),
            &format!("httpentrypoint={UNREACHED}"),
            &format!("httpsentrypoint={UNREACHED}"),
            "watchingresswithoutclass=true",
            "allowsnippetannotations=true",
            // Only a request that is buffered has its size limited.
            "proxyrequestbuffering=true",
            "proxyconnecttimeout=2",
        ],
    );
    if let Some(endpoint) = gateway_api.endpoint(&api_server) {
        // No namespace has this name, so no route can lead to traefik's own API.
        provide(
            GATEWAYS,
            &endpoint,
            &[&format!("statusaddress.ip={NODE_IP}"), "crossprovidernamespaces=NONE"],
        );
    }
    Ok(all.into_iter().map(|argument| format!("--{argument}")).collect())
}

/// What traefik has loaded. Each name ends in `@` and its provider.
#[derive(Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub struct Loaded {
    pub routers: BTreeMap<String, Router>,
    pub tcp_routers: BTreeMap<String, Router>,
    pub middlewares: BTreeMap<String, Value>,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub struct Router {
    pub rule: String,
    pub entry_points: Vec<String>,
    pub service: String,
    pub middlewares: Vec<String>,
    pub tls: Option<Value>,
    pub error: Vec<String>,
    observability: Value,
}

impl Router {
    /// The namespace and name of the Ingress that it was made from, and its backend's name and port.
    pub fn origin(&self) -> [&str; 4] {
        let origin = &self.observability["metadata"]["ingress"];
        ["namespace", "ingressName", "serviceName", "servicePort"]
            .map(|key| origin[key].as_str().unwrap_or(""))
    }
}

pub struct Traefik(Client<HttpConnector, Full<Bytes>>);

impl Traefik {
    pub fn new() -> Self {
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        Self(Client::builder(TokioExecutor::new()).build(connector))
    }

    pub async fn loaded(&self) -> Result<Loaded> {
        Ok(serde_json::from_slice(&self.ask(Method::GET, "rawdata", String::new()).await?)?)
    }

    /// It is loaded a moment later.
    pub async fn publish(&self, configuration: &Value) -> Result<()> {
        self.ask(Method::PUT, &format!("providers/{PUBLISHED}"), configuration.to_string()).await.map(drop)
    }

    async fn ask(&self, method: Method, path: &str, body: String) -> Result<Bytes> {
        let address = format!("http://127.0.0.1:{INGRESS_API_PORT}/api/{path}");
        let response =
            self.0.request(Request::builder().method(method).uri(address).body(body.into())?).await?;
        let (status, body) = (response.status(), response.into_body().collect().await?.to_bytes());
        ensure!(status.is_success(), "traefik answered {status}: {}", String::from_utf8_lossy(&body).trim());
        Ok(body)
    }
}
