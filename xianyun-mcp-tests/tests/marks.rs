//! `also`, `fixed(...)`, `without`, `only`, `foreign`, `rename_all`, and globals that are declared twice.

use serde_json::{Value, json};
use testbed::accept;

use crate::support::*;

#[test]
fn further_tools_follow_their_command_and_names_take_the_roots_case() {
    let names = "check check_only revert revert_preview revert_all apply install drop_database cat load load_quietly \
                 load_nothing echo build run exec exec_other draw add show_process admin_purge purge_preview";
    assert_eq!(Workshop::new().connect_to_depot(&[]).tool_names(), names.split(' ').collect::<Vec<_>>());
}

#[test]
fn a_preview_of_a_gated_command_runs_unasked() {
    let home = Workshop::new();
    let cli = printed(&home.connect_to_depot(&["--read-only"]).call("revert_preview", json!({})));
    assert_eq!(
        (&cli["command"]["Revert"]["dry_run"], &cli["command"]["Revert"]["yes"]),
        (&json!(true), &json!(true))
    );
}

#[test]
fn a_further_tool_says_what_sets_it_apart() {
    let home = Workshop::new();
    let mut depot = home.connect_to_depot(&[]);
    assert_eq!(
        listed(&mut depot, "revert_preview")["description"],
        "Undo migrations. Always with `dry_run` = true."
    );
    assert_eq!(listed(&mut depot, "revert_all")["description"], "Undo them all");
}

#[test]
fn a_gated_group_binds_further_tools_too() {
    ask(&mut Workshop::new().connect_to_depot(&[]), "purge_preview", json!({}));
}

#[test]
fn commands_that_share_a_struct_have_their_own_inputs() {
    let home = Workshop::new();
    let mut depot = home.connect_to_depot(&[]);
    for (tool, inputs) in [
        ("revert", "commit dry_run for_real jobs note steps tables"),
        ("revert_preview", "for_real jobs note steps tables"),
        ("revert_all", "note"),
        ("apply", "commit dry_run for_real jobs note tables"),
    ] {
        assert_eq!(input_names(&mut depot, tool).join(" "), inputs, "{tool}");
    }
}

#[test]
fn an_input_cannot_override_a_fixed_argument() {
    let home = Workshop::new();
    let reply = home.connect_to_depot(&[]).call("revert_preview", json!({"for_real": true}));
    assert_has(reply.refusal(), &["`dry_run` would not reach the command"]);
}

#[test]
fn an_input_cannot_change_the_default_of_a_left_out_argument() {
    let home = Workshop::new();
    let mut depot = home.connect_to_depot(&[]);
    assert_has(depot.call("check_only", json!({"mode": "rewrite"})).refusal(), &["would also change `fix`"]);
    assert_eq!(printed(&depot.call("check", json!({"mode": "rewrite"})))["command"]["Check"]["fix"], true);
}

#[test]
fn a_default_that_no_input_caused_is_no_reason_to_refuse() {
    let cli = printed(&Workshop::new().connect_to_depot(&[]).call("add", json!({"package": "a"})));
    assert_eq!(
        json!([cli["command"]["Add"]["tries"], cli["command"]["Add"]["mirrors"]]),
        json!([1, ["a", "b"]])
    );
}

#[test]
fn a_missing_group_is_told_by_its_inputs() {
    let reply = Workshop::new().connect_to_depot(&[]).call("add", json!({}));
    assert_has(reply.refusal(), &["one of `package`, `file`"]);
}

#[test]
fn the_command_for_a_person_keeps_what_the_tools_marks_fix() {
    let home = Workshop::new();
    assert_has(
        &told_without_elicitation(home.depot(&[]), "revert_all", json!({})),
        &["depot revert --steps=99"],
    );
}

#[test]
fn an_approval_of_one_tool_does_not_run_another_of_the_same_command() {
    let home = Workshop::new();
    let mut depot = home.connect_to_depot(&[]);
    let state = ask(&mut depot, "revert", json!({"steps": 99}));
    assert!(answer(&mut depot, "revert_all", json!({}), &state, accept()).is_question());
}

#[test]
fn a_global_that_is_declared_again_is_one_input() {
    let home = Workshop::new();
    let cli = printed(&home.connect_to_depot(&[]).call("install", json!({"jobs": 2, "isolated": true})));
    assert_eq!(cli["command"]["Install"], json!({"jobs": 2, "isolated": true, "profile": null}));
}

#[test]
fn an_excluded_global_is_not_reached_through_its_second_declaration() {
    assert_eq!(input_names(&mut Workshop::new().connect_to_depot(&[]), "install"), ["isolated", "jobs"]);
}

#[test]
fn a_foreign_types_arguments_come_from_clap() {
    let home = Workshop::new();
    let mut depot = home.connect_to_depot(&[]);
    assert_eq!(input_names(&mut depot, "build"), ["features", "jobs", "verbose"]);
    let cli = printed(&depot.call("build", json!({"features": ["a", "-b"], "verbose": 2})));
    let expected = json!({"features": ["a", "-b"], "verbose": 2, "registry": null, "unstable": false});
    assert_eq!(cli["command"]["Build"]["features"], expected);
}

#[test]
fn a_description_is_the_short_help_or_the_one_for_agents_and_tells_what_an_input_needs() {
    let check = listed(&mut Workshop::new().connect_to_depot(&[]), "check");
    assert_eq!(check["description"], "Check files");
    assert_eq!(check["inputSchema"]["properties"]["mode"]["description"], "How to check");
    assert_eq!(
        check["inputSchema"]["properties"]["strict"]["description"],
        "Words for agents. Needs `mode`."
    );
}

#[test]
fn check_shows_each_mark_that_a_reviewed_file_lacks() {
    let home = Workshop::new();
    let surface: Value = success(&mut home.program(DEPOT, &["agent", "tools", "--json"])).parse().unwrap();
    for (parent, key, shown) in [
        ("", "command", r#"+  "command": "agent""#),
        ("/commands/revert", "also", r#"+    "revert_preview": {"#),
        ("/commands/revert/also/revert_preview/fixed", "dry_run", r#"+        "dry_run": true"#),
        ("/commands/revert/also/revert_all", "without", r#"+        "for_real""#),
        ("/commands/apply", "without", r#"+    "steps""#),
        ("/commands/cat", "stdin", r#"+  "stdin": true"#),
        ("/commands/build", "foreign", r#"+  "foreign": ["#),
        ("/commands/draw", "produces", r#"+  "produces": "image/png""#),
        ("/commands/drop-database", "tool", r#"+  "tool": "drop_database""#),
        ("/commands", "run *", "+++ depot run * (now)"),
    ] {
        let mut reviewed = surface.clone();
        reviewed.pointer_mut(parent).unwrap().as_object_mut().unwrap().remove(key).unwrap();
        home.write("tools.json", reviewed.to_string());
        assert_has(
            &failure(&mut home.program(DEPOT, &["agent", "tools", "--check", "tools.json"])),
            &[shown],
        );
    }
}
