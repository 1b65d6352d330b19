//! The setting `set`.

use serde_json::json;
use testbed::{Client, Era, accept};

use crate::support::*;

#[test]
fn an_excluded_argument_is_passed_to_every_tool() {
    let home = Workshop::new();
    let mut depot = home.connect_to_depot(&["--set", "profile=a,b=c"]);
    for tool in ["check_only", "install", "revert_preview"] {
        assert_eq!(printed(&depot.call(tool, json!({})))["profile"], "a,b=c", "{tool}");
    }
}

#[test]
fn a_pinned_input_is_no_longer_offered() {
    let home = Workshop::new();
    let mut depot = home.connect_to_depot(&["--set", "mode=quick", "--set", "features=[\"a\",\"b\"]"]);
    assert_has(depot.call("check", json!({"mode": "slow"})).refusal(), &["unknown input `mode`"]);
    assert_eq!(
        printed(&depot.call("build", json!({})))["command"]["Build"]["features"]["features"],
        json!(["a", "b"])
    );
}

#[test]
fn later_sources_add_to_earlier_ones() {
    let home = Workshop::new();
    home.write(".config/depot/cli.json", r#"{"mcp": {"set": {"profile": "file", "isolated": true}}}"#);
    let mut server = home.depot(&["--set", "profile=flag"]);
    server.env("DEPOT_MCP_SET", "mode=variable");
    let cli = printed(&Client::stdio(server, Era::Modern).call("check", json!({})));
    assert_eq!(
        json!([cli["profile"], cli["isolated"], cli["command"]["Check"]["mode"]]),
        json!(["flag", true, "variable"])
    );
}

#[test]
fn a_person_is_told_to_type_it_too() {
    let told = told_without_elicitation(Workshop::new().depot(&["--set", "profile=work"]), "load", json!({}));
    assert_has(&told, &["depot load --profile=work"]);
}

#[test]
fn a_secret_one_is_shown_nowhere() {
    let home = Workshop::new();
    let reply =
        home.connect_to_depot(&["--set", "token=CANARY"]).call_answering("revert", json!({}), |question| {
            assert_has(question, &["--token=[redacted]"]);
            accept()
        });
    assert_eq!(printed(&reply)["token"], "[redacted]");
    assert!(!home.read(".local/state/depot/audit.jsonl").contains("CANARY"));
}

#[test]
fn a_wrong_one_stops_the_server() {
    let home = Workshop::new();
    for (pin, words) in [
        ("profil=x", "did you mean `profile`"),
        ("profile", "expected `ID=VALUE`"),
        ("isolated=maybe", "takes true or false"),
        ("jobs=many", "invalid value 'many' for 'jobs'"),
    ] {
        assert_has(&failure(&mut home.depot(&["--set", pin])), &[words]);
    }
}

#[test]
fn it_cannot_undo_what_gives_a_tool_its_class() {
    let home = Workshop::new();
    for (pin, tools) in [("fix=true", "check_only"), ("dry_run=false", "revert_*,purge_preview")] {
        assert_has(&failure(&mut home.depot(&["--set", pin])), &["fixes it or is offered only without it"]);
        success(&mut home.depot(&["--set", pin, "--hide-tools", tools]));
    }
}
