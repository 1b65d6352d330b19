//! The audit log.

use serde_json::json;
use testbed::{Era, signal};

use crate::support::*;

#[test]
fn a_change_is_recorded_twice_and_a_read_not_at_all() {
    everywhere(|workshop, route| {
        let mut client = workshop.connect(route, &[]);
        client.call("status", json!({}));
        client.call("mark", json!({"text": "a b"}));
        let [started, finished] = &workshop.audit()[..] else { panic!("{:?}", workshop.audit()) };
        let (caller, transport) = if route.http { ("default", "http") } else { ("local", "stdio") };
        let mut expected = json!({
            "v": 1, "time": started["time"], "call": finished["call"], "event": "started", "tool": "mark",
            "arguments": {"text": "a b"}, "command": "workshop mark 'a b'", "cwd": started["cwd"], "caller": caller,
            "transport": transport, "confirmation": "not_required", "exit_code": null, "duration_ms": null,
        });
        assert_eq!(*started, expected);
        assert!(finished["duration_ms"].is_u64() && finished["time"].as_str() >= started["time"].as_str());
        for (field, value) in [
            ("event", &json!("finished")),
            ("exit_code", &json!(0)),
            ("time", &finished["time"]),
            ("duration_ms", &finished["duration_ms"]),
        ] {
            expected[field] = value.clone();
        }
        assert_eq!(*finished, expected);
    });
}

#[test]
fn refused_calls_are_recorded() {
    let workshop = Workshop::new();
    workshop.connect(STDIO, &[]).call("mark", json!({"txet": "a"}));
    workshop.connect(STDIO, &["--read-only"]).call("wipe", json!({}));
    let records = workshop.audit();
    assert_eq!(records[0]["arguments"], json!({"txet": "a"}));
    assert_has(records[0]["refusal"].as_str().unwrap(), &["unknown input"]);
    assert_has(records[1]["refusal"].as_str().unwrap(), &["read-only"]);
    assert!(records.iter().all(|record| record["event"] == "finished" && record["exit_code"].is_null()));
}

#[test]
fn a_server_killed_midway_has_left_its_records() {
    let workshop = Workshop::new();
    let mut client = workshop.connect(Route { http: false, era: Era::Legacy }, &[]);
    client.start("wipe", json!({}));
    client.wait_for(is_question);
    client.start("inner_hang", json!({}));
    workshop.pids(1);
    signal(client.pid(), "KILL");
    client.close();

    let seen: Vec<_> = workshop
        .audit()
        .iter()
        .map(|record| json!([record["command"], record["event"], record["confirmation"]]))
        .collect();
    assert_eq!(
        seen,
        [
            json!(["workshop wipe --yes all", "finished", "asked"]),
            json!(["workshop inner hang", "started", "not_required"])
        ]
    );
    assert_has(
        &success(&mut workshop.command(&["mcp", "audit"])),
        &["workshop inner hang  (no end recorded"],
    );
}

#[test]
fn a_command_does_not_run_if_its_record_cannot_be_written() {
    let workshop = Workshop::new();
    workshop.write("file", "");
    let mut client = workshop.connect(STDIO, &["--audit-log", "file/audit.jsonl"]);
    assert_has(client.call("mark", json!({"text": "a"})).refusal(), &["audit log", "cannot be written"]);
    assert!(workshop.marks().is_empty());
    assert_eq!(client.call("status", json!({})).exit_code(), 0);
}

#[cfg(unix)]
#[test]
fn a_log_that_keeps_nothing_is_refused() {
    let workshop = Workshop::new();
    let reply = workshop.connect(STDIO, &["--audit-log", "/dev/null"]).call("mark", json!({"text": "a"}));
    assert_has(reply.refusal(), &["not a regular file"]);
    assert!(workshop.marks().is_empty());
}

#[test]
fn a_torn_line_stops_neither_appends_nor_the_table() {
    let workshop = Workshop::new();
    workshop.write(AUDIT_LOG, r#"{"v":1,"time":"20"#);
    workshop.connect(STDIO, &[]).call("mark", json!({"text": "after\x1b[2J"}));
    let table = success(&mut workshop.command(&["mcp", "audit"]));
    assert_has(&table, &["line 1 is torn", r"workshop mark $'after\x1b[2J'", "not_required"]);
    assert_eq!(table.lines().count(), 3, "{table}");
}

#[test]
fn a_version_1_log_is_read_however_it_was_saved() {
    let record = r#"{"v":1,"time":"2026-01-02T03:04:05.000Z","call":"a-1","event":"finished","tool":"wipe","arguments":{},"command":"workshop wipe --yes","cwd":"/w","caller":"ada","transport":"http","confirmation":"accepted","exit_code":0,"duration_ms":1500}"#;
    let workshop = Workshop::new();
    for saved in [format!("{record}\n"), format!("\u{feff}{record}\r\n\r\n")] {
        workshop.write("old.jsonl", saved);
        let table = success(&mut workshop.command(&["mcp", "audit", "--audit-log", "old.jsonl"]));
        let rows: Vec<_> = table.lines().skip(1).flat_map(str::split_whitespace).collect();
        assert_eq!(rows.join(" "), "2026-01-02T03:04:05.000Z ada accepted 0 1.5s workshop wipe --yes");
    }
}

#[cfg(unix)]
#[test]
fn the_log_is_its_owners_alone() {
    use std::os::unix::fs::PermissionsExt;
    for exists in [false, true] {
        let workshop = Workshop::new();
        if exists {
            workshop.write(AUDIT_LOG, "");
        }
        workshop.connect(STDIO, &[]).call("mark", json!({"text": "a"}));
        assert_eq!(workshop.path(AUDIT_LOG).metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }
}

#[test]
fn several_servers_share_one_log() {
    let workshop = Workshop::new();
    let mut clients = [(); 3].map(|()| workshop.connect(STDIO, &[]));
    let text = "x".repeat(20_000);
    let calls =
        clients.each_mut().map(|client| [(); 10].map(|()| client.start("inner_mark", json!({"text": text}))));
    for (client, calls) in clients.iter_mut().zip(calls) {
        calls.into_iter().for_each(|id| assert_eq!(client.finish(id).exit_code(), 0));
    }
    let calls: std::collections::HashSet<_> =
        workshop.audit().iter().map(|record| record["call"].to_string()).collect();
    assert_eq!((workshop.audit().len(), calls.len()), (60, 30));
}

#[test]
fn a_call_that_runs_nothing_adds_little_however_large_it_is() {
    let workshop = Workshop::new();
    let mut client = workshop.connect(STDIO, &[]);
    let (long, escaped) = ("x".repeat(900_000), "\u{1}".repeat(100_000));
    let many: serde_json::Map<_, _> = (0..50_000).map(|number| (number.to_string(), json!(1))).collect();
    let mut calls = vec![
        ("mark", json!({"text": [&long]})),
        ("mark", json!({&long: 1})),
        ("mark", many.into()),
        ("wipe", json!({"target": &escaped})),
        ("wipe", json!({"target": &long[..30_000]})),
    ];
    calls.extend(cfg!(target_os = "linux").then(|| ("mark", json!({"text": &long}))));
    for (tool, arguments) in calls {
        let before = workshop.read(AUDIT_LOG).len();
        client.request("tools/call", json!({"name": tool, "arguments": arguments}));
        assert!((1..12 << 10).contains(&(workshop.read(AUDIT_LOG).len() - before)));
        assert_eq!(workshop.audit().last().unwrap()["abridged"], true);
    }
}

#[test]
fn a_call_that_runs_is_recorded_whole() {
    let workshop = Workshop::new();
    let text = "x".repeat(20_000);
    workshop.connect(STDIO, &[]).call("mark", json!({"text": text}));
    assert!(workshop.audit().iter().all(|record| record["arguments"]["text"] == text));
}
