//! The checks that a request passes before rmcp sees it.

use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_TYPE, HOST, ORIGIN, RETRY_AFTER, WWW_AUTHENTICATE};
use http::request::Parts;
use http::uri::Authority;
use http::{HeaderValue, Method, Request, StatusCode};
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::body::Incoming;
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};

use super::auth::Auth;
use super::sessions::Sessions;
use crate::server::{self, Protocol, Server};
use crate::settings::Settings;
use crate::text;

/// How long the rest of a refused body is read and dropped. Closing on a client that is still
/// sending resets the connection, and it never sees why.
const DRAIN: Duration = Duration::from_secs(1);

pub(super) type Response = http::Response<BoxBody<Bytes, Infallible>>;
pub(super) type Refusal = (StatusCode, String);

pub(super) struct Endpoint {
    mcp: StreamableHttpService<Protocol, LocalSessionManager>,
    sessions: Sessions,
    auth: Auth,
    hosts: Vec<String>,
    settings: Arc<Settings>,
}

impl Endpoint {
    pub(super) fn new(server: &Arc<Server>, auth: Auth) -> Self {
        let settings = server.settings.clone();
        let sessions = Sessions::new(settings.max_sessions);
        // Host and Origin are checked here instead: before the token, and with a reason given.
        let config = StreamableHttpServerConfig::default()
            .disable_allowed_hosts()
            .with_sse_retry(None)
            .with_json_response(true)
            .with_max_request_body_bytes(usize::MAX);
        let protocol = Protocol(server.clone());
        let mcp = StreamableHttpService::new(move || Ok(protocol.clone()), sessions.manager(), config);

        let hosts = settings.allowed_hosts.clone().unwrap_or_else(|| {
            let mut hosts = ["localhost", "127.0.0.1", "[::1]"].map(String::from).to_vec();
            hosts.extend(matches!(settings.host, IpAddr::V4(_)).then(|| settings.host.to_string()));
            hosts
        });
        Self { mcp, sessions, auth, hosts, settings }
    }

    pub(super) async fn answer(&self, request: Request<Incoming>) -> Response {
        let (parts, mut body) = request.into_parts();
        let is_oauth = is_oauth_route(parts.uri.path());
        match self.try_answer(parts, &mut body).await {
            Ok(response) => response,
            Err((status, reason)) => {
                let _ = tokio::time::timeout(DRAIN, async { while let Some(Ok(_)) = body.frame().await {} })
                    .await;
                if is_oauth && status == StatusCode::NOT_FOUND {
                    refuse_oauth()
                } else {
                    refuse(status, &reason)
                }
            }
        }
    }

    async fn try_answer(&self, mut parts: Parts, body: &mut Incoming) -> Result<Response, Refusal> {
        self.check_host(&parts)?;
        self.check_origin(&parts)?;
        if parts.uri.path() != "/mcp" {
            return Err((StatusCode::NOT_FOUND, "no such route; the only endpoint is /mcp".into()));
        }
        let caller = self
            .auth
            .caller(&parts.headers)
            .map_err(|reason| (StatusCode::UNAUTHORIZED, reason.to_owned()))?;
        self.sessions.check_owner(&parts.headers, &caller.name)?;
        let body = self.read(body).await?;

        let is_delete = parts.method == Method::DELETE;
        parts.headers.remove(AUTHORIZATION);
        parts.extensions.insert(caller.clone());
        let mut response = self.mcp.handle(Request::from_parts(parts, Full::new(body))).await;
        self.sessions.register(response.headers(), &caller.name).await?;
        // The Python clients log rmcp's 202 as a failure.
        if is_delete && response.status() == StatusCode::ACCEPTED {
            *response.status_mut() = StatusCode::NO_CONTENT;
        }
        Ok(response)
    }

    /// Stops a web page from reaching the server under a name that its author controls.
    fn check_host(&self, parts: &Parts) -> Result<(), Refusal> {
        let mut named = parts
            .headers
            .get_all(HOST)
            .iter()
            .map(|host| Authority::try_from(host.as_bytes()).ok())
            .chain(parts.uri.authority().cloned().map(Some))
            .peekable();
        let is_allowed = |authority: Option<Authority>| {
            authority.is_some_and(|authority| {
                !authority.as_str().contains('@')
                    && self.hosts.iter().any(|host| host.eq_ignore_ascii_case(authority.host()))
            })
        };
        if named.peek().is_some() && named.all(is_allowed) {
            return Ok(());
        }
        Err((
            StatusCode::FORBIDDEN,
            format!("the Host {} is not in `allowed_hosts`", shown(parts.headers.get(HOST))),
        ))
    }

    fn check_origin(&self, parts: &Parts) -> Result<(), Refusal> {
        for header in parts.headers.get_all(ORIGIN) {
            let origin = header.to_str().unwrap_or_default().to_ascii_lowercase();
            let portless = origin
                .rsplit_once(':')
                .filter(|(_, port)| port.parse::<u16>().is_ok())
                .map_or(origin.as_str(), |(rest, _)| rest);
            let admits = |allowed: &String| {
                allowed.strip_suffix(":*").map_or(*allowed == origin, |any_port| any_port == portless)
            };
            if !self.settings.allowed_origins.iter().any(admits) {
                return Err((
                    StatusCode::FORBIDDEN,
                    format!("the Origin {} is not in `allowed_origins`", shown(Some(header))),
                ));
            }
        }
        Ok(())
    }

    async fn read(&self, body: &mut Incoming) -> Result<Bytes, Refusal> {
        let limit = self.settings.max_request_bytes;
        let body =
            match tokio::time::timeout(self.settings.client_timeout, Limited::new(body, limit).collect())
                .await
            {
                Ok(Ok(body)) => body.to_bytes(),
                Ok(Err(error)) if error.is::<LengthLimitError>() => {
                    return Err((
                        StatusCode::PAYLOAD_TOO_LARGE,
                        format!("the request is larger than {limit} bytes (`max_request_bytes`)"),
                    ));
                }
                Ok(Err(error)) => {
                    return Err((StatusCode::BAD_REQUEST, format!("the body cannot be read: {error}")));
                }
                Err(_) => {
                    return Err((
                        StatusCode::REQUEST_TIMEOUT,
                        "the body did not arrive in time (`client_timeout`)".into(),
                    ));
                }
            };
        // What is not JSON goes on as it is, for rmcp to refuse.
        let corrected = serde_json::from_slice(&body)
            .ok()
            .and_then(|mut message| server::drop_null_parameters(&mut message).then(|| message.to_string()));
        Ok(corrected.map_or(body, Bytes::from))
    }
}

/// Where a client that can do OAuth goes after a 401, once it has found no metadata.
fn is_oauth_route(path: &str) -> bool {
    matches!(path, "/register" | "/authorize" | "/token")
}

/// Such a client shows its user this reply, and never the 401's.
fn refuse_oauth() -> Response {
    let description = "This server does not use OAuth. Configure the client to send the header \
                       `Authorization: Bearer TOKEN`. The server says at its start which token it takes.";
    let body = serde_json::json!({"error": "invalid_request", "error_description": description});
    let mut response = Response::new(Full::from(body.to_string()).boxed());
    *response.status_mut() = StatusCode::NOT_FOUND;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}

fn shown(header: Option<&HeaderValue>) -> String {
    format!("{:?}", text::abridge(&String::from_utf8_lossy(header.map_or(&[], HeaderValue::as_bytes)), 200))
}

pub(super) fn refuse(status: StatusCode, reason: &str) -> Response {
    let mut response = Response::new(Full::from(format!("{status}: {reason}\n")).boxed());
    *response.status_mut() = status;
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    match status {
        StatusCode::UNAUTHORIZED => {
            headers.insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer realm=\"mcp\""))
        }
        StatusCode::SERVICE_UNAVAILABLE => headers.insert(RETRY_AFTER, HeaderValue::from(1)),
        _ => None,
    };
    response
}
