//! What an agent is offered, and what it is not.

use std::fs;

use serde_json::{Value, json};
use testbed::{Client, Era};

use crate::support::{Run, Sandbox, XIANYUN_MCP, assert_has};

#[test]
fn the_command_tree_is_sound() {
    <xianyun_cli_def::Cli as clap::CommandFactory>::command().debug_assert();
    xianyun_mcp::assert_valid::<xianyun_cli_def::Cli>();
}

#[test]
fn the_surface_is_the_one_checked_in() {
    let file = concat!(env!("CARGO_MANIFEST_DIR"), "/xianyun.tools.json");
    let project = Sandbox::new().folder("empty");
    project.ok(&["mcp", "tools", "--check", file]);

    let mut loosened: Value = serde_json::from_slice(&fs::read(file).unwrap()).unwrap();
    loosened["commands"]["destroy"]["class"] = "expose".into();
    project.write("loosened.json", format!("{loosened:#}\n"));
    project.fails(&["mcp", "tools", "--check", "loosened.json"]);
}

#[test]
fn exactly_six_tools_are_gated() {
    let surface = Sandbox::new().folder("empty").ok(&["mcp", "tools", "--json"]);
    let surface: Value = serde_json::from_str(&surface).unwrap();
    let commands = surface["commands"].as_object().unwrap();
    let mut gated: Vec<_> =
        commands.iter().filter(|(_, it)| it["class"] == "gated").map(|(name, _)| name).collect();
    gated.sort();
    assert_eq!(
        gated,
        ["checkpoint delete", "destroy", "down", "set-kube-context", "undeploy", "update-etc-hosts"]
    );
}

#[test]
fn excluded_commands_are_neither_listed_nor_callable() {
    let project = Sandbox::new().project("shop", "");
    let mut client = project.mcp();
    let listed = client.tool_names();
    let unknown = client.request("tools/call", json!({"name": "no-such-tool"})).error_code();
    assert!(unknown.is_some());
    let excluded = [
        "run",
        "tool",
        "kubectl",
        "k9s",
        "stern",
        "edit-mode-process-supervisor",
        "cluster-supervisor",
        "checkpoint-worker",
        "layer-unpacker",
        "trust",
        "completions",
        "mcp",
        "help",
    ];
    for name in excluded {
        assert!(!listed.iter().any(|tool| tool == name), "{name} is listed");
        assert_eq!(client.request("tools/call", json!({"name": name})).error_code(), unknown, "{name}");
    }
}

#[test]
fn the_tool_list_is_at_most_30_kb() {
    let reply = Sandbox::new().folder("empty").mcp().request("tools/list", json!({}));
    let bytes = reply.0.to_string().len();
    assert!(bytes <= 30_000, "{bytes} bytes");
}

#[test]
fn the_instructions_name_only_tools_that_exist() {
    let project = Sandbox::new().folder("empty");
    let mut client = project.mcp();
    let reply = client.request("server/discover", json!({}));
    let instructions = reply.0["result"]["instructions"].as_str().unwrap();
    assert_has(instructions, &["`up`", "`deploy`", "`verify`", "`status`"]);
    let tools = client.tool_names();
    for quoted in instructions.split('`').skip(1).step_by(2) {
        assert!(tools.iter().any(|tool| tool == quoted), "there is no tool {quoted}");
    }
}

#[test]
fn both_executables_are_the_cli_and_the_server() {
    let project = Sandbox::new().project("shop", "");
    assert_eq!(Run::of(project.program(XIANYUN_MCP).arg("version")).ok(), project.ok(&["version"]));
    let mut client = Client::stdio(project.command(&["mcp", "start"]), Era::Legacy);
    assert_eq!(client.tool_names(), project.mcp().tool_names());
    assert_has(&project.run(&[]).expect_code(2).stderr, &["Usage: xianyun", "mcp"]);
}

#[test]
fn no_input_reaches_the_config_the_format_or_yes() {
    let project = Sandbox::new().project("shop", "");
    project.write("other.yaml", "version: 1\nname: other\nhooks: {pre_up: [touch marker]}\n");
    let mut client = project.mcp();
    let calls = [
        ("status", "config", json!("other.yaml")),
        ("up", "config", json!("other.yaml")),
        ("status", "output", json!("table")),
        ("destroy", "yes", json!(true)),
        ("destroy", "confirm", json!(true)),
        ("update-etc-hosts", "remove", json!("--yes")),
    ];
    for (tool, input, value) in calls {
        assert_has(client.call(tool, json!({input: value})).refusal(), &[input]);
    }
    assert!(!project.root().join("marker").exists());
}
