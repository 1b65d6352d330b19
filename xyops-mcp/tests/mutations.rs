//! Spoils sound definitions of every kind. Whatever is then accepted must be harmless to xyOps.

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
use serde_json::{Value, json};
use testbed::Client;

use crate::stand_in::ADMIN;
use crate::support::{Site, approving, data, event_with, job_node, workflow};

/// One of each kind, by the part of an event. `delete` is left out, since it has no fields.
fn sound(part: &str) -> Vec<Value> {
    let parts: Value = serde_json::from_str(include_str!("sound.json")).unwrap();
    parts[part].as_array().unwrap().clone()
}

/// Events that each hold one sound part, with the JSON pointer to it.
fn definitions() -> Vec<(Value, String)> {
    let mut definitions = Vec::new();
    let field = json!({"type": "text", "id": "mode"});
    for part in ["triggers", "limits", "actions", "fields"] {
        let event = |entry| event_with("e", json!({"fields": [field], part: [entry]}));
        definitions.extend(sound(part).into_iter().map(|entry| (event(entry), format!("/{part}/0"))));
    }
    let limits = sound("limits").into_iter().map(|data| json!({"type": "limit", "data": data}));
    let actions = sound("actions").into_iter().map(|data| json!({"type": "action", "data": data}));
    for mut node in sound("nodes").into_iter().chain(limits).chain(actions) {
        (node["id"], node["x"], node["y"]) = (json!("n"), json!(1), json!(2.5));
        let wires: &[_] = match node["type"].as_str().unwrap() {
            "controller" => &[("t", "n", ""), ("n", "j", "")],
            "note" => &[("t", "j", "")],
            _ => &[("t", "j", ""), ("j", "n", "complete")],
        };
        definitions.push((workflow("e", &[node, job_node("j")], wires), "/workflow/nodes/1".into()));
    }
    let pair = workflow("e", &[job_node("a"), job_node("b")], &[("t", "a", ""), ("a", "b", "success")]);
    definitions.extend([(pair, String::new()), (event_with("e", json!({})), String::new())]);
    definitions
}

/// The pointers to `value` and to all that it holds.
fn pointers(value: &Value, pointer: String) -> Vec<String> {
    let inner: Vec<_> = match value {
        Value::Object(members) => members.iter().map(|(name, member)| (name.clone(), member)).collect(),
        Value::Array(items) => {
            items.iter().enumerate().map(|(index, item)| (index.to_string(), item)).collect()
        }
        _ => Vec::new(),
    };
    let inner = inner.into_iter().flat_map(|(step, value)| pointers(value, format!("{pointer}/{step}")));
    inner.chain((!pointer.is_empty()).then(|| pointer.clone())).collect()
}

/// Replaces what `pointer` names, or removes it.
fn spoil(definition: &mut Value, pointer: &str, replacement: Option<&Value>) {
    let (parent, step) = pointer.rsplit_once('/').unwrap();
    match (replacement, definition.pointer_mut(parent).unwrap()) {
        (Some(value), parent) => *parent.pointer_mut(&format!("/{step}")).unwrap() = value.clone(),
        (None, Value::Array(items)) => drop(items.remove(step.parse().unwrap())),
        (None, parent) => drop(parent.as_object_mut().unwrap().remove(step)),
    }
}

/// Whether the definition was stored. It panics if that harmed the stand-in.
fn attempt(site: &Site, client: &mut Client, definition: &Value) -> bool {
    let reply = approving(client, "create_event", json!({"event": definition}));
    let mut state = site.xyops.state();
    assert!(!state.crashed && state.world.survives_its_events(), "xyOps would not survive {definition}");
    state.world.events.clear();
    state.requests.clear();
    !reply.is_error()
}

#[test]
fn each_sound_definition_is_stored_as_it_is() {
    let site = Site::new();
    let mut client = site.client(ADMIN);
    for (definition, _) in definitions() {
        let created = data(approving(&mut client, "create_event", json!({"event": definition})));
        assert_eq!(created["warnings"], json!(null), "{definition}");
        assert!(std::mem::take(&mut site.xyops.state().world).survives_its_events(), "{definition}");
    }
}

#[test]
fn get_event_options_describes_each_field_of_each_kind() {
    let site = Site::new();
    let parts = ["triggers", "limits", "actions", "fields", "nodes", "controllers", "connections"];
    let described =
        data(site.client(ADMIN).call("get_event_options", json!({"describe": parts})))["definitions"].take();
    let controllers = sound("nodes").into_iter().map(|mut node| node["data"].take());
    let controllers = controllers.filter(|data| data["controller"].is_string()).collect();
    let mut entries: Vec<_> = parts[..5].iter().map(|part| (*part, "type", sound(part))).collect();
    entries.push(("controllers", "controller", controllers));
    for (part, tag, entries) in entries {
        for entry in entries {
            let own = &described[part]["kinds"][entry[tag].as_str().unwrap()]["fields"];
            for name in entry.as_object().unwrap().keys() {
                assert!(
                    own[name].is_string() || described[part]["common"][name].is_string(),
                    "{name} of {entry}"
                );
            }
        }
    }
    assert!(
        described["nodes"]["kinds"]["job"]["fields"]["data.algo"].as_str().unwrap().starts_with("required")
    );
    assert!(described["connections"]["common"]["condition"].as_str().unwrap().contains("success"));
}

#[test]
fn each_field_removed_or_of_another_type_is_refused_or_harmless() {
    let site = Site::new();
    let mut client = site.client(ADMIN);
    let others = [json!(null), json!(true), json!(-1.5), json!("30"), json!([null]), json!({"a": 1})];
    let (mut stored, mut refused) = (0, 0);
    for (definition, part) in definitions() {
        for pointer in pointers(definition.pointer(&part).unwrap(), part) {
            for replacement in others.iter().map(Some).chain([None]) {
                let mut spoilt = definition.clone();
                spoil(&mut spoilt, &pointer, replacement);
                *(if attempt(&site, &mut client, &spoilt) { &mut stored } else { &mut refused }) += 1;
            }
        }
    }
    assert!(stored > 500 && refused > 2000, "{stored} stored, {refused} refused");
}

#[test]
fn several_random_changes_are_refused_or_harmless() {
    let site = Site::new();
    let client = std::cell::RefCell::new(site.client(ADMIN));
    let definitions = definitions();
    let words = prop::sample::select(
        &["", "t", "n", "job", "decision", "join", "tag", "interval", "precision", "-1"][..],
    );
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        (-3..100).prop_map(Value::from),
        (-1e12..1e12).prop_map(Value::from),
        words.prop_map(Value::from),
    ];
    let value = leaf.prop_recursive(2, 4, 2, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            inner.prop_map(|length| json!({"length": length})),
        ]
    });
    let changes = prop::collection::vec((any::<Index>(), prop::option::of(value)), 1..4);
    let config = Config { cases: 1000, failure_persistence: None, ..Config::default() };
    let mut runner = TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha));
    let outcome = runner.run(&(any::<Index>(), changes), |(which, changes)| {
        let (mut definition, part) = which.get(&definitions).clone();
        for (place, replacement) in changes {
            if let Some(pointers) = definition.pointer(&part).map(|value| pointers(value, part.clone())) {
                spoil(&mut definition, place.get::<String>(&pointers), replacement.as_ref());
            }
        }
        attempt(&site, &mut client.borrow_mut(), &definition);
        Ok(())
    });
    outcome.unwrap();
}
