//! Secrets stay out of questions, records and results, and cannot be used to hide anything else.

use serde_json::json;
use testbed::{accept, decline};

use crate::support::*;

#[test]
fn a_secret_reaches_its_command_and_nothing_else() {
    everywhere(|workshop, route| {
        let mut client = workshop.connect(route, &[]);
        let secrets =
            json!({"password": "hunter\"2 CANARY", "pin": 48213, "extra": {"title": "inner CANARY"}});
        let mut seen = String::new();
        for tool in ["login", "inner_login"] {
            for panic in [false, true] {
                let mut arguments = secrets.clone();
                arguments["panic"] = panic.into();
                let reply = client.call_answering(tool, arguments, |question| {
                    seen += question;
                    accept()
                });
                assert_has(reply.text(), &["[redacted]"]);
                seen += reply.text();
            }
        }
        seen += client.call_answering("login", secrets, |_| decline()).text();
        for wrong in [
            json!({"passwrod": "CANARY"}),
            json!({"password": "x y", "pin": "CANARY"}),
            json!({"password": "x y", "extra": {"title": "x y", "count": "CANARY"}}),
        ] {
            seen += client.call("login", wrong).refusal();
        }

        assert_eq!(workshop.marks(), ["hunter\"2 CANARY"; 2]);
        seen += &(workshop.read(AUDIT_LOG)
            + &client.http.as_ref().map(|server| server.log()).unwrap_or_default());
        assert!(!seen.contains("CANARY") && !seen.contains("48213"), "{seen}");
    });
}

#[test]
fn the_servers_own_secrets_reach_no_child_and_no_result() {
    everywhere(|workshop, route| {
        let mut server = workshop.server(route, &[]);
        server.env("WORKSHOP_KEY", "CANARY").env(renamed::FINGERPRINT_VARIABLE, "stale").env("PLAIN", "kept");
        let mut client = Session::start(server, route);
        let child = client.call("surroundings", json!({}));
        assert_has(child.stdout(), &["PLAIN=kept"]);
        assert!(
            ["WORKSHOP_KEY", "WORKSHOP_MCP_TOKEN", "stale"].iter().all(|name| !child.stdout().contains(name)),
            "{child:?}"
        );
        assert_has(
            client.call("inner_surroundings", json!({})).stdout(),
            &["WORKSHOP_KEY=[redacted]", "WORKSHOP_MCP_TOKEN=[redacted]"],
        );
        for secret in [TOKEN, "the-workshops-own-secret"] {
            client.call("mark", json!({"text": secret}));
            assert!(!workshop.read(AUDIT_LOG).contains(secret));
        }
    });
}

#[test]
fn a_secret_is_hidden_however_it_came_to_the_command() {
    let workshop = Workshop::new();
    let mut server = workshop.server(STDIO, &[]);
    server.env("WORKSHOP_SALT", "CANARY of the environment");
    let mut client = Session::start(server, STDIO);
    let reply = client.call_answering("login", json!({"password": "x y", "pin": 48213.0}), |_| accept());
    assert_has(reply.stdout(), &["Some([redacted]) None [redacted]"]);
    assert_has(client.call("surroundings", json!({})).stdout(), &["WORKSHOP_SALT=[redacted]"]);
}

#[test]
fn a_chosen_secret_blanks_no_part_of_a_question_or_a_record() {
    everywhere(|workshop, route| {
        let mut client = workshop.connect(route, &[]);
        for password in ["--panic", "panic", "login"] {
            let mut asked = String::new();
            client.call_answering("login", json!({"password": password, "panic": true}), |question| {
                asked += question;
                decline()
            });
            let command = "workshop login '--password=[redacted]' --panic";
            assert_has(&asked, &[command]);
            let record = workshop.audit().pop().unwrap();
            assert_eq!(record["command"], command);
            assert_eq!(record["arguments"], json!({"password": "[redacted]", "panic": true}));
        }

        workshop.write("plan", "a risky change to production");
        let reply = client.call("apply", json!({"key": "production"}));
        assert_has(reply.refusal(), &["Nothing ran", "would show the value of a secret input"]);
        assert!(workshop.marks().is_empty());
    });
}

#[test]
fn too_many_secrets_are_refused() {
    let workshop = Workshop::new();
    let reply = workshop.connect(STDIO, &[]).call("login", json!({"password": "line\n".repeat(257)}));
    assert_has(reply.refusal(), &["Nothing ran", "more than 256"]);
}
