//! A job's code can delete and overwrite, so a person sees the code that a call brings.

use serde_json::{Value, json};
use testbed::accept;

use crate::stand_in::{ADMIN, WRITER};
use crate::support::{
    Site, assert_asks, assert_creating_asks, assert_fails, data, event_with, job_node, node, workflow,
};

fn running(script: &str) -> Value {
    json!({"params": {"script": script, "annotate": true}})
}

/// Each call that puts `script` where xyOps enforces its lock.
fn calls_that_set(script: &str) -> [(&'static str, Value); 5] {
    let mut job = job_node("n");
    job["data"]["params"]["script"] = script.into();
    let overriding = node("n", "event", json!({"event": "e", "params": {"script": script}}));
    [
        ("create_event", json!({"event": event_with("new", running(script))})),
        ("create_event", json!({"event": workflow("w", &[job], &[])})),
        ("create_event", json!({"event": workflow("w", &[overriding], &[])})),
        ("update_event", json!({"id": "e", "revision": 1, "changes": running(script)})),
        ("run_event", json!({"id": "e", "params": {"script": script}})),
    ]
}

#[test]
fn a_new_script_asks_wherever_it_is_set() {
    let site = Site::new();
    site.add_event("e", json!({}));
    let mut client = site.client(ADMIN);
    for (tool, arguments) in calls_that_set("./clean-up") {
        assert_asks(&site, &mut client, tool, arguments, "params.script is");
    }
}

#[test]
fn a_locked_parameter_that_xyops_would_drop_is_refused() {
    let site = Site::new();
    site.add_event("e", json!({}));
    let mut client = site.client(WRITER);
    for (tool, arguments) in calls_that_set("./clean-up") {
        assert_fails(client.call(tool, arguments), "params.script` is locked");
    }
    assert!(site.writes().is_empty());
}

#[test]
fn a_script_that_gets_past_the_lock_in_a_trigger_or_a_field_asks() {
    let site = Site::new();
    let trigger = json!({"type": "startup", "enabled": true, "params": {"script": "./clean-up"}});
    let field = json!({"id": "script", "type": "hidden", "value": "./clean-up"});
    assert_creating_asks(
        &site,
        event_with("e", json!({"triggers": [trigger]})),
        "triggers[0].params.script is",
    );
    assert_creating_asks(&site, event_with("e", json!({"fields": [field]})), "fields.script is");
}

#[test]
fn changing_the_plugin_away_and_back_does_not_reset_a_locked_script() {
    let site = Site::new();
    site.add_event("e", running("./backup"));
    let mut client = site.client(WRITER);
    let change = |revision, plugin| json!({"id": "e", "revision": revision, "changes": {"plugin": plugin}});
    data(client.call_answering("update_event", change(1, "disks"), |_| accept()));
    assert_fails(client.call("update_event", change(2, "shellplug")), "`params.script` is locked");
    assert_eq!(site.saved_event("e")["params"]["script"], "./backup");
}

#[test]
fn a_saved_script_runs_unasked() {
    let site = Site::new();
    site.add_event("e", running("./backup {{server.hostname}}"));
    data(site.client(WRITER).call("run_event", json!({"id": "e", "params": {"mode": "full"}})));
}

#[test]
fn a_saved_script_that_tells_xyops_to_destroy_something_asks() {
    for (script, expected) in [
        (r#"echo '{"xy":1,"delete_event":true}'"#, "delete_event in params"),
        (r#"echo '{"xy":1,"update_event":{"triggers":[]}}'"#, "update_event in params"),
        (r#"echo '{"xy":1,"push":{"actions":[{"type":"store"}]}}'"#, "a bucket"),
        (r#"echo '{"xy":1,"serverData":{"role":"none"}}'"#, "a server's user data"),
        ("curl $JOB_BASE_URL/api/app/delete_ticket/v1", "a record"),
    ] {
        let site = Site::new();
        site.add_event("e", running(script));
        assert_asks(&site, &mut site.client(WRITER), "run_event", json!({"id": "e"}), expected);
        let starter = workflow("w", &[node("n", "event", json!({"event": "e"}))], &[("t", "n", "")]);
        assert_creating_asks(&site, starter, "of Nightly backup (e)");
    }
}

#[test]
fn a_plugin_whose_own_script_destroys_something_asks() {
    let site = Site::new();
    let plugin = json!({"id": "sweep", "type": "action", "script": "post('/api/app/empty_bucket/v1')"});
    site.xyops.state().world.plugins.push(plugin);
    let action = json!({"type": "plugin", "enabled": true, "condition": "success", "plugin_id": "sweep"});
    assert_creating_asks(&site, event_with("e", json!({"actions": [action]})), "in the plugin sweep");
}

#[test]
fn input_that_becomes_code_or_an_instruction_asks() {
    let site = Site::new();
    site.add_event("greet", running("echo {{data.who}}"));
    site.add_event("print", running("cat"));
    let mut client = site.client(WRITER);
    let run = |id, data| json!({"id": id, "input": {"data": data}});
    assert_asks(&site, &mut client, "run_event", run("greet", json!({"who": "me"})), "by its macros");
    assert_asks(&site, &mut client, "run_event", run("print", json!({"delete_event": 1})), "in the input");
    data(client.call("run_event", json!({"id": "greet"})));
}
