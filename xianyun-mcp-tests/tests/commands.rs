//! The CLI as it always was, and `mcp tools`.

use serde_json::{Value, json};

use crate::support::*;

#[test]
fn an_ordinary_command_runs_as_before_and_help_shows_mcp() {
    let workshop = Workshop::new();
    assert_eq!(success(&mut workshop.command(&["status"])), "all is well\n");
    success(&mut workshop.command(&["mark", "mcp"]));
    assert_eq!(workshop.marks(), ["mcp"]);
    assert_has(&success(&mut workshop.command(&["--help"])), &["\n  mcp "]);
    assert_has(&success(&mut workshop.command(&["help", "mcp"])), &["stream"]);
    assert_has(
        &success(&mut workshop.command(&["mcp", "stream", "--help"])),
        &["workshop mcp stream", "--page-size", "--tls-cert"],
    );
    assert_has(&failure(&mut workshop.command(&["nonsense"])), &["unrecognized subcommand"]);
}

#[test]
fn the_table_shows_every_command_with_its_class() {
    let table = success(&mut Workshop::new().command(&["mcp", "tools"]));
    let rows: Vec<_> =
        table.lines().map(|row| row.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    for row in [
        "workshop wipe gated wipe [target]",
        "workshop inner mark expose inner_mark text",
        "workshop shell exclude",
    ] {
        assert!(rows.iter().any(|shown| shown == row), "{table}");
    }
}

#[test]
fn check_passes_on_the_same_surface_however_it_was_saved() {
    let workshop = Workshop::new();
    let surface = success(&mut workshop.command(&["mcp", "tools", "--json"]));
    let parsed: Value = serde_json::from_str(&surface).unwrap();
    assert_eq!(parsed["version"], 1);
    assert_eq!(
        parsed["commands"]["wipe"],
        json!({"class": "gated", "tool": "wipe", "fixed": {"yes": true}, "inputs": {"target": {"type": "string", "default": "all"}}})
    );
    for saved in
        [surface.clone(), format!("\u{feff}{}\r\n", surface.replace('\n', "\r\n")), parsed.to_string()]
    {
        workshop.write("tools.json", saved);
        success(&mut workshop.command(&["mcp", "tools", "--check", "tools.json"]));
    }
}

#[test]
fn check_fails_with_a_diff_on_any_widening() {
    let workshop = Workshop::new();
    let surface: Value =
        serde_json::from_str(&success(&mut workshop.command(&["mcp", "tools", "--json"]))).unwrap();
    for (pointer, reviewed, parts) in [
        (
            "/commands/mark/class",
            json!("gated"),
            &["--- workshop mark (reviewed)", "-  \"class\": \"gated\"", "+  \"class\": \"expose\""][..],
        ),
        ("/commands/mark/inputs", json!({}), &["+    \"text\": {"]),
        ("/commands/status", json!({"class": "exclude"}), &["+  \"tool\": \"status\""]),
        ("/version", json!(2), &["has `version` 2"]),
    ] {
        let mut file = surface.clone();
        *file.pointer_mut(pointer).unwrap() = reviewed;
        workshop.write("tools.json", file.to_string());
        assert_has(&failure(&mut workshop.command(&["mcp", "tools", "--check", "tools.json"])), parts);
    }
    assert_has(
        &failure(&mut workshop.command(&["mcp", "tools", "--check", "absent.json"])),
        &["mcp tools --json > absent.json"],
    );
}

#[test]
fn the_check_fails_wherever_the_server_would_not_start() {
    let workshop = Workshop::new();
    workshop.write("tools.json", success(&mut workshop.command(&["mcp", "tools", "--json"])));
    for (variable, value) in [
        ("WORKSHOP_WITHOUT_REVIEWER", "1"),
        ("WORKSHOP_MCP_HIDE_TOOLS", "no_such_tool"),
        ("WORKSHOP_MCP_SET", "times=many"),
        ("WORKSHOP_MCP_MAX_LISTING_BYTES", "1024"),
        ("WORKSHOP_MCP_TIMEOUT", "soon"),
    ] {
        let said = |words| failure(workshop.command(words).env(variable, value));
        assert_eq!(said(&["mcp", "tools", "--check", "tools.json"]), said(&["mcp", "start"]));
    }
}
