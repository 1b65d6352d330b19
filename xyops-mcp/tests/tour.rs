//! Uses all 17 tools, assuming only a stock xyOps. It runs against the stand-in and, in the live
//! suite, against a real server, where it leaves behind one finished job and one snapshot.

use serde_json::{Value, json};

/// `call` runs a tool, approves any question, and returns the data of its success.
pub fn run(mut call: impl FnMut(&str, Value) -> Value) {
    let options = call("get_event_options", json!({"plugin_id": "shellplug"}));
    // It is locked, so only its default is open to any key.
    let script = &options["plugin"]["params"][0];
    assert_eq!(script["id"], "script");
    let group = &options["groups"]["rows"][0]["id"];

    let event = json!({
        "title": "xyops-mcp test", "enabled": true, "category": "general", "plugin": "shellplug",
        "targets": [group], "algo": "random", "params": {"script": script["value"]},
        "triggers": [{"type": "manual", "enabled": true}],
    });
    let id = call("create_event", json!({"event": event}))["event"]["id"].take();
    let listed = call("list_events", json!({"title": "XYOPS-MCP TEST"}));
    assert!(listed["rows"].as_array().unwrap().iter().any(|row| row["id"] == id));

    let job = call("run_event", json!({"id": id, "input": {"data": {"n": 1}}}))["id"].take();
    testbed::eventually("the job ends", || call("get_job", json!({"id": job}))["job"]["final"] == true);
    let query = format!("event:{}", id.as_str().unwrap());
    testbed::eventually("the job is found", || {
        call("search_jobs", json!({"query": query}))["rows"][0]["id"] == job
    });

    call("update_event", json!({"id": id, "revision": 1, "changes": {"enabled": false}}));
    let read = call("get_event", json!({"id": id, "fields": ["enabled"]}));
    assert_eq!(read["event"], json!({"id": id, "revision": 2, "enabled": false}));
    assert_eq!(call("delete_event", json!({"id": id}))["deleted"], true);

    // A draft mails nobody.
    let ticket = json!({"subject": "xyops-mcp test", "body": "Text", "type": "issue", "status": "draft"});
    let id = call("create_ticket", json!({"ticket": ticket}))["ticket"]["id"].take();
    let changed = call("update_ticket", json!({"id": id, "changes": {"due": 1_900_000_000}}));
    assert_eq!(changed["ticket"]["due"], 1_900_000_000);
    let commented = call("comment_ticket", json!({"id": id, "body": "Seen"}));
    assert_eq!(commented["comment"]["body"], "Seen");
    assert_eq!(call("delete_ticket", json!({"id": id}))["deleted"], true);

    let snapshot = call("take_snapshot", json!({"group": group}))["id"].take();
    testbed::eventually("the snapshot is found", || {
        let found = call("search_snapshots", json!({"query": "type:group", "limit": 5}));
        found["rows"].as_array().unwrap().iter().any(|row| row["id"] == snapshot)
    });
    assert!(call("search_alerts", json!({}))["total"].is_u64());
    assert!(call("list_servers", json!({}))["total"].is_u64());
}
