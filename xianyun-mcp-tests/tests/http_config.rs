//! Starting the HTTP server: addresses, tokens, certificates, and what it refuses to start with.

use serde_json::json;
use testbed::{Client, Era, HttpServer};

use crate::http_guards::{HTTP, post};
use crate::support::*;

#[test]
fn with_nothing_configured_it_binds_loopback_and_keeps_a_private_token() {
    let workshop = Workshop::new();
    let file = ".local/state/workshop/token";
    let tokens = [(); 2].map(|()| {
        let server = HttpServer::start(workshop.command(&["mcp", "serve", "--port", "0"]));
        let token = workshop.read(file).trim().to_owned();
        assert!(server.url().starts_with("http://127.0.0.1:") && token.len() == 64);
        assert_eq!(post(&server, &[]).status, 401);
        assert_eq!(
            Client::http(server.url(), Some(&token), Era::Modern).call("status", json!({})).exit_code(),
            0
        );
        assert!(server.log().replace('\\', "/").contains(file) && !server.log().contains(&token));
        token
    });
    assert_eq!(tokens[0], tokens[1]);
    #[cfg(unix)]
    assert_eq!(std::os::unix::fs::MetadataExt::mode(&workshop.path(file).metadata().unwrap()) & 0o777, 0o600);
}

#[test]
fn ipv6_loopback_works() {
    if std::net::TcpListener::bind("[::1]:0").is_err() {
        return testbed::skip("this machine has no IPv6 loopback");
    }
    let workshop = Workshop::new();
    let mut client = workshop.connect(HTTP, &["--host", "::1"]);
    assert!(client.http.as_ref().unwrap().url().starts_with("http://[::1]:"));
    assert_eq!(client.call("status", json!({})).exit_code(), 0);
}

#[test]
fn no_auth_on_loopback_asks_for_no_token() {
    let workshop = Workshop::new();
    let server = HttpServer::start(workshop.server(HTTP, &["--no-auth"]));
    assert_has(
        Client::http(server.url(), None, Era::Modern).call("inner_surroundings", json!({})).stdout(),
        &["caller=anonymous"],
    );
}

#[test]
fn an_unsafe_or_broken_configuration_names_its_cause() {
    let workshop = Workshop::new();
    let [one, other] =
        [(); 2].map(|()| rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap());
    workshop.write("cert.pem", one.cert.pem());
    workshop.write("other.pem", other.signing_key.serialize_pem());
    for (flags, words) in [
        (&["--host", "0.0.0.0"][..], "needs `allowed_hosts`"),
        (&["--host", "::"], "needs `allowed_hosts`"),
        (&["--host", "0.0.0.0", "--allowed-hosts", ""], "at least one host name"),
        (&["--host", "0.0.0.0", "--allowed-hosts", "a.test", "--no-auth"], "loopback only"),
        (&["--tls-cert", "cert.pem"], "without `tls_key`"),
        (&["--tls-key", "other.pem"], "without `tls_cert`"),
        (&["--tls-cert", "cert.pem", "--tls-key", "other.pem"], "does not go with"),
        (&["--tls-cert", "other.pem", "--tls-key", "other.pem"], "holds no PEM certificate"),
        (&["--tls-cert", "cert.pem", "--tls-key", "absent.pem"], "cannot read `tls_key`"),
        (&["--token-file", "absent"], "the token file"),
    ] {
        assert_has(&failure(&mut workshop.server(HTTP, flags)), &[words]);
    }
    assert_has(
        &failure(workshop.server(HTTP, &[]).env("WORKSHOP_PASSES_BEARER", "1")),
        &["must be `in_process`"],
    );

    let held = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = held.local_addr().unwrap().port().to_string();
    assert_has(&failure(&mut workshop.command(&["mcp", "stream", "--port", &port])), &[&port, "in use"]);
}

#[test]
fn with_a_certificate_plain_http_gets_no_reply() {
    let workshop = Workshop::new();
    let pair = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    workshop.write("cert.pem", format!("\u{feff}{}", pair.cert.pem()));
    workshop.write("key.pem", pair.signing_key.serialize_pem());
    let server =
        HttpServer::start(workshop.server(HTTP, &["--tls-cert", "cert.pem", "--tls-key", "key.pem"]));
    assert!(server.url().starts_with("https://"));
    let mut connection = testbed::http::Connection::open(server.url()).unwrap();
    connection.send("GET", "/mcp", &[], b"").unwrap();
    assert!(connection.receive().is_err());
}

#[test]
fn a_token_file_is_read_however_it_was_saved() {
    let workshop = Workshop::new();
    workshop.write("tokens", "\u{feff}ci\tfirst-token \r\n\r\n# a comment\r\n  agent second-token # another");
    let server = HttpServer::start(workshop.server(HTTP, &["--token-file", "tokens"]));
    for (token, caller) in
        [("first-token", "caller=ci "), ("second-token", "caller=agent "), (TOKEN, "caller=default ")]
    {
        assert_has(
            Client::http(server.url(), Some(token), Era::Legacy)
                .call("inner_surroundings", json!({}))
                .stdout(),
            &[caller],
        );
    }
}

#[test]
fn a_mistake_in_a_token_file_gives_the_line_and_no_token() {
    let workshop = Workshop::new();
    for (content, words) in [
        ("CANARY\n", "line 1: expected `NAME TOKEN`"),
        ("\na b CANARY\n", "line 2: expected"),
        ("a CANARY\nb CANARY\n", "line 2: this token is already"),
        ("a CANARY\u{200b}\n", "line 1: a token is"),
        ("Name Token\nci CANARY\n", "line 1: this looks like a heading"),
        ("CANARY-0123456789 ci\n", "line 1: this looks like a heading or swapped columns"),
        ("# nobody\n", "no `NAME TOKEN` line"),
    ] {
        workshop.write("tokens", content);
        let said = failure(&mut workshop.server(HTTP, &["--token-file", "tokens"]));
        assert!(said.contains(words) && !said.contains("CANARY"), "{said}");
    }
}
