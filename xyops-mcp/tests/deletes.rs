//! Every route by which an event gets deleted leads past a person.

use serde_json::{Value, json};
use testbed::{accept, decline};

use crate::stand_in::{CONFIG, CONFINED, Misbehavior, WRITER};
use crate::support::{
    Site, assert_asks, assert_creating_asks, assert_fails, data, event, event_with, job_node, node, workflow,
};

fn delete_on(condition: &str) -> Value {
    json!({"type": "delete", "enabled": true, "condition": condition})
}

fn starts(id: &str) -> Value {
    json!({"type": "run_event", "enabled": true, "condition": "error", "event_id": id})
}

fn update(changes: Value) -> Value {
    json!({"id": "e", "revision": 1, "changes": changes})
}

#[test]
fn adding_a_delete_action_and_running_it_both_ask() {
    let site = Site::new();
    site.add_event("e", json!({}));
    let mut client = site.client(WRITER);
    let adding = update(json!({"actions": [delete_on("complete")]}));
    assert_asks(
        &site,
        &mut client,
        "update_event",
        adding.clone(),
        "this event, by the delete action on complete",
    );

    data(client.call_answering("update_event", adding, |_| accept()));
    assert_fails(client.call_answering("run_event", json!({"id": "e"}), |_| decline()), "aborted");
    assert!(site.saved_event("e").is_object());
    data(client.call_answering("run_event", json!({"id": "e"}), |_| accept()));
    assert!(site.saved_event("e").is_null());
}

#[test]
fn a_delete_node_names_the_event_that_it_deletes() {
    let site = Site::new();
    site.add_event("payroll", json!({"title": "Pay salaries"}));
    let delete = node("d", "action", json!({"type": "delete", "enabled": 1}));
    let nodes = [node("p", "event", json!({"event": "payroll"})), job_node("j"), delete];
    assert_creating_asks(&site, workflow("w", &nodes, &[("p", "d", "success")]), "Pay salaries (payroll)");
    assert_creating_asks(&site, workflow("w", &nodes, &[("j", "d", "success")]), "this event");
    assert_creating_asks(&site, workflow("w", &nodes, &[("t", "d", "")]), "this event");
}

#[test]
fn starting_an_event_that_deletes_asks() {
    let site = Site::new();
    site.add_event("once", json!({"title": "One shot", "actions": [delete_on("success")]}));
    site.add_event("middle", json!({"actions": [starts("once")]}));
    site.xyops.state().world.channels.push(json!({"id": "pager", "run_event": "once"}));
    let channel = json!({"type": "channel", "enabled": true, "condition": "error", "channel_id": "pager"});
    for definition in [
        event_with("e", json!({"actions": [starts("middle")]})),
        event_with("e", json!({"actions": [channel]})),
        workflow("w", &[node("n", "event", json!({"event": "middle"}))], &[("t", "n", "")]),
    ] {
        assert_creating_asks(&site, definition, "One shot (once)");
    }
}

#[test]
fn entering_a_category_that_deletes_asks() {
    let site = Site::new();
    site.add_event("e", json!({}));
    site.xyops.state().world.category_actions.insert("backups".into(), json!([delete_on("success")]));
    let moving = update(json!({"category": "backups"}));
    assert_asks(&site, &mut site.client(WRITER), "update_event", moving, "of category backups");
    let mut job = job_node("j");
    job["data"]["category"] = "backups".into();
    assert_creating_asks(&site, workflow("w", &[job], &[]), "of category backups");
}

#[test]
fn starting_an_event_that_the_key_cannot_read_asks() {
    let site = Site::new();
    site.add_event("secret", json!({"category": "backups"}));
    let arguments = json!({"event": event_with("e", json!({"actions": [starts("secret")]}))});
    assert_asks(&site, &mut site.client(CONFINED), "create_event", arguments, "which this key cannot read");
}

#[test]
fn a_change_that_can_set_off_a_stored_delete_asks() {
    let site = Site::new();
    site.add_event("e", json!({"enabled": false, "actions": [delete_on("error")]}));
    let mut client = site.client(WRITER);
    let tag = json!({"type": "tag", "enabled": true, "condition": "start", "tags": ["old"]});
    for changes in [
        json!({"enabled": true}),
        json!({"targets": ["nowhere"]}),
        json!({"triggers": [{"type": "schedule", "enabled": true}]}),
        json!({"actions": [delete_on("complete")]}),
        json!({"actions": [delete_on("error"), tag]}),
    ] {
        assert_asks(&site, &mut client, "update_event", update(changes), "this event");
    }
}

#[test]
fn a_change_that_cannot_delete_does_not_ask() {
    let snapshot = json!({"type": "snapshot", "enabled": true, "condition": "error"});
    let disabled = json!({"type": "delete", "enabled": false, "condition": "error"});
    let site = Site::new();
    let mut client = site.client(WRITER);
    for changes in [
        json!({"notes": "Kept", "params": event("e")["params"]}),
        json!({"enabled": false}),
        json!({"triggers": [{"type": "manual", "enabled": false}]}),
        json!({"actions": [snapshot, delete_on("error")]}),
        json!({"actions": [disabled], "targets": ["main", "storage"]}),
    ] {
        site.xyops.state().world.events.clear();
        site.add_event("e", json!({"actions": [delete_on("error")]}));
        data(client.call("update_event", update(changes)));
    }
}

#[test]
fn a_delete_cannot_be_disguised() {
    let site = Site::new();
    let mut flagged = job_node("n");
    flagged["data"]["delete_event"] = true.into();
    let listed = node("n", "action", json!({"type": ["delete"], "enabled": true}));
    let worded = node("n", "action", json!({"type": "delete", "enabled": "false"}));
    let mut client = site.client(WRITER);
    for node in [flagged, listed, worded] {
        let reply = client.call("create_event", json!({"event": workflow("w", &[node], &[("t", "n", "")])}));
        assert_fails(reply, "`workflow.nodes[1].data.");
    }
}

#[test]
fn at_a_terminal_a_definition_that_deletes_needs_yes() {
    let site = Site::new();
    let definition = event_with("e", json!({"actions": [delete_on("success")]})).to_string();
    for command in [["create-event", &definition], ["run-event", "e"]] {
        let before = site.writes();
        let refused = site.command(WRITER, &command).output().unwrap();
        assert!(String::from_utf8_lossy(&refused.stderr).contains("pass --yes"), "{refused:?}");
        assert_eq!(site.writes(), before);
        assert!(site.command(WRITER, &command).arg("--yes").output().unwrap().status.success());
    }
}

#[test]
fn a_universal_action_that_deletes_asks() {
    let site = Site::new();
    site.add_event("e", json!({}));
    site.xyops.state().world.universal_actions.insert("default".into(), json!([delete_on("error")]));
    let expected = "this event, by the delete action of xyOps's configuration on error";
    assert_asks(&site, &mut site.client(WRITER), "run_event", json!({"id": "e"}), expected);
    assert_creating_asks(&site, workflow("w", &[job_node("j")], &[]), expected);
    // A workflow's own job has other universal actions.
    data(site.client(WRITER).call("create_event", json!({"event": workflow("w", &[], &[])})));
}

#[test]
fn a_run_asks_when_the_universal_actions_cannot_be_read() {
    let site = Site::new();
    site.add_event("e", json!({}));
    for _ in 0..2 {
        site.xyops.fail_next(CONFIG, Misbehavior::Reply("404 Not Found".into(), "No such page".into()));
    }
    assert_asks(&site, &mut site.client(WRITER), "run_event", json!({"id": "e"}), "config cannot be read");
}
