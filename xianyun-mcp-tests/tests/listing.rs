//! A list that fits `max_listing_bytes`, and the `help` tool.

use serde_json::{Value, json};
use testbed::real_clients::{Answer, Endpoint, RealClient};

use crate::support::*;

/// Too little for the depot's whole list, and enough for its brief one.
const BRIEF: [&str; 2] = ["--max-listing-bytes", "12000"];

#[test]
fn a_list_that_fits_is_whole_and_has_no_help() {
    let home = Workshop::new();
    let mut depot = home.connect_to_depot(&[]);
    assert!(!depot.tool_names().contains(&"help".into()));
    assert!(depot.call("help", json!({"tool": "check"})).error_code().is_some());
}

#[test]
fn at_any_limit_each_command_stays_a_tool_of_its_class() {
    let home = Workshop::new();
    let class = |tool: &Value| {
        let read_only = tool["annotations"]["readOnlyHint"] == true;
        (tool["name"].clone(), read_only, !read_only && tool["annotations"]["destructiveHint"] != false)
    };
    let whole: Vec<_> = home.connect_to_depot(&[]).tools().iter().map(class).collect();
    for limit in (4000..16_000).step_by(1000) {
        let mut depot = home.connect_to_depot(&["--max-listing-bytes", &limit.to_string()]);
        let reply = depot.request("tools/list", json!({}));
        assert!(reply.0.to_string().len() <= limit, "{limit}");
        assert!(depot.tools().iter().map(class).take(whole.len()).eq(whole.iter().cloned()), "{limit}");
    }
}

#[test]
fn a_brief_tool_has_its_required_inputs_and_points_to_help() {
    let home = Workshop::new();
    let tool = listed(&mut home.connect_to_depot(&BRIEF), "exec_other");
    assert_eq!(tool["description"], "List programs, or run one. `help` lists its other inputs (1).");
    let schema = &tool["inputSchema"];
    assert_eq!(schema["properties"].as_object().unwrap().keys().collect::<Vec<_>>(), ["command"]);
    assert_eq!((&schema["required"], &schema["additionalProperties"]), (&json!(["command"]), &json!(true)));
}

#[test]
fn a_brief_tool_has_the_inputs_of_which_one_is_required() {
    assert_eq!(input_names(&mut Workshop::new().connect_to_depot(&BRIEF), "add"), ["file", "package"]);
}

#[test]
fn inputs_are_checked_as_if_they_were_listed() {
    let home = Workshop::new();
    let mut depot = home.connect_to_depot(&BRIEF);
    assert_has(depot.call("check_only", json!({"fix": true})).refusal(), &["unknown input `fix`"]);
    assert_has(depot.call("check_only", json!({"jobs": -1})).refusal(), &["`jobs` is out of range"]);
}

#[test]
fn help_gives_the_whole_schema_and_the_long_help() {
    let home = Workshop::new();
    let reply = home.connect_to_depot(&BRIEF).call("help", json!({"tool": "check"}));
    assert_eq!(
        reply.data()["description"],
        "Check files\n\nEach is read once.\n\nExample: depot check a.txt"
    );
    let mut whole = listed(&mut home.connect_to_depot(&[]), "check")["inputSchema"].take();
    whole["properties"]["mode"]["description"] = "How to check\n\nThe mode `rewrite` implies `--fix`.".into();
    assert_eq!(reply.data()["inputSchema"], whole);
}

#[test]
fn help_knows_only_the_tools_on_offer() {
    let home = Workshop::new();
    let mut depot = home.connect_to_depot(&["--read-only", "--max-listing-bytes", "3000"]);
    assert_eq!(depot.call("help", json!({"tool": "cat"})).data()["name"], "cat");
    assert_has(depot.call("help", json!({"tool": "revert"})).refusal(), &["no help on"]);
    assert_has(depot.call("help", json!({"tool": "cut"})).refusal(), &["did you mean `cat`"]);
    assert_has(depot.call("help", json!({})).refusal(), &["`tool` is required"]);
}

#[test]
fn a_limit_that_no_list_fits_stops_the_server() {
    let said = failure(&mut Workshop::new().depot(&["--max-listing-bytes", "1024"]));
    assert_has(&said, &["22 tools", "`max_listing_bytes` is 1024", "`hide_tools`"]);
}

#[test]
fn tools_and_hide_tools_take_globs() {
    let home = Workshop::new();
    let mut depot = home.connect_to_depot(&["--tools", "revert*,c?t", "--hide-tools", "*_all"]);
    assert_eq!(depot.tool_names(), ["revert", "revert_preview", "cat"]);
    assert_has(depot.call("revert_all", json!({})).refusal(), &["`hide_tools`"]);
    assert_has(&failure(&mut home.depot(&["--hide-tools", "nothing_*"])), &["`nothing_*`", "matches none"]);
}

#[test]
fn the_official_clients_send_unlisted_inputs_and_take_help_and_pictures() {
    let home = Workshop::new();
    for client in [RealClient::Python2, RealClient::Python1, RealClient::TypeScript2, RealClient::TypeScript1]
    {
        let Some(mut session) = client.connect(Endpoint::Stdio(&home.depot(&BRIEF))) else { return };
        assert_eq!(session.tools[0]["inputSchema"]["properties"], json!({}), "{client:?}");
        let checked = session.call("check", json!({"files": ["a"], "jobs": 3}), Answer::Decline);
        assert_has(checked.structured["stdout"].as_str().unwrap(), &[r#""files":["a"]"#, r#""jobs":3"#]);
        let help = session.call("help", json!({"tool": "check"}), Answer::Decline);
        assert_eq!(help.structured["data"]["inputSchema"]["properties"]["files"]["type"], "array");
        assert!(!session.call("draw", json!({}), Answer::Decline).is_error);
    }
}
