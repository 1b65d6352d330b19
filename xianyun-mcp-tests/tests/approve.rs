//! `mcp approve`, for a client that cannot ask.
#![cfg(target_os = "linux")]

use std::fs;
use std::io::{Read, Write};
use std::process::Stdio;

use serde_json::json;
use testbed::{Client, Era, HttpServer, eventually};

use crate::support::*;

const QUESTIONS: &str = ".local/state/workshop/approvals";

fn mute(workshop: &Workshop, route: Route, flags: &[&str]) -> Session {
    workshop.connect(route, flags).with_capabilities(json!({}))
}

/// Runs it on a pseudo-terminal, types `answer` at its prompt, and gives what the person saw.
fn approve_after(workshop: &Workshop, meanwhile: impl FnOnce(), answer: &str) -> String {
    let mut script = workshop.program("script", &["-qc", r#""$WORKSHOP" mcp approve"#, "/dev/null"]);
    script.env("WORKSHOP", env!("CARGO_BIN_EXE_workshop")).env("SHELL", "/bin/sh");
    let mut script = script.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut keys, mut screen) = (script.stdin.take().unwrap(), script.stdout.take().unwrap());
    let (mut seen, mut byte) = (Vec::new(), [0]);
    while !seen.ends_with(b"[y/N] ") && !seen.ends_with(b"none] ") && screen.read_exact(&mut byte).is_ok() {
        seen.extend(byte);
    }
    meanwhile();
    // With no question it has ended already.
    let _ = writeln!(keys, "{answer}");
    screen.read_to_end(&mut seen).unwrap();
    script.wait().unwrap();
    String::from_utf8(seen).unwrap()
}

fn approve(workshop: &Workshop, answer: &str) -> String {
    approve_after(workshop, || {}, answer)
}

#[track_caller]
fn assert_waits(client: &mut Client, tool: &str, arguments: serde_json::Value) {
    assert_has(
        client.call(tool, arguments).refusal(),
        &["Nothing ran", "`workshop mcp approve`", "A person can run this"],
    );
}

#[test]
fn a_yes_serves_the_same_call_once_and_is_audited() {
    everywhere(|workshop, route| {
        let mut client = mute(workshop, route, &[]);
        assert_waits(&mut client, "wipe", json!({}));
        assert_has(
            &approve(workshop, "y"),
            &["Wipes the workshop.", "`workshop wipe --yes all`", "Approved."],
        );
        assert!(workshop.marks().is_empty());
        assert_eq!(client.call("wipe", json!({})).exit_code(), 0);
        assert_waits(&mut client, "wipe", json!({}));
        assert_eq!(workshop.marks(), ["wiped all"]);
        assert_eq!(workshop.confirmations(), ["unsupported", "accepted", "unsupported"]);
        assert_has(&success(&mut workshop.command(&["mcp", "audit"])), &["(approved at a terminal)"]);
    });
}

#[test]
fn of_many_calls_at_once_one_runs() {
    let workshop = Workshop::new();
    let mut client = mute(&workshop, STDIO, &[]);
    assert_waits(&mut client, "wipe", json!({}));
    approve(&workshop, "y");
    for id in [(); 12].map(|()| client.start("wipe", json!({}))) {
        client.finish(id);
    }
    assert_eq!(workshop.marks().len(), 1);
}

#[test]
fn without_a_terminal_nothing_is_approved() {
    let workshop = Workshop::new();
    let mut client = mute(&workshop, STDIO, &[]);
    assert_waits(&mut client, "wipe", json!({}));
    workshop.write("answer", "y\n");
    let piped = workshop
        .command(&["mcp", "approve"])
        .stdin(fs::File::open(workshop.path("answer")).unwrap())
        .output()
        .unwrap();
    assert!(!piped.status.success());
    assert_has(&String::from_utf8(piped.stderr).unwrap(), &["no terminal"]);
    assert_waits(&mut client, "wipe", json!({}));
}

#[test]
fn only_a_yes_approves() {
    let workshop = Workshop::new();
    let mut client = mute(&workshop, STDIO, &[]);
    for answer in ["", "n", "yep", "1"] {
        assert_waits(&mut client, "wipe", json!({}));
        assert_has(&approve(&workshop, answer), &["nothing was approved"]);
    }
    assert_waits(&mut client, "wipe", json!({}));
}

#[test]
fn of_several_questions_the_chosen_one_is_approved() {
    let workshop = Workshop::new();
    let mut client = mute(&workshop, STDIO, &[]);
    for target in ["a", "b", "a"] {
        assert_waits(&mut client, "wipe", json!({"target": target}));
    }
    assert_has(&approve(&workshop, "y"), &["Question 2 of 2", "nothing was approved"]);
    approve(&workshop, "2");
    assert_waits(&mut client, "wipe", json!({"target": "a"}));
    assert_waits(&mut client, "inner_wipe", json!({"target": "b"}));
    assert_eq!(client.call("wipe", json!({"target": "b"})).exit_code(), 0);
}

#[test]
fn a_yes_does_not_serve_a_changed_review() {
    let workshop = Workshop::new();
    let mut client = mute(&workshop, STDIO, &[]);
    workshop.write("plan", "risky");
    assert_waits(&mut client, "apply", json!({}));
    approve(&workshop, "y");
    workshop.write("plan", "more risky");
    assert_waits(&mut client, "apply", json!({}));
}

#[test]
fn a_yes_serves_neither_another_caller_nor_another_server() {
    let workshop = Workshop::new();
    let tokens = ["token-of-the-first-caller", "token-of-the-second-caller"];
    workshop.write("tokens", format!("one {}\nother {}\n", tokens[0], tokens[1]));
    let mut server = workshop.command(&["mcp", "stream", "--port", "0", "--token-file", "tokens"]);
    server.stderr(Stdio::null());
    let server = HttpServer::start(server);
    let [mut one, mut other] =
        tokens.map(|token| Client::http(server.url(), Some(token), Era::Modern).with_capabilities(json!({})));
    assert_waits(&mut one, "wipe", json!({}));
    assert_has(&approve(&workshop, "y"), &["Caller: `one`"]);
    assert_waits(&mut other, "wipe", json!({}));
    assert_waits(&mut mute(&workshop, STDIO, &[]), "wipe", json!({}));
    assert_eq!(one.call("wipe", json!({})).exit_code(), 0);
}

#[test]
fn a_yes_expires_with_its_question() {
    let workshop = Workshop::new();
    let mut client = mute(&workshop, STDIO, &["--question-timeout", "2s"]);
    // On a busy machine the question may lapse before the yes.
    eventually("a yes is taken", || {
        assert_waits(&mut client, "wipe", json!({}));
        approve(&workshop, "y").contains("Approved.")
    });
    std::thread::sleep(std::time::Duration::from_secs(2));
    assert_waits(&mut client, "wipe", json!({}));
}

#[test]
fn a_yes_clears_the_count_of_unconfirmed_changes() {
    let workshop = Workshop::new();
    let mut client = mute(&workshop, STDIO, &["--max-unconfirmed-changes", "1"]);
    assert_eq!(client.call("mark", json!({"text": "a"})).exit_code(), 0);
    assert_waits(&mut client, "mark", json!({"text": "b"}));
    assert_has(&approve(&workshop, "y"), &["many changes"]);
    for text in ["b", "c"] {
        assert_eq!(client.call("mark", json!({"text": text})).exit_code(), 0);
    }
    assert_waits(&mut client, "mark", json!({"text": "d"}));
}

#[test]
fn a_repeated_call_does_not_void_the_question_that_is_being_read() {
    let workshop = Workshop::new();
    let mut client = mute(&workshop, STDIO, &[]);
    assert_waits(&mut client, "wipe", json!({}));
    approve_after(&workshop, || assert_waits(&mut client, "wipe", json!({})), "y");
    assert_eq!(client.call("wipe", json!({})).exit_code(), 0);
}

#[test]
fn a_servers_questions_end_with_it() {
    for signal in ["TERM", "KILL"] {
        let workshop = Workshop::new();
        let mut client = mute(&workshop, STDIO, &[]);
        assert_waits(&mut client, "wipe", json!({}));
        let stop = || {
            testbed::signal(client.pid(), signal);
            client.close();
        };
        assert_has(&approve_after(&workshop, stop, "y"), &["its server has stopped"]);
        assert_has(&approve(&workshop, "y"), &["No question is waiting"]);
        assert_eq!(fs::read_dir(workshop.path(QUESTIONS)).unwrap().count(), 0);
    }
}

#[test]
fn an_agent_cannot_fill_the_disk_with_questions() {
    let workshop = Workshop::new();
    let mut client = mute(&workshop, STDIO, &[]);
    (0..50).for_each(|target| assert_waits(&mut client, "wipe", json!({"target": target})));
    assert_eq!(fs::read_dir(workshop.path(QUESTIONS)).unwrap().count(), 32);
}
