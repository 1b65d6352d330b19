//! Why the HTTP server does not start.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use super::auth::SHORT_TOKEN;
use crate::server::StartError;

const TOKEN_RULE: &str = "a token is 1 to 4096 visible ASCII characters, without spaces";

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("--no-auth is allowed on loopback only, and {0} is not loopback")]
    OpenBeyondLoopback(IpAddr),
    #[error(
        "listening on {host} needs `allowed_hosts`, the names by which clients reach this server; \
         set --allowed-hosts or {prefix}_ALLOWED_HOSTS"
    )]
    NoAllowedHosts { host: IpAddr, prefix: String },
    #[error("`{0}` must be `in_process`: a child would run for any bearer, with the server's own rights")]
    ChildForAnyBearer(String),
    #[error("cannot listen on {0}: the port is in use; choose another with --port, or 0 for any")]
    PortInUse(SocketAddr),
    #[error("cannot listen on {address}: {source}")]
    Bind { address: SocketAddr, source: io::Error },
    #[error("cannot start listening: {0}")]
    Listen(io::Error),
    #[error(transparent)]
    Auth(#[from] AuthError),
    #[error(transparent)]
    Tls(#[from] TlsError),
    #[error(transparent)]
    Server(#[from] StartError),
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum AuthError {
    #[error("--no-auth is refused: each caller's bearer token is its own key to the upstream service")]
    OpenWithPassThrough,
    #[error("`{0}` is refused: the upstream service checks each caller's bearer token")]
    TokensWithPassThrough(String),
    #[error("{variable}: {TOKEN_RULE}")]
    BadVariable { variable: String },
    #[error("the token file {}: {source}", .path.display())]
    File { path: PathBuf, source: TokenFileError },
    #[error("there is no home folder to keep a token in; set {variable}")]
    NoHome { variable: String },
    #[error("cannot keep a token in {}: {source}; or set {variable}", .path.display())]
    Store { path: PathBuf, variable: String, source: io::Error },
}

/// Gives a line's number and none of its text: with the columns swapped, the name is the token.
#[derive(Debug, thiserror::Error)]
pub(crate) enum TokenFileError {
    #[error(transparent)]
    Unreadable(#[from] io::Error),
    #[error(
        "line {line}: this looks like a heading or swapped columns; expected `NAME TOKEN`, with a token of \
         {SHORT_TOKEN} characters or more"
    )]
    Heading { line: usize },
    #[error("line {line}: {TOKEN_RULE}")]
    BadToken { line: usize },
    #[error("line {line}: expected `NAME TOKEN`")]
    BadLine { line: usize },
    #[error("line {line}: this token is already another entry's")]
    Repeated { line: usize },
    #[error("it has no `NAME TOKEN` line")]
    Empty,
}

/// The PEM parser's own errors are left out, since they can quote a line of the key.
#[derive(Debug, thiserror::Error)]
pub(crate) enum TlsError {
    #[error("`{set}` is set without `{unset}`; HTTPS needs both")]
    HalfSet { set: &'static str, unset: &'static str },
    #[error("cannot read `{setting}` {}: {source}", .path.display())]
    Unreadable { setting: &'static str, path: PathBuf, source: io::Error },
    #[error("`tls_cert` {} holds no PEM certificate", .0.display())]
    NoCertificate(PathBuf),
    #[error("`tls_key` {} holds no unencrypted PEM private key", .0.display())]
    NoKey(PathBuf),
    #[error("`tls_key` {} does not go with `tls_cert` {}: {source}", .key.display(), .certificate.display())]
    Mismatch { key: PathBuf, certificate: PathBuf, source: Box<rustls::Error> },
    #[error(
        "this processor lacks instructions that the built-in TLS needs; let a proxy do TLS, or have the app \
         install a rustls `CryptoProvider` before it serves"
    )]
    NoProvider,
}
