//! Each official client goes through the gate, on each transport.

use std::fs;

use serde_json::json;
use testbed::HttpServer;
use testbed::real_clients::{Answer, Endpoint, RealClient};

use super::{TOKEN, shop, stream_with_token};
use crate::support::{HOSTS, TestProject, XIANYUN_MCP};

const GATED: &str = "update-etc-hosts";

fn go_through_the_gate(shop: &TestProject, client: RealClient, endpoint: Endpoint<'_>) -> Option<()> {
    let hosts = || fs::read_to_string(shop.sandbox.hosts_file()).unwrap();
    let mut mute = client.connect_without_elicitation(endpoint)?;
    let refused = mute.call(GATED, json!({}), Answer::Accept);
    assert!(refused.is_error && refused.questions.is_empty(), "{refused:?}");
    assert!(refused.text.contains("xianyun update-etc-hosts"), "{refused:?}");
    assert_eq!(hosts(), HOSTS);
    drop(mute);

    let mut session = client.connect(endpoint)?;
    let modern = matches!(client, RealClient::Python2 | RealClient::TypeScript2);
    assert_eq!(session.protocol, if modern { "2026-07-28" } else { "2025-11-25" });
    let tool = |name: &str| session.tools.iter().find(|tool| tool["name"] == name);
    assert_eq!(tool(GATED).unwrap()["annotations"]["destructiveHint"], true);
    assert_eq!(tool("kubectl"), None);

    // The client checks a result against the schema that was listed, and fails if they differ.
    assert!(tool("status").unwrap()["outputSchema"]["properties"]["data"]["properties"].is_object());
    let status = session.call("status", json!({}), Answer::Decline);
    assert!(status.questions.is_empty(), "{status:?}");
    assert_eq!(status.structured["exit_code"], 0, "{status:?}");
    assert!(status.structured["data"].to_string().contains("shop"), "{status:?}");

    let declined = session.call(GATED, json!({}), Answer::Decline);
    assert!(declined.is_error && declined.questions.len() == 1, "{declined:?}");
    assert_eq!(declined.structured["exit_code"], 1);
    assert!(declined.structured["stderr"].as_str().unwrap().contains("aborted at the user's request"));
    assert_eq!(hosts(), HOSTS);

    let accepted = session.call(GATED, json!({}), Answer::Accept);
    assert!(!accepted.is_error && accepted.questions.len() == 1, "{accepted:?}");
    assert!(accepted.questions[0].contains("shop.test"), "{accepted:?}");
    assert!(hosts().starts_with(HOSTS) && hosts().contains("shop.test"));
    Some(())
}

fn on_stdio(client: RealClient) {
    let shop = shop();
    go_through_the_gate(&shop, client, Endpoint::Stdio(&shop.program(XIANYUN_MCP)));
}

fn over_http(client: RealClient) {
    let shop = shop();
    let server = HttpServer::start(stream_with_token(&shop, &["--port", "0"]));
    let endpoint = Endpoint::Http { url: server.url(), bearer: TOKEN, ca_file: None };
    go_through_the_gate(&shop, client, endpoint);
}

fn over_https(client: RealClient) {
    let shop = shop();
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let (certificate, key) = (shop.root().join("certificate.pem"), shop.root().join("key.pem"));
    fs::write(&certificate, identity.cert.pem()).unwrap();
    fs::write(&key, identity.signing_key.serialize_pem()).unwrap();
    let mut command = stream_with_token(&shop, &["--port", "0"]);
    command.arg("--tls-cert").arg(&certificate).arg("--tls-key").arg(key);
    let server = HttpServer::start(command);
    assert!(server.url().starts_with("https://"));
    let endpoint = Endpoint::Http { url: server.url(), bearer: TOKEN, ca_file: Some(&certificate) };
    go_through_the_gate(&shop, client, endpoint);
}

macro_rules! cases {
    ($($name:ident: $transport:ident, $client:ident;)*) => {$(
        #[test]
        fn $name() {
            $transport(RealClient::$client);
        }
    )*};
}

cases! {
    python_2_on_stdio: on_stdio, Python2;
    python_1_on_stdio: on_stdio, Python1;
    typescript_2_on_stdio: on_stdio, TypeScript2;
    typescript_1_on_stdio: on_stdio, TypeScript1;
    python_2_over_http: over_http, Python2;
    python_1_over_http: over_http, Python1;
    typescript_2_over_http: over_http, TypeScript2;
    typescript_1_over_http: over_http, TypeScript1;
    python_2_over_https: over_https, Python2;
    typescript_1_over_https: over_https, TypeScript1;
}
