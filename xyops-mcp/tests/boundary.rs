//! What holds for every request, whichever tool makes it.

use serde_json::json;
use testbed::{Client, Era, eventually};

use crate::stand_in::{ADMIN, Misbehavior, READER, StandIn, WRITER};
use crate::support::{Site, assert_fails, data};

#[test]
fn calls_share_a_connection() {
    let site = Site::new();
    let mut client = site.client(READER);
    for _ in 0..10 {
        data(client.call("get_event_options", json!({})));
    }
    // A connection may still be on its way back to the pool when the next call starts.
    let connections = site.xyops.state().connections;
    assert!(connections < 10, "{connections} connections for 30 requests");
}

#[test]
fn a_write_without_a_definite_answer_is_uncertain_and_sent_once() {
    let site = Site::new();
    let mut client = site.client(WRITER);
    let reply = |status: &str, body: &str| Misbehavior::Reply(status.into(), body.into());
    let faults = [
        Misbehavior::HangUp,
        reply("502 Bad Gateway", "<html>"),
        reply("504 Timeout", r#"{"code": 504, "message": "from a proxy"}"#),
        reply("200 OK", r#"{"code": 0}"#),
        reply("200 OK", "[]"),
    ];
    for (sent_before, fault) in faults.into_iter().enumerate() {
        site.xyops.fail_next("create_ticket", fault);
        assert_fails(client.call("create_ticket", json!({"ticket": {"subject": "S"}})), "uncertain");
        assert_eq!(site.xyops.calls().len(), sent_before + 1);
    }
    assert_eq!(site.xyops.state().world.tickets.len(), 1);
}

#[test]
fn a_failed_read_is_not_repeated_and_not_uncertain() {
    let site = Site::new();
    site.xyops.fail_next("get_events", Misbehavior::HangUp);
    let reply = site.client(READER).call("list_events", json!({}));
    assert!(reply.is_error() && !reply.text().contains("uncertain"), "{}", reply.text());
    assert_eq!(site.xyops.calls(), ["get_events"]);
}

#[test]
fn a_write_that_could_not_connect_is_certain() {
    let site = Site::new();
    // A listener that hangs up during the TLS handshake, so no request leaves.
    let mut command = site.command(WRITER, &["mcp", "stdio"]);
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    command.env("XYOPS_BASE_URL", format!("https://{}", listener.local_addr().unwrap()));
    std::thread::spawn(move || listener.incoming().for_each(drop));
    let reply = Client::stdio(command, Era::Modern).call("take_snapshot", json!({"group": "main"}));
    assert_fails(reply, "nothing was sent");
}

#[test]
fn a_redirect_is_not_followed() {
    let site = Site::new();
    let elsewhere = StandIn::start();
    let mut client = site.client(ADMIN);
    for status in [301, 302, 307, 308] {
        let head = format!("{status} Moved\r\nLocation: {}/api/app/get_events/v1", elsewhere.url);
        site.xyops.fail_next("get_events", Misbehavior::Reply(head, String::new()));
        assert_fails(client.call("list_events", json!({})), "change base_url");
    }
    assert_eq!(elsewhere.state().connections, 0);
}

#[test]
fn an_oversize_reply_is_refused() {
    let site = Site::new();
    let body = r#"{"code":0,"rows":[],"list":{"length":0}}"#.to_owned() + &" ".repeat(32 << 20);
    site.xyops.fail_next("get_events", Misbehavior::Reply("200 OK".into(), body));
    assert_fails(site.client(READER).call("list_events", json!({})), "over 32 MiB");
}

#[test]
fn nothing_more_is_sent_after_a_cancel() {
    let site = Site::new();
    site.add_event("backup", json!({}));
    site.xyops.fail_next("get_event", Misbehavior::Hold);
    let mut client = site.client(WRITER);
    let call =
        client.start("update_event", json!({"id": "backup", "revision": 1, "changes": {"notes": "New"}}));
    eventually("the event is being read", || site.xyops.calls() == ["get_event"]);
    client.cancel(call);
    eventually("the call is over", || site.audit_log().contains("cancelled"));
    site.xyops.release();
    eventually("its connection is closed", || site.xyops.state().closed_connections == 1);
    assert_eq!(site.xyops.calls(), ["get_event"]);
}

#[test]
fn prototype_keys_are_refused_at_any_depth() {
    let site = Site::new();
    site.add_event("backup", json!({}));
    let mut client = site.client(ADMIN);
    for name in ["__proto__", "prototype", "constructor", "toString"] {
        let deep = json!({"a": [{"b": {name: {"admin": true}}}]});
        for (tool, arguments) in [
            ("run_event", json!({"id": "backup", "params": {name: 1}})),
            ("run_event", json!({"id": "backup", "input": {"data": deep}})),
            ("update_event", json!({"id": "backup", "revision": 1, "changes": {"params": deep}})),
            ("create_ticket", json!({"ticket": {"subject": "S", name: {}}})),
            ("get_job", json!({"id": name})),
        ] {
            assert_fails(client.call(tool, arguments), name);
        }
    }
    assert!(site.writes().is_empty());
}

#[test]
fn text_that_was_cut_inside_a_character_is_read() {
    let site = Site::new();
    let body = r#"{"code":0,"job":{"id":"j","output":"\ude00 \ud83d\ude00 \\ud83d \ud83d\n\uD83D"}}"#;
    site.xyops.fail_next("get_job", Misbehavior::Reply("200 OK".into(), body.into()));
    let job = data(site.client(READER).call("get_job", json!({"id": "j"})));
    assert_eq!(job["job"]["output"], "\u{fffd} \u{1f600} \\ud83d \u{fffd}\n\u{fffd}");
}

#[test]
fn a_local_xyops_needs_no_proxy_certificates_or_settings() {
    let (site, proxy) = (Site::new(), StandIn::start());
    let folder = site.home.path().join(".config/xyops");
    std::fs::create_dir_all(&folder).unwrap();
    std::fs::write(folder.join("cli.json"), "\u{feff}\r\n").unwrap();
    let mut command = site.command(READER, &["mcp", "stdio"]);
    command.env_remove("NO_PROXY").env_remove("no_proxy").env("HTTP_PROXY", &proxy.url);
    command.env("SSL_CERT_FILE", folder.join("absent")).env("SSL_CERT_DIR", folder.join("absent"));
    data(Client::stdio(command, Era::Modern).call("list_events", json!({})));
    assert_eq!((proxy.state().connections, site.xyops.calls().len()), (0, 1));
}
