//! Many clients at once on loopback, some of them hanging up. `LOAD_CALLS` sets the run's length.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Instant;

use serde_json::{Value, json};
use testbed::http::{Connection, headers_for};
use testbed::{HttpServer, Reply, accept};

use crate::http_guards::HTTP;
use crate::support::*;

const CLIENTS: usize = 64;
const USUAL_CALLS: usize = 3200;
/// The calls are made in this many rounds, and the server's memory is read after each.
const ROUNDS: usize = 10;

pub fn modern_call(id: usize, tool: &str, arguments: Value) -> Value {
    let meta = json!({"io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {"elicitation": {}}});
    json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": {"name": tool, "arguments": arguments, "_meta": meta}})
}

struct Caller<'a> {
    url: &'a str,
    token: String,
    connection: Connection,
    /// A 2025 client's.
    session: Option<String>,
    /// The lines that commands with a reply have added to `marks`.
    changes: Vec<String>,
}

impl<'a> Caller<'a> {
    fn new(url: &'a str, number: usize) -> Self {
        let mut caller = Self {
            url,
            token: format!("token-{number:04}"),
            connection: Connection::open(url).unwrap(),
            session: None,
            changes: Vec::new(),
        };
        if number.is_multiple_of(4) {
            let params = json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "load", "version": "0"}});
            caller.send(&json!({"jsonrpc": "2.0", "id": "init", "method": "initialize", "params": params}));
            caller.session =
                Some(caller.connection.receive().unwrap().header("mcp-session-id").unwrap().to_owned());
        }
        caller
    }

    fn send(&mut self, message: &Value) {
        let mut headers = headers_for(message, Some(&self.token));
        headers.extend(self.session.clone().map(|session| ("Mcp-Session-Id", session)));
        self.connection.send("POST", "/mcp", &headers, message.to_string().as_bytes()).unwrap();
    }

    fn exchange(&mut self, message: &Value) -> Reply {
        self.send(message);
        let response = self.connection.receive().unwrap();
        Reply(
            response
                .messages
                .iter()
                .find(|reply| reply["id"] == message["id"])
                .unwrap_or_else(|| panic!("{response:?}"))
                .clone(),
        )
    }

    fn call(&mut self, number: usize) {
        let label = format!("call-{number}");
        let is_modern = self.session.is_none();
        let message = |tool: &str, arguments: Value| {
            let mut message = modern_call(number, tool, arguments);
            if !is_modern {
                message["params"]["_meta"] = json!({});
            }
            message
        };
        match number % 50 {
            // Hangs up without reading the reply.
            0 | 25 => {
                self.send(&message(
                    if number.is_multiple_of(50) { "mark" } else { "inner_mark" },
                    json!({"text": label}),
                ));
                self.connection = Connection::open(self.url).unwrap();
            }
            1 if is_modern => {
                let mut wipe = message("inner_wipe", json!({"target": label}));
                wipe["params"]["requestState"] = self.exchange(&wipe).state().into();
                wipe["params"]["inputResponses"] = json!({"confirm": accept()});
                assert_eq!(self.exchange(&wipe).exit_code(), 0);
                self.changes.push(format!("wiped {label}"));
            }
            2..=6 => {
                assert_eq!(self.exchange(&message("inner_mark", json!({"text": label}))).exit_code(), 0);
                self.changes.push(label);
            }
            7..=9 => assert_eq!(self.exchange(&message("print", json!({"out": label}))).stdout(), label),
            10 => assert_has(self.exchange(&message("print", json!({"code": -1}))).refusal(), &["`code`"]),
            _ => assert_eq!(self.exchange(&message("inner_print", json!({"out": label}))).stdout(), label),
        }
    }
}

#[test]
fn no_reply_or_record_is_lost_and_memory_stays_flat() {
    let calls = std::env::var("LOAD_CALLS").map_or(USUAL_CALLS, |calls| calls.parse().unwrap());
    let workshop = Workshop::new();
    workshop.write(
        "tokens",
        (0..CLIENTS).map(|number| format!("client-{number} token-{number:04}\n")).collect::<String>(),
    );
    let mut server = HttpServer::start(workshop.server(
        HTTP,
        &["--token-file", "tokens", "--max-unconfirmed-changes", "off", "--client-timeout", "5m"],
    ));
    let url = server.url().to_owned();
    let mut callers: Vec<_> = (0..CLIENTS).map(|number| Caller::new(&url, number)).collect();

    let (start, mut memory) = (Instant::now(), Vec::new());
    for round in 0..ROUNDS {
        let (next, end) = (AtomicUsize::new(calls * round / ROUNDS), calls * (round + 1) / ROUNDS);
        thread::scope(|scope| {
            for caller in &mut callers {
                let numbers = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed))
                    .take_while(|number| *number < end);
                scope.spawn(move || numbers.for_each(|number| caller.call(number)));
            }
        });
        memory.extend(cfg!(target_os = "linux").then(|| testbed::memory_kib(server.pid(), "VmRSS")));
    }
    let took = start.elapsed();
    #[cfg(target_os = "linux")]
    testbed::eventually("the server has no child left but its watchdog", || {
        let read =
            |process: &std::path::Path, file| std::fs::read_to_string(process.join(file)).unwrap_or_default();
        let processes = std::fs::read_dir("/proc").unwrap().filter_map(|entry| Some(entry.ok()?.path()));
        let children = processes
            .filter(|process| read(process, "status").contains(&format!("\nPPid:\t{}\n", server.pid())));
        children.map(|child| read(&child, "cmdline").ends_with("\0watchdog\0")).eq([true])
    });
    assert!(server.stop("TERM").success() || cfg!(windows));

    let (marks, records) = (workshop.marks(), workshop.audit());
    let done: HashSet<_> = marks.iter().collect();
    assert_eq!(done.len(), marks.len(), "a command ran twice");
    assert!(callers.iter().flat_map(|caller| &caller.changes).all(|change| done.contains(change)));
    let events = |event: &'static str| records.iter().filter(move |record| record["event"] == event);
    let finished: HashSet<_> = events("finished").map(|record| &record["call"]).collect();
    let started: HashMap<_, _> = events("started")
        .map(|record| (record["command"].as_str().unwrap().rsplit(' ').next(), &record["call"]))
        .collect();
    assert!(
        marks.iter().all(|mark| started.contains_key(&mark.rsplit(' ').next())),
        "a command ran unrecorded"
    );
    assert!(started.values().all(|call| finished.contains(call)), "a command's end went unrecorded");

    println!(
        "{calls} calls in {took:.1?}; {} changes, {} audit records; KiB after each tenth: {memory:?}",
        marks.len(),
        records.len()
    );
    if let (Some(halfway), Some(last)) = (memory.get(ROUNDS / 2 - 1), memory.last()) {
        assert!(*last <= halfway + (8 << 10), "{memory:?}");
    }
}
