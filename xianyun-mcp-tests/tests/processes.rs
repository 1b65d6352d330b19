//! How commands end: cancellation, timeouts, the queue, and the server's own stop.

use serde_json::json;
use testbed::{eventually, is_alive};

use crate::support::*;

#[test]
fn cancelling_leaves_no_grandchild_and_frees_the_turn() {
    everywhere(|workshop, route| {
        let mut client = workshop.connect(route, &["--max-concurrent", "1"]);
        let id = client.start("hang", json!({"stubborn": true}));
        let pids = workshop.pids(2);
        client.cancel(id);
        wait_until_gone(&pids);
        assert_eq!(client.call("mark", json!({"text": "next"})).exit_code(), 0);
        eventually("the end is recorded", || {
            workshop.audit().iter().any(|record| record["exit_code"] == 143)
        });
    });
}

#[test]
fn a_timeout_gives_124_and_the_output_so_far() {
    let workshop = Workshop::new();
    let mut client = workshop.connect(STDIO, &[]);
    let calls = [("rush", false), ("inner_rush", false), ("inner_rush", true)]
        .map(|(tool, blocking)| client.start(tool, json!({"blocking": blocking})));
    for id in calls {
        let reply = client.finish(id);
        assert_eq!((reply.exit_code(), reply.stdout()), (124, "so far so good\n"));
        assert_has(reply.stderr(), &["timed out after 3s", "incomplete", "outcome is uncertain"]);
    }
    assert_eq!(workshop.pids(3).into_iter().filter(|pid| *pid != client.pid() && is_alive(*pid)).count(), 0);
    assert_eq!(workshop.connect(STDIO, &["--timeout", "100ms"]).call("hang", json!({})).exit_code(), 124);
}

#[cfg(unix)]
#[test]
fn a_signal_gives_128_and_its_number() {
    let workshop = Workshop::new();
    let mut client = workshop.connect(STDIO, &[]);
    let id = client.start("hang", json!({}));
    testbed::signal(workshop.pids(1)[0], "KILL");
    let reply = client.finish(id);
    assert_eq!(reply.exit_code(), 137);
    assert_has(reply.stderr(), &["outcome is uncertain"]);
}

#[test]
fn a_reply_does_not_wait_for_what_a_command_left_running() {
    let workshop = Workshop::new();
    let mut client = workshop.connect(STDIO, &[]);
    assert_eq!(client.call("detach", json!({})).exit_code(), 0);
    let pids = workshop.pids(1);
    assert!(client.close().success());
    assert!(is_alive(pids[0]), "it was detached on purpose");
    std::fs::remove_file(workshop.path("pids")).unwrap();
    wait_until_gone(&pids);
}

#[test]
fn the_end_of_input_ends_sixteen_stubborn_calls() {
    let workshop = Workshop::new();
    let mut client = workshop.connect(STDIO, &[]);
    client.start("inner_hang", json!({"blocking": true}));
    for _ in 1..16 {
        client.start("hang", json!({"stubborn": true}));
    }
    let pids = workshop.pids(31);
    assert!(client.close().success());
    wait_until_gone(&pids);
    assert_eq!(workshop.confirmations().len(), 16);
}

#[cfg(unix)]
#[test]
fn a_signal_stops_the_server_and_its_commands() {
    for name in ["INT", "TERM", "HUP"] {
        everywhere(|workshop, route| {
            let mut client = workshop.connect(route, &[]);
            let id = client.start("hang", json!({"stubborn": true}));
            let pids = workshop.pids(2);
            testbed::signal(client.pid(), name);
            if name == "HUP" && client.http.is_some() {
                // It has no terminal, as under `nohup`.
                assert_eq!(client.call("status", json!({})).exit_code(), 0);
                assert!(pids.iter().copied().all(testbed::is_alive));
                testbed::signal(client.pid(), "TERM");
            }
            assert_has(client.finish(id).stderr(), &["outcome is uncertain"]);
            let status = match &mut client.http {
                Some(server) => server.stop(name),
                None => client.close(),
            };
            assert!(status.success(), "{status}");
            wait_until_gone(&pids);
            assert_eq!(workshop.confirmations().len(), 1);
        });
    }
}

#[cfg(unix)]
#[test]
fn a_killed_servers_commands_end_with_it() {
    everywhere(|workshop, route| {
        let mut client = workshop.connect(route, &[]);
        assert_eq!(client.call("detach", json!({})).exit_code(), 0);
        let detached = workshop.pids(1)[0];
        client.start("hang", json!({"stubborn": true}));
        let running = workshop.pids(3).split_off(1);
        // A reply shows that the server has got past starting the command.
        client.tools();
        testbed::signal(client.pid(), "KILL");
        wait_until_gone(&running);
        assert!(is_alive(detached), "it was detached on purpose");
    });
}

#[test]
fn calls_queue_and_then_are_refused_as_busy() {
    everywhere(|workshop, route| {
        let mut client = workshop.connect(route, &["--max-concurrent", "1"]);
        let calls = [(); 6].map(|()| client.start("hang", json!({})));
        let busy = testbed::Reply(client.wait_for(|message| message.get("result").is_some()));
        assert_has(busy.refusal(), &["busy", "`max_concurrent`"]);
        assert_eq!(workshop.pids(1).len(), 1);
        workshop.write("release", "");
        for id in calls.into_iter().filter(|id| busy.0["id"] != *id) {
            assert_eq!(client.finish(id).exit_code(), 0);
        }
    });
}

#[test]
fn read_only_tools_answer_while_the_queue_of_changes_is_full() {
    everywhere(|workshop, route| {
        let mut client = workshop.connect(route, &["--max-concurrent", "1"]);
        let calls = [(); 6].map(|()| client.start("hang", json!({})));
        let busy = client.wait_for(|message| calls.iter().any(|id| message["id"] == *id));
        assert_has(testbed::Reply(busy).refusal(), &["busy"]);
        for mode in MODES {
            assert_eq!(client.call(&format!("{mode}status"), json!({})).exit_code(), 0);
        }
    });
}

#[test]
fn a_call_cancelled_in_the_queue_never_runs() {
    let workshop = Workshop::new();
    let mut client = workshop.connect(STDIO, &["--max-concurrent", "1"]);
    let first = client.start("hang", json!({}));
    workshop.pids(1);
    let second = client.start("mark", json!({"text": "late"}));
    client.cancel(second);
    eventually("the cancel is recorded", || workshop.confirmations().len() == 1);
    workshop.write("release", "");
    client.finish(first);
    assert!(workshop.marks().is_empty());
}

#[cfg(unix)]
#[test]
fn a_replaced_executable_never_runs_in_the_servers_place() {
    let workshop = Workshop::new();
    // Copied by another process: a test that forks while this one held it open would make it unrunnable.
    success(&mut workshop.program("cp", &[env!("CARGO_BIN_EXE_workshop"), "copy"]));
    let mut client =
        testbed::Client::stdio(workshop.program(workshop.path("copy"), &["mcp", "start"]), STDIO.era);
    client.tools();
    std::fs::remove_file(workshop.path("copy")).unwrap();
    success(&mut workshop.program("cp", &[env!("CARGO_BIN_EXE_shapes"), "copy"]));
    let reply = client.call("status", json!({}));
    if cfg!(target_os = "linux") {
        assert_eq!(reply.stdout(), "all is well\n");
    } else {
        assert_has(reply.refusal(), &["restart"]);
    }
}
