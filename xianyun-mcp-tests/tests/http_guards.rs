//! What a running HTTP server refuses, and how it keeps callers apart.

use std::io::{Read, Write};

use serde_json::{Value, json};
use testbed::http::{Connection, Response, headers_for};
use testbed::{Client, Era, HttpServer, accept, eventually};

use crate::long_calls::{SOON, start_task, with_tasks};
use crate::support::*;

pub const HTTP: Route = Route { http: true, era: Era::Modern };

fn initialize() -> Value {
    let params = json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "0"}});
    json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": params})
}

fn send(
    server: &HttpServer,
    method: &str,
    path: &str,
    extra: &[(&'static str, &str)],
    body: &str,
) -> Response {
    let mut headers = headers_for(&Value::Null, None);
    headers.extend(extra.iter().map(|(name, value)| (*name, (*value).to_owned())));
    let mut connection = Connection::open(server.url()).unwrap();
    connection.send(method, path, &headers, body.as_bytes()).unwrap();
    connection.receive().unwrap()
}

pub fn post(server: &HttpServer, headers: &[(&'static str, &str)]) -> Response {
    send(server, "POST", "/mcp", headers, &initialize().to_string())
}

const ONE: (&str, &str) = ("Authorization", "Bearer first-token");
const OTHER: (&str, &str) = ("Authorization", "bearer second-token");

fn serve(workshop: &Workshop, flags: &[&str]) -> HttpServer {
    workshop.write("tokens", "one first-token\nother second-token\n");
    HttpServer::start(workshop.server(HTTP, &[&["--token-file", "tokens"], flags].concat()))
}

fn both_callers(server: &HttpServer, era: Era) -> [Client; 2] {
    ["first-token", "second-token"].map(|token| Client::http(server.url(), Some(token), era))
}

#[track_caller]
fn assert_refused(response: &Response, status: u16, cause: &str) {
    assert!(response.status == status && response.body.contains(cause), "{response:?}");
}

#[test]
fn without_a_known_token_401() {
    let workshop = Workshop::new();
    let server = serve(&workshop, &[]);
    for wrong in ["Bearer", "Bearer first-toke", "Bearer first-tokenn", "Basic first-token", "first-token"] {
        let response = post(&server, &[("Authorization", wrong)]);
        assert_refused(&response, 401, "earer");
        assert!(
            response.header("www-authenticate").unwrap().starts_with("Bearer")
                && !response.body.contains("first")
        );
    }
    assert_refused(&post(&server, &[ONE, OTHER]), 401, "one header");
    for method in ["GET", "DELETE", "OPTIONS"] {
        assert_eq!(send(&server, method, "/mcp?access_token=first-token", &[], "").status, 401);
    }
    assert_eq!(post(&server, &[ONE]).status, 200);
    assert!(!server.log().contains("first-tok"));
}

#[test]
fn a_foreign_host_or_origin_403() {
    let workshop = Workshop::new();
    let server = serve(&workshop, &[]);
    for host in ["evil.test", "localhost.evil.test", "evil.test@localhost", ""] {
        assert_refused(&post(&server, &[ONE, ("Host", host)]), 403, "`allowed_hosts`");
    }
    for origin in ["http://evil.test", "http://localhost", "null"] {
        assert_refused(&post(&server, &[ONE, ("Origin", origin)]), 403, "`allowed_origins`");
    }
    assert_eq!(post(&server, &[ONE, ("Host", "LOCALHOST:1")]).status, 200);

    let server = serve(
        &workshop,
        &["--allowed-hosts", "[::1],MCP.test", "--allowed-origins", "https://app.test/,http://localhost:*"],
    );
    assert_eq!(post(&server, &[ONE]).status, 403);
    for (origin, status) in [
        ("https://app.test", 200),
        ("http://localhost:6274", 200),
        ("http://localhost", 200),
        ("https://app.test:444", 403),
        ("http://app.test", 403),
        ("http://localhost.evil.test", 403),
    ] {
        let response = post(&server, &[ONE, ("Host", "mcp.test"), ("Origin", origin)]);
        assert_eq!(
            (response.status, response.header("access-control-allow-origin")),
            (status, None),
            "{origin}"
        );
    }
}

#[test]
fn another_route_404() {
    let workshop = Workshop::new();
    let server = serve(&workshop, &[]);
    for path in ["/", "/sse", "/mcp/", "/.well-known/oauth-protected-resource"] {
        assert_refused(&send(&server, "GET", path, &[ONE], ""), 404, "/mcp");
    }
}

#[test]
fn an_oversize_body_413_and_a_malformed_one_400() {
    let workshop = Workshop::new();
    let server = serve(&workshop, &[]);
    assert_refused(
        &send(&server, "POST", "/mcp", &[ONE], &" ".repeat((1 << 20) + 1)),
        413,
        "`max_request_bytes`",
    );
    assert_refused(&send(&server, "POST", "/mcp", &[ONE], "{oops"), 400, "-32700");
    assert_eq!(post(&server, &[ONE, ("X-Padding", &"x".repeat(30_000))]).status, 200);
}

#[test]
fn too_many_sessions_503_until_one_ends() {
    let workshop = Workshop::new();
    let server = serve(&workshop, &["--max-sessions", "2"]);
    let sessions = [(); 2].map(|()| post(&server, &[ONE]));
    assert_refused(&post(&server, &[ONE]), 503, "`max_sessions`");
    assert_eq!(both_callers(&server, Era::Modern)[0].call("status", json!({})).exit_code(), 0);
    let id = sessions[0].header("mcp-session-id").unwrap();
    assert_eq!(send(&server, "DELETE", "/mcp", &[ONE, ("Mcp-Session-Id", id)], "").status, 204);
    assert_eq!(post(&server, &[ONE]).status, 200);
}

#[test]
fn too_many_connections_503_until_one_closes() {
    let workshop = Workshop::new();
    let server = serve(&workshop, &["--max-connections", "2"]);
    let idle = [(); 2].map(|()| Connection::open(server.url()).unwrap());
    assert_refused(&send(&server, "GET", "/mcp", &[ONE], ""), 503, "`max_connections`");
    drop(idle);
    eventually("a connection is served", || send(&server, "GET", "/", &[ONE], "").status == 404);
}

#[test]
fn a_slow_sender_is_dropped() {
    let workshop = Workshop::new();
    let server = serve(&workshop, &["--client-timeout", "1s"]);
    let mut half_a_head = Connection::open(server.url()).unwrap().socket();
    half_a_head.write_all(b"POST /mcp HT").unwrap();
    assert_refused(
        &send(&server, "POST", "/mcp", &[ONE, ("Content-Length", "100")], "{"),
        408,
        "`client_timeout`",
    );
    assert!(half_a_head.read_to_end(&mut Vec::new()).is_ok());
}

#[test]
fn a_client_that_stops_reading_is_dropped() {
    let workshop = Workshop::new();
    let server = serve(
        &workshop,
        &["--client-timeout", "1s", "--max-connections", "1", "--max-output-bytes", "8000000"],
    );
    let call = crate::load::modern_call(1, "inner_print", json!({"out": "x".repeat(8000), "times": 1000}));
    let mut deaf = Connection::open(server.url()).unwrap();
    deaf.send("POST", "/mcp", &headers_for(&call, Some(TOKEN)), call.to_string().as_bytes()).unwrap();
    eventually("its place is free again", || send(&server, "GET", "/", &[], "").status == 404);
    assert_eq!(deaf.receive().unwrap().messages, [] as [Value; 0], "the reply was cut off");
}

#[test]
fn a_session_is_its_callers_alone() {
    let workshop = Workshop::new();
    let server = serve(&workshop, &[]);
    let [mut one, _] = both_callers(&server, Era::Legacy);
    let id = one.start("wipe", json!({}));
    let question = one.wait_for(is_question);
    let session = one.session().unwrap();
    let yes = json!({"jsonrpc": "2.0", "id": question["id"], "result": accept()}).to_string();
    for (method, body) in [("POST", yes.as_str()), ("GET", ""), ("DELETE", "")] {
        assert_refused(
            &send(&server, method, "/mcp", &[OTHER, ("Mcp-Session-Id", &session)], body),
            404,
            "no such session",
        );
    }
    assert!(workshop.marks().is_empty());
    assert_eq!(send(&server, "POST", "/mcp", &[ONE, ("Mcp-Session-Id", &session)], &yes).status, 202);
    assert_eq!(one.finish(id).exit_code(), 0);
}

#[test]
fn an_approval_is_its_callers_alone() {
    let workshop = Workshop::new();
    let server = serve(&workshop, &[]);
    let [mut one, mut other] = both_callers(&server, Era::Modern);
    let state = ask(&mut one, "wipe", json!({}));
    assert!(answer(&mut other, "wipe", json!({}), &state, accept()).is_question());
    assert!(workshop.marks().is_empty());
    assert_eq!(answer(&mut one, "wipe", json!({}), &state, accept()).exit_code(), 0);
    assert_eq!(
        workshop.audit().iter().map(|record| record["caller"].clone()).collect::<Vec<_>>(),
        ["one", "other", "one", "one"]
    );
}

#[test]
fn a_change_count_is_its_callers_alone_and_outlasts_a_session() {
    let workshop = Workshop::new();
    let server = serve(&workshop, &["--max-unconfirmed-changes", "1"]);
    let [mut one, mut other] = both_callers(&server, Era::Legacy);
    one.call("mark", json!({"text": "one"}));
    other.call("mark", json!({"text": "other"}));
    other.call_answering("mark", json!({"text": "approved"}), |_| accept());
    ask(&mut both_callers(&server, Era::Modern)[0], "mark", json!({"text": "too many"}));
    assert_eq!(workshop.marks(), ["one", "other", "approved"]);
}

#[test]
fn a_task_is_its_callers_alone() {
    let workshop = Workshop::new();
    let server = serve(&workshop, SOON);
    let [mut one, mut other] =
        both_callers(&server, Era::Modern).map(|client| client.with_capabilities(with_tasks()));
    let task = start_task(&mut one, "inner_hang");
    for method in ["tasks/get", "tasks/cancel"] {
        assert_eq!(other.request(method, task.clone()).error_code(), Some(-32602));
    }
    assert_eq!(one.request("tasks/get", task).0["result"]["status"], "working");
}

#[test]
fn a_client_that_tries_oauth_is_told_to_send_a_token() {
    let workshop = Workshop::new();
    let server = testbed::HttpServer::start(workshop.server(HTTP, &[]));
    let mut connection = testbed::http::Connection::open(server.url()).unwrap();
    connection.send("POST", "/register", &testbed::http::headers_for(&json!({}), None), b"{}").unwrap();
    let response = connection.receive().unwrap();
    let body: serde_json::Value = response.body.parse().unwrap();
    assert_eq!((response.status, &body["error"]), (404, &json!("invalid_request")));
    assert_has(body["error_description"].as_str().unwrap(), &["Authorization: Bearer TOKEN"]);
}
