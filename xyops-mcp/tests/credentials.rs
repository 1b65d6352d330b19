//! Which key and address are used, and where a key may never appear.

use std::{fs, thread};

use serde_json::json;
use testbed::{Client, Era};

use crate::stand_in::{ADMIN, Misbehavior, READER, WRITER};
use crate::support::{Site, assert_fails, data, event};

fn write_config(site: &Site, text: &str) {
    let folder = site.home.path().join(".config/xyops");
    fs::create_dir_all(&folder).unwrap();
    fs::write(folder.join("cli.json"), text).unwrap();
}

fn client_from_files(site: &Site) -> Client {
    Client::stdio(site.unconfigured(&["mcp", "stdio"]), Era::Modern)
}

#[test]
fn the_users_file_is_read_as_editors_save_it_and_the_environment_wins() {
    let site = Site::new();
    let config = json!({
        "base_url": format!("{}/", site.xyops.url), "api_key": format!("{READER} "),
        "mcp": {"read_only": true}, "items_per_page": 50, "sync": {"another": "program"},
    });
    write_config(&site, &format!("\u{feff}{config:#}\n\n").replace('\n', "\r\n"));
    let mut client = client_from_files(&site);
    assert_eq!(client.tools().len(), 8);
    data(client.call("list_events", json!({})));
    data(site.client(WRITER).call("list_events", json!({})));
    let requests = site.xyops.state().requests.clone();
    assert_eq!(requests.iter().map(|request| request.key()).collect::<Vec<_>>(), [READER, WRITER]);
}

#[test]
fn a_bad_configuration_names_its_source_and_quotes_no_secret() {
    let site = Site::new();
    let mut client = client_from_files(&site);
    assert_fails(client.call("list_events", json!({})), "set XYOPS_BASE_URL");
    for (config, cause) in [
        (json!({"base_url": site.xyops.url}), "set XYOPS_API_KEY"),
        (json!({"base_url": site.xyops.url, "api_key": ["hunter2"]}), "cli.json must be a string"),
        (json!({"base_url": site.xyops.url.replace("http://", "")}), "must be an http or https"),
        (json!({"base_url": site.xyops.url.replace("//", "//me:hunter2@")}), "base_url in "),
        (json!("hunter2"), "must hold a JSON object"),
    ] {
        write_config(&site, &config.to_string());
        let reply = client.call("list_events", json!({}));
        assert!(!reply.text().contains("hunter2"));
        assert_fails(reply, cause);
    }
    assert_eq!(site.xyops.state().connections, 0);
}

#[test]
fn a_key_from_the_file_appears_in_no_result_error_or_question() {
    let site = Site::new();
    write_config(&site, &json!({"base_url": site.xyops.url, "api_key": ADMIN}).to_string());
    let script = format!("curl -H 'X-API-Key: {ADMIN}'");
    site.add_event("backup", json!({"title": ADMIN, "params": {"script": script}}));
    let refusal = json!({"code": "access", "description": format!("{ADMIN} may not")});
    site.xyops.fail_next("get_events", Misbehavior::Reply("403 No".into(), refusal.to_string()));

    let mut client = client_from_files(&site);
    let rename = json!({"id": "backup", "revision": 1, "changes": {"notes": ADMIN}});
    for reply in [
        client.call("list_events", json!({})),
        client.call("get_event", json!({"id": "backup"})),
        client.call("update_event", rename),
        client.call_answering("delete_event", json!({"id": "backup"}), |question| {
            assert!(question.contains("redacted") && !question.contains(ADMIN), "{question}");
            testbed::decline()
        }),
    ] {
        assert!(!reply.0.to_string().contains(ADMIN), "{}", reply.0);
    }
    assert!(!site.audit_log().contains(ADMIN));

    // Neither that update, nor sending back what was read, may put the mark in the key's place.
    let params = data(client.call("get_event", json!({"id": "backup"})))["event"]["params"].take();
    let send_back = json!({"id": "backup", "revision": 2, "changes": {"params": params}});
    assert_fails(client.call("update_event", send_back), "in place of the key");
    assert_eq!(site.saved_event("backup")["params"]["script"], script);
}

#[test]
fn http_lists_tools_without_contact_and_never_falls_back_to_the_servers_key() {
    let site = Site::new();
    let server = site.http_server();
    let mut stranger = Client::http(server.url(), Some("a-key-nobody-issued"), Era::Modern);
    assert_eq!(stranger.tools().len(), 17);
    assert_eq!(site.xyops.state().connections, 0);

    assert_fails(stranger.call("take_snapshot", json!({"group": "main"})), "refused (session)");
    let requests = site.xyops.state().requests.clone();
    assert_eq!(requests.len(), 1);
    assert_eq!(requests[0].key(), "a-key-nobody-issued");
    assert!(!requests[0].headers.contains_key("authorization"));
    assert!(!site.audit_log().contains("a-key-nobody-issued"));
}

#[test]
fn an_http_caller_can_neither_read_nor_overwrite_the_servers_key() {
    let site = Site::new();
    site.add_event("backup", json!({"notes": ADMIN}));
    let server = site.http_server();
    let mut client = Client::http(server.url(), Some(WRITER), Era::Modern);
    let notes = data(client.call("get_event", json!({"id": "backup"})))["event"]["notes"].take();
    assert_ne!(notes, ADMIN);
    let send_back = json!({"id": "backup", "revision": 1, "changes": {"notes": notes}});
    assert_fails(client.call("update_event", send_back), "in place of the key");
}

#[test]
fn simultaneous_http_callers_never_cross() {
    const CALLERS: usize = 16;
    const ROUNDS: usize = 8;
    let site = Site::new();
    let server = site.http_server();
    let url = server.url();
    thread::scope(|scope| {
        for caller in 0..CALLERS {
            scope.spawn(move || {
                let id = format!("caller{caller}");
                let era = if caller % 2 == 0 { Era::Modern } else { Era::Legacy };
                let mut client = Client::http(url, Some(&format!("{WRITER}-{id}")), era);
                data(client.call("create_event", json!({"event": event(&id)})));
                for revision in 1..=ROUNDS {
                    let update = json!({"id": id, "revision": revision, "changes": {"notes": id}});
                    assert_eq!(data(client.call("update_event", update))["event"]["notes"], id);
                }
                data(client.call_answering("delete_event", json!({"id": id}), |_| testbed::accept()));
            });
        }
    });
    let requests = site.xyops.state().requests.clone();
    assert!(requests.len() > CALLERS * ROUNDS * 2);
    for request in requests {
        match request.body["id"].as_str() {
            Some(id) => assert_eq!(request.key(), format!("{WRITER}-{id}")),
            None => assert!(request.key().starts_with(WRITER)),
        }
    }
    assert!(!site.audit_log().contains(WRITER));
}

#[test]
fn tokens_of_the_servers_own_are_refused_since_they_would_guard_nothing() {
    let site = Site::new();
    for (variable, cause) in
        [("XYOPS_MCP_TOKEN", "`XYOPS_MCP_TOKEN`"), ("XYOPS_MCP_TOKEN_FILE", "`token_file`")]
    {
        let mut server = site.command(ADMIN, &["mcp", "serve", "--port", "0"]);
        let output = server.env(variable, site.home.path()).output().unwrap();
        assert!(
            String::from_utf8_lossy(&output.stderr).contains(&format!("{cause} is refused")),
            "{output:?}"
        );
    }
}
