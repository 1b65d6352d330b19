//! A blocking MCP client on stdio that does as little as it can while the clock runs.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Protocol {
    #[value(name = "2026-07-28")]
    Stateless,
    #[value(name = "2025-11-25")]
    Handshake,
}

impl Protocol {
    pub fn revision(self) -> &'static str {
        match self {
            Self::Stateless => "2026-07-28",
            Self::Handshake => "2025-11-25",
        }
    }
}

/// A command whose settings and state are under `home`, not the user's.
pub fn isolated(program: &Path, home: &Path) -> Command {
    let mut command = Command::new(program);
    // This also drops the library path that `cargo run` sets, which would slow every start.
    command.env_clear().env("HOME", home).current_dir(home);
    command
}

pub struct Client {
    server: Child,
    replies: BufReader<ChildStdout>,
    protocol: Protocol,
    last_id: u64,
}

/// A server that has listed its tools.
pub struct Started {
    pub client: Client,
    pub time: Duration,
    pub tools: usize,
    pub list_bytes: usize,
}

impl Client {
    pub fn start(command: &mut Command, protocol: Protocol) -> Result<Started> {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let start = Instant::now();
        let mut server = command.spawn().with_context(|| format!("cannot start {command:?}"))?;
        let replies = BufReader::new(server.stdout.take().expect("it is piped"));
        let mut client = Self { server, replies, protocol, last_id: 0 };
        client.open()?;
        let request = client.request("tools/list", json!({}));
        client.send(&request)?;
        let line = client.receive()?;
        let time = start.elapsed();
        let tools = result(&line, client.last_id)?["tools"].as_array().map_or(0, Vec::len);
        Ok(Started { client, time, tools, list_bytes: line.len() })
    }

    fn open(&mut self) -> Result<()> {
        let revision = self.protocol.revision();
        let request = match self.protocol {
            Protocol::Stateless => self.request("server/discover", json!({})),
            Protocol::Handshake => self.request(
                "initialize",
                json!({
                    "protocolVersion": revision,
                    "capabilities": {},
                    "clientInfo": {"name": "bench", "version": "0"},
                }),
            ),
        };
        self.send(&request)?;
        let opened = result(&self.receive()?, self.last_id)?;
        let supported = opened["supportedVersions"].as_array().into_iter().flatten();
        let agrees = supported.chain([&opened["protocolVersion"]]).any(|offered| offered == revision);
        ensure!(agrees, "the server does not speak {revision}: {opened}");
        if self.protocol == Protocol::Handshake {
            self.send("{\"jsonrpc\":\"2.0\",\"method\":\"notifications/initialized\"}\n")?;
        }
        Ok(())
    }

    /// Calls a tool, and gives the time from the request's first byte to the reply's last.
    pub fn call(&mut self, tool: &str, arguments: Value) -> Result<(Duration, Value)> {
        let request = self.request("tools/call", json!({"name": tool, "arguments": arguments}));
        let start = Instant::now();
        self.send(&request)?;
        let line = self.receive()?;
        Ok((start.elapsed(), result(&line, self.last_id)?))
    }

    /// Makes a call for each of `arguments`, `in_flight` at a time. The results are in the same order.
    pub fn call_many(
        &mut self,
        tool: &str,
        arguments: impl Iterator<Item = Value>,
        in_flight: usize,
    ) -> Result<(Duration, Vec<Value>)> {
        let first_id = self.last_id + 1;
        let requests: Vec<String> = arguments
            .map(|arguments| self.request("tools/call", json!({"name": tool, "arguments": arguments})))
            .collect();
        let mut lines = Vec::with_capacity(requests.len());
        let mut unsent = requests.iter();

        let start = Instant::now();
        unsent.by_ref().take(in_flight).try_for_each(|request| self.send(request))?;
        while lines.len() < requests.len() {
            lines.push(self.receive()?);
            unsent.next().map_or(Ok(()), |request| self.send(request))?;
        }
        let time = start.elapsed();

        let mut replies = lines.iter().map(|line| line.parse()).collect::<Result<Vec<Value>, _>>()?;
        replies.sort_by_key(|reply| reply["id"].as_u64());
        let results = replies.into_iter().zip(first_id..).map(|(reply, id)| unwrap(reply, id));
        Ok((time, results.collect::<Result<_>>()?))
    }

    pub fn resident_mib(&self) -> Result<f64> {
        let pid = self.server.id().to_string();
        let kib = crate::build::output(Command::new("ps").args(["-o", "rss=", "-p", &pid]))?;
        Ok(kib.trim().parse::<f64>()? / 1024.0)
    }

    /// The pages that are the process's own: heap, stack and relocated data. Only Linux tells.
    pub fn private_kib(&self) -> Option<f64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.server.id())).ok()?;
        status
            .lines()
            .find_map(|line| line.strip_prefix("RssAnon:")?.trim().strip_suffix(" kB")?.parse().ok())
    }

    fn request(&mut self, method: &str, mut params: Value) -> String {
        if self.protocol == Protocol::Stateless {
            params["_meta"] = json!({
                "io.modelcontextprotocol/protocolVersion": self.protocol.revision(),
                "io.modelcontextprotocol/clientCapabilities": {},
            });
        }
        self.last_id += 1;
        format!("{}\n", json!({"jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params}))
    }

    fn send(&mut self, line: &str) -> Result<()> {
        let requests = self.server.stdin.as_mut().expect("it is piped");
        requests.write_all(line.as_bytes()).context("the server has stopped reading")
    }

    fn receive(&mut self) -> Result<String> {
        let mut line = String::new();
        ensure!(self.replies.read_line(&mut line)? > 0, "the server ended without a reply");
        Ok(line)
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        let _ = self.server.kill();
        let _ = self.server.wait();
    }
}

fn result(line: &str, id: u64) -> Result<Value> {
    unwrap(line.parse()?, id)
}

fn unwrap(mut reply: Value, id: u64) -> Result<Value> {
    let succeeded = reply["result"].is_object() && reply["result"]["isError"] != true;
    ensure!(reply["id"] == id && succeeded, "expected a result for request {id}, but got {reply}");
    Ok(reply["result"].take())
}
