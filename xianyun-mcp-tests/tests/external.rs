//! An external subcommand as a gated tool's list.

use serde_json::json;
use testbed::accept;

use crate::support::*;

#[test]
fn the_person_sees_every_word_and_the_command_gets_it() {
    let home = Workshop::new();
    let arguments = json!({"with": "x", "jobs": 2, "command": ["pytest", "--profile=a b", "--"]});
    let reply = home.connect_to_depot(&[]).call_answering("run", arguments, |question| {
        assert_has(question, &["`depot run --jobs=2 --with=x pytest '--profile=a b' --`"]);
        accept()
    });
    let cli = printed(&reply);
    assert_eq!(cli["command"]["Run"]["program"], json!({"Other": ["pytest", "--profile=a b", "--"]}));
    assert_eq!(cli["profile"], json!(null));
}

#[test]
fn a_gated_command_may_leave_its_list_out() {
    let home = Workshop::new();
    let reply = home.connect_to_depot(&[]).call_answering("run", json!({}), |_| accept());
    assert_eq!(printed(&reply)["command"]["Run"]["program"], json!(null));
}

#[test]
fn under_an_exposed_command_it_is_a_gated_tool_of_its_own() {
    let home = Workshop::new();
    let mut depot = home.connect_to_depot(&[]);
    assert_has(depot.call("exec", json!({"command": ["ls"]})).refusal(), &["unknown input `command`"]);
    assert_has(depot.call("exec_other", json!({"command": []})).refusal(), &["at least 1"]);
    ask(&mut depot, "exec_other", json!({"command": ["ls"]}));
}

#[test]
fn it_never_names_a_built_in_subcommand() {
    let home = Workshop::new();
    let reply = home.connect_to_depot(&[]).call("run", json!({"command": ["shell"]}));
    assert_has(reply.refusal(), &["another subcommand"]);
}
