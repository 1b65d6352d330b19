//! `#[mcp(stdin)]`.

use serde_json::{Value, json};
use testbed::{Client, Era, accept};

use crate::support::*;

fn records(home: &Workshop) -> Vec<Value> {
    home.read(".local/state/depot/audit.jsonl").lines().map(|line| line.parse().unwrap()).collect()
}

#[test]
fn a_child_reads_it_whole_while_it_prints() {
    let home = Workshop::new();
    let text = "闲云\0\r\n".repeat(30_000);
    let reply = home.connect_to_depot(&["--max-output-bytes", "1000000"]).call("cat", json!({"stdin": text}));
    assert_eq!(reply.stdout().len(), text.len());
    assert!(reply.stdout() == text);
}

#[test]
fn without_it_standard_input_is_empty() {
    assert_eq!(Workshop::new().connect_to_depot(&[]).call("cat", json!({})).stdout(), "");
}

#[test]
fn a_handler_gets_it_from_its_context() {
    let home = Workshop::new();
    assert_eq!(printed(&home.connect_to_depot(&[]).call("echo", json!({"stdin": "a\nb"})))["stdin"], "a\nb");
}

#[test]
fn a_tool_without_the_mark_does_not_take_it() {
    let home = Workshop::new();
    let reply = home.connect_to_depot(&[]).call("load_nothing", json!({"stdin": "a"}));
    assert_has(reply.refusal(), &["unknown input `stdin`"]);
}

#[test]
fn the_question_shows_it_escaped() {
    let home = Workshop::new();
    for era in [Era::Modern, Era::Legacy] {
        let reply = Client::stdio(home.depot(&[]), era).call_answering(
            "load",
            json!({"stdin": "a\n`b`"}),
            |question| {
                assert_has(question, &[r"- Standard input: `a\n\x60b\x60`"]);
                accept()
            },
        );
        assert_eq!(reply.stdout(), "a\n`b`");
    }
}

#[test]
fn an_approval_does_not_survive_a_change_to_it() {
    let home = Workshop::new();
    let mut depot = home.connect_to_depot(&[]);
    for (approved, sent) in [(json!("a"), json!("b")), (json!("a"), json!(null)), (json!(null), json!("a"))] {
        let state = ask(&mut depot, "load", json!({"stdin": approved}));
        assert!(answer(&mut depot, "load", json!({"stdin": sent}), &state, accept()).is_question());
    }
    assert!(records(&home).iter().all(|record| record["event"] == "finished"));
}

#[test]
fn one_too_long_to_show_is_refused_rather_than_cut() {
    let home = Workshop::new();
    let reply = home.connect_to_depot(&[]).call("load", json!({"stdin": "x".repeat(40_000)}));
    assert_has(reply.refusal(), &["Nothing ran", "over 32 KiB"]);
}

#[test]
fn one_past_the_request_limit_is_refused() {
    let home = Workshop::new();
    let reply = home.connect_to_depot(&[]).call("cat", json!({"stdin": "x".repeat(1 << 20)}));
    assert_has(reply.0["error"]["message"].as_str().unwrap(), &["`max_request_bytes`", "nothing ran"]);
}

#[test]
fn the_audit_log_keeps_its_ends_and_its_hash() {
    let home = Workshop::new();
    let mut depot = home.connect_to_depot(&[]);
    depot.call("load_quietly", json!({"stdin": "abc"}));
    depot.call("load_quietly", json!({"stdin": format!("first{}last", "x".repeat(100_000))}));
    let records = records(&home);
    let sha256 = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
    assert_eq!(records[0]["stdin"], json!({"bytes": 3, "sha256": sha256}));
    assert_eq!(records[0]["arguments"], json!({"stdin": "abc"}));
    let kept = records[2]["arguments"]["stdin"].as_str().unwrap();
    assert!(kept.starts_with("first") && kept.ends_with("last") && kept.len() < 5000);
    assert_eq!((&records[2]["abridged"], &records[2]["stdin"]["bytes"]), (&json!(true), &json!(100_009)));
}

#[test]
fn the_command_for_a_person_pipes_it_in() {
    let told = told_without_elicitation(Workshop::new().depot(&[]), "load", json!({"stdin": "a b"}));
    assert_has(&told, &["printf %s 'a b' | depot load"]);
}
