//! The dispatch that `#[mcp(handlers)]` writes.

use serde_json::json;
use testbed::accept;

use crate::support::*;

#[test]
fn a_result_is_printed_and_gives_the_exit_code_in_a_child_and_in_process() {
    let home = Workshop::new();
    let mut garden = home.connect_to_garden(&[]);
    for tool in ["harvest", "forecast"] {
        for (count, exit_code) in [(2, 0), (0, 3)] {
            let reply = garden.call(tool, json!({"count": count}));
            assert_eq!((reply.data(), reply.exit_code()), (&json!({"count": count}), exit_code), "{tool}");
        }
    }
}

#[test]
fn a_handlers_error_reads_the_same_in_a_child_and_in_process() {
    let home = Workshop::new();
    let mut garden = home.connect_to_garden(&[]);
    for tool in ["harvest", "forecast"] {
        let reply = garden.call(tool, json!({"count": 100}));
        assert_eq!((reply.stderr(), reply.exit_code()), ("error: the basket is full\n", 1), "{tool}");
    }
}

#[test]
fn an_application_that_cannot_be_made_runs_nothing() {
    let home = Workshop::new();
    home.write("frost", "");
    assert_eq!(failure(&mut home.program(GARDEN, &["harvest", "1"])), "error: the ground is frozen\n");
}

#[test]
fn each_shape_of_group_leads_to_its_handler() {
    let home = Workshop::new();
    for (words, printed) in [
        (&["bed", "move", "east"][..], json!("east")),
        (&["shed", "clean"], json!("cleaned")),
        (&["pond", "clean"], json!("cleaned")),
        (&["pond", "--depth=2"], json!({"pond": 2})),
        (&["admin", "lock"], json!("Lock")),
        (&["weed", "nettles"], json!(["Nettles"])),
    ] {
        assert_eq!(success(&mut home.program(GARDEN, words)), format!("{printed}\n"));
    }
}

#[test]
fn a_groups_review_serves_the_commands_that_have_none() {
    let home = Workshop::new();
    let mut garden = home.connect_to_garden(&[]);
    for (tool, arguments, reason) in [
        ("bed_move", json!({"to": "east"}), "The group's review."),
        ("bed_dig", json!({}), "Its own review."),
    ] {
        let first = garden.request("tools/call", json!({"name": tool, "arguments": arguments}));
        assert_has(first.question(), &[reason]);
        assert_eq!(answer(&mut garden, tool, arguments, first.state(), accept()).exit_code(), 0);
    }
}

#[test]
fn a_fingerprint_that_no_child_can_get_is_refused_before_the_question() {
    let home = Workshop::new();
    for fingerprint in ["a\0b".to_owned(), "a".repeat(200_000)] {
        home.write("soil", fingerprint);
        let reply = home.connect_to_garden(&[]).request("tools/call", json!({"name": "bed_dig"}));
        assert_has(reply.refusal(), &["fingerprint", "give a hash"]);
    }
}
