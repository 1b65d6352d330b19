//! The manual says what the server does.

use serde_json::json;

use crate::support::*;

const SETTINGS: &str = include_str!("../../docs/settings.md");

fn example(page: &str, language: &str) -> String {
    let (_, rest) = page.split_once(&format!("```{language}\n")).unwrap();
    rest.split_once("```").unwrap().0.to_owned()
}

#[test]
fn the_settings_page_lists_every_setting_with_its_default() {
    let help = success(&mut Workshop::new().command(&["mcp", "stream", "--help"]));
    let mut flags: Vec<_> = help.split("\n      --").skip(1).collect();
    flags.retain(|flag| !flag.starts_with("no-auth") && !flag.starts_with("page-size"));
    assert_eq!(flags.len(), SETTINGS.lines().filter(|line| line.starts_with("| `")).count());
    for flag in flags {
        let key = flag.split([' ', '[']).next().unwrap().replace('-', "_");
        let default = flag.split_once("[default: ").and_then(|(_, rest)| rest.split(']').next());
        let number = default.filter(|default| default.starts_with(|c: char| c.is_ascii_digit()));
        assert_has(SETTINGS, &[&format!("| `{key}` | {}", number.unwrap_or_default())]);
    }
}

#[test]
fn the_example_settings_file_is_valid() {
    let workshop = Workshop::new();
    workshop.write(".config/workshop/cli.json", example(SETTINGS, "json"));
    success(&mut workshop.server(STDIO, &[]));
}

#[test]
fn the_example_question_has_the_real_ones_form() {
    let workshop = Workshop::new();
    let reply = workshop.connect(STDIO, &[]).request("tools/call", json!({"name": "wipe"}));
    let shown = example(include_str!("../../docs/confirmation.md"), "text")
        .replace("shop destroy --yes", "workshop wipe --yes all")
        .replace("shop destroy", "workshop wipe")
        .replace("Deletes every order", "Wipes the workshop");
    assert_has(reply.question(), &[shown.split_once("/home").unwrap().0]);
}

#[test]
fn the_audit_page_lists_every_field() {
    let workshop = Workshop::new();
    workshop.connect(STDIO, &[]).call("mark", json!({}));
    for field in workshop.audit()[0].as_object().unwrap().keys() {
        assert_has(include_str!("../../docs/audit.md"), &[&format!("`{field}`")]);
    }
}
