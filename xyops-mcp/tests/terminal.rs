//! The same commands, typed by a person.

use serde_json::{Value, json};

use crate::stand_in::{ADMIN, WRITER};
use crate::support::{Site, event_with, ids};

/// The exit code, standard output and standard error.
fn run(site: &Site, key: &str, args: &[&str]) -> (i32, String, String) {
    let output = site.command(key, args).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
}

#[test]
fn a_list_is_a_table_unless_json_is_asked_for() {
    let site = Site::new();
    site.add_event("backup", json!({"title": "Two\nlines\u{1b}[2J"}));
    site.add_event("cleanup", json!({}));
    let (code, stdout, stderr) = run(&site, ADMIN, &["list-events", "--limit", "1"]);
    let table = "ID      TYPE   CATEGORY  ENABLED  REVISION  TITLE\n\
                 backup  event  general   true     1         Two lines [2J\n";
    assert_eq!((code, &*stdout), (0, table));
    assert!(stderr.starts_with("1 of 2 rows"), "{stderr}");

    let page: Value = serde_json::from_str(&run(&site, ADMIN, &["list-events", "--json"]).1).unwrap();
    assert_eq!(ids(&page), ["backup", "cleanup"]);
    assert!(run(&site, ADMIN, &["search-alerts", "active:true"]).1.contains("2027-01-15T08:00:00Z"));
}

#[test]
fn warnings_and_errors_go_to_standard_error() {
    let site = Site::new();
    let create = ["create-event", &event_with("backup", json!({"algo": "nearest"})).to_string()];
    let (code, stdout, stderr) = run(&site, WRITER, &create);
    assert_eq!(
        (code, &serde_json::from_str::<Value>(&stdout).unwrap()["event"]["id"]),
        (0, &json!("backup"))
    );
    assert!(stderr.starts_with("warning: `algo` is none of"), "{stderr}");

    let refusal = "error: xyOps refused (event): that ID is taken\n";
    assert_eq!(run(&site, WRITER, &create), (1, String::new(), refusal.into()));
    let (code, _, stderr) = run(&site, WRITER, &["create-ticket", r#"{"subject":"S","id":"t1"}"#]);
    assert!(code == 2 && stderr.contains("id"), "{stderr}");
}

#[test]
fn a_delete_without_a_terminal_needs_yes() {
    let site = Site::new();
    site.add_event("backup", json!({}));
    for (command, id) in [("delete-event", "backup"), ("delete-ticket", &site.add_ticket())] {
        let api = command.replace('-', "_");
        let (code, _, stderr) = run(&site, WRITER, &[command, id]);
        assert!(code == 1 && stderr.contains("--yes"), "{stderr}");
        assert!(!site.xyops.calls().contains(&api));
        assert_eq!(run(&site, WRITER, &[command, id, "--yes"]).0, 0);
        assert_eq!(site.xyops.sent(&api), json!({"id": id}));
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_delete_at_a_terminal_asks() {
    use std::io::Write;
    use std::process::{Command, Stdio};

    let site = Site::new();
    site.add_event("backup", json!({}));
    for (answer, deleted) in [("\n", false), ("Y\n", true)] {
        // util-linux's `script` gives the command a terminal.
        let mut script = Command::new("script");
        testbed::isolate(&mut script, site.home.path());
        let configured = site.command(WRITER, &[]);
        script.envs(configured.get_envs().filter_map(|(name, value)| Some((name, value?))));
        script.env("PROGRAM", configured.get_program()).env("SHELL", "/bin/sh");
        script.args(["-qec", r#""$PROGRAM" delete-event backup"#, "/dev/null"]);
        let mut child = script.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        child.stdin.as_mut().unwrap().write_all(answer.as_bytes()).unwrap();
        let output = child.wait_with_output().unwrap();
        assert!(String::from_utf8_lossy(&output.stdout).contains("Event: Nightly backup"));
        assert_eq!((output.status.success(), site.saved_event("backup").is_null()), (deleted, deleted));
    }
}

#[test]
fn the_commands_in_the_manual_work() {
    let site = Site::new();
    let manual = include_str!("../../docs/xyops.md");
    let section = manual.split("## At a terminal").nth(1).unwrap();
    let script = section.split("```").nth(1).unwrap().strip_prefix("sh").unwrap();
    let configured = site.command(ADMIN, &[]);
    let folder = std::path::Path::new(configured.get_program()).parent().unwrap();
    let mut shell = std::process::Command::new("/bin/sh");
    shell.envs(configured.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let output = shell.env("PATH", folder).args(["-ec", script]).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    assert!(site.xyops.calls().contains(&"update_event".to_owned()));
}
