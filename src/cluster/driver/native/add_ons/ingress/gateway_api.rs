//! Serving whichever release of the Gateway API a project brings.
//!
//! traefik serves no route until it has listed each kind of release 1.5. Where some are missing, it is
//! given a stand-in for the API server, which has empty lists for those and redirects all else. The
//! stand-in has no rights of its own, and nothing is added to the cluster.

use std::convert::Infallible;
use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::Result;
use futures_util::stream;
use http::{Request, Response, StatusCode, header};
use http_body_util::{Either, Full, StreamBody};
use hyper::body::{Bytes, Frame};
use hyper_util::rt::TokioIo;
use kube::Client;
use serde_json::json;
use tokio::net::TcpListener;

use crate::cluster::driver::native::addresses::{GATEWAY_STAND_IN_PORT, NODE_IP};

const GROUP: &str = "gateway.networking.k8s.io";
/// Release 1.0 has these in `v1`.
const NEEDED: [&str; 3] = ["gatewayclasses", "gateways", "httproutes"];
/// The others that traefik lists: their version, resource and kind.
const OPTIONAL: [(&str, &str, &str); 4] = [
    ("v1", "grpcroutes", "GRPCRoute"),
    ("v1", "tlsroutes", "TLSRoute"),
    ("v1", "backendtlspolicies", "BackendTLSPolicy"),
    ("v1beta1", "referencegrants", "ReferenceGrant"),
];

/// How much of the Gateway API a cluster has.
#[derive(Clone, Debug, PartialEq)]
pub enum GatewayApi {
    Absent,
    Lacking(Vec<&'static str>),
}

impl GatewayApi {
    pub async fn of(client: &Client) -> Result<Self> {
        let resources = async |version: &str| match client
            .list_api_group_resources(&format!("{GROUP}/{version}"))
            .await
        {
            Ok(served) => Ok(Vec::from_iter(served.resources.into_iter().map(|resource| resource.name))),
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(Vec::new()),
            Err(error) => Err(error),
        };
        let stable = resources("v1").await?;
        if !NEEDED.iter().all(|name| stable.iter().any(|it| it == name)) {
            return Ok(Self::Absent);
        }
        let beta = resources("v1beta1").await?;
        let has = |version, name| if version == "v1" { &stable } else { &beta }.iter().any(|it| it == name);
        Ok(Self::Lacking(OPTIONAL.into_iter().filter(|it| !has(it.0, it.1)).map(|it| it.1).collect()))
    }

    /// Where traefik is to read it. The stand-in is told all that it needs by the path.
    pub(super) fn endpoint(&self, api_server: &str) -> Option<String> {
        let Self::Lacking(missing) = self else { return None };
        if missing.is_empty() {
            return Some(api_server.to_owned());
        }
        let api_port = api_server.rsplit(':').next()?;
        Some(format!("http://127.0.0.1:{GATEWAY_STAND_IN_PORT}/{api_port}/{}", missing.join("-")))
    }
}

pub(super) async fn stand_in() -> Result<Infallible> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, GATEWAY_STAND_IN_PORT)).await?;
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Out of file descriptors, most likely; some will come free.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let service = hyper::service::service_fn(|request| async move { answer(&request) });
        tokio::spawn(
            hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(stream), service),
        );
    }
}

type Silence = StreamBody<stream::Pending<Result<Frame<Bytes>, Infallible>>>;

fn answer<B>(request: &Request<B>) -> http::Result<Response<Either<Full<Bytes>, Silence>>> {
    let (response, nothing) = (Response::builder(), Either::Left(Full::default()));
    let steps = Vec::from_iter(request.uri().path().splitn(4, '/'));
    let (["", api_port, missing, path], query) = (&steps[..], request.uri().query().unwrap_or_default())
    else {
        return response.status(StatusCode::NOT_FOUND).body(nothing);
    };
    let is_asked = |(version, name, _): &(&str, &str, &str)| {
        missing.split('-').any(|it| it == *name) && *path == format!("apis/{GROUP}/{version}/{name}")
    };
    let Some((version, _, kind)) = OPTIONAL.into_iter().find(is_asked) else {
        let real =
            format!("https://{NODE_IP}:{}/{path}?{query}", api_port.parse::<u16>().unwrap_or_default());
        return response.status(StatusCode::TEMPORARY_REDIRECT).header(header::LOCATION, real).body(nothing);
    };
    let response = response.header(header::CONTENT_TYPE, "application/json");
    // A client that is refused a list as a stream asks for a plain one.
    if query.contains("sendInitialEvents=true") {
        return response.status(StatusCode::UNPROCESSABLE_ENTITY).body(nothing);
    } else if query.contains("watch=true") {
        return response.body(Either::Right(StreamBody::new(stream::pending())));
    }
    let (api_version, kind) = (format!("{GROUP}/{version}"), format!("{kind}List"));
    let list =
        json!({"apiVersion": api_version, "kind": kind, "metadata": {"resourceVersion": "1"}, "items": []});
    response.body(Either::Left(list.to_string().into()))
}
