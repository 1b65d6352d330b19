//! Any valid arguments, turned into argv, parse back in clap to the same values and the same command.
//! No arguments at all change what a tool fixes or leaves out.

use std::cell::RefCell;

use proptest::collection::vec;
use proptest::option::of as maybe;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
use serde_json::{Value, json};

use crate::support::*;

const AWKWARD: &[&str] = &[
    "",
    " ",
    "-",
    "--",
    "=",
    "==a",
    "-v",
    "-1",
    "--help",
    "-h",
    "--config=x",
    "--flag",
    "help",
    "mcp",
    "show",
    "drop",
    "shell",
    "unit",
    "a\nb",
    "a,b",
    "$(x)",
    "'\"\\",
    "null",
    "[1]",
];

pub fn text() -> impl Strategy<Value = String> {
    let any_text = vec(any::<char>().prop_filter("no NUL", |c| *c != '\0'), 0..8).prop_map(String::from_iter);
    prop_oneof![2 => select(AWKWARD).prop_map(String::from), 1 => any_text]
}

/// A tool, its variant, its arguments, and the fields' values where an argument is absent.
type Case = (&'static str, &'static str, Value, Value);

fn case() -> impl Strategy<Value = Case> {
    let texts = || vec(text(), 0..4);
    let numbers = (maybe(any::<u16>()), maybe(any::<i64>()), maybe(any::<u64>()), maybe(any::<f64>()));
    let options = (
        maybe(text()),
        maybe(text()),
        texts(),
        numbers,
        [maybe(any::<bool>()), maybe(any::<bool>()), maybe(any::<bool>())],
    )
        .prop_map(|(text, short, list, (port, signed, unsigned, float), [flag, cache, wait])| {
            let arguments = json!({"text": text, "short": short, "list": list, "port": port, "signed": signed,
                "unsigned": unsigned, "float": float, "flag": flag, "cache": cache, "wait": wait});
            ("options", "Options", arguments, json!({"port": 80, "flag": false, "cache": true, "wait": true}))
        });
    let positionals = (text(), any::<i32>(), texts(), 0..3).prop_map(|(first, second, rest, given)| {
        let arguments = json!({"first": first, "second": (given > 0).then_some(second), "rest": (given > 1).then_some(rest)});
        ("positionals", "Positionals", arguments, json!({"rest": []}))
    });
    prop_oneof![
        3 => options,
        2 => positionals,
        1 => ("[a-z]{0,3}", texts()).prop_map(|(program, rest)| ("wrapper", "Wrapper", json!({"program": program, "arguments": rest}), json!({}))),
        1 => texts().prop_map(|rest| ("trailing", "Trailing", json!({"arguments": rest}), json!({}))),
        1 => maybe(text()).prop_map(|host| ("remote", "Remote", json!({"host": host}), json!({}))),
    ]
}

pub fn runner(cases: u32) -> TestRunner {
    let config = Config { cases, failure_persistence: None, ..Config::default() };
    TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha))
}

#[test]
fn valid_arguments_arrive_as_sent() {
    let shapes = RefCell::new(Shapes::new());
    let outcome = runner(600).run(&(case(), 0..4u8), |((tool, variant, arguments, defaults), verbose)| {
        let mut sent = arguments.clone();
        sent["verbose"] = verbose.into();
        let cli = shapes.borrow_mut().cli(tool, sent);
        prop_assert_eq!((&cli["verbose"], &cli["config"]), (&json!(verbose), &Value::Null));
        let fields = &cli["command"][variant];
        prop_assert!(fields.is_object() && fields["action"].is_null(), "{}", cli);
        for (name, value) in arguments.as_object().unwrap() {
            prop_assert_eq!(&fields[name], if value.is_null() { &defaults[name] } else { value }, "{}", name);
        }
        Ok(())
    });
    outcome.unwrap();
}

/// Each of the depot's tools that has marks: its variant, and what its marks fix or leave at the default.
fn marked_tools() -> Vec<(&'static str, &'static str, Value)> {
    vec![
        ("check", "/command/Check", json!({})),
        ("check_only", "/command/Check", json!({"fix": false})),
        ("revert", "/command/Revert", json!({"yes": true})),
        ("revert_preview", "/command/Revert", json!({"yes": true, "dry_run": true, "commit": false})),
        (
            "revert_all",
            "/command/Revert",
            json!({"yes": true, "steps": 99, "dry_run": false, "for_real": false, "commit": false, "tables": []}),
        ),
        ("apply", "/command/Apply", json!({"yes": false, "steps": null})),
        ("install", "/command/Install", json!({"profile": "pinned"})),
        ("build", "/command/Build/features", json!({"registry": null, "unstable": false})),
        ("run", "/command/Run", json!({})),
    ]
}

/// Words that would set a left-out argument, if anything read them as a flag.
fn hostile_text() -> impl Strategy<Value = String> {
    let flags = "--fix -y --steps=1 --for-real --commit --registry=x --unstable --profile=x --token=x --dry-run=false \
                 @arguments rewrite agent";
    prop_oneof![select(flags.split(' ').map(String::from).collect::<Vec<_>>()), text()]
}

/// A value for most of a tool's listed inputs, and now and then one for an argument that it leaves out.
fn arguments_for(schema: &Value, left_out: &Value) -> impl Strategy<Value = Value> + use<> {
    let value = |schema: &Value| match schema["type"].as_str().unwrap() {
        "boolean" => any::<bool>().prop_map(Value::from).boxed(),
        "integer" => (0..4u8).prop_map(Value::from).boxed(),
        "array" => vec(hostile_text(), 0..3).prop_map(Value::from).boxed(),
        _ => hostile_text().prop_map(Value::from).boxed(),
    };
    let listed = schema["properties"].as_object().unwrap().iter();
    let listed: Vec<_> = listed.map(|(name, schema)| maybe((Just(name.clone()), value(schema)))).collect();
    let unlisted: Vec<_> = left_out.as_object().unwrap().keys().cloned().chain(["profile".into()]).collect();
    let unlisted = proptest::option::weighted(0.1, (select(unlisted), any::<bool>().prop_map(Value::from)));
    (listed, unlisted).prop_map(|(listed, unlisted)| listed.into_iter().chain([unlisted]).flatten().collect())
}

#[test]
fn no_input_of_any_tool_changes_a_fixed_or_left_out_argument() {
    let home = Workshop::new();
    home.write("arguments", "--fix");
    let depot =
        RefCell::new(home.connect_to_depot(&["--set", "profile=pinned", "--max-unconfirmed-changes", "off"]));
    for (tool, variant, kept) in marked_tools() {
        let schema = listed(&mut depot.borrow_mut(), tool)["inputSchema"].take();
        let ran = std::cell::Cell::new(0);
        let outcome = runner(120).run(&arguments_for(&schema, &kept), |arguments| {
            let mut depot = depot.borrow_mut();
            let mut reply = depot.request("tools/call", json!({"name": tool, "arguments": arguments}));
            if reply.is_question() {
                reply = answer(&mut depot, tool, arguments.clone(), reply.state(), testbed::accept());
            }
            if reply.is_error() {
                prop_assert!(reply.refusal().starts_with("Nothing ran"));
                return Ok(());
            }
            ran.set(ran.get() + 1);
            let cli = printed(&reply);
            let fields = cli.pointer(variant).unwrap();
            prop_assert_eq!((&cli["profile"], &cli["token"]), (&json!("pinned"), &Value::Null));
            for (name, value) in kept.as_object().unwrap() {
                prop_assert_eq!(&fields[name], value, "{} of {}", name, tool);
            }
            for (name, sent) in arguments.as_object().unwrap() {
                match name.as_str() {
                    "jobs" => prop_assert_eq!(&cli["jobs"], sent),
                    "command" if *sent == json!([]) => prop_assert!(fields["program"].is_null()),
                    "command" => prop_assert_eq!(&fields["program"]["Other"], sent),
                    _ => prop_assert_eq!(&fields[name], sent, "{} of {}", name, tool),
                }
            }
            Ok(())
        });
        outcome.unwrap();
        assert!(ran.get() >= 40, "only {} calls of {tool} ran", ran.get());
    }
}

#[test]
fn any_standard_input_arrives_as_sent() {
    let home = Workshop::new();
    let depot = RefCell::new(home.connect_to_depot(&[]));
    // The result's text is stripped of colour codes, so those are left to the handler's JSON.
    let outcome = runner(100).run(&prop_oneof![hostile_text(), any::<String>()], |text| {
        let mut depot = depot.borrow_mut();
        prop_assert_eq!(&printed(&depot.call("echo", json!({"stdin": text})))["stdin"], &json!(text));
        let echoed = depot.call("cat", json!({"stdin": text}));
        prop_assert!(echoed.stdout() == text || text.contains('\x1b'));
        Ok(())
    });
    outcome.unwrap();
}
