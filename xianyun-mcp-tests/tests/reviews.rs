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

#[test]
fn an_unchanging_call_is_audited_but_not_counted() {
    let workshop = Workshop::new();
    workshop.write("plan", "dry");
    let mut session = workshop.connect(STDIO, &["--max-unconfirmed-changes", "1"]);
    for (tool, arguments) in [("apply", json!({})), ("mark", json!({"text": "a"})), ("apply", json!({}))] {
        assert_eq!(session.call(tool, arguments).exit_code(), 0);
    }
    assert_eq!(workshop.confirmations().len(), 3);
    ask(&mut session, "mark", json!({"text": "b"}));
}

#[test]
fn an_unchanging_call_still_asks_when_its_review_demands_it() {
    let workshop = Workshop::new();
    workshop.write("plan", "dry, but risky");
    ask(&mut workshop.connect(STDIO, &[]), "apply", json!({}));
}

#[test]
fn an_app_sets_its_own_default_for_the_limit_and_help_shows_it() {
    let workshop = Workshop::new();
    let mut server = workshop.server(STDIO, &[]);
    server.env("WORKSHOP_CHANGE_LIMIT", "0");
    ask(&mut Session::start(server, STDIO), "mark", json!({"text": "a"}));
    let help = success(workshop.command(&["mcp", "start", "--help"]).env("WORKSHOP_CHANGE_LIMIT", "100"));
    assert_has(&help, &["before a person is asked [default: 100]"]);
}

/// Runs `workshop ask` on a pseudo-terminal, and gives what the person saw.
#[cfg(target_os = "linux")]
fn ask_at_a_terminal(workshop: &Workshop, answer: &str) -> String {
    workshop.write("answer", answer);
    let mut script = workshop.program("script", &["-qc", r#""$WORKSHOP" ask"#, "/dev/null"]);
    script.env("WORKSHOP", env!("CARGO_BIN_EXE_workshop")).env("SHELL", "/bin/sh");
    let output = script.stdin(std::fs::File::open(workshop.path("answer")).unwrap()).output().unwrap();
    String::from_utf8(output.stdout).unwrap()
}

#[test]
#[cfg(target_os = "linux")]
fn at_a_terminal_only_a_yes_goes_ahead() {
    for (answer, runs) in [("y\n", 1), (" YES\n", 1), ("\n", 0), ("yep\n", 0)] {
        let workshop = Workshop::new();
        workshop.write("plan", "risky\n\x1b[2J`x`");
        let seen = ask_at_a_terminal(&workshop, answer);
        assert_has(&seen, &["Applies the plan.", "The plan is risky.", r"Plan: risky\n\x1b[2J`x`", "[y/N]"]);
        assert_eq!(workshop.marks().len(), runs, "{answer:?}");
    }
}

#[test]
fn without_a_terminal_nobody_is_asked() {
    let workshop = Workshop::new();
    workshop.write("plan", "risky");
    assert_eq!(failure(&mut workshop.command(&["ask"])), "Error: NoTerminal\n");
}
