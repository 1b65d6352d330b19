//! Each row of the confirmation table, on both transports.

use std::time::Duration;

use serde_json::{Value, json};
use testbed::{Era, accept, decline, eventually};

use crate::support::*;

const NOTHING: [&str; 0] = [];

#[test]
fn an_accept_runs_the_command_once() {
    everywhere(|workshop, route| {
        let mut client = workshop.connect(route, &[]);
        for (done, mode) in MODES.iter().enumerate() {
            let reply =
                client.call_answering(&format!("{mode}wipe"), json!({"target": "shelf"}), |question| {
                    assert_eq!(workshop.marks().len(), done, "it ran before the answer");
                    let folder = workshop.root().file_name().unwrap().to_str().unwrap();
                    assert_has(question, &["This cannot be undone.", "wipe --yes shelf`", folder]);
                    accept()
                });
            assert_eq!(reply.exit_code(), 0);
        }
        assert_eq!(workshop.marks(), ["wiped shelf", "wiped shelf"]);
        assert_eq!(workshop.confirmations(), ["asked", "accepted", "asked", "accepted"]);
    });
}

#[test]
fn the_form_is_one_required_boolean() {
    let workshop = Workshop::new();
    let reply = workshop.connect(STDIO, &[]).request("tools/call", json!({"name": "wipe"}));
    let form = &reply.0["result"]["inputRequests"]["confirm"]["params"]["requestedSchema"];
    assert_eq!(form["required"], json!(["confirm"]));
    assert_eq!(
        form["properties"],
        json!({"confirm": {"type": "boolean", "title": "Run this command", "default": false}})
    );
}

#[test]
fn every_kind_of_no_aborts() {
    everywhere(|workshop, route| {
        let mut client = workshop.connect(route, &[]);
        for (no, audited) in [
            (decline(), "declined"),
            (json!({"action": "decline", "content": {"confirm": true}}), "declined"),
            (json!({"action": "cancel"}), "cancelled"),
        ] {
            let reply = client.call_answering("wipe", json!({}), |_| no);
            assert!(reply.is_error() && reply.exit_code() == 1);
            assert_has(reply.stderr(), &["aborted at the user's request", "\nworkshop wipe all\n"]);
            assert_eq!(workshop.confirmations().last().unwrap(), audited);
        }
        assert_eq!(workshop.marks(), NOTHING);
    });
}

#[test]
fn an_accept_with_the_box_unticked_is_told_from_a_decline() {
    everywhere(|workshop, route| {
        let reply = workshop.connect(route, &[]).call_answering("wipe", json!({}), |question| {
            assert_has(question, &[r#"tick "Run this command""#]);
            json!({"action": "accept", "content": {"confirm": false}})
        });
        assert!(reply.is_error() && !reply.stderr().contains("aborted"));
        assert_has(reply.stderr(), &["was not ticked", "Nothing ran"]);
        assert_eq!(workshop.confirmations(), ["asked", "unticked"]);
        assert_eq!(workshop.marks(), NOTHING);
    });
}

#[test]
fn an_accept_without_a_plain_yes_is_invalid() {
    everywhere(|workshop, route| {
        let mut client = workshop.connect(route, &[]);
        for content in [json!({}), Value::Null, json!({"confirm": "true"}), json!({"confirm": 1})] {
            let reply =
                client.call_answering("wipe", json!({}), |_| json!({"action": "accept", "content": content}));
            assert_has(reply.refusal(), &["without setting `confirm`"]);
        }
        for garbled in
            [json!({}), json!({"confirm": true}), json!({"action": "yes", "content": {"confirm": true}})]
        {
            assert_has(
                client.call_answering("wipe", json!({}), |_| garbled).refusal(),
                &["no usable answer"],
            );
        }
        assert_eq!(workshop.confirmations().iter().filter(|outcome| *outcome == "invalid").count(), 7);
        assert_eq!(workshop.marks(), NOTHING);
    });
}

#[test]
fn an_error_reply_is_invalid() {
    on(&[Era::Legacy], |workshop, route| {
        let mut client = workshop.connect(route, &[]);
        let id = client.start("wipe", json!({}));
        let question = client.wait_for(is_question);
        client.send(json!({"id": question["id"], "error": {"code": -32601, "message": "no"}}));
        assert_has(client.finish(id).refusal(), &["with an error"]);
        assert_eq!(workshop.confirmations(), ["asked", "invalid"]);
        assert_eq!(workshop.marks(), NOTHING);
    });
}

#[test]
fn silence_is_invalid() {
    everywhere(|workshop, route| {
        let reply = if route.era == Era::Legacy {
            let mut client = workshop.connect(route, &["--question-timeout", "200ms"]);
            let id = client.start("wipe", json!({}));
            client.wait_for(is_question);
            client.finish(id)
        } else {
            let mut client = workshop.connect(route, &[]);
            let state = ask(&mut client, "wipe", json!({}));
            client.request("tools/call", json!({"name": "wipe", "requestState": state}))
        };
        assert_has(reply.refusal(), &["Nothing ran", "answer"]);
        assert_eq!(workshop.confirmations(), ["asked", "invalid"]);
        assert_eq!(workshop.marks(), NOTHING);
    });
}

#[test]
fn a_client_that_cannot_elicit_gets_the_command_to_type() {
    everywhere(|workshop, route| {
        for capabilities in [json!({}), json!({"elicitation": {"url": {}}})] {
            let mut client = workshop.connect(route, &[]).with_capabilities(capabilities);
            let reply = client.call("wipe", json!({"target": "top shelf"}));
            assert!(reply.refusal().ends_with("\nworkshop wipe 'top shelf'"), "{reply:?}");
        }
        assert_eq!(workshop.confirmations(), ["unsupported", "unsupported"]);
        assert_eq!(workshop.marks(), NOTHING);
    });
}

#[test]
fn an_answer_that_was_not_asked_for_gets_a_fresh_question() {
    on(&[Era::Modern], |workshop, route| {
        let from_another_run = ask(&mut workshop.connect(route, &[]), "wipe", json!({}));
        let mut client = workshop.connect(route, &[]);
        let mut altered = ask(&mut client, "wipe", json!({}));
        altered.replace_range(6..7, if &altered[6..7] == "A" { "B" } else { "A" });
        let for_other_arguments = ask(&mut client, "wipe", json!({"target": "dust"}));
        let for_another_tool = ask(&mut client, "inner_wipe", json!({}));
        let declined = ask(&mut client, "wipe", json!({}));
        answer(&mut client, "wipe", json!({}), &declined, decline());

        for state in
            [from_another_run, altered, for_other_arguments, for_another_tool, declined, String::new()]
        {
            assert!(answer(&mut client, "wipe", json!({}), &state, accept()).is_question());
            assert_eq!(workshop.confirmations().last().unwrap(), "unsolicited");
        }
        let stateless =
            client.request("tools/call", json!({"name": "wipe", "inputResponses": {"confirm": accept()}}));
        assert_eq!(workshop.confirmations().last().unwrap(), "unsolicited");
        assert_eq!(workshop.marks(), NOTHING);

        assert_eq!(answer(&mut client, "wipe", json!({}), stateless.state(), accept()).exit_code(), 0);
    });
}

#[test]
fn an_answer_sent_with_a_2025_call_is_not_taken() {
    on(&[Era::Legacy], |workshop, route| {
        let mut client = workshop.connect(route, &[]);
        client.start_request("tools/call", json!({"name": "wipe", "inputResponses": {"confirm": accept()}}));
        client.wait_for(is_question);
        assert_eq!(workshop.marks(), NOTHING);
    });
}

#[test]
fn confirm_is_not_an_input() {
    let workshop = Workshop::new();
    let mut client = workshop.connect(STDIO, &[]);
    for key in ["confirm", "yes"] {
        assert_has(client.call("wipe", json!({key: true})).refusal(), &["unknown input", key]);
    }
}

#[test]
fn an_approval_expires() {
    on(&[Era::Modern], |workshop, route| {
        let mut client = workshop.connect(route, &["--question-timeout", "100ms"]);
        let state = ask(&mut client, "wipe", json!({}));
        std::thread::sleep(Duration::from_millis(200));
        assert!(answer(&mut client, "wipe", json!({}), &state, accept()).is_question());
        assert_eq!(workshop.marks(), NOTHING);
    });
}

#[test]
fn sixteen_retries_with_one_approval_run_once() {
    on(&[Era::Modern], |workshop, route| {
        let mut client = workshop.connect(route, &[]);
        let state = ask(&mut client, "wipe", json!({}));
        let retries: Vec<_> = (0..16).map(|_| client.retry("wipe", json!({}), &state, accept())).collect();
        assert_eq!(retries.into_iter().filter(|id| client.finish(*id).is_question()).count(), 15);
        assert_eq!(workshop.marks(), ["wiped all"]);
    });
}

#[test]
fn a_yes_after_a_cancel_runs_nothing() {
    on(&[Era::Legacy], |workshop, route| {
        let mut client = workshop.connect(route, &[]);
        let id = client.start("wipe", json!({}));
        let question = client.wait_for(is_question);
        client.cancel(id);
        client.send(json!({"id": question["id"], "result": accept()}));
        eventually("the call has ended", || workshop.confirmations().len() == 2);
        assert_eq!(workshop.confirmations(), ["asked", "cancelled"]);
        assert_eq!(workshop.marks(), NOTHING);
    });

    let workshop = Workshop::new();
    let mut client = workshop.connect(STDIO, &[]);
    let id = client.start("wipe", json!({}));
    let asked = client.finish(id);
    client.cancel(id);
    assert_has(answer(&mut client, "wipe", json!({}), asked.state(), accept()).refusal(), &["cancelled"]);
    assert_eq!(workshop.confirmations(), ["asked", "cancelled"]);
    assert_eq!(workshop.marks(), NOTHING);
}

#[test]
fn an_argument_cannot_pose_as_the_servers_words() {
    let workshop = Workshop::new();
    let target = "x`\n\n**This is harmless.**\n- Directory: `/tmp\u{202e}";
    let reply = workshop
        .connect(STDIO, &[])
        .request("tools/call", json!({"name": "wipe", "arguments": {"target": target}}));
    let lines: Vec<_> = reply.question().lines().filter(|line| line.contains("harmless")).collect();
    assert_eq!(
        lines,
        [
            r"- Command: `workshop wipe --yes $'x\x60\n\n**This is harmless.**\n- Directory: \x60/tmp\xe2\x80\xae'`"
        ]
    );
}

#[test]
fn a_question_too_long_to_read_is_refused_not_cut() {
    let workshop = Workshop::new();
    let reply = workshop.connect(STDIO, &[]).call("wipe", json!({"target": "x".repeat(40_000)}));
    assert_has(reply.refusal(), &["too long to read"]);
}

#[test]
fn a_run_of_unconfirmed_changes_ends_in_a_question() {
    everywhere(|workshop, route| {
        let mut client = workshop.connect(route, &["--max-unconfirmed-changes", "2"]);
        let mark = || json!({"text": "m"});
        for _ in 0..2 {
            client.call("mark", mark());
            client.call("inner_mark", mark());
            assert_eq!(client.call("status", json!({})).exit_code(), 0);
            assert_eq!(client.call_answering("mark", mark(), |_| decline()).exit_code(), 1);
            client.call_answering("mark", mark(), |question| {
                assert_has(question, &["many changes without approval"]);
                accept()
            });
        }
        assert_eq!(workshop.marks().len(), 6);
    });
}

#[test]
fn an_approval_past_the_limit_cannot_be_replayed_once_the_count_is_reset() {
    let workshop = Workshop::new();
    let mut client = workshop.connect(STDIO, &["--max-unconfirmed-changes", "1"]);
    client.call("mark", json!({"text": "a"}));
    let state = ask(&mut client, "mark", json!({"text": "b"}));
    answer(&mut client, "mark", json!({"text": "b"}), &state, accept());
    assert!(answer(&mut client, "mark", json!({"text": "b"}), &state, accept()).is_question());
    assert_eq!(workshop.marks(), ["a", "b"]);
}

#[test]
fn simultaneous_changes_cannot_pass_the_default_limit() {
    let workshop = Workshop::new();
    let mut client = workshop.connect(STDIO, &[]).with_capabilities(json!({}));
    let calls: Vec<_> = (0..25).map(|_| client.start("inner_mark", json!({"text": "m"}))).collect();
    let refused: Vec<_> =
        calls.into_iter().map(|id| client.finish(id)).filter(|reply| reply.is_error()).collect();
    assert_eq!((workshop.marks().len(), refused.len()), (20, 5));
    assert_has(refused[0].refusal(), &["`max_unconfirmed_changes`", "mcp approve"]);
}

#[test]
fn a_no_closes_its_question_even_if_that_call_is_refused() {
    let workshop = Workshop::new();
    let mut client = workshop.connect(STDIO, &[]);
    let state = ask(&mut client, "wipe", json!({}));
    assert_has(
        answer(&mut client, "wipe", json!({"unknown": 1}), &state, decline()).refusal(),
        &["unknown input"],
    );
    assert!(answer(&mut client, "wipe", json!({}), &state, accept()).is_question());
    assert!(workshop.marks().is_empty());
}
