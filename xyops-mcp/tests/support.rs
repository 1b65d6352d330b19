use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;
use testbed::{Client, Era, HttpServer, Reply, accept, decline};

use crate::stand_in::{ADMIN, CONFIG, DEFAULT_SCRIPT, StandIn, WRITER};

/// A stand-in, and a home folder for the executable.
pub struct Site {
    pub xyops: StandIn,
    pub home: TempDir,
}

impl Site {
    pub fn new() -> Self {
        Self { xyops: StandIn::start(), home: TempDir::new().unwrap() }
    }

    /// The executable, with neither an address nor a key.
    pub fn unconfigured(&self, args: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_xyops-mcp"));
        testbed::isolate(&mut command, self.home.path());
        command.args(args).env("NO_PROXY", "127.0.0.1");
        command.env_remove("XYOPS_BASE_URL").env_remove("XYOPS_API_KEY");
        command
    }

    pub fn command(&self, key: &str, args: &[&str]) -> Command {
        let mut command = self.unconfigured(args);
        command.env("XYOPS_BASE_URL", &self.xyops.url).env("XYOPS_API_KEY", key);
        command
    }

    pub fn client(&self, key: &str) -> Client {
        Client::stdio(self.command(key, &["mcp", "stdio"]), Era::Modern)
    }

    /// An HTTP server that has the admin's key as its own, which no caller may ever benefit from.
    pub fn http_server(&self) -> HttpServer {
        HttpServer::start(self.command(ADMIN, &["mcp", "serve", "--port", "0"]))
    }

    /// Stores [`event`] with these changes, without a request.
    pub fn add_event(&self, id: &str, changes: Value) {
        self.add("create_event", &event_with(id, changes));
    }

    pub fn add_ticket(&self) -> String {
        let reply = self.add("create_ticket", &json!({"subject": "Disk full", "body": "On web 1"}));
        reply["ticket"]["id"].as_str().unwrap().to_owned()
    }

    pub fn saved_event(&self, id: &str) -> Value {
        self.xyops.state().world.events.get(id).cloned().unwrap_or_default()
    }

    pub fn saved_ticket(&self, id: &str) -> Value {
        self.xyops.state().world.tickets.get(id).cloned().unwrap_or_default()
    }

    pub fn audit_log(&self) -> String {
        std::fs::read_to_string(self.home.path().join(".local/state/xyops/audit.jsonl")).unwrap_or_default()
    }

    /// The names of the calls so far that can change something.
    pub fn writes(&self) -> Vec<String> {
        let mut calls = self.xyops.calls();
        calls.retain(|api| !api.starts_with("get_") && !api.starts_with("search_") && api != CONFIG);
        calls
    }

    fn add(&self, api: &str, record: &Value) -> Value {
        let (status, reply) = self.xyops.state().world.answer(ADMIN, api, record).unwrap();
        assert_eq!(status, 200, "{reply}");
        reply
    }
}

/// A shell event that can be run, and that any key can create, since it has no code of its own.
pub fn event(id: &str) -> Value {
    json!({
        "id": id, "title": "Nightly backup", "enabled": true, "category": "general",
        "plugin": "shellplug", "targets": ["main"], "algo": "random",
        "params": {"script": DEFAULT_SCRIPT, "annotate": true},
        "triggers": [{"type": "manual", "enabled": true}],
    })
}

/// [`event`] with these fields in place of its own.
pub fn event_with(id: &str, changes: Value) -> Value {
    let mut event = event(id);
    event.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    event
}

/// A workflow that starts at the trigger node `t`. A wire is a source, a destination and a condition.
pub fn workflow(id: &str, nodes: &[Value], wires: &[(&str, &str, &str)]) -> Value {
    let start = json!({"id": "t", "type": "trigger", "x": 0, "y": 0});
    let connections = wires.iter().map(|(source, dest, condition)| {
        let mut wire = json!({"id": format!("{source}_{dest}"), "source": source, "dest": dest});
        if !condition.is_empty() {
            wire["condition"] = json!(condition);
        }
        wire
    });
    json!({
        "id": id, "title": "Flow", "enabled": true, "category": "general", "type": "workflow",
        "triggers": [{"id": "t", "type": "manual", "enabled": true}],
        "workflow": {"nodes": ([&[start], nodes].concat()), "connections": connections.collect::<Vec<_>>()},
    })
}

pub fn node(id: &str, kind: &str, data: Value) -> Value {
    json!({"id": id, "type": kind, "x": 0, "y": 0, "data": data})
}

pub fn job_node(id: &str) -> Value {
    let params = json!({"script": DEFAULT_SCRIPT});
    let data = json!({"plugin": "shellplug", "category": "general", "targets": ["main"], "algo": "random", "params": params});
    node(id, "job", data)
}

#[track_caller]
pub fn data(reply: Reply) -> Value {
    assert!(!reply.is_error(), "{}", reply.0);
    reply.data().clone()
}

#[track_caller]
pub fn assert_fails(reply: Reply, cause: &str) {
    assert!(reply.is_error() && reply.text().contains(cause), "no `{cause}` in {}", reply.0);
}

/// The IDs on a page.
pub fn ids(page: &Value) -> Vec<&str> {
    let rows = page["rows"].as_array().unwrap();
    rows.iter().map(|row| row["id"].as_str().unwrap()).collect()
}

/// The call asks a question that holds `expected`, and writes nothing after a no.
#[track_caller]
pub fn assert_asks(site: &Site, client: &mut Client, tool: &str, arguments: Value, expected: &str) {
    let reply = client.call_answering(tool, arguments, |question| {
        assert!(question.contains(expected), "no `{expected}` in {question}");
        decline()
    });
    assert_fails(reply, "aborted at the user's request");
    assert!(site.writes().is_empty());
}

#[track_caller]
pub fn assert_creating_asks(site: &Site, definition: Value, expected: &str) {
    assert_asks(site, &mut site.client(WRITER), "create_event", json!({"event": definition}), expected);
}

/// Calls a tool, and says yes if it asks.
pub fn approving(client: &mut Client, tool: &str, arguments: Value) -> Reply {
    let call = client.start(tool, arguments.clone());
    let reply = client.finish(call);
    if !reply.is_question() {
        return reply;
    }
    let retry = client.retry(tool, arguments, reply.state(), accept());
    client.finish(retry)
}
