//! What a tool's arguments become in the command, and which are refused.

use serde_json::json;

use crate::support::*;

#[test]
fn clients_habits_equal_the_typed_call() {
    let mut shapes = Shapes::new();
    let typed = shapes.fields(
        "options",
        json!({"port": 5, "flag": false, "list": ["get", "7"], "text": "7", "float": 1.5, "signed": 3}),
    );
    let loose = json!({"port": "5", "flag": "false", "list": "[\"get\", 7]", "text": 7, "float": "1.5", "signed": 3.0, "short": null});
    assert_eq!(shapes.fields("options", loose), typed);
    assert_eq!(shapes.fields("options", json!({"text": "[1]"}))["text"], "[1]");
    assert_eq!(shapes.fields("options", json!({"list": []})), shapes.fields("options", json!({})));
}

#[test]
fn a_wrong_input_is_named_with_what_it_takes() {
    let mut shapes = Shapes::new();
    for (arguments, words) in [
        (json!({"port": 70000}), "`port` is out of range: it takes an integer from 0 to 65535"),
        (json!({"port": 1.5}), "`port` takes an integer"),
        (json!({"port": ""}), "`port` takes an integer"),
        (json!({"signed": 1e300}), "`signed` takes an integer"),
        (json!({"signed": u64::MAX}), "for 'signed'"),
        (json!({"flag": "--yes"}), "`flag` takes true or false, but was given text"),
        (json!({"flag": 1}), "`flag` takes true or false"),
        (json!({"text": true}), "`text` takes text"),
        (
            json!({"text": 123456789012345678901234567890.0}),
            "`text` takes text, but was given a fractional or inexact",
        ),
        (json!({"list": "a"}), "`list` takes a list"),
        (json!({"list": ["a", null]}), "`list[1]` takes text"),
        (json!({"level": "medium"}), "for 'level'\n  [possible values: low, very-high]"),
        (json!({"stars": 6}), "`stars` is out of range: it takes an integer from 1 to 5"),
        (json!({"size": 10}), "expected a size such as 10KB"),
        (json!({"text": "a\0b"}), "`text` holds a NUL"),
        (json!({"prot": 1}), "unknown input `prot` (did you mean `port`?)"),
        (json!({"config": "other.yaml"}), "unknown input `config`"),
    ] {
        assert_has(&shapes.refusal("options", arguments), &["Nothing ran", words]);
    }
    assert_has(&shapes.refusal("wrapper", json!({"program": null})), &["`program` is required"]);
}

#[test]
fn custom_parsers_ids_and_raw_names_work() {
    let arguments = json!({"size": "10KB", "where": "/a b", "type": "闲", "level": "very-high", "stars": 5, "positive": 1});
    let rare =
        json!({"size": 10_000, "path": "/a b", "type": "闲", "level": "VeryHigh", "stars": 5, "positive": 1});
    assert_eq!(Shapes::new().fields("options", arguments)["rare"], rare);
}

#[test]
fn clap_enforces_groups() {
    let mut shapes = Shapes::new();
    assert_has(
        &shapes.refusal("either", json!({"all": true, "name": "x"})),
        &["'all' cannot be used with 'name'"],
    );
    assert_has(&shapes.refusal("either", json!({})), &["required"]);
    assert_eq!(
        shapes.fields("either", json!({"all": false, "name": "x"})),
        json!({"all": false, "name": "x"})
    );
}

#[test]
fn whatever_a_terminal_can_give_a_tool_can() {
    let mut shapes = Shapes::new();
    let arguments = json!({"everything": true, "speed": true, "bytes": 10u64 << 40});
    let parsed = json!({"only": null, "everything": true, "speed": "fast", "bytes": 10u64 << 40});
    assert_eq!(shapes.fields("corners", arguments), parsed);
    let bare = shapes.fields("corners", json!({"everything": false, "only": "a", "speed": false}));
    assert_eq!((&bare["only"], &bare["speed"]), (&json!("a"), &json!("slow")));
    assert_has(&shapes.refusal("corners", json!({})), &["required", "only"]);
}

#[test]
fn a_bare_option_does_not_swallow_a_value_that_equals_a_default() {
    let fields = Shapes::new().fields("lists", json!({"colour": [], "target": "here"}));
    assert_eq!((&fields["colour"], &fields["target"]), (&json!([]), &json!("here")));
}

#[test]
fn fixed_values_are_passed_and_cannot_be_overridden() {
    let mut shapes = Shapes::new();
    let fields = shapes.fields("marked", json!({"verbose": 2}));
    assert_eq!(
        (&fields["dry_run"], &fields["output"], &fields["verbose"]),
        (&json!(true), &json!("json"), &json!(2))
    );
    assert_has(
        &shapes.refusal("marked", json!({"for_real": true})),
        &["`dry_run` would not reach the command"],
    );
    for key in ["dry_run", "output", "debug", "skipped", "token"] {
        assert_has(&shapes.refusal("marked", json!({key: "true"})), &["unknown input"]);
    }
}

#[test]
fn lists_of_every_form_arrive_whole() {
    let mut shapes = Shapes::new();
    let all = json!({"tags": ["a", ""], "point": [-1, 2, 3, -4], "files": ["x", "y"], "preset": ["c"], "colour": ["red"], "target": "t"});
    assert_eq!(shapes.fields("lists", all.clone()), all);
    let greedy = shapes.fields("lists", json!({"files": ["x", "y"], "target": "t"}));
    assert_eq!((&greedy["files"], &greedy["target"]), (&json!(["x", "y"]), &json!("t")));
    assert_eq!(shapes.fields("lists", json!({"colour": []}))["colour"], json!([]));
}

#[test]
fn what_cannot_be_delivered_is_refused_not_changed() {
    let mut shapes = Shapes::new();
    for (tool, arguments) in [
        ("lists", json!({"tags": ["a,b"]})),
        ("lists", json!({"point": [1, 2, 3]})),
        ("lists", json!({"preset": []})),
        ("lists", json!({"files": ["x", "--config=evil"]})),
        ("lists", json!({"files": ["x", "--help"]})),
        ("positionals", json!({"second": 1})),
        ("positionals", json!({"first": "a", "rest": ["1"]})),
        ("remote_show", json!({"host": "--config=evil"})),
        ("remote_show", json!({"host": "drop"})),
        ("remote_show", json!({"host": "shell"})),
    ] {
        assert_has(&shapes.refusal(tool, arguments), &["Nothing ran"]);
    }
}

#[test]
fn a_parent_tool_never_reaches_a_child() {
    let mut shapes = Shapes::new();
    for host in ["drop", "shell", "help", "--help"] {
        assert_eq!(shapes.fields("remote", json!({"host": host})), json!({"host": host, "action": null}));
    }
    assert_eq!(shapes.cli("root", json!({})), json!({"verbose": 0, "config": null, "command": null}));
}

#[test]
fn each_tool_reaches_its_own_variant() {
    let mut shapes = Shapes::new();
    for (tool, command) in [
        ("unit", json!("Unit")),
        ("by-constant", json!("Constant")),
        ("dotted", json!("Dotted")),
        ("set_up", json!({"Flat": {"SetUp": {"amount": null}}})),
    ] {
        assert_eq!(shapes.cli(tool, json!({}))["command"], command);
    }
}

#[test]
fn a_nested_object_is_checked_at_every_depth() {
    let mut shapes = Shapes::new();
    let order = json!({"item": "tea", "count": 2, "notes": {"any": [null, "5"], "gone": null}});
    assert_eq!(shapes.fields("nested", json!({"order": order}))["order"], order);
    assert_eq!(shapes.fields("nested", json!({"order": order.to_string()}))["order"], order);
    assert_eq!(
        shapes.fields("nested", json!({"order": {"item": 7, "count": "2", "notes": null}}))["order"],
        json!({"item": "7", "count": 2, "notes": {}})
    );
    assert_has(
        &shapes.refusal("nested", json!({"order": {"item": "tea", "cuont": 1}})),
        &["`order.cuont` (did you mean `count`?)"],
    );
    assert_has(&shapes.refusal("nested", json!({"order": {}})), &["`order.item` is required"]);
}

#[cfg(target_os = "linux")]
#[test]
fn a_value_too_long_for_the_system_is_refused() {
    assert_has(&Shapes::new().refusal("options", json!({"text": "x".repeat(500_000)})), &["shorter values"]);
}
