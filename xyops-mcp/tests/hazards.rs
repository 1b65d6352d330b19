//! The ways in which a careless request harms xyOps, or quietly does something else.

use std::thread;

use serde_json::json;
use testbed::{Client, Era};

use crate::stand_in::{ADMIN, Misbehavior, READER, WRITER};
use crate::support::{Site, approving, assert_fails, data, event, job_node, node, workflow};

#[test]
fn a_partial_update_always_carries_the_saved_params() {
    let site = Site::new();
    site.add_event("backup", json!({}));
    let careless = json!({"id": "backup", "title": "New"});
    assert!(site.xyops.state().world.answer(WRITER, "update_event", &careless).is_none());

    let mut client = site.client(WRITER);
    for (revision, changes) in [(1, json!({"title": "New"})), (2, json!({"enabled": false, "params": null}))]
    {
        data(approving(
            &mut client,
            "update_event",
            json!({"id": "backup", "revision": revision, "changes": changes}),
        ));
        assert_eq!(site.xyops.sent("update_event")["params"], event("backup")["params"]);
    }
    assert!(!site.xyops.state().crashed);
}

#[test]
fn an_event_saved_without_params_is_updated_with_empty_ones() {
    let site = Site::new();
    site.add_event("backup", json!({}));
    site.xyops.state().world.events.get_mut("backup").unwrap()["params"] = json!(null);
    let arguments = json!({"id": "backup", "revision": 1, "changes": {"title": "New"}});
    approving(&mut site.client(WRITER), "update_event", arguments);
    assert_eq!(site.xyops.sent("update_event")["params"], json!({}));
}

#[test]
fn a_workflow_node_always_carries_params() {
    let site = Site::new();
    let mut client = site.client(WRITER);
    let mut job = job_node("n");
    job["data"].as_object_mut().unwrap().remove("params");
    let action = node("n", "action", json!({"type": "plugin", "enabled": true, "plugin_id": "notify"}));
    for (id, node) in [("job", job), ("action", action)] {
        let created = data(client.call("create_event", json!({"event": workflow(id, &[node], &[])})));
        assert_eq!(created["event"]["workflow"]["nodes"][1]["data"]["params"], json!({}));
    }
    assert!(!site.xyops.state().crashed);
}

#[test]
fn alerts_and_snapshots_are_only_ever_sorted_by_id() {
    let site = Site::new();
    let mut client = site.client(READER);
    for tool in ["search_alerts", "search_snapshots"] {
        assert!(site.xyops.state().world.answer(READER, tool, &json!({"sort_by": "date"})).is_none());
        for order in ["date", "start", "completed", "_ID", "id", ""] {
            assert_fails(client.call(tool, json!({"sort_by": order})), "_id");
        }
        let at_a_terminal = site.command(READER, &[&tool.replace('_', "-"), "--sort-by=date"]).output();
        assert_eq!(at_a_terminal.unwrap().status.code(), Some(2));

        data(client.call(tool, json!({"query": "*&sort_by=date", "sort_by": "_id"})));
        let sent = site.xyops.sent(tool);
        assert_eq!((&sent["query"], &sent["sort_by"]), (&json!("*&sort_by=date"), &json!("_id")));
    }
    assert_eq!(site.xyops.calls(), ["search_alerts", "search_snapshots"]);
}

#[test]
fn a_query_with_an_empty_string_or_a_quoted_time_is_refused() {
    let site = Site::new();
    let mut client = site.client(READER);
    for (tool, query) in [("search_jobs", r#"(event = "")"#), ("search_alerts", r#"start:"2026-01-31""#)] {
        assert!(site.xyops.state().world.answer(READER, tool, &json!({"query": query})).is_none());
        assert_fails(client.call(tool, json!({"query": query})), "`query` must not");
    }
    assert_fails(client.call("search_jobs", json!({"query": r#"date : today -"1""#})), "quotes");
    assert!(site.xyops.calls().is_empty());
    for query in [r#"date:today code:"a b""#, r#"(date > "2026-01-31" & code = "\"")"#] {
        data(client.call("search_jobs", json!({"query": query})));
    }
}

#[test]
fn the_code_in_the_body_decides_and_not_the_status() {
    let site = Site::new();
    let mut client = site.client(WRITER);
    for (status, code, cause) in [
        ("200 OK", json!(1), "refused (1): No"),
        ("500 Error", json!("ticket"), "refused (ticket): No"),
        ("429 Too Many", json!("rate"), "try again"),
        ("500 Error", json!("master"), "primary conductor"),
    ] {
        let body = json!({"code": code, "description": "No"}).to_string();
        site.xyops.fail_next("create_ticket", Misbehavior::Reply(status.into(), body));
        let reply = client.call("create_ticket", json!({"ticket": {"subject": "S"}}));
        assert!(!reply.text().contains("uncertain"), "{}", reply.text());
        assert_fails(reply, cause);
    }
    assert_eq!(site.xyops.calls().len(), 4);
}

#[test]
fn a_launch_whose_parameters_cannot_be_checked_still_gives_its_job() {
    let site = Site::new();
    site.add_event("backup", json!({}));
    site.xyops.fail_next("get_job", Misbehavior::HangUp);
    let launch = data(site.client(WRITER).call("run_event", json!({"id": "backup", "params": {"n": 1}})));
    assert_eq!(launch["id"], site.xyops.state().world.jobs[0]["id"]);
    assert!(launch["warnings"][0].as_str().unwrap().contains("could not be checked"));
}

#[test]
fn fields_with_side_effects_are_refused() {
    let site = Site::new();
    site.add_event("e", json!({}));
    let mut client = site.client(ADMIN);
    let update = |changes| json!({"id": "e", "revision": 1, "changes": changes});
    let mut with_username = event("e");
    with_username["username"] = "someone".into();
    let field = json!({"id": "_xy_override_algo", "type": "text"});
    let toolset = json!({"id": "kit", "type": "toolset", "data": {"tools": [{"fields": [field]}]}});
    let action = node("n", "action", json!({"type": "plugin", "params": {"_xy_override_algo": "x"}}));
    for (tool, arguments, cause) in [
        ("run_event", json!({"id": "e", "test": true}), "test"),
        ("run_event", json!({"id": "e", "input": {"files": []}}), "files"),
        ("run_event", json!({"id": "e", "params": {"_xy_override_algo": "x"}}), "_xy_override_"),
        ("create_event", json!({"event": with_username}), "username"),
        ("update_event", update(json!({"params": {"_xy_override_algo": "x"}})), "_xy_override_"),
        ("update_event", update(json!({"fields": [field]})), "_xy_override_"),
        ("update_event", update(json!({"fields": [toolset]})), "_xy_override_"),
        (
            "update_event",
            update(json!({"workflow": {"nodes": [action], "connections": []}})),
            "_xy_override_",
        ),
        ("update_ticket", json!({"id": "t", "changes": {"status": ""}}), "status is blank"),
        ("create_ticket", json!({"ticket": {"subject": "S", "type": " "}}), "type is blank"),
        ("update_event", update(json!({"title": "T", "revision": 0})), "revision"),
        ("update_event", update(json!({"title": "T", "id": "other"})), "id"),
        ("create_ticket", json!({"ticket": {"subject": "S", "id": "t0001"}}), "id"),
        ("update_ticket", json!({"id": "t", "changes": {"cc": [], "changes": []}}), "changes"),
    ] {
        assert_fails(client.call(tool, arguments), cause);
    }
    assert!(site.writes().is_empty(), "{:?}", site.writes());
}

#[test]
fn text_that_stalls_xyops_is_refused_wherever_it_is_indexed() {
    let site = Site::new();
    let id = site.add_ticket();
    let mut client = site.client(WRITER);
    let words = format!("{} ", "w".repeat(7000)).repeat(40);
    for text in ["w".repeat(300_000), "c0ffee".repeat(10_000), words, format!("<a{}", " ".repeat(3000))] {
        let careless = json!({"id": id, "change": {"type": "comment", "body": text}});
        assert!(site.xyops.state().world.answer(WRITER, "add_ticket_change", &careless).is_none());
        for (tool, arguments) in [
            ("comment_ticket", json!({"id": id, "body": text})),
            ("create_ticket", json!({"ticket": {"subject": text}})),
            ("update_ticket", json!({"id": id, "changes": {"body": text}})),
            ("search_jobs", json!({"query": format!("{text}.")})),
        ] {
            assert_fails(client.call(tool, arguments), "would stall");
        }
    }
    assert!(site.xyops.calls().is_empty());
}

#[test]
fn words_that_the_index_would_join_or_unclosed_marks_count_as_stalling() {
    let site = Site::new();
    let id = site.add_ticket();
    let mut client = site.client(WRITER);
    for piece in ["word<b>", "1'", "&#119;", "слово", "<", "<!-- >", "{{ "] {
        assert_fails(
            client.call("comment_ticket", json!({"id": id, "body": piece.repeat(20_000)})),
            "would stall",
        );
    }
}

#[test]
fn long_ordinary_text_is_accepted() {
    let site = Site::new();
    let id = site.add_ticket();
    let mut client = site.client(WRITER);
    let hex = format!("{}\n", "c0ffee".repeat(12));
    for piece in ["If a < b and b > c, don't stop here.\n", "磁盘已满，请检查。", "Диск заполнен. ", &hex]
    {
        data(client.call("comment_ticket", json!({"id": id, "body": piece.repeat(3000)})));
    }
    data(client.call("comment_ticket", json!({"id": id, "body": "w".repeat(8000)})));
}

#[test]
fn a_comment_leaves_the_tickets_text_alone() {
    let site = Site::new();
    let id = site.add_ticket();
    data(site.client(WRITER).call("comment_ticket", json!({"id": id, "body": "Seen"})));
    assert_eq!(site.saved_ticket(&id)["body"], "On web 1");
}

#[test]
fn false_and_zero_never_reach_xyops_as_text() {
    let site = Site::new();
    let mut client = site.client(WRITER);
    data(client.call("take_snapshot", json!({"server": "sweb"})));
    for (verbose, expected) in [(json!(false), false), (json!("false"), false), (json!(true), true)] {
        let page = data(client.call("search_snapshots", json!({"verbose": verbose})));
        assert_eq!(page["rows"][0]["data"]["processes"].is_object(), expected);
    }
    assert_fails(client.call("search_jobs", json!({"limit": 0})), "limit");
    assert!(site.xyops.state().requests.iter().all(|request| request.method == "POST"));
}

#[test]
fn values_of_the_wrong_type_are_not_sent() {
    let site = Site::new();
    let mut client = site.client(ADMIN);
    for (field, value) in [
        ("title", json!({"a": 1})),
        ("enabled", json!("sometimes")),
        ("targets", json!([["main"]])),
        ("params", json!(["script"])),
        ("triggers", json!([null])),
        ("triggers", json!([{"type": 5}])),
        ("triggers", json!([{"type": "schedule", "params": "x"}])),
        ("triggers", json!([{"type": "magic", "body": 5}])),
        ("limits", json!([{"type": "file", "accept": [".png"]}])),
        ("fields", json!([{"type": "text"}])),
        ("fields", json!([{"id": "kit", "type": "toolset", "data": {"tools": "saw"}}])),
        ("fields", json!([{"id": "kit", "type": "toolset", "data": {"tools": [{"fields": [null]}]}}])),
    ] {
        let mut definition = event("e");
        definition[field] = value;
        assert_fails(client.call("create_event", json!({"event": definition})), field);
    }
    assert!(site.xyops.calls().is_empty(), "{:?}", site.xyops.calls());
}

#[test]
fn simultaneous_updates_of_one_revision_send_one_write() {
    let site = Site::new();
    site.add_event("backup", json!({}));
    let server = site.http_server();
    let url = server.url();
    thread::scope(|scope| {
        for number in 0..8 {
            scope.spawn(move || {
                let changes = json!({"title": format!("Title {number}")});
                let arguments = json!({"id": "backup", "revision": 1, "changes": changes});
                approving(&mut Client::http(url, Some(WRITER), Era::Modern), "update_event", arguments);
            });
        }
    });
    assert_eq!(site.xyops.calls().iter().filter(|api| *api == "update_event").count(), 1);
}

#[test]
fn an_imported_event_without_a_revision_can_be_listed_and_updated() {
    let site = Site::new();
    site.add_event("backup", json!({}));
    site.xyops.state().world.events.get_mut("backup").unwrap()["revision"] = json!(null);
    let mut client = site.client(WRITER);
    for title in ["First", "Second"] {
        assert_eq!(data(client.call("list_events", json!({})))["rows"][0]["revision"], 1);
        data(approving(
            &mut client,
            "update_event",
            json!({"id": "backup", "revision": 1, "changes": {"title": title}}),
        ));
        assert_eq!(site.saved_event("backup")["title"], title);
    }
}
