//! Sending a request to an ingress that takes HTTP and HTTPS on one port of 127.0.0.1.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use http::uri::Authority;
use http::{Uri, header};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, SignatureScheme};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::reach::{NoAnswer, Request, Response, exchange, within};
use crate::sys::tls;

/// Sends a request, and again over TLS if the ingress serves it only so.
pub async fn send(port: u16, request: &Request, patience: Duration) -> Result<Response, NoAnswer> {
    within(patience, async {
        if request.is_https {
            return over_tls(port, request).await;
        }
        let plain = exchange(connect(port).await?, request).await?;
        let has_no_route = plain.status == 404 && is_from_a_proxy(&plain);
        if request.expected == Some(plain.status) || !(has_no_route || is_upgrade(request, &plain)) {
            return Ok(plain);
        }
        match over_tls(port, request).await {
            // Another cluster's ingress may have HTTPS on another port.
            Err(NoAnswer::NotSent(_)) => Ok(plain),
            Ok(secure) if has_no_route && secure.status == 404 && is_from_a_proxy(&secure) => Ok(plain),
            secure => secure,
        }
    })
    .await
}

/// Whether this is the page with which traefik or nginx says that it has no route or no backend.
pub fn is_from_a_proxy(response: &Response) -> bool {
    let body = String::from_utf8_lossy(&response.body);
    let pages = [
        "404 page not found",
        "no available server",
        "Service Unavailable",
        "Bad Gateway",
        "Gateway Timeout",
    ];
    matches!(response.status, 404 | 502..=504)
        && (pages.contains(&body.trim()) || body.contains("<center>nginx</center>"))
}

/// Whether the answer only asks for the same request over HTTPS.
fn is_upgrade(request: &Request, response: &Response) -> bool {
    // After a write, the other redirects can mean that it has been carried out.
    let repeats = matches!(response.status, 307 | 308)
        || request.method.is_safe() && matches!(response.status, 301 | 302);
    let location = response.headers.get(header::LOCATION).and_then(|it| Uri::try_from(it.as_bytes()).ok());
    let path = request.path.split('?').next().unwrap_or_default();
    repeats
        && location.is_some_and(|to| {
            to.scheme_str() == Some("https")
                && to.host().is_some_and(|it| it.eq_ignore_ascii_case(&host(request)))
                && to.path().trim_end_matches('/') == path.trim_end_matches('/')
        })
}

fn host(request: &Request) -> String {
    let authority = request.headers.get(header::HOST).and_then(|it| Authority::try_from(it.as_bytes()).ok());
    authority.map(|it| it.host().to_owned()).unwrap_or_default()
}

async fn connect(port: u16) -> Result<TcpStream, NoAnswer> {
    let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await;
    stream
        .and_then(|it| it.set_nodelay(true).map(|()| it))
        .map_err(|error| NoAnswer::NotSent(error.to_string()))
}

async fn over_tls(port: u16, request: &Request) -> Result<Response, NoAnswer> {
    let config =
        ClientConfig::builder_with_provider(tls::provider().into()).with_safe_default_protocol_versions();
    let config = config.map_err(|error| NoAnswer::NotSent(error.to_string()))?;
    let config = config.dangerous().with_custom_certificate_verifier(Arc::new(AnyCertificate));
    let name = ServerName::try_from(host(request)).unwrap_or(Ipv4Addr::LOCALHOST.into());
    let stream =
        TlsConnector::from(Arc::new(config.with_no_client_auth())).connect(name, connect(port).await?);
    let stream = stream.await.map_err(|error| NoAnswer::NotSent(format!("no TLS: {error}")))?;
    Ok(Response { is_https: true, ..exchange(stream, request).await? })
}

/// The connection stays on this machine, where the same request could go with no TLS at all. A local
/// cluster's certificates are seldom signed by anyone.
#[derive(Debug)]
struct AnyCertificate;

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        tls::provider().signature_verification_algorithms.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use http::HeaderMap;

    use super::*;

    #[test]
    fn only_a_redirect_to_the_same_address_over_https_is_followed() {
        for (method, status, location, follows) in [
            ("GET", 308, "https://shop.test/cart?x=1", true),
            ("GET", 302, "https://SHOP.test:443/cart/", true),
            ("POST", 308, "https://shop.test/cart", true),
            ("POST", 302, "https://shop.test/cart", false),
            ("GET", 308, "https://shop.test/login", false),
            ("GET", 308, "https://other.test/cart", false),
            ("GET", 308, "http://shop.test/cart", false),
            ("GET", 200, "https://shop.test/cart", false),
        ] {
            let request = Request::new(method, "shop.test:8080", "/cart?x=1", [], "").unwrap();
            let headers = HeaderMap::from_iter([(header::LOCATION, location.try_into().unwrap())]);
            let response = Response { status, headers, body: Vec::new(), is_https: false };
            assert_eq!(is_upgrade(&request, &response), follows, "{method} {status} {location}");
        }
    }
}
