//! Progress notifications and tasks.

use serde_json::{Value, json};
use testbed::{Client, Era, eventually};

use crate::support::*;

pub const SOON: &[&str] = &["--task-after", "2s"];

pub fn with_tasks() -> Value {
    json!({"elicitation": {}, "extensions": {"io.modelcontextprotocol/tasks": {}}})
}

pub fn start_task(client: &mut Client, tool: &str) -> Value {
    let reply = client.call(tool, json!({}));
    assert_eq!(reply.0["result"]["resultType"], "task", "{reply:?}");
    json!({"taskId": reply.0["result"]["taskId"]})
}

fn wait_for_status(client: &mut Client, task: &Value, status: &str) -> Value {
    let mut found = Value::Null;
    eventually(status, || {
        found = client.request("tasks/get", task.clone()).0["result"].take();
        found["status"] == status
    });
    found
}

fn is_progress(message: &Value) -> bool {
    message["method"] == "notifications/progress"
}

#[test]
fn lines_of_stderr_become_progress_only_with_a_token() {
    everywhere(|workshop, route| {
        let mut client = workshop.connect(route, &[]);
        let silent = client.start("hang", json!({}));
        let calls = MODES.map(|mode| {
            client.start_request(
                "tools/call",
                json!({"name": format!("{mode}hang"), "_meta": {"progressToken": mode}}),
            )
        });
        for mode in MODES {
            let is_step = |message: &Value| {
                message["params"]["progressToken"] == mode
                    && message["params"]["message"].as_str().unwrap().starts_with("step ")
            };
            let [first, second] = [(); 2].map(|()| client.wait_for(is_step)["params"].take());
            assert!(first["progress"].as_f64() < second["progress"].as_f64());
        }
        workshop.write("release", "");
        calls.into_iter().chain([silent]).for_each(|id| assert_eq!(client.finish(id).exit_code(), 0));
        assert!(
            client
                .unread()
                .iter()
                .all(|message| MODES.iter().any(|mode| message["params"]["progressToken"] == *mode))
        );
    });
}

#[test]
fn a_call_with_nothing_to_say_has_a_heartbeat() {
    let workshop = Workshop::new();
    let mut client = workshop.connect(STDIO, &["--max-concurrent", "1"]);
    client.start("hang", json!({}));
    workshop.pids(1);
    client.start_request("tools/call", json!({"name": "hang", "_meta": {"progressToken": 7}}));
    assert_eq!(client.wait_for(is_progress)["params"]["message"], "waiting to start");
}

#[test]
fn a_long_call_becomes_a_task_that_holds_its_result() {
    on(&[Era::Modern], |workshop, route| {
        let mut client = workshop.connect(route, SOON).with_capabilities(with_tasks());
        assert_eq!(client.call_answering("inner_wipe", json!({}), |_| testbed::decline()).exit_code(), 1);
        let task = start_task(&mut client, "hang");
        eventually("the task shows progress", || {
            wait_for_status(&mut client, &task, "working")["statusMessage"]
                .as_str()
                .is_some_and(|message| message.starts_with("step "))
        });
        workshop.write("release", "");
        let done = wait_for_status(&mut client, &task, "completed");
        assert_eq!(done["result"]["structuredContent"]["stdout"], "so far so good\n");
        assert_eq!(workshop.audit().last().unwrap()["exit_code"], 0);
    });
}

#[test]
fn cancelling_a_task_ends_its_command() {
    on(&[Era::Modern], |workshop, route| {
        let mut client = workshop.connect(route, SOON).with_capabilities(with_tasks());
        let task = start_task(&mut client, "hang");
        let pids = workshop.pids(1);
        assert_eq!(client.request("tasks/cancel", task.clone()).error_code(), None);
        wait_for_status(&mut client, &task, "cancelled");
        wait_until_gone(&pids);
    });
}

#[test]
fn a_task_does_not_outlive_its_server() {
    let workshop = Workshop::new();
    let mut client = workshop.connect(STDIO, SOON).with_capabilities(with_tasks());
    start_task(&mut client, "hang");
    let pids = workshop.pids(1);
    client.close();
    wait_until_gone(&pids);
}

#[test]
fn by_default_a_call_of_a_few_seconds_is_no_task() {
    let workshop = Workshop::new();
    let mut client = workshop.connect(STDIO, &[]).with_capabilities(with_tasks());
    assert_eq!(client.call("rush", json!({})).exit_code(), 124);
}
