//! `cargo NAME mcp`, which cargo runs as `cargo-NAME NAME mcp`.

use std::process::Command;

use serde_json::{Value, json};
use testbed::{Client, Era};

use crate::support::*;

const PLUGIN: &str = env!("CARGO_BIN_EXE_cargo-stock");
const STYLES: [&str; 2] = ["STOCK_PARSES_ITS_NAME", "STOCK_DROPS_ITS_NAME"];

fn stock(home: &Workshop, style: &str, arguments: &[&str]) -> Command {
    let mut command = home.program(PLUGIN, &["stock"]);
    command.args(arguments).env(style, "1");
    command
}

#[test]
fn tools_have_no_prefix_and_run() {
    let home = Workshop::new();
    for style in STYLES {
        let mut client = Client::stdio(stock(&home, style, &["mcp", "start"]), Era::Modern);
        assert!(client.tool_names().ends_with(&["list".into(), "clear".into()]), "{style}");
        assert_has(client.call("list", json!({})).stdout(), &["Some(List)"]);
    }
}

#[test]
fn a_person_is_told_to_go_through_cargo() {
    let home = Workshop::new();
    for style in STYLES {
        let told = told_without_elicitation(stock(&home, style, &["mcp", "start"]), "clear", json!({}));
        assert_has(&told, &[":\ncargo stock clear"]);
    }
}

#[test]
fn mcp_stays_a_value_where_the_plugin_takes_one() {
    let home = Workshop::new();
    assert_has(&success(&mut stock(&home, STYLES[0], &["mcp"])), &[r#"item: Some("mcp")"#]);
    let mut client = Client::stdio(stock(&home, STYLES[0], &["mcp", "start"]), Era::Modern);
    assert_has(client.call("stock", json!({"item": "mcp"})).stdout(), &[r#"item: Some("mcp")"#]);
}

#[test]
fn started_without_its_name_it_keeps_the_old_tool_names() {
    let home = Workshop::new();
    let mut client = Client::stdio(home.program(PLUGIN, &["mcp", "start"]), Era::Modern);
    assert_eq!(client.tool_names(), ["stock", "stock_list", "stock_clear"]);
}

#[test]
fn help_shows_mcp_under_the_plugin() {
    assert_has(&success(&mut stock(&Workshop::new(), STYLES[0], &["--help"])), &["\n  mcp "]);
}

#[test]
fn its_entry_starts_it_as_cargo_would() {
    let home = Workshop::new();
    let install = || success(&mut stock(&home, STYLES[0], &["mcp", "install", "cursor"]));
    install();
    let config: Value = home.read(".cursor/mcp.json").parse().unwrap();
    assert_eq!(
        config["mcpServers"]["cargo-stock"]["args"].as_array().unwrap()[..3],
        ["stock", "mcp", "start"]
    );
    assert_has(&install(), &["up to date"]);
}
