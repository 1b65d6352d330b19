//! What is particular to standard input and output. The client fails on any line that is not JSON-RPC.

use std::fs::File;

use serde_json::{Value, json};
use testbed::Era;

use crate::support::*;

const PING: &str = r#"{"jsonrpc":"2.0","id":"p","method":"ping"}"#;

#[test]
fn nothing_that_is_printed_reaches_the_protocol() {
    let workshop = Workshop::new();
    let mut client = workshop.connect(STDIO, &[]);
    let noise = "red \u{fffd} noise\n";
    assert_eq!(
        client.call("print", json!({"noisy": true})).stdout(),
        format!("{noise}straight to the process's standard output\n{noise}")
    );
    assert_eq!(client.call("inner_print", json!({"noisy": true})).stdout(), noise);
    assert_eq!(client.call("status", json!({})).exit_code(), 0);
}

#[test]
fn no_command_can_read_the_protocol() {
    let workshop = Workshop::new();
    let mut client = workshop.connect(Route { http: false, era: Era::Legacy }, &[]);
    for mode in MODES {
        let id = client.start(&format!("{mode}surroundings"), json!({}));
        assert_eq!(client.request("ping", json!({})).0["result"], json!({}));
        assert_has(client.finish(id).stdout(), &["stdin=\"\"\n"]);
    }
}

#[test]
fn a_bad_line_gets_an_error_and_the_server_goes_on() {
    let workshop = Workshop::new();
    let mut client = workshop.connect(STDIO, &["--max-request-bytes", "2000"]);
    client.tools();
    // With the id last, as the TypeScript clients send it.
    let request = |params: String| {
        format!(r#"{{"method":"tools/call","params":{params},"jsonrpc":"2.0","id":99}}"#).into_bytes()
    };
    for (line, code, id) in [
        (b"{oops".to_vec(), -32700, Value::Null),
        (b"\xff\xfe".to_vec(), -32700, Value::Null),
        (b"[]".to_vec(), -32600, Value::Null),
        (
            request(json!({"name": "mark", "arguments": {"text": "x".repeat(100_000)}}).to_string()),
            -32600,
            json!(99),
        ),
        (request("[".repeat(500) + &"]".repeat(500)), -32700, json!(99)),
        (request(r#"{"name":"mark","arguments":7}"#.into()), -32602, json!(99)),
    ] {
        client.send_bytes(&[b"\r\n", &line[..], b"\n"].concat());
        let reply = client.wait_for(|_| true);
        assert_eq!((&reply["error"]["code"], &reply["id"]), (&json!(code), &id), "{reply}");
    }
    assert_eq!(client.call("status", json!({})).exit_code(), 0);
    assert!(workshop.marks().is_empty());
}

#[test]
fn a_last_line_needs_no_newline() {
    let workshop = Workshop::new();
    let mut client = workshop.connect(STDIO, &[]);
    client.send_bytes(PING.as_bytes());
    assert!(client.close().success());
    assert_eq!(client.wait_for(|_| true)["id"], "p");
}

#[test]
fn files_serve_as_input_and_output() {
    let workshop = Workshop::new();
    workshop.write("in", format!("\u{feff}{PING}\r\n"));
    let mut server = workshop.server(STDIO, &[]);
    server
        .stdin(File::open(workshop.path("in")).unwrap())
        .stdout(File::create(workshop.path("out")).unwrap());
    assert!(server.status().unwrap().success());
    assert_eq!(serde_json::from_str::<Value>(&workshop.read("out")).unwrap()["id"], "p");
}

#[test]
fn a_server_that_is_only_probed_exits_quietly() {
    let output =
        Workshop::new().command(&["mcp", "stdio"]).stdin(std::process::Stdio::null()).output().unwrap();
    assert!(output.status.success() && output.stdout.is_empty() && output.stderr.is_empty(), "{output:?}");
}

#[test]
fn a_server_whose_handlers_have_run_exits_quietly() {
    let workshop = Workshop::new();
    let mut server = workshop.server(STDIO, &[]);
    server.stderr(File::create(workshop.path("log")).unwrap());
    let mut client = Session::start(server, STDIO);
    client.call("inner_status", json!({}));
    assert!(client.close().success());
    assert_eq!(workshop.read("log"), "");
}

#[test]
fn the_server_introduces_itself() {
    let workshop = Workshop::new();
    let found = workshop.connect(STDIO, &[]).request("server/discover", json!({})).0["result"].take();
    assert_eq!(found["instructions"], "Call `status` first.");
    assert_eq!(
        found["_meta"]["io.modelcontextprotocol/serverInfo"],
        json!({"name": "workshop", "version": "1.2.3"})
    );
}
