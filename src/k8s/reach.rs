//! Sending a request to a pod, with no published port.
//!
//! Where the node is xianyun's own, it connects to the pod's address, as a Service does. Elsewhere
//! the API server has two ways into a pod, and each hides something. Its proxy connects to the
//! pod's address, as a Service does, but rewrites pages. A port-forward passes the bytes as they
//! are, but connects to the pod's loopback. So the proxy shows that the port is open, and the
//! port-forward carries the request.

use std::io;
use std::net::SocketAddrV4;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use http::{HeaderMap, HeaderName, HeaderValue, Method, header};
use http_body_util::{BodyExt, Full};
use hyper::body::{Body, Bytes};
use hyper_util::rt::TokioIo;
use k8s_openapi::api::core::v1::Pod;
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::UnixStream;
use tokio::time::timeout;
use xianyun_cli_def::config::{check_header, check_method};

use super::api::{self, Api, Resource};
use super::observed::Dial;
use super::pod;
use super::typed::Typed;

/// How much of a body is read.
const BODY_BYTES: usize = 4 * 1024 * 1024;
/// A closed port refuses at once. A server that does not speak HTTP may never answer.
const DIAL_TIMEOUT: Duration = Duration::from_secs(2);
/// What [`dial`] asks for, so that a reader of the pod's log can tell who asked.
pub const DIAL_PATH: &str = "/xianyun-port-check";
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'#').add(b'<').add(b'>').add(b'`').add(b'\\');

#[derive(Clone)]
pub struct Request {
    pub method: Method,
    pub path: String,
    /// Whether it goes to an ingress over TLS from the start.
    pub is_https: bool,
    /// The status that its sender hopes for. An ingress that gives it over HTTP is not asked over HTTPS.
    pub expected: Option<u16>,
    pub(super) headers: HeaderMap,
    body: Bytes,
}

impl Request {
    /// `host` is the Host header, unless `headers` has one.
    pub fn new<'a>(
        method: &str,
        host: &str,
        path: &str,
        headers: impl IntoIterator<Item = (&'a str, &'a str)>,
        body: &str,
    ) -> Result<Self> {
        check_method(method).map_err(anyhow::Error::msg)?;
        ensure!(!leaves_its_root(path), "its path must start with / and have no `..`");
        let mut map = HeaderMap::new();
        for (name, value) in headers {
            check_header(name, value).map_err(anyhow::Error::msg)?;
            map.append(HeaderName::try_from(name)?, HeaderValue::from_bytes(value.as_bytes())?);
        }
        for (name, value) in [(header::HOST, host), (header::USER_AGENT, "xianyun"), (header::ACCEPT, "*/*")]
        {
            map.entry(name).or_insert(value.try_into()?);
        }
        let method = Method::try_from(method.to_ascii_uppercase().as_str())?;
        if !method.is_safe() {
            // Some servers refuse a write that does not say how long it is, even an empty one.
            map.insert(header::CONTENT_LENGTH, body.len().into());
        }
        let path = utf8_percent_encode(path, ESCAPED).to_string();
        Ok(Self { method, path, is_https: false, expected: None, headers: map, body: body.to_owned().into() })
    }

    /// One that changes nothing, and tells a reader of the log who sent it.
    fn harmless() -> Self {
        let headers = HeaderMap::from_iter([(header::HOST, HeaderValue::from_static("xianyun"))]);
        Self {
            method: Method::OPTIONS,
            path: DIAL_PATH.to_owned(),
            is_https: false,
            expected: None,
            headers,
            body: Bytes::new(),
        }
    }

    /// A request that takes the same route, and changes nothing.
    pub fn preflight(&self) -> Self {
        let mut headers = self.headers.clone();
        headers.remove(header::CONTENT_LENGTH);
        Self { method: Method::OPTIONS, path: self.path.clone(), headers, body: Bytes::new(), ..*self }
    }
}

/// The path may be appended to one in the API, where this client can read every Secret.
fn leaves_its_root(path: &str) -> bool {
    let route = path.split('?').next().unwrap_or_default();
    !route.starts_with('/')
        || percent_decode_str(route).decode_utf8_lossy().split(['/', '\\']).any(|step| step == "..")
}

pub struct Response {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
    /// Whether it came over TLS.
    pub is_https: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum NoAnswer {
    /// The application cannot have seen the request.
    #[error("{0}")]
    NotSent(String),
    /// It may have acted on the request.
    #[error("{0}")]
    Lost(String),
    /// Likewise.
    #[error("none within {} s", .0.as_secs())]
    Late(Duration),
}

async fn from_the_node(api: &Api, pod: &Pod, port: u16) -> Option<io::Result<UnixStream>> {
    let address = pod.status.as_ref()?.pod_ip.as_ref()?.parse().ok()?;
    api.node.as_ref()?.connect(SocketAddrV4::new(address, port)).await
}

pub async fn dial(api: &Api, pod: &Pod, port: u16) -> Dial {
    if pod::is_proven_open(pod, port) {
        return Dial::Open;
    }
    match timeout(DIAL_TIMEOUT, from_the_node(api, pod, port)).await {
        Ok(None) => {}
        Ok(Some(Err(error))) if error.kind() == io::ErrorKind::ConnectionRefused => return Dial::Refused,
        Ok(Some(Err(error))) => return Dial::Unknown(error.to_string()),
        Ok(Some(Ok(_))) | Err(_) => return Dial::Open,
    }
    match timeout(DIAL_TIMEOUT, through_proxy(api, pod, "http", port, &Request::harmless())).await {
        Ok(Err(NoAnswer::NotSent(why))) if why.ends_with("connection refused") => Dial::Refused,
        Ok(Err(NoAnswer::NotSent(why))) => Dial::Unknown(why),
        Ok(Ok(_) | Err(NoAnswer::Lost(_) | NoAnswer::Late(_))) | Err(_) => Dial::Open,
    }
}

/// A server that wants TLS answers a plain request with 400, or not in HTTP at all.
pub async fn speaks_plain_http(api: &Api, pod: &Pod, port: u16) -> bool {
    to_pod(api, pod, port, &Request::harmless(), DIAL_TIMEOUT).await.is_ok_and(|answer| answer.status != 400)
}

pub async fn to_pod(
    api: &Api,
    pod: &Pod,
    port: u16,
    request: &Request,
    patience: Duration,
) -> Result<Response, NoAnswer> {
    within(patience, async {
        if let Some(stream) = from_the_node(api, pod, port).await {
            return exchange(stream.map_err(|error| NoAnswer::NotSent(error.kind().to_string()))?, request)
                .await;
        } else if dial(api, pod, port).await == Dial::Refused {
            return Err(NoAnswer::NotSent("connection refused".to_owned()));
        }
        match through_port_forward(api, pod, port, request).await {
            // It listens on its own address alone, or this account may not forward ports.
            Err(NoAnswer::NotSent(_)) => through_proxy(api, pod, "http", port, request).await,
            other => other,
        }
    })
    .await
}

pub(super) async fn within(
    patience: Duration,
    answer: impl Future<Output = Result<Response, NoAnswer>>,
) -> Result<Response, NoAnswer> {
    timeout(patience, answer).await.map_err(|_| NoAnswer::Late(patience))?
}

async fn through_port_forward(
    api: &Api,
    pod: &Pod,
    port: u16,
    request: &Request,
) -> Result<Response, NoAnswer> {
    let pods = kube::Api::<Pod>::namespaced(api.client.clone(), pod.namespace());
    let opened = pods.portforward(pod.name(), &[port]).await;
    let mut forwarder = opened.map_err(|error| NoAnswer::NotSent(api::explain(error).to_string()))?;
    let (Some(stream), Some(error)) = (forwarder.take_stream(port), forwarder.take_error(port)) else {
        return Err(NoAnswer::NotSent("the port was not forwarded".to_owned()));
    };
    let answer = match exchange(stream, request).await {
        Err(lost) => match timeout(Duration::from_secs(1), error).await {
            Ok(Some(why)) if why.contains("connection refused") => Err(NoAnswer::NotSent(why)),
            _ => Err(lost),
        },
        answer => answer,
    };
    forwarder.abort();
    answer
}

pub(super) async fn exchange(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    request: &Request,
) -> Result<Response, NoAnswer> {
    let talk = async {
        let mut builder = hyper::client::conn::http1::Builder::new();
        let (mut sender, connection) =
            builder.title_case_headers(true).handshake(TokioIo::new(stream)).await?;
        let mut message = http::Request::builder()
            .method(&request.method)
            .uri(&request.path)
            .body(Full::new(request.body.clone()))?;
        message.headers_mut().clone_from(&request.headers);
        let mut answer = std::pin::pin!(async { collect(sender.send_request(message).await?).await });
        tokio::select! {
            answer = &mut answer => answer,
            // What was read before the connection ended is still to be handed over.
            _ = connection => answer.await,
        }
    };
    talk.await.map_err(|error: anyhow::Error| NoAnswer::Lost(format!("{error:#}")))
}

/// Sends a request to a pod's own address. The proxy rewrites the links in a page.
pub async fn through_proxy(
    api: &Api,
    pod: &Pod,
    scheme: &str,
    port: u16,
    request: &Request,
) -> Result<Response, NoAnswer> {
    let not_sent = |error: anyhow::Error| NoAnswer::NotSent(format!("{error:#}"));
    let target = format!("{scheme}:{}:{port}", pod.name());
    let proxy = Resource::of::<Pod>().path_of(pod.namespace(), &target).map_err(not_sent)? + "/proxy";
    let mut message =
        http::Request::builder().method(&request.method).uri(format!("{proxy}{}", request.path));
    for (name, value) in &request.headers {
        // These would speak to the API server, and not to the pod.
        let is_for_the_api = ["host", "authorization", "connection", "upgrade"].contains(&name.as_str())
            || name.as_str().starts_with("impersonate-");
        if !is_for_the_api {
            message = message.header(name, value);
        }
    }
    let message = message.body(request.body.clone().into()).map_err(|error| not_sent(error.into()))?;
    let sent = async { collect(api.client.send(message).await.map_err(api::explain)?).await };
    let mut response = sent.await.map_err(|error| NoAnswer::Lost(format!("{error:#}")))?;
    // The API server's own refusal must not pass for the pod's answer.
    if let Ok(refusal) = serde_json::from_slice::<serde_json::Value>(&response.body)
        && refusal["kind"] == "Status"
        && refusal["status"] == "Failure"
    {
        let why = refusal["message"].as_str().unwrap_or_default();
        return Err(match why.strip_prefix("error trying to reach service: ") {
            Some(why) if !why.starts_with("dial ") => NoAnswer::Lost(why.to_owned()),
            rest => NoAnswer::NotSent(rest.unwrap_or(why).to_owned()),
        });
    }
    if let Ok(page) = str::from_utf8(&response.body) {
        response.body = page.replace(&proxy, "").into_bytes();
    }
    Ok(response)
}

async fn collect<B>(response: http::Response<B>) -> Result<Response>
where
    B: Body<Data = Bytes, Error: std::fmt::Display> + Unpin,
{
    let (head, mut frames) = response.into_parts();
    let mut body = Vec::new();
    while body.len() < BODY_BYTES
        && let Some(frame) = frames.frame().await
    {
        body.extend(frame.map_err(|error| anyhow!("{error}"))?.into_data().unwrap_or_default());
    }
    Ok(Response { status: head.status.as_u16(), headers: head.headers, body, is_https: false })
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_path_stays_below_the_proxy() {
        for path in ["/../../secrets", "/a/%2e%2E/b", "/a%2f..%2fb", "relative", "/.."] {
            assert!(super::leaves_its_root(path), "{path}");
        }
        assert!(!super::leaves_its_root("/a..b/?next=/../c"));
    }
}
