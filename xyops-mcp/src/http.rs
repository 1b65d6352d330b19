//! Connections to xyOps, and reading its replies.

use std::net::IpAddr;
use std::sync::LazyLock;
use std::time::Duration;

use reqwest::header::LOCATION;
use reqwest::{Client, ClientBuilder, Response, Url};
use serde_json::Value;

const MAX_REPLY_MIB: usize = 32;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const REPLY_TIMEOUT: Duration = Duration::from_secs(60);

type Pool = LazyLock<reqwest::Result<Client>>;

/// Shared by all callers, so it holds connections and never a key.
pub fn pool(base_url: &str) -> Result<&'static Client, String> {
    static USUAL: Pool = LazyLock::new(|| builder().build());
    // A proxy would read the key, and then reach its own machine.
    static LOCAL: Pool = LazyLock::new(|| builder().no_proxy().tls_certs_only([]).build());

    let is_local = Url::parse(base_url).is_ok_and(|url| {
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        url.scheme() == "http"
            && (host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback()))
    });
    let pool = if is_local { &LOCAL } else { &USUAL };
    pool.as_ref().map_err(|error| format!("cannot set up HTTP: {}", root_cause(error)))
}

fn builder() -> ClientBuilder {
    // An error only means that the provider is installed already.
    #[expect(
        deprecated,
        reason = "ring lacks post-quantum key exchange, but is the workspace's one provider"
    )]
    let _ = rustls::crypto::ring::default_provider().install_default();
    Client::builder()
        .user_agent(concat!("xyops-mcp/", env!("CARGO_PKG_VERSION")))
        .redirect(reqwest::redirect::Policy::none())
        .retry(reqwest::retry::never())
        .connect_timeout(CONNECT_TIMEOUT)
        .timeout(REPLY_TIMEOUT)
        // xyOps closes a connection that is idle for 30 s, and a write must not race with that.
        .pool_idle_timeout(Duration::from_secs(20))
}

/// Why there is no JSON to read.
pub enum Unreadable {
    TooLarge(String),
    Other(String),
}

pub async fn read_reply(mut response: Response) -> Result<Value, Unreadable> {
    let status = response.status();
    if status.is_redirection() {
        let location = response.headers().get(LOCATION);
        let location = location.and_then(|to| to.to_str().ok()).unwrap_or("nowhere");
        return Err(Unreadable::Other(format!(
            "redirected to {location}, which is not followed; if that is your xyOps, change base_url"
        )));
    }
    let mut bytes = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(|error| Unreadable::Other(root_cause(&error)))? {
        if bytes.len() + chunk.len() > MAX_REPLY_MIB << 20 {
            return Err(Unreadable::TooLarge(format!("the reply is over {MAX_REPLY_MIB} MiB; ask for less")));
        }
        bytes.extend_from_slice(&chunk);
    }
    mend_half_characters(&mut bytes);
    serde_json::from_slice(&bytes)
        .map_err(|error| Unreadable::Other(format!("HTTP {status} with a body that is not JSON ({error})")))
}

/// JavaScript writes text that was cut inside an emoji as a lone `\ud83d`, which serde refuses.
fn mend_half_characters(json: &mut [u8]) {
    let unit = |rest: &[u8]| {
        u16::from_str_radix(str::from_utf8(rest.strip_prefix(br"\u")?.get(..4)?).ok()?, 16).ok()
    };
    let mut at = 0;
    while at < json.len() {
        at += match unit(&json[at..]) {
            Some(0xd800..=0xdbff) if matches!(unit(&json[at + 6..]), Some(0xdc00..=0xdfff)) => 12,
            Some(0xd800..=0xdfff) => {
                json[at..at + 6].copy_from_slice(br"\ufffd");
                6
            }
            _ if json[at] == b'\\' => 2,
            _ => 1,
        };
    }
}

pub fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
