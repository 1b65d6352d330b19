//! The official MCP clients and conformance suite, as `scripts/install-test-clients` installs them.
//!
//! Each client runs under a driver in `tests/clients` that speaks lines of JSON. Its first input
//! is the plan, `{stdio or http, elicitation}`, to which it says `{protocol, tools}`. Each later
//! one is a call, `{tool, arguments, answer}`, to which it says `{questions, result}`. When the
//! client objects to anything, such as a result that breaks its schema, the driver fails.

use std::env;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::{Map, Value, json};

const PATIENCE: Duration = Duration::from_secs(180);

/// An official client library.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RealClient {
    /// `mcp` 2.x, which speaks 2026-07-28.
    Python2,
    /// `mcp` 1.x, which speaks 2025-11-25.
    Python1,
    /// `@modelcontextprotocol/client` 2.x, which speaks 2026-07-28.
    TypeScript2,
    /// `@modelcontextprotocol/sdk` 1.x, which speaks 2025-11-25.
    TypeScript1,
}

/// How a client reaches the server.
#[derive(Clone, Copy)]
pub enum Endpoint<'a> {
    /// The client starts this command, with its arguments, folder and the variables set on it.
    Stdio(&'a Command),
    /// The server is running already.
    Http {
        /// The address, with `/mcp`.
        url: &'a str,
        /// The token to present.
        bearer: &'a str,
        /// A PEM certificate to trust.
        ca_file: Option<&'a Path>,
    },
}

/// What the person says, if a call asks.
#[derive(Clone, Copy)]
pub enum Answer {
    /// Accepts, with the box ticked.
    Accept,
    /// Declines.
    Decline,
}

/// A tool's result, as the client gave it to its application.
#[derive(Debug)]
pub struct Outcome {
    /// What the person was asked on the way.
    pub questions: Vec<String>,
    /// Whether the result is a tool error.
    pub is_error: bool,
    /// The text of its first content block.
    pub text: String,
    /// Its `structuredContent`, or null.
    pub structured: Value,
}

/// A connected client. Dropping it disconnects.
pub struct Session {
    /// The revision that was agreed.
    pub protocol: String,
    /// The tools that the server listed.
    pub tools: Vec<Value>,
    driver: Child,
    lines: Receiver<String>,
}

impl RealClient {
    /// Connects and lists the tools. Gives `None`, and says so, when the clients are not installed.
    pub fn connect(self, endpoint: Endpoint<'_>) -> Option<Session> {
        self.start(endpoint, true)
    }

    /// As [`connect`](Self::connect), but as a client that cannot put a question to anyone.
    pub fn connect_without_elicitation(self, endpoint: Endpoint<'_>) -> Option<Session> {
        self.start(endpoint, false)
    }

    fn start(self, endpoint: Endpoint<'_>, elicitation: bool) -> Option<Session> {
        let mut command = self.driver()?;
        let plan = match endpoint {
            Endpoint::Stdio(server) => json!({"elicitation": elicitation, "stdio": describe(server)}),
            Endpoint::Http { url, bearer, ca_file } => {
                command.envs(ca_file.map(|file| ("NODE_EXTRA_CA_CERTS", file)));
                let http = json!({"url": url, "bearer": bearer, "ca_file": ca_file});
                json!({"elicitation": elicitation, "http": http})
            }
        };
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut driver = command.spawn().expect("the driver starts");
        let output = BufReader::new(driver.stdout.take().expect("it is piped"));
        let (sender, lines) = mpsc::channel();
        thread::spawn(move || output.lines().map_while(Result::ok).try_for_each(|line| sender.send(line)));

        let mut session = Session { protocol: String::new(), tools: Vec::new(), driver, lines };
        let mut greeting = session.exchange(&plan);
        session.protocol = serde_json::from_value(greeting["protocol"].take()).expect("a revision");
        session.tools = serde_json::from_value(greeting["tools"].take()).expect("a list of tools");
        Some(session)
    }

    fn driver(self) -> Option<Command> {
        let drivers = workspace().join("tests/clients");
        let (name, major) = match self {
            Self::Python2 => ("python2", None),
            Self::Python1 => ("python1", None),
            Self::TypeScript2 => ("node", Some("2")),
            Self::TypeScript1 => ("node", Some("1")),
        };
        let folder = installed(name)?;
        let mut command = Command::new(folder.join(major.map_or("bin/python", |_| "bin/node")));
        match major {
            Some(major) => command.arg(drivers.join("driver.mjs")).arg(folder).arg(major),
            None => command.arg(drivers.join("driver.py")).env("PYTHONUTF8", "1"),
        };
        Some(command)
    }
}

impl Session {
    /// Calls a tool, giving `answer` to any question.
    pub fn call(&mut self, tool: &str, arguments: Value, answer: Answer) -> Outcome {
        let answer = match answer {
            Answer::Accept => json!({"action": "accept", "content": {"confirm": true}}),
            Answer::Decline => json!({"action": "decline"}),
        };
        let mut said = self.exchange(&json!({"tool": tool, "arguments": arguments, "answer": answer}));
        Outcome {
            questions: serde_json::from_value(said["questions"].take()).expect("a list of questions"),
            is_error: said["result"]["isError"] == true,
            text: said["result"]["content"][0]["text"].as_str().unwrap_or_default().to_owned(),
            structured: said["result"]["structuredContent"].take(),
        }
    }

    fn exchange(&mut self, message: &Value) -> Value {
        let input = self.driver.stdin.as_mut().expect("it is piped");
        writeln!(input, "{message}").expect("the driver is running");
        let line = self.lines.recv_timeout(PATIENCE);
        let line = line.unwrap_or_else(|why| panic!("the client did not complete {message}: {why}"));
        serde_json::from_str(&line).expect("the driver prints JSON")
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // At the end of its input the driver closes the client, which stops a stdio server.
        drop(self.driver.stdin.take());
        let deadline = Instant::now() + Duration::from_secs(30);
        while matches!(self.driver.try_wait(), Ok(None)) && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(20));
        }
        let _ = self.driver.kill();
        let closed = self.driver.wait().is_ok_and(|status| status.success());
        assert!(closed || thread::panicking(), "the client did not close cleanly");
    }
}

/// The official conformance suite's command. Gives `None`, and says so, when it is not installed.
pub fn conformance_suite() -> Option<Command> {
    let folder = installed("node")?;
    let mut command = Command::new(folder.join("bin/node"));
    command.arg(folder.join("node_modules/@modelcontextprotocol/conformance/dist/index.js"));
    Some(command)
}

fn describe(server: &Command) -> Value {
    let text = |text: &std::ffi::OsStr| text.to_str().expect("it is UTF-8").to_owned();
    let variables = server.get_envs().filter_map(|(name, value)| Some((text(name), text(value?).into())));
    json!({
        "command": text(server.get_program()),
        "args": server.get_args().map(text).collect::<Vec<_>>(),
        "env": variables.collect::<Map<_, _>>(),
        "cwd": server.get_current_dir().unwrap_or(Path::new(".")),
    })
}

fn workspace() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

fn installed(name: &str) -> Option<PathBuf> {
    let target = env::var_os("CARGO_TARGET_DIR").map_or("target".into(), PathBuf::from);
    let clients = env::var_os("TEST_CLIENTS_DIR").map_or(target.join("test-clients"), PathBuf::from);
    let folder = workspace().join(clients).join(name);
    if folder.join("installed").exists() {
        return Some(folder);
    }
    crate::skip("the real MCP clients are missing: run scripts/install-test-clients");
    None
}
