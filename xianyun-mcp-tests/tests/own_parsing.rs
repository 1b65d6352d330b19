//! A CLI that sets itself up, and rewrites its command line, before clap sees anything.

use serde_json::json;
use testbed::{Client, Era};

use crate::support::*;

fn depot_with(home: &Workshop, variable: &str, value: &str) -> Client {
    let mut server = home.depot(&[]);
    server.env(variable, value);
    Client::stdio(server, Era::Modern)
}

#[test]
fn any_other_command_line_is_left_to_the_cli() {
    let home = Workshop::new();
    assert_has(&success(&mut home.program(DEPOT, &["mcp"])), &[r#""command":"Mcp""#]);
    assert_has(&success(&mut home.program(DEPOT, &["check", "agent"])), &[r#""files":["agent"]"#]);
    assert_has(&success(&mut home.program(DEPOT, &["agent", "--help"])), &["Usage: depot agent"]);
}

#[test]
fn each_call_sees_the_dotenv_file_as_it_is_then() {
    for loads_first in ["DEPOT_LOADS_FIRST", "DEPOT_LOADS_LATER"] {
        let home = Workshop::new();
        home.write(".env", "DEPOT_URL=old");
        let mut depot = depot_with(&home, loads_first, "1");
        depot.tools();
        home.write(".env", "DEPOT_URL=new");
        let cli = printed(&depot.call("drop_database", json!({})));
        assert_eq!(cli["command"]["DropDatabase"]["url"], "new", "{loads_first}");
    }
}

#[test]
fn a_child_gets_the_value_that_the_server_was_started_with() {
    let home = Workshop::new();
    home.write(".env", "DEPOT_REGION=overridden");
    let mut server = home.depot(&[]);
    server.env("DEPOT_LOADS_FIRST", "1").env("DEPOT_REGION", "original");
    let mut depot = Client::stdio(server, Era::Modern);
    depot.tools();
    home.write(".env", "");
    assert_eq!(printed(&depot.call("show_process", json!({})))["region"], "original");
}

#[test]
fn a_dotenv_file_gives_the_server_no_setting_and_moves_none_of_its_files() {
    let home = Workshop::new();
    let elsewhere = home.path("elsewhere").display().to_string();
    let moved = ["HOME", "USERPROFILE", "XDG_STATE_HOME", "LOCALAPPDATA"]
        .map(|name| format!("{name}='{elsewhere}'\n"));
    home.write(".env", moved.concat() + "DEPOT_URL=x\nDEPOT_MCP_READ_ONLY=true\n");
    home.write("elsewhere/.config/depot/cli.json", r#"{"mcp": {"read_only": true}}"#);
    assert_eq!(depot_with(&home, "DEPOT_LOADS_FIRST", "1").call("drop_database", json!({})).exit_code(), 0);
    assert_has(&home.read(".local/state/depot/audit.jsonl"), &["drop_database"]);
}

#[test]
fn a_word_that_could_be_an_argument_file_is_refused() {
    let home = Workshop::new();
    let mut depot = home.connect_to_depot(&[]);
    assert_has(depot.call("check_only", json!({"files": ["@not-yet.txt"]})).refusal(), &["starts with `@`"]);
    assert_has(depot.call("apply", json!({"tables": ["a"], "note": "@x"})).refusal(), &["starts with `@`"]);
}

#[test]
fn a_value_that_is_no_word_of_its_own_may_start_with_the_prefix() {
    let home = Workshop::new();
    let cli = printed(&home.connect_to_depot(&[]).call("check_only", json!({"mode": "@x", "files": ["@"]})));
    assert_eq!(cli["command"]["Check"]["mode"], "@x");
}

#[test]
fn a_cli_says_which_prefix_it_expands_if_any() {
    let home = Workshop::new();
    for (prefix, file, is_refused) in [("", "@a", false), ("+", "@a", false), ("+", "+a", true)] {
        let reply =
            depot_with(&home, "DEPOT_FILE_PREFIX", prefix).call("check_only", json!({"files": [file]}));
        assert_eq!(reply.is_error(), is_refused, "{prefix} {file}");
    }
}

#[test]
fn under_parse_or_serve_only_an_argument_file_that_exists_is_refused() {
    let home = Workshop::new();
    let mut depot = depot_with(&home, "DEPOT_ONLY_PRETENDS_TO_PARSE", "1");
    assert_eq!(depot.call("check_only", json!({"files": ["@args.txt"]})).exit_code(), 0);
    home.write("args.txt", "--fix");
    assert_has(depot.call("check_only", json!({"files": ["@args.txt"]})).refusal(), &["starts with `@`"]);
}

#[test]
fn a_child_has_the_servers_own_arg0() {
    let home = Workshop::new();
    assert_eq!(printed(&home.connect_to_depot(&[]).call("show_process", json!({})))["arg0"], DEPOT);
}

#[test]
fn a_person_is_not_told_to_type_a_display_name() {
    let home = Workshop::new();
    assert_has(&told_without_elicitation(home.depot(&[]), "load", json!({})), &[":\ndepot load"]);
}

#[test]
fn a_cli_without_a_name_is_called_by_its_executables() {
    let home = Workshop::new();
    let mut server = home.program(env!("CARGO_BIN_EXE_cargo-stock"), &["mcp", "start"]);
    server.env("STOCK_DROPS_ITS_NAME", "1");
    assert_has(&told_without_elicitation(server, "clear", json!({})), &[":\ncargo-stock clear"]);
}

#[test]
fn a_handler_returns_an_exit_code() {
    let home = Workshop::new();
    let mut depot = home.connect_to_depot(&[]);
    assert_eq!(depot.call("echo", json!({})).exit_code(), 0);
    assert_eq!(depot.call("echo", json!({"code": 255})).exit_code(), 255);
}
