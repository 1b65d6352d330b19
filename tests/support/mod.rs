//! A sandbox for the real executables: its own home, state, hosts file and projects. Only the
//! cache of fetched programs is shared. Whatever clusters it holds end with it.

mod git;
pub mod images;
#[cfg(target_os = "linux")]
pub mod island;
pub mod pool;
pub mod processes;
mod user;

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;

use serde_json::Value;
use tempfile::TempDir;
use testbed::{Client, Era};

pub const XIANYUN: &str = env!("CARGO_BIN_EXE_xianyun");
pub const XIANYUN_MCP: &str = env!("CARGO_BIN_EXE_xianyun-mcp");
pub const HOSTS: &str = "127.0.0.1 localhost\n";

/// The programs' cache: the user's choice, or else one that lasts as long as the build does.
pub fn cache() -> PathBuf {
    std::env::var_os("XIANYUN_CACHE")
        .map_or_else(|| Path::new(env!("CARGO_TARGET_TMPDIR")).join("programs"), PathBuf::from)
}

/// A port on 127.0.0.1 that nothing listens on.
pub fn free_port() -> u16 {
    std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// The body that a port on 127.0.0.1 gives for a host's front page.
pub fn page_at(port: u16, host: &str) -> String {
    let get = || {
        let mut stream = std::net::TcpStream::connect(("127.0.0.1", port))?;
        stream.set_read_timeout(Some(std::time::Duration::from_secs(10)))?;
        std::io::Write::write_all(&mut stream, format!("GET / HTTP/1.0\r\nHost: {host}\r\n\r\n").as_bytes())?;
        std::io::read_to_string(stream)
    };
    get().unwrap_or_default().split_once("\r\n\r\n").unwrap_or_default().1.to_owned()
}

/// Writes a file, and the folders that lead to it.
pub fn write(path: &Path, content: impl AsRef<[u8]>) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, content).unwrap();
}

/// The bytes that a folder takes on disk.
pub fn disk_use(folder: &Path) -> u64 {
    let files = walkdir::WalkDir::new(folder).into_iter().flatten();
    files.filter_map(|file| file.path().symlink_metadata().ok()).map(|about| about.blocks() * 512).sum()
}

/// Writes an executable shell script.
pub fn write_script(path: &Path, body: &str) {
    write(path, format!("#!/bin/sh\n{body}\n"));
    fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
}

/// The clusters end when the last clone, and the last of its projects, is dropped.
#[derive(Clone)]
pub struct Sandbox(Arc<Folder>);

struct Folder {
    path: PathBuf,
    _guard: TempDir,
}

impl Sandbox {
    pub fn new() -> Self {
        let guard = TempDir::with_prefix("xianyun-test-").unwrap();
        let sandbox = Self(Arc::new(Folder { path: guard.path().canonicalize().unwrap(), _guard: guard }));
        fs::create_dir(sandbox.home()).unwrap();
        write(&sandbox.hosts_file(), HOSTS);
        sandbox
    }

    pub fn path(&self) -> &Path {
        &self.0.path
    }

    pub fn home(&self) -> PathBuf {
        self.path().join("home")
    }

    /// XIANYUN_HOME.
    pub fn state(&self) -> PathBuf {
        self.path().join("state")
    }

    pub fn cluster_dir(&self, name: &str) -> PathBuf {
        self.state().join("clusters").join(name)
    }

    pub fn hosts_file(&self) -> PathBuf {
        self.path().join("hosts")
    }

    /// A folder that comes first on PATH, for stand-ins.
    pub fn bin(&self) -> PathBuf {
        self.path().join("bin")
    }

    /// A folder of this name with no file in it.
    pub fn folder(&self, name: &str) -> TestProject {
        let root = self.path().join("projects").join(name);
        fs::create_dir_all(&root).unwrap();
        TestProject { sandbox: self.clone(), root }
    }

    /// A folder of this name with this xianyun.yaml. Unless the text has a `version`, that line
    /// and the `name` are put before it.
    pub fn project(&self, name: &str, yaml: &str) -> TestProject {
        let project = self.folder(name);
        project.configure(yaml);
        project
    }

    /// The records of the audit log.
    pub fn audit(&self) -> Vec<Value> {
        let log = fs::read_to_string(self.home().join(".local/state/xianyun/audit.jsonl"));
        log.unwrap_or_default().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// The live processes of its native clusters, pods included.
    pub fn cluster_processes(&self) -> Vec<u32> {
        processes::working_under(&self.state())
    }

    /// The one of [`Self::cluster_processes`] whose command line holds this text.
    pub fn cluster_process(&self, text: &str) -> Option<u32> {
        self.cluster_processes().into_iter().find(|&pid| processes::command_line(pid).contains(text))
    }
}

impl Folder {
    fn command(&self, program: impl AsRef<Path>, cwd: &Path) -> Command {
        let mut command = Command::new(program.as_ref());
        testbed::isolate(&mut command, &self.path.join("home"));
        let path = std::env::var_os("PATH").unwrap_or_default();
        let path = [self.path.join("bin")].into_iter().chain(std::env::split_paths(&path));
        command
            .current_dir(cwd)
            .env_remove("XIANYUN_CONFIG")
            .env_remove("KUBECONFIG")
            .env_remove("DOCKER_CONTEXT")
            .env_remove("GITHUB_ACTIONS")
            .env("DOCKER_HOST", format!("unix://{}/no-docker.sock", self.path.display()))
            .env("PATH", std::env::join_paths(path).unwrap())
            .env("XIANYUN_HOME", self.path.join("state"))
            .env("XIANYUN_CACHE", cache())
            .env("XIANYUN_HOSTS_FILE", self.path.join("hosts"))
            .stdin(Stdio::null());
        command
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        for cluster in fs::read_dir(self.path.join("state/clusters")).into_iter().flatten().flatten() {
            let record = fs::read(cluster.path().join("cluster.json")).unwrap_or_default();
            let record: Value = serde_json::from_slice(&record).unwrap_or_default();
            if record["driver"] == "native" {
                let mut destroy = self.command(XIANYUN, &self.path);
                let _ = destroy.args(["destroy", "--yes", "--cluster"]).arg(cluster.file_name()).output();
            }
        }
        let left = processes::working_under(&self.path.join("state"));
        for &pid in &left {
            processes::kill(pid);
        }
        assert!(left.is_empty() || std::thread::panicking(), "destroy left the processes {left:?}");
    }
}

/// A project's folder in a sandbox.
#[derive(Clone)]
pub struct TestProject {
    pub sandbox: Sandbox,
    root: PathBuf,
}

impl TestProject {
    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) {
        write(&self.root.join(path), content);
    }

    /// Replaces xianyun.yaml, as [`Sandbox::project`] writes it.
    pub fn configure(&self, yaml: &str) {
        if yaml.contains("version:") {
            return self.write("xianyun.yaml", yaml);
        }
        let name = self.root.file_name().unwrap().display();
        self.write("xianyun.yaml", format!("version: 1\nname: {name}\n{yaml}\n"));
    }

    /// Any program, in this folder and with the sandbox's environment.
    pub fn program(&self, program: impl AsRef<Path>) -> Command {
        self.sandbox.0.command(program, &self.root)
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = self.program(XIANYUN);
        command.args(args);
        command
    }

    pub fn run(&self, args: &[&str]) -> Run {
        Run::of(&mut self.command(args))
    }

    /// The output of a command that must succeed.
    #[track_caller]
    pub fn ok(&self, args: &[&str]) -> String {
        self.run(args).ok()
    }

    /// The standard error of a command that must fail with code 1.
    #[track_caller]
    pub fn fails(&self, args: &[&str]) -> String {
        self.run(args).fails()
    }

    /// The report of a command that must succeed.
    #[track_caller]
    pub fn json(&self, args: &[&str]) -> Value {
        serde_json::from_str(&self.ok(&[&["--output=json"], args].concat())).unwrap()
    }

    /// The cluster's `state`, as `status` tells it.
    #[track_caller]
    pub fn state(&self) -> String {
        self.json(&["status"])["state"].as_str().unwrap().to_owned()
    }

    /// A client of a bare `xianyun-mcp` started in this folder.
    pub fn mcp(&self) -> Client {
        Client::stdio(self.program(XIANYUN_MCP), Era::Modern)
    }

    /// Whether this machine can run pods. If not, says that the test is skipped.
    pub fn can_run_pods(&self) -> bool {
        let status = self.json(&["status"]);
        if let Some(why) = status["why_no_pods"].as_str() {
            testbed::skip(why);
        }
        status["pods_can_run"] == true
    }
}

/// A command that has ended.
#[derive(Debug)]
pub struct Run {
    pub args: Vec<String>,
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Run {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        Self {
            args: command.get_args().map(|arg| arg.display().to_string()).collect(),
            code: output.status.code(),
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
        }
    }

    #[track_caller]
    pub fn ok(self) -> String {
        self.expect_code(0).stdout
    }

    #[track_caller]
    pub fn fails(self) -> String {
        self.expect_code(1).stderr
    }

    #[track_caller]
    pub fn expect_code(self, expected: i32) -> Self {
        let Self { args, code, stdout, stderr } = &self;
        assert_eq!(*code, Some(expected), "{args:?}\n--- stdout\n{stdout}\n--- stderr\n{stderr}");
        self
    }
}

/// Asserts that the text holds each of these parts.
#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}
