//! What was reviewed is what runs.

use serde_json::json;
use testbed::{Era, accept, decline};

use crate::support::*;

#[test]
fn a_review_decides_whether_to_ask_and_adds_to_the_question() {
    everywhere(|workshop, route| {
        let mut client = workshop.connect(route, &[]);
        workshop.write("plan", "tidy");
        assert_eq!(client.call("apply", json!({})).exit_code(), 0);
        workshop.write("plan", "risky `x`\ny");
        client.call_answering("inner_apply", json!({}), |question| {
            assert_has(question, &["The plan is risky.", r"- Plan: `risky \x60x\x60\ny`"]);
            accept()
        });
        assert_eq!(workshop.marks(), ["applied tidy", "applied risky `x`", "y"]);
    });
}

#[test]
fn an_approval_does_not_survive_a_change() {
    everywhere(|workshop, route| {
        let mut client = workshop.connect(route, &[]);
        for changed in ["more risky", "tidy"] {
            workshop.write("plan", "risky");
            let reply = client.call_answering("apply", json!({}), |_| {
                workshop.write("plan", changed);
                accept()
            });
            match route.era {
                Era::Modern => assert_has(reply.question(), &[changed]),
                Era::Legacy => assert_has(reply.refusal(), &["has changed since it was asked"]),
            }
        }
        assert!(workshop.marks().is_empty());
    });
}

#[test]
fn a_no_stands_when_the_reason_to_ask_has_gone() {
    everywhere(|workshop, route| {
        workshop.write("plan", "risky");
        workshop.connect(route, &[]).call_answering("apply", json!({}), |_| {
            workshop.write("plan", "tidy");
            decline()
        });
        assert!(workshop.marks().is_empty());
    });
}

#[test]
fn a_file_swapped_after_a_review_that_asked_nothing_is_caught() {
    let workshop = Workshop::new();
    let mut client = workshop.connect(STDIO, &[]);
    for mode in MODES {
        workshop.write("plan", "tidy");
        workshop.write("next-plan", "risky");
        assert_has(client.call(&format!("{mode}apply"), json!({})).stderr(), &["changed since its review"]);
    }
    assert!(workshop.marks().is_empty());
}

#[test]
fn a_review_that_fails_refuses_the_call() {
    let workshop = Workshop::new();
    assert_has(
        workshop.connect(STDIO, &[]).call("apply", json!({})).refusal(),
        &["did not run", "cannot read the plan"],
    );
    assert_eq!(workshop.audit().len(), 1);
}

#[test]
fn a_server_without_its_reviewer_does_not_start() {
    let said = failure(Workshop::new().server(STDIO, &[]).env("WORKSHOP_WITHOUT_REVIEWER", "1"));
    assert_has(&said, &["`apply`", "no reviewer"]);
}
