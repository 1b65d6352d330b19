//! The registry that a native node pulls from: a process on the host that answers from the shared
//! cache, and fills it with the user's credentials and proxy settings. The node never sees those.

use std::convert::Infallible;
use std::io;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::{TryStreamExt, stream};
use http::{Request, Response, StatusCode, header};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Bytes, Frame, Incoming};
use hyper::ext::ReasonPhrase;
use hyper_util::rt::TokioIo;
use percent_encoding::percent_decode_str;
use tokio_util::io::ReaderStream;

use super::oci::{self, Manifest};
use super::pull::Pull;
use super::registry::{Login, MIRROR_VARIABLE, Refusal};
use super::store;
use crate::cluster::{Cluster, mirror_process};
use crate::session::output::{clip, one_line};
use crate::sys::{files, paths};

/// What a pull depends on. The mirror is restarted for a caller who has other values.
const VARIABLES: [&str; 8] = [
    MIRROR_VARIABLE,
    "DOCKER_CONFIG",
    "HOME",
    "HTTPS_PROXY",
    "https_proxy",
    "NO_PROXY",
    "no_proxy",
    "SSL_CERT_FILE",
];

type Body = UnsyncBoxBody<Bytes, io::Error>;

/// Starts the cluster's mirror, if its node may pull. Call it with the lock held.
pub async fn ensure_running(cluster: &Cluster) -> Result<()> {
    let dir = cluster.dir();
    if !mirror_process::is_wanted(dir) {
        return Ok(());
    }
    let values = VARIABLES.map(|name| std::env::var_os(name).unwrap_or_default()).into_iter();
    let settings =
        files::digest(values.chain([paths::cache()?.into()]).map(|value| value.into_encoded_bytes()));
    mirror_process::ensure_running(dir, &settings).await
}

/// Serves the node in `dir` for as long as it runs.
pub async fn serve(dir: &Path) -> Result<()> {
    let (_lock, listener) = mirror_process::listen(dir).await?;
    let mut seconds = tokio::time::interval(Duration::from_secs(1));
    loop {
        tokio::select! {
            Ok((stream, _)) = listener.accept() => {
                let service = hyper::service::service_fn(handle);
                tokio::spawn(hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(stream), service));
            }
            _ = seconds.tick() => if !mirror_process::has_node(dir) {
                return Ok(());
            }
        }
    }
}

async fn handle(request: Request<Incoming>) -> Result<Response<Body>, Infallible> {
    Ok(answer(request).await.unwrap_or_else(|error| refuse(&error)))
}

async fn answer(request: Request<Incoming>) -> Result<Response<Body>> {
    let mut steps = request.uri().path().trim_start_matches("/v2/").rsplitn(3, '/');
    let (Some(version), Some(kind), Some(repository)) = (steps.next(), steps.next(), steps.next()) else {
        return Ok(Response::new(whole(Vec::new())));
    };
    // containerd names the registry that it would have asked.
    let registry =
        request.uri().query().and_then(|query| query.split('&').find_map(|pair| pair.strip_prefix("ns=")));
    let registry = percent_decode_str(registry.context("the request names no registry")?).decode_utf8()?;
    let separator = if version.contains(':') { '@' } else { ':' };
    let pull = Pull::new(format!("{registry}/{repository}{separator}{version}").parse()?, login(&request))?;

    if kind == "manifests" {
        let (bytes, tag) = pull.resolve().await?;
        pull.remember(tag)?;
        let response = Response::builder()
            .header(header::CONTENT_TYPE, Manifest::parse(&bytes)?.media_type())
            .header(header::CONTENT_LENGTH, bytes.len())
            .header("docker-content-digest", oci::digest(&bytes));
        return Ok(response.body(whole(bytes))?);
    }
    // containerd waits only briefly for the head of an answer. The download is a task of its own,
    // so that it goes on for the next try if containerd gives up on the body too.
    let digest = version.to_owned();
    let mut download = tokio::spawn(async move { pull.blob(&digest, store::MAX_BYTES).await });
    let early = match tokio::time::timeout(Duration::from_secs(15), &mut download).await {
        Ok(ended) => Some(ended??),
        Err(_) => None,
    };
    let content = stream::once(async {
        let file = match early {
            Some(file) => file,
            None => download.await?.map_err(io::Error::other)?,
        };
        io::Result::Ok(ReaderStream::with_capacity(tokio::fs::File::from_std(file), 256 * 1024))
    });
    Ok(Response::new(StreamBody::new(content.try_flatten().map_ok(Frame::data)).boxed_unsync()))
}

/// What the kubelet has from the pod's `imagePullSecrets`.
fn login(request: &Request<Incoming>) -> Option<Login> {
    let encoded = request.headers().get(header::AUTHORIZATION)?.to_str().ok()?.strip_prefix("Basic ")?;
    let pair = String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok()?;
    pair.split_once(':').map(|(user, password)| (user.to_owned(), password.to_owned()))
}

fn refuse(error: &anyhow::Error) -> Response<Body> {
    let text = one_line(&clip(&format!("{error:#}"), 500));
    eprintln!("{text}");
    let mut response = Response::new(whole(Vec::new()));
    *response.status_mut() = match error.downcast_ref::<Refusal>().map(|refusal| refusal.status) {
        Some(StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => {
            response.headers_mut().insert(
                header::WWW_AUTHENTICATE,
                header::HeaderValue::from_static("Basic realm=\"xianyun\""),
            );
            StatusCode::UNAUTHORIZED
        }
        Some(StatusCode::NOT_FOUND) => StatusCode::NOT_FOUND,
        _ => StatusCode::BAD_GATEWAY,
    };
    // The status line is all that containerd passes on to the pod's events.
    if let Ok(reason) = ReasonPhrase::try_from(text) {
        response.extensions_mut().insert(reason);
    }
    response
}

fn whole(bytes: Vec<u8>) -> Body {
    Full::from(bytes).map_err(|never| match never {}).boxed_unsync()
}
