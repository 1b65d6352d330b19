//! What was shown is what runs: in the question, in the review, and in the command for a person to type.
#![cfg(unix)]

use std::path::Path;

use proptest::option::of as maybe;
use proptest::prelude::*;
use serde_json::{Value, json};
use testbed::{Client, Era, accept};

use crate::round_trip::{runner, text};
use crate::support::*;

/// Asks, accepts, and gives the question with what the command printed.
fn approved(garden: &mut Client, tool: &str, arguments: Value) -> (String, Value) {
    let first = garden.request("tools/call", json!({"name": tool, "arguments": arguments}));
    (first.question().to_owned(), printed(&answer(garden, tool, arguments, first.state(), accept())))
}

fn command_in(question: &str) -> &str {
    question.lines().find_map(|line| line.strip_prefix("- Command: `")?.strip_suffix('`')).unwrap()
}

/// Types a command into a shell that has other variables than the server has.
fn typed(home: &Workshop, command: &str, variables: &[(&str, &str)]) -> Value {
    let mut shell = home.program("/usr/bin/env", &["bash", "-c", command]);
    let folder = Path::new(GARDEN).parent().unwrap().display();
    shell.env("PATH", format!("{folder}:{}", std::env::var("PATH").unwrap())).envs(variables.iter().copied());
    success(&mut shell).parse().unwrap()
}

#[test]
fn the_values_in_a_question_are_the_values_that_run() {
    let kinds = || proptest::collection::vec("[a-z -]{1,4}", 1..3);
    let variables = (maybe(text()), maybe(any::<bool>()), maybe(0..3u8), maybe(kinds()), maybe(text()));
    let inputs = (maybe(text()), maybe(text()), maybe(kinds()), maybe(text()), maybe(0..3u8), any::<bool>());
    let cases = (variables, inputs, prop_oneof![Just("sow"), Just("burn")]);
    let outcome = runner(120).run(&cases, |((site, deep, loud, kinds, supplier), inputs, tool)| {
        let variables = [
            ("GARDEN_SITE", site),
            ("GARDEN_DEEP", deep.map(|deep| deep.to_string())),
            ("GARDEN_LOUD", loud.map(|loud| loud.to_string())),
            ("GARDEN_KINDS", kinds.map(|kinds| kinds.join(","))),
            ("GARDEN_SUPPLIER", supplier),
        ];
        let variables: Vec<_> =
            variables.iter().filter_map(|(name, value)| Some((*name, value.as_deref()?))).collect();
        let (plot, site, kinds, mulch, limit, all) = inputs;
        let all = all && limit.is_none();
        let arguments =
            json!({"plot": plot, "site": site, "kinds": kinds, "mulch": mulch, "limit": limit, "all": all});

        let home = Workshop::new();
        let mut garden = home.connect_to_garden(&variables);
        let (question, ran) = approved(&mut garden, tool, arguments.clone());
        // Writing the values out must not change them: `water` takes the same, and asks nobody.
        prop_assert_eq!(&ran, &printed(&garden.call("water", arguments)));
        let others = [("GARDEN_SITE", "other"), ("GARDEN_KINDS", "other"), ("GARDEN_SUPPLIER", "other")];
        prop_assert_eq!(&ran, &typed(&home, command_in(&question), &others), "{}", question);
        if tool == "sow" {
            prop_assert_eq!(&ran, &home.read("reviewed").parse::<Value>().unwrap());
        }
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn a_question_names_each_default_and_variable() {
    let home = Workshop::new();
    let mut garden = home.connect_to_garden(&[("GARDEN_SITE", "production"), ("GARDEN_DEEP", "true")]);
    assert_eq!(
        command_in(&approved(&mut garden, "burn", json!({})).0),
        "garden burn --kinds=pea --kinds=bean --site=production --deep --limit=10 --spacing=thin --supplier=local north"
    );
}

#[test]
fn a_default_that_cannot_be_typed_is_listed_beside_the_command() {
    let home = Workshop::new();
    let (question, ran) = approved(&mut home.connect_to_garden(&[]), "burn", json!({"all": true}));
    assert_has(
        &question,
        &["--spacing=thick", "`limit`, which is not given: `10`", "`mulch`, which is not given: `straw`"],
    );
    assert_eq!((&ran["limit"], &ran["cover"]), (&json!(10), &Value::Null));
}

#[test]
fn a_question_about_too_many_changes_names_them_too() {
    let home = Workshop::new();
    let variables = [("GARDEN_MCP_MAX_UNCONFIRMED_CHANGES", "0"), ("GARDEN_SITE", "production")];
    assert_has(
        &approved(&mut home.connect_to_garden(&variables), "water", json!({})).0,
        &["--site=production"],
    );
}

#[test]
fn a_computed_default_is_the_one_that_was_reviewed() {
    let home = Workshop::new();
    home.write("newest", "monday");
    let mut garden = home.connect_to_garden(&[]);
    garden.tools();
    home.write("newest", "tuesday");
    let (question, ran) = approved(&mut garden, "uproot", json!({}));
    assert_has(&question, &["Plant: `monday`", "--plant=monday"]);
    assert_eq!(ran, "monday");
}

#[test]
fn the_command_to_type_does_what_the_tool_would_but_meets_the_prompt() {
    let home = Workshop::new();
    let told = told_without_elicitation(home.program(GARDEN, &["mcp", "start"]), "reset", json!({}));
    let ran = typed(&home, told.lines().last().unwrap(), &[]);
    assert_eq!(ran, json!({"site": "staging", "gently": true, "yes": false}));
}

#[test]
fn an_excluded_arguments_variable_is_shown_to_the_person_alone() {
    let home = Workshop::new();
    let server = || {
        let mut server = home.program(GARDEN, &["mcp", "start"]);
        server.env("GARDEN_SUPPLIER", "https://me:CANARY@seeds");
        server
    };
    let (question, _) = approved(&mut Client::stdio(server(), Era::Modern), "burn", json!({}));
    assert_has(&question, &["`GARDEN_SUPPLIER=https://me:CANARY@seeds garden burn"]);
    let told = told_without_elicitation(server(), "burn", json!({}));
    assert_has(&told, &["with the real value"]);
    for text in [told, home.read(".local/state/garden/audit.jsonl")] {
        assert!(
            text.contains("GARDEN_SUPPLIER='[redacted]' garden burn") && !text.contains("CANARY"),
            "{text}"
        );
    }
}

#[test]
fn a_variable_that_help_hides_is_a_secret() {
    let home = Workshop::new();
    let (question, ran) =
        approved(&mut home.connect_to_garden(&[("GARDEN_PIN", "CANARY")]), "burn", json!({}));
    assert!(!question.contains("CANARY"), "{question}");
    assert_eq!(ran["seeds"]["pin"], "[redacted]");
}

#[test]
fn a_hidden_possible_value_is_refused_in_each_spelling() {
    let home = Workshop::new();
    let mut garden = home.connect_to_garden(&[]);
    for value in ["everything", "EVERYTHING", "lot"] {
        let reply = garden.call("weed", json!({"what": ["nettles", value]}));
        assert_has(reply.refusal(), &["`what`", r#"one of ["nettles"]"#]);
    }
    assert_eq!(printed(&garden.call("weed", json!({"what": ["Nettle"]}))), json!(["Nettles"]));
}

#[test]
fn a_fields_marks_hold_in_a_foreign_or_excluded_type() {
    let home = Workshop::new();
    let mut garden = home.connect_to_garden(&[("GARDEN_TOKEN", "CANARY")]);
    assert_eq!(input_names(&mut garden, "sync"), ["retries"]);
    assert!(input_names(&mut garden, "ping").is_empty());
    for tool in ["sync", "ping"] {
        assert_has(garden.call(tool, json!({"server": "other"})).refusal(), &["unknown input `server`"]);
        assert_eq!(
            printed(&garden.call(tool, json!({}))),
            json!({"server": null, "token": "[redacted]", "no_config": true, "retries": null})
        );
    }
}
