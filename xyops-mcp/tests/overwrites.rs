//! No saved value is replaced, by a call or by a run, until a person has agreed.

use serde_json::{Value, json};
use testbed::accept;

use crate::stand_in::WRITER;
use crate::support::{
    Site, assert_asks, assert_creating_asks, assert_fails, data, event_with, job_node, node, workflow,
};

fn store() -> Value {
    json!({"type": "store", "enabled": true, "condition": "success", "bucket_id": "prices", "bucket_sync": "data"})
}

fn at_hours(hours: &[u8]) -> Value {
    json!({"type": "schedule", "enabled": true, "hours": hours, "minutes": [0]})
}

#[test]
fn every_route_to_a_store_action_asks() {
    let site = Site::new();
    site.add_event("saver", json!({"actions": [store()]}));
    site.xyops.state().world.category_actions.insert("backups".into(), json!([store()]));
    let expected = "the data of the bucket prices";
    for definition in [
        event_with("e", json!({"actions": [store()]})),
        event_with("e", json!({"category": "backups"})),
        workflow("w", &[job_node("j"), node("s", "action", store())], &[("j", "s", "success")]),
        workflow("w", &[node("n", "event", json!({"event": "saver"}))], &[("t", "n", "")]),
    ] {
        assert_creating_asks(&site, definition, expected);
    }
    assert_asks(&site, &mut site.client(WRITER), "run_event", json!({"id": "saver"}), expected);
}

#[test]
fn a_change_that_takes_a_value_from_an_event_asks_and_shows_it() {
    let site = Site::new();
    site.add_event("e", json!({"notes": "Ask Mei first", "triggers": [at_hours(&[0, 12])]}));
    let mut client = site.client(WRITER);
    for (changes, expected) in [
        (json!({"title": "Other"}), "title, now"),
        (json!({"notes": ""}), "Ask Mei first"),
        (json!({"params": {}}), "params.annotate, now true"),
        (json!({"plugin": "disks"}), "shellplug"),
        (json!({"targets": ["storage"]}), "targets[0]"),
        (json!({"triggers": []}), "triggers[0]"),
        (json!({"triggers": [at_hours(&[12])]}), "[0,12]"),
    ] {
        let arguments = json!({"id": "e", "revision": 1, "changes": changes});
        assert_asks(&site, &mut client, "update_event", arguments, expected);
    }
}

#[test]
fn a_change_that_only_adds_to_an_event_does_not_ask() {
    let site = Site::new();
    site.add_event("e", json!({"notes": "Ask Mei first", "triggers": [at_hours(&[0])]}));
    let triggers = json!([{"type": "manual", "enabled": true}, at_hours(&[0, 12])]);
    let changes =
        json!({"notes": "Ask Mei first. Or Lan.", "icon": "clock", "enabled": false, "triggers": triggers});
    data(site.client(WRITER).call("update_event", json!({"id": "e", "revision": 1, "changes": changes})));
    assert_eq!(site.saved_event("e")["triggers"], triggers);
}

#[test]
fn a_tickets_text_is_replaced_only_after_a_yes() {
    let site = Site::new();
    let id = site.add_ticket();
    let mut client = site.client(WRITER);
    let replacing = json!({"id": id, "changes": {"body": "Solved"}});
    assert_asks(&site, &mut client, "update_ticket", replacing.clone(), "On web 1");
    data(client.call_answering("update_ticket", replacing, |_| accept()));
    assert_eq!(site.saved_ticket(&id)["body"], "Solved");
}

#[test]
fn adding_to_a_ticket_or_closing_it_does_not_ask() {
    let site = Site::new();
    let id = site.add_ticket();
    let changes =
        json!({"body": "On web 1 and 2", "status": "closed", "assignees": ["mei"], "due": 1_900_000_000});
    data(site.client(WRITER).call("update_ticket", json!({"id": id, "changes": changes})));
    assert_eq!(site.saved_ticket(&id)["status"], "closed");
}

#[test]
fn a_yes_does_not_cover_text_that_was_saved_after_the_question() {
    let site = Site::new();
    let id = site.add_ticket();
    let write = |end: &str| {
        site.xyops.state().world.tickets.get_mut(&id).unwrap()["body"] = json!("word ".repeat(100) + end);
    };
    write("old");
    let reply = site.client(WRITER).call_answering(
        "update_ticket",
        json!({"id": id, "changes": {"body": ""}}),
        |_| {
            write("new");
            accept()
        },
    );
    if !reply.is_question() {
        assert_fails(reply, "changed");
    }
    assert!(site.writes().is_empty());
}

#[test]
fn at_a_terminal_replacing_a_tickets_text_needs_yes() {
    let site = Site::new();
    let id = site.add_ticket();
    let command = || site.command(WRITER, &["update-ticket", &id, r#"{"body": "Solved"}"#]);
    let refused = command().output().unwrap();
    assert!(String::from_utf8_lossy(&refused.stderr).contains("pass --yes"), "{refused:?}");
    assert!(site.writes().is_empty());
    assert!(command().arg("--yes").output().unwrap().status.success());
}
