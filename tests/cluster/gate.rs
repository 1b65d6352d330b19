//! That a gated command waits for a person, at a terminal and over MCP. The hosts file shows
//! whether it ran.

use std::fs;
use std::io::Write;
use std::process::Stdio;

use serde_json::json;
use testbed::real_clients::{Answer, Endpoint, RealClient};
use testbed::{Client, Era, accept};
use xianyun_cli_def::consequence;

use crate::support::{HOSTS, Run, Sandbox, TestProject, XIANYUN, XIANYUN_MCP, assert_has};

fn shop() -> TestProject {
    Sandbox::new().project("shop", "hostnames: [shop.test]")
}

fn has_run(project: &TestProject) -> bool {
    fs::read_to_string(project.sandbox.hosts_file()).unwrap() != HOSTS
}

#[test]
fn a_terminal_and_a_client_are_told_the_same_consequence() {
    let project = shop();
    let mut client = project.mcp();
    let cases = [
        ("down", consequence::DOWN),
        ("destroy", consequence::DESTROY),
        ("update-etc-hosts", consequence::UPDATE_ETC_HOSTS),
    ];
    for (command, consequence) in cases {
        assert_has(&project.fails(&[command]), &[consequence, "no terminal", "--yes"]);
        let id = client.start(command, json!({}));
        assert_has(client.finish(id).question(), &[consequence]);
    }
    assert!(!has_run(&project));
}

#[test]
fn at_a_terminal_only_yes_goes_ahead() {
    let project = shop();
    for (typed, goes_ahead) in [("\n", false), ("no\n", false), ("Y\n", true)] {
        // `script` gives the command a terminal.
        let mut script = project.program("script");
        script.args(["-qec", "\"$XIANYUN\" update-etc-hosts", "/dev/null"]).env("XIANYUN", XIANYUN);
        let mut child = script.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut keyboard = child.stdin.take().unwrap();
        keyboard.write_all(typed.as_bytes()).unwrap();
        let output = child.wait_with_output().unwrap();
        assert_has(&String::from_utf8_lossy(&output.stdout), &["Add: 127.0.0.1 shop.test", "[y/N]"]);
        assert_eq!((output.status.success(), has_run(&project)), (goes_ahead, goes_ahead), "{typed:?}");
    }
}

#[test]
fn a_client_that_cannot_ask_gets_the_command_for_a_person() {
    let project = shop();
    let reply = project.mcp().with_capabilities(json!({})).call("update-etc-hosts", json!({}));
    assert_has(reply.refusal(), &["xianyun update-etc-hosts"]);
    assert!(!reply.refusal().contains("--yes"));
    assert!(!has_run(&project));
}

#[test]
fn an_approval_does_not_survive_a_change_to_the_file() {
    for era in [Era::Modern, Era::Legacy] {
        let project = shop();
        let mut client = Client::stdio(project.program(XIANYUN_MCP), era);
        let id = client.start("update-etc-hosts", json!({}));
        let edit = || project.configure("hostnames: [shop.test] # any change at all");
        let outcome = if era == Era::Modern {
            let asked = client.finish(id);
            edit();
            let retry = client.retry("update-etc-hosts", json!({}), asked.state(), accept());
            client.finish(retry).0
        } else {
            let asked = client.wait_for(|message| message["method"] == "elicitation/create");
            edit();
            client.send(json!({"id": asked["id"], "result": accept()}));
            client.wait_for(|message| message["id"] == id || message["method"] == "elicitation/create")
        };
        assert!(!has_run(&project), "{outcome}");
    }
}

#[test]
fn a_command_refuses_a_file_swapped_in_after_the_review() {
    let project = shop();
    for command in [&["update-etc-hosts", "--yes"][..], &["destroy", "--yes"], &["down", "--yes"], &["up"]] {
        let mut swapped = project.command(command);
        swapped.env(xianyun_mcp::FINGERPRINT_VARIABLE, "that of another file");
        assert_has(&Run::of(&mut swapped).fails(), &["changed after this call was reviewed"]);
    }
    assert!(!has_run(&project) && !project.sandbox.state().exists());
}

#[test]
fn the_official_clients_accept_decline_and_cannot_ask() {
    for real in [RealClient::Python2, RealClient::Python1, RealClient::TypeScript2, RealClient::TypeScript1] {
        let project = shop();
        let server = project.program(XIANYUN_MCP);
        let Some(mut mute) = real.connect_without_elicitation(Endpoint::Stdio(&server)) else { return };
        assert!(mute.call("update-etc-hosts", json!({}), Answer::Accept).is_error, "{real:?}");

        let mut client = real.connect(Endpoint::Stdio(&server)).unwrap();
        assert_eq!(client.call("status", json!({}), Answer::Decline).structured["data"]["state"], "absent");
        let declined = client.call("update-etc-hosts", json!({}), Answer::Decline);
        assert_has(&declined.text, &["aborted at the user's request"]);
        assert!(!has_run(&project), "{real:?}");
        let accepted = client.call("update-etc-hosts", json!({}), Answer::Accept);
        assert_has(&accepted.questions[0], &["127.0.0.1 shop.test"]);
        assert!(!accepted.is_error && has_run(&project), "{real:?}");
    }
}
