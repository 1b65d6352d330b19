//! Definitions that would end or stall xyOps, or that it would misread.

use serde_json::{Value, json};

use crate::stand_in::{ADMIN, DEFAULT_SCRIPT, World};
use crate::support::{Site, approving, assert_fails, data, event_with, job_node, node, workflow};

/// Creating `definition` is refused with `cause`, and nothing is written.
#[track_caller]
fn assert_refused(definition: &Value, cause: &str) {
    let site = Site::new();
    assert_fails(site.client(ADMIN).call("create_event", json!({"event": definition})), cause);
    assert!(site.writes().is_empty());
}

/// `definition` harms the stand-in when it is sent directly, and is refused with `cause`.
#[track_caller]
fn assert_harmful_and_refused(definition: &Value, cause: &str) {
    let mut world = World::default();
    let saved = world.answer(ADMIN, "create_event", definition);
    assert!(saved.is_none() || !world.survives_its_events(), "it does no harm: {saved:?}");
    assert_refused(definition, cause);
}

#[track_caller]
fn create(definition: &Value) -> Value {
    data(Site::new().client(ADMIN).call("create_event", json!({"event": definition})))
}

fn with_trigger(trigger: Value) -> Value {
    event_with("e", json!({"triggers": [trigger]}))
}

fn with_node(node: Value) -> Value {
    workflow("w", &[node], &[])
}

fn decision(id: &str) -> Value {
    node(id, "controller", json!({"controller": "decision", "decision": "data.again"}))
}

fn wait(id: &str) -> Value {
    node(id, "controller", json!({"controller": "wait", "wait": 5}))
}

fn starts(id: &str, condition: &str) -> Value {
    json!({"actions": [{"type": "run_event", "enabled": true, "condition": condition, "event_id": id}]})
}

fn update(id: &str, changes: Value) -> Value {
    json!({"id": id, "revision": 1, "changes": changes})
}

#[test]
fn a_job_node_needs_an_algo() {
    let mut job = job_node("n");
    job["data"].as_object_mut().unwrap().remove("algo");
    assert_harmful_and_refused(
        &with_node(job),
        "`workflow.nodes[1].data.algo` is missing: it must be a way to pick",
    );
}

#[test]
fn every_node_but_a_trigger_needs_data() {
    for kind in ["controller", "action", "event", "job", "limit", "note"] {
        let bare = json!({"id": "n", "type": kind, "x": 0, "y": 0});
        assert_harmful_and_refused(&with_node(bare), "`workflow.nodes[1].data` is missing");
    }
}

#[test]
fn tags_must_be_a_list() {
    for (kind, data) in [
        ("event", json!({"event": "other", "params": {}, "tags": "nightly"})),
        ("action", json!({"type": "tag", "enabled": true, "tags": "nightly"})),
        ("limit", json!({"type": "time", "enabled": true, "duration": 5, "tags": "nightly"})),
    ] {
        assert_harmful_and_refused(
            &with_node(node("n", kind, data)),
            "`workflow.nodes[1].data.tags` must be a list",
        );
    }
}

#[test]
fn the_seconds_of_a_precision_trigger_must_be_a_list() {
    let trigger = json!({"type": "precision", "enabled": true, "seconds": "30"});
    assert_harmful_and_refused(&with_trigger(trigger), "`triggers[0].seconds` must be a list");
}

#[test]
fn an_interval_must_be_a_second_or_more() {
    for duration in [json!(-60), json!(0.000_001), json!("-60")] {
        let trigger =
            json!({"type": "interval", "enabled": true, "start": 1_800_000_000, "duration": duration});
        assert_harmful_and_refused(&with_trigger(trigger), "`triggers[0].duration` must be a number from 1");
    }
}

#[test]
fn a_key_that_xyops_ignores_is_refused_with_the_keys_that_it_reads() {
    let cron = with_trigger(json!({"type": "schedule", "enabled": true, "cron": "0 3 * * *"}));
    assert_refused(&cron, "`triggers[0].cron` is not a field that xyOps reads here");
    assert_refused(&cron, "weekdays, hours, minutes");
    let mut job = job_node("n");
    job["data"]["limits"] = json!([]);
    assert_refused(&with_node(job), "`workflow.nodes[1].data.limits` is not a field");
    let graph = json!({"workflow": {"nodes": [], "connections": []}});
    assert_refused(&event_with("e", graph), "`workflow` is ignored");
}

#[test]
fn values_out_of_range_are_refused() {
    for (trigger, cause) in [
        (
            json!({"type": "schedule", "enabled": true, "hours": [3, 24]}),
            "hours[1]` must be a whole number from 0",
        ),
        (json!({"type": "schedule", "enabled": true, "days": [0]}), "days[0]`"),
        (json!({"type": "single", "enabled": true, "epoch": 1_900_000_000_000_u64}), "Unix seconds"),
        (json!({"type": "blackout", "enabled": true, "start": 120, "end": 60}), "must not be before"),
        (json!({"type": "range", "enabled": true, "start": 0}), "must set start or end"),
        (json!({"type": "manual", "enabled": "false"}), "must be true or false"),
    ] {
        assert_refused(&with_trigger(trigger), cause);
    }
    let repeat = node("n", "controller", json!({"controller": "repeat", "repeat": 1_000_000_000}));
    assert_harmful_and_refused(&with_node(repeat), "from 0 to 10000");
}

#[test]
fn what_the_manual_of_xyops_leaves_optional_is_supplied() {
    let suspend = json!({"type": "suspend", "enabled": "true", "condition": "start", "text": null});
    let created = create(&event_with("e", json!({"actions": [suspend]})));
    let expected = json!([{"type": "suspend", "enabled": true, "condition": "start", "users": []}]);
    assert_eq!(created["event"]["actions"], expected);
}

#[test]
fn a_cycle_without_a_job_is_refused() {
    let nodes = [decision("a"), decision("b"), wait("c")];
    assert_harmful_and_refused(&workflow("w", &nodes, &[("t", "t", "")]), "from a node to itself");
    assert_harmful_and_refused(&workflow("w", &nodes, &[("a", "a", "")]), "from a node to itself");
    assert_harmful_and_refused(&workflow("w", &nodes, &[("a", "b", ""), ("b", "a", "")]), "never ends");
    assert_refused(&workflow("w", &nodes, &[("a", "c", ""), ("c", "a", "")]), "never ends");
}

#[test]
fn a_cycle_of_jobs_needs_a_way_out() {
    let nodes = [job_node("a"), wait("pause"), decision("again")];
    for condition in ["complete", "success"] {
        let wires = [("t", "a", ""), ("a", "pause", condition), ("pause", "a", "")];
        assert_refused(&workflow("w", &nodes, &wires), "never ends");
    }
    create(&workflow("w", &nodes, &[("t", "a", ""), ("a", "pause", "error"), ("pause", "a", "")]));
    create(&workflow("w", &nodes, &[("t", "a", ""), ("a", "again", "complete"), ("again", "a", "")]));
}

#[test]
fn paths_that_double_at_each_step_are_refused() {
    let levels: Vec<_> = (0..40).map(|level| [format!("a{level}"), format!("b{level}")]).collect();
    let nodes: Vec<_> = levels.iter().flatten().map(|id| decision(id)).collect();
    let mut wires = vec![("t", "a0", "")];
    for pair in levels.windows(2) {
        wires.extend(
            pair[0].iter().flat_map(|source| pair[1].iter().map(move |dest| (&**source, &**dest, ""))),
        );
    }
    assert_refused(&workflow("w", &nodes, &wires), "over 1000 times");
}

#[test]
fn a_split_and_an_action_must_not_share_an_input() {
    let split = node("s", "controller", json!({"controller": "split", "split": "files"}));
    let action = node("a", "action", json!({"type": "snapshot", "enabled": true}));
    let nodes = [split, action, wait("pause"), job_node("j")];
    assert_harmful_and_refused(&workflow("w", &nodes, &[("t", "s", ""), ("t", "a", "")]), "hands one input");
    let wires = [("t", "pause", ""), ("pause", "s", ""), ("t", "a", "")];
    assert_refused(&workflow("w", &nodes, &wires), "hands one input");
    create(&workflow("w", &nodes, &[("j", "s", "success"), ("j", "a", "success")]));
}

#[test]
fn a_connection_that_never_fires_is_refused() {
    let repeat = node("r", "controller", json!({"controller": "repeat", "repeat": 2}));
    let limit = node("l", "limit", json!({"type": "job", "enabled": true, "amount": 1}));
    let nodes = [job_node("a"), job_node("b"), decision("d"), repeat, limit];
    for (wires, cause) in [
        (&[("a", "b", "")][..], "needs a `condition`"),
        (&[("a", "b", "failure")], "connections[0].condition` must be complete"),
        (&[("a", "b", "start")], "only on the way to an action"),
        (&[("a", "b", "continue")], "fires only after"),
        (&[("a", "nowhere", "success")], "connections[0].dest` must be the ID of a node"),
        (&[("a", "t", "success")], "must not lead to"),
        (&[("d", "a", "error")], "ignores after a decision"),
        (&[("l", "a", "")], "must not leave"),
        (&[("t", "l", "")], "must come from an event or job"),
        (&[("r", "d", "")], "must lead to an event or job"),
        (&[("r", "a", ""), ("r", "b", "")], "the only connection"),
    ] {
        assert_refused(&workflow("w", &nodes, wires), cause);
    }
    create(&workflow("w", &nodes, &[("t", "r", ""), ("r", "a", ""), ("a", "l", ""), ("a", "b", "continue")]));
}

#[test]
fn events_must_not_start_each_other_without_end() {
    let site = Site::new();
    site.add_event("a", json!({}));
    site.add_event("b", starts("a", "success"));
    site.add_event("w", workflow("w", &[], &[]));
    let mut client = site.client(ADMIN);
    let mut nested = workflow("w", &[node("n", "event", json!({"event": "w"}))], &[("t", "n", "")]);
    for arguments in [
        update("a", starts("a", "start")),
        update("a", starts("b", "complete")),
        update("w", json!({"workflow": nested["workflow"].take()})),
    ] {
        assert_fails(client.call("update_event", arguments), "never ends");
    }
    data(client.call("update_event", update("a", starts("b", "error"))));
}

#[test]
fn macros_must_not_grow_without_end() {
    let params = json!({"script": "true", "name": "{{params.name}} {{params.name}}"});
    assert_harmful_and_refused(&event_with("e", json!({"params": params})), "`params.name` has {{macros}}");
    let params = json!({"script": "echo {{stringify(params)}}", "all": "{{stringify(params)}}"});
    assert_refused(&event_with("e", json!({"params": params})), "grow without end");
    create(&event_with("e", json!({"params": {"script": DEFAULT_SCRIPT, "all": "{{stringify(params)}}"}})));

    let site = Site::new();
    site.add_event("e", json!({"params": {"script": "echo {{ data.who }} {{params.script}}"}}));
    let mut client = site.client(ADMIN);
    let run = |who| json!({"id": "e", "input": {"data": {"who": who}}});
    assert_fails(client.call("run_event", run("{{data.who}}{{input.data['who']}}")), "grow without end");
    data(approving(&mut client, "run_event", run("{{workflow.params.who}} {{workflow.params.who}}")));
}

#[test]
fn a_field_must_not_have_a_pattern_that_stalls() {
    let with_regex =
        |regex| event_with("e", json!({"fields": [{"id": "f", "type": "text", "regex": regex}]}));
    for regex in ["^(a+)+$", r"^(\w+\s?)*$", "(x|.*)*y"] {
        assert_refused(&with_regex(regex), "`fields[0].regex`");
    }
    create(&with_regex(r"^(\w+\.)*\w+$"));
}

#[test]
fn an_event_with_fields_needs_a_plugin_with_parameters() {
    let changes = json!({"plugin": "disks", "fields": [{"id": "f", "type": "text"}]});
    assert_harmful_and_refused(&event_with("e", changes), "`plugin` has no list of parameters");
}

#[test]
fn an_action_plugin_gets_only_what_an_environment_can_hold() {
    let with_text = |text: &str| {
        let params = json!({"text": text});
        let action = json!({"type": "plugin", "enabled": true, "condition": "start", "plugin_id": "p", "params": params});
        event_with("e", json!({"actions": [action]}))
    };
    assert_harmful_and_refused(&with_text("a\0b"), "NUL");
    assert_refused(&with_text(&"a ".repeat(70_000)), "at most 100000 bytes");
}

#[test]
fn the_buttons_of_a_mail_must_be_a_list() {
    let with_body = |body| {
        let action =
            json!({"type": "email", "enabled": true, "condition": "error", "users": ["a"], "body": body});
        event_with("e", json!({"actions": [action]}))
    };
    assert_refused(&with_body("<!-- Buttons: Open | https://example.com -->"), "`actions[0].body`");
    create(&with_body("<!-- Button: Open | https://example.com -->"));
}

#[test]
fn kinds_of_a_newer_xyops_pass_with_a_warning() {
    let nodes =
        [node("a", "approval", json!({"by": 2})), node("b", "controller", json!({"controller": "race"}))];
    let mut definition = workflow("w", &nodes, &[("t", "a", ""), ("a", "b", "")]);
    definition["limits"] = json!([{"type": "gpu", "enabled": true, "cards": "all"}]);
    let created = create(&definition);
    assert_eq!(created["event"]["workflow"], definition["workflow"]);
    assert_eq!(created["event"]["limits"], definition["limits"]);
    assert!(
        created["warnings"][0].as_str().unwrap().contains("`gpu` is no limit of xyOps 1.0.88"),
        "{created}"
    );
}

#[test]
fn what_is_stored_passes_and_what_changes_is_checked() {
    let site = Site::new();
    let odd = json!({"type": "precision", "enabled": false, "seconds": "30"});
    let schedule =
        |hour| json!({"type": "schedule", "enabled": true, "hours": [hour], "minutes": [0], "jitter": 5});
    site.add_event("e", json!({"triggers": [odd, schedule(3)]}));
    let mut client = site.client(ADMIN);
    let enabled = json!({"type": "precision", "enabled": true, "seconds": "30"});
    assert_fails(client.call("update_event", update("e", json!({"triggers": [enabled]}))), "seconds");
    let triggers = json!([schedule(4), odd]);
    data(approving(&mut client, "update_event", update("e", json!({"triggers": triggers}))));
    assert_eq!(site.saved_event("e")["triggers"], triggers);
}

#[test]
fn a_stored_cycle_passes_and_does_not_excuse_a_new_one() {
    let site = Site::new();
    let nodes = ["a", "b", "c"].map(job_node);
    let graph = |wires: &[_]| json!({"workflow": workflow("w", &nodes, wires)["workflow"]});
    let (there, back) = (("a", "b", "success"), ("b", "a", "success"));
    site.add_event("w", workflow("w", &nodes, &[there, back]));
    let mut client = site.client(ADMIN);
    let second = graph(&[there, back, ("b", "c", "success"), ("c", "b", "success")]);
    assert_fails(client.call("update_event", update("w", second)), "never ends");
    data(client.call("update_event", update("w", graph(&[there, back, ("b", "c", "error")]))));
}

#[test]
fn a_workflow_whose_trigger_has_no_node_gets_a_warning() {
    let mut definition = workflow("w", &[], &[]);
    definition["triggers"] = json!([{"type": "manual", "enabled": true}]);
    assert_eq!(
        create(&definition)["warnings"],
        json!(["`triggers[0].id` names no trigger node, so its runs are aborted"])
    );
}
