//! Each tool's success and refusal.

use serde_json::{Value, json};
use testbed::{Client, Era, accept, decline};

use crate::stand_in::{ADMIN, JOB_TOKEN, READER, WRITER};
use crate::support::{Site, approving, assert_fails, data, event, ids};

fn reads() -> [(&'static str, Value); 8] {
    [
        ("get_event", json!({"id": "backup"})),
        ("get_event_options", json!({})),
        ("get_job", json!({"id": "j1"})),
        ("list_events", json!({})),
        ("list_servers", json!({})),
        ("search_alerts", json!({})),
        ("search_jobs", json!({})),
        ("search_snapshots", json!({})),
    ]
}

fn writes(ticket: &str) -> [(&'static str, Value); 9] {
    [
        ("comment_ticket", json!({"id": ticket, "body": "Seen"})),
        ("create_event", json!({"event": event("new")})),
        ("create_ticket", json!({"ticket": {"subject": "New"}})),
        ("delete_event", json!({"id": "backup"})),
        ("delete_ticket", json!({"id": ticket})),
        ("run_event", json!({"id": "backup"})),
        ("take_snapshot", json!({"group": "main"})),
        ("update_event", json!({"id": "backup", "revision": 1, "changes": {"title": "New"}})),
        ("update_ticket", json!({"id": ticket, "changes": {"status": "closed"}})),
    ]
}

#[test]
fn the_17_tools_are_typed_and_listed_without_any_configuration() {
    let site = Site::new();
    let tools = Client::stdio(site.unconfigured(&["mcp", "stdio"]), Era::Modern).tools();
    let mut surface: Vec<String> = Vec::new();
    for tool in &tools {
        assert_eq!(tool["outputSchema"]["properties"]["data"]["type"], "object", "{tool}");
        let mut inputs: Vec<_> =
            tool["inputSchema"]["properties"].as_object().unwrap().keys().cloned().collect();
        inputs.sort();
        surface.push(format!("{} {}", tool["name"].as_str().unwrap(), inputs.join(" ")));
    }
    surface.sort();
    let expected = [
        "comment_ticket body id",
        "create_event event",
        "create_ticket ticket",
        "delete_event id",
        "delete_ticket id",
        "get_event fields id",
        "get_event_options describe limit offset plugin_id",
        "get_job fields id output_limit output_offset",
        "list_events category enabled limit offset title type",
        "list_servers enabled group hostname limit offset",
        "run_event id input params",
        "search_alerts limit offset query sort_by sort_dir",
        "search_jobs limit offset query sort_by sort_dir",
        "search_snapshots limit offset query sort_by sort_dir verbose",
        "take_snapshot group server",
        "update_event changes id revision",
        "update_ticket changes id",
    ];
    assert_eq!(surface, expected);

    let input = |tool: &str, name: &str| {
        &tools.iter().find(|listed| listed["name"] == tool).unwrap()["inputSchema"]["properties"][name]
    };
    assert_eq!(input("list_events", "limit")["maximum"], 100);
    assert_eq!(input("update_event", "revision")["minimum"], 1);
    assert_eq!(input("create_ticket", "ticket")["required"], json!(["subject"]));
}

#[test]
fn read_only_mode_lists_8_tools_and_refuses_the_other_9() {
    let site = Site::new();
    site.add_event("backup", json!({}));
    let command = site.command(ADMIN, &["mcp", "stdio", "--read-only"]);
    let mut client = Client::stdio(command, Era::Modern);
    let mut names = client.tool_names();
    names.sort();
    assert_eq!(names, reads().map(|(name, _)| name));
    for (tool, arguments) in writes(&site.add_ticket()) {
        let reply = client.call(tool, arguments);
        assert!(reply.error_code().is_some() || reply.is_error(), "{tool}");
    }
    assert_eq!(data(client.call("list_events", json!({})))["total"], 1);
    assert_eq!(site.xyops.calls(), ["get_events"]);
}

#[test]
fn every_read_reports_a_bad_key() {
    let site = Site::new();
    let mut client = site.client("a-key-that-expired");
    for (tool, arguments) in reads() {
        assert_fails(client.call(tool, arguments), "refused (session)");
    }
}

#[test]
fn every_write_reports_a_missing_privilege() {
    let site = Site::new();
    site.add_event("backup", json!({}));
    let mut client = site.client(READER);
    for (tool, arguments) in writes(&site.add_ticket()) {
        assert_fails(approving(&mut client, tool, arguments), "refused (access)");
    }
}

#[test]
fn list_events_filters_and_pages() {
    let site = Site::new();
    site.add_event("a", json!({"title": "Rotate logs", "enabled": 0}));
    site.add_event("b", json!({"category": "backups", "enabled": 1}));
    site.add_event("c", json!({"type": "workflow", "workflow": {}}));
    let mut client = site.client(READER);
    for (filter, expected, total) in [
        (json!({}), &["a", "b", "c"][..], 3),
        (json!({"title": "BACK"}), &["b", "c"], 2),
        (json!({"category": "backups"}), &["b"], 1),
        (json!({"type": "event", "enabled": true}), &["b"], 1),
        (json!({"type": "workflow"}), &["c"], 1),
        (json!({"enabled": false}), &["a"], 1),
        (json!({"offset": 1, "limit": 1}), &["b"], 3),
        (json!({"offset": 9}), &[], 3),
    ] {
        let page = data(client.call("list_events", filter.clone()));
        assert_eq!((&ids(&page)[..], &page["total"]), (expected, &json!(total)), "{filter}");
    }
}

#[test]
fn pages_hold_25_rows_unless_asked_and_never_more_than_max_page_size() {
    let site = Site::new();
    for number in 0..40 {
        site.add_event(&format!("e{number}"), json!({}));
    }
    let mut client = site.client(READER);
    assert_eq!(ids(&data(client.call("list_events", json!({})))).len(), 25);
    assert_fails(client.call("list_events", json!({"limit": 101})), "limit");

    let mut command = site.command(READER, &["mcp", "stdio"]);
    command.env("XYOPS_MCP_MAX_PAGE_SIZE", "3");
    let mut client = Client::stdio(command, Era::Modern);
    let page = data(client.call("list_events", json!({"limit": 30})));
    assert_eq!((ids(&page).len(), &page["limit"]), (3, &json!(3)));
    data(client.call("search_jobs", json!({})));
    assert_eq!(site.xyops.sent("search_jobs")["limit"], 3);
}

#[test]
fn get_event_gives_the_definition_or_chosen_fields() {
    let site = Site::new();
    site.add_event("backup", json!({}));
    let mut client = site.client(READER);
    let whole = data(client.call("get_event", json!({"id": "backup"})));
    assert_eq!(whole["event"], site.saved_event("backup"));
    let part = data(client.call("get_event", json!({"id": "backup", "fields": ["algo", "nope"]})));
    assert_eq!(part["event"], json!({"id": "backup", "revision": 1, "algo": "random"}));
    assert!(part["warnings"][0].as_str().unwrap().starts_with(r#"there is no field ["nope"]"#), "{part}");
    assert_fails(client.call("get_event", json!({"id": "backup", "fields": [""]})), "blank");
    assert_fails(client.call("get_event", json!({"id": "nope"})), "notfound");
    assert_fails(client.call("get_event", json!({"id": "Nightly backup"})), "a-z, 0-9 and _");
}

#[test]
fn get_event_options_lists_each_kind_of_choice() {
    let site = Site::new();
    let mut client = site.client(READER);
    let options = data(client.call("get_event_options", json!({"plugin_id": "shellplug"})));
    assert_eq!(ids(&options["categories"]), ["backups", "general"]);
    assert_eq!(ids(&options["groups"]), ["main", "storage"]);
    assert_eq!(ids(&options["plugins"]), ["shellplug"]);
    assert_eq!(options["plugin"]["params"][0]["locked"], true);
    assert_fails(client.call("get_event_options", json!({"plugin_id": "nope"})), "notfound");
}

#[test]
fn create_event_stores_the_definition_and_names_what_is_missing() {
    let site = Site::new();
    let mut client = site.client(ADMIN);
    let created = data(client.call("create_event", json!({"event": event("backup")})));
    assert_eq!(site.xyops.sent("create_event"), event("backup"));
    assert_eq!(created, json!({"event": site.saved_event("backup")}));
    assert_fails(client.call("create_event", json!({"event": event("backup")})), "ID is taken");

    let mut bare = json!({"event": {"title": "T", "enabled": false, "category": "general"}});
    assert_fails(client.call("create_event", bare.clone()), "lacks plugin, targets, algo");
    bare["event"]["type"] = "workflow".into();
    assert_fails(client.call("create_event", bare), "lacks workflow");
}

#[test]
fn update_event_keeps_what_is_omitted_and_replaces_what_is_given() {
    let site = Site::new();
    site.add_event("backup", json!({}));
    let mut expected = site.saved_event("backup");
    let mut client = site.client(ADMIN);
    let changes = json!({"params": {"script": "true"}, "triggers": [], "title": null});
    data(client.call_answering(
        "update_event",
        json!({"id": "backup", "revision": 1, "changes": changes}),
        |_| accept(),
    ));
    expected["params"] = json!({"script": "true"});
    expected["triggers"] = json!([]);
    expected["revision"] = json!(2);
    assert_eq!(site.saved_event("backup"), expected);

    for (revision, changes, cause) in [
        (json!(1), json!({"title": "Late"}), "out of date"),
        (json!(0), json!({"title": "Unchecked"}), "revision"),
        (json!(null), json!({"title": "Unchecked"}), "revision"),
        (json!(2), json!({}), "names no field"),
    ] {
        let arguments = json!({"id": "backup", "revision": revision, "changes": changes});
        assert_fails(client.call("update_event", arguments), cause);
    }
    assert_eq!(site.saved_event("backup"), expected);
}

#[test]
fn deletes_name_their_target_and_wait_for_a_yes() {
    let site = Site::new();
    site.add_event("backup", json!({}));
    let ticket = site.add_ticket();
    let stored = || {
        let world = &site.xyops.state().world;
        world.events.len() + world.tickets.len()
    };
    let mut client = site.client(WRITER);
    for (tool, id, name) in
        [("delete_event", "backup", "Nightly backup"), ("delete_ticket", &ticket, "Disk full")]
    {
        let before = stored();
        let declined = client.call_answering(tool, json!({"id": id}), |question| {
            assert!(question.contains(name), "{question}");
            decline()
        });
        assert_fails(declined, "aborted at the user's request");
        assert_fails(client.call(tool, json!({"id": id, "yes": true})), "yes");
        assert_eq!(stored(), before);

        let deleted = data(client.call_answering(tool, json!({"id": id}), |_| accept()));
        assert_eq!((&deleted["id"], &deleted["deleted"], stored()), (&json!(id), &json!(true), before - 1));
        assert_eq!(deleted["historical_jobs_retained"], json!((tool == "delete_event").then_some(true)));
        assert_fails(client.call(tool, json!({"id": id})), "notfound");
    }
}

#[test]
fn a_job_is_launched_followed_and_found() {
    let site = Site::new();
    site.add_event("good", json!({"params": {"script": "echo hello"}}));
    site.add_event("bad", json!({"params": {"script": "exit 3"}}));
    site.add_event("off", json!({"enabled": false}));
    let mut client = site.client(WRITER);
    assert_fails(client.call("run_event", json!({"id": "off"})), "disabled");
    assert_fails(client.call("get_job", json!({"id": "nope"})), "notfound");

    let mut jobs = Vec::new();
    for (event, code) in [("good", 0), ("bad", 3)] {
        let run = json!({"id": event, "input": {"data": {"n": null}}});
        let id = data(client.call("run_event", run.clone()))["id"].take();
        assert_eq!(site.xyops.sent("run_event")["input"], run["input"]);
        let running = data(client.call("get_job", json!({"id": id})))["job"].take();
        assert_eq!((&running["state"], &running["final"]), (&json!("active"), &json!(false)));
        let ended = data(client.call("get_job", json!({"id": id})))["job"].take();
        assert_eq!((&ended["final"], &ended["code"]), (&json!(true), &json!(code)));
        assert!(ended["output"].is_string() && ended["params"].is_null());
        jobs.push(id.as_str().unwrap().to_owned());
    }
    let chosen = client.call("get_job", json!({"id": jobs[0], "fields": ["params", "token"]}));
    assert!(!chosen.text().contains(JOB_TOKEN));
    assert_eq!(data(chosen)["job"]["params"]["script"], "echo hello");

    let failed = data(client.call("search_jobs", json!({"query": "tags:_error"})));
    assert_eq!(ids(&failed), [&jobs[1]]);
    assert!(failed["rows"][0]["output"].is_null());
    assert_eq!(ids(&data(client.call("search_jobs", json!({"sort_dir": 1})))), jobs);
    assert_fails(client.call("search_jobs", json!({"sort_dir": 0})), "-1 or 1");
    assert_fails(client.call("search_jobs", json!({"query": "(event = )"})), "syntax error");
}

#[test]
fn a_ticket_is_created_changed_and_commented_on() {
    let site = Site::new();
    let mut client = site.client(WRITER);
    let ticket = json!({"subject": "Down", "body": "**Now**", "type": "incident", "cc": ["a", "b"]});
    let created = data(client.call("create_ticket", json!({"ticket": ticket})));
    assert_eq!(site.xyops.sent("create_ticket"), ticket);
    let id = created["ticket"]["id"].as_str().unwrap();

    let changes = json!({"status": "waiting", "cc": [], "due": 1_900_000_000});
    let changed =
        data(client.call_answering("update_ticket", json!({"id": id, "changes": changes}), |_| accept()));
    assert_eq!(changed["ticket"]["status"], "waiting");
    assert!(changed["warnings"].is_null(), "{changed}");
    let commented = data(client.call("comment_ticket", json!({"id": id, "body": "- seen\n- fixed"})));
    assert_eq!(commented["comment"]["body"], "- seen\n- fixed");
    assert_eq!(commented["comment"]["type"], "comment");
    let saved = site.saved_ticket(id);
    assert_eq!((&saved["body"], &saved["cc"]), (&json!("**Now**"), &json!([])));

    for (tool, arguments, cause) in [
        ("create_ticket", json!({"ticket": {"body": "Text"}}), "subject"),
        ("create_ticket", json!({"ticket": {"subject": "S", "type": "nope"}}), "unknown ticket type"),
        ("update_ticket", json!({"id": id, "changes": {"due": 86400}}), "from 1980 on"),
        ("update_ticket", json!({"id": id, "changes": {"due": 1_900_000_000_000_u64}}), "milliseconds"),
        ("update_ticket", json!({"id": id, "changes": {"server": "Web 1"}}), "`server` must be an ID"),
        ("update_ticket", json!({"id": id, "changes": {"subject": " "}}), "blank"),
        ("comment_ticket", json!({"id": id, "body": "\n"}), "blank"),
        ("comment_ticket", json!({"id": "nope", "body": "Seen"}), "no such ticket"),
    ] {
        assert_fails(client.call(tool, arguments), cause);
    }
    assert_eq!(site.saved_ticket(id), saved);
}

#[test]
fn many_changes_in_a_row_ask_nothing() {
    let site = Site::new();
    let mut client = site.client(WRITER);
    for _ in 0..25 {
        data(client.call("take_snapshot", json!({"group": "main"})));
    }
    assert_eq!(site.xyops.state().world.snapshots.len(), 25);
}

#[test]
fn snapshots_are_taken_of_one_target_and_found() {
    let site = Site::new();
    let mut client = site.client(WRITER);
    for (kind, target) in [("server", "sweb"), ("group", "main")] {
        let taken = data(client.call("take_snapshot", json!({kind: target})));
        assert_eq!(taken, json!({"id": taken["id"], "type": kind, kind: target}));
        let found = data(client.call("search_snapshots", json!({"query": format!("type:{kind}")})));
        assert_eq!(ids(&found), [taken["id"].as_str().unwrap()]);
        assert_fails(client.call("take_snapshot", json!({kind: "nope"})), "unknown");
    }
    assert_fails(client.call("take_snapshot", json!({})), "server");
    assert_fails(client.call("take_snapshot", json!({"server": "sweb", "group": "main"})), "group");
    assert_eq!(site.xyops.state().world.snapshots.len(), 2);
}

#[test]
fn search_alerts_gives_the_newest_first() {
    let site = Site::new();
    let mut client = site.client(READER);
    assert_eq!(ids(&data(client.call("search_alerts", json!({"query": ""})))), ["a2", "a1"]);
    let cleared = data(client.call("search_alerts", json!({"query": "active:false"})));
    assert_eq!((ids(&cleared), &cleared["rows"][0]["message"]), (vec!["a1"], &json!("High load")));
}

#[test]
fn list_servers_filters_and_summarises() {
    let site = Site::new();
    let mut client = site.client(READER);
    for (filter, expected) in [
        (json!({}), &["sdb", "sweb"][..]),
        (json!({"hostname": "wEB"}), &["sweb"]),
        (json!({"group": "storage"}), &["sdb"]),
        (json!({"group": "stor"}), &[]),
        (json!({"enabled": false}), &["sdb"]),
    ] {
        assert_eq!(ids(&data(client.call("list_servers", filter.clone()))), expected, "{filter}");
    }
    let page = data(client.call("list_servers", json!({})));
    assert_eq!(page["rows"][0]["info"], json!({"os": {"platform": "Linux"}, "cpu": {"cores": 2}}));
    assert!(page["rows"][0]["created"].is_u64() && page["rows"][0]["modified"].is_u64());
}

#[test]
fn an_empty_list_of_fields_gives_the_identity_alone() {
    let site = Site::new();
    site.add_event("backup", json!({}));
    let mut client = site.client(WRITER);
    let event = data(client.call("get_event", json!({"id": "backup", "fields": []})));
    assert_eq!(event, json!({"event": {"id": "backup", "revision": 1}}));
    let id = data(client.call("run_event", json!({"id": "backup"})))["id"].take();
    let job = data(client.call("get_job", json!({"id": id, "fields": []})));
    assert_eq!(job, json!({"job": {"id": id, "state": "active", "final": false}}));
}

#[test]
fn a_run_takes_any_value_as_its_input_data() {
    let site = Site::new();
    site.add_event("backup", json!({}));
    let mut client = site.client(WRITER);
    for value in [json!([1, {"a": 2}]), json!("text"), json!("[1]"), json!(7), json!(false)] {
        let launch = data(client.call("run_event", json!({"id": "backup", "input": {"data": value}})));
        assert_eq!(
            (&launch["started"], &site.xyops.sent("run_event")["input"]["data"]),
            (&json!(true), &value)
        );
    }
}

#[test]
fn the_list_of_tools_stays_small() {
    let site = Site::new();
    let tools = Client::stdio(site.unconfigured(&["mcp", "stdio"]), Era::Modern).tools();
    let size = json!(tools).to_string().len();
    assert!(size < 32_000, "{size} bytes");
}

#[test]
fn every_write_is_marked_destructive_and_every_tool_open_world() {
    let site = Site::new();
    let tools = Client::stdio(site.command(WRITER, &["mcp", "stdio"]), Era::Modern).tools();
    let hints = Vec::from_iter(tools.iter().map(|tool| &tool["annotations"]));
    assert_eq!(hints.iter().filter(|hints| hints["destructiveHint"] == true).count(), 9);
    for hints in hints {
        assert!(
            hints["destructiveHint"] != hints["readOnlyHint"] && hints["openWorldHint"] == true,
            "{hints}"
        );
    }
}
