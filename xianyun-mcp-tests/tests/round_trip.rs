//! Any valid arguments, turned into argv, parse back in clap to the same values and the same command.

use std::cell::RefCell;

use proptest::collection::vec;
use proptest::option::of as maybe;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
use serde_json::{Value, json};

use crate::support::Shapes;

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

fn text() -> impl Strategy<Value = String> {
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

#[test]
fn valid_arguments_arrive_as_sent() {
    let shapes = RefCell::new(Shapes::new());
    let config = Config { cases: 600, failure_persistence: None, ..Config::default() };
    let mut runner = TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha));
    let outcome = runner.run(&(case(), 0..4u8), |((tool, variant, arguments, defaults), verbose)| {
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
