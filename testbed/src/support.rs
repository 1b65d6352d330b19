//! Isolation, waiting and processes.

use std::io::Write;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

/// How long a test waits for anything. It is a guard against hangs, not a measure of speed.
pub const PATIENCE: Duration = Duration::from_secs(300);

/// Puts the command's home folder under `home`, and keeps the developer's server settings from it.
///
/// The audit log is then `home/.local/state/<app>/audit.jsonl`.
pub fn isolate<'a>(command: &'a mut Command, home: &Path) -> &'a mut Command {
    for (name, _) in std::env::vars_os() {
        let is_set_by_test = command.get_envs().any(|(set, _)| set == name);
        if name.to_string_lossy().contains("_MCP") && !is_set_by_test {
            command.env_remove(name);
        }
    }
    command
        .env("HOME", home)
        .env("USERPROFILE", home)
        .env("PROGRAMDATA", home.join("ProgramData"))
        .env("LOCALAPPDATA", home.join(".local/state"))
        .env("APPDATA", home.join("AppData/Roaming"))
        .env("XDG_CONFIG_HOME", home.join(".config"))
        .env("XDG_CACHE_HOME", home.join(".cache"))
        .env("XDG_DATA_HOME", home.join(".local/share"))
        .env("XDG_STATE_HOME", home.join(".local/state"))
}

/// Waits until `holds` does, and panics with `what` if it never does.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(
            (start.elapsed() / 10).clamp(Duration::from_millis(5), Duration::from_millis(250)),
        );
    }
}

/// Says that a test cannot run on this machine. In CI that is a failure.
#[track_caller]
pub fn skip(reason: &str) {
    assert!(std::env::var_os("CI").is_none(), "no test may be skipped in CI: {reason}");
    let thread = std::thread::current();
    // Past the test harness, which shows a passing test's output to nobody.
    let _ = writeln!(std::io::stderr(), "SKIPPED {}: {reason}", thread.name().unwrap_or("a test"));
}

/// Whether a process exists and is not a zombie.
pub fn is_alive(pid: u32) -> bool {
    if cfg!(target_os = "linux") {
        return status_field(pid, "State").is_some_and(|state| !state.starts_with(['Z', 'X']));
    }
    let pid = pid.to_string();
    let listed = |program: &str, arguments: &[&str]| {
        let output = Command::new(program).args(arguments).output().expect("list processes");
        String::from_utf8_lossy(&output.stdout).trim().to_owned()
    };
    if cfg!(windows) {
        listed("tasklist", &["/NH", "/FI", &format!("PID eq {pid}")]).contains(&pid)
    } else {
        listed("ps", &["-o", "stat=", "-p", &pid]).starts_with(|state| state != 'Z')
    }
}

/// A memory figure of a Linux process, such as `VmRSS` or its peak `VmHWM`.
pub fn memory_kib(pid: u32, field: &str) -> u64 {
    let value = status_field(pid, field).expect("the process's status");
    value.trim_end_matches(" kB").parse().expect("a size in KiB")
}

fn status_field(pid: u32, field: &str) -> Option<String> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    status.lines().find_map(|line| Some(line.strip_prefix(field)?.strip_prefix(':')?.trim().to_owned()))
}

/// Sends a signal, such as `TERM`, to one process. Windows has only the one way to end it.
pub fn signal(pid: u32, name: &str) {
    let mut command = Command::new(if cfg!(windows) { "taskkill" } else { "/bin/sh" });
    if cfg!(windows) {
        command.args(["/F", "/PID", &pid.to_string()]);
    } else {
        command.args(["-c", &format!("kill -{name} {pid}")]);
    }
    command.stderr(Stdio::null()).status().expect("send a signal");
}

/// A server that is stopped when its test ends, however that ends.
pub(crate) struct Process(pub(crate) Child);

impl Process {
    pub(crate) fn wait(&mut self) -> ExitStatus {
        let mut status = None;
        eventually("the server exits", || {
            status = self.0.try_wait().expect("wait for the server");
            status.is_some()
        });
        status.expect("it has exited")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let mut is_running = || matches!(self.0.try_wait(), Ok(None));
        if is_running() {
            // Asked first, so that it ends its own children.
            signal(self.0.id(), "TERM");
            let start = Instant::now();
            while matches!(self.0.try_wait(), Ok(None)) && start.elapsed() < Duration::from_secs(10) {
                std::thread::sleep(Duration::from_millis(5));
            }
            let _ = self.0.kill();
            let _ = self.0.wait();
        }
    }
}
