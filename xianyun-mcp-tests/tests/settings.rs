//! Where settings come from, and what the narrowing ones do.

use std::process::Command;

use serde_json::json;

use crate::support::*;

const USER_FILE: &str = ".config/workshop/cli.json";

fn page_size(server: Command, route: Route) -> String {
    let reply = Session::start(server, route).call("inner_surroundings", json!({}));
    reply.stdout().split(['(', ')']).nth(1).unwrap().to_owned()
}

#[test]
fn later_sources_win() {
    on(&[testbed::Era::Modern], |workshop, route| {
        let server = |variables: &[(&str, &str)], flags: &[&str]| {
            let mut server = workshop.server(route, flags);
            server.envs(variables.iter().copied());
            page_size(server, route)
        };
        let variables = [("WORKSHOP_MCP", r#"{"page_size": 2}"#), ("WORKSHOP_MCP_PAGE_SIZE", "3")];
        assert_eq!(server(&[], &[]), "25");
        workshop.write(USER_FILE, r#"{"of_another_program": 1, "mcp": {"page_size": 1}}"#);
        assert_eq!(server(&[("WORKSHOP_MCP_PAGE_SIZE", "")], &[]), "1");
        assert_eq!(server(&variables[..1], &[]), "2");
        assert_eq!(server(&variables, &[]), "3");
        assert_eq!(server(&variables, &["--page-size", "4"]), "4");
    });
}

#[test]
fn the_system_file_comes_before_the_users() {
    let files = renamed::config_files("workshop");
    assert!(
        files[1].ends_with(USER_FILE) && (cfg!(windows) || files[0].as_os_str() == "/etc/workshop/cli.json"),
        "{files:?}"
    );
}

#[test]
fn a_file_is_read_however_it_was_saved() {
    let workshop = Workshop::new();
    for (saved, expected) in [
        ("\u{feff}{\r\n\"mcp\": {\"page_size\": 7}\r\n}\r\n\r\n", "7"),
        (r#"{"MCP": {"page_size": " 7 ", "read_only": "TRUE", "tls_cert": null}}"#, "7"),
        ("\n", "25"),
    ] {
        workshop.write(USER_FILE, saved);
        assert_eq!(page_size(workshop.server(STDIO, &[]), STDIO), expected);
    }
}

#[test]
fn a_mistake_names_its_source() {
    let workshop = Workshop::new();
    for (content, words) in [
        (r#"{"mcp": {"Read-Only": true}}"#, "unknown setting `Read-Only` (did you mean `read_only`?)"),
        (r#"{"mcp": {"read_only": true, "read_only": false}}"#, "`read_only` is given twice"),
        (r#"{"mcp": {"read_only": true}, "mcp": {}}"#, "`mcp` is given twice"),
        (r#"{"mcp": {"timeout": 600}}"#, "`timeout`: expected a duration with its unit"),
        (r#"{"mcp": {"token": "CANARY"}}"#, "WORKSHOP_MCP_TOKEN"),
        (r#"{"mcp": "CANARY"}"#, "expected a JSON object"),
        (r#"{"mcp": {},}"#, "line 1 column 12"),
    ] {
        workshop.write(USER_FILE, content);
        let said = failure(&mut workshop.server(STDIO, &[]));
        assert_has(&said, &["cli.json", words]);
        assert!(!said.contains("CANARY"));
    }
    workshop.write(USER_FILE, "");
    for (variable, value, words) in [
        ("WORKSHOP_MCP", "{port: 1}", "not valid JSON"),
        ("WORKSHOP_MCP_ALLOWED_HOSTS", "[\"a\",", "JSON list"),
        ("WORKSHOP_MCP_ALLOWED_HOSTS", "a.test:80", "without a scheme or port"),
        ("WORKSHOP_MCP_ALLOWED_ORIGINS", "*", "not an origin"),
        ("WORKSHOP_MCP_PORT", "70000", "from 0 to 65535"),
        ("WORKSHOP_MCP_PAGE_SIZE", "0", "nonzero"),
        ("WORKSHOP_MCP_READONLY", "1", "did you mean `read_only`"),
    ] {
        assert_has(
            &failure(workshop.server(STDIO, &[]).env(variable, value)),
            &[&format!("{variable}:"), words],
        );
    }
    assert_has(&failure(&mut workshop.server(STDIO, &["--max-concurrent", "0"])), &["--max-concurrent:"]);
    assert_has(
        &failure(&mut workshop.server(STDIO, &["--hide-tools", "wip"])),
        &["`hide_tools`", "did you mean `wipe`"],
    );
    assert_has(
        &failure(&mut workshop.server(STDIO, &["--tools", "shell"])),
        &["`shell`, which is not a tool"],
    );
    assert_has(&failure(&mut workshop.server(STDIO, &["--cwd", "absent"])), &["`cwd`", "absent"]);
}

#[test]
fn read_only_lists_and_runs_read_only_tools_alone() {
    everywhere(|workshop, route| {
        let mut client = workshop.connect(route, &["--read-only"]);
        let tools = client.tools();
        assert!(tools.len() == 8 && tools.iter().all(|tool| tool["annotations"]["readOnlyHint"] == true));
        assert_has(client.call("mark", json!({"text": "a"})).refusal(), &["read-only"]);
        assert_has(client.call("inner_wipe", json!({})).refusal(), &["read-only"]);
        assert!(workshop.marks().is_empty());
    });
}

#[test]
fn tools_and_hide_tools_only_narrow() {
    let workshop = Workshop::new();
    let mut client = workshop.connect(
        STDIO,
        &["--tools", "status,print", "--tools", "mark", "--hide-tools", "print", "--read-only"],
    );
    assert_eq!(client.tool_names(), ["status"]);
    assert_has(client.call("print", json!({})).refusal(), &["`hide_tools`"]);
    assert_has(client.call("report", json!({})).refusal(), &["`tools`"]);
}

#[test]
fn commands_run_in_cwd_which_is_never_searched_for_settings() {
    let workshop = Workshop::new();
    for name in ["project/cli.json", "project/.config/workshop/cli.json"] {
        workshop.write(name, "broken");
    }
    workshop.write(USER_FILE, r#"{"mcp": {"audit_log": "beside.jsonl"}}"#);
    let mut client = workshop.connect(STDIO, &["--cwd", "project"]);
    for mode in MODES {
        client.call(&format!("{mode}mark"), json!({"text": "here"}));
    }
    assert_eq!(workshop.read("project/marks"), "here\nhere\n");
    assert_eq!(workshop.read(".config/workshop/beside.jsonl").lines().count(), 4);
}

#[test]
fn a_narrowing_setting_outside_the_mcp_object_stops_the_server() {
    let workshop = Workshop::new();
    for file in [r#"{"read_only": true}"#, r#"{"hideTools": ["wipe"], "mcp": {}}"#] {
        workshop.write(".config/workshop/cli.json", file);
        assert_has(&failure(&mut workshop.server(STDIO, &[])), &["outside the `mcp` object"]);
    }
}

#[test]
fn an_apps_own_keys_may_have_a_settings_name() {
    let workshop = Workshop::new();
    let file = r#"{"timeout": 5, "host": "x", "read_only": true, "mcp": {"read_only": false}}"#;
    workshop.write(".config/workshop/cli.json", file);
    let output = workshop.command(&["mcp", "audit"]).output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}

#[test]
fn an_apps_own_setting_has_any_type() {
    let home = Workshop::new();
    let read = |flags: &[&str]| {
        let echo = printed(&home.connect_to_depot(flags).call("echo", json!({})));
        json!([echo["regions"], echo["ports"], echo["loud"]])
    };
    assert_eq!(read(&[]), json!([["here"], [], false]));
    assert_eq!(
        read(&["--regions", "a,1", "--ports", "80,443", "--loud"]),
        json!([["a", "1"], [80, 443], true])
    );
    home.write(".config/depot/cli.json", r#"{"mcp": {"regions": ["x,y"], "ports": [1]}}"#);
    assert_eq!(read(&["--ports", "[2]"]), json!([["x,y"], [2], false]));
    assert_has(&failure(&mut home.depot(&["--ports", "[70000]"])), &["--ports: `ports`:", "u16"]);
}
