use std::ops::{Deref, DerefMut};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{fs, thread};

use serde_json::{Value, json};
use tempfile::TempDir;
use testbed::{Client, Era, HttpServer, eventually, is_alive};

pub const TOKEN: &str = "token-of-the-default-caller";

/// A job runs in a child under its own name, and in process with this prefix.
pub const MODES: [&str; 2] = ["", "inner_"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Route {
    pub http: bool,
    pub era: Era,
}

pub const STDIO: Route = Route { http: false, era: Era::Modern };

/// Runs a test on both transports in each of `eras`, each time in a new workshop.
pub fn on(eras: &[Era], test: impl Fn(&Workshop, Route) + Sync) {
    thread::scope(|scope| {
        for route in eras.iter().flat_map(|era| [false, true].map(|http| Route { http, era: *era })) {
            let test = &test;
            thread::Builder::new()
                .name(format!("{route:?}"))
                .spawn_scoped(scope, move || test(&Workshop::new(), route))
                .unwrap();
        }
    });
}

pub fn everywhere(test: impl Fn(&Workshop, Route) + Sync) {
    on(&[Era::Modern, Era::Legacy], test);
}

/// A folder that is both the home and the working directory of the `workshop` executable.
pub struct Workshop(TempDir);

impl Workshop {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn root(&self) -> &Path {
        self.0.path()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub fn program(&self, executable: impl AsRef<Path>, arguments: &[&str]) -> Command {
        let mut command = Command::new(executable.as_ref());
        testbed::isolate(&mut command, self.root())
            .current_dir(self.root())
            .env_remove("RUST_BACKTRACE")
            .args(arguments);
        command
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        self.program(env!("CARGO_BIN_EXE_workshop"), arguments)
    }

    pub fn server(&self, route: Route, flags: &[&str]) -> Command {
        let mut command =
            self.command(if route.http { &["mcp", "stream", "--port", "0"] } else { &["mcp", "start"] });
        command.args(flags).env("WORKSHOP_MCP_TOKEN", TOKEN).stderr(Stdio::null());
        command
    }

    pub fn connect(&self, route: Route, flags: &[&str]) -> Session {
        Session::start(self.server(route, flags), route)
    }

    /// What the commands that ran have done.
    pub fn marks(&self) -> Vec<String> {
        self.read("marks").lines().map(str::to_owned).collect()
    }

    pub fn audit(&self) -> Vec<Value> {
        let log = self.read(AUDIT_LOG);
        log.split_inclusive('\n')
            .filter(|line| line.ends_with('\n'))
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    /// The `confirmation` of each `finished` record.
    pub fn confirmations(&self) -> Vec<String> {
        let finished = self.audit().into_iter().filter(|record| record["event"] == "finished");
        finished.map(|record| record["confirmation"].as_str().unwrap().to_owned()).collect()
    }

    /// Waits until `count` processes have announced themselves.
    pub fn pids(&self, count: usize) -> Vec<u32> {
        eventually("the commands have started", || self.read("pids").matches('\n').count() >= count);
        self.read("pids").lines().map(|pid| pid.parse().unwrap()).collect()
    }
}

pub const AUDIT_LOG: &str = ".local/state/workshop/audit.jsonl";

pub fn wait_until_gone(pids: &[u32]) {
    eventually("the processes are gone", || !pids.iter().any(|pid| is_alive(*pid)));
}

/// A client together with its server.
pub struct Session {
    client: Client,
    pub http: Option<HttpServer>,
}

impl Session {
    pub fn start(server: Command, route: Route) -> Self {
        if !route.http {
            return Self { client: Client::stdio(server, route.era), http: None };
        }
        let server = HttpServer::start(server);
        Self { client: Client::http(server.url(), Some(TOKEN), route.era), http: Some(server) }
    }

    pub fn with_capabilities(self, capabilities: Value) -> Self {
        Self { client: self.client.with_capabilities(capabilities), ..self }
    }

    pub fn pid(&self) -> u32 {
        self.http.as_ref().map_or_else(|| self.client.server_pid(), HttpServer::pid)
    }
}

impl Deref for Session {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

impl DerefMut for Session {
    fn deref_mut(&mut self) -> &mut Client {
        &mut self.client
    }
}

/// A client of the `shapes` executable.
pub struct Shapes {
    pub client: Client,
    _home: Workshop,
}

impl Shapes {
    pub fn new() -> Self {
        let home = Workshop::new();
        Self {
            client: Client::stdio(home.program(env!("CARGO_BIN_EXE_shapes"), &["mcp", "start"]), Era::Modern),
            _home: home,
        }
    }

    /// The whole `Cli`, as the child parsed it.
    #[track_caller]
    pub fn cli(&mut self, tool: &str, arguments: Value) -> Value {
        serde_json::from_str(self.client.call(tool, arguments).stdout()).unwrap()
    }

    /// The fields of the variant that the child parsed.
    #[track_caller]
    pub fn fields(&mut self, tool: &str, arguments: Value) -> Value {
        self.cli(tool, arguments)["command"].as_object().unwrap().values().next().unwrap().clone()
    }

    #[track_caller]
    pub fn refusal(&mut self, tool: &str, arguments: Value) -> String {
        self.client.call(tool, arguments).refusal().to_owned()
    }
}

/// Runs a command that must fail, and gives what it said.
#[track_caller]
pub fn failure(command: &mut Command) -> String {
    let output = command.stdin(Stdio::null()).stderr(Stdio::piped()).output().unwrap();
    assert!(!output.status.success(), "{output:?}");
    String::from_utf8(output.stderr).unwrap()
}

#[track_caller]
pub fn success(command: &mut Command) -> String {
    let output = command.stdin(Stdio::null()).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}

/// Makes a 2026-07-28 call that must be met with a question, and gives its state.
#[track_caller]
pub fn ask(client: &mut Client, tool: &str, arguments: Value) -> String {
    client.request("tools/call", json!({"name": tool, "arguments": arguments})).state().to_owned()
}

pub fn answer(
    client: &mut Client,
    tool: &str,
    arguments: Value,
    state: &str,
    answer: Value,
) -> testbed::Reply {
    let id = client.retry(tool, arguments, state, answer);
    client.finish(id)
}

pub fn is_question(message: &Value) -> bool {
    message["method"] == "elicitation/create"
}

pub const DEPOT: &str = env!("CARGO_BIN_EXE_depot");
pub const GARDEN: &str = env!("CARGO_BIN_EXE_garden");

impl Workshop {
    pub fn connect_to_garden(&self, variables: &[(&str, &str)]) -> Client {
        let mut server = self.program(GARDEN, &["mcp", "start"]);
        server.envs(variables.iter().copied());
        Client::stdio(server, Era::Modern)
    }

    /// The server of the `depot` executable.
    pub fn depot(&self, flags: &[&str]) -> Command {
        let mut command = self.program(DEPOT, &["agent", "start"]);
        command.args(flags);
        command
    }

    pub fn connect_to_depot(&self, flags: &[&str]) -> Client {
        Client::stdio(self.depot(flags), Era::Modern)
    }
}

/// What a fixture printed, as JSON.
#[track_caller]
pub fn printed(reply: &testbed::Reply) -> Value {
    serde_json::from_str(reply.stdout()).unwrap_or_else(|_| panic!("{reply:?}"))
}

#[track_caller]
pub fn listed(client: &mut Client, name: &str) -> Value {
    client.tools().into_iter().find(|tool| tool["name"] == name).unwrap_or_else(|| panic!("no tool {name}"))
}

pub fn input_names(client: &mut Client, tool: &str) -> Vec<String> {
    listed(client, tool)["inputSchema"]["properties"].as_object().unwrap().keys().cloned().collect()
}

/// What a client that cannot ask is told about a gated tool.
pub fn told_without_elicitation(server: Command, tool: &str, arguments: Value) -> String {
    let mut client = Client::stdio(server, Era::Modern).with_capabilities(json!({}));
    client.call(tool, arguments).refusal().to_owned()
}
