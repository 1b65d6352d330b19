//! One client, on either transport and in either era of the protocol.

use std::collections::{HashMap, VecDeque};
use std::io::{BufRead, BufReader, Write};
use std::net::{Shutdown, TcpStream};
use std::process::{ChildStdin, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};
use std::thread;

use serde_json::{Value, json};

use crate::http::{Connection, headers_for};
use crate::support::Process;
use crate::{PATIENCE, Reply};

/// A generation of the protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Era {
    /// 2026-07-28: no handshake, and a question is a result.
    Modern,
    /// 2025-11-25: a session, and a question is the server's request.
    Legacy,
}

/// The answer that lets a command run.
pub fn accept() -> Value {
    json!({"action": "accept", "content": {"confirm": true}})
}

/// The answer that does not.
pub fn decline() -> Value {
    json!({"action": "decline"})
}

/// A client that can elicit, unless told otherwise. Over stdio it owns its server.
pub struct Client {
    era: Era,
    capabilities: Value,
    wire: Wire,
    incoming: Receiver<Result<Value, String>>,
    /// Messages that came while another was waited for.
    backlog: VecDeque<Value>,
    last_id: u64,
    initialized: bool,
}

enum Wire {
    Stdio { stdin: Option<ChildStdin>, server: Process },
    Http(Http),
}

struct Http {
    url: String,
    token: Option<String>,
    session: Arc<Mutex<Option<String>>>,
    outbox: Sender<Result<Value, String>>,
    open_calls: HashMap<u64, TcpStream>,
}

impl Client {
    /// Starts `command` as a stdio server.
    pub fn stdio(mut command: Command, era: Era) -> Self {
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().expect("start the server");
        let (stdin, stdout) = (child.stdin.take(), child.stdout.take().expect("piped"));
        let (outbox, incoming) = mpsc::channel();
        thread::spawn(move || {
            for line in BufReader::new(stdout).split(b'\n').map_while(Result::ok) {
                let message =
                    serde_json::from_slice::<Value>(&line).ok().filter(|message| message["jsonrpc"] == "2.0");
                let _ = outbox
                    .send(message.ok_or_else(|| {
                        format!("not JSON-RPC on stdout: {}", String::from_utf8_lossy(&line))
                    }));
            }
        });
        Self::new(era, Wire::Stdio { stdin, server: Process(child) }, incoming)
    }

    /// A client of the server at `url`.
    pub fn http(url: &str, token: Option<&str>, era: Era) -> Self {
        let (outbox, incoming) = mpsc::channel();
        let http = Http {
            url: url.to_owned(),
            token: token.map(str::to_owned),
            session: Arc::default(),
            outbox,
            open_calls: HashMap::new(),
        };
        Self::new(era, Wire::Http(http), incoming)
    }

    fn new(era: Era, wire: Wire, incoming: Receiver<Result<Value, String>>) -> Self {
        let capabilities = json!({"elicitation": {"form": {}}});
        Self {
            era,
            capabilities,
            wire,
            incoming,
            backlog: VecDeque::new(),
            last_id: 0,
            initialized: era == Era::Modern,
        }
    }

    /// Declares other capabilities, such as `{}` for a client that cannot elicit.
    pub fn with_capabilities(mut self, capabilities: Value) -> Self {
        self.capabilities = capabilities;
        self
    }

    /// The tools, as listed.
    pub fn tools(&mut self) -> Vec<Value> {
        let reply = self.request("tools/list", json!({}));
        reply.0["result"]["tools"].as_array().unwrap_or_else(|| panic!("no tools in {reply:?}")).clone()
    }

    /// The tools' names, in the order listed.
    pub fn tool_names(&mut self) -> Vec<String> {
        self.tools().iter().map(|tool| tool["name"].as_str().expect("a name").to_owned()).collect()
    }

    /// Calls a tool, and panics if a question is asked.
    #[track_caller]
    pub fn call(&mut self, tool: &str, arguments: Value) -> Reply {
        let id = self.start(tool, arguments);
        let reply = self.finish(id);
        assert!(!reply.is_question(), "`{tool}` asked: {}", reply.question());
        reply
    }

    /// Calls a tool and answers its question, and panics if none is asked.
    #[track_caller]
    pub fn call_answering(
        &mut self,
        tool: &str,
        arguments: Value,
        answer: impl FnOnce(&str) -> Value,
    ) -> Reply {
        let id = self.start(tool, arguments.clone());
        if self.era == Era::Modern {
            let asked = self.finish(id);
            let retry = self.retry(tool, arguments, asked.state(), answer(asked.question()));
            return self.finish(retry);
        }
        let asked = self.wait_for(|message| is_question(message) || is_reply_to(message, id));
        assert!(is_question(&asked), "`{tool}` asked nothing: {asked:#}");
        let result = answer(asked["params"]["message"].as_str().expect("a message"));
        self.send(json!({"id": asked["id"], "result": result}));
        self.finish(id)
    }

    /// Sends a call without waiting, and gives its id.
    pub fn start(&mut self, tool: &str, arguments: Value) -> u64 {
        self.start_request("tools/call", json!({"name": tool, "arguments": arguments}))
    }

    /// Sends a 2026-07-28 call that carries an answer, and gives its id.
    pub fn retry(&mut self, tool: &str, arguments: Value, state: &str, answer: Value) -> u64 {
        let params = json!({"name": tool, "arguments": arguments, "requestState": state, "inputResponses": {"confirm": answer}});
        self.start_request("tools/call", params)
    }

    /// Waits for the reply to a request, and panics if the server asks a question of its own first.
    #[track_caller]
    pub fn finish(&mut self, id: u64) -> Reply {
        let message = self.wait_for(|message| is_reply_to(message, id) || is_question(message));
        assert!(!is_question(&message), "the server asked: {message:#}");
        Reply(message)
    }

    /// Cancels a request, in the way of this era and transport.
    pub fn cancel(&mut self, id: u64) {
        match (&mut self.wire, self.era) {
            (Wire::Http(http), Era::Modern) => {
                http.open_calls[&id].shutdown(Shutdown::Both).expect("disconnect")
            }
            _ => self.send(json!({"method": "notifications/cancelled", "params": {"requestId": id}})),
        }
    }

    /// Sends any request and waits for its reply.
    #[track_caller]
    pub fn request(&mut self, method: &str, params: Value) -> Reply {
        let id = self.start_request(method, params);
        self.finish(id)
    }

    /// Sends any request without waiting, and gives its id.
    pub fn start_request(&mut self, method: &str, mut params: Value) -> u64 {
        if !std::mem::replace(&mut self.initialized, true) {
            let client = json!({"name": "testbed", "version": "0"});
            let reply = self.request("initialize", json!({"protocolVersion": "2025-11-25", "capabilities": self.capabilities, "clientInfo": client}));
            assert_eq!(reply.error_code(), None, "{reply:?}");
            self.send(json!({"method": "notifications/initialized"}));
        }
        if self.era == Era::Modern {
            params["_meta"]["io.modelcontextprotocol/protocolVersion"] = "2026-07-28".into();
            params["_meta"]["io.modelcontextprotocol/clientCapabilities"] = self.capabilities.clone();
        }
        self.last_id += 1;
        self.send(json!({"id": self.last_id, "method": method, "params": params}));
        self.last_id
    }

    /// Sends any message.
    pub fn send(&mut self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        match &mut self.wire {
            Wire::Stdio { .. } => self.send_bytes(format!("{message}\n").as_bytes()),
            Wire::Http(http) => http.post(&message),
        }
    }

    /// Writes to a stdio server's input.
    pub fn send_bytes(&mut self, bytes: &[u8]) {
        let Wire::Stdio { stdin: Some(stdin), .. } = &mut self.wire else { panic!("no open standard input") };
        stdin.write_all(bytes).expect("write to the server");
    }

    /// The first message, received or yet to come, that is `wanted`.
    #[track_caller]
    pub fn wait_for(&mut self, wanted: impl Fn(&Value) -> bool) -> Value {
        if let Some(index) = self.backlog.iter().position(&wanted) {
            return self.backlog.remove(index).expect("just found");
        }
        loop {
            match self.incoming.recv_timeout(PATIENCE) {
                Ok(Ok(message)) if wanted(&message) => return message,
                Ok(Ok(message)) => self.backlog.push_back(message),
                Ok(Err(problem)) => panic!("{problem}"),
                Err(error) => panic!("no such message came ({error}); these did: {:?}", self.backlog),
            }
        }
    }

    /// Takes the messages that nothing has waited for, such as progress.
    pub fn unread(&mut self) -> Vec<Value> {
        self.backlog.drain(..).collect()
    }

    /// The id of a 2025 client's HTTP session.
    pub fn session(&self) -> Option<String> {
        let Wire::Http(http) = &self.wire else { return None };
        http.session.lock().expect("not poisoned").clone()
    }

    /// The process id of a stdio server.
    pub fn server_pid(&self) -> u32 {
        let Wire::Stdio { server, .. } = &self.wire else { panic!("not a stdio server") };
        server.0.id()
    }

    /// Closes a stdio server's input, and waits for it to exit.
    pub fn close(&mut self) -> ExitStatus {
        let Wire::Stdio { stdin, server } = &mut self.wire else { panic!("not a stdio server") };
        *stdin = None;
        server.wait()
    }
}

impl Http {
    fn post(&mut self, message: &Value) {
        let mut headers = headers_for(message, self.token.as_deref());
        headers.extend(self.session.lock().expect("not poisoned").clone().map(|id| ("Mcp-Session-Id", id)));
        let mut connection = Connection::open(&self.url).expect("connect to the server");
        connection.send("POST", "/mcp", &headers, message.to_string().as_bytes()).expect("send a request");
        let Some(id) = message.get("method").and(message["id"].as_u64()) else {
            // Waited for, so that messages reach the server in order.
            let response = connection.receive().expect("a response");
            return assert_eq!(response.status, 202, "{response:?}");
        };

        if message["method"] == "tools/call" {
            self.open_calls.retain(|earlier, _| id - earlier < 128);
            self.open_calls.insert(id, connection.socket());
        }
        let (outbox, session) = (self.outbox.clone(), self.session.clone());
        thread::spawn(move || {
            let Ok(mut response) = connection.receive_head() else { return };
            if let Some(id) = response.header("mcp-session-id") {
                *session.lock().expect("not poisoned") = Some(id.to_owned());
            }
            let _ = connection.receive_body(&mut response, |message| drop(outbox.send(Ok(message))));
            if response.header("content-type").is_none_or(|kind| kind.starts_with("text/plain")) {
                let _ = outbox.send(Err(format!("HTTP {}: {}", response.status, response.body)));
            }
        });
    }
}

fn is_question(message: &Value) -> bool {
    message["method"] == "elicitation/create"
}

fn is_reply_to(message: &Value, id: u64) -> bool {
    message["id"] == id && message.get("method").is_none()
}
