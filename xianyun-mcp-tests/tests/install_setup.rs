//! What `mcp install` gives the server: variables, settings and time.

use std::process::Command;

use serde_json::{Value, json};
use testbed::{Client, Era};

use crate::support::*;

fn install(home: &Workshop, client: &str, arguments: &[&str]) -> Command {
    let mut command = home.program(DEPOT, &["agent", "install", client, "--file", "config"]);
    command.args(arguments);
    command
}

fn entry(home: &Workshop) -> Value {
    home.read("config").parse::<Value>().unwrap()["mcpServers"]["depot"].take()
}

#[test]
fn an_entry_works_when_started_with_an_empty_environment() {
    let home = Workshop::new();
    home.write(".config/depot/cli.json", r#"{"mcp": {"hide_tools": ["draw"]}}"#);
    success(
        install(&home, "cursor", &["--env", "DEPOT_URL=db", "--", "--set", "profile=work"])
            .env("DEPOT_REGION", "north"),
    );

    let (entry, text) = (entry(&home), |value: &Value| value.as_str().unwrap().to_owned());
    let mut server = Command::new(text(&entry["command"]));
    server.args(entry["args"].as_array().unwrap().iter().map(text)).current_dir(std::env::temp_dir());
    server
        .env_clear()
        .envs(entry["env"].as_object().unwrap().iter().map(|(name, value)| (name, text(value))));
    let mut depot = Client::stdio(server, Era::Modern);
    assert!(!depot.tool_names().contains(&"draw".into()));
    assert_eq!(printed(&depot.call("show_process", json!({})))["region"], "north");
    let cli = printed(&depot.call("drop_database", json!({})));
    assert_eq!(json!([cli["profile"], cli["command"]["DropDatabase"]["url"]]), json!(["work", "db"]));
    assert_has(&success(&mut home.program(DEPOT, &["agent", "audit"])), &["drop-database"]);
}

#[test]
fn only_named_variables_that_the_shell_has_set_are_copied() {
    let home = Workshop::new();
    home.write(".env", "DEPOT_REGION=from-the-project");
    let variables = [("DEPOT_LOADS_FIRST", "1"), ("OTHER", "1"), ("ASKED", "a=b")];
    let said = success(install(&home, "cursor", &["--env", "ASKED"]).envs(variables));
    let env = &entry(&home)["env"];
    assert_eq!(json!([env["DEPOT_REGION"], env["OTHER"], env["ASKED"]]), json!([null, null, "a=b"]));
    assert_has(&said, &["`PATH`, `ASKED`"]);
}

#[test]
#[cfg(unix)]
fn the_path_loses_its_relative_folders() {
    let home = Workshop::new();
    success(install(&home, "cursor", &[]).env("PATH", "bin:/usr/bin::.:/opt/bin"));
    assert_eq!(entry(&home)["env"]["PATH"], "/usr/bin:/opt/bin");
}

#[test]
fn the_timeout_covers_the_question_and_the_longest_command() {
    let home = Workshop::new();
    let print = |client, settings: &[&str]| {
        success(
            home.program(env!("CARGO_BIN_EXE_released"), &["mcp", "install", client, "--print", "--"])
                .args(settings),
        )
    };
    assert_has(&print("codex", &[]), &["tool_timeout_sec = 1500\n"]);
    assert_has(&print("vscode", &["--timeout", "1h"]), &[r#""timeout": 3900000"#]);
    assert_has(&print("zed", &[]), &[r#""timeout": 600,"#]);
    assert_has(&print("zed", &["--read-only", "--timeout", "1m"]), &[r#""timeout": 360,"#]);
}

#[test]
fn a_timeout_in_the_entry_is_the_users_own() {
    let home = Workshop::new();
    let printed = success(&mut install(&home, "codex", &["--print"]));
    let (start, _) = printed.split_once("tool_timeout_sec").unwrap();
    home.write("config", format!("{start}tool_timeout_sec = 600\n"));
    let said = success(install(&home, "codex", &[]).env("DEPOT_REGION", "north"));
    assert_has(&said, &["Updated", "of 600 was kept, but a call can need 900"]);
    assert_has(&home.read("config"), &["tool_timeout_sec = 600\n", r#"DEPOT_REGION = "north""#]);
}

#[test]
fn opencodes_one_list_is_updated_like_a_command_and_its_arguments() {
    let home = Workshop::new();
    success(&mut install(&home, "opencode", &["--", "--read-only"]));
    let written = home.read("config");
    home.write("config", written.replace(DEPOT, "/moved/depot"));
    success(&mut install(&home, "opencode", &[]));
    assert_eq!(home.read("config"), written);
    success(&mut install(&home, "opencode", &["--env", "A=b", "--", "--timeout=1m"]));
    let entry = home.read("config").parse::<serde_json::Value>().unwrap()["mcp"]["depot"].take();
    let command = entry["command"].as_array().unwrap();
    assert_eq!(
        (command.len(), &command[5], &entry["environment"]["A"]),
        (6, &"--timeout=1m".into(), &"b".into())
    );
}

#[test]
fn a_value_in_the_entry_is_replaced_only_when_asked() {
    let home = Workshop::new();
    success(install(&home, "cursor", &[]).env("DEPOT_REGION", "north"));
    let said = success(install(&home, "cursor", &[]).env("DEPOT_REGION", "south"));
    assert_has(&said, &["up to date", "--env DEPOT_REGION replaces it"]);
    success(install(&home, "cursor", &["--env", "DEPOT_REGION"]).env("DEPOT_REGION", "south"));
    assert_eq!(entry(&home)["env"]["DEPOT_REGION"], "south");
}

#[test]
fn a_shorter_timeout_of_the_users_is_kept_and_pointed_out() {
    let home = Workshop::new();
    success(&mut install(&home, "vscode", &[]));
    home.write("config", home.read("config").replace("900000", "1000"));
    assert_has(&success(&mut install(&home, "vscode", &[])), &["`timeout` of 1000 was kept"]);
    assert_eq!(entry(&home)["timeout"], 1000);
}

#[test]
fn settings_stay_until_others_are_given() {
    let home = Workshop::new();
    let settings = |given: &[&str]| {
        success(install(&home, "cursor", &["--"]).args(given));
        entry(&home)["args"].as_array().unwrap()[4..].to_vec()
    };
    assert_eq!(settings(&["--read-only"]), ["--read-only"]);
    assert_eq!(settings(&[]), ["--read-only"]);
    assert_eq!(settings(&["--tools", "cat"]), ["--tools", "cat"]);
}

#[test]
fn an_entry_that_would_not_work_is_not_written() {
    let home = Workshop::new();
    for (arguments, words) in [
        (&["--", "--nonsense"][..], "not those of `start`"),
        (&["--", "--timeout", "5"], "a duration with its unit"),
        (&["--", "--set", "profil=x"], "did you mean `profile`"),
        (&["--", "--tools", "nothing"], "not a tool"),
        (&["--", "--cwd", "/"], "give --cwd before"),
        (&["--", "--audit-log", "log"], "absolute path"),
        (&["--", "--set", "profile=${X}"], "for a variable"),
        (&["--env", "DEPOT_MCP_TIMEOUT=5"], "a duration with its unit"),
        (&["--env", "UNSET_HERE"], "`UNSET_HERE` is not set"),
        (&["--env", "=x"], "a variable's name"),
        (&["--env", "ODD"], "the value of `ODD`"),
    ] {
        assert_has(&failure(install(&home, "cursor", arguments).env("ODD", "${X}")), &[words]);
        assert!(!home.path("config").exists());
    }
}
